//! One line of a plan.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use super::Action;
use crate::{
    ledger::{Edit, Record},
    model::{Change, FieldKind, Key, Owner, ParseError, Resource},
};

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
#[strum(parse_err_ty = ParseError, parse_err_fn = ParseError::not_one_of::<Verb>)]
pub enum Verb {
    Adopt,
    FixTags,
    Create,
    Update,
    /// Moves a listener from one target group to another.
    Replace,
    Wait,
    Delete,
    Release,
    /// Bookkeeping in the ledger. It does not count as a pending change.
    Record,
}

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
#[strum(parse_err_ty = ParseError, parse_err_fn = ParseError::not_one_of::<Impact>)]
pub enum Impact {
    Harmless,
    /// May cut connections.
    Disruptive,
    /// Cannot be undone.
    Destructive,
}

/// How long a step may take to become possible, and what follows if it does not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Timeout {
    FailAfter { seconds: u64 },
    ProceedAfter { seconds: u64 },
}

/// One call with its edits to the ledger, or edits alone. `C` is the cloud's kind of call.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Step<C> {
    /// Whose record its edits go to.
    pub owner: Owner,
    pub verb: Verb,
    pub resource: Resource,
    /// Why, in a few words that follow the resource's name.
    pub reason: String,
    pub impact: Impact,
    pub changes: Vec<Change>,
    /// The other fields that the action sets, such as defaults and ownership tags.
    pub implied: Vec<Change>,
    /// Why it will not run, if it will not.
    pub withheld: Option<String>,
    /// The steps that must succeed first, as places in the plan. All come before this one.
    pub after: Vec<usize>,
    /// Recorded before the action, and taken back if the cloud refuses it.
    pub intent: Vec<Edit>,
    pub action: Option<Action<C>>,
    /// Recorded once the action has succeeded.
    pub result: Vec<Edit>,
    /// The resource that the action creates, which later steps name by its placeholder.
    pub creates: Option<Key>,
    pub timeout: Timeout,
}

impl<C> Step<C> {
    /// Returns the call that the step makes to the cloud, if it makes one.
    pub fn call(&self) -> Option<&C> {
        match self.action.as_ref()? {
            Action::Cloud(call) => Some(call),
            Action::Kubernetes(_) => None,
        }
    }

    pub(super) fn map_call<D>(self, convert: fn(C) -> D) -> Step<D> {
        Step {
            owner: self.owner,
            verb: self.verb,
            resource: self.resource,
            reason: self.reason,
            impact: self.impact,
            changes: self.changes,
            implied: self.implied,
            withheld: self.withheld,
            after: self.after,
            intent: self.intent,
            action: self.action.map(|action| action.map(convert)),
            result: self.result,
            creates: self.creates,
            timeout: self.timeout,
        }
    }
    /// Whether it is a change that an apply would make.
    pub fn is_pending(&self) -> bool {
        self.withheld.is_none() && self.verb != Verb::Record
    }

    /// What a run in which it succeeds records, in order.
    pub fn edits(&self) -> impl Iterator<Item = &Edit> {
        self.intent.iter().chain(&self.result)
    }

    pub fn simulate(&self, record: &mut Record) {
        self.edits().for_each(|edit| record.edit(edit.clone()));
    }

    /// Returns every field that the step sets.
    pub fn all_changes(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().chain(&self.implied)
    }

    /// Returns whether an apply would send traffic elsewhere or cut it with this step.
    pub fn affects_traffic(&self) -> bool {
        let removes_target =
            |change: &Change| change.field.kind == FieldKind::Target && change.desired.is_none();
        self.is_pending()
            && (self.impact != Impact::Harmless
                || self.verb == Verb::Replace
                || self.changes.iter().any(removes_target))
    }

    /// Whether a report shows it. Bookkeeping is shown only where it names a field.
    pub fn is_shown(&self) -> bool {
        self.verb != Verb::Record || !self.changes.is_empty()
    }

    /// Whether it only keeps targets in step with endpoints, which a saved plan does afresh.
    pub fn is_membership(&self) -> bool {
        let targets_only = self.changes.iter().all(|change| change.field.kind == FieldKind::Target);
        targets_only && !self.changes.is_empty() && self.verb != Verb::Adopt
    }
}
