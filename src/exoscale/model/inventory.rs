//! Describes what exists in one zone.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Instance, LoadBalancer, Pool, PoolId, SksCluster};
use crate::k8s::Objects;

/// The resources of one zone. It is also the content of a snapshot file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Inventory {
    /// This is the version of the snapshot format.
    pub version: u32,
    pub zone: String,
    #[serde(default, rename = "load-balancers", skip_serializing_if = "Vec::is_empty")]
    pub load_balancers: Vec<LoadBalancer>,
    #[serde(default, rename = "instance-pools", skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<Pool>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub instances: Vec<Instance>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sks_clusters: Vec<SksCluster>,
}

impl Default for Inventory {
    fn default() -> Self {
        Self {
            version: Self::VERSION,
            zone: String::new(),
            load_balancers: Vec::new(),
            pools: Vec::new(),
            instances: Vec::new(),
            sks_clusters: Vec::new(),
        }
    }
}

impl Inventory {
    pub const VERSION: u32 = 1;

    pub fn load_balancer(&self, id: &str) -> Option<&LoadBalancer> {
        self.load_balancers.iter().find(|load_balancer| &*load_balancer.id == id)
    }

    /// Returns the load balancer that has this name.
    pub fn named(&self, name: &str) -> Option<&LoadBalancer> {
        self.load_balancers.iter().find(|load_balancer| load_balancer.name == name)
    }

    pub fn pool(&self, id: &PoolId) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.id == *id)
    }

    /// Returns a pool's name, or its id if the pool is not listed.
    pub fn pool_name<'a>(&'a self, id: &'a PoolId) -> &'a str {
        self.pool(id).map_or(id, |pool| &pool.name)
    }

    /// Returns the pools that the cluster's nodes are in. A node outside any pool is ignored.
    pub fn pools_of_nodes(&self, objects: &Objects) -> BTreeSet<PoolId> {
        let nodes = instance_ids(objects);
        let node_instances = self.instances.iter().filter(|instance| nodes.contains(&instance.id));
        node_instances.filter_map(Instance::pool).collect()
    }
}

/// Returns the instance ids that the nodes report as their `systemUUID`.
pub fn instance_ids(objects: &Objects) -> BTreeSet<String> {
    let uuids = objects.nodes.values().filter_map(|node| node.system_uuid.as_deref());
    uuids.map(str::to_ascii_lowercase).collect()
}
