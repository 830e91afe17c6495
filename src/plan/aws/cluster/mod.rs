//! What all Services share: the backend group, the node rules, and the tags of node groups.

mod backend;
mod node_groups;
mod node_rules;
mod node_tags;

use super::{Planner, signal};
use crate::{
    discover::Unread,
    model::{Edit, Kind, Resource},
    plan::Verb,
};

impl Planner<'_> {
    pub(super) fn plan_cluster(&mut self) -> Result<(), Unread> {
        let (tidies, takes_over) = (self.inputs.tidies(), self.inputs.takes_over());
        self.prefetch();
        if tidies || takes_over {
            let backend = if tidies { self.attempt(Self::keep_backend)?.flatten() } else { None };
            self.sync_node_rules(backend.as_ref().map(|held| held.group()), tidies)?;
            if let Some(held) = backend {
                let first = self
                    .delete_group(&held, "no load balancer has it any more")
                    .intent(Edit::Seen(held.key.clone()))
                    .add();
                if self.config.capabilities.delete {
                    self.forget(&held, first).emits(signal::tidied()).add();
                }
            }
        }
        if self.request.options.fix_tags {
            self.fix_node_tags()?;
        }
        self.apply_switches();
        self.seen.so_far()
    }

    /// A released load balancer keeps its node rules for as long as it exists.
    pub(super) fn drop_stale_pins(&mut self) {
        for (key, entry) in self.entries(Kind::LoadBalancer) {
            if self.find_balancer(entry).is_none_or(|it| self.neighbours.deleted.contains(&*it.arn))
            {
                let step =
                    self.draft.step(Verb::Record, &Resource::new(key.kind, &entry.name), "is gone");
                step.result(Edit::drop(key)).emits(signal::tidied()).add();
            }
        }
    }
}
