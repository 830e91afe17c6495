//! What only some callers need: a Service's graph, and what its steps rest on.

use super::{Planner, balancer::Nlb};
use crate::{
    model::{
        Entry, Facet, Graph, Key, Kind, Record, Resource, Standing,
        aws::{Arn, Balancer, BalancerState, Destination, Intent},
        digest,
    },
    plan::is_placeholder,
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
                for opening in &entry.openings {
                    let rule = graph.need(group, Resource::new(Kind::Rule, &opening.rule), None);
                    graph.need(
                        rule,
                        Resource::new(Kind::SecurityGroup, &opening.group),
                        Some(Standing::Shared),
                    );
                }
            }
        }
        self.draft.section.graph = Some(graph);
    }

    /// A digest of each existing resource that the record has or gets.
    pub(super) fn note_basis(&mut self) {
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
