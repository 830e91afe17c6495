//! A map from each key to several values, in one tree, since most keys have just one.

use std::collections::BTreeSet;

/// `None` sorts before every value, and so marks where a key's values start.
#[derive(Debug)]
pub struct Links<K, V>(BTreeSet<(K, Option<V>)>);

impl<K, V> Default for Links<K, V> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<K: Ord + Clone, V: Ord + Clone> Links<K, V> {
    pub fn link(&mut self, key: &K, value: &V) {
        self.0.insert((key.clone(), Some(value.clone())));
    }

    pub fn unlink(&mut self, key: &K, value: &V) {
        self.0.remove(&(key.clone(), Some(value.clone())));
    }

    pub fn of<'a>(&'a self, key: &'a K) -> impl Iterator<Item = &'a V> {
        let from = self.0.range((key.clone(), None)..);
        from.take_while(move |(other, _)| other == key).filter_map(|(_, value)| value.as_ref())
    }
}
