//! Puts the ids of new resources where a plan could only name them.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};

use super::Failure;
use crate::plan::{PLACEHOLDER_START, Step, address_placeholder, placeholder};

#[derive(Default)]
pub struct Placeholders(Mutex<HashMap<String, String>>);

impl Placeholders {
    pub fn learn(&self, step: &Step, id: String, address: Option<String>) {
        let Some(key) = &step.makes else { return };
        let mut known = self.0.lock();
        known.insert(placeholder(&step.holder, key), id);
        known.extend(address.map(|address| (address_placeholder(&step.holder, key), address)));
    }

    /// Works on the value's serialised form, so that no action or edit of any provider has to
    /// list where it holds ids, and none can forget one.
    pub fn fill<T: Serialize + DeserializeOwned + Clone>(&self, value: &T) -> Result<T, Failure> {
        let failure = |error: serde_json::Error| Failure::Unresolved(error.to_string());
        let text = serde_json::to_string(value).map_err(failure)?;
        if !text.contains(PLACEHOLDER_START) {
            return Ok(value.clone());
        }
        let known = self.0.lock();
        let (mut filled, mut rest) = (String::new(), text.as_str());
        while let Some(start) = rest.find(PLACEHOLDER_START) {
            let (before, from) = rest.split_at(start);
            let (name, after) = from.split_at(from.find('>').map_or(from.len(), |end| end + 1));
            let missing = || Failure::Unresolved(format!("no earlier step made {name}"));
            filled.extend([before, known.get(name).ok_or_else(missing)?]);
            rest = after;
        }
        filled.push_str(rest);
        serde_json::from_str(&filled).map_err(failure)
    }
}
