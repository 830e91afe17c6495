//! Where the lanes leave what is to be published.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};

use super::{ServiceEvent, ServiceStatus};
use crate::{controller::Metrics, model::ServiceId};

/// How many Events one Service gets at a time. Each is a call, which other Services wait for.
const MOST_EVENTS: usize = 10;

pub struct StatusQueue {
    posts: Mutex<Pending>,
    news: Notify,
    metrics: Arc<Metrics>,
}

#[derive(Default)]
struct Pending {
    statuses: HashMap<ServiceId, ServiceStatus>,
    /// Services to look at, each with the Events that it is owed.
    due: BTreeMap<ServiceId, Vec<ServiceEvent>>,
    /// Services that could not be written, and when the first of them failed.
    failed: Option<(Instant, BTreeSet<ServiceId>)>,
}

impl StatusQueue {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { posts: Mutex::default(), news: Notify::new(), metrics }
    }

    /// Replaces a Service's verdict. Only notices that the last one lacked are announced.
    pub fn set_status(&self, service: &ServiceId, status: ServiceStatus) {
        self.metrics.count_services(status.state(), 1);
        let mut fresh = status.events.clone();
        if let Some(old) = self.posts.lock().statuses.insert(service.clone(), status) {
            self.metrics.count_services(old.state(), -1);
            let told: BTreeSet<_> = old.events.iter().map(ServiceEvent::identity).collect();
            fresh.retain(|event| !told.contains(&event.identity()));
        }
        self.queue_events(service, fresh);
        self.refresh(service);
    }

    pub fn withdraw(&self, service: &ServiceId) {
        if let Some(old) = self.posts.lock().statuses.remove(service) {
            self.metrics.count_services(old.state(), -1);
        }
    }

    /// Logs the notices, and makes Events of them. Too many are cut down to the first few.
    pub fn queue_events(&self, service: &ServiceId, mut events: Vec<ServiceEvent>) {
        if events.len() > MOST_EVENTS {
            let omitted = events.split_off(MOST_EVENTS - 1).len();
            let message = format!(
                "{omitted} more findings have no Event. `lbctl plan --service {service}` lists them."
            );
            events.push(ServiceEvent::warning("MoreFindings", message).known_by(""));
        }
        for event in events {
            let ServiceEvent { reason, message, .. } = &event;
            if event.warning {
                tracing::warn!(%service, reason, "{message}");
            } else {
                tracing::info!(%service, reason, "{message}");
            }
            let mut posts = self.posts.lock();
            let due = posts.due.entry(service.clone()).or_default();
            // A Service that is edited faster than its Events are written loses the oldest of them.
            if due.len() == MOST_EVENTS {
                due.remove(0);
            }
            due.push(event);
            self.news.notify_one();
        }
    }

    /// Has the Service compared with what it should show.
    pub fn refresh(&self, service: &ServiceId) {
        self.posts.lock().due.entry(service.clone()).or_default();
        self.news.notify_one();
    }

    pub fn status(&self, service: &ServiceId) -> Option<ServiceStatus> {
        self.posts.lock().statuses.get(service).cloned()
    }

    pub fn retry(&self, service: &ServiceId) {
        let mut posts = self.posts.lock();
        let (_, failed) = posts.failed.get_or_insert_with(|| (Instant::now(), BTreeSet::new()));
        failed.insert(service.clone());
    }

    /// Returns when there may be news. What failed is news again once `retry` has passed.
    pub async fn has_news(&self, retry: Duration) {
        let _ = timeout(retry, self.news.notified()).await;
        let failed = self.posts.lock().failed.take_if(|(since, _)| since.elapsed() >= retry);
        failed.iter().flat_map(|(_, services)| services).for_each(|service| self.refresh(service));
    }

    pub fn take_news(&self) -> BTreeMap<ServiceId, Vec<ServiceEvent>> {
        mem::take(&mut self.posts.lock().due)
    }
}

impl Drop for StatusQueue {
    fn drop(&mut self) {
        for status in self.posts.lock().statuses.values() {
            self.metrics.count_services(status.state(), -1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::testing::web;

    #[test]
    fn a_notice_is_announced_when_it_appears_and_again_only_after_it_has_gone() {
        let status_queue = StatusQueue::new(Arc::default());
        let announced = |messages: &[&str]| {
            let events = messages.iter().map(|message| ServiceEvent::warning("Conflict", message));
            status_queue
                .set_status(&web(), ServiceStatus::serving(String::new(), None).with(events));
            status_queue
                .take_news()
                .into_values()
                .flatten()
                .map(|it| it.message)
                .collect::<Vec<_>>()
        };
        assert_eq!(announced(&["a"]), ["a"]);
        assert_eq!(announced(&["a", "b"]), ["b"]);
        assert!(announced(&["b"]).is_empty());
        assert_eq!(announced(&["a", "b"]), ["a"]);
    }

    #[test]
    fn one_service_gets_few_events_however_many_findings_it_has() {
        let status_queue = StatusQueue::new(Arc::default());
        for edit in 0..3 {
            let events =
                (0..100).map(|number| ServiceEvent::warning("Unknown", format!("{edit} {number}")));
            status_queue
                .set_status(&web(), ServiceStatus::serving(String::new(), None).with(events));
        }
        let events = status_queue.take_news().remove(&web()).unwrap();
        assert_eq!(events.len(), MOST_EVENTS);
        assert_eq!(events[0].message, "2 0");
        assert!(events[MOST_EVENTS - 1].message.starts_with("91 more findings"));
    }
}
