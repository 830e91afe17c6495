//! What only some callers need: a Service's graph, and what its steps rest on.

use std::collections::BTreeMap;

use super::{Planner, balancer::Nlb};
use crate::{
    model::{
        Entry, Facet, Graph, Key, Kind, Record, Resource, ServiceId, Standing,
        aws::{Arn, Balancer, BalancerState, Destination, GroupId, Intent, Opening, Rule},
        digest,
    },
    plan::{Draft, is_placeholder, saved::SERVICE_BASIS},
};

impl Planner<'_> {
    /// The record as the draft so far leaves it.
    pub(super) fn foreseen(&self) -> Record {
        let mut record = self.record.clone();
        for step in self.draft.runnable().filter(|step| step.holder == self.mark.holder) {
            step.foresee(&mut record);
        }
        record
    }

    pub(super) fn draw_graph(&mut self, nlb: &Nlb, intent: &Intent) {
        const FOREIGN: Option<Standing> = Some(Standing::Foreign);
        let record = self.foreseen();
        let mut graph = Graph::new(self.subject());
        let root = graph.root();
        let balancer = graph.need(root, nlb.held.resource.clone(), record.balancer().map(standing));
        for zone in nlb.after.zones.values() {
            let subnet = graph.need(balancer, Resource::new(Kind::Subnet, &zone.subnet), FOREIGN);
            if let Some(allocation) = &zone.allocation {
                graph.need(subnet, Resource::new(Kind::Address, allocation), FOREIGN);
            }
        }
        for id in &nlb.after.security_groups {
            let entry = record.resources.values().find(|entry| entry.id.as_deref() == Some(id));
            let unheld = if is_placeholder(id) { Some(Standing::New) } else { FOREIGN };
            let group = Resource::new(Kind::SecurityGroup, id);
            let group = graph.need(balancer, group, entry.map(standing).or(unheld));
            for (rule, _) in entry.into_iter().flat_map(|entry| entry.claimed(Facet::Rule)) {
                graph.need(group, Resource::new(Kind::Rule, rule), None);
            }
        }
        for (&port, wish) in &intent.ports {
            let Some(entry) = record.resources.get(&Key::listener(port)) else { continue };
            let listener =
                graph.need(root, Resource::new(Kind::Listener, port), Some(standing(entry)));
            graph.need(listener, nlb.held.resource.clone(), None);
            for arn in wish.tls.iter().flat_map(|tls| tls.sni.iter().chain([&tls.certificate])) {
                graph.need(listener, Resource::new(Kind::Certificate, arn), FOREIGN);
            }
            for route in &wish.routes {
                if let Destination::Group(arn) = &route.to {
                    graph.need(listener, Resource::new(Kind::TargetGroup, arn.name()), FOREIGN);
                }
            }
            for entry in record.resources.values().filter(|entry| entry.stands_behind(port)) {
                let group = Resource::new(Kind::TargetGroup, &entry.name);
                let group = graph.need(listener, group, Some(standing(entry)));
                for (target, _) in entry.claimed(Facet::Target) {
                    graph.need(group, Resource::new(Kind::Target, target), None);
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
                (&mut draft.section.graph, self.neighbours.record(&draft.holder))
            else {
                continue;
            };
            for entry in record.resources.values() {
                let Some(target_group) = graph.find(Kind::TargetGroup, &entry.name) else {
                    continue;
                };
                for Opening { group, rule: needed, .. } in &entry.openings {
                    let rules =
                        rules_by_group.entry(group).or_insert_with(|| self.final_rules(group));
                    let Some(rule) = rules.iter().find(|rule| rule.covers(needed)) else {
                        continue;
                    };
                    let rule = graph.need(target_group, Resource::new(Kind::Rule, rule), None);
                    graph.need(
                        rule,
                        Resource::new(Kind::SecurityGroup, group),
                        Some(Standing::Shared),
                    );
                }
            }
        }
    }

    /// Returns the rules that a node group has after this plan, lbctl's own first.
    fn final_rules(&self, id: &GroupId) -> Vec<Rule> {
        let Some(group) = self.seen.group(id) else { return Vec::new() };
        if !self.config.capabilities.node_rules {
            return group.ingress.keys().cloned().collect();
        }
        let others = group.ingress.keys().filter(|rule| !self.cluster_claims(id, rule)).cloned();
        self.node_rules(group, std::iter::empty()).into_iter().chain(others).collect()
    }

    /// Notes a digest of what the Service asks for, and of each existing resource that the record has or gets.
    pub(super) fn note_basis(&mut self, id: &ServiceId) {
        if let Some(reading) = self.inputs.readings.get(id) {
            self.draft.section.basis.insert(SERVICE_BASIS.to_owned(), digest(&reading.intent));
        }
        let (seen, after) = (self.seen, self.foreseen());
        let existing =
            |entry: &Entry| entry.id.as_deref().filter(|id| !is_placeholder(id)).map(Arn::from);
        let balancer = after.balancer().or(self.record.balancer()).and_then(existing);
        let balancer = balancer.and_then(|arn| seen.balancer(&arn));
        for (key, entry) in self.record.resources.iter().chain(&after.resources) {
            let Some(arn) = existing(entry) else { continue };
            let state = match key.kind {
                Kind::LoadBalancer => seen.balancer(&arn).map(|it| {
                    digest(&(
                        Balancer { state: BalancerState::Active, ..it.clone() },
                        seen.tags(&arn),
                    ))
                }),
                Kind::Listener => balancer
                    .and_then(|it| seen.listeners(&it.arn).iter().find(|it| it.arn == arn))
                    .map(digest),
                Kind::TargetGroup => {
                    seen.target_group(&arn).map(|it| digest(&(it, seen.tags(&arn))))
                }
                _ => seen.group(&(*arn).into()).map(digest),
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
