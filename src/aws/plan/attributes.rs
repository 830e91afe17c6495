//! Attributes of load balancers, listeners and target groups.

use super::{Held, Planned, Planner};
use crate::{
    aws::model::{Attributes, DELETION_PROTECTION, PROXY_PROTOCOL, Write},
    engine::{
        StepId, Verb, conflict, merge,
        merge::{Cause, Decision, Note},
    },
    model::{Code, FieldKind, Finding, Severity},
};

/// A resource's attributes once some decisions have been written.
pub struct Outcome {
    attributes: Attributes,
    decisions: Vec<Decision<String>>,
}

impl Outcome {
    pub fn changes(&self, key: &str) -> bool {
        self.decisions.iter().any(|decision| decision.key == key)
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.attributes.get(key).is_some_and(|value| value == "true")
    }
}

impl Planner<'_> {
    /// Reads them only if the Service or the record has an opinion on one.
    pub(super) fn merge_attributes(
        &mut self,
        held: &Held,
        desired: &Attributes,
        defaults: &Attributes,
    ) -> Planned<Outcome> {
        let no_opinion =
            desired.is_empty() && held.entry.claimed(FieldKind::Attribute).next().is_none();
        let observed =
            if held.is_new || no_opinion { defaults } else { self.seen.attributes(&held.arn()) };
        self.merge_attributes_over(held, desired, observed, defaults)
    }

    pub(super) fn merge_attributes_over(
        &mut self,
        held: &Held,
        desired: &Attributes,
        observed: &Attributes,
        defaults: &Attributes,
    ) -> Planned<Outcome> {
        let mut merged =
            self.merge(held, |merge| merge.map(FieldKind::Attribute, desired, observed, defaults));
        if let Some(at) = merged.conflicts.iter().position(|it| &*it.field.name == PROXY_PROTOCOL) {
            let change = merged.conflicts.swap_remove(at);
            return Err(conflict(&held.resource, change, Severity::Blocker).into());
        }
        let unprotects = |it: &mut Decision<String>| {
            it.key == DELETION_PROTECTION && it.change.desired.as_deref() != Some("true")
        };
        for Decision { change, cause, .. } in merged.writes.extract_if(.., unprotects) {
            if cause == Cause::Unset {
                let message = "deletion protection stays on, since lbctl never switches it off";
                self.draft.find(Finding::note(Code::DeletionProtection, &held.resource, message));
                merged.notes.push(Note { change, claim: None });
            } else {
                self.draft.find(protected(held).about(change));
            }
        }
        let decisions = self.draft.settle_after(held.ready, &held.resource, &held.key, merged);
        let mut attributes = observed.clone();
        attributes.extend(written(&decisions));
        Ok(Outcome { attributes, decisions })
    }

    pub(super) fn write_attributes(
        &mut self,
        held: &Held,
        outcome: &Outcome,
        after: &[StepId],
    ) -> Option<StepId> {
        let decisions = &outcome.decisions;
        (!decisions.is_empty()).then(|| {
            let write = Write::SetAttributes { of: held.arn(), attributes: written(decisions) };
            // Targets that expect the header, or do not, fail until they have changed too.
            let cuts = !held.is_new && decisions.iter().any(|it| it.key == PROXY_PROTOCOL);
            let step = self.draft.step(Verb::Update, &held.resource, merge::reason(decisions));
            let step = step.after(held.ready).after(after.iter().copied()).disruptive(cuts);
            step.writing(&held.key, decisions).act(write).add()
        })
    }

    pub(super) fn sync_attributes(
        &mut self,
        held: &Held,
        desired: &Attributes,
        defaults: &Attributes,
    ) -> Planned {
        let outcome = self.merge_attributes(held, desired, defaults)?;
        self.write_attributes(held, &outcome, &[]);
        Ok(())
    }
}

pub fn protected(load_balancer: &Held) -> Finding {
    let remedy = format!(
        "switch it off yourself: `aws elbv2 modify-load-balancer-attributes --load-balancer-arn {} \
         --attributes Key={DELETION_PROTECTION},Value=false`; or keep the load balancer, with \
         lbctl.io/on-delete: retain or `lbctl release`",
        load_balancer.id
    );
    let message = "deletion protection is on, and lbctl never switches it off";
    Finding::blocker(Code::DeletionProtection, &load_balancer.resource, message, remedy)
}

fn written(decisions: &[Decision<String>]) -> Attributes {
    decisions.iter().filter_map(|it| Some((it.key.clone(), it.change.desired.clone()?))).collect()
}
