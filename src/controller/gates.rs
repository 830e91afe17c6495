//! Readiness gates: a pod that declares lbctl's turns ready once its targets are healthy.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;

use super::{
    publish::Notice,
    schedule::{Trouble, pause_after},
    stance::Stance,
    store::Name,
    term::Term,
};
use crate::{
    cloud::{Fault, Priority},
    cluster::{ClusterError, Gate},
    model::{ServiceId, aws::TargetType, objects::Family},
    service::convert::READINESS_GATE,
};

const TICK: Duration = Duration::from_secs(1);

/// A pod at the gate.
struct Waiter {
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

pub async fn run(term: Arc<Term>) {
    if term.lock().is_none() {
        return;
    }
    let mut watches = HashMap::new();
    let rounds = async {
        loop {
            tokio::time::sleep(TICK).await;
            Priority::Edit.scope(round(&term, &mut watches)).await;
        }
    };
    term.stop.run_until_cancelled(rounds).await;
}

async fn round(term: &Term, watches: &mut HashMap<Name, Watch>) {
    let (waiters, now) = (waiters(term), Instant::now());
    let first = Watch { since: now, next: now + TICK };
    let carried = |it: &Waiter| (it.name.clone(), watches.get(&it.name).copied().unwrap_or(first));
    *watches = waiters.iter().map(carried).collect();

    let due = waiters.iter().filter(|it| watches.get(&it.name).is_some_and(|it| it.next <= now));
    let services: BTreeSet<_> = due.flat_map(|it| &it.targets).map(|(id, _)| id).collect();
    let asking = services.into_iter().map(|id| async move { (id, health(term, id).await) });
    let health: HashMap<_, _> = join_all(asking).await.into_iter().collect();

    // One answer serves every pod of the Service, due or not, which keeps them on one beat.
    let mut passing = Vec::new();
    for waiter in &waiters {
        let answers = waiter.targets.iter().map(|(id, address)| Some((health.get(id)?, address)));
        let answers: Option<Vec<_>> = answers.collect();
        let (Some(answers), Some(watch)) = (answers, watches.get_mut(&waiter.name)) else {
            continue;
        };
        let rest = answers.iter().filter_map(|(answer, _)| answer.as_ref().err().copied()).max();
        watch.next = now + rest.unwrap_or(pause_after((now - watch.since) / 2));
        if answers.iter().all(|(answer, at)| answer.as_ref().is_ok_and(|it| it.contains(at))) {
            passing.push(pass(term, waiter));
        }
    }
    for error in join_all(passing).await.into_iter().filter_map(Result::err) {
        tracing::warn!("{error}");
    }
}

/// The pods at the gate that are the target of something.
fn waiters(term: &Term) -> Vec<Waiter> {
    let store = term.store();
    let waiters = store.pods_at_gate().map(|(name, pod)| {
        let endpoints = store.endpoints_of(name).into_iter();
        let targets = endpoints.flat_map(|(source, address)| {
            let followers = store.followers(&source).filter(|follower| {
                let stance = term.stance_if(follower, store.service(follower));
                stance == Stance::Serve && targets(term, follower, &source, address)
            });
            followers.map(|follower| (follower.clone(), address)).collect::<Vec<_>>()
        });
        Waiter { name: name.clone(), uid: pod.uid.clone(), targets: targets.collect() }
    });
    waiters.filter(|waiter| !waiter.targets.is_empty()).collect()
}

/// Whether an address of the source's pods is for the Service to register. A pod may have two.
fn targets(term: &Term, service: &ServiceId, source: &ServiceId, address: IpAddr) -> bool {
    let family = Family::of(address);
    let records = term.records();
    let entries = records.of(service).into_iter().flat_map(|record| record.resources.values());
    let mut feeds = entries.filter_map(|entry| Some(&entry.backing.as_ref()?.feed));
    feeds.any(|it| it.service == *source && (it.target_type, it.family) == (TargetType::Ip, family))
}

/// The Service's healthy addresses, or else how long to leave it alone.
async fn health(term: &Term, service: &ServiceId) -> Result<BTreeSet<IpAddr>, Duration> {
    let record = term.records().held.get(&service.into()).cloned().unwrap_or_default();
    term.controller.provider.healthy_addresses(&record).await.map_err(|error| {
        let message = format!("pods wait at the readiness gate, since {error}");
        let notice = Notice::warning("HealthUnknown", message).known_by(&error.action);
        term.board.announce(service, vec![notice]);
        if error.fault == Fault::Denied { Trouble::Denied } else { Trouble::Throttled }.rest(1)
    })
}

async fn pass(term: &Term, waiter: &Waiter) -> Result<(), ClusterError> {
    let Some((namespace, name)) = waiter.name.split_once('/') else { return Ok(()) };
    let gate = Gate { name: READINESS_GATE, reason: "TargetHealthy" };
    term.controller.cluster.pass_gate(gate, namespace, name, waiter.uid.as_deref()).await?;
    tracing::info!(pod = &*waiter.name, "its targets are healthy");
    Ok(())
}
