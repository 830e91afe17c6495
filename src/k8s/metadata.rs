//! What users and the controller write on a Service to tell each other where it stands.

use super::objects::Service;

/// Keeps a Service in the cluster until its load balancer has been dealt with.
pub const FINALIZER: &str = "lbctl.io/resources";
/// Set by a user. Unless it is `false`, the controller changes nothing for the Service.
pub const PAUSED: &str = "lbctl.io/paused";
/// Set by a user or by `release`. If it is `false`, the controller lets the Service go.
pub const MANAGED: &str = "lbctl.io/managed";
/// Starts the annotations that the controller writes. They are output, and no plan reads them.
pub const STATUS_PREFIX: &str = "status.lbctl.io/";
/// The condition in which the controller says how the Service is doing.
pub const READY: &str = "Ready";

/// Whether the Service tells the controller to leave it alone.
pub fn is_unmanaged(service: &Service) -> bool {
    // The annotation takes every spelling of false that Go does.
    let says_false = |value: &String| is_false(value) || matches!(value.trim(), "0" | "f" | "F");
    service.annotations.get(MANAGED).is_some_and(says_false)
}

pub fn is_paused(service: &Service) -> bool {
    service.annotations.get(PAUSED).is_some_and(|it| !is_false(it))
}

fn is_false(value: &str) -> bool {
    value.trim().eq_ignore_ascii_case("false")
}

/// Of Kubernetes' own service controller, which every cloud provider runs.
pub const CLOUD_FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";

pub fn has_finalizer(service: &Service) -> bool {
    service.finalizers.iter().any(|finalizer| finalizer == FINALIZER)
}

/// Returns an annotation's key without the domain that most load balancer annotations share.
pub fn short(key: &str) -> &str {
    key.strip_prefix("service.beta.kubernetes.io/").unwrap_or(key)
}
