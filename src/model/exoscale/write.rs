//! Every change that lbctl can make in Exoscale.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{BalancerId, Labels, ListenerId, PoolRef, Settings};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Write {
    CreateBalancer(NewBalancer),
    /// What is left out keeps its value. An empty description, or a label without a value, goes.
    UpdateBalancer {
        balancer: BalancerId,
        name: Option<String>,
        description: Option<String>,
        labels: BTreeMap<String, Option<String>>,
    },
    /// Only once it has no listener: Exoscale would delete those with it.
    DeleteBalancer(BalancerId),
    AddListener {
        balancer: BalancerId,
        listener: NewListener,
    },
    UpdateListener {
        balancer: BalancerId,
        listener: ListenerId,
        settings: Settings,
    },
    DeleteListener {
        balancer: BalancerId,
        listener: ListenerId,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewBalancer {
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
