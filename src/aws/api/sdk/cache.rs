//! Caches reads of the network for a short time. The network seldom changes, and lbctl never
//! changes it.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::OnceCell, time::Instant};

use crate::{
    aws::model::{InstanceId, Interface},
    cloud::Result,
};

const LIFETIME: Duration = Duration::from_secs(30);

/// A value that is reset as a whole when the oldest of its contents may be too old.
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

/// A cache whose entries expire. Callers that miss together share one call. A failure is not
/// cached.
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

/// Remembers for an hour that a service of AWS could not be used.
#[derive(Default)]
pub struct Outage(Mutex<Option<Instant>>);

impl Outage {
    const DURATION: Duration = Duration::from_secs(3600);

    pub fn begin(&self) {
        *self.0.lock() = Some(Instant::now());
    }

    pub fn is_recent(&self) -> bool {
        self.0.lock().is_some_and(|since| since.elapsed() < Self::DURATION)
    }
}

/// A cache of the network interfaces that were read lately. It never caches an absence.
#[derive(Default)]
pub struct Interfaces(Expiring<KnownInterfaces>);

#[derive(Default)]
struct KnownInterfaces {
    by_id: BTreeMap<String, Arc<Interface>>,
    by_address: BTreeMap<IpAddr, String>,
    /// This has only the instances that were asked about, since all their interfaces were read.
    by_instance: BTreeMap<InstanceId, Vec<String>>,
    /// This is true if the interfaces are in several VPCs. VPCs may overlap, so the interface that
    /// has an address in one VPC says nothing of another VPC.
    several_vpcs: bool,
}

impl KnownInterfaces {
    fn interface_with(&self, address: IpAddr) -> Option<&Arc<Interface>> {
        let listed = self.by_address.get(&address).and_then(|id| self.by_id.get(id));
        let delegated = |interface: &&Arc<Interface>| {
            interface.prefixes.iter().any(|prefix| prefix.contains(&address))
        };
        listed
            .filter(|interface| interface.addresses.contains(&address))
            .or_else(|| self.by_id.values().find(delegated))
    }

    fn add(&mut self, interface: &Arc<Interface>) {
        self.several_vpcs |=
            self.by_id.values().next().is_some_and(|known| known.vpc != interface.vpc);
        self.by_address.extend(interface.addresses.iter().map(|ip| (*ip, interface.id.clone())));
        self.by_id.insert(interface.id.clone(), interface.clone());
    }
}

/// The interfaces that are cached, and the keys that are still to be read.
pub type CacheLookup<K> = (Vec<Arc<Interface>>, Vec<K>);

impl Interfaces {
    /// Returns the cached interfaces that have the addresses, and the addresses that are not
    /// cached. A node gets its pods' addresses ahead of time, so a new pod's address is often
    /// cached already.
    pub fn with_addresses(&self, addresses: &[IpAddr]) -> CacheLookup<IpAddr> {
        self.0.with(|seen| {
            let (mut found, mut unknown) = (Vec::new(), Vec::new());
            for &address in addresses {
                match seen.interface_with(address) {
                    Some(interface) if !seen.several_vpcs => found.push(interface.clone()),
                    _ => unknown.push(address),
                }
            }
            if !unknown.is_empty() {
                // An instance may have gained an interface or a prefix.
                seen.by_instance.clear();
            }
            (found, unknown)
        })
    }

    /// Returns the cached interfaces of the instances, and the instances that are not cached.
    pub fn of_instances(&self, instances: &[InstanceId]) -> CacheLookup<InstanceId> {
        self.0.with(|seen| {
            let ids = instances.iter().filter_map(|id| seen.by_instance.get(id)).flatten();
            let unknown = instances.iter().filter(|id| !seen.by_instance.contains_key(*id));
            (ids.filter_map(|id| seen.by_id.get(id).cloned()).collect(), unknown.cloned().collect())
        })
    }

    pub fn remember(&self, interfaces: &[Arc<Interface>]) {
        self.0.with(|seen| interfaces.iter().for_each(|interface| seen.add(interface)));
    }

    /// Caches these interfaces as all that the instance has.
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
