//! Where the lanes leave what is to be published.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};

use super::{Notice, Verdict};
use crate::{controller::Metrics, model::ServiceId};

pub struct Board {
    posts: Mutex<Posts>,
    news: Notify,
    metrics: Arc<Metrics>,
}

#[derive(Default)]
struct Posts {
    verdicts: HashMap<ServiceId, Verdict>,
    /// Services to look at, each with the Events that it is owed.
    due: BTreeMap<ServiceId, Vec<Notice>>,
    /// Services that could not be written, and when the first of them failed.
    failed: Option<(Instant, BTreeSet<ServiceId>)>,
}

impl Board {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { posts: Mutex::default(), news: Notify::new(), metrics }
    }

    /// Replaces a Service's verdict. Only notices that the last one lacked are announced.
    pub fn post(&self, service: &ServiceId, verdict: Verdict) {
        self.metrics.count_services(verdict.state(), 1);
        let mut fresh = verdict.notices.clone();
        if let Some(old) = self.posts.lock().verdicts.insert(service.clone(), verdict) {
            self.metrics.count_services(old.state(), -1);
            let told: BTreeSet<_> = old.notices.iter().map(Notice::identity).collect();
            fresh.retain(|notice| !told.contains(&notice.identity()));
        }
        self.announce(service, fresh);
        self.refresh(service);
    }

    pub fn withdraw(&self, service: &ServiceId) {
        if let Some(old) = self.posts.lock().verdicts.remove(service) {
            self.metrics.count_services(old.state(), -1);
        }
    }

    /// Logs the notices, and makes Events of them.
    pub fn announce(&self, service: &ServiceId, notices: Vec<Notice>) {
        for notice in notices {
            let Notice { reason, message, .. } = &notice;
            if notice.warning {
                tracing::warn!(%service, reason, "{message}");
            } else {
                tracing::info!(%service, reason, "{message}");
            }
            self.posts.lock().due.entry(service.clone()).or_default().push(notice);
            self.news.notify_one();
        }
    }

    /// Has the Service compared with what it should show.
    pub fn refresh(&self, service: &ServiceId) {
        self.posts.lock().due.entry(service.clone()).or_default();
        self.news.notify_one();
    }

    pub fn verdict(&self, service: &ServiceId) -> Option<Verdict> {
        self.posts.lock().verdicts.get(service).cloned()
    }

    pub(super) fn retry(&self, service: &ServiceId) {
        let mut posts = self.posts.lock();
        let (_, failed) = posts.failed.get_or_insert_with(|| (Instant::now(), BTreeSet::new()));
        failed.insert(service.clone());
    }

    /// Returns when there may be news. What failed is news again once `retry` has passed.
    pub(super) async fn has_news(&self, retry: Duration) {
        let _ = timeout(retry, self.news.notified()).await;
        let failed = self.posts.lock().failed.take_if(|(since, _)| since.elapsed() >= retry);
        failed.iter().flat_map(|(_, services)| services).for_each(|service| self.refresh(service));
    }

    pub(super) fn take_news(&self) -> BTreeMap<ServiceId, Vec<Notice>> {
        mem::take(&mut self.posts.lock().due)
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        for verdict in self.posts.lock().verdicts.values() {
            self.metrics.count_services(verdict.state(), -1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::testing::web;

    #[test]
    fn a_notice_is_announced_when_it_appears_and_again_only_after_it_has_gone() {
        let board = Board::new(Arc::default());
        let announced = |messages: &[&str]| {
            let notices = messages.iter().map(|message| Notice::warning("Conflict", message));
            board.post(&web(), Verdict::serving(String::new(), None).with(notices));
            board.take_news().into_values().flatten().map(|it| it.message).collect::<Vec<_>>()
        };
        assert_eq!(announced(&["a"]), ["a"]);
        assert_eq!(announced(&["a", "b"]), ["b"]);
        assert!(announced(&["b"]).is_empty());
        assert_eq!(announced(&["a", "b"]), ["a"]);
    }
}
