//! What only some callers need: a Service's graph, and what its steps rest on.

use std::collections::BTreeMap;

use super::{Planner, load_balancer::Nlb};
use crate::{
    aws::model::{
        Arn, Destination, LoadBalancer, LoadBalancerState, NodeRule, Rule, SecurityGroupId, Spec,
    },
    engine::{Draft, Graph, Standing, is_placeholder, saved::SERVICE_BASIS},
    ledger::{Entry, Record},
    model::{FieldKind, Key, Kind, Resource, ServiceId, digest},
};

impl Planner<'_> {
    /// The record as the draft so far leaves it.
    pub(super) fn foreseen(&self) -> Record {
        let mut record = self.record.clone();
        for step in self.draft.runnable().filter(|step| step.owner == self.mark.owner) {
            step.simulate(&mut record);
        }
        record
    }

    pub(super) fn draw_graph(&mut self, nlb: &Nlb, spec: &Spec) {
        const FOREIGN: Option<Standing> = Some(Standing::Foreign);
        let record = self.foreseen();
        let mut graph = Graph::new(self.subject());
        let root = graph.root();
        let load_balancer =
            graph.need(root, nlb.held.resource.clone(), record.load_balancer().map(standing));
        for zone in nlb.after.zones.values() {
            let subnet =
                graph.need(load_balancer, Resource::new(Kind::Subnet, &zone.subnet), FOREIGN);
            if let Some(allocation) = &zone.allocation {
                graph.need(subnet, Resource::new(Kind::Address, allocation), FOREIGN);
            }
        }
        for id in &nlb.after.security_groups {
            let entry = record.resources.values().find(|entry| entry.id.as_deref() == Some(id));
            let unheld = if is_placeholder(id) { Some(Standing::New) } else { FOREIGN };
            let security_group = Resource::new(Kind::SecurityGroup, id);
            let security_group =
                graph.need(load_balancer, security_group, entry.map(standing).or(unheld));
            for (rule, _) in entry.into_iter().flat_map(|entry| entry.claimed(FieldKind::Rule)) {
                graph.need(security_group, Resource::new(Kind::Rule, rule), None);
            }
        }
        for (&port, wish) in &spec.ports {
            let Some(entry) = record.resources.get(&Key::listener(port)) else { continue };
            let listener =
                graph.need(root, Resource::new(Kind::Listener, port), Some(standing(entry)));
            graph.need(listener, nlb.held.resource.clone(), None);
            for arn in wish.tls.iter().flat_map(|tls| tls.sni.iter().chain([&tls.certificate])) {
                graph.need(listener, Resource::new(Kind::Certificate, arn), FOREIGN);
            }
            for route in &wish.routes {
                if let Destination::TargetGroup(arn) = &route.to {
                    graph.need(listener, Resource::new(Kind::TargetGroup, arn.name()), FOREIGN);
                }
            }
            for entry in record.resources.values().filter(|entry| entry.is_behind_listener(port)) {
                let target_group = Resource::new(Kind::TargetGroup, &entry.name);
                let target_group = graph.need(listener, target_group, Some(standing(entry)));
                for (target, _) in entry.claimed(FieldKind::Target) {
                    graph.need(target_group, Resource::new(Kind::Target, target), None);
                }
            }
        }
        self.draft.section.graph = Some(graph);
    }

    /// Adds to each Service's graph the rules that admit its traffic once the whole plan is applied.
    /// One rule can serve many Services, so this comes after they have all been planned.
    pub(super) fn draw_node_rules(&self, drafts: &mut [Draft]) {
        let mut rules_by_group = BTreeMap::new();
        for draft in drafts {
            let (Some(graph), Some(record)) =
                (&mut draft.section.graph, self.neighbours.record(&draft.owner))
            else {
                continue;
            };
            for entry in record.resources.values() {
                let Some(target_group) = graph.find(Kind::TargetGroup, &entry.name) else {
                    continue;
                };
                for NodeRule { security_group, rule: needed, .. } in &entry.node_rules {
                    let rules = rules_by_group
                        .entry(security_group)
                        .or_insert_with(|| self.final_rules(security_group));
                    let Some(rule) = rules.iter().find(|rule| rule.covers(needed)) else {
                        continue;
                    };
                    let rule = graph.need(target_group, Resource::new(Kind::Rule, rule), None);
                    graph.need(
                        rule,
                        Resource::new(Kind::SecurityGroup, security_group),
                        Some(Standing::Shared),
                    );
                }
            }
        }
    }

    /// Returns the rules that a node group has after this plan, lbctl's own first.
    fn final_rules(&self, id: &SecurityGroupId) -> Vec<Rule> {
        let Some(security_group) = self.seen.security_group(id) else { return Vec::new() };
        if !self.config.capabilities.node_rules {
            return security_group.ingress.keys().cloned().collect();
        }
        let others =
            security_group.ingress.keys().filter(|rule| !self.cluster_claims(id, rule)).cloned();
        self.node_rules(security_group, std::iter::empty()).into_iter().chain(others).collect()
    }

    /// Notes a digest of what the Service asks for, and of each existing resource that the record has or gets.
    pub(super) fn note_basis(&mut self, id: &ServiceId) {
        if let Some(reading) = self.inputs.readings.get(id) {
            self.draft.section.basis.insert(SERVICE_BASIS.to_owned(), digest(&reading.spec));
        }
        let (seen, after) = (self.seen, self.foreseen());
        let existing =
            |entry: &Entry| entry.id.as_deref().filter(|id| !is_placeholder(id)).map(Arn::from);
        let load_balancer =
            after.load_balancer().or(self.record.load_balancer()).and_then(existing);
        let load_balancer = load_balancer.and_then(|arn| seen.load_balancer(&arn));
        for (key, entry) in self.record.resources.iter().chain(&after.resources) {
            let Some(arn) = existing(entry) else { continue };
            let state = match key.kind {
                Kind::LoadBalancer => seen.load_balancer(&arn).map(|it| {
                    digest(&(
                        LoadBalancer { state: LoadBalancerState::Active, ..it.clone() },
                        seen.tags(&arn),
                    ))
                }),
                Kind::Listener => load_balancer
                    .and_then(|it| seen.listeners(&it.arn).iter().find(|it| it.arn == arn))
                    .map(digest),
                Kind::TargetGroup => {
                    seen.target_group(&arn).map(|it| digest(&(it, seen.tags(&arn))))
                }
                _ => seen.target_group(&(*arn).into()).map(digest),
            };
            let name = Resource::new(key.kind, entry.title(key)).to_string();
            self.draft.section.basis.insert(name, state.unwrap_or_default());
        }
    }
}

fn standing(entry: &Entry) -> Standing {
    match &entry.id {
        Some(id) if is_placeholder(id) => Standing::New,
        _ if entry.ownership.is_owned() => Standing::Owned,
        _ => Standing::Shared,
    }
}
