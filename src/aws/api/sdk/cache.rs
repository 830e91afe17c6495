//! Short memories of the network, which changes seldom and never by lbctl's hand.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::OnceCell, time::Instant};

use crate::{
    aws::model::{InstanceId, Interface},
    cloud::Result,
};

const LIFETIME: Duration = Duration::from_secs(30);

/// Contents that are forgotten, all at once, when the oldest of them may be too old.
struct Expiring<T>(Mutex<(Instant, T)>);

impl<T: Default> Default for Expiring<T> {
    fn default() -> Self {
        Self(Mutex::new((Instant::now(), T::default())))
    }
}

impl<T: Default> Expiring<T> {
    fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let mut held = self.0.lock();
        if held.0.elapsed() >= LIFETIME {
            *held = (Instant::now(), T::default());
        }
        work(&mut held.1)
    }

    fn clear(&self) {
        self.with(std::mem::take);
    }
}

/// Callers that miss together share one call. A failure is not remembered.
pub struct Cache<K, V>(Expiring<BTreeMap<K, Arc<OnceCell<V>>>>);

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self(Expiring::default())
    }
}

impl<K: Ord, V: Clone> Cache<K, V> {
    pub async fn get(&self, key: K, fetch: impl Future<Output = Result<V>>) -> Result<V> {
        let cell = self.0.with(|cells| cells.entry(key).or_default().clone());
        cell.get_or_try_init(|| fetch).await.cloned()
    }

    pub fn clear(&self) {
        self.0.clear();
    }
}

/// The network interfaces seen lately. It remembers what exists, never what does not.
#[derive(Default)]
pub struct Interfaces(Expiring<KnownInterfaces>);

#[derive(Default)]
struct KnownInterfaces {
    by_id: BTreeMap<String, Arc<Interface>>,
    by_address: BTreeMap<IpAddr, String>,
    /// Only instances that were asked about, since of these every interface was seen.
    by_instance: BTreeMap<InstanceId, Vec<String>>,
    /// VPCs may overlap, and then an address's holder in one says nothing of the other.
    several_vpcs: bool,
}

impl KnownInterfaces {
    fn owner(&self, address: IpAddr) -> Option<&Arc<Interface>> {
        let listed = self.by_address.get(&address).and_then(|id| self.by_id.get(id));
        let delegated = |interface: &&Arc<Interface>| {
            interface.prefixes.iter().any(|prefix| prefix.contains(&address))
        };
        listed
            .filter(|interface| interface.addresses.contains(&address))
            .or_else(|| self.by_id.values().find(delegated))
    }

    fn add(&mut self, interface: &Arc<Interface>) {
        self.several_vpcs |= self.by_id.values().next().is_some_and(|any| any.vpc != interface.vpc);
        self.by_address.extend(interface.addresses.iter().map(|ip| (*ip, interface.id.clone())));
        self.by_id.insert(interface.id.clone(), interface.clone());
    }
}

/// The interfaces that are remembered, and the keys that are left to ask about.
pub type Recalled<K> = (Vec<Arc<Interface>>, Vec<K>);

impl Interfaces {
    /// A node gets its pods' addresses ahead of time, so a new pod's is often known already.
    pub fn with_addresses(&self, addresses: &[IpAddr]) -> Recalled<IpAddr> {
        self.0.with(|seen| {
            let (mut found, mut unknown) = (Vec::new(), Vec::new());
            for &address in addresses {
                match seen.owner(address).filter(|_| !seen.several_vpcs) {
                    Some(interface) => found.push(interface.clone()),
                    None => unknown.push(address),
                }
            }
            if !unknown.is_empty() {
                // An instance may have gained an interface or a prefix.
                seen.by_instance.clear();
            }
            (found, unknown)
        })
    }

    pub fn of_instances(&self, instances: &[InstanceId]) -> Recalled<InstanceId> {
        self.0.with(|seen| {
            let ids = instances.iter().filter_map(|id| seen.by_instance.get(id)).flatten();
            let unknown = instances.iter().filter(|id| !seen.by_instance.contains_key(*id));
            (ids.filter_map(|id| seen.by_id.get(id).cloned()).collect(), unknown.cloned().collect())
        })
    }

    pub fn remember(&self, interfaces: &[Arc<Interface>]) {
        self.0.with(|seen| interfaces.iter().for_each(|interface| seen.add(interface)));
    }

    /// Remembers these as all that the instance has.
    pub fn remember_instance(&self, instance: &InstanceId, interfaces: &[Arc<Interface>]) {
        self.0.with(|seen| {
            interfaces.iter().for_each(|interface| seen.add(interface));
            let ids = interfaces.iter().map(|interface| interface.id.clone());
            seen.by_instance.insert(instance.clone(), ids.collect());
        });
    }

    pub fn clear(&self) {
        self.0.clear();
    }
}
