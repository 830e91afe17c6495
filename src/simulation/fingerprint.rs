//! Summarizes what lbctl wrote in a history, so that a refactoring can show that it changed
//! nothing.
//!
//! The history is played without failing calls. A failing call is chosen by its position, so the
//! same writes in another order would give another result.

use std::mem::discriminant;

use serde_json::Value;

use super::{
    history::{Event, History},
    play::play,
};
use crate::{aws::model::Write, model::digest};

/// Returns the history with every call succeeding.
pub fn without_failures(mut history: History) -> History {
    for event in &mut history.events {
        if let Event::Run(run) = event {
            run.call_failure = None;
        }
    }
    history
}

/// Returns the number of writes, a digest of the writes that ignores their order, and a digest of
/// the account's states over time.
pub fn fingerprint(history: &History) -> String {
    let played = play(history, true);
    let mut writes: Vec<_> = played.writes.iter().map(values_of).collect();
    writes.sort();
    let [writes_digest, states_digest] = [digest(&writes), digest(&played.states)];
    format!("{} {writes_digest:.8} {states_digest:.8}", writes.len())
}

/// Returns the values in a write without their names, which a refactoring may change.
fn values_of(write: &Write) -> Vec<String> {
    let mut values = vec![format!("{:?}", discriminant(write))];
    let mut pending = vec![serde_json::to_value(write).unwrap()];
    while let Some(value) = pending.pop() {
        match value {
            Value::Array(items) => pending.extend(items),
            Value::Object(fields) => pending.extend(fields.into_values()),
            value => values.push(value.to_string()),
        }
    }
    values.sort();
    values
}
