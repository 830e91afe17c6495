//! Passes lbctl's readiness gate for each pod that declares it, once the pod's targets are healthy.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;

use super::{
    leader::LeaderContext,
    schedule::{ErrorClass, poll_interval},
    status::ServiceEvent,
    store::Name,
};
use crate::{
    cloud::{ErrorKind, Priority},
    k8s::{ClusterError, client::Gate, convert::READINESS_GATE, objects::Family},
    model::{ServiceId, network::TargetType},
    reconcile::ReconcileAction,
};

const TICK: Duration = Duration::from_secs(1);

/// A pod that waits for lbctl's readiness gate.
struct GatedPod {
    name: Name,
    uid: Option<String>,
    /// This lists each Service whose load balancer has the pod as a target, with the pod's address.
    targets: Vec<(ServiceId, IpAddr)>,
}

/// The time at which a pod began to wait, and the time of its next health check.
#[derive(Clone, Copy)]
struct PollTimes {
    since: Instant,
    next: Instant,
}

/// Checks the health of waiting pods until the leadership ends. It does nothing in a dry run.
pub async fn run(leader: Arc<LeaderContext>) {
    if leader.lock().is_none() {
        return;
    }
    let mut poll_times = HashMap::new();
    let rounds = async {
        loop {
            tokio::time::sleep(TICK).await;
            Priority::Edit.scope(check_gated_pods(&leader, &mut poll_times)).await;
        }
    };
    leader.stop.run_until_cancelled(rounds).await;
}

async fn check_gated_pods(leader: &LeaderContext, poll_times: &mut HashMap<Name, PollTimes>) {
    let (pods, now) = (gated_pods(leader), Instant::now());
    let first = PollTimes { since: now, next: now + TICK };
    let with_poll_times =
        |pod: &GatedPod| (pod.name.clone(), poll_times.get(&pod.name).copied().unwrap_or(first));
    *poll_times = pods.iter().map(with_poll_times).collect();

    let due =
        pods.iter().filter(|pod| poll_times.get(&pod.name).is_some_and(|times| times.next <= now));
    let services: BTreeSet<_> = due.flat_map(|pod| &pod.targets).map(|(id, _)| id).collect();
    let health_checks =
        services.into_iter().map(|id| async move { (id, healthy_addresses(leader, id).await) });
    let health: HashMap<_, _> = join_all(health_checks).await.into_iter().collect();

    // One answer is used for every pod of the Service, due or not. That keeps their checks on the
    // same schedule.
    let mut gate_patches = Vec::new();
    for pod in &pods {
        let answers = pod.targets.iter().map(|(id, address)| Some((health.get(id)?, address)));
        let answers: Option<Vec<_>> = answers.collect();
        let (Some(answers), Some(times)) = (answers, poll_times.get_mut(&pod.name)) else {
            continue;
        };
        let back_off =
            answers.iter().filter_map(|(answer, _)| answer.as_ref().err().copied()).max();
        times.next = now + back_off.unwrap_or(poll_interval((now - times.since) / 2));
        if answers
            .iter()
            .all(|(answer, address)| answer.as_ref().is_ok_and(|healthy| healthy.contains(address)))
        {
            gate_patches.push(pass_gate(leader, pod));
        }
    }
    for error in join_all(gate_patches).await.into_iter().filter_map(Result::err) {
        tracing::warn!("{error}");
    }
}

/// Returns the pods that wait for the readiness gate and are a target of some Service.
fn gated_pods(leader: &LeaderContext) -> Vec<GatedPod> {
    let store = leader.store();
    let pods = store.pods_waiting_for_gate().map(|(name, pod)| {
        let endpoints = store.endpoints_of(name).into_iter();
        let targets = endpoints.flat_map(|(source, address)| {
            let dependents = store.dependents(&source).filter(|dependent| {
                let action = leader.action_for(dependent, store.service(dependent));
                action == ReconcileAction::Serve
                    && registers_address(leader, dependent, &source, address)
            });
            dependents.map(|dependent| (dependent.clone(), address)).collect::<Vec<_>>()
        });
        GatedPod { name: name.clone(), uid: pod.uid.clone(), targets: targets.collect() }
    });
    pods.filter(|pod| !pod.targets.is_empty()).collect()
}

/// Returns whether `service` registers this address of a pod of `source`. A pod may have one
/// address in each IP family.
fn registers_address(
    leader: &LeaderContext,
    service: &ServiceId,
    source: &ServiceId,
    address: IpAddr,
) -> bool {
    let family = Family::of(address);
    let records = leader.records();
    let entries = records.of(service).into_iter().flat_map(|record| record.resources.values());
    let mut target_sources = entries.filter_map(|entry| Some(&entry.role.as_ref()?.target_source));
    target_sources.any(|target_source| {
        target_source.service == *source
            && (target_source.target_type, target_source.family) == (TargetType::Ip, family)
    })
}

/// Returns the Service's healthy addresses. After an error, it returns how long to back off.
async fn healthy_addresses(
    leader: &LeaderContext,
    service: &ServiceId,
) -> Result<BTreeSet<IpAddr>, Duration> {
    let record = leader.records().by_owner.get(&service.into()).cloned().unwrap_or_default();
    leader.controller.reconciler.healthy_addresses(&record).await.map_err(|error| {
        let message = format!("pods wait at the readiness gate, since {error}");
        let event = ServiceEvent::warning("HealthUnknown", message).identified_by(&error.action);
        leader.status_queue.queue_events(service, vec![event]);
        if error.kind == ErrorKind::Denied { ErrorClass::Denied } else { ErrorClass::Throttled }
            .back_off(1)
    })
}

async fn pass_gate(leader: &LeaderContext, pod: &GatedPod) -> Result<(), ClusterError> {
    let Some((namespace, name)) = pod.name.split_once('/') else { return Ok(()) };
    let gate = Gate { name: READINESS_GATE, reason: "TargetHealthy" };
    leader.controller.cluster.pass_gate(gate, namespace, name, pod.uid.as_deref()).await?;
    tracing::info!(pod = &*pod.name, "its targets are healthy");
    Ok(())
}
