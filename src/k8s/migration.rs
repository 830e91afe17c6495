//! Describes the migration of a Service from one controller to another, and the Kubernetes writes
//! that carry it out.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use super::objects::{Service, ServiceType};
use crate::model::{ParseError, ServiceId};

/// The API server allows this annotation only on LoadBalancer Services, as it does
/// `loadBalancerSourceRanges`.
pub const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";

/// An unfinished handover of a Service between lbctl and another controller. It is written to the
/// ledger before the Service is first changed, so that any later run can finish it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Handover {
    /// The Service is moving to lbctl.
    Taking {
        migration: ServiceMigration,
        /// These TargetGroupBindings must be removed. Each is written as `namespace/name`.
        bindings: BTreeSet<String>,
        /// At this time lbctl claimed node rules that the other controller may have cached as its
        /// own.
        rules_claimed: Option<i64>,
    },
    /// The resources are tagged for the next controller, which may not see the tags yet. lbctl
    /// still serves the Service.
    Offered { since: i64 },
    /// The Service is moving from lbctl to another controller.
    Giving { migration: ServiceMigration },
}

/// The changes that move one Service from one controller to another.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ServiceMigration {
    /// The migration does not apply to a Service of the same name that has another UID.
    pub uid: Option<String>,
    /// This is the old controller's finalizer, which would make it delete the load balancer.
    pub finalizer: Option<String>,
    /// These annotations keep every controller from acting on the Service during the migration.
    pub interim_annotations: Annotations,
    /// The Service gets these annotations at the end of the migration.
    pub final_annotations: Annotations,
    /// This is present if the Service's class or type has to change.
    pub class_change: Option<ClassChange>,
}

/// Changes to a Service's annotations.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Annotations {
    pub set: BTreeMap<String, String>,
    pub remove: BTreeSet<String>,
}

impl Annotations {
    /// Records that the annotation is to be set, or to be removed if `value` is `None`.
    pub fn put(&mut self, key: &str, value: Option<impl ToString>) {
        self.set.remove(key);
        self.remove.remove(key);
        match value {
            Some(value) => drop(self.set.insert(key.to_owned(), value.to_string())),
            None => drop(self.remove.insert(key.to_owned())),
        }
    }

    /// Adds later changes, which override earlier changes to the same annotations.
    pub fn extend(&mut self, later: &Self) {
        later.set.iter().for_each(|(key, value)| self.put(key, Some(value)));
        later.remove.iter().for_each(|key| self.put(key, None::<&str>));
    }

    pub fn apply(&self, to: &mut BTreeMap<String, String>) {
        to.retain(|key, _| !self.remove.contains(key));
        to.extend(self.set.clone());
    }
}

/// A change of a Service's `loadBalancerClass`.
///
/// Kubernetes allows the change only when a Service becomes a LoadBalancer, so the Service is a
/// NodePort for a moment. The fields hold what the Service loses as a NodePort and must get back.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClassChange {
    pub class: String,
    pub source_ranges: Vec<String>,
    pub source_ranges_annotation: Option<String>,
    pub health_check_node_port: Option<u16>,
    /// This is present for `allocateLoadBalancerNodePorts: false`. It lists the only nodePorts that
    /// the Service had.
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

    fn is_complete(&self, service: &Service) -> bool {
        service.kind == ServiceType::LoadBalancer && service.class.as_ref() == Some(&self.class)
    }

    fn make_node_port(service: &mut Service) {
        service.kind = ServiceType::NodePort;
        service.class = None;
        service.source_ranges.clear();
        service.health_check_node_port = None;
        service.annotations.remove(SOURCE_RANGES);
    }

    fn make_load_balancer(&self, service: &mut Service) {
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

/// A point that a Service reaches during its migration.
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
    /// The Service is halfway through a class change. The old controller is left to remove its own
    /// finalizer.
    #[serde(rename = "parked")]
    #[strum(serialize = "parked")]
    NodePort,
    /// The old controller no longer manages the Service, which has the interim annotations.
    #[serde(rename = "away")]
    #[strum(serialize = "away")]
    Interim,
    #[serde(rename = "arrived")]
    #[strum(serialize = "arrived")]
    Final,
}

impl ServiceMigration {
    /// Returns a migration that only sets or removes one annotation.
    pub fn annotating(service: &Service, key: &str, value: Option<&str>) -> Self {
        let mut migration = Self { uid: service.uid.clone(), ..Self::default() };
        migration.final_annotations.put(key, value);
        migration
    }

    /// Sets an annotation for the duration of the migration, and restores its value at the end.
    pub fn hold(&mut self, service: &Service, key: &str, value: Option<&str>) {
        self.interim_annotations.put(key, value);
        self.final_annotations.put(key, service.annotations.get(key));
    }

    /// Returns the Service after the next patch towards a phase, or `None` if it is in that phase.
    /// What changes together here must change in one patch, because a controller acts on every
    /// state in between.
    pub fn next(&self, service: &Service, phase: Phase) -> Option<Service> {
        let mut next = service.clone();
        if phase != Phase::NodePort {
            next.finalizers.retain(|finalizer| Some(finalizer) != self.finalizer.as_ref());
        }
        let mut phase = phase;
        match self.class_change.as_ref().filter(|class_change| !class_change.is_complete(service)) {
            Some(_) if service.kind == ServiceType::LoadBalancer => {
                ClassChange::make_node_port(&mut next);
                phase = Phase::Interim;
            }
            Some(class_change) if phase != Phase::NodePort => {
                class_change.make_load_balancer(&mut next)
            }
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

    /// Returns the Service as it will be in a phase, however far it has migrated already.
    pub fn at(&self, service: &Service, phase: Phase) -> Service {
        let mut now = service.clone();
        while let Some(next) = self.next(&now, phase) {
            now = next;
        }
        now
    }

    /// Returns whether the Service has the interim annotations, which it is not meant to keep.
    pub fn is_under_way(&self, service: &Service) -> bool {
        let mut with_interim = service.annotations.clone();
        self.interim_annotations.apply(&mut with_interim);
        self.interim_annotations != Annotations::default() && with_interim == service.annotations
    }
}

/// A change in the cluster. Each write starts from the state that it finds, so it can be repeated.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum KubeWrite {
    /// Patches the Service until it reaches a phase. A class change clears the Service's status, so
    /// `address` is written back.
    Move {
        service: ServiceId,
        migration: Box<ServiceMigration>,
        to: Phase,
        address: Option<String>,
    },
    /// Removes the finalizer each time it comes back, until it has been absent for `seconds`.
    KeepOff { service: ServiceId, finalizer: String, seconds: u64 },
    /// Deletes a TargetGroupBinding without letting LBC deregister its targets. The write also sets
    /// the binding's readiness gates to true, because nothing else will.
    Unbind { namespace: String, name: String },
}
