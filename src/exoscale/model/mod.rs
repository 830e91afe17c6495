//! Exoscale's resources as lbctl sees them, and the writes that change them.
//!
//! They are spelled as the API spells them, so one type serves the wire and a snapshot.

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

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoadBalancer {
    pub id: LoadBalancerId,
    pub name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub description: String,
    /// Exoscale chooses it, and it never changes.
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

    /// The instance pools that its listeners point at.
    pub fn pools(&self) -> BTreeSet<&PoolId> {
        self.listeners.iter().map(|listener| &listener.instance_pool.id).collect()
    }

    /// Its maker, if its labels tell.
    pub fn resource(&self) -> Resource {
        let tags = self.tags();
        let cluster = tags.get(tags::CLUSTER).filter(|_| !tags.contains_key(tags::ADOPTED));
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

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Creating,
    Deleting,
    Error,
    /// Also while it is being updated or migrated, which does not stop it serving.
    #[default]
    #[serde(other)]
    Running,
}

impl State {
    fn is_running(&self) -> bool {
        *self == Self::Running
    }

    pub fn is_settled(self) -> bool {
        !matches!(self, Self::Creating | Self::Deleting)
    }
}

/// What Exoscale calls a load balancer's service: one port, forwarded to one instance pool.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Listener {
    pub id: ListenerId,
    #[serde(default, skip_serializing_if = "State::is_running")]
    pub state: State,
    #[serde(flatten)]
    pub settings: Settings,
    /// It cannot be changed.
    pub instance_pool: PoolRef,
}

impl Listener {
    pub fn resource(&self) -> Resource {
        Resource::existing(Kind::Listener, self.settings.port(), &self.id, None)
    }
}

/// All of a listener that can be changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Settings {
    pub name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub description: String,
    pub protocol: Protocol,
    pub port: u16,
    pub target_port: u16,
    /// Text, so that a new strategy on someone else's listener does not spoil a whole listing.
    pub strategy: String,
    pub healthcheck: HealthCheck,
}

impl Settings {
    pub fn port(&self) -> Port {
        Port { number: self.port, protocol: self.protocol }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct HealthCheck {
    pub mode: String,
    pub port: u16,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uri: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub tls_sni: String,
    /// In seconds, like the timeout.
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

/// What no two listeners of a load balancer share, such as `53/udp`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Port {
    pub number: u16,
    pub protocol: Protocol,
}

impl Port {
    pub fn key(self) -> Key {
        Key::listener(self)
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.protocol)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolRef {
    pub id: PoolId,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    pub id: PoolId,
    pub name: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    /// What its node reports as `systemUUID`.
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

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manager {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: String,
}

/// A cluster of Exoscale's managed Kubernetes, SKS.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SksCluster {
    pub name: String,
    #[serde(default)]
    pub nodepools: Vec<Nodepool>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Nodepool {
    pub name: String,
    /// Absent while the nodepool is being created.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance_pool: Option<PoolRef>,
}
