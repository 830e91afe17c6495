//! Defines the interface to one Exoscale zone. The API client and the snapshot implement it.

use async_trait::async_trait;
use serde::Serialize;

use super::model::{
    Instance, Labels, ListenerId, LoadBalancer, LoadBalancerId, NewListener, NewLoadBalancer, Pool,
    Settings, SksCluster,
};
use crate::cloud::Result;

/// The calls that lbctl makes to a zone. A read returns a complete result, or fails.
#[async_trait]
pub trait Api: Send + Sync {
    fn zone(&self) -> Result<&str>;

    async fn load_balancers(&self) -> Result<Vec<LoadBalancer>>;

    async fn load_balancer(&self, id: &LoadBalancerId) -> Result<Option<LoadBalancer>>;

    async fn pools(&self) -> Result<Vec<Pool>>;

    async fn instances(&self) -> Result<Vec<Instance>>;

    async fn sks_clusters(&self) -> Result<Vec<SksCluster>>;

    /// Sends a write and waits for its operation to end. The write is sent again only if it was
    /// throttled or no connection was made.
    async fn call(&self, call: &Call) -> Result<Ended>;
}

/// How an operation ended, if it did not fail.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Ended {
    Done,
    /// Exoscale did nothing, for this reason. A later attempt may succeed.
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

/// The body of a request that updates a load balancer. An absent field keeps its value.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct LoadBalancerUpdate {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// These replace all the labels that the load balancer has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<Labels>,
}

impl Call {
    /// Returns the operation's name as an IAM policy spells it.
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
