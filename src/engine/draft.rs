//! One Service's steps and findings while they are being written.

use super::{
    Action, Impact, Section, Step, Timeout, Verb,
    merge::{Cause, Decision, Merged},
};
use crate::{
    ledger::{Claim, Edit},
    model::{
        Change, Code, Field, FieldKind, Finding, Key, Kind, LedgerId, Owner, Resource, Severity,
    },
};

/// AWS may not show a new resource, or free one that was in use, for about this long.
const SETTLING: Timeout = Timeout::FailAfter { seconds: 120 };

/// A step of the draft that returned it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct StepId(usize);

/// Orders steps across drafts: a step that awaits a signal runs after all that emit it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Signal(pub String);

#[derive(Debug, Clone)]
pub(super) struct Drafted {
    /// Its `after` holds places in the draft.
    pub step: Step,
    pub emits: Vec<Signal>,
    pub awaits: Vec<Signal>,
    /// Whether the steps after it may run although it is withheld.
    pub dispensable: bool,
}

#[derive(Debug, Clone)]
pub struct Draft {
    pub owner: Owner,
    pub section: Section,
    pub(super) steps: Vec<Drafted>,
    /// What every later step runs after.
    gate: Option<StepId>,
    /// Claims that would remember a forced field without writing it.
    forced: Vec<Edit>,
}

/// How a withheld step affects those after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Withholding {
    Alone,
    WithDependents,
}

impl Draft {
    pub fn new(owner: Owner) -> Self {
        let section = Section::default();
        Self { owner, section, steps: Vec::new(), gate: None, forced: Vec::new() }
    }

    pub fn step(&mut self, verb: Verb, of: &Resource, reason: impl Into<String>) -> Builder<'_> {
        let step = Step {
            owner: self.owner.clone(),
            verb,
            resource: of.clone(),
            reason: reason.into(),
            impact: if verb == Verb::Delete { Impact::Destructive } else { Impact::Harmless },
            changes: Vec::new(),
            implied: Vec::new(),
            withheld: None,
            after: self.gate.iter().map(|gate| gate.0).collect(),
            intent: Vec::new(),
            action: None,
            result: Vec::new(),
            makes: None,
            timeout: SETTLING,
        };
        let drafted = Drafted { step, emits: Vec::new(), awaits: Vec::new(), dispensable: false };
        Builder { draft: self, drafted }
    }

    pub fn find(&mut self, finding: Finding) {
        if !self.section.findings.contains(&finding) {
            self.section.findings.push(finding);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.section.findings.is_empty()
    }

    pub fn is_blocked(&self) -> bool {
        self.section.findings.iter().any(Finding::blocks)
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().map(|drafted| &drafted.step)
    }

    /// The steps that neither are withheld nor come after one that they cannot do without.
    pub fn runnable(&self) -> impl Iterator<Item = &Step> {
        let mut in_the_way = vec![false; self.steps.len()];
        self.steps.iter().enumerate().filter_map(
            move |(place, Drafted { step, dispensable, .. })| {
                let follows = step.after.iter().any(|&before| in_the_way[before]);
                in_the_way[place] = follows || (step.withheld.is_some() && !dispensable);
                (!follows && step.withheld.is_none()).then_some(step)
            },
        )
    }

    /// Returns every signal that a step waits for.
    pub fn awaited(&self) -> impl Iterator<Item = &Signal> {
        self.steps.iter().flat_map(|drafted| &drafted.awaits)
    }

    /// Has a step that was drafted already record one more edit.
    pub fn add_result(&mut self, to: StepId, edit: Edit) {
        self.steps[to.0].step.result.push(edit);
    }

    /// This step and all later ones.
    pub fn since(&self, first: StepId) -> Vec<StepId> {
        (first.0..self.steps.len()).map(StepId).collect()
    }

    /// Every step so far.
    pub fn ids(&self) -> Vec<StepId> {
        self.since(StepId(0))
    }

    /// Makes every step added from now on run after this one.
    pub fn gate(&mut self, step: StepId) {
        self.gate = Some(step);
    }

    /// The place of the next step, to come back to with [`Self::roll_back`].
    pub fn next(&self) -> StepId {
        StepId(self.steps.len())
    }

    /// Drops this step and all later ones. Findings stay.
    pub fn roll_back(&mut self, to: StepId) {
        self.steps.truncate(to.0);
        self.gate = self.gate.filter(|gate| *gate < to);
    }

    /// Reports a merge's conflicts and records its notes. What is left is to be written.
    pub fn settle<K>(&mut self, of: &Resource, key: &Key, merged: Merged<K>) -> Vec<Decision<K>> {
        self.settle_after(None, of, key, merged)
    }

    /// The same for a resource whose entry an earlier step makes.
    pub fn settle_after<K>(
        &mut self,
        entered: Option<StepId>,
        of: &Resource,
        key: &Key,
        merged: Merged<K>,
    ) -> Vec<Decision<K>> {
        for change in merged.conflicts {
            self.find(conflict(of, change, Severity::Warning));
        }
        for change in merged.contested {
            let message = format!("something keeps reverting its {}", change.field);
            let remedy = "have that tool ignore the field (in Terraform, with ignore_changes or \
                          ignore_tags), then apply once with --force-conflicts; or, for a tag, \
                          adopt with --no-tags";
            self.find(Finding::warning(Code::Contested, of, message, remedy).about(change));
        }
        for forced in merged.writes.iter().filter(|write| write.cause == Cause::Forced) {
            let Change { field, observed, .. } = forced.change.clone();
            let claim = observed.map(|value| Claim::new(value.clone(), Some(value)));
            self.forced.push(Edit::Claim(key.clone(), field, claim));
        }
        if !merged.notes.is_empty() {
            let reason = "changed by someone else; left as it is";
            let mut step = self.step(Verb::Record, of, reason).after(entered);
            for note in merged.notes {
                let Change { field, last_applied, observed, .. } = &note.change;
                step = step.result(Edit::Claim(key.clone(), field.clone(), note.claim.clone()));
                let lost = note.claim.is_none() && observed != last_applied;
                if lost && field.kind != FieldKind::Target {
                    step = step.changes([note.change]);
                }
            }
            step.add();
        }
        merged.writes
    }

    /// Drops the steps that `keep` refuses, and those that run after them.
    pub fn retain(&mut self, keep: impl Fn(&Step) -> bool) {
        let mut places: Vec<Option<usize>> = Vec::new();
        for mut drafted in std::mem::take(&mut self.steps) {
            let after = drafted.step.after.iter().map(|&old| places.get(old).copied().flatten());
            let after = after.collect::<Option<Vec<_>>>().filter(|_| keep(&drafted.step));
            places.push(after.is_some().then_some(self.steps.len()));
            if let Some(after) = after {
                drafted.step.after = after;
                self.steps.push(drafted);
            }
        }
        self.gate = self.gate.and_then(|gate| places.get(gate.0).copied().flatten()).map(StepId);
    }

    /// Keeps what `adopt` does: it records and tags, and remembers forced fields for `apply`.
    pub fn keep_adoption(&mut self, of: &Resource) {
        self.retain(|step| matches!(step.verb, Verb::Adopt | Verb::FixTags | Verb::Record));
        let forced = std::mem::take(&mut self.forced);
        if !forced.is_empty() {
            let reason = "the forced fields are lbctl's from now on";
            self.step(Verb::Adopt, of, reason).results(forced).add();
        }
    }

    /// Ends an adoption that is not blocked by making another ledger's record this ledger's.
    pub fn transfer_record(&mut self, from: &LedgerId, to: &LedgerId) {
        if self.is_blocked() {
            return;
        }
        let service = Resource::new(Kind::Service, &self.owner);
        self.end_with(Verb::Adopt, &service, "its record is transferred from another ledger")
            .changes([Change::between(Field::setting("ledger"), from, to)])
            .result(Edit::Ledger(to.clone()))
            .add();
    }

    /// Makes adoption all or nothing: its first step records every entry, and the rest follow.
    pub fn fuse_adoption(&mut self) {
        let adopts = |step: &Step| step.verb == Verb::Adopt && step.action.is_none();
        let Some(first) = self.steps().position(adopts) else { return };
        let [leader, rest @ ..] = &mut self.steps[first..] else { return };
        for Drafted { step, .. } in rest {
            step.after.push(first);
            if adopts(step) {
                leader.step.result.append(&mut step.result);
            }
        }
    }

    /// Withholds the steps for which `why` has a reason.
    pub fn withhold(&mut self, why: impl Fn(&Step) -> Option<(String, Withholding)>) {
        for drafted in &mut self.steps {
            if let Some((reason, withholding)) = why(&drafted.step) {
                drafted.step.withheld = Some(reason);
                drafted.dispensable = withholding == Withholding::Alone;
            }
        }
    }

    /// Records an edit before any step so far runs.
    pub fn begin_with(&mut self, of: &Resource, edit: Edit) {
        let gate = self.gate.take();
        let first = self.step(Verb::Record, of, "begins").result(edit).add();
        for drafted in self.steps.iter_mut().take(first.0) {
            drafted.step.after.push(first.0);
        }
        self.gate = gate.or(Some(first));
    }

    /// Starts a step that runs after every step so far.
    pub fn end_with(&mut self, verb: Verb, of: &Resource, reason: &str) -> Builder<'_> {
        let all = self.ids();
        self.step(verb, of, reason).after(all)
    }
}

/// A field of a shared resource that lbctl did not set, and that the Service wants otherwise.
pub fn conflict(of: &Resource, change: Change, severity: Severity) -> Finding {
    let message = format!("its {} differs from the Service, and is not lbctl's", change.field);
    let remedy =
        "make the Service and the resource agree, or take the field with --force-conflicts";
    Finding { severity, ..Finding::warning(Code::Conflict, of, message, remedy).about(change) }
}

#[must_use = "a step joins its draft with `add`"]
pub struct Builder<'a> {
    draft: &'a mut Draft,
    drafted: Drafted,
}

impl Builder<'_> {
    pub fn add(mut self) -> StepId {
        let Step { changes, implied, .. } = &mut self.drafted.step;
        implied.retain(|implied| changes.iter().all(|change| change.field != implied.field));
        self.draft.steps.push(self.drafted);
        StepId(self.draft.steps.len() - 1)
    }

    /// Its edits go to another's record.
    pub fn on_behalf_of(mut self, owner: Owner) -> Self {
        self.drafted.step.owner = owner;
        self
    }

    pub fn act(mut self, action: impl Into<Action>) -> Self {
        self.drafted.step.action = Some(action.into());
        self
    }

    pub fn after(mut self, steps: impl IntoIterator<Item = StepId>) -> Self {
        self.drafted.step.after.extend(steps.into_iter().map(|step| step.0));
        self
    }

    pub fn emits(mut self, signals: impl IntoIterator<Item = Signal>) -> Self {
        self.drafted.emits.extend(signals);
        self
    }

    pub fn awaits(mut self, signals: impl IntoIterator<Item = Signal>) -> Self {
        self.drafted.awaits.extend(signals);
        self
    }

    pub fn changes(mut self, changes: impl IntoIterator<Item = Change>) -> Self {
        self.drafted.step.changes.extend(changes);
        self
    }

    /// The action also sets these fields. Those that are among the step's changes are shown once.
    pub fn implying(mut self, changes: impl IntoIterator<Item = Change>) -> Self {
        self.drafted.step.implied.extend(changes);
        self
    }

    pub fn impact(mut self, impact: Impact) -> Self {
        self.drafted.step.impact = impact;
        self
    }

    pub fn disruptive(self, is: bool) -> Self {
        if is { self.impact(Impact::Disruptive) } else { self }
    }

    pub fn timeout(mut self, timeout: Timeout) -> Self {
        self.drafted.step.timeout = timeout;
        self
    }

    pub fn withheld(mut self, why: &str) -> Self {
        self.drafted.step.withheld = Some(why.to_owned());
        self
    }

    pub fn intent(mut self, edit: Edit) -> Self {
        self.drafted.step.intent.push(edit);
        self
    }

    pub fn result(self, edit: Edit) -> Self {
        self.results([edit])
    }

    pub fn results(mut self, edits: impl IntoIterator<Item = Edit>) -> Self {
        self.drafted.step.result.extend(edits);
        self
    }

    /// The action creates a resource: its entry is recorded first, and its id after.
    pub fn creating(mut self, key: &Key, entry: crate::ledger::Entry) -> Self {
        let id = super::placeholder(&self.draft.owner, key);
        self.drafted.step.makes = Some(key.clone());
        self.intent(Edit::put(key, entry)).result(Edit::Identify(key.clone(), id))
    }

    /// The action writes these fields: they are shown, claimed before and confirmed after.
    pub fn writing<K>(mut self, key: &Key, decisions: &[Decision<K>]) -> Self {
        for decision in decisions {
            let edit = |claim| Edit::Claim(key.clone(), decision.change.field.clone(), claim);
            let step = &mut self.drafted.step;
            step.changes.push(decision.change.clone());
            step.intent.extend(decision.intent().map(|claim| edit(Some(claim))));
            step.result.push(edit(decision.claim.clone()));
        }
        self
    }
}
