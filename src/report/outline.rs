//! Arranges a plan for people to read. It borrows the plan, which may be large.

use std::collections::{BTreeMap, HashMap};

use super::{
    Summary,
    names::{PlaceholderNames, ShownStep},
};
use crate::{
    engine::{Advice, Impact, Section, Verb},
    model::{Change, Finding, Owner, Resource, Severity},
    reconcile::{Plan, Step},
};

/// A plan arranged by owner, from which the text and Markdown reports are rendered.
pub struct Outline<'a> {
    pub owners: Vec<OwnerOutline<'a>>,
    /// These Services have no steps, findings or advice to show.
    pub up_to_date: Vec<&'a Owner>,
    pub summary: Summary,
}

impl<'a> Outline<'a> {
    pub fn of(plan: &'a Plan, names: &'a PlaceholderNames) -> Self {
        let mut steps: BTreeMap<_, _> = plan.sections.keys().map(|key| (key, Vec::new())).collect();
        for step in plan.steps.iter().filter(|step| step.is_shown()) {
            steps.entry(&step.owner).or_default().push(step);
        }
        let outline = |(owner, steps)| OwnerOutline {
            owner,
            section: plan.sections.get(owner),
            steps: merge_creations(steps),
            names,
        };
        let (up_to_date, owners): (Vec<_>, _) =
            steps.into_iter().map(outline).partition(OwnerOutline::is_empty);
        let up_to_date = up_to_date
            .iter()
            .map(|outline| outline.owner)
            .filter(|owner| owner.service().is_some());
        let shown = owners.iter().flat_map(|outline| &outline.steps).map(|merged| merged.first);
        Self { summary: Summary::of_steps(plan, shown), up_to_date: up_to_date.collect(), owners }
    }
}

/// A step, with the later steps that complete the resource that it creates. A new resource is shown
/// once, in its final state, however many calls it takes to build.
struct MergedStep<'a> {
    first: &'a Step,
    completions: Vec<&'a Step>,
}

fn merge_creations(steps: Vec<&Step>) -> Vec<MergedStep<'_>> {
    let mut creations = HashMap::new();
    let mut merged: Vec<MergedStep<'_>> = Vec::new();
    for step in steps {
        let resource = (step.resource.kind, &step.resource.name);
        let completes = matches!(step.verb, Verb::Update | Verb::Wait)
            && step.impact == Impact::Harmless
            && step.is_pending()
            && step.resource.id.is_none();
        let creation = creations.get(&resource).and_then(|at: &usize| merged.get_mut(*at));
        if completes && let Some(creation) = creation {
            creation.completions.push(step);
            continue;
        }
        if step.verb == Verb::Create && step.is_pending() {
            creations.insert(resource, merged.len());
        }
        merged.push(MergedStep { first: step, completions: Vec::new() });
    }
    merged
}

/// Everything that a plan shows for one Service, or for the cluster.
pub struct OwnerOutline<'a> {
    owner: &'a Owner,
    section: Option<&'a Section>,
    steps: Vec<MergedStep<'a>>,
    names: &'a PlaceholderNames,
}

impl<'a> OwnerOutline<'a> {
    fn is_empty(&self) -> bool {
        let is_empty = |section: &Section| section.findings.is_empty() && section.advice.is_empty();
        self.steps.is_empty() && self.section.is_none_or(is_empty)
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

    /// Returns which dialect the Service's annotations were read in, and why.
    pub fn dialect_note(&self) -> Option<&'a str> {
        self.section?.dialect_note.as_deref().filter(|note| !note.is_empty())
    }

    pub fn steps(&self) -> impl Iterator<Item = ShownStep<'a>> {
        let as_new =
            |change| Change { observed: None, last_applied: None, ..self.names.change(change) };
        self.steps.iter().map(move |MergedStep { first, completions }| {
            let mut shown = self.names.step(first);
            shown.changes.extend(completions.iter().flat_map(|step| &step.changes).map(as_new));
            shown
        })
    }

    /// Returns the findings, with the most severe first.
    pub fn findings(&self) -> impl Iterator<Item = &'a Finding> {
        let all = self.section.map(|section| section.findings.as_slice()).unwrap_or_default();
        let with_severity =
            move |severity| all.iter().filter(move |finding| finding.severity == severity);
        let severities = [Severity::Blocker, Severity::Warning, Severity::Note];
        severities.into_iter().flat_map(with_severity)
    }

    pub fn advice(&self) -> impl Iterator<Item = &'a Advice> {
        self.section.into_iter().flat_map(|section| &section.advice)
    }

    /// Returns the "made by" text for the end of a step's line, unless the heading already names
    /// that resource and its maker.
    pub fn maker(&self, step: &Step) -> Option<String> {
        if self.load_balancer() == Some(&step.resource) {
            return None;
        }
        step.resource.maker.as_ref().map(|maker| format!("made by {maker}"))
    }
}
