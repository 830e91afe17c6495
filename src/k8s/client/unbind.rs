//! Removes a TargetGroupBinding, and leaves its targets registered.

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject, ListParams, Patch, Preconditions},
};
use serde_json::json;

use super::{Gate, binding_resource, list, migrate::MAX_ATTEMPTS, patch_params, timed};
use crate::k8s::{Cluster, ClusterError};

/// While a binding has this finalizer, LBC deregisters every target before the binding is deleted.
const FINALIZER: &str = "elbv2.k8s.aws/resources";
const GATE_PREFIX: &str = "target-health.elbv2.k8s.aws/";

impl Cluster {
    pub(super) async fn unbind(&self, namespace: &str, name: &str) -> Result<(), ClusterError> {
        let api = Api::namespaced_with(self.client(), namespace, &binding_resource());
        let action = format!("remove TargetGroupBinding {namespace}/{name}");
        for _ in 0..MAX_ATTEMPTS {
            match timed(&action, delete_without_finalizer(&api, name)).await {
                Err(error) if error.is_conflict() => {}
                Err(error) if !error.is_not_found() => return Err(error),
                _ => return self.pass_gates(namespace, &format!("{GATE_PREFIX}{name}")).await,
            }
        }
        let why = format!("LBC keeps putting {FINALIZER} back; stop LBC for a moment");
        Err(ClusterError::Overtaken { action, why })
    }

    /// Sets the readiness gate to true on every pod of the namespace that still waits for it.
    async fn pass_gates(&self, namespace: &str, gate: &str) -> Result<(), ClusterError> {
        let api = Api::<Pod>::namespaced(self.client(), namespace);
        let waiting = |pod: Pod| awaits_gate(&pod, gate).then(|| (pod.name_any(), pod.uid()));
        let gate = Gate { name: gate, reason: "BindingRemoved" };
        for (pod, uid) in list(&api, "Pods", ListParams::default(), waiting).await? {
            self.pass_gate(gate, namespace, &pod, uid.as_deref()).await?;
        }
        Ok(())
    }
}

/// Removes LBC's finalizer and then deletes the binding. The delete fails with a conflict if LBC
/// has put its finalizer back in between.
async fn delete_without_finalizer(api: &Api<DynamicObject>, name: &str) -> kube::Result<()> {
    let found = api.get(name).await?;
    let others: Vec<_> =
        found.finalizers().iter().filter(|finalizer| *finalizer != FINALIZER).collect();
    let metadata = json!({"resourceVersion": found.resource_version(), "finalizers": others});
    let patched =
        api.patch(name, &patch_params(), &Patch::Merge(json!({"metadata": metadata}))).await?;
    let unchanged = Preconditions { resource_version: patched.resource_version(), uid: None };
    api.delete(name, &DeleteParams::default().preconditions(unchanged)).await.map(drop)
}

fn awaits_gate(pod: &Pod, gate: &str) -> bool {
    let mut gates = pod.spec.iter().flat_map(|spec| spec.readiness_gates.iter().flatten());
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    gates.any(|declared| declared.condition_type == gate)
        && !conditions.any(|condition| condition.type_ == gate && condition.status == "True")
}
