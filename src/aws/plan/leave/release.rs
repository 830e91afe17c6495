//! Letting go: only labels change, and everything goes on serving.

use std::collections::BTreeSet;

use crate::{
    aws::{
        model::LoadBalancer,
        plan::{Held, Planned, Planner, holding::Marked},
    },
    engine::Verb,
    ledger::{Edit, Entry, Ownership},
    model::{Key, Kind, Owner, ServiceId, Tags, tags},
};

/// Where the cluster's record keeps a released Service's node rules.
pub fn pin_key(service: &ServiceId) -> Key {
    Key::new(Kind::LoadBalancer, service)
}

impl Planner<'_> {
    pub(in crate::aws::plan) fn release(&mut self, service: &ServiceId) -> Planned {
        if self.record.is_empty() {
            return Ok(());
        }
        self.prefetch();
        let load_balancer =
            self.record.load_balancer().and_then(|entry| self.find_load_balancer(entry));
        self.seen.require_complete()?;
        let of = self.recorded_load_balancer_name(load_balancer);
        self.draft.section.load_balancer = Some(of.clone());
        if let Some(waiting) = self.unconfirmed(load_balancer) {
            return Err(waiting.blocking().into());
        }
        for (key, entry) in
            self.record.resources.iter().filter(|(_, entry)| entry.moved_to.is_none())
        {
            let Some(found) = self.find(key, entry, load_balancer) else { continue };
            let Some(tags) = self.tags_of(&found) else { continue };
            let held = Held::recorded(
                key,
                entry,
                self.named(key.kind, entry.title(key), found.id(), tags),
            );
            match entry.ownership {
                Ownership::Shared => self.restore_tags(&held, tags),
                // A run that was cut off made it, and without tags nobody would ever find it.
                Ownership::Created(_)
                    if self.is_unused(&held, load_balancer) && self.is_ours(tags) =>
                {
                    self.orphan(&held, tags)
                }
                _ => self.disown(&held, tags),
            }
            if key.kind == Kind::LoadBalancer && entry.ownership.is_owned() {
                // Only its tags can tell a release that was cut off from tags that were stripped.
                let released =
                    self.draft.end_with(Verb::Record, &of, "has no ownership tags").add();
                self.draft.gate(released);
            }
        }
        let pinned = self
            .neighbours
            .record(&Owner::Cluster)
            .and_then(|it| it.resources.get(&pin_key(service)));
        let entries = self.record.resources.values().chain(pinned);
        let node_rules: BTreeSet<_> = entries.flat_map(|entry| entry.node_rules.clone()).collect();
        if let Some(load_balancer) = load_balancer.filter(|_| !node_rules.is_empty()) {
            let pin = Entry {
                node_rules,
                ..Entry::new(&of.name, Some(&load_balancer.arn), Ownership::Shared)
            };
            let step = self
                .draft
                .step(Verb::Record, &of, "keeps its node rules")
                .on_behalf_of(Owner::Cluster);
            step.result(Edit::put(&pin_key(service), pin)).add();
        }
        self.draft
            .end_with(Verb::Release, &of, "it stays, and goes on serving")
            .result(Edit::Close)
            .add();
        Ok(())
    }

    fn is_unused(&self, held: &Held, load_balancer: Option<&LoadBalancer>) -> bool {
        match held.key.kind {
            Kind::TargetGroup => {
                self.seen.target_group(&held.arn()).is_some_and(|it| it.load_balancer.is_none())
            }
            Kind::SecurityGroup => {
                load_balancer.is_none_or(|it| !it.security_groups.contains(&*held.id))
            }
            _ => false,
        }
    }

    /// Takes lbctl's tags off what it owned, unless another ledger has it by now.
    pub(super) fn disown(&mut self, held: &Held, observed: &Tags) {
        if !matches!(self.marked(observed), Marked::Ours(_)) {
            return;
        }
        let ready = self.let_outlive(held, observed);
        let held = Held { ready, ..held.clone() };
        self.remove_tags(&held, observed, tags::OWNERSHIP.map(str::to_owned), "no longer lbctl's");
    }
}
