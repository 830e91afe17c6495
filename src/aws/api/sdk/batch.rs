//! Merges look-ups that are made at about the same time into one.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::OnceCell, time::sleep};

use crate::cloud::{ErrorKind, Priority, Result};

/// A queue that merges concurrent look-ups into one call. A look-up is only ever answered by a call
/// that was sent after the look-up was made.
pub struct Batcher<K, V> {
    /// Each priority has a queue, so that an urgent look-up never waits for a drift check.
    queues: Mutex<BTreeMap<Priority, Queue<K, V>>>,
}

struct Queue<K, V> {
    /// This is the batch that look-ups can still join.
    open: Arc<Batch<K, V>>,
    /// This lock is held while a batch is fetched. The next batch fills meanwhile, so batches are
    /// larger when calls are slow.
    busy: Arc<tokio::sync::Mutex<()>>,
}

struct Batch<K, V> {
    keys: Mutex<BTreeSet<K>>,
    found: OnceCell<Result<BTreeMap<K, V>>>,
}

impl<K, V> Default for Batcher<K, V> {
    fn default() -> Self {
        Self { queues: Mutex::default() }
    }
}

impl<K, V> Default for Batch<K, V> {
    fn default() -> Self {
        Self { keys: Mutex::default(), found: OnceCell::new() }
    }
}

impl<K: Ord + Clone, V: Clone> Batcher<K, V> {
    /// Returns what `fetch` finds for these keys. `fetch` may be given other callers' keys too.
    pub async fn get<F>(&self, keys: &[K], fetch: impl Fn(Vec<K>) -> F) -> Result<BTreeMap<K, V>>
    where
        F: Future<Output = Result<BTreeMap<K, V>>>,
    {
        let own: BTreeSet<_> = keys.iter().cloned().collect();
        if own.is_empty() {
            return Ok(BTreeMap::new());
        }
        let priority = Priority::current();
        let Queue { open: batch, busy } = self.join(priority, &own);
        // One caller fetches for all. If that caller is dropped, the cell lets another fetch.
        let found = batch.found.get_or_init(|| async {
            sleep(batching_delay(priority)).await;
            let _busy = busy.lock().await;
            fetch(self.close(priority, &batch)).await
        });
        match found.await {
            Ok(found) => Ok(own
                .into_iter()
                .filter_map(|key| found.get(&key).cloned().map(|value| (key, value)))
                .collect()),
            // One caller's malformed key must not fail the others.
            Err(error) if error.kind == ErrorKind::Refused && *batch.keys.lock() != own => {
                fetch(own.into_iter().collect()).await
            }
            Err(error) => Err(error.clone()),
        }
    }

    fn join(&self, priority: Priority, keys: &BTreeSet<K>) -> Queue<K, V> {
        let mut queues = self.queues.lock();
        let new = || Queue { open: Arc::default(), busy: Arc::default() };
        let queue = queues.entry(priority).or_insert_with(new);
        queue.open.keys.lock().extend(keys.iter().cloned());
        Queue { open: queue.open.clone(), busy: queue.busy.clone() }
    }

    fn close(&self, priority: Priority, batch: &Arc<Batch<K, V>>) -> Vec<K> {
        let mut queues = self.queues.lock();
        if let Some(queue) =
            queues.get_mut(&priority).filter(|queue| Arc::ptr_eq(&queue.open, batch))
        {
            queue.open = Arc::default();
        }
        batch.keys.lock().iter().cloned().collect()
    }
}

/// Returns how long the first look-up of a batch waits for others to join it.
fn batching_delay(priority: Priority) -> Duration {
    Duration::from_millis(match priority {
        Priority::Endpoints => 1,
        Priority::Edit => 10,
        Priority::Drift => 50,
    })
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future::join_all, join};

    use super::*;
    use crate::cloud::CloudError;

    /// A test source that returns the double of every even number, and refuses 13.
    #[derive(Default)]
    struct Doubles {
        batcher: Batcher<u8, u8>,
        calls: Mutex<Vec<Vec<u8>>>,
    }

    impl Doubles {
        async fn of(&self, keys: &[u8]) -> Result<Vec<u8>> {
            let found = self.batcher.get(keys, |keys| async move {
                self.calls.lock().push(keys.clone());
                if keys.contains(&13) {
                    return Err(CloudError::new(ErrorKind::Refused, "double", "unlucky"));
                }
                Ok(keys.into_iter().filter(|key| key % 2 == 0).map(|key| (key, key * 2)).collect())
            });
            Ok(found.await?.into_values().collect())
        }

        fn calls(self) -> Vec<Vec<u8>> {
            self.calls.into_inner()
        }
    }

    #[tokio::test]
    async fn concurrent_callers_share_a_call_and_get_only_their_own() {
        let doubles = Doubles::default();
        let found = join_all([&[2, 3][..], &[4, 2], &[]].map(|keys| doubles.of(keys))).await;
        assert_eq!(found, [Ok(vec![4]), Ok(vec![4, 8]), Ok(vec![])]);
        doubles.of(&[2]).await.unwrap();
        assert_eq!(doubles.calls(), [vec![2, 3, 4], vec![2]]);
    }

    #[tokio::test]
    async fn a_bad_key_fails_only_its_own_caller() {
        let doubles = Doubles::default();
        let (good, bad) = join!(doubles.of(&[2]), doubles.of(&[13]));
        assert_eq!((good, bad.unwrap_err().kind), (Ok(vec![4]), ErrorKind::Refused));
    }

    #[tokio::test]
    async fn a_caller_that_gives_up_strands_nobody() {
        let doubles = Doubles::default();
        let (mut first, mut second) = (doubles.of(&[2]).boxed(), doubles.of(&[4]).boxed());
        assert!((&mut first).now_or_never().is_none() && (&mut second).now_or_never().is_none());
        drop(first);
        assert_eq!(second.await, Ok(vec![8]));
    }

    #[tokio::test]
    async fn priorities_do_not_share_a_call() {
        let doubles = Doubles::default();
        let (drift, edit) = join!(Priority::Drift.scope(doubles.of(&[2])), doubles.of(&[4]));
        assert_eq!((drift, edit, doubles.calls().len()), (Ok(vec![4]), Ok(vec![8]), 2));
    }
}
