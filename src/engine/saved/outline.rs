//! Checks whether two plans are the same in all that an operator would care about.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::Not,
};

use serde::{Deserialize, Serialize};

use crate::{
    engine::{Impact, Plan, Scope, Step, Verb},
    ledger::Records,
    model::{Change, FieldKind, Kind, LedgerId, Owner},
};

/// The name under which a plan's basis has the digest of all that a Service asks for.
pub const SERVICE_BASIS: &str = "the Service";

/// The most differences that the error for a stale plan lists.
const MOST_DIFFERENCES: usize = 10;

/// The parts of a plan that an operator agrees to.
///
/// It leaves out which targets are registered, since they change with the pods. It also leaves out
/// the steps that only wait.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Outline {
    scope: Scope,
    #[serde(default)]
    steps: Vec<Line>,
    /// For each owner, this has a digest of each thing that its steps depend on.
    #[serde(default)]
    basis: BTreeMap<Owner, BTreeMap<String, String>>,
}

/// The parts of one step that an outline compares.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
struct Line {
    #[serde(rename = "holder")]
    owner: Owner,
    verb: Verb,
    kind: Kind,
    name: String,
    id: Option<String>,
    impact: Impact,
    #[serde(default, skip_serializing_if = "Not::not")]
    withheld: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    changes: Vec<Change>,
    /// A saved plan of version 1 has none of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    implied: Vec<Change>,
}

impl Line {
    /// Returns `None` for a step that an outline leaves out.
    fn of<C>(step: &Step<C>) -> Option<Self> {
        let changes = step.changes.iter().filter(|change| change.field.kind != FieldKind::Target);
        let is_compared =
            !matches!(step.verb, Verb::Record | Verb::Wait) && !step.only_syncs_targets();
        is_compared.then(|| Self {
            owner: step.owner.clone(),
            verb: step.verb,
            kind: step.resource.kind,
            name: step.resource.name.clone(),
            id: step.resource.id.clone(),
            impact: step.impact,
            withheld: step.withheld.is_some(),
            changes: changes.cloned().collect(),
            implied: step.implied.clone(),
        })
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} {} {}", self.owner, self.verb.word(), self.kind.noun(), self.name)
    }
}

/// The error that lists what has changed since a plan was made.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct Stale(Vec<String>);

impl fmt::Display for Stale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the plan is stale, so nothing was changed:")?;
        self.0.iter().take(MOST_DIFFERENCES).try_for_each(|line| write!(f, "\n  {line}"))?;
        match self.0.len().saturating_sub(MOST_DIFFERENCES) {
            0 => Ok(()),
            more => write!(f, "\n  and {more} more"),
        }
    }
}

impl Outline {
    pub fn of<C>(plan: &Plan<C>) -> Self {
        let basis =
            plan.sections.iter().map(|(owner, section)| (owner.clone(), section.basis.clone()));
        Self {
            scope: plan.scope.clone(),
            steps: plan
                .steps
                .iter()
                .chain(plan.next_apply.iter().flat_map(|next| &next.steps))
                .filter_map(Line::of)
                .collect(),
            // The cluster is left out. It has a section only while it has steps, and a change of
            // targets alone can give it steps.
            basis: basis.filter(|(owner, _)| owner.service().is_some()).collect(),
        }
    }

    /// Fails unless a new plan, made from these records, has this outline.
    pub fn check<C>(&self, plan: &Plan<C>, records: &Records) -> Result<(), Stale> {
        self.compare(Self::of(plan), records)
    }

    /// Does what `check` does for a saved plan of version 1, comparing only what that version
    /// saved.
    pub(super) fn check_version_1<C>(
        &self,
        plan: &Plan<C>,
        records: &Records,
    ) -> Result<(), Stale> {
        let mut now = Self::of(plan);
        now.steps.iter_mut().for_each(|line| line.implied.clear());
        for (owner, basis) in &mut now.basis {
            if !self.basis.get(owner).is_some_and(|then| then.contains_key(SERVICE_BASIS)) {
                basis.remove(SERVICE_BASIS);
            }
        }
        self.compare(now, records)
    }

    fn compare(&self, mut now: Self, records: &Records) -> Result<(), Stale> {
        if self.scope.ledger == LedgerId::not_yet_known() && records.by_owner.is_empty() {
            now.forget_ledger();
        }
        let mut differences = self.scope_differences(&now.scope);
        if differences.is_empty() {
            differences = self.basis_differences(&now);
            differences.extend(self.step_differences(&now));
        }
        if differences.is_empty() { Ok(()) } else { Err(Stale(differences)) }
    }

    /// Replaces the ledger's id with `LedgerId::not_yet_known`. A ledger gets its id when it is
    /// first locked, which is after its first plan is made.
    fn forget_ledger(&mut self) {
        let id = std::mem::replace(&mut self.scope.ledger, LedgerId::not_yet_known());
        let changes =
            self.steps.iter_mut().flat_map(|line| line.changes.iter_mut().chain(&mut line.implied));
        for desired in changes.filter_map(|change| change.desired.as_mut()) {
            *desired = desired.replace(&*id, &self.scope.ledger);
        }
    }

    fn scope_differences(&self, now: &Scope) -> Vec<String> {
        let parts = |Scope { account, region, cluster, ledger }: &Scope| {
            let [account, region] = [account, region].map(|part| part.as_deref().unwrap_or("none"));
            [("account", account), ("region", region), ("cluster", cluster), ("ledger", ledger)]
                .map(|(name, value)| format!("{name} {value}"))
        };
        let pairs = parts(&self.scope).into_iter().zip(parts(now));
        let differing = pairs.filter(|(then, now)| then != now);
        let not_yet_known = format!("ledger {}", LedgerId::not_yet_known());
        let describe = |(then, now)| {
            if then == not_yet_known {
                "it was made while the ledger was empty".to_owned()
            } else {
                format!("it was made for {then}, and this is {now}")
            }
        };
        differing.map(describe).collect()
    }

    fn basis_differences(&self, now: &Self) -> Vec<String> {
        let owners: BTreeSet<_> = self.basis.keys().chain(now.basis.keys()).collect();
        let differences = |owner: &Owner| match (self.basis.get(owner), now.basis.get(owner)) {
            (Some(then), Some(now)) => {
                let names: BTreeSet<_> = then.keys().chain(now.keys()).collect();
                let changed = names.into_iter().filter(|name| then.get(*name) != now.get(*name));
                changed.map(|name| format!("{owner}: {name} has changed")).collect()
            }
            (Some(_), None) => vec![format!("{owner} is no longer in the input")],
            (None, _) => vec![format!("{owner} is new in the input")],
        };
        owners.into_iter().flat_map(differences).collect()
    }

    fn step_differences(&self, now: &Self) -> BTreeSet<String> {
        let [then, now] = [self, now].map(|outline| BTreeSet::from_iter(&outline.steps));
        let [gone, new] = [(&then, &now), (&now, &then)].map(|(these, those)| {
            these.difference(those).map(ToString::to_string).collect::<BTreeSet<_>>()
        });
        let describe = |line: &String| match (gone.contains(line), new.contains(line)) {
            (true, true) => format!("{line} would now be done differently"),
            (true, false) => format!("{line} is no longer planned"),
            (false, _) => format!("{line} was not in the plan"),
        };
        gone.union(&new).map(describe).collect()
    }
}
