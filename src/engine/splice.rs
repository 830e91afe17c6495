//! Adds steps and findings to a plan that is already in order.

use std::sync::Arc;

use super::{CloudCall, Draft, Plan, Section, Step};
use crate::{
    ledger::{Record, Records},
    model::Owner,
};

impl<C: CloudCall> Plan<C> {
    /// The draft's steps run once its holder's, and the cluster's, are done.
    pub fn append(&mut self, draft: Draft<C>) {
        let earlier: Vec<_> = self.places_of(&draft.owner).collect();
        let start = self.steps.len();
        for mut step in self.absorb(draft) {
            step.after.iter_mut().for_each(|place| *place += start);
            if step.after.is_empty() {
                step.after.clone_from(&earlier);
            }
            self.steps.push(step);
        }
    }

    /// The draft's steps run before any of its holder's, or the cluster's.
    pub fn prepend(&mut self, draft: Draft<C>) {
        let later: Vec<_> = self.places_of(&draft.owner).collect();
        let first = self.absorb(draft);
        let places = self.steps.iter_mut().flat_map(|step| &mut step.after);
        places.for_each(|place| *place += first.len());
        for place in later {
            self.steps[place].after.extend(0..first.len());
        }
        self.steps.splice(0..0, first);
    }

    /// Takes in a plan for the same scope that has no bearing on this one.
    pub fn join(&mut self, other: Self) {
        for (owner, section) in other.sections {
            self.add_section(owner, section);
        }
        let start = self.steps.len();
        for mut step in other.steps {
            step.after.iter_mut().for_each(|place| *place += start);
            self.steps.push(step);
        }
    }

    /// Withholds every step of a holder's, and of the cluster's, which may rest on them.
    pub fn withhold(&mut self, owner: &Owner, why: &str) {
        for place in self.places_of(owner).collect::<Vec<_>>() {
            self.steps[place].withheld.get_or_insert_with(|| why.to_owned());
        }
        for place in 0..self.steps.len() {
            let follows = |&before: &usize| self.steps[before].withheld.as_deref() == Some(why);
            if self.steps[place].after.iter().any(follows) {
                self.steps[place].withheld.get_or_insert_with(|| why.to_owned());
            }
        }
    }

    pub fn blocks(&self, owner: &Owner) -> bool {
        let findings = self.sections.get(owner).into_iter().flat_map(|it| &it.findings);
        findings.into_iter().any(|finding| finding.blocks())
    }

    /// The ledger as it will be if every step succeeds.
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

    fn places_of(&self, owner: &Owner) -> impl Iterator<Item = usize> {
        let is_concerned = move |step: &Step<C>| [owner, &Owner::Cluster].contains(&&step.owner);
        (0..self.steps.len()).filter(move |&place| is_concerned(&self.steps[place]))
    }

    fn absorb(&mut self, draft: Draft<C>) -> Vec<Step<C>> {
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
