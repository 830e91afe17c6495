//! Holds the steps of one Service, or of the cluster, while they are being written.

use super::{
    Action, CloudCall, Impact, LedgerChange, ManagedResource, Output, Placeholder, ResourceGraph,
    Step, Timeout, Verb, merge,
    merge::{ClaimUpdate, Decision, Merged},
    output::PendingClaims,
};
use crate::{
    k8s::migration::KubeWrite,
    ledger::{Edit, Entry, Record},
    model::{Change, Field, FieldKind, Finding, Key, Kind, LedgerId, Owner, Resource},
};

/// Identifies a step within the draft that returned it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct StepId(usize);

/// A step, with what orders it against the steps of other drafts.
#[derive(Debug, Clone)]
pub(super) struct DraftedStep<C: CloudCall> {
    /// Its `after` holds places in the draft.
    pub step: Step<C>,
    pub completes: Vec<C::Barrier>,
    pub awaits: Vec<C::Barrier>,
    /// The steps after it may run although it is withheld.
    pub is_dispensable: bool,
}

/// The part of a plan that belongs to one Service, or to the cluster.
#[derive(Debug, Clone)]
pub struct Draft<C: CloudCall> {
    pub owner: Owner,
    pub output: Output,
    pub(super) steps: Vec<DraftedStep<C>>,
    /// Every step that is added runs after these.
    prerequisites: Vec<StepId>,
}

/// How a withheld step affects the steps after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Withholding {
    Alone,
    WithDependents,
}

impl<C: CloudCall> Draft<C> {
    pub fn new(owner: Owner) -> Self {
        Self { owner, output: Output::default(), steps: Vec::new(), prerequisites: Vec::new() }
    }

    pub fn report(&mut self, finding: Finding) {
        self.output.report(finding);
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.output.section.findings.is_empty()
    }

    pub fn is_blocked(&self) -> bool {
        self.output.is_blocked()
    }

    /// Starts a step. It joins the draft with [`StepBuilder::add`].
    pub fn step(
        &mut self,
        verb: Verb,
        resource: &Resource,
        reason: impl Into<String>,
    ) -> StepBuilder<'_, C> {
        let step = Step {
            owner: self.owner.clone(),
            verb,
            resource: resource.clone(),
            reason: reason.into(),
            impact: if verb == Verb::Delete { Impact::Destructive } else { Impact::Harmless },
            changes: Vec::new(),
            implied: Vec::new(),
            withheld: None,
            after: self.prerequisites.iter().map(|step| step.0).collect(),
            intent: Vec::new(),
            action: None,
            result: Vec::new(),
            creates: None,
            delay: None,
            timeout: Timeout::DEFAULT,
            waited: std::time::Duration::ZERO,
            tolerates_refused_targets: false,
        };
        let (completes, awaits) = (Vec::new(), Vec::new());
        StepBuilder {
            draft: self,
            drafted: DraftedStep { step, completes, awaits, is_dispensable: false },
        }
    }

    /// Starts a step for a managed resource. If the plan creates the resource, it runs after that.
    pub fn step_on(
        &mut self,
        verb: Verb,
        managed: &ManagedResource,
        reason: impl Into<String>,
    ) -> StepBuilder<'_, C> {
        let creation = self.creation_of(managed);
        self.step(verb, &managed.resource, reason).after(creation)
    }

    /// Starts the step that writes some fields of a managed resource, if there are any to write.
    pub fn update<K>(
        &mut self,
        managed: &ManagedResource,
        decisions: &[Decision<K>],
    ) -> Option<StepBuilder<'_, C>> {
        (!decisions.is_empty()).then(|| {
            self.step_on(Verb::Update, managed, merge::reason(decisions))
                .writing(&managed.key, decisions)
        })
    }

    /// Starts a step that runs after every step so far.
    pub fn final_step(
        &mut self,
        verb: Verb,
        resource: &Resource,
        reason: &str,
    ) -> StepBuilder<'_, C> {
        let all = self.steps_since(StepId(0));
        self.step(verb, resource, reason).after(all)
    }

    /// Returns the step that creates a resource, if the plan creates it.
    pub fn creation_of(&self, managed: &ManagedResource) -> Option<StepId> {
        if managed.is_new() { self.creation_by_key(&managed.key) } else { None }
    }

    fn creation_by_key(&self, key: &Key) -> Option<StepId> {
        self.steps().position(|step| step.creates.as_ref() == Some(key)).map(StepId)
    }

    /// Returns the steps that create what a resource needs according to the graph.
    pub fn creations_needed_by(&self, key: &Key, graph: &ResourceGraph) -> Vec<StepId> {
        graph.dependencies_of(key).filter_map(|needed| self.creation_by_key(needed)).collect()
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step<C>> {
        self.steps.iter().map(|drafted| &drafted.step)
    }

    /// Returns the steps that neither are withheld nor come after a withheld one that they need.
    pub fn runnable(&self) -> impl Iterator<Item = &Step<C>> {
        let mut stops_dependents = vec![false; self.steps.len()];
        self.steps.iter().enumerate().filter_map(move |(place, drafted)| {
            let DraftedStep { step, is_dispensable, .. } = drafted;
            let is_stopped = step.after.iter().any(|&before| stops_dependents[before]);
            stops_dependents[place] = is_stopped || (step.withheld.is_some() && !is_dispensable);
            (!is_stopped && step.withheld.is_none()).then_some(step)
        })
    }

    /// Returns the owner's record as the steps so far leave it.
    pub fn record_after(&self, record: &Record) -> Record {
        let mut record = record.clone();
        for step in self.runnable().filter(|step| step.owner == self.owner) {
            step.simulate(&mut record);
        }
        record
    }

    /// Returns every barrier that a step waits for.
    pub fn awaited(&self) -> impl Iterator<Item = &C::Barrier> {
        self.steps.iter().flat_map(|drafted| &drafted.awaits)
    }

    /// Returns the id that the next step will get.
    pub fn next_step(&self) -> StepId {
        StepId(self.steps.len())
    }

    /// Returns this step and all later ones.
    pub fn steps_since(&self, first: StepId) -> Vec<StepId> {
        (first.0..self.steps.len()).map(StepId).collect()
    }

    /// Makes every step that is added from now on run after this one.
    pub fn continue_after(&mut self, step: StepId) {
        self.prerequisites = vec![step];
    }

    /// Makes the steps that `part` adds run after `steps`.
    pub fn running_after<T>(
        &mut self,
        steps: impl IntoIterator<Item = StepId>,
        part: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let before = self.prerequisites.clone();
        self.prerequisites.extend(steps);
        let result = part(self);
        self.prerequisites = before;
        result
    }

    /// Runs `part`. If it fails, its steps and changes of claims are dropped, and its findings stay.
    pub fn transaction<T, E>(
        &mut self,
        part: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let before = (self.steps.len(), self.prerequisites.clone(), self.output.claims.clone());
        let result = part(self);
        if result.is_err() {
            self.steps.truncate(before.0);
            (self.prerequisites, self.output.claims) = (before.1, before.2);
        }
        result
    }

    /// Records the changes in one write, so that no crash leaves an adoption half made. Each adoption
    /// is still shown as a step, and every later step runs after that write.
    pub fn record_together(&mut self, mut changes: Vec<LedgerChange>) {
        let edits: Vec<Edit> =
            changes.iter_mut().flat_map(|change| change.edits.drain(..)).collect();
        let mut adoptions =
            changes.iter().filter_map(|change| Some((&change.resource, change.adoption_reason?)));
        let step = match (adoptions.next(), changes.first()) {
            (Some((resource, reason)), _) => self.step(Verb::Adopt, resource, reason),
            (None, Some(change)) => self.step(Verb::Record, &change.resource, "is there"),
            (None, None) => return,
        };
        let recorded = step.results(edits).add();
        self.continue_after(recorded);
        for (resource, reason) in adoptions {
            self.step(Verb::Adopt, resource, reason).add();
        }
    }

    /// Adds the steps that record the pending changes of claims. Those on a resource that is not
    /// created by a step so far are dropped, since that resource has no entry.
    pub fn record_claims(&mut self) {
        for pending in std::mem::take(&mut self.output.claims) {
            self.record_pending(pending);
        }
    }

    fn record_pending(&mut self, PendingClaims { key, resource, is_new, updates }: PendingClaims) {
        let creation = if is_new { self.creation_by_key(&key) } else { None };
        if is_new && creation.is_none() {
            return;
        }
        let reason = "changed by someone else; left as it is";
        let mut step = self.step(Verb::Record, &resource, reason).after(creation);
        for ClaimUpdate { change, claim } in updates {
            let is_lost = claim.is_none() && change.observed != change.last_applied;
            step = step.result(Edit::Claim(key.clone(), change.field.clone(), claim));
            if is_lost && change.field.kind != FieldKind::Target {
                step = step.changes([change]);
            }
        }
        step.add();
    }

    /// Does what [`Output::accept`] does, and records this merge's changes of claims at once.
    pub fn accept<K>(&mut self, managed: &ManagedResource, merged: Merged<K>) -> Vec<Decision<K>> {
        let earlier = self.output.claims.len();
        let writes = self.output.accept(managed, merged);
        for pending in self.output.claims.split_off(earlier) {
            self.record_pending(pending);
        }
        writes
    }

    /// Ends an adoption that is not blocked by making another ledger's record this ledger's.
    pub fn transfer_record(&mut self, from: &LedgerId, to: &LedgerId) {
        if self.is_blocked() {
            return;
        }
        let service = Resource::new(Kind::Service, &self.owner);
        self.final_step(Verb::Adopt, &service, "its record is transferred from another ledger")
            .changes([Change::between(Field::setting("ledger"), from, to)])
            .result(Edit::Ledger(to.clone()))
            .add();
    }

    /// Withholds the steps for which `why` returns a reason.
    pub fn withhold(&mut self, why: impl Fn(&Step<C>) -> Option<(String, Withholding)>) {
        for drafted in &mut self.steps {
            if let Some((reason, withholding)) = why(&drafted.step) {
                drafted.step.withheld = Some(reason);
                drafted.is_dispensable = withholding == Withholding::Alone;
            }
        }
    }

    /// Withholds every step so far, and whatever depends on one.
    pub fn withhold_all(&mut self, reason: &str) {
        self.withhold(|_| Some((reason.to_owned(), Withholding::WithDependents)));
    }

    /// Records an edit before any step so far runs.
    pub fn record_first(&mut self, resource: &Resource, edit: Edit) {
        let prerequisites = std::mem::take(&mut self.prerequisites);
        let first = self.step(Verb::Record, resource, "begins").result(edit).add();
        for drafted in self.steps.iter_mut().take(first.0) {
            drafted.step.after.push(first.0);
        }
        self.prerequisites = if prerequisites.is_empty() { vec![first] } else { prerequisites };
    }
}

/// A step that is being written.
#[must_use = "a step joins its draft with `add`"]
pub struct StepBuilder<'a, C: CloudCall> {
    draft: &'a mut Draft<C>,
    drafted: DraftedStep<C>,
}

impl<C: CloudCall> StepBuilder<'_, C> {
    pub fn add(mut self) -> StepId {
        let Step { changes, implied, .. } = &mut self.drafted.step;
        implied.retain(|implied| changes.iter().all(|change| change.field != implied.field));
        self.draft.steps.push(self.drafted);
        StepId(self.draft.steps.len() - 1)
    }

    /// Sends the step's edits to another owner's record.
    pub fn on_behalf_of(mut self, owner: Owner) -> Self {
        self.drafted.step.owner = owner;
        self
    }

    /// Makes the step call the cloud.
    pub fn call(mut self, call: impl Into<C>) -> Self {
        self.drafted.step.action = Some(Action::Cloud(call.into()));
        self
    }

    /// Makes the step write to the Kubernetes API.
    pub fn call_kubernetes(mut self, write: KubeWrite) -> Self {
        self.drafted.step.action = Some(Action::Kubernetes(write));
        self
    }

    pub fn after(mut self, steps: impl IntoIterator<Item = StepId>) -> Self {
        self.drafted.step.after.extend(steps.into_iter().map(|step| step.0));
        self
    }

    /// Makes every step of the plan that awaits one of the barriers run after this step.
    pub fn completes(mut self, barriers: impl IntoIterator<Item = C::Barrier>) -> Self {
        self.drafted.completes.extend(barriers);
        self
    }

    /// Makes this step run after every step of the plan that completes one of the barriers. If no step
    /// does, the barrier holds already.
    pub fn awaits(mut self, barriers: impl IntoIterator<Item = C::Barrier>) -> Self {
        self.drafted.awaits.extend(barriers);
        self
    }

    pub fn changes(mut self, changes: impl IntoIterator<Item = Change>) -> Self {
        self.drafted.step.changes.extend(changes);
        self
    }

    /// Says that the call also sets these fields. Those among the step's changes are shown once.
    pub fn implying(mut self, changes: impl IntoIterator<Item = Change>) -> Self {
        self.drafted.step.implied.extend(changes);
        self
    }

    pub fn disruptive(mut self, is_disruptive: bool) -> Self {
        if is_disruptive {
            self.drafted.step.impact = Impact::Disruptive;
        }
        self
    }

    pub fn delay(mut self, delay: super::Delay) -> Self {
        self.drafted.step.delay = Some(delay);
        self
    }

    pub fn timeout(mut self, timeout: Timeout) -> Self {
        self.drafted.step.timeout = timeout;
        self
    }

    pub fn tolerating_refused_targets(mut self, tolerates: bool) -> Self {
        self.drafted.step.tolerates_refused_targets = tolerates;
        self
    }

    pub fn withheld(mut self, reason: &str) -> Self {
        self.drafted.step.withheld = Some(reason.to_owned());
        self
    }

    /// Records an edit before the call.
    pub fn intent(mut self, edit: Edit) -> Self {
        self.drafted.step.intent.push(edit);
        self
    }

    /// Records an edit once the call has succeeded.
    pub fn result(self, edit: Edit) -> Self {
        self.results([edit])
    }

    pub fn results(mut self, edits: impl IntoIterator<Item = Edit>) -> Self {
        self.drafted.step.result.extend(edits);
        self
    }

    /// Says that the call creates a resource. Its entry is recorded first, and its id afterwards.
    pub fn creating(mut self, key: &Key, entry: Entry) -> Self {
        let id = Placeholder::for_id(&self.draft.owner, key).to_id();
        self.drafted.step.creates = Some(key.clone());
        self.intent(Edit::put(key, entry)).result(Edit::SetId(key.clone(), id))
    }

    /// Says that the call writes these fields. They are shown, claimed first and confirmed afterwards.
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
