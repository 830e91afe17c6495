//! One narrow interface to a zone of Exoscale, served by its API or by a snapshot.

use async_trait::async_trait;
use serde::Serialize;

use super::model::{
    Instance, Labels, ListenerId, LoadBalancer, LoadBalancerId, NewListener, NewLoadBalancer, Pool,
    Settings, SksCluster,
};
use crate::cloud::Result;

/// Reads are whole or fail.
#[async_trait]
pub trait Api: Send + Sync {
    fn zone(&self) -> Result<&str>;

    async fn load_balancers(&self) -> Result<Vec<LoadBalancer>>;

    async fn load_balancer(&self, id: &LoadBalancerId) -> Result<Option<LoadBalancer>>;

    async fn pools(&self) -> Result<Vec<Pool>>;

    async fn instances(&self) -> Result<Vec<Instance>>;

    async fn sks_clusters(&self) -> Result<Vec<SksCluster>>;

    /// Sends a write, and again only if it was throttled, then sees its operation to the end.
    async fn call(&self, call: &Call) -> Result<Ended>;
}

/// How an operation ended, if it did not fail.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Ended {
    Done,
    /// Exoscale did nothing, for this reason, and may do better later.
    Busy(String),
}

/// One request that writes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Call {
    CreateLoadBalancer(NewLoadBalancer),
    UpdateLoadBalancer(LoadBalancerId, LoadBalancerUpdate),
    ClearDescription(LoadBalancerId),
    ClearLabels(LoadBalancerId),
    DeleteLoadBalancer(LoadBalancerId),
    AddListener(LoadBalancerId, NewListener),
    /// An empty description is not sent, and so does not clear the one that is there.
    UpdateListener(LoadBalancerId, ListenerId, Settings),
    ClearListenerDescription(LoadBalancerId, ListenerId),
    DeleteListener(LoadBalancerId, ListenerId),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct LoadBalancerUpdate {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// They replace all that the load balancer has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<Labels>,
}

impl Call {
    /// As an IAM policy spells it.
    pub fn operation(&self) -> &'static str {
        match self {
            Self::CreateLoadBalancer(_) => "create-load-balancer",
            Self::UpdateLoadBalancer(..) => "update-load-balancer",
            Self::ClearDescription(_) | Self::ClearLabels(_) => "reset-load-balancer-field",
            Self::DeleteLoadBalancer(_) => "delete-load-balancer",
            Self::AddListener(..) => "add-service-to-load-balancer",
            Self::UpdateListener(..) => "update-load-balancer-service",
            Self::ClearListenerDescription(..) => "reset-load-balancer-service-field",
            Self::DeleteListener(..) => "delete-load-balancer-service",
        }
    }
}
