//! Records what a target group is for, so that its targets can be updated from the ledger alone.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    k8s::objects::{Family, Transport},
    model::{
        ServiceId,
        network::{Dialect, Protocol, TargetType},
    },
};

/// Where a target group's targets come from. The ledger keeps it, so that targets follow their
/// endpoints even while the Service's annotations cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct TargetSource {
    pub service: ServiceId,
    /// This is the port of `service`.
    pub port: u16,
    pub transport: Transport,
    pub target_type: TargetType,
    pub family: Family,
    /// This is recorded because the dialects choose nodes differently.
    pub dialect: Dialect,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub node_labels: BTreeMap<String, String>,
}

impl TargetSource {
    /// Returns whether both take their targets from the same port of the same Service.
    pub fn is_same_port_as(&self, other: &Self) -> bool {
        (&self.service, self.port) == (&other.service, other.port)
    }
}

/// What a Service uses a target group for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TargetGroupRole {
    /// This is the port of the listener that forwards to the target group.
    pub listener: u16,
    pub protocol: Protocol,
    pub target_source: TargetSource,
}
