//! Defines what a listener can have that lbctl never sets: rules and mutual TLS.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Arn, Switch};
use crate::k8s::objects::Family;

/// A rule of a listener on a dual-stack load balancer. The clients that it matches do not get the
/// listener's default action.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ListenerRule {
    pub arn: Arn,
    pub priority: u32,
    /// The rule matches clients of this address family. This is absent for any other condition.
    pub clients: Option<Family>,
    /// This maps each target group to its weight.
    pub forward: BTreeMap<Arn, u16>,
    pub sticky: bool,
}

/// The settings with which a TLS listener verifies the certificates of its clients.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct MutualTls {
    pub mode: String,
    pub trust_store: Option<Arn>,
    pub ignore_expiry: Option<bool>,
    pub advertise_ca_names: Option<Switch>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub identity_filters: Vec<IdentityFilter>,
}

/// A test of one field of a client's certificate. The values are spelled as AWS spells them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct IdentityFilter {
    pub field: String,
    pub match_type: String,
    pub value: String,
    pub action: String,
}
