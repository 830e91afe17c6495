//! Which capability each step needs.

use crate::{
    config::Capabilities,
    engine::{Action, Draft, Lack, Step, Verb, Withholding},
    exoscale::model::Write,
};

pub(super) fn apply(may: Capabilities, draft: &mut Draft) {
    draft.apply_switches(|step, leaves| lacking(step, may, leaves));
}

fn lacking(step: &Step, may: Capabilities, leaves: bool) -> Lack {
    use Withholding::{Alone, WithDependents};
    let relabels = matches!(
        &step.action,
        Some(Action::Exoscale(Write::UpdateLoadBalancer { labels, .. })) if !labels.is_empty()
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
