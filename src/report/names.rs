//! Calls what does not exist yet by the name that it will have.

use std::collections::HashMap;

use crate::{
    model::{Change, Field, Finding},
    plan::{PLACEHOLDER_START, Plan, Step, address_placeholder, placeholder},
};

/// By placeholder.
pub struct Names(HashMap<String, String>);

/// A step, with its reason and changes as they are printed: with names for placeholders.
pub struct Shown<'a> {
    pub step: &'a Step,
    pub reason: String,
    pub changes: Vec<Change>,
}

impl Names {
    pub fn of(plan: &Plan) -> Self {
        let made = plan.steps.iter().filter_map(|step| Some((step, step.makes.as_ref()?)));
        let mut names = HashMap::with_capacity(2 * made.clone().count());
        for (step, key) in made {
            let name = &step.resource.name;
            names.insert(placeholder(&step.holder, key), name.clone());
            names.insert(address_placeholder(&step.holder, key), format!("the address of {name}"));
        }
        Self(names)
    }

    fn text(&self, text: &str) -> String {
        let starts = text.match_indices(PLACEHOLDER_START);
        let found = starts.filter_map(|(at, _)| text[at..].split_inclusive('>').next());
        let known = found.filter_map(|it| self.0.get_key_value(it));
        known.fold(text.to_owned(), |text, (placeholder, name)| text.replace(placeholder, name))
    }

    pub fn change(&self, change: &Change) -> Change {
        Change {
            field: Field::new(change.field.facet, self.text(&change.field.name)),
            last_applied: change.last_applied.clone(),
            observed: change.observed.clone(),
            desired: change.desired.as_deref().map(|it| self.text(it)),
        }
    }

    pub fn step<'a>(&self, step: &'a Step) -> Shown<'a> {
        let changes = step.changes.iter().map(|change| self.change(change)).collect();
        Shown { step, reason: self.text(&step.reason), changes }
    }

    pub fn finding(&self, finding: &Finding) -> Finding {
        Finding {
            message: self.text(&finding.message),
            remedy: finding.remedy.as_deref().map(|it| self.text(it)),
            change: finding.change.as_deref().map(|it| self.change(it).into()),
            ..finding.clone()
        }
    }
}
