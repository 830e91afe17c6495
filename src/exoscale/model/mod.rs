//! Defines Exoscale's resources as lbctl sees them, and the writes that change them.
//!
//! The types use the API's field names, so one type serves both API calls and snapshots.

mod call;
pub use call::{Barrier, Draft, Plan, Step, StepBuilder};
mod inventory;
pub mod labels;
mod spec;
mod write;

use std::{collections::BTreeSet, fmt};

pub use inventory::{Inventory, instance_ids};
pub use labels::Labels;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use spec::{ListenerSpec, PoolSource, Reference, Setting, SettingValues, Spec};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};
pub use write::{NewListener, NewLoadBalancer, Write};

use crate::model::{Key, Kind, Maker, ParseError, Resource, Tags, tags, text_id};

text_id! {
    /// A load balancer's UUID.
    LoadBalancerId
}

text_id! {
    /// A listener's UUID.
    ListenerId
}

text_id! {
    /// An instance pool's UUID.
    PoolId
}

/// An Exoscale Network Load Balancer, with its listeners.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoadBalancer {
    pub id: LoadBalancerId,
    pub name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub description: String,
    /// Exoscale chooses the address, and never changes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ip: Option<String>,
    #[serde(default, skip_serializing_if = "State::is_running")]
    pub state: State,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    #[serde(default, rename = "services", skip_serializing_if = "Vec::is_empty")]
    pub listeners: Vec<Listener>,
}

impl LoadBalancer {
    pub fn tags(&self) -> Tags {
        labels::to_tags(&self.labels)
    }

    /// Returns the instance pools that its listeners forward to.
    pub fn pools(&self) -> BTreeSet<&PoolId> {
        self.listeners.iter().map(|listener| &listener.instance_pool.id).collect()
    }

    /// Returns the load balancer as plans name it, with its maker if its labels show one.
    pub fn resource(&self) -> Resource {
        let tags = self.tags();
        let cluster = if tags.contains_key(tags::ADOPTED) { None } else { tags.get(tags::CLUSTER) };
        let maker = cluster.map(|cluster| Maker::Lbctl { cluster: cluster.clone() });
        Resource::existing(Kind::LoadBalancer, &self.name, &self.id, maker)
    }

    pub fn listener(&self, id: &str) -> Option<&Listener> {
        self.listeners.iter().find(|listener| &*listener.id == id)
    }

    pub fn listener_on(&self, port: Port) -> Option<&Listener> {
        self.listeners.iter().find(|listener| listener.settings.port() == port)
    }
}

/// The lifecycle state of a load balancer or a listener.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Creating,
    Deleting,
    Error,
    /// This includes a resource that is being updated or migrated, since it goes on serving.
    #[default]
    #[serde(other)]
    Running,
}

impl State {
    fn is_running(&self) -> bool {
        *self == Self::Running
    }

    /// Returns whether the resource is neither being created nor being deleted.
    pub fn is_settled(self) -> bool {
        !matches!(self, Self::Creating | Self::Deleting)
    }
}

/// One port that is forwarded to one instance pool. Exoscale calls it a load balancer's service.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Listener {
    pub id: ListenerId,
    #[serde(default, skip_serializing_if = "State::is_running")]
    pub state: State,
    #[serde(flatten)]
    pub settings: Settings,
    /// A listener's pool cannot be changed.
    pub instance_pool: PoolRef,
}

impl Listener {
    pub fn resource(&self) -> Resource {
        Resource::existing(Kind::Listener, self.settings.port(), &self.id, None)
    }
}

/// The fields of a listener that can be changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Settings {
    pub name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub description: String,
    pub protocol: Protocol,
    pub port: u16,
    pub target_port: u16,
    /// This is text, so that an unknown strategy on someone else's listener cannot fail a listing.
    pub strategy: String,
    pub healthcheck: HealthCheck,
}

impl Settings {
    pub fn port(&self) -> Port {
        Port { number: self.port, protocol: self.protocol }
    }
}

/// The settings with which a listener checks the instances of its pool.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct HealthCheck {
    pub mode: String,
    pub port: u16,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uri: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub tls_sni: String,
    /// The interval and the timeout are in seconds.
    pub interval: u16,
    pub timeout: u16,
    pub retries: u16,
}

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
#[strum(parse_err_ty = ParseError, parse_err_fn = ParseError::not_one_of::<Protocol>)]
pub enum Protocol {
    Tcp,
    Udp,
}

/// A port number and protocol, such as `53/udp`. No two listeners of a load balancer share one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Port {
    pub number: u16,
    pub protocol: Protocol,
}

impl Port {
    /// Returns the key under which a record keeps the listener on this port.
    pub fn key(self) -> Key {
        Key::listener(self)
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.protocol)
    }
}

/// A reference to an instance pool, in the form that the API uses.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolRef {
    pub id: PoolId,
}

/// An instance pool, which is the set of instances that a listener forwards to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    pub id: PoolId,
    pub name: String,
}

/// A compute instance, which may be a node of the cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    /// The instance's node reports this as its `systemUUID`.
    pub id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manager: Option<Manager>,
}

impl Instance {
    pub fn pool(&self) -> Option<PoolId> {
        let manager = self.manager.as_ref().filter(|manager| manager.kind == "instance-pool")?;
        Some(manager.id.as_str().into())
    }
}

/// The resource that manages an instance, such as an instance pool.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manager {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: String,
}

/// A cluster of Exoscale's managed Kubernetes, SKS.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SksCluster {
    /// An older snapshot lacks this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    pub name: String,
    #[serde(default)]
    pub nodepools: Vec<Nodepool>,
}

/// A set of nodes of an SKS cluster, which one instance pool provides.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Nodepool {
    pub name: String,
    /// This is absent while the nodepool is being created.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance_pool: Option<PoolRef>,
}
