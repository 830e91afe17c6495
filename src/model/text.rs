//! Holds helpers for types that are written as one string, both in files and in API calls.

use std::fmt::{Display, Write};

use serde::Serialize;
use sha2::{Digest, Sha256};
use strum::VariantArray;

use super::printable::shortened;

/// An error quotes at most this many characters of an unreadable value.
const LONGEST_QUOTE: usize = 300;

/// The error for text that is not a value of the type that it was parsed as.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{found:?} is not {expected}")]
pub struct ParseError {
    pub found: String,
    pub expected: String,
}

impl ParseError {
    /// Returns the error for text that is none of an enum's spellings.
    pub fn not_one_of<T: VariantArray + Display>(found: &str) -> Self {
        Self::new(found, format!("one of {}", join(T::VARIANTS)))
    }

    pub fn new(found: &str, expected: impl Into<String>) -> Self {
        Self { found: shortened(found, LONGEST_QUOTE).into_owned(), expected: expected.into() }
    }
}

/// Returns the items, separated by commas.
pub fn join(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Returns sixteen hex digits that change when the value does. Generated names depend on them.
pub fn digest(value: &impl Serialize) -> String {
    // Only a map with keys that are not text fails to serialise, and the model has none.
    let hash = Sha256::digest(serde_json::to_vec(value).unwrap_or_default());
    hash.iter().take(8).fold(String::new(), |mut hex, byte| {
        let _ = write!(hex, "{byte:02x}");
        hex
    })
}

/// Declares a type for an id, so that one kind of id cannot be passed for another.
macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(transparent)]
        pub struct $name(std::sync::Arc<str>);

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl std::borrow::Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }
    };
}

pub(crate) use text_id;
