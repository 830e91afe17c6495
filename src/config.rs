//! `lbctl.toml`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::model::aws::{GroupId, Scheme, VpcId};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    /// The cluster's name, as it stands in tags.
    pub cluster: String,
    /// Names that the cluster's resources may still be tagged with.
    pub former_clusters: Vec<String>,
    pub vpc: Option<VpcId>,
    pub capabilities: Capabilities,
    pub security_groups: SecurityGroups,
    /// Who may use free ports of a load balancer: by its name or ARN, `namespace[/service]`.
    pub allow: BTreeMap<String, Vec<String>>,
    /// Limits by namespace. `*` stands for every namespace that is not listed.
    pub namespaces: BTreeMap<String, Limits>,
    /// Who made a resource, by a tag on it: `key` or `key=value`.
    pub makers: BTreeMap<String, String>,
    pub timeouts: Timeouts,
}

impl Config {
    /// Whether a name in a tag is this cluster's, now or formerly.
    pub fn is_cluster(&self, name: &str) -> bool {
        self.cluster_names().any(|known| known == name)
    }

    pub fn cluster_names(&self) -> impl Iterator<Item = &String> {
        [&self.cluster].into_iter().chain(&self.former_clusters)
    }

    pub fn limits(&self, namespace: &str) -> Option<&Limits> {
        self.namespaces.get(namespace).or_else(|| self.namespaces.get("*"))
    }
}

/// What lbctl may do. Steps of a capability that is off are shown as withheld.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Capabilities {
    /// Create load balancers, listeners, target groups and security groups.
    pub create: bool,
    /// Delete them.
    pub delete: bool,
    /// Write rules on the security groups of nodes and pods.
    pub node_rules: bool,
    /// Change the tags of existing resources. What lbctl creates is always tagged.
    pub tags: bool,
}

impl Default for Capabilities {
    fn default() -> Self {
        Self { create: true, delete: true, node_rules: true, tags: true }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct SecurityGroups {
    /// The groups that get node rules, where a node or pod has one of them.
    pub nodes: Vec<GroupId>,
    /// An existing group to use as the backend group.
    pub backend: Option<GroupId>,
    /// Whether node rules that name a group admit only the ports in use. If not, every port.
    pub restrict_ports: bool,
    /// The account's quota of inbound rules for each group and IP family.
    pub rule_quota: u32,
}

impl Default for SecurityGroups {
    fn default() -> Self {
        Self { nodes: Vec::new(), backend: None, restrict_ports: true, rule_quota: 60 }
    }
}

/// What a namespace's Services may use. A list that is left out sets no limit.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Limits {
    /// Allocation ids.
    pub eips: Option<BTreeSet<String>>,
    /// ARNs.
    pub certificates: Option<BTreeSet<String>>,
    /// Group ids.
    pub security_groups: Option<BTreeSet<String>>,
    pub schemes: Option<BTreeSet<Scheme>>,
}

/// In seconds.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    /// For a new load balancer to become active, and a deleted one to free what it held.
    pub provision: u64,
    /// For a new target to become healthy.
    pub health: u64,
    /// For the targets of a replaced target group to finish their connections.
    pub drain: u64,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { provision: 600, health: 600, drain: 900 }
    }
}
