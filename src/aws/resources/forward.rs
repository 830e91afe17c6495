//! Writes a listener's forward action as text, so that it can be merged and shown like any other field.

use std::collections::BTreeMap;

use crate::{aws::model::Listener, model::join};

/// This is the name of the listener setting that holds the text.
pub const FORWARD: &str = "forward";

/// Returns `web`, or `blue=90, green=10`. It uses names, because a new target group has no ARN yet.
pub fn to_text<'n>(target_groups: impl IntoIterator<Item = (&'n str, u16)>) -> String {
    let target_groups: BTreeMap<_, _> = target_groups.into_iter().collect();
    match target_groups.len() {
        1 => join(target_groups.keys()),
        _ => join(target_groups.iter().map(|(name, weight)| format!("{name}={weight}"))),
    }
}

/// Reads what [`to_text`] wrote.
pub fn from_text(text: &str) -> impl Iterator<Item = (&str, u16)> {
    let parts = text.split(", ").map(|part| part.split_once('=').unwrap_or((part, "1")));
    parts.filter_map(|(name, weight)| Some((name, weight.parse().ok()?)))
}

/// Returns the name and weight of each target group to which a listener forwards today.
pub fn of_listener(listener: &Listener) -> impl Iterator<Item = (&str, u16)> {
    listener.settings.forward.iter().map(|(arn, weight)| (arn.name(), *weight))
}
