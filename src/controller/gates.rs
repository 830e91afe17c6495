//! Readiness gates: a pod that declares lbctl's turns ready once its targets are healthy.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;

use super::{
    leader::LeaderContext,
    schedule::{ErrorClass, pause_after},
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

/// A pod at the gate.
struct GatedPod {
    name: Name,
    uid: Option<String>,
    /// Each Service on whose load balancer it is a target, with its address there.
    targets: Vec<(ServiceId, IpAddr)>,
}

/// When a pod began to wait, and when to look at it again.
#[derive(Clone, Copy)]
struct Watch {
    since: Instant,
    next: Instant,
}

pub async fn run(leader: Arc<LeaderContext>) {
    if leader.lock().is_none() {
        return;
    }
    let mut watches = HashMap::new();
    let rounds = async {
        loop {
            tokio::time::sleep(TICK).await;
            Priority::Edit.scope(round(&leader, &mut watches)).await;
        }
    };
    leader.stop.run_until_cancelled(rounds).await;
}

async fn round(leader: &LeaderContext, watches: &mut HashMap<Name, Watch>) {
    let (waiters, now) = (waiters(leader), Instant::now());
    let first = Watch { since: now, next: now + TICK };
    let carried =
        |it: &GatedPod| (it.name.clone(), watches.get(&it.name).copied().unwrap_or(first));
    *watches = waiters.iter().map(carried).collect();

    let due = waiters.iter().filter(|it| watches.get(&it.name).is_some_and(|it| it.next <= now));
    let services: BTreeSet<_> = due.flat_map(|it| &it.targets).map(|(id, _)| id).collect();
    let asking = services.into_iter().map(|id| async move { (id, health(leader, id).await) });
    let health: HashMap<_, _> = join_all(asking).await.into_iter().collect();

    // One answer serves every pod of the Service, due or not, which keeps them on one beat.
    let mut transient = Vec::new();
    for waiter in &waiters {
        let answers = waiter.targets.iter().map(|(id, address)| Some((health.get(id)?, address)));
        let answers: Option<Vec<_>> = answers.collect();
        let (Some(answers), Some(watch)) = (answers, watches.get_mut(&waiter.name)) else {
            continue;
        };
        let rest = answers.iter().filter_map(|(answer, _)| answer.as_ref().err().copied()).max();
        watch.next = now + rest.unwrap_or(pause_after((now - watch.since) / 2));
        if answers.iter().all(|(answer, at)| answer.as_ref().is_ok_and(|it| it.contains(at))) {
            transient.push(pass(leader, waiter));
        }
    }
    for error in join_all(transient).await.into_iter().filter_map(Result::err) {
        tracing::warn!("{error}");
    }
}

/// The pods at the gate that are the target of something.
fn waiters(leader: &LeaderContext) -> Vec<GatedPod> {
    let store = leader.store();
    let waiters = store.pods_at_gate().map(|(name, pod)| {
        let endpoints = store.endpoints_of(name).into_iter();
        let targets = endpoints.flat_map(|(source, address)| {
            let followers = store.followers(&source).filter(|follower| {
                let action = leader.action_if(follower, store.service(follower));
                action == ReconcileAction::Serve && targets(leader, follower, &source, address)
            });
            followers.map(|follower| (follower.clone(), address)).collect::<Vec<_>>()
        });
        GatedPod { name: name.clone(), uid: pod.uid.clone(), targets: targets.collect() }
    });
    waiters.filter(|waiter| !waiter.targets.is_empty()).collect()
}

/// Whether an address of the source's pods is for the Service to register. A pod may have two.
fn targets(
    leader: &LeaderContext,
    service: &ServiceId,
    source: &ServiceId,
    address: IpAddr,
) -> bool {
    let family = Family::of(address);
    let records = leader.records();
    let entries = records.of(service).into_iter().flat_map(|record| record.resources.values());
    let mut feeds = entries.filter_map(|entry| Some(&entry.role.as_ref()?.target_source));
    feeds.any(|it| it.service == *source && (it.target_type, it.family) == (TargetType::Ip, family))
}

/// The Service's healthy addresses, or else how long to leave it alone.
async fn health(leader: &LeaderContext, service: &ServiceId) -> Result<BTreeSet<IpAddr>, Duration> {
    let record = leader.records().by_owner.get(&service.into()).cloned().unwrap_or_default();
    leader.controller.reconciler.healthy_addresses(&record).await.map_err(|error| {
        let message = format!("pods wait at the readiness gate, since {error}");
        let event = ServiceEvent::warning("HealthUnknown", message).known_by(&error.action);
        leader.status_queue.queue_events(service, vec![event]);
        if error.kind == ErrorKind::Denied { ErrorClass::Denied } else { ErrorClass::Throttled }
            .rest(1)
    })
}

async fn pass(leader: &LeaderContext, waiter: &GatedPod) -> Result<(), ClusterError> {
    let Some((namespace, name)) = waiter.name.split_once('/') else { return Ok(()) };
    let gate = Gate { name: READINESS_GATE, reason: "TargetHealthy" };
    leader.controller.cluster.pass_gate(gate, namespace, name, waiter.uid.as_deref()).await?;
    tracing::info!(pod = &*waiter.name, "its targets are healthy");
    Ok(())
}
