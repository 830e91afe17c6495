//! Provides a map from each key to several values.

use std::collections::BTreeSet;

/// A map from each key to a set of values.
///
/// All pairs are in one tree, because most keys have only one value. `None` sorts before every
/// value, so a range that starts at it finds all of a key's values.
#[derive(Debug)]
pub struct MultiMap<K, V>(BTreeSet<(K, Option<V>)>);

impl<K, V> Default for MultiMap<K, V> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<K: Ord + Clone, V: Ord + Clone> MultiMap<K, V> {
    pub fn insert(&mut self, key: &K, value: &V) {
        self.0.insert((key.clone(), Some(value.clone())));
    }

    pub fn remove(&mut self, key: &K, value: &V) {
        self.0.remove(&(key.clone(), Some(value.clone())));
    }

    pub fn get<'a>(&'a self, key: &'a K) -> impl Iterator<Item = &'a V> {
        let from = self.0.range((key.clone(), None)..);
        from.take_while(move |(other, _)| other == key).filter_map(|(_, value)| value.as_ref())
    }
}
