//! A Service on its way from one controller to another, and the Kubernetes writes that move it.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use super::objects::{Service, ServiceType};
use crate::model::{ParseError, ServiceId};

/// Like `loadBalancerSourceRanges`, the API server allows it on LoadBalancer Services only.
pub const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";

/// An unfinished hand-over. It is in the ledger before the Service is first touched, so that any
/// later run can finish it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Handover {
    /// To lbctl.
    Taking {
        migration: ServiceMigration,
        /// The TargetGroupBindings to remove, as `namespace/name`.
        bindings: BTreeSet<String>,
        /// When node rules that the other controller may have cached as its own were claimed.
        rules_claimed: Option<i64>,
    },
    /// Tagged for a successor that may not see the tags yet. lbctl still serves the Service.
    Offered { since: i64 },
    /// From lbctl.
    Giving { migration: ServiceMigration },
}

/// How one Service changes hands.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ServiceMigration {
    /// A Service of the same name with another UID is not the one that set out.
    pub uid: Option<String>,
    /// The old controller's, which would have it delete the load balancer.
    pub finalizer: Option<String>,
    /// Annotations that keep every controller away while it is on its way.
    pub interim_annotations: Annotations,
    /// Annotations that it arrives with.
    pub final_annotations: Annotations,
    /// Present where its class or type has to change.
    pub class_change: Option<ClassChange>,
}

/// Changes to a Service's annotations.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Annotations {
    pub set: BTreeMap<String, String>,
    pub remove: BTreeSet<String>,
}

impl Annotations {
    pub fn put(&mut self, key: &str, value: Option<impl ToString>) {
        self.set.remove(key);
        self.remove.remove(key);
        match value {
            Some(value) => drop(self.set.insert(key.to_owned(), value.to_string())),
            None => drop(self.remove.insert(key.to_owned())),
        }
    }

    /// Later changes beat earlier ones.
    pub fn extend(&mut self, later: &Self) {
        later.set.iter().for_each(|(key, value)| self.put(key, Some(value)));
        later.remove.iter().for_each(|key| self.put(key, None::<&str>));
    }

    pub fn apply(&self, to: &mut BTreeMap<String, String>) {
        to.retain(|key, _| !self.remove.contains(key));
        to.extend(self.set.clone());
    }
}

/// A change of class. Kubernetes allows one only as a Service becomes a LoadBalancer, so the
/// Service is a NodePort for a moment. This is what it loses there and must get back.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClassChange {
    pub class: String,
    pub source_ranges: Vec<String>,
    pub source_ranges_annotation: Option<String>,
    pub health_check_node_port: Option<u16>,
    /// Present for `allocateLoadBalancerNodePorts: false`: the only nodePorts that it had.
    pub only_node_ports: Option<BTreeSet<u16>>,
}

impl ClassChange {
    pub fn new(service: &Service, class: &str) -> Self {
        let allocates = match service.kind {
            ServiceType::LoadBalancer => service.allocates_node_ports,
            kind => kind == ServiceType::NodePort,
        };
        let node_ports = || service.ports.iter().filter_map(|port| port.node_port).collect();
        Self {
            class: class.to_owned(),
            source_ranges: service.source_ranges.clone(),
            source_ranges_annotation: service.annotations.get(SOURCE_RANGES).cloned(),
            health_check_node_port: service.health_check_node_port,
            only_node_ports: (!allocates).then(node_ports),
        }
    }

    fn has_landed(&self, service: &Service) -> bool {
        service.kind == ServiceType::LoadBalancer && service.class.as_ref() == Some(&self.class)
    }

    fn leave(service: &mut Service) {
        service.kind = ServiceType::NodePort;
        service.class = None;
        service.source_ranges.clear();
        service.health_check_node_port = None;
        service.annotations.remove(SOURCE_RANGES);
    }

    fn land(&self, service: &mut Service) {
        service.kind = ServiceType::LoadBalancer;
        service.class = Some(self.class.clone());
        service.source_ranges.clone_from(&self.source_ranges);
        service.health_check_node_port = self.health_check_node_port;
        let ranges = self.source_ranges_annotation.clone();
        service.annotations.extend(ranges.map(|ranges| (SOURCE_RANGES.to_owned(), ranges)));
        service.allocates_node_ports = self.only_node_ports.is_none();
        if let Some(only) = &self.only_node_ports {
            for port in &mut service.ports {
                port.node_port = port.node_port.filter(|number| only.contains(number));
            }
        }
    }
}

/// How far along its passage a Service is to go.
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
#[strum(parse_err_ty = ParseError, parse_err_fn = ParseError::not_one_of::<Phase>)]
pub enum Phase {
    /// Halfway through a hop, where the old controller is left to remove its own finalizer.
    #[serde(rename = "parked")]
    #[strum(serialize = "parked")]
    NodePort,
    /// Out of the old controller's hands, with the annotations for the way.
    #[serde(rename = "away")]
    #[strum(serialize = "away")]
    Interim,
    #[serde(rename = "arrived")]
    #[strum(serialize = "arrived")]
    Final,
}

impl ServiceMigration {
    /// A change of annotations alone.
    pub fn annotating(service: &Service, key: &str, value: Option<&str>) -> Self {
        let mut migration = Self { uid: service.uid.clone(), ..Self::default() };
        migration.final_annotations.put(key, value);
        migration
    }

    /// Sets an annotation for the way, and has it put back on arrival.
    pub fn hold(&mut self, service: &Service, key: &str, value: Option<&str>) {
        self.interim_annotations.put(key, value);
        self.final_annotations.put(key, service.annotations.get(key));
    }

    /// The Service after the next patch towards a stage, or `None` once it is there. What changes
    /// together here must change in one patch: a controller acts on every state in between.
    pub fn next(&self, service: &Service, phase: Phase) -> Option<Service> {
        let mut next = service.clone();
        let dropped = self.finalizer.as_ref().filter(|_| phase != Phase::NodePort);
        next.finalizers.retain(|finalizer| Some(finalizer) != dropped);
        let mut phase = phase;
        match self.class_change.as_ref().filter(|class_change| !class_change.has_landed(service)) {
            Some(_) if service.kind == ServiceType::LoadBalancer => {
                ClassChange::leave(&mut next);
                phase = Phase::Interim;
            }
            Some(class_change) if phase != Phase::NodePort => class_change.land(&mut next),
            _ => {}
        }
        match phase {
            Phase::NodePort | Phase::Interim => {
                self.interim_annotations.apply(&mut next.annotations)
            }
            Phase::Final => self.final_annotations.apply(&mut next.annotations),
        }
        (next != *service).then_some(next)
    }

    /// The Service as it will be at a stage, from wherever on its way it is.
    pub fn at(&self, service: &Service, phase: Phase) -> Service {
        let mut now = service.clone();
        while let Some(next) = self.next(&now, phase) {
            now = next;
        }
        now
    }

    /// Whether it has the annotations for the way, which nobody would want it to keep.
    pub fn is_under_way(&self, service: &Service) -> bool {
        let mut away = service.annotations.clone();
        self.interim_annotations.apply(&mut away);
        self.interim_annotations != Annotations::default() && away == service.annotations
    }
}

/// A change in the cluster. Each starts from what it finds, so it can be sent any number of times.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum KubeWrite {
    /// Patches the Service up to a stage. A hop blanks its status, so `address` is written back.
    Move {
        service: ServiceId,
        migration: Box<ServiceMigration>,
        to: Phase,
        address: Option<String>,
    },
    /// Removes the finalizer as often as it comes back, until it has stayed off for this long.
    KeepOff { service: ServiceId, finalizer: String, seconds: u64 },
    /// Deletes a TargetGroupBinding without letting LBC deregister its targets, and passes its
    /// readiness gates, which nothing else will.
    Unbind { namespace: String, name: String },
}
