//! Withholds the steps that need a capability which `lbctl.toml` switches off.

use crate::{
    config::Capabilities,
    engine::{DisabledCapability, Verb, Withholding},
    exoscale::model::{Draft, Step, Write},
};

pub fn withhold_disabled(enabled: Capabilities, draft: &mut Draft) {
    draft
        .withhold_disabled(|step, closes_record| disabled_capability(step, enabled, closes_record));
}

fn disabled_capability(
    step: &Step,
    enabled: Capabilities,
    closes_record: bool,
) -> DisabledCapability {
    use Withholding::{Alone, WithDependents};
    let (is_enabled, name, withholding) = match step.call()? {
        _ if step.withheld.is_some() => return None,
        // A listener is not deleted for a replacement that cannot be created.
        Write::DeleteListener { .. } if step.verb == Verb::Replace && !enabled.create => {
            (false, "create", WithDependents)
        }
        Write::CreateLoadBalancer(_) | Write::AddListener { .. } => {
            (enabled.create, "create", WithDependents)
        }
        Write::DeleteLoadBalancer(_) | Write::DeleteListener { .. } => {
            (enabled.delete, "delete", WithDependents)
        }
        // Once the record is gone, only labels say what may be deleted.
        Write::UpdateLoadBalancer { labels, .. } => (
            enabled.tags || labels.is_empty(),
            "tags",
            if closes_record { WithDependents } else { Alone },
        ),
        Write::UpdateListener { .. } => return None,
    };
    (!is_enabled).then_some((name, withholding))
}
