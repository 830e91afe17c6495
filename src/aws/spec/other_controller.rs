//! Which other controller, if any, would act on a Service.

use std::fmt;

use crate::{
    config::Config,
    k8s::{
        convert::AWS_PREFIX,
        metadata::CLOUD_FINALIZER,
        objects::{Service, ServiceType},
    },
};

pub const LBC_FINALIZER: &str = "service.k8s.aws/resources";
const AUTO_MODE_FINALIZER: &str = "service.eks.amazonaws.com/resources";
const AUTO_MODE_CLASS: &str = "eks.amazonaws.com/nlb";

/// Another controller that acts on a Service.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OtherController {
    Lbc,
    InTree,
    EksAutoMode,
}

impl fmt::Display for OtherController {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Lbc => "the AWS Load Balancer Controller",
            Self::InTree => "the in-tree cloud provider",
            Self::EksAutoMode => "EKS Auto Mode",
        })
    }
}

/// The controller that holds the Service by its finalizer, or that the Service asks for.
pub fn other_controller(service: &Service, config: &Config) -> Option<OtherController> {
    let held_by = |finalizer| service.finalizers.iter().any(|held| held == finalizer);
    // With its finalizer on a Service that it no longer claims, LBC deletes everything.
    if held_by(LBC_FINALIZER) {
        return Some(OtherController::Lbc);
    }
    if held_by(AUTO_MODE_FINALIZER) {
        return Some(OtherController::EksAutoMode);
    }
    let ours = |class: &String| config.controller.classes.contains(class);
    let annotation = |name| service.annotations.get(&format!("{AWS_PREFIX}{name}"));
    let lbc = (!ours(&config.lbc.class)).then_some(OtherController::Lbc);
    let targets = annotation("nlb-target-type").map(String::as_str);
    match (&service.class, annotation("type").map(String::as_str)) {
        (Some(class), _) if *class == config.lbc.class => lbc,
        (Some(class), _) if class == AUTO_MODE_CLASS && !ours(class) => {
            Some(OtherController::EksAutoMode)
        }
        (Some(_), _) => None,
        (None, Some("nlb-ip")) => lbc,
        // The provider keeps its finalizer on such a Service, but makes no call for it.
        (None, Some("external")) => lbc.filter(|_| matches!(targets, Some("ip" | "instance"))),
        (None, Some("nlb")) if service.kind == ServiceType::LoadBalancer => {
            Some(OtherController::InTree)
        }
        (None, _) => held_by(CLOUD_FINALIZER).then_some(OtherController::InTree),
    }
}
