//! One narrow interface to AWS, served by the SDK or by a snapshot. No SDK type leaves it.

#[cfg(test)]
mod contract;
mod error_code;
mod sdk;
pub mod snapshot;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use async_trait::async_trait;
pub use sdk::{Observer, Policy, SdkApi};
use serde::{Deserialize, Serialize};
#[cfg(test)]
pub use snapshot::Inventory;
pub use snapshot::{Snapshot, capture};

use super::model::{
    Address, Arn, Attributes, EndpointService, InstanceId, Interface, Listener, LoadBalancer,
    SecurityGroup, SecurityGroupId, Subnet, SubnetId, TargetGroup, Targets, Vpc, VpcId, Write,
};
use crate::{cloud::Result, model::Tags};

/// Reads are whole or fail: every page is fetched, and a list of any length may be asked for.
/// What does not exist is left out of a list. Asking about nothing makes no call.
/// A read of one resource that does not exist fails with [`ErrorKind::NotFound`].
#[async_trait]
pub trait AwsApi: Send + Sync {
    async fn account(&self) -> Result<Account>;

    /// Load balancers of any type that the Tagging API lists with all of these keys, each with
    /// one of its values (or any, if none is given). It lags, so it only nominates.
    async fn nominate(&self, filter: &TagFilter) -> Result<Vec<Arn>>;

    async fn load_balancers(&self, select: Select<'_>) -> Result<Vec<LoadBalancer>>;

    async fn listeners(&self, load_balancer: &Arn) -> Result<Vec<Listener>>;

    /// Groups that no Network Load Balancer could use (HTTP, Lambda, GENEVE) are left out.
    async fn target_groups(&self, select: Select<'_>) -> Result<Vec<TargetGroup>>;

    /// Of load balancers, listeners and target groups.
    async fn tags(&self, of: &[Arn]) -> Result<BTreeMap<Arn, Tags>>;

    /// Of a load balancer, listener or target group.
    async fn attributes(&self, of: &Arn) -> Result<Attributes>;

    /// Reserved capacity units, 0 for none.
    async fn capacity(&self, load_balancer: &Arn) -> Result<u32>;

    /// A listener's SNI list, which has its default certificate only if that was added too.
    async fn certificates(&self, listener: &Arn) -> Result<BTreeSet<Arn>>;

    async fn targets(&self, target_group: &Arn) -> Result<Targets>;

    async fn security_groups(&self, select: SecurityGroupSelect<'_>) -> Result<Vec<SecurityGroup>>;

    async fn vpcs(&self) -> Result<Vec<Vpc>>;

    async fn subnets(&self) -> Result<Vec<Subnet>>;

    /// The VPC's subnets that have a route to an internet gateway.
    async fn public_subnets(&self, vpc: &VpcId) -> Result<BTreeSet<SubnetId>>;

    async fn addresses(&self) -> Result<Vec<Address>>;

    async fn interfaces(&self, select: InterfaceSelect<'_>) -> Result<Vec<Arc<Interface>>>;

    async fn endpoint_services(&self) -> Result<Vec<EndpointService>>;

    /// How many rules each prefix list counts as.
    async fn prefix_list_weights(&self, lists: &[String]) -> Result<BTreeMap<String, u32>>;

    /// Sends a write, and again only if it was throttled. After [`ErrorKind::Unsure`] the caller
    /// looks before it tries again.
    async fn write(&self, write: &Write) -> Result<Written>;
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub id: String,
    pub region: String,
}

pub type TagFilter = BTreeMap<String, BTreeSet<String>>;

#[derive(Debug, Clone, Copy)]
pub enum Select<'a> {
    All,
    Arns(&'a [Arn]),
    Names(&'a [String]),
}

#[derive(Debug, Clone, Copy)]
pub enum SecurityGroupSelect<'a> {
    All,
    Ids(&'a [SecurityGroupId]),
    /// By group name, in any VPC.
    Names(&'a [String]),
    Tagged(&'a TagFilter),
    /// Those with an ingress or egress rule that names one of these.
    Naming(&'a [SecurityGroupId]),
}

#[derive(Debug, Clone, Copy)]
pub enum InterfaceSelect<'a> {
    OfInstances(&'a [InstanceId]),
    /// Misses an address that comes from a delegated prefix.
    WithAddresses(&'a [IpAddr]),
    InSecurityGroups(&'a [SecurityGroupId]),
}

/// What a write returned. A create may return a resource that already was someone else's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Written {
    Nothing,
    LoadBalancer(Box<LoadBalancer>),
    /// A listener or a target group.
    Arn(Arn),
    SecurityGroup(SecurityGroupId),
}
