//! Converts between lbctl's tags and Exoscale's labels.
//!
//! A label's value holds letters, digits and `*+!-_?`, and does not begin with a digit. So the tag
//! `lbctl.io/service=shop/web` is the label `lbctl-service=shop+web`.

use std::collections::BTreeMap;

use crate::model::{Tags, tags};

/// The labels of a load balancer, by key.
pub type Labels = BTreeMap<String, String>;

const TAG_PREFIX: &str = "lbctl.io/";
const LABEL_PREFIX: &str = "lbctl-";
/// Each pair is a character that a label cannot hold, and the character that replaces it.
const SUBSTITUTIONS: [(char, char); 3] = [('/', '+'), ('.', '!'), (' ', '*')];
/// This goes before a value that would begin with a digit.
const DIGIT_ESCAPE: char = '?';
const LONGEST_VALUE: usize = 128;

/// Returns the label key for one of lbctl's tag keys.
pub fn key(tag: &str) -> String {
    tag.replacen(TAG_PREFIX, LABEL_PREFIX, 1)
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
}

fn encode(text: &str, needs_escape: bool) -> String {
    let escape = needs_escape.then_some(DIGIT_ESCAPE);
    let swap = |c| SUBSTITUTIONS.iter().find(|(plain, _)| *plain == c).map_or(c, |pair| pair.1);
    escape.into_iter().chain(text.chars().map(swap)).collect()
}

fn decode(value: &str) -> String {
    let swap =
        |c| SUBSTITUTIONS.iter().find(|(_, substitute)| *substitute == c).map_or(c, |pair| pair.0);
    value.strip_prefix(DIGIT_ESCAPE).unwrap_or(value).chars().map(swap).collect()
}

/// Returns whether this text can be encoded as a label's value and decoded unchanged.
pub fn can_hold(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "-_/. ".contains(c))
        && encode(text, starts_with_digit(text)).len() <= LONGEST_VALUE
}

/// Returns whether a label can have this value without encoding.
pub fn is_value(value: &str) -> bool {
    value.chars().all(|c| c.is_ascii_alphanumeric() || "*+!-_?".contains(c))
        && !starts_with_digit(value)
        && value.len() <= LONGEST_VALUE
}

/// Returns whether a label key is one of lbctl's own.
pub fn is_reserved(key: &str) -> bool {
    key.starts_with(LABEL_PREFIX)
}

/// Encodes lbctl's tags as labels.
pub fn from_tags(tags: &Tags) -> Labels {
    // A ledger's id is always escaped, whatever it begins with. A plan that was saved before its
    // ledger had an id must differ in the id alone.
    let needs_escape = |tag: &str, text: &str| tag == tags::LEDGER || starts_with_digit(text);
    tags.iter().map(|(tag, text)| (key(tag), encode(text, needs_escape(tag, text)))).collect()
}

/// Decodes lbctl's labels into tags. The labels of other tools are returned unchanged.
pub fn to_tags(labels: &Labels) -> Tags {
    let tag = |(key, value): (&String, &String)| match key.strip_prefix(LABEL_PREFIX) {
        Some(name) => (format!("{TAG_PREFIX}{name}"), decode(value)),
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
