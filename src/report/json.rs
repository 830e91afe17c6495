//! Renders a plan as JSON for programs. Within a version, keys are only ever added.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;

use super::{
    Summary,
    names::{PlaceholderNames, ShownStep},
};
use crate::{
    engine::{Advice, Impact, Scope, Verb},
    model::{Change, Finding, Owner, Resource, ServiceId, printable::needs_escape},
    reconcile::Plan,
};

const VERSION: u32 = 1;

/// What `lbctl plan -o json` prints.
#[derive(Serialize, JsonSchema)]
#[schemars(title = "lbctl plan")]
struct Report<'a> {
    /// Rises when a key is removed or changes its meaning.
    #[schemars(extend("const" = VERSION))]
    version: u32,
    scope: &'a Scope,
    summary: Summary,
    services: Vec<Service<'a>>,
    /// In an order in which they could run one by one.
    steps: Vec<Step<'a>>,
    findings: Vec<OfOwner<'a, &'a Finding>>,
    advice: Vec<OfOwner<'a, &'a Advice>>,
    /// For `adopt --dry-run`: what the next apply, or the controller, will then do.
    #[serde(rename = "next-apply", skip_serializing_if = "Option::is_none")]
    next_apply: Option<Box<Report<'a>>>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct Service<'a> {
    service: &'a ServiceId,
    /// Which dialect its annotations were read in, and why.
    reading: Option<&'a str>,
    load_balancer: Option<&'a Resource>,
}

#[derive(Serialize, JsonSchema)]
struct Step<'a> {
    /// A Service, as `namespace/name`, or `cluster`.
    #[serde(rename = "holder")]
    owner: &'a Owner,
    verb: Verb,
    resource: &'a Resource,
    reason: &'a str,
    impact: Impact,
    changes: Vec<Change>,
    /// Why it will not run, if it will not.
    withheld: Option<&'a str>,
    /// The steps that must succeed first, as places in the list, from 0.
    after: BTreeSet<usize>,
}

fn steps<'a>(plan: &'a Plan, names: &PlaceholderNames) -> Vec<Step<'a>> {
    let mut shown = Vec::new();
    // This holds each step's index among the steps that are shown. For a hidden step it holds the
    // indexes of the shown steps that it depends on.
    let mut indexes: Vec<BTreeSet<usize>> = Vec::new();
    for step in &plan.steps {
        let after =
            step.after.iter().filter_map(|at| indexes.get(*at)).flatten().copied().collect();
        if !step.is_shown() {
            indexes.push(after);
            continue;
        }
        indexes.push([shown.len()].into());
        let ShownStep { changes, .. } = names.step(step);
        shown.push(Step {
            owner: &step.owner,
            verb: step.verb,
            resource: &step.resource,
            reason: &step.reason,
            impact: step.impact,
            changes,
            withheld: step.withheld.as_deref(),
            after,
        });
    }
    shown
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Held{T}")]
struct OfOwner<'a, T> {
    /// A Service, as `namespace/name`, or `cluster`.
    #[serde(rename = "holder")]
    owner: &'a Owner,
    #[serde(flatten)]
    item: T,
}

pub fn plan(plan: &Plan) -> serde_json::Result<String> {
    to_text(&report(plan))
}

fn report(plan: &Plan) -> Report<'_> {
    let names = PlaceholderNames::of(plan);
    let mut report = Report {
        version: VERSION,
        scope: &plan.scope,
        summary: Summary::of(plan),
        services: Vec::new(),
        steps: steps(plan, &names),
        findings: Vec::new(),
        advice: Vec::new(),
        next_apply: plan.next_apply.as_deref().map(|next| Box::new(report(next))),
    };
    for (owner, section) in &plan.sections {
        report.services.extend(owner.service().map(|service| Service {
            service,
            reading: section.dialect_note.as_deref(),
            load_balancer: section.load_balancer.as_ref(),
        }));
        report.findings.extend(section.findings.iter().map(|item| OfOwner { owner, item }));
        report.advice.extend(section.advice.iter().map(|item| OfOwner { owner, item }));
    }
    report
}

/// Renders a value as JSON. JSON allows bidirectional controls and some line breaks unescaped, so
/// they are escaped here. A program reads the same value either way.
pub(super) fn to_text(value: &impl Serialize) -> serde_json::Result<String> {
    let json = serde_json::to_string_pretty(value)?;
    let mut text = String::with_capacity(json.len() + 1);
    for character in json.chars() {
        if character != '\n' && needs_escape(character) {
            text += &format!("\\u{:04x}", u32::from(character));
        } else {
            text.push(character);
        }
    }
    Ok(text + "\n")
}

#[cfg(test)]
pub fn schema() -> schemars::Schema {
    let settings = schemars::generate::SchemaSettings::default().for_serialize();
    settings.into_generator().into_root_schema_for::<Report<'_>>()
}
