//! A plan as a person wants to read it.

use std::collections::HashMap;

use crate::{
    model::{Change, Field},
    plan::{Impact, PLACEHOLDER_START, Plan, Step, Verb, address_placeholder, placeholder},
};

/// Calls what does not exist yet by the name that it will have.
pub fn named(plan: &Plan) -> Plan {
    let mut names = HashMap::new();
    for step in &plan.steps {
        let Some(key) = &step.makes else { continue };
        let name = &step.resource.name;
        names.insert(placeholder(&step.holder, key), name.clone());
        names.insert(address_placeholder(&step.holder, key), format!("the address of {name}"));
    }
    let rename = |text: &mut String| {
        let starts = text.match_indices(PLACEHOLDER_START);
        let found = starts.filter_map(|(at, _)| text[at..].split_inclusive('>').next());
        let known: Vec<_> = found.filter_map(|it| names.get_key_value(it)).collect();
        for (placeholder, name) in known {
            *text = text.replace(placeholder, name);
        }
    };
    let rename_in = |change: &mut Change| {
        let mut name = change.field.name.to_string();
        change.desired.iter_mut().chain([&mut name]).for_each(rename);
        change.field = Field::new(change.field.facet, name);
    };
    let mut plan = plan.clone();
    for step in &mut plan.steps {
        rename(&mut step.reason);
        step.changes.iter_mut().for_each(rename_in);
    }
    for finding in plan.sections.values_mut().flat_map(|section| &mut section.findings) {
        finding.remedy.iter_mut().chain([&mut finding.message]).for_each(rename);
        finding.change.as_deref_mut().into_iter().for_each(rename_in);
    }
    plan
}

/// Also shows a new resource once, as it ends up, however many calls it takes to build. The steps'
/// `after` no longer holds.
pub fn digest(plan: &Plan) -> Plan {
    let mut plan = named(plan);
    let mut creations = HashMap::new();
    let mut steps: Vec<Step> = Vec::new();
    for step in plan.steps {
        let resource = (step.holder.to_string(), step.resource.to_string());
        let completes = matches!(step.verb, Verb::Update | Verb::Wait)
            && step.impact == Impact::Harmless
            && step.is_pending()
            && step.resource.id.is_none();
        let creation = creations.get(&resource).and_then(|at: &usize| steps.get_mut(*at));
        if let Some(creation) = creation.filter(|_| completes) {
            let fresh = |change| Change { observed: None, last_applied: None, ..change };
            creation.changes.extend(step.changes.into_iter().map(fresh));
            continue;
        }
        if step.verb == Verb::Create && step.is_pending() {
            creations.insert(resource, steps.len());
        }
        steps.push(step);
    }
    plan.steps = steps;
    plan
}
