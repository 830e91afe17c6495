//! Decodes a tree into a type of the Kubernetes API. Decoding notes each problem and continues.

use std::{cell::RefCell, collections::HashMap};

use serde::{
    de::{
        DeserializeOwned, Deserializer, IntoDeserializer, Visitor,
        value::{Error, MapDeserializer, SeqDeserializer},
    },
    forward_to_deserialize_any,
};

use super::tree::{Entry, Problem, Tree, Value};
use crate::{k8s::convert::is_relevant, source::closest};

/// lbctl never reads these fields, so it does not report problems in them.
const SKIPPED: [&str; 4] = ["managedFields", "creationTimestamp", "selector", "images"];

/// This table says where a Service's fields belong, for fields that people put at the wrong level.
const FIELD_LOCATIONS: [(&str, &[&str]); 3] = [
    ("under metadata", &["annotations", "namespace"]),
    ("in an item of spec.ports", &["port", "targetPort", "nodePort", "protocol"]),
    (
        "under spec",
        &[
            "type",
            "ports",
            "externalTrafficPolicy",
            "healthCheckNodePort",
            "loadBalancerClass",
            "loadBalancerIP",
            "loadBalancerSourceRanges",
        ],
    ),
];

/// Decodes a tree, and returns the object with the problems that were found.
///
/// With `strict`, a misspelled or misplaced key is a problem. Other unknown keys never are, because
/// each Kubernetes release adds some.
pub fn decode<T: DeserializeOwned>(tree: &Tree<'_>, strict: bool) -> (Option<T>, Vec<Problem>) {
    let problems = RefCell::default();
    let decoded = T::deserialize(Decoder { tree, key: "the object", strict, problems: &problems });
    let mut problems = problems.into_inner();
    (decoded.map_err(|error| problems.push((tree.line, error.to_string()))).ok(), problems)
}

#[derive(Clone, Copy)]
struct Decoder<'t, 'a> {
    tree: &'t Tree<'a>,
    key: &'t str,
    strict: bool,
    problems: &'t RefCell<Vec<Problem>>,
}

impl<'t, 'a> Decoder<'t, 'a> {
    fn report(&self, line: usize, message: String) {
        self.problems.borrow_mut().push((line, message));
    }

    fn expected(&self, what: &str) {
        let found = match &self.tree.value {
            Value::Null => return,
            Value::Scalar(text) => format!("{text:?}"),
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) => "keys and values".to_owned(),
        };
        self.report(self.tree.line, format!("{} takes {what}, not {found}", self.key));
    }

    fn scalar<T: Default>(&self, what: &str, parse: impl Fn(&str) -> Option<T>) -> T {
        self.tree.text().and_then(|text| parse(text.trim())).unwrap_or_else(|| {
            self.expected(what);
            T::default()
        })
    }

    /// Returns one entry for each key. Helm charts often repeat a label, so a repeated key is a
    /// problem only if it is not a label and its values may differ.
    fn entries(&self) -> Vec<&'t Entry<'a>> {
        if !matches!(self.tree.value, Value::Map(_)) {
            self.expected("keys and values");
        }
        let read = |entry: &&Entry<'_>| match self.key {
            "annotations" => is_relevant(&entry.key),
            "labels" => true,
            _ => !SKIPPED.contains(&&*entry.key),
        };
        let mut last = HashMap::new();
        for entry in self.tree.entries().iter().filter(read) {
            let Some(earlier) = last.insert(&entry.key, entry) else { continue };
            let same = entry.value.text().is_some_and(|text| earlier.value.text() == Some(text));
            if !same && self.key != "labels" {
                let message =
                    format!("{} is also set at line {}; keep one", entry.key, earlier.line);
                self.report(entry.line, message);
            }
        }
        last.into_values().collect()
    }

    fn check_key(&self, entry: &Entry<'_>, fields: &[&str]) {
        let key = &*entry.key;
        let location = FIELD_LOCATIONS
            .iter()
            .find(|(_, keys)| keys.contains(&key))
            .map(|(location, _)| *location);
        let location =
            location.or(key.contains('/').then_some("under metadata.annotations or labels"));
        let hint = match (location, closest(key, fields.iter().copied())) {
            (Some(location), _) => format!("it belongs {location}"),
            (None, Some(meant)) => format!("did you mean {meant}?"),
            (None, None) if matches!(key, "spec" | "metadata") => "indent it less".to_owned(),
            (None, None) => return,
        };
        self.report(entry.line, format!("{key} is not a field of {}; {hint}", self.key));
    }

    fn visit<'de, V: Visitor<'de>>(
        self,
        entries: Vec<&'t Entry<'a>>,
        visitor: V,
    ) -> Result<V::Value, Error> {
        let pairs = entries.into_iter().map(|entry| {
            let strict = self.strict && entry.key != "status";
            (&*entry.key, Self { tree: &entry.value, key: &entry.key, strict, ..self })
        });
        visitor.visit_map(MapDeserializer::new(pairs))
    }
}

impl<'de> IntoDeserializer<'de> for Decoder<'_, '_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Decoder<'_, '_> {
    type Error = Error;

    /// Decodes a port that may be a number or a name. No other value reaches this method.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.tree.text().and_then(|text| text.trim().parse().ok()) {
            Some(number) => visitor.visit_i32(number),
            None => self.deserialize_str(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.tree.value {
            Value::Scalar(_) => {}
            Value::List(_) if self.key.contains('/') => self.expected("text with commas"),
            _ => self.expected("text"),
        }
        visitor.visit_str(self.tree.text().unwrap_or_default())
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        // Kubernetes reads YAML 1.1, which has these words too.
        visitor.visit_bool(self.scalar("true or false", |text| match &*text.to_lowercase() {
            "true" | "yes" | "on" | "y" => Some(true),
            "false" | "no" | "off" | "n" => Some(false),
            _ => None,
        }))
    }

    fn deserialize_i32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_i32(self.scalar("a whole number", |text| text.parse().ok()))
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_i64(self.scalar("a whole number", |text| text.parse().ok()))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.tree.value {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if !matches!(self.tree.value, Value::List(_)) {
            self.expected("a list, each item after a dash");
        }
        let items = self.tree.items().iter().filter(|item| !matches!(item.value, Value::Null));
        visitor.visit_seq(SeqDeserializer::new(items.map(|tree| Self { tree, ..self })))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.visit(self.entries(), visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let (known, unknown): (Vec<_>, Vec<_>) =
            self.entries().into_iter().partition(|entry| fields.contains(&&*entry.key));
        if self.strict {
            unknown.into_iter().for_each(|entry| self.check_key(entry, fields));
        }
        self.visit(known, visitor)
    }

    forward_to_deserialize_any! {
        i8 i16 u8 u16 u32 u64 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct enum
        identifier ignored_any
    }
}
