//! A plan for programs. Within a version, keys are only ever added.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;

use super::{
    Summary,
    names::{Names, Shown},
};
use crate::{
    model::{Change, Finding, Holder, Resource, ServiceId},
    plan::{Advice, Impact, Plan, Scope, Verb},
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
    findings: Vec<Held<'a, Finding>>,
    advice: Vec<Held<'a, &'a Advice>>,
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
    holder: &'a Holder,
    verb: Verb,
    resource: &'a Resource,
    reason: String,
    impact: Impact,
    changes: Vec<Change>,
    /// Why it will not run, if it will not.
    withheld: Option<&'a str>,
    /// The steps that must succeed first, as places in the list, from 0.
    after: BTreeSet<usize>,
}

fn steps<'a>(plan: &'a Plan, names: &Names) -> Vec<Step<'a>> {
    let mut shown = Vec::new();
    // For each step, its place among those shown or, if it is hidden, those of the steps before it.
    let mut places: Vec<BTreeSet<usize>> = Vec::new();
    for step in &plan.steps {
        let after = step.after.iter().filter_map(|at| places.get(*at)).flatten().copied().collect();
        if !step.is_shown() {
            places.push(after);
            continue;
        }
        places.push([shown.len()].into());
        let Shown { reason, changes, .. } = names.step(step);
        shown.push(Step {
            holder: &step.holder,
            verb: step.verb,
            resource: &step.resource,
            reason,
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
struct Held<'a, T> {
    /// A Service, as `namespace/name`, or `cluster`.
    holder: &'a Holder,
    #[serde(flatten)]
    item: T,
}

pub fn plan(plan: &Plan) -> serde_json::Result<String> {
    let names = Names::of(plan);
    let mut report = Report {
        version: VERSION,
        scope: &plan.scope,
        summary: Summary::of(plan),
        services: Vec::new(),
        steps: steps(plan, &names),
        findings: Vec::new(),
        advice: Vec::new(),
    };
    for (holder, section) in &plan.sections {
        report.services.extend(holder.service().map(|service| Service {
            service,
            reading: section.reading.as_deref(),
            load_balancer: section.balancer.as_ref(),
        }));
        let findings = section.findings.iter().map(|finding| names.finding(finding));
        report.findings.extend(findings.map(|item| Held { holder, item }));
        report.advice.extend(section.advice.iter().map(|item| Held { holder, item }));
    }
    Ok(serde_json::to_string_pretty(&report)? + "\n")
}

#[cfg(test)]
pub fn schema() -> schemars::Schema {
    let settings = schemars::generate::SchemaSettings::default().for_serialize();
    settings.into_generator().into_root_schema_for::<Report<'_>>()
}
