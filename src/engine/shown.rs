//! Holds a plan that is made in the middle of an apply to what the first plan showed.

use std::collections::{BTreeMap, BTreeSet};

use super::{CreatedIds, Impact, Plan, Step, Verb, apply::Outcome};
use crate::{
    ledger::Records,
    model::{Field, FieldKind, Kind, Owner},
};

/// One field that a step writes, or the step itself.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Effect {
    owner: Owner,
    verb: Verb,
    resource: (Kind, String),
    /// This has the field with its new value. It is absent for a step that names no field.
    field: Option<(Field, Option<String>)>,
}

/// What an operator has been shown, and has not been done yet.
///
/// As in a saved plan, waits and the membership of targets are left out.
pub struct ShownSteps(BTreeMap<Effect, Impact>);

fn effects<C>(step: &Step<C>) -> Vec<Effect> {
    if !step.is_pending() || step.verb == Verb::Wait || step.only_syncs_targets() {
        return Vec::new();
    }
    let effect = |field| Effect {
        owner: step.owner.clone(),
        verb: step.verb,
        resource: (step.resource.kind, step.resource.name.clone()),
        field,
    };
    let changes = step.all_changes().filter(|change| change.field.kind != FieldKind::Target);
    let fields: Vec<_> = changes
        .map(|change| effect(Some((change.field.clone(), change.desired.clone()))))
        .collect();
    if fields.is_empty() { vec![effect(None)] } else { fields }
}

/// Puts the id of a resource that has been created in place of its placeholder.
fn with_ids(effect: Effect, created: &CreatedIds) -> Effect {
    let filled = created.fill(&effect, |effect, ids| {
        effect.field.iter_mut().for_each(|(field, _)| ids.field(field));
    });
    filled.unwrap_or(effect)
}

impl ShownSteps {
    pub fn of<C>(plan: &Plan<C>) -> Self {
        let with_impact = |step: &Step<C>| {
            let impact = step.impact;
            effects(step).into_iter().map(move |effect| (effect, impact))
        };
        Self(plan.steps.iter().flat_map(with_impact).collect())
    }

    /// Forgets the steps that are done. If something undoes one, it is not done a second time.
    pub fn remove_done<C>(&mut self, plan: &Plan<C>, outcomes: &[Outcome]) {
        let done =
            plan.steps.iter().zip(outcomes).filter(|(_, outcome)| **outcome == Outcome::Done);
        for effect in done.flat_map(|(step, _)| effects(step)) {
            self.0.remove(&effect);
        }
    }

    /// Describes each step of a new plan, made from these records, that does more than was shown.
    pub fn not_shown<C>(&mut self, plan: &Plan<C>, records: &Records) -> BTreeSet<String> {
        let created = CreatedIds::of_records(records);
        let shown = std::mem::take(&mut self.0).into_iter();
        self.0 = shown.map(|(effect, impact)| (with_ids(effect, &created), impact)).collect();
        let is_shown = |step: &Step<C>| {
            effects(step).into_iter().all(|effect| {
                self.0.get(&with_ids(effect, &created)).is_some_and(|impact| *impact >= step.impact)
            })
        };
        let others = plan.steps.iter().filter(|step| !is_shown(step));
        others
            .map(|step| format!("{}: {} {}", step.owner, step.verb.word(), step.resource))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        engine::{Draft, Placeholder, Scope},
        ledger::{Edit, Entry, Ownership},
        model::{Change, Key, Resource},
    };

    /// Each step sets one field of the same resource.
    fn plan(fields: &[(FieldKind, &str, &str)]) -> Plan<()> {
        let mut draft = Draft::new(Owner::Cluster);
        for (kind, name, value) in fields {
            let step = draft.step(Verb::Update, &Resource::new(Kind::LoadBalancer, "edge"), "");
            step.changes([Change::adding(Field::new(*kind, name), value)]).add();
        }
        let scope =
            Scope { account: None, region: None, cluster: "prod".into(), ledger: "id".into() };
        Plan::assemble(scope, [draft])
    }

    #[test]
    fn another_value_or_a_step_that_was_done_already_is_not_shown() {
        let (tag, attribute) = ((FieldKind::Tag, "a", "1"), (FieldKind::Attribute, "b", "1"));
        let (first, records) = (plan(&[tag, attribute]), Records::empty("id".into()));
        let mut shown = ShownSteps::of(&first);
        shown.remove_done(&first, &[Outcome::Done, Outcome::Skipped]);
        let mut is_allowed = |field| shown.not_shown(&plan(&[field]), &records).is_empty();
        assert!(is_allowed(attribute) && is_allowed((FieldKind::Target, "10.0.0.1:80", "")));
        assert!(!is_allowed(tag) && !is_allowed((FieldKind::Attribute, "b", "2")));
    }

    #[test]
    fn a_placeholder_stands_for_the_resource_that_was_created_and_for_no_other() {
        let key = Key::new(Kind::SecurityGroup, "backend");
        let placeholder = Placeholder::for_id(&Owner::Cluster, &key).to_string();
        let attaching = |id| plan(&[(FieldKind::SecurityGroup, id, "")]);
        let mut shown = ShownSteps::of(&attaching(&placeholder));
        let mut records = Records::empty("id".into());
        let entry = Entry::new("backend", Some("sg-1"), Ownership::Shared);
        records.put(Owner::Cluster, records.edited(&Owner::Cluster, [Edit::put(&key, entry)]).0);
        assert!(shown.not_shown(&attaching("sg-1"), &records).is_empty());
        assert_eq!(shown.not_shown(&attaching("sg-2"), &records).len(), 1);
    }
}
