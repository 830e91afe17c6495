//! Defines every change that lbctl can make in Exoscale.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Labels, ListenerId, LoadBalancerId, PoolRef, Settings};

/// The change that one step makes. It may take several API calls.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Write {
    CreateLoadBalancer(NewLoadBalancer),
    /// A field that is left out keeps its value. An empty description is removed, and so is a label
    /// without a value.
    UpdateLoadBalancer {
        load_balancer: LoadBalancerId,
        name: Option<String>,
        description: Option<String>,
        labels: BTreeMap<String, Option<String>>,
    },
    /// This is sent only once no listener is left, since Exoscale would delete the listeners too.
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

/// The body of a request that creates a load balancer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewLoadBalancer {
    pub name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub description: String,
    pub labels: Labels,
}

/// The body of a request that adds a listener.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct NewListener {
    #[serde(flatten)]
    pub settings: Settings,
    pub instance_pool: PoolRef,
}
