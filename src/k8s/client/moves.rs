//! Moves a Service from one controller to another, a guarded patch at a time.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1 as core;
use kube::{Api, ResourceExt, api::Patch};
use serde_json::{Map, Value, json};

use super::{patch_params, timed};
use crate::{
    k8s::{
        Cluster, ClusterError, convert, metadata,
        migration::{KubeWrite, Phase, ServiceMigration},
        objects::{Service, ServiceType},
    },
    model::ServiceId,
};

/// How often a write is tried while someone else keeps undoing it or writing first.
pub(super) const ROUNDS: usize = 30;
const LOOK_EVERY: Duration = Duration::from_millis(200);
/// A parked Service has no `healthCheckNodePort`, so its health checks may be failing.
const LONGEST_PARKED: Duration = Duration::from_secs(10);

impl Cluster {
    pub async fn carry_out(&self, write: &KubeWrite) -> Result<(), ClusterError> {
        match write {
            KubeWrite::Move { service, migration, to, address } => {
                self.service(service).travel(migration, *to, address.as_deref()).await
            }
            KubeWrite::KeepOff { service, finalizer, seconds } => {
                self.service(service).keep_off(finalizer, Duration::from_secs(*seconds)).await
            }
            KubeWrite::Unbind { namespace, name } => self.unbind(namespace, name).await,
        }
    }

    fn service<'a>(&self, id: &'a ServiceId) -> Handle<'a> {
        Handle { api: Api::namespaced(self.client(), &id.namespace), id }
    }
}

struct Handle<'a> {
    api: Api<core::Service>,
    id: &'a ServiceId,
}

impl Handle<'_> {
    async fn travel(
        &self,
        migration: &ServiceMigration,
        to: Phase,
        address: Option<&str>,
    ) -> Result<(), ClusterError> {
        for _ in 0..ROUNDS {
            let Some(object) = self.fetch().await?.filter(|it| it.uid() == migration.uid) else {
                // A Service that was only to be let go is as well let go by being gone.
                let had_somewhere_to_go = migration.class_change.is_some() || address.is_some();
                let gone = || self.overtaken("it was deleted on the way");
                return if had_somewhere_to_go { Err(gone()) } else { Ok(()) };
            };
            let now = convert::service(&object);
            let Some(next) = migration.next(&now, to) else {
                return match migration.finalizer.as_ref().filter(|_| to == Phase::NodePort) {
                    Some(finalizer) => self.await_removal(finalizer).await,
                    None => self.publish(&now, address).await,
                };
            };
            self.patch(&object, &now, &next).await?;
        }
        Err(self.overtaken("something keeps changing it back; pause whatever applies its manifest"))
    }

    /// Its owner may not be running, so running out of patience is no failure.
    async fn await_removal(&self, finalizer: &String) -> Result<(), ClusterError> {
        let began = Instant::now();
        while began.elapsed() < LONGEST_PARKED
            && self.fetch().await?.is_some_and(|it| it.finalizers().contains(finalizer))
        {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        Ok(())
    }

    async fn keep_off(&self, finalizer: &str, quiet: Duration) -> Result<(), ClusterError> {
        let migration = ServiceMigration {
            finalizer: Some(finalizer.to_owned()),
            ..ServiceMigration::default()
        };
        let (mut since, mut returns) = (Instant::now(), 0);
        while let Some(object) = self.fetch().await? {
            let now = convert::service(&object);
            match migration.next(&now, Phase::Interim) {
                None if since.elapsed() >= quiet => break,
                None => tokio::time::sleep(LOOK_EVERY).await,
                Some(_) if returns == ROUNDS => {
                    let why = format!("its controller still claims it, and puts {finalizer} back");
                    return Err(self.overtaken(&why));
                }
                Some(next) => {
                    self.patch(&object, &now, &next).await?;
                    (since, returns) = (Instant::now(), returns + 1);
                }
            }
        }
        Ok(())
    }

    async fn fetch(&self) -> Result<Option<core::Service>, ClusterError> {
        timed(format!("read Service {}", self.id), self.api.get_opt(&self.id.name)).await
    }

    /// Does nothing if someone else has written since the read. Callers read again in any case.
    async fn patch(
        &self,
        object: &core::Service,
        now: &Service,
        next: &Service,
    ) -> Result<(), ClusterError> {
        let (patch, params) = (Patch::Merge(difference(object, now, next)), patch_params());
        let sent = self.api.patch(&self.id.name, &params, &patch);
        let mut outcome = timed(format!("change Service {}", self.id), sent).await;
        if outcome.is_ok() && is_let_go(now, next) {
            let stale = json!({"type": metadata::READY, "$patch": "delete"});
            let patch = Patch::Strategic(json!({"status": {"conditions": [stale]}}));
            outcome = self.patch_status(&patch).await;
        }
        match outcome {
            Err(error) if !error.is_conflict() && !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    /// DNS tools follow the status, and drop their records while it is blank.
    async fn publish(&self, now: &Service, address: Option<&str>) -> Result<(), ClusterError> {
        let address = address.map(str::to_lowercase);
        let is_due = now.kind == ServiceType::LoadBalancer && now.published != address;
        let Some(address) = address.filter(|_| is_due) else { return Ok(()) };
        let key = if address.parse::<IpAddr>().is_ok() { "ip" } else { "hostname" };
        let patch = json!({"status": {"loadBalancer": {"ingress": [{key: address}]}}});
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

/// Whether it leaves lbctl's controller, whose output on it would go stale.
fn is_let_go(now: &Service, next: &Service) -> bool {
    let is_held = |service: &Service| service.finalizers.iter().any(|it| it == metadata::FINALIZER);
    is_held(now) && !is_held(next)
}

/// The merge patch from one state to the next. It fails if the Service has changed meanwhile.
fn difference(object: &core::Service, now: &Service, next: &Service) -> Value {
    let outputs =
        object.annotations().keys().filter(|key| key.starts_with(metadata::STATUS_PREFIX));
    let keys = now.annotations.keys().chain(next.annotations.keys());
    let changed = keys.filter(|key| now.annotations.get(*key) != next.annotations.get(*key));
    let annotations: Map<_, _> = (changed.chain(outputs.filter(|_| is_let_go(now, next))))
        .map(|key| (key.clone(), json!(next.annotations.get(key))))
        .collect();
    let mut patch = json!({"metadata": {
        "resourceVersion": object.resource_version(),
        "finalizers": next.finalizers,
        "annotations": annotations,
    }});
    if now.kind != next.kind {
        let is_balanced = next.kind == ServiceType::LoadBalancer;
        let mut ports = object.spec.as_ref().and_then(|it| it.ports.clone()).unwrap_or_default();
        for (port, wanted) in ports.iter_mut().zip(&next.ports) {
            port.node_port = wanted.node_port.map(Into::into);
        }
        patch["spec"] = json!({
            "type": next.kind,
            "loadBalancerClass": next.class,
            "loadBalancerSourceRanges": next.source_ranges,
            "healthCheckNodePort": next.health_check_node_port,
            "allocateLoadBalancerNodePorts": is_balanced.then_some(next.allocates_node_ports),
            "ports": ports,
        });
    }
    patch
}
