//! Withholds the steps that need a capability which is switched off, and says so.

use std::collections::BTreeSet;

use crate::{
    config::Capabilities,
    model::{Code, Edit, Finding, exoscale::Write},
    plan::{Action, Draft, Step, Verb, Withholding},
};

pub(super) fn apply(may: Capabilities, draft: &mut Draft) {
    let leaves = draft.steps().any(|step| step.result.contains(&Edit::Close));
    let mut told = BTreeSet::new();
    let tell = |step: &Step| {
        let (switch, withholding) =
            lacking(step, may, leaves).filter(|(it, _)| told.insert(*it))?;
        let remedy = "switch it on in lbctl.toml, or make the withheld changes by other means";
        let warning = Finding::warning(Code::SwitchedOff, &step.resource, off(switch), remedy);
        Some(if withholding == Withholding::Alone { warning } else { warning.blocking() })
    };
    let findings: Vec<_> = draft.steps().filter_map(tell).collect();
    draft.section.findings.extend(findings);
    draft.withhold(|step| lacking(step, may, leaves).map(|(switch, how)| (off(switch), how)));
}

/// The switch that a step needs, if that is off, and whether later steps can do without the step.
fn lacking(step: &Step, may: Capabilities, leaves: bool) -> Option<(&'static str, Withholding)> {
    use Withholding::{Alone, WithDependents};
    let relabels = matches!(
        &step.action,
        Some(Action::Exoscale(Write::UpdateBalancer { labels, .. })) if !labels.is_empty()
    );
    match step.verb {
        _ if step.withheld.is_some() => None,
        Verb::Create | Verb::Replace if !may.create => Some(("create", WithDependents)),
        Verb::Delete | Verb::Replace if !may.delete => Some(("delete", WithDependents)),
        // Once the record is gone, labels are all that says what may be deleted.
        _ if relabels && !may.tags => Some(("tags", if leaves { WithDependents } else { Alone })),
        _ => None,
    }
}

fn off(switch: &str) -> String {
    format!("capabilities.{switch} is off")
}
