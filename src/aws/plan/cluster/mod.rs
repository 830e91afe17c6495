//! What all Services share: the backend group, the node rules, and the tags of node groups.

mod backend;
mod node_groups;
mod node_rules;
mod node_tags;
mod unrecorded_targets;

use super::{Planner, provenance::Provenance, signal};
use crate::{
    aws::{model::Write, observe::NotRead},
    engine::{Action, Step, Verb, Withholding, preconditions},
    ledger::Edit,
    model::{Code, Finding, Kind, LedgerId, Owner, Resource, Severity},
};

/// Why lbctl may add to what Services share, but remove nothing from it.
enum RemovalHold {
    /// A record cannot be read, and it might need any of it.
    UnreadableRecord(Finding),
    /// The cluster's record was copied from this other ledger.
    OtherLedger(LedgerId),
    /// The target group of this name has targets that depend on a rule, and no record says so.
    UnrecordedTargets(String),
}

impl RemovalHold {
    fn finding(&self, resource: &Resource) -> Finding {
        match self {
            Self::UnreadableRecord(finding) => Finding {
                severity: Severity::Warning,
                resource: resource.clone().into(),
                message: format!(
                    "lbctl removes no rule while a record cannot be read: {}",
                    finding.message
                ),
                ..finding.clone()
            },
            Self::UnrecordedTargets(target_group) => {
                let message = format!(
                    "lbctl leaves a rule in it that no record needs, because targets of {target_group} depend on it. The ledger may have been restored from an older backup"
                );
                let remedy = "apply the Service of that target group, or give its targets a rule of their own";
                Finding::warning(Code::StaleRecord, resource, message, remedy)
            }
            Self::OtherLedger(ledger) => {
                let message = format!(
                    "lbctl leaves rules in it that ledger {ledger} recorded, because that ledger's cluster may need them"
                );
                let remedy = "transfer that ledger's Services with `lbctl adopt`, or delete the copied records";
                Finding::warning(Code::OtherLedger, resource, message, remedy)
            }
        }
    }
}

impl Planner<'_> {
    /// `transferred_from` has the ledgers from which this plan transfers a Service.
    pub(super) fn plan_cluster(&mut self, transferred_from: &[LedgerId]) -> Result<(), NotRead> {
        let (tidies, takes_over) = (self.inputs.tidies(), self.inputs.takes_over());
        self.prefetch();
        let hold = self.removal_hold(transferred_from)?;
        if tidies || takes_over {
            // Under a hold, the backend group is looked after only if a Service of this plan needs it.
            let keeps_backend = tidies && (hold.is_none() || self.neighbours.backend_vpc.is_some());
            let backend = if keeps_backend {
                self.attempt(|planner| planner.keep_backend(hold.is_none()))?.flatten()
            } else {
                None
            };
            self.sync_node_rules(
                backend.as_ref().map(|held| held.security_group()),
                tidies,
                hold.as_ref(),
            )?;
            if let Some(held) = backend {
                let first = self
                    .delete_security_group(&held, "no load balancer has it any more")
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
        self.withhold_if_record_is_unreadable();
        self.seen.require_complete()
    }

    /// The cluster's record is transferred along with the first Service from the same ledger.
    fn removal_hold(
        &mut self,
        transferred_from: &[LedgerId],
    ) -> Result<Option<RemovalHold>, NotRead> {
        if let Provenance::OtherLedger(other) = self.migrate_cluster_record()? {
            if !transferred_from.contains(&other) {
                return Ok(Some(RemovalHold::OtherLedger(other)));
            }
            let step = self.draft.step(Verb::Record, &self.subject(), "is transferred");
            let step = step.result(Edit::Ledger(self.mark.ledger.clone())).add();
            self.draft.gate(step);
        }
        let unreadable = self.inputs.records.unreadable.first();
        let finding =
            unreadable.map(|record| preconditions::unreadable_record(&self.subject(), record));
        Ok(finding.map(RemovalHold::UnreadableRecord))
    }

    /// Nothing can be recorded then. That blocks only a plan that needs a rule or a security group.
    fn withhold_if_record_is_unreadable(&mut self) {
        let Some(unreadable) = self.inputs.records.unreadable_record(&Owner::Cluster) else {
            return;
        };
        let is_needed =
            |step: &Step| !matches!(step.action, None | Some(Action::Aws(Write::AddTags { .. })));
        let severity =
            if self.draft.steps().any(is_needed) { Severity::Blocker } else { Severity::Warning };
        self.draft.find(Finding {
            severity,
            ..preconditions::unreadable_record(&self.subject(), unreadable)
        });
        let why = "the cluster's record cannot be read";
        self.draft.withhold(|_| Some((why.to_owned(), Withholding::WithDependents)));
    }

    /// A released load balancer keeps its node rules for as long as it exists.
    pub(super) fn drop_stale_pins(&mut self) {
        if self.inputs.records.other_ledger_of(&Owner::Cluster).is_some() {
            return;
        }
        for (key, entry) in self.entries(Kind::LoadBalancer) {
            if self
                .find_load_balancer(entry)
                .is_none_or(|it| self.neighbours.deleted.contains(&*it.arn))
            {
                let step =
                    self.draft.step(Verb::Record, &Resource::new(key.kind, &entry.name), "is gone");
                step.result(Edit::drop(key)).emits(signal::tidied()).add();
            }
        }
    }
}
