//! Every change that lbctl can make in Exoscale.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Labels, ListenerId, LoadBalancerId, PoolRef, Settings};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Write {
    CreateLoadBalancer(NewLoadBalancer),
    /// What is left out keeps its value. An empty description, or a label without a value, goes.
    UpdateLoadBalancer {
        load_balancer: LoadBalancerId,
        name: Option<String>,
        description: Option<String>,
        labels: BTreeMap<String, Option<String>>,
    },
    /// Only once it has no listener: Exoscale would delete those with it.
    DeleteLoadBalancer(LoadBalancerId),
    AddListener {
        load_balancer: LoadBalancerId,
        listener: NewListener,
    },
    UpdateListener {
        load_balancer: LoadBalancerId,
        listener: ListenerId,
        settings: Settings,
    },
    DeleteListener {
        load_balancer: LoadBalancerId,
        listener: ListenerId,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewLoadBalancer {
    pub name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub description: String,
    pub labels: Labels,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct NewListener {
    #[serde(flatten)]
    pub settings: Settings,
    pub instance_pool: PoolRef,
}
