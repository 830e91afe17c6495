//! Finds out which other controller, if any, would act on a Service.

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

/// A controller other than lbctl that acts on a Service.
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

/// Returns the other controller whose finalizer the Service has, or that the Service asks for.
pub fn other_controller(service: &Service, config: &Config) -> Option<OtherController> {
    let has_finalizer = |finalizer| service.finalizers.iter().any(|present| present == finalizer);
    // LBC deletes everything if its finalizer is on a Service that it no longer claims.
    if has_finalizer(LBC_FINALIZER) {
        return Some(OtherController::Lbc);
    }
    if has_finalizer(AUTO_MODE_FINALIZER) {
        return Some(OtherController::EksAutoMode);
    }
    let is_ours = |class: &String| config.controller.classes.contains(class);
    let annotation = |name| service.annotations.get(&format!("{AWS_PREFIX}{name}"));
    let lbc = (!is_ours(&config.lbc.class)).then_some(OtherController::Lbc);
    let targets = annotation("nlb-target-type").map(String::as_str);
    match (&service.class, annotation("type").map(String::as_str)) {
        (Some(class), _) if *class == config.lbc.class => lbc,
        (Some(class), _) if class == AUTO_MODE_CLASS && !is_ours(class) => {
            Some(OtherController::EksAutoMode)
        }
        (Some(_), _) => None,
        (None, Some("nlb-ip")) => lbc,
        // The in-tree provider keeps its finalizer on such a Service, but makes no call for it.
        (None, Some("external")) => {
            if matches!(targets, Some("ip" | "instance")) {
                lbc
            } else {
                None
            }
        }
        (None, Some("nlb")) if service.kind == ServiceType::LoadBalancer => {
            Some(OtherController::InTree)
        }
        (None, _) => has_finalizer(CLOUD_FINALIZER).then_some(OtherController::InTree),
    }
}
