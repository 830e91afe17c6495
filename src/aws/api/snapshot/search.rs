//! Answers filters without a pass over the estate for each, since a plan has some for each Service.

use std::collections::{BTreeSet, HashMap};

use super::inventory::Inventory;
use crate::{
    aws::{api::TagFilter, model::SecurityGroupId},
    model::Tags,
};

/// It holds until the next write.
#[derive(Debug, Clone)]
pub(super) struct Search {
    /// The load balancers' names.
    pub load_balancers: ByTag<String>,
    pub security_groups: ByTag<SecurityGroupId>,
    /// The groups with a rule that names this one.
    pub naming: HashMap<SecurityGroupId, Vec<SecurityGroupId>>,
}

impl Search {
    pub fn of(inventory: &Inventory) -> Self {
        let mut naming = HashMap::<_, Vec<_>>::new();
        for (id, security_group) in &inventory.security_groups {
            security_group
                .peers()
                .for_each(|peer| naming.entry(peer.clone()).or_default().push(id.clone()));
        }
        Self {
            load_balancers: ByTag::of(
                inventory.load_balancers.iter().map(|(name, it)| (name, &it.tags)),
            ),
            security_groups: ByTag::of(
                inventory.security_groups.iter().map(|(id, it)| (id, &it.tags)),
            ),
            naming,
        }
    }
}

/// Resources by the key of a tag, then by its value. Like the Tagging API, it is blind to what has
/// no tags.
#[derive(Debug, Clone)]
pub(super) struct ByTag<T>(HashMap<String, HashMap<String, BTreeSet<T>>>);

impl<T: Ord + Clone> ByTag<T> {
    fn of<'a>(resources: impl Iterator<Item = (&'a T, &'a Tags)>) -> Self
    where
        T: 'a,
    {
        let mut index = HashMap::<_, HashMap<_, BTreeSet<_>>>::new();
        for (id, tags) in resources {
            for (key, value) in tags {
                let values = index.entry(key.clone()).or_default();
                values.entry(value.clone()).or_default().insert(id.clone());
            }
        }
        Self(index)
    }

    /// All that match the filter, and perhaps more: those that match the rarest of its keys.
    pub fn candidates(&self, filter: &TagFilter) -> BTreeSet<&T> {
        let matching = |(key, values): (&String, &BTreeSet<String>)| -> Vec<&BTreeSet<T>> {
            match self.0.get(key) {
                None => Vec::new(),
                Some(by_value) if values.is_empty() => by_value.values().collect(),
                Some(by_value) => values.iter().filter_map(|it| by_value.get(it)).collect(),
            }
        };
        let size = |sets: &Vec<&BTreeSet<T>>| sets.iter().map(|it| it.len()).sum::<usize>();
        let all = || self.0.values().flat_map(HashMap::values).collect();
        let rarest = filter.iter().map(matching).min_by_key(size).unwrap_or_else(all);
        rarest.into_iter().flatten().collect()
    }
}
