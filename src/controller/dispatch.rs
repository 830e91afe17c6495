//! The loop of one term: changes go to the scheduler, and its jobs to tasks.

use std::{
    collections::BTreeSet,
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::task::{JoinError, JoinSet};
use tokio_util::sync::CancellationToken;

use super::{
    gates,
    leader::LeaderContext,
    publish,
    schedule::{Job, Scheduler},
    sidecar,
    status::ServiceStatus,
    store::{Change, Update, Watches},
    work,
    work::Report,
};
use crate::{engine::Staleness, model::ServiceId, reconcile::ReconcileAction};

/// After a stop, how long the last statuses and Events may take.
const FLUSH: Duration = Duration::from_secs(2);

/// Returns once the term is stopped and its writes have finished. Dropping it aborts them.
pub async fn run(leader: Arc<LeaderContext>) -> Result<(), JoinError> {
    let controller = &leader.controller;
    let mut watches = Watches::start(&controller.cluster, &controller.settings.namespaces);
    controller.metrics.set_ready(false);
    // A part of a listing would make the rest look deleted, so nothing runs before it is whole.
    let listing = async {
        while let Some(update) = watches.next_listed().await {
            leader.store().apply(update);
        }
    };
    if leader.stop.run_until_cancelled(listing).await.is_none() {
        return Ok(());
    }
    controller.metrics.set_ready(true);

    let (mut publisher, published) = (JoinSet::new(), CancellationToken::new());
    publisher.spawn(publish::run(leader.clone(), published.clone()));
    let mut helpers = JoinSet::new();
    helpers.spawn(gates::run(leader.clone()));
    helpers.spawn(sidecar::run(leader.clone()));
    let mut dispatcher = Dispatcher::new(leader.clone());
    dispatcher.take_stock();
    loop {
        let wake_at = dispatcher.start_jobs();
        tokio::select! {
            () = leader.stop.cancelled() => break,
            Some(update) = watches.next() => dispatcher.apply(update),
            Some(ended) = dispatcher.jobs.join_next() => dispatcher.finish(ended?),
            Some(ended) = helpers.join_next() => ended?,
            Some(ended) = publisher.join_next() => ended?,
            () = sleep_until(wake_at) => {}
        }
    }
    while let Some(ended) = dispatcher.jobs.join_next().await {
        dispatcher.finish(ended?);
    }
    while let Some(ended) = helpers.join_next().await {
        ended?;
    }
    // What does not make it in time, the next term publishes.
    published.cancel();
    tokio::time::timeout(FLUSH, publisher.join_next()).await.ok().flatten().unwrap_or(Ok(()))
}

async fn sleep_until(time: Option<Instant>) {
    match time {
        Some(time) => tokio::time::sleep_until(time.into()).await,
        None => pending().await,
    }
}

struct Dispatcher {
    leader: Arc<LeaderContext>,
    scheduler: Scheduler,
    jobs: JoinSet<(Job, Vec<Report>)>,
}

impl Dispatcher {
    fn new(leader: Arc<LeaderContext>) -> Self {
        Self {
            scheduler: Scheduler::new(leader.controller.settings.drift_interval, Instant::now()),
            leader,
            jobs: JoinSet::new(),
        }
    }

    /// Sorts every Service by what happened to it while nobody was watching.
    fn take_stock(&mut self) {
        let (leader, now) = (self.leader.clone(), Instant::now());
        let mut services: BTreeSet<_> = leader.records().all_services().cloned().collect();
        services.extend(leader.store().services().map(|watched| watched.service.id.clone()));
        for service in &services {
            if leader.action(service) != ReconcileAction::Serve
                || leader.records().of(service).is_none()
            {
                self.reconsider(service, now);
                continue;
            }
            self.scheduler.found(service, now);
            self.follow(service);
            leader.status_queue.refresh(service);
            match work::staleness(&leader, service) {
                Staleness::Current => {}
                Staleness::Targets => self.scheduler.endpoints_changed(service, now),
                Staleness::Edited => self.scheduler.edited(service, now),
            }
        }
        let served = leader.store().served().count();
        tracing::info!(served, "listed the cluster");
    }

    fn apply(&mut self, update: Update) {
        let changes = self.leader.store().apply(update);
        let now = Instant::now();
        for change in changes {
            match change {
                Change::Spec(service) => {
                    self.reconsider(&service, now);
                    for follower in
                        self.leader.store().followers(&service).filter(|it| **it != service)
                    {
                        self.scheduler.edited(follower, now);
                    }
                }
                Change::Marks(service) => self.remark(&service, now),
                Change::Endpoints(service) => {
                    for follower in self.leader.store().followers(&service) {
                        self.scheduler.endpoints_changed(follower, now);
                    }
                }
                Change::Nodes => {
                    for service in self.leader.store().served() {
                        self.scheduler.endpoints_changed(service, now);
                    }
                }
            }
        }
    }

    fn reconsider(&mut self, service: &ServiceId, now: Instant) {
        let action = self.leader.action(service);
        match action {
            ReconcileAction::Ignore | ReconcileAction::Paused => self.scheduler.forget(service),
            ReconcileAction::Serve if self.leader.records().of(service).is_some() => {
                // Back from a pause, it needs the verdict and the drift checks of a full plan.
                if !self.scheduler.knows(service) {
                    self.scheduler.came_or_went(service, now);
                }
                self.scheduler.edited(service, now);
            }
            _ => self.scheduler.came_or_went(service, now),
        }
        match action {
            ReconcileAction::Ignore => self.forget(service),
            ReconcileAction::Paused => {
                self.leader.status_queue.set_status(service, ServiceStatus::paused())
            }
            _ => self.leader.status_queue.refresh(service),
        }
        self.follow(service);
    }

    /// Someone, most often the controller itself, changed what the controller writes.
    fn remark(&mut self, service: &ServiceId, now: Instant) {
        if self.scheduler.knows(service) {
            self.leader.status_queue.refresh(service);
        } else {
            self.reconsider(service, now);
        }
    }

    fn forget(&self, service: &ServiceId) {
        self.leader.waits.forget(service);
        self.leader.status_queue.withdraw(service);
        let marked = self.leader.store().service(service).is_some_and(|it| !it.notes.is_empty());
        if marked {
            self.leader.status_queue.refresh(service);
        }
    }

    /// Brings up to date whose endpoints matter to the Service, and how many they are.
    fn follow(&mut self, service: &ServiceId) {
        if self.leader.action(service) == ReconcileAction::Serve {
            let records = self.leader.records();
            let mut store = self.leader.store();
            store.follow(service, records.of(service));
            self.scheduler.weigh(service, store.pod_targets(service));
        } else {
            self.leader.store().unfollow(service);
        }
    }

    /// Returns when to come back.
    fn start_jobs(&mut self) -> Option<Instant> {
        let now = Instant::now();
        while let Some(job) = self.scheduler.next(now) {
            let leader = self.leader.clone();
            self.jobs.spawn(async move {
                let reports = work::run(&leader, &job).await;
                (job, reports)
            });
        }
        self.leader.controller.metrics.set_depths(self.scheduler.depths());
        self.scheduler.wake_at(now)
    }

    fn finish(&mut self, (job, reports): (Job, Vec<Report>)) {
        let mut results = Vec::new();
        for Report { service, result, status, events } in reports {
            if self.scheduler.trusts(&job, &service) {
                self.leader.status_queue.queue_events(&service, events);
                if let Some(status) = status {
                    self.leader.status_queue.set_status(&service, status);
                }
                self.follow(&service);
            }
            if self.leader.action(&service) == ReconcileAction::Ignore {
                self.forget(&service);
            }
            results.push((service, result));
        }
        self.scheduler.finish(&job, &results, Instant::now());
    }
}
