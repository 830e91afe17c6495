//! Replaces the placeholder of a security group that does not exist yet with its future name.

use std::collections::HashMap;

use crate::{
    engine::Placeholder,
    model::{Change, Field, FieldKind, Kind},
    reconcile::{Plan, Step},
};

/// The names of the security groups that a plan creates, keyed by their placeholders.
pub struct PlaceholderNames(HashMap<String, String>);

/// A step, with its changes as they are printed.
pub struct ShownStep<'a> {
    pub step: &'a Step,
    pub changes: Vec<Change>,
}

impl PlaceholderNames {
    pub fn of(plan: &Plan) -> Self {
        let names = plan.steps.iter().filter_map(|step| {
            let key = step.creates.as_ref().filter(|key| key.kind == Kind::SecurityGroup)?;
            Some((Placeholder::for_id(&step.owner, key).to_string(), step.resource.name.clone()))
        });
        Self(names.collect())
    }

    /// Returns the change with its placeholder replaced by a name. Only a security group's id can
    /// be a placeholder. That id is also the last word of a rule.
    pub fn change(&self, change: &Change) -> Change {
        let mut shown = change.clone();
        let Field { kind, name } = &change.field;
        if matches!(kind, FieldKind::SecurityGroup | FieldKind::Rule) {
            let (start, id) = name.split_at(name.rfind(' ').map_or(0, |space| space + 1));
            if let Some(name) = self.0.get(id) {
                shown.field = Field::new(*kind, format!("{start}{name}"));
            }
        }
        shown
    }

    /// Returns the step with the placeholders in all its changes replaced by names.
    pub fn step<'a>(&self, step: &'a Step) -> ShownStep<'a> {
        ShownStep { step, changes: step.all_changes().map(|change| self.change(change)).collect() }
    }
}
