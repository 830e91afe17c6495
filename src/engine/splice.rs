//! Adds steps and findings to a plan that is already in order.

use std::sync::Arc;

use super::{CloudCall, Draft, Plan, Section, Step};
use crate::{
    ledger::{Record, Records},
    model::Owner,
};

impl<C: CloudCall> Plan<C> {
    /// Adds the draft's steps so that they run after all steps of its owner and of the cluster.
    pub fn append(&mut self, draft: Draft<C>) {
        let earlier: Vec<_> = self.step_indexes_of(&draft.owner).collect();
        let start = self.steps.len();
        for mut step in self.add_section_and_take_steps(draft) {
            step.after.iter_mut().for_each(|index| *index += start);
            if step.after.is_empty() {
                step.after.clone_from(&earlier);
            }
            self.steps.push(step);
        }
    }

    /// Adds the draft's steps so that they run before all steps of its owner and of the cluster.
    pub fn prepend(&mut self, draft: Draft<C>) {
        let later: Vec<_> = self.step_indexes_of(&draft.owner).collect();
        let first = self.add_section_and_take_steps(draft);
        let indexes = self.steps.iter_mut().flat_map(|step| &mut step.after);
        indexes.for_each(|index| *index += first.len());
        for index in later {
            self.steps[index].after.extend(0..first.len());
        }
        self.steps.splice(0..0, first);
    }

    /// Adds the sections and steps of another plan. That plan must have the same scope, and must be
    /// independent of this one.
    pub fn join(&mut self, other: Self) {
        for (owner, section) in other.sections {
            self.add_section(owner, section);
        }
        let start = self.steps.len();
        for mut step in other.steps {
            step.after.iter_mut().for_each(|index| *index += start);
            self.steps.push(step);
        }
    }

    /// Withholds the owner's steps, and the cluster's steps too, since they may depend on the
    /// owner's. Every step that waits for one of those is withheld as well.
    pub fn withhold(&mut self, owner: &Owner, why: &str) {
        for index in self.step_indexes_of(owner).collect::<Vec<_>>() {
            self.steps[index].withheld.get_or_insert_with(|| why.to_owned());
        }
        for index in 0..self.steps.len() {
            let follows = |&before: &usize| self.steps[before].withheld.as_deref() == Some(why);
            if self.steps[index].after.iter().any(follows) {
                self.steps[index].withheld.get_or_insert_with(|| why.to_owned());
            }
        }
    }

    /// Returns whether the plan has a blocker for the owner.
    pub fn blocks(&self, owner: &Owner) -> bool {
        let findings = self.sections.get(owner).into_iter().flat_map(|section| &section.findings);
        findings.into_iter().any(|finding| finding.blocks())
    }

    /// Returns the records as they will be if every step succeeds.
    pub fn simulate(&self, records: &Records) -> Records {
        let mut after = records.clone();
        for step in self.steps.iter().filter(|step| step.withheld.is_none()) {
            let new =
                || Arc::new(Record { ledger: Some(records.ledger.clone()), ..Record::default() });
            step.simulate(Arc::make_mut(
                after.by_owner.entry(step.owner.clone()).or_insert_with(new),
            ));
        }
        after
    }

    /// Returns the indexes of the owner's steps and of the cluster's steps.
    fn step_indexes_of(&self, owner: &Owner) -> impl Iterator<Item = usize> {
        let is_concerned = move |step: &Step<C>| [owner, &Owner::Cluster].contains(&&step.owner);
        (0..self.steps.len()).filter(move |&index| is_concerned(&self.steps[index]))
    }

    /// Adds the draft's section to the plan, and returns the draft's steps.
    fn add_section_and_take_steps(&mut self, draft: Draft<C>) -> Vec<Step<C>> {
        self.add_section(draft.owner, draft.output.section);
        draft.steps.into_iter().map(|drafted| drafted.step).collect()
    }

    fn add_section(&mut self, owner: Owner, section: Section) {
        let joined = self.sections.entry(owner).or_default();
        joined.load_balancer = joined.load_balancer.take().or(section.load_balancer);
        joined.findings.extend(section.findings);
        joined.advice.extend(section.advice);
    }
}
