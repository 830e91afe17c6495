//! What the tasks of one term share.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

use super::{
    Controller,
    status::StatusQueue,
    store::{Store, WatchedService},
    waits::Waits,
};
use crate::{
    engine::{Goal, Options, Request},
    ledger::{LedgerError, Locked, Record, Records},
    model::{Makers, ServiceId},
    reconcile::ReconcileAction,
};

pub enum Access {
    Leading(Locked),
    /// The ledger as last read. A dry run takes no lock, so it can run beside the real thing.
    DryRun(Mutex<Arc<Records>>),
}

pub struct LeaderContext {
    pub controller: Arc<Controller>,
    access: Access,
    store: Mutex<Store>,
    pub status_queue: StatusQueue,
    pub waits: Waits,
    /// Held from planning to the last step by whatever may write the cluster's record.
    pub batch_lock: tokio::sync::Mutex<()>,
    /// Once cancelled, the steps in hand finish and no other starts.
    pub stop: CancellationToken,
}

impl LeaderContext {
    pub fn new(controller: Arc<Controller>, access: Access, stop: CancellationToken) -> Self {
        Self {
            status_queue: StatusQueue::new(controller.metrics.clone()),
            controller,
            access,
            store: Mutex::default(),
            waits: Waits::default(),
            batch_lock: tokio::sync::Mutex::default(),
            stop,
        }
    }

    /// Absent in a dry run.
    pub fn lock(&self) -> Option<&Locked> {
        match &self.access {
            Access::Leading(lock) => Some(lock),
            Access::DryRun(_) => None,
        }
    }

    pub fn records(&self) -> Arc<Records> {
        match &self.access {
            Access::Leading(lock) => lock.records(),
            Access::DryRun(records) => records.lock().clone(),
        }
    }

    /// Catches up with other writers, which only a dry run has.
    pub async fn reread_ledger(&self) -> Result<(), LedgerError> {
        if let Access::DryRun(records) = &self.access {
            let fresh = self.controller.ledger.read().await?;
            *records.lock() = Arc::new(fresh);
        }
        Ok(())
    }

    pub fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock()
    }

    pub fn watched(&self, service: &ServiceId) -> Option<WatchedService> {
        self.store().service(service).cloned()
    }

    pub fn action(&self, service: &ServiceId) -> ReconcileAction {
        self.action_if(service, self.store().service(service))
    }

    /// The stance, were the Service as `seen` has it.
    pub fn action_if(
        &self,
        service: &ServiceId,
        watched: Option<&WatchedService>,
    ) -> ReconcileAction {
        let Controller { settings, config, .. } = &*self.controller;
        let listed = |name: &String| **name == *service.namespace;
        // Outside the watched namespaces every Service would look deleted.
        if settings.namespaces.is_empty() || settings.namespaces.iter().any(listed) {
            // A record that cannot be read still makes the Service the controller's. Its plan is a blocker.
            let (records, unreadable) = (self.records(), Record::default());
            let record = records.of(service).or(records.has(service).then_some(&unreadable));
            ReconcileAction::of(watched.map(WatchedService::claimed), record, config)
        } else {
            ReconcileAction::Ignore
        }
    }

    pub fn request(&self, goals: impl IntoIterator<Item = (ServiceId, Goal)>) -> Request {
        let goals: std::collections::BTreeMap<_, _> = goals.into_iter().collect();
        Request {
            objects: self.store().objects(goals.keys(), &self.records()),
            goals,
            options: Options::default(),
            makers: Makers::new(),
            now: Timestamp::now().as_second(),
        }
    }
}
