//! Defines what the controller keeps of Services and pods, beyond what a plan reads.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1 as core;

use crate::{
    k8s::{convert, metadata, objects},
    reconcile::ClaimedService,
};

/// This annotation holds the class that the Service had when the controller claimed it. It is empty
/// for no class.
pub const CLAIMED_CLASS: &str = "status.lbctl.io/class";
/// This annotation holds the ledger's namespace, which tells two installations in one cluster
/// apart.
pub const CLAIMED_BY: &str = "status.lbctl.io/ledger";
pub use crate::k8s::metadata::READY;

/// A Service, with what has been published on it.
#[derive(Debug, Clone, PartialEq)]
pub struct WatchedService {
    pub service: Arc<objects::Service>,
    /// These are the annotations under [`metadata::STATUS_PREFIX`].
    pub status_annotations: BTreeMap<String, String>,
    pub ingress: Vec<core::LoadBalancerIngress>,
    pub condition: Option<Box<Condition>>,
}

/// The Ready condition in a Service's status.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Condition {
    pub ready: bool,
    pub reason: String,
    pub message: String,
}

impl WatchedService {
    pub fn new(object: &core::Service) -> Self {
        let annotations = object.metadata.annotations.iter().flatten();
        let status_annotations =
            annotations.filter(|(key, _)| key.starts_with(metadata::STATUS_PREFIX));
        let status = object.status.as_ref();
        let ingress = status.and_then(|status| status.load_balancer.as_ref()?.ingress.clone());
        let mut conditions = status.iter().flat_map(|status| status.conditions.iter().flatten());
        let condition =
            conditions.find(|condition| condition.type_ == READY).map(|condition| Condition {
                ready: condition.status == "True",
                reason: condition.reason.clone(),
                message: condition.message.clone(),
            });
        Self {
            service: Arc::new(convert::service(object)),
            status_annotations: status_annotations
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
            ingress: ingress.unwrap_or_default(),
            condition: condition.map(Box::new),
        }
    }

    pub fn has_finalizer(&self) -> bool {
        metadata::has_finalizer(&self.service)
    }

    /// Returns the Service with the values of the annotations that record its claim.
    pub fn claimed(&self) -> ClaimedService<'_> {
        let [claimed_class, claimed_by] = [CLAIMED_CLASS, CLAIMED_BY]
            .map(|key| self.status_annotations.get(key).map(String::as_str));
        ClaimedService { service: &self.service, claimed_class, claimed_by }
    }

    /// Returns whether the two versions differ in more than what the controller itself writes.
    pub fn is_edit_of(&self, earlier: &Self) -> bool {
        let spec = |watched: &Self| {
            let mut service = objects::Service { published: None, ..(*watched.service).clone() };
            service.finalizers.retain(|finalizer| finalizer != metadata::FINALIZER);
            service
        };
        spec(self) != spec(earlier)
    }
}

/// A pod, with the state of its readiness gate.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pod {
    pub model: objects::Pod,
    pub uid: Option<String>,
    pub passed_gate: bool,
}

impl Pod {
    pub fn new(object: &core::Pod) -> Option<Self> {
        let (_, model) = convert::pod(object)?;
        let mut conditions =
            object.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let passed_gate = conditions.any(|condition| {
            condition.type_ == convert::READINESS_GATE && condition.status == "True"
        });
        Some(Self { model, uid: object.metadata.uid.clone(), passed_gate })
    }

    pub fn waits_for_gate(&self) -> bool {
        self.model.awaits_gate && !self.passed_gate
    }
}
