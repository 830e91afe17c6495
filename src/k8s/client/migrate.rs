//! Migrates a Service from one controller to another. Each patch of the Service's metadata or spec
//! applies only if the Service has not changed since it was read.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1 as core;
use kube::{Api, ResourceExt, api::Patch};
use serde_json::{Map, Value, json};

use super::{ingress, patch_params, timed};
use crate::{
    k8s::{
        Cluster, ClusterError, convert, metadata,
        migration::{KubeWrite, Phase, ServiceMigration},
        objects::{Service, ServiceType},
    },
    model::ServiceId,
};

/// A write is tried this many times while someone else keeps undoing it or writing first.
pub(super) const MAX_ATTEMPTS: usize = 30;
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// lbctl waits at most this long for the old controller while a Service is a NodePort. A NodePort
/// Service has no `healthCheckNodePort`, so its health checks may be failing.
const NODE_PORT_TIMEOUT: Duration = Duration::from_secs(10);

impl Cluster {
    /// Makes a planned change in the cluster.
    pub async fn execute(&self, write: &KubeWrite) -> Result<(), ClusterError> {
        match write {
            KubeWrite::Move { service, migration, to, address } => {
                self.service(service).migrate(migration, *to, address.as_deref()).await
            }
            KubeWrite::KeepOff { service, finalizer, seconds } => {
                self.service(service)
                    .keep_finalizer_off(finalizer, Duration::from_secs(*seconds))
                    .await
            }
            KubeWrite::Unbind { namespace, name } => self.unbind(namespace, name).await,
        }
    }

    fn service<'a>(&self, id: &'a ServiceId) -> ServiceClient<'a> {
        ServiceClient { api: Api::namespaced(self.client(), &id.namespace), id }
    }
}

/// A client for the calls on one Service.
struct ServiceClient<'a> {
    api: Api<core::Service>,
    id: &'a ServiceId,
}

impl ServiceClient<'_> {
    /// Patches the Service until it reaches the phase `to`.
    async fn migrate(
        &self,
        migration: &ServiceMigration,
        to: Phase,
        address: Option<&str>,
    ) -> Result<(), ClusterError> {
        for _ in 0..MAX_ATTEMPTS {
            let found = self.fetch().await?;
            let Some(object) = found.filter(|object| object.uid() == migration.uid) else {
                // If lbctl only had to stop managing the Service, its deletion has the same effect.
                let needs_service = migration.class_change.is_some() || address.is_some();
                let gone = || self.overtaken("it was deleted on the way");
                return if needs_service { Err(gone()) } else { Ok(()) };
            };
            let now = convert::service(&object);
            let Some(next) = migration.next(&now, to) else {
                return match &migration.finalizer {
                    Some(finalizer) if to == Phase::NodePort => self.await_removal(finalizer).await,
                    _ => self.publish_address(&now, address).await,
                };
            };
            self.patch(&object, &now, &next).await?;
        }
        Err(self.overtaken("something keeps changing it back; pause whatever applies its manifest"))
    }

    /// Waits for the old controller to remove its finalizer. That controller may not be running, so
    /// a timeout is not an error.
    async fn await_removal(&self, finalizer: &String) -> Result<(), ClusterError> {
        let began = Instant::now();
        while began.elapsed() < NODE_PORT_TIMEOUT
            && self.fetch().await?.is_some_and(|object| object.finalizers().contains(finalizer))
        {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Removes the finalizer each time it comes back, until it has been absent for `quiet_period`.
    async fn keep_finalizer_off(
        &self,
        finalizer: &str,
        quiet_period: Duration,
    ) -> Result<(), ClusterError> {
        let migration = ServiceMigration {
            finalizer: Some(finalizer.to_owned()),
            ..ServiceMigration::default()
        };
        let (mut absent_since, mut removals) = (Instant::now(), 0);
        while let Some(object) = self.fetch().await? {
            let now = convert::service(&object);
            match migration.next(&now, Phase::Interim) {
                None if absent_since.elapsed() >= quiet_period => break,
                None => tokio::time::sleep(POLL_INTERVAL).await,
                Some(_) if removals == MAX_ATTEMPTS => {
                    let why = format!("its controller still claims it, and puts {finalizer} back");
                    return Err(self.overtaken(&why));
                }
                Some(next) => {
                    self.patch(&object, &now, &next).await?;
                    (absent_since, removals) = (Instant::now(), removals + 1);
                }
            }
        }
        Ok(())
    }

    async fn fetch(&self) -> Result<Option<core::Service>, ClusterError> {
        timed(format!("read Service {}", self.id), self.api.get_opt(&self.id.name)).await
    }

    /// Patches the Service from `now` to `next`. The patch has no effect if someone else has
    /// written since the read. Callers read the Service again in either case.
    async fn patch(
        &self,
        object: &core::Service,
        now: &Service,
        next: &Service,
    ) -> Result<(), ClusterError> {
        let (patch, params) = (Patch::Merge(merge_patch(object, now, next)), patch_params());
        let sent = self.api.patch(&self.id.name, &params, &patch);
        let mut outcome = timed(format!("change Service {}", self.id), sent).await;
        if outcome.is_ok() && removes_lbctl_finalizer(now, next) {
            let stale = json!({"type": metadata::READY, "$patch": "delete"});
            let patch = Patch::Strategic(json!({"status": {"conditions": [stale]}}));
            outcome = self.patch_status(&patch).await;
        }
        match outcome {
            Err(error) if !error.is_conflict() && !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    /// Writes the address into the Service's status. DNS tools follow the status, and they drop
    /// their records while it is empty.
    async fn publish_address(
        &self,
        now: &Service,
        address: Option<&str>,
    ) -> Result<(), ClusterError> {
        let address = address.map(str::to_lowercase);
        if now.kind != ServiceType::LoadBalancer || now.published == address {
            return Ok(());
        }
        let Some(address) = address else { return Ok(()) };
        let patch =
            json!({"status": {"loadBalancer": {"ingress": [ingress(now, &address, None)]}}});
        self.patch_status(&Patch::Merge(patch)).await.map(drop)
    }

    async fn patch_status(&self, patch: &Patch<Value>) -> Result<core::Service, ClusterError> {
        let action = format!("write the status of Service {}", self.id);
        timed(action, self.api.patch_status(&self.id.name, &patch_params(), patch)).await
    }

    fn overtaken(&self, why: &str) -> ClusterError {
        ClusterError::Overtaken { action: format!("move Service {}", self.id), why: why.to_owned() }
    }
}

/// Returns whether the change removes lbctl's finalizer. The annotations and the condition that
/// lbctl's controller wrote on the Service would then go stale.
fn removes_lbctl_finalizer(now: &Service, next: &Service) -> bool {
    metadata::has_finalizer(now) && !metadata::has_finalizer(next)
}

/// Returns the merge patch from one state to the next. The API server refuses the patch if the
/// Service has changed since it was read.
fn merge_patch(object: &core::Service, now: &Service, next: &Service) -> Value {
    let drops_status = removes_lbctl_finalizer(now, next);
    let is_stale = |key: &&String| drops_status && key.starts_with(metadata::STATUS_PREFIX);
    let stale = object.annotations().keys().filter(is_stale);
    let keys = now.annotations.keys().chain(next.annotations.keys());
    let changed = keys.filter(|key| now.annotations.get(*key) != next.annotations.get(*key));
    let annotations: Map<_, _> =
        changed.chain(stale).map(|key| (key.clone(), json!(next.annotations.get(key)))).collect();
    let mut patch = json!({"metadata": {
        "resourceVersion": object.resource_version(),
        "finalizers": next.finalizers,
        "annotations": annotations,
    }});
    if now.kind != next.kind {
        let is_load_balancer = next.kind == ServiceType::LoadBalancer;
        let mut ports =
            object.spec.as_ref().and_then(|spec| spec.ports.clone()).unwrap_or_default();
        for (port, wanted) in ports.iter_mut().zip(&next.ports) {
            port.node_port = wanted.node_port.map(Into::into);
        }
        patch["spec"] = json!({
            "type": next.kind,
            "loadBalancerClass": next.class,
            "loadBalancerSourceRanges": next.source_ranges,
            "healthCheckNodePort": next.health_check_node_port,
            "allocateLoadBalancerNodePorts": is_load_balancer.then_some(next.allocates_node_ports),
            "ports": ports,
        });
    }
    patch
}
