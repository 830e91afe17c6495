//! lbctl's tags, spelled as Exoscale's labels allow.
//!
//! A label's value holds letters, digits and `*+!-_?`, and does not begin with a digit. So the tag
//! `lbctl.io/service=shop/web` is the label `lbctl-service=shop+web`.

use std::collections::BTreeMap;

use crate::model::{Tags, tags};

pub type Labels = BTreeMap<String, String>;

const TAG_PREFIX: &str = "lbctl.io/";
const LABEL_PREFIX: &str = "lbctl-";
const STAND_INS: [(char, char); 3] = [('/', '+'), ('.', '!'), (' ', '*')];
/// Goes before a value that would begin with a digit.
const LEAD: char = '?';
const LONGEST_VALUE: usize = 128;

/// The label that stands for one of lbctl's tags.
pub fn key(tag: &str) -> String {
    tag.replacen(TAG_PREFIX, LABEL_PREFIX, 1)
}

fn needs_lead(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
}

fn value(text: &str, leads: bool) -> String {
    let lead = leads.then_some(LEAD);
    let swap = |c| STAND_INS.iter().find(|(plain, _)| *plain == c).map_or(c, |pair| pair.1);
    lead.into_iter().chain(text.chars().map(swap)).collect()
}

fn text(value: &str) -> String {
    let swap = |c| STAND_INS.iter().find(|(_, stand_in)| *stand_in == c).map_or(c, |pair| pair.0);
    value.strip_prefix(LEAD).unwrap_or(value).chars().map(swap).collect()
}

/// Whether a label can hold this text and give it back unchanged.
pub fn can_hold(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "-_/. ".contains(c))
        && value(text, needs_lead(text)).len() <= LONGEST_VALUE
}

/// Whether a label can have this value as it stands.
pub fn is_value(value: &str) -> bool {
    value.chars().all(|c| c.is_ascii_alphanumeric() || "*+!-_?".contains(c))
        && !needs_lead(value)
        && value.len() <= LONGEST_VALUE
}

/// Whether a key is one of lbctl's own.
pub fn is_reserved(key: &str) -> bool {
    key.starts_with(LABEL_PREFIX)
}

pub fn from_tags(tags: &Tags) -> Labels {
    // A plan saved before its ledger had an id must differ in the id alone, whatever it begins with.
    let leads = |tag: &str, text: &str| tag == tags::LEDGER || needs_lead(text);
    tags.iter().map(|(tag, text)| (key(tag), value(text, leads(tag, text)))).collect()
}

/// The labels as the rest of lbctl reads tags. Those of other tools come through unchanged.
pub fn to_tags(labels: &Labels) -> Tags {
    let tag = |(key, value): (&String, &String)| match key.strip_prefix(LABEL_PREFIX) {
        Some(name) => (format!("{TAG_PREFIX}{name}"), text(value)),
        None => (key.clone(), value.clone()),
    };
    labels.iter().map(tag).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_survive_the_trip_through_labels() {
        let longest = format!("{}/{}", "1".repeat(63), "n".repeat(63));
        for text in ["shop/web", "9f1c-77", "prod.example.com", "blue green/shop", &longest] {
            assert!(can_hold(text), "{text}");
            let tags = Tags::from([(tags::SERVICE.to_owned(), text.to_owned())]);
            let labels = from_tags(&tags);
            assert!(is_value(&labels["lbctl-service"]), "{labels:?}");
            assert_eq!(to_tags(&labels), tags);
        }
    }

    #[test]
    fn every_ledger_id_is_spelled_alike() {
        for id in ["9f1c", "f91c"] {
            let labels = from_tags(&Tags::from([(tags::LEDGER.to_owned(), id.to_owned())]));
            assert_eq!(labels["lbctl-ledger"], format!("?{id}"));
        }
    }

    #[test]
    fn text_that_would_come_back_changed_is_not_held() {
        for text in ["a+b", "?a", "a:b", "é", &"x".repeat(129)] {
            assert!(!can_hold(text), "{text}");
        }
    }
}
