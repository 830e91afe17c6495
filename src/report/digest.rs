//! A plan as a person wants to read it. It borrows the plan, which may be large.

use std::collections::{BTreeMap, HashMap};

use super::{
    Summary,
    names::{Names, Shown},
};
use crate::{
    engine::{Advice, Impact, Section, Verb},
    model::{Change, Finding, Owner, Resource, Severity},
    reconcile::{Plan, Step},
};

pub struct Digest<'a> {
    pub groups: Vec<Group<'a>>,
    /// The Services with nothing to show.
    pub quiet: Vec<&'a Owner>,
    pub summary: Summary,
}

impl<'a> Digest<'a> {
    pub fn of(plan: &'a Plan, names: &'a Names) -> Self {
        let mut steps: BTreeMap<_, _> = plan.sections.keys().map(|key| (key, Vec::new())).collect();
        for step in plan.steps.iter().filter(|step| step.is_shown()) {
            steps.entry(&step.owner).or_default().push(step);
        }
        let group = |(owner, steps)| Group {
            owner,
            section: plan.sections.get(owner),
            steps: merged(steps),
            names,
        };
        let (quiet, groups): (Vec<_>, _) = steps.into_iter().map(group).partition(Group::is_quiet);
        let quiet = quiet.iter().map(|group| group.owner).filter(|it| it.service().is_some());
        let shown = groups.iter().flat_map(|group| &group.steps).map(|merged| merged.first);
        Self { summary: Summary::showing(plan, shown), quiet: quiet.collect(), groups }
    }
}

/// A new resource is shown once, as it ends up, however many calls it takes to build.
struct Merged<'a> {
    first: &'a Step,
    completions: Vec<&'a Step>,
}

fn merged(steps: Vec<&Step>) -> Vec<Merged<'_>> {
    let mut creations = HashMap::new();
    let mut merged: Vec<Merged<'_>> = Vec::new();
    for step in steps {
        let resource = (step.resource.kind, &step.resource.name);
        let completes = matches!(step.verb, Verb::Update | Verb::Wait)
            && step.impact == Impact::Harmless
            && step.is_pending()
            && step.resource.id.is_none();
        let creation = creations.get(&resource).and_then(|at: &usize| merged.get_mut(*at));
        if let Some(creation) = creation.filter(|_| completes) {
            creation.completions.push(step);
            continue;
        }
        if step.verb == Verb::Create && step.is_pending() {
            creations.insert(resource, merged.len());
        }
        merged.push(Merged { first: step, completions: Vec::new() });
    }
    merged
}

/// All that a plan shows for one Service, or for the cluster.
pub struct Group<'a> {
    owner: &'a Owner,
    section: Option<&'a Section>,
    steps: Vec<Merged<'a>>,
    names: &'a Names,
}

impl<'a> Group<'a> {
    fn is_quiet(&self) -> bool {
        let silent = |section: &Section| section.findings.is_empty() && section.advice.is_empty();
        self.steps.is_empty() && self.section.is_none_or(silent)
    }

    pub fn title(&self) -> String {
        match self.owner {
            Owner::Service(service) => format!("Service {service}"),
            Owner::Cluster => "Shared by the cluster".to_owned(),
        }
    }

    pub fn load_balancer(&self) -> Option<&'a Resource> {
        self.section?.load_balancer.as_ref()
    }

    pub fn reading(&self) -> Option<&'a str> {
        self.section?.reading.as_deref().filter(|reading| !reading.is_empty())
    }

    pub fn steps(&self) -> impl Iterator<Item = Shown<'a>> {
        let fresh = |it| Change { observed: None, last_applied: None, ..self.names.change(it) };
        self.steps.iter().map(move |Merged { first, completions }| {
            let mut shown = self.names.step(first);
            shown.changes.extend(completions.iter().flat_map(|step| &step.changes).map(fresh));
            shown
        })
    }

    /// The gravest first.
    pub fn findings(&self) -> impl Iterator<Item = &'a Finding> {
        let all = self.section.map(|section| section.findings.as_slice()).unwrap_or_default();
        let graded = move |grade| all.iter().filter(move |finding| finding.severity == grade);
        let grades = [Severity::Blocker, Severity::Warning, Severity::Note];
        grades.into_iter().flat_map(graded)
    }

    pub fn advice(&self) -> impl Iterator<Item = &'a Advice> {
        self.section.into_iter().flat_map(|section| &section.advice)
    }

    /// What a step's line ends with: a maker that the heading does not already name.
    pub fn maker(&self, step: &Step) -> Option<String> {
        let named =
            self.load_balancer().is_some_and(|load_balancer| *load_balancer == step.resource);
        step.resource.maker.as_ref().filter(|_| !named).map(|maker| format!("made by {maker}"))
    }
}
