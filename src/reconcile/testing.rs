//! Builds steps and plans for unit tests.

use super::{Draft, Plan, Step};
use crate::{
    engine::{Scope, Section, Verb},
    model::{Kind, Resource, ServiceId},
};

/// Returns a step that updates a target group of the Service `shop/NAME`.
pub fn step(name: &str) -> Step {
    let mut draft = Draft::new((&ServiceId::new("shop", name)).into());
    draft.step(Verb::Update, &Resource::new(Kind::TargetGroup, name), "differs").add();
    draft.steps().next().unwrap().clone()
}

pub fn plan(steps: impl IntoIterator<Item = Step>) -> Plan {
    let steps: Vec<_> = steps.into_iter().collect();
    Plan {
        scope: Scope { account: None, region: None, cluster: "prod".into(), ledger: "id".into() },
        sections: steps.iter().map(|step| (step.owner.clone(), Section::default())).collect(),
        steps,
        next_apply: None,
    }
}
