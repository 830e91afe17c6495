//! Turns the steps that were applied into history entries, and renders those.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    names::PlaceholderNames,
    style::{BOLD, DIM, paint, visible},
    table,
};
use crate::{
    engine::{Verb, apply::Outcome},
    ledger::{FieldChange, History, HistoryEntry},
    model::{Change, Owner},
    reconcile::Plan,
};

const VERSION: u32 = 1;

/// An entry, with the Service or the cluster whose history has it.
#[derive(Serialize)]
pub struct OwnedEntry {
    #[serde(rename = "holder")]
    pub owner: Owner,
    #[serde(flatten)]
    pub entry: HistoryEntry,
}

/// Adds the steps that have changed something to their owners' histories.
pub fn add_applied(
    plan: &Plan,
    outcomes: &[Outcome],
    by: &str,
    histories: &mut BTreeMap<Owner, History>,
) {
    let names = PlaceholderNames::of(plan);
    let done = std::iter::zip(&plan.steps, outcomes).filter(|(step, outcome)| {
        **outcome == Outcome::Done && step.is_pending() && step.verb != Verb::Wait
    });
    for (step, _) in done {
        histories.entry(step.owner.clone()).or_default().add(HistoryEntry {
            time: jiff::Timestamp::now(),
            by: by.to_owned(),
            verb: step.verb.to_string(),
            resource: step.resource.to_string(),
            reason: step.reason.clone(),
            changes: step
                .changes
                .iter()
                .map(|change| field_change(&names.change(change)))
                .collect(),
            omitted: 0,
        });
    }
}

fn field_change(change: &Change) -> FieldChange {
    FieldChange {
        field: change.field.clone(),
        old: change.observed.clone(),
        new: change.desired.clone(),
    }
}

/// Describes a change on one line, as a log does.
pub fn describe_change(change: &Change) -> String {
    describe(&field_change(change))
}

fn describe(FieldChange { field, old, new }: &FieldChange) -> String {
    let field = field.describe();
    let with = |value: &str| if value.is_empty() { String::new() } else { format!(" = {value}") };
    match (old, new) {
        (Some(old), Some(new)) => format!("~ {field}: {old:?} -> {new:?}"),
        (None, Some(new)) => format!("+ {field}{}", with(new)),
        (old, None) => format!("- {field}{}", with(old.as_deref().unwrap_or_default())),
    }
}

fn change_lines(entry: &HistoryEntry) -> impl Iterator<Item = String> {
    entry
        .changes
        .iter()
        .map(describe)
        .chain((entry.omitted > 0).then(|| format!("and {} more", entry.omitted)))
}

fn describe_step(HistoryEntry { verb, resource, reason, .. }: &HistoryEntry) -> String {
    // A later release may have stored a verb that this one does not know.
    let verb = verb.parse().map_or(verb.as_str(), |verb: Verb| verb.word());
    if reason.is_empty() {
        format!("{verb} {resource}")
    } else {
        format!("{verb} {resource}: {reason}")
    }
}

pub fn text(entries: &[OwnedEntry]) -> String {
    let (mut lines, mut last_heading) = (Vec::new(), String::new());
    for OwnedEntry { owner, entry } in entries {
        let heading = format!(
            "{} {} {}",
            paint(DIM, format!("{:.0}", entry.time)),
            paint(BOLD, owner),
            visible(&entry.by)
        );
        if heading != last_heading {
            lines.extend((!lines.is_empty()).then(String::new));
            lines.push(heading.clone());
            last_heading = heading;
        }
        lines.push(format!("  {}", visible(&describe_step(entry))));
        lines.extend(change_lines(entry).map(|line| format!("      {}", visible(&line))));
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

pub fn markdown(entries: &[OwnedEntry]) -> String {
    let row = |OwnedEntry { owner, entry }: &OwnedEntry| {
        [
            format!("{:.0}", entry.time),
            owner.to_string(),
            entry.by.clone(),
            describe_step(entry),
            Vec::from_iter(change_lines(entry)).join("; "),
        ]
    };
    table::markdown(["Time", "Service", "By", "Step", "Changes"], entries.iter().map(row)) + "\n"
}

pub fn json(entries: &[OwnedEntry]) -> serde_json::Result<String> {
    super::json::to_text(&serde_json::json!({ "version": VERSION, "entries": entries }))
}
