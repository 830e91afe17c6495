//! Lets one task at a time work on each key, and tasks on different keys work side by side.

use std::{collections::HashMap, hash::Hash, sync::Arc};

use tokio::sync::{Mutex, OwnedMutexGuard};

/// A lock for each key. It keeps only those that are held or waited for.
pub struct KeyedLock<K>(parking_lot::Mutex<HashMap<K, Arc<Mutex<()>>>>);

impl<K> Default for KeyedLock<K> {
    fn default() -> Self {
        Self(parking_lot::Mutex::default())
    }
}

impl<K: Clone + Eq + Hash> KeyedLock<K> {
    /// Waits for the key's lock. Tasks get it in the order in which they asked.
    pub async fn lock(&self, key: &K) -> OwnedMutexGuard<()> {
        let lock = {
            let mut locks = self.0.lock();
            locks.retain(|_, lock| Arc::strong_count(lock) > 1);
            Arc::clone(locks.entry(key.clone()).or_default())
        };
        lock.lock_owned().await
    }
}
