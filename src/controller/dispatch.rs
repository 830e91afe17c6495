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
    publish::{self, Verdict},
    schedule::{Job, Scheduler},
    sidecar,
    stance::Stance,
    store::{Change, Update, Watches},
    term::Term,
    work::{self, Report},
};
use crate::{model::ServiceId, provider::Staleness};

/// After a stop, how long the last statuses and Events may take.
const FLUSH: Duration = Duration::from_secs(2);

/// Returns once the term is stopped and its writes have finished. Dropping it aborts them.
pub async fn run(term: Arc<Term>) -> Result<(), JoinError> {
    let controller = &term.controller;
    let mut watches = Watches::start(&controller.cluster, &controller.settings.namespaces);
    controller.metrics.set_ready(false);
    // A part of a listing would make the rest look deleted, so nothing runs before it is whole.
    let listing = async {
        while let Some(update) = watches.next_listed().await {
            term.store().apply(update);
        }
    };
    if term.stop.run_until_cancelled(listing).await.is_none() {
        return Ok(());
    }
    controller.metrics.set_ready(true);

    let (mut publisher, published) = (JoinSet::new(), CancellationToken::new());
    publisher.spawn(publish::run(term.clone(), published.clone()));
    let mut helpers = JoinSet::new();
    helpers.spawn(gates::run(term.clone()));
    helpers.spawn(sidecar::run(term.clone()));
    let mut dispatcher = Dispatcher::new(term.clone());
    dispatcher.take_stock();
    loop {
        let wake_at = dispatcher.start_jobs();
        tokio::select! {
            () = term.stop.cancelled() => break,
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
    term: Arc<Term>,
    scheduler: Scheduler,
    jobs: JoinSet<(Job, Vec<Report>)>,
}

impl Dispatcher {
    fn new(term: Arc<Term>) -> Self {
        Self {
            scheduler: Scheduler::new(term.controller.settings.drift_interval, Instant::now()),
            term,
            jobs: JoinSet::new(),
        }
    }

    /// Sorts every Service by what happened to it while nobody was watching.
    fn take_stock(&mut self) {
        let (term, now) = (self.term.clone(), Instant::now());
        let mut services: BTreeSet<_> = term.records().all_services().cloned().collect();
        services.extend(term.store().services().map(|seen| seen.service.id.clone()));
        for service in &services {
            if term.stance(service) != Stance::Serve || term.records().of(service).is_none() {
                self.reconsider(service, now);
                continue;
            }
            self.scheduler.found(service, now);
            self.follow(service);
            term.board.refresh(service);
            match work::staleness(&term, service) {
                Staleness::Current => {}
                Staleness::Targets => self.scheduler.endpoints_changed(service, now),
                Staleness::Edited => self.scheduler.edited(service, now),
            }
        }
        let served = term.store().served().count();
        tracing::info!(served, "listed the cluster");
    }

    fn apply(&mut self, update: Update) {
        let changes = self.term.store().apply(update);
        let now = Instant::now();
        for change in changes {
            match change {
                Change::Spec(service) => {
                    self.reconsider(&service, now);
                    for follower in
                        self.term.store().followers(&service).filter(|it| **it != service)
                    {
                        self.scheduler.edited(follower, now);
                    }
                }
                Change::Marks(service) => self.remark(&service, now),
                Change::Endpoints(service) => {
                    for follower in self.term.store().followers(&service) {
                        self.scheduler.endpoints_changed(follower, now);
                    }
                }
                Change::Nodes => {
                    for service in self.term.store().served() {
                        self.scheduler.endpoints_changed(service, now);
                    }
                }
            }
        }
    }

    fn reconsider(&mut self, service: &ServiceId, now: Instant) {
        let stance = self.term.stance(service);
        match stance {
            Stance::Ignore | Stance::Paused => self.scheduler.forget(service),
            Stance::Serve if self.term.records().of(service).is_some() => {
                // Back from a pause, it needs the verdict and the drift checks of a full plan.
                if !self.scheduler.knows(service) {
                    self.scheduler.came_or_went(service, now);
                }
                self.scheduler.edited(service, now);
            }
            _ => self.scheduler.came_or_went(service, now),
        }
        match stance {
            Stance::Ignore => self.forget(service),
            Stance::Paused => self.term.board.post(service, Verdict::paused()),
            _ => self.term.board.refresh(service),
        }
        self.follow(service);
    }

    /// Someone, most often the controller itself, changed what the controller writes.
    fn remark(&mut self, service: &ServiceId, now: Instant) {
        if self.scheduler.knows(service) {
            self.term.board.refresh(service);
        } else {
            self.reconsider(service, now);
        }
    }

    fn forget(&self, service: &ServiceId) {
        self.term.waits.forget(service);
        self.term.board.withdraw(service);
        let marked = self.term.store().service(service).is_some_and(|it| !it.notes.is_empty());
        if marked {
            self.term.board.refresh(service);
        }
    }

    /// Brings up to date whose endpoints matter to the Service, and how many they are.
    fn follow(&mut self, service: &ServiceId) {
        if self.term.stance(service) == Stance::Serve {
            let records = self.term.records();
            let mut store = self.term.store();
            store.follow(service, records.of(service));
            self.scheduler.weigh(service, store.pod_targets(service));
        } else {
            self.term.store().unfollow(service);
        }
    }

    /// Returns when to come back.
    fn start_jobs(&mut self) -> Option<Instant> {
        let now = Instant::now();
        while let Some(job) = self.scheduler.next(now) {
            let term = self.term.clone();
            self.jobs.spawn(async move {
                let reports = work::run(&term, &job).await;
                (job, reports)
            });
        }
        self.term.controller.metrics.set_depths(self.scheduler.depths());
        self.scheduler.wake_at(now)
    }

    fn finish(&mut self, (job, reports): (Job, Vec<Report>)) {
        let mut endings = Vec::new();
        for Report { service, ending, verdict, notices } in reports {
            if self.scheduler.trusts(&job, &service) {
                self.term.board.announce(&service, notices);
                if let Some(verdict) = verdict {
                    self.term.board.post(&service, verdict);
                }
                self.follow(&service);
            }
            if self.term.stance(&service) == Stance::Ignore {
                self.forget(&service);
            }
            endings.push((service, ending));
        }
        self.scheduler.finish(&job, &endings, Instant::now());
    }
}
