//! Lets a pod pass a readiness gate.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::Patch};
use serde_json::json;

use super::{patch_params, timed};
use crate::k8s::{Cluster, ClusterError};

/// A readiness gate, with the reason for which a pod passes it.
#[derive(Clone, Copy)]
pub struct Gate<'a> {
    pub name: &'a str,
    /// This is written as the `reason` of the pod's condition.
    pub reason: &'a str,
}

impl Cluster {
    /// Sets the gate's condition to true on a pod. `uid` keeps the patch from applying to a later
    /// pod of the same name. It is not an error if the pod is gone.
    pub async fn pass_gate(
        &self,
        gate: Gate<'_>,
        namespace: &str,
        pod: &str,
        uid: Option<&str>,
    ) -> Result<(), ClusterError> {
        let condition = json!({
            "type": gate.name,
            "status": "True",
            "reason": gate.reason,
            "lastTransitionTime": format!("{:.0}", Timestamp::now()),
        });
        let patch = json!({"metadata": {"uid": uid}, "status": {"conditions": [condition]}});
        let api = Api::<Pod>::namespaced(self.client(), namespace);
        let action = format!("pass the readiness gate of Pod {namespace}/{pod}");
        match timed(action, api.patch_status(pod, &patch_params(), &Patch::Strategic(patch))).await
        {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }
}
