//! Indexes an inventory for filters. A plan has several filters for each Service, so a pass over
//! the inventory for each filter would be too slow.

use std::collections::{BTreeSet, HashMap};

use super::inventory::Inventory;
use crate::{
    aws::{api::TagFilter, model::SecurityGroupId},
    model::Tags,
};

/// An index of resources by their tags and rules. It is valid until the next write.
#[derive(Debug, Clone)]
pub(super) struct Search {
    /// This indexes the names of the load balancers.
    pub load_balancers: ByTag<String>,
    pub security_groups: ByTag<SecurityGroupId>,
    /// This maps a security group to the security groups that have a rule that names it.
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
                inventory.load_balancers.iter().map(|(name, stored)| (name, &stored.tags)),
            ),
            security_groups: ByTag::of(
                inventory.security_groups.iter().map(|(id, stored)| (id, &stored.tags)),
            ),
            naming,
        }
    }
}

/// An index of resources by the key of a tag, and then by its value. Like the Tagging API, it omits
/// resources that have no tags.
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

    /// Returns the resources that match the rarest of the filter's keys. They include every
    /// resource that matches the whole filter.
    pub fn candidates(&self, filter: &TagFilter) -> BTreeSet<&T> {
        let matching = |(key, values): (&String, &BTreeSet<String>)| -> Vec<&BTreeSet<T>> {
            match self.0.get(key) {
                None => Vec::new(),
                Some(by_value) if values.is_empty() => by_value.values().collect(),
                Some(by_value) => values.iter().filter_map(|value| by_value.get(value)).collect(),
            }
        };
        let size = |sets: &Vec<&BTreeSet<T>>| sets.iter().map(|set| set.len()).sum::<usize>();
        let all = || self.0.values().flat_map(HashMap::values).collect();
        let rarest = filter.iter().map(matching).min_by_key(size).unwrap_or_else(all);
        rarest.into_iter().flatten().collect()
    }
}
