//! Withholds the steps that need a capability which `lbctl.toml` switches off.

use crate::{
    aws::model::{Draft, Step, Write},
    config::Capabilities,
    engine::{DisabledCapability, Withholding},
    model::Owner,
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
    let is_clusters = step.owner == Owner::Cluster;
    let (is_enabled, name, withholding) = match step.write()? {
        Write::CreateLoadBalancer(_)
        | Write::CreateListener { .. }
        | Write::CreateTargetGroup { .. }
        | Write::CreateSecurityGroup { .. } => (enabled.create, "create", WithDependents),
        Write::DeleteSecurityGroup(_) if is_clusters => (enabled.delete, "delete", Alone),
        Write::Delete(_) | Write::DeleteSecurityGroup(_) => {
            (enabled.delete, "delete", WithDependents)
        }
        // Once the record is gone, only tags say what may be deleted.
        Write::AddTags { .. } | Write::RemoveTags { .. } => {
            (enabled.tags, "tags", if closes_record { WithDependents } else { Alone })
        }
        Write::Authorize { .. } | Write::Revoke { .. } | Write::Redescribe { .. } => {
            (enabled.node_rules || !is_clusters, "node-rules", Alone)
        }
        Write::SetSubnets { .. }
        | Write::SetSecurityGroups { .. }
        | Write::SetAddressType { .. }
        | Write::SetCapacity { .. }
        | Write::ModifyListener { .. }
        | Write::AddCertificate { .. }
        | Write::RemoveCertificate { .. }
        | Write::SetHealthCheck { .. }
        | Write::Register { .. }
        | Write::Deregister { .. }
        | Write::SetAttributes { .. } => return None,
    };
    (!is_enabled).then_some((name, withholding))
}
