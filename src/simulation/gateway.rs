//! The cloud and the ledger as one run of lbctl sees them: late, out of order, and failing.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::poll_fn,
    sync::Arc,
    task::Poll,
};

use async_trait::async_trait;
use parking_lot::{Mutex, MutexGuard};

use super::{
    mishaps::{Fate, Mishaps},
    world::{World, at_once},
};
use crate::{
    apply::{Journal, JournalError},
    cloud::{
        Account, Cloud, CloudError, Fault, GroupSelect, InterfaceSelect, Result, Select, TagFilter,
        Written,
    },
    model::{
        Edit, Holder, Tags,
        aws::{
            Address, Arn, Attributes, Balancer, BalancerState, EndpointService, Interface,
            Listener, SecurityGroup, Subnet, SubnetId, TargetGroup, Targets, Vpc, VpcId, Write,
        },
    },
};

pub struct Gateway {
    pub cluster: usize,
    pub world: Arc<Mutex<World>>,
    pub mishaps: Mutex<Mishaps>,
}

/// Lets whatever else is under way go first, this many times.
pub async fn give_way(mut turns: u8) {
    poll_fn(|context| {
        let Some(left) = turns.checked_sub(1) else { return Poll::Ready(()) };
        turns = left;
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

fn failure(fault: Fault) -> CloudError {
    CloudError::new(fault, "the simulated call", format!("{fault:?}"))
}

impl Gateway {
    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock()
    }

    pub fn mishaps(&self) -> MutexGuard<'_, Mishaps> {
        self.mishaps.lock()
    }

    fn read<T>(&self, answer: impl FnOnce(&World) -> Result<T>) -> Result<T> {
        self.mishaps().of_read().map_err(failure)?;
        answer(&self.world())
    }

    fn read_of<T>(&self, arn: &Arn, answer: impl FnOnce(&World) -> Result<T>) -> Result<T> {
        self.read(|world| match world.lag.shows(arn) {
            true => answer(world),
            false => Err(failure(Fault::NotFound)),
        })
    }

    fn list<T>(
        &self,
        id: impl Fn(&T) -> &str,
        answer: impl FnOnce(&World) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        self.read(|world| {
            Ok(answer(world)?.into_iter().filter(|found| world.lag.shows(id(found))).collect())
        })
    }

    fn land(&self, write: &Write) -> Result<Written> {
        let mut world = self.world();
        if world.lag.unseen().any(|id| serde_json::to_string(write).unwrap().contains(id)) {
            return Err(failure(Fault::NotFound));
        }
        if matches!(write, Write::DeleteGroup(group) if world.lag.is_held(group)) {
            return Err(failure(Fault::InUse));
        }
        world.note(|| format!("      cloud <- {}", serde_json::to_string(write).unwrap()));
        let mut written = world.write(self.cluster, write)?;
        let id = match &mut written {
            Written::Nothing => return Ok(written),
            Written::Balancer(balancer) => {
                show_state(balancer, &world);
                balancer.arn.to_string()
            }
            Written::Arn(arn) => arn.to_string(),
            Written::Group(group) => group.to_string(),
        };
        if self.mishaps().reads_are_stale() {
            world.lag.hide(&id);
        }
        Ok(written)
    }

    /// Sends a write to the cloud, or with no `kind` to the ledger.
    async fn send<T>(&self, kind: Option<&Write>, land: impl FnOnce() -> Result<T>) -> Result<T> {
        let delay = self.mishaps().delay();
        give_way(delay).await;
        let fate = self.mishaps().of_write(kind);
        let answer = match fate {
            Fate::Lands => land(),
            Fate::LandsUnheard => land().and(Err(failure(Fault::Unsure))),
            Fate::Fails(fault) => Err(failure(fault)),
        };
        if let Err(error) = &answer {
            self.world().note(|| format!("      {fate:?}: {error}"));
        }
        answer
    }
}

fn show_state(balancer: &mut Balancer, world: &World) {
    if world.lag.is_provisioning(&balancer.arn) {
        balancer.state = BalancerState::Provisioning;
    }
}

#[async_trait]
impl Journal for Gateway {
    async fn record(
        &self,
        holder: &Holder,
        edits: Vec<Edit>,
    ) -> std::result::Result<Vec<Edit>, JournalError> {
        let land = || {
            let mut world = self.world();
            world.note(|| format!("      ledger <- {}", serde_json::to_string(&edits).unwrap()));
            Ok(world.clusters[self.cluster].record(holder, edits))
        };
        self.send(None, land).await.map_err(|error| JournalError(error.message))
    }

    fn check_lock(&self) -> std::result::Result<(), JournalError> {
        if self.mishaps().has_crashed() { Err(JournalError("crashed".into())) } else { Ok(()) }
    }
}

#[async_trait]
impl Cloud for Gateway {
    async fn account(&self) -> Result<Account> {
        self.read(|world| at_once(world.cloud.account()))
    }

    async fn nominate(&self, filter: &TagFilter) -> Result<Vec<Arn>> {
        self.list(
            |arn: &Arn| arn,
            |world| {
                world.lag.nominees(filter).map_or_else(|| at_once(world.cloud.nominate(filter)), Ok)
            },
        )
    }

    async fn balancers(&self, select: Select<'_>) -> Result<Vec<Balancer>> {
        let answer = |world: &World| {
            let mut balancers = at_once(world.cloud.balancers(select))?;
            balancers.iter_mut().for_each(|balancer| show_state(balancer, world));
            Ok(balancers)
        };
        self.list(|balancer: &Balancer| &balancer.arn, answer)
    }

    async fn listeners(&self, balancer: &Arn) -> Result<Vec<Listener>> {
        self.read_of(balancer, |world| {
            let listeners = at_once(world.cloud.listeners(balancer))?.into_iter();
            Ok(listeners.filter(|listener| world.lag.shows(&listener.arn)).collect())
        })
    }

    async fn target_groups(&self, select: Select<'_>) -> Result<Vec<TargetGroup>> {
        self.list(|it: &TargetGroup| &it.arn, |world| at_once(world.cloud.target_groups(select)))
    }

    async fn tags(&self, of: &[Arn]) -> Result<BTreeMap<Arn, Tags>> {
        self.read(|world| {
            let tags = at_once(world.cloud.tags(of))?.into_iter();
            Ok(tags.filter(|(arn, _)| world.lag.shows(arn)).collect())
        })
    }

    async fn attributes(&self, of: &Arn) -> Result<Attributes> {
        self.read_of(of, |world| at_once(world.cloud.attributes(of)))
    }

    async fn capacity(&self, balancer: &Arn) -> Result<u32> {
        self.read_of(balancer, |world| at_once(world.cloud.capacity(balancer)))
    }

    async fn certificates(&self, listener: &Arn) -> Result<BTreeSet<Arn>> {
        self.read_of(listener, |world| at_once(world.cloud.certificates(listener)))
    }

    async fn targets(&self, group: &Arn) -> Result<Targets> {
        self.read_of(group, |world| {
            at_once(world.cloud.targets(group)).map(|_| world.health(group))
        })
    }

    async fn security_groups(&self, select: GroupSelect<'_>) -> Result<Vec<SecurityGroup>> {
        self.list(|it: &SecurityGroup| &it.id, |world| at_once(world.cloud.security_groups(select)))
    }

    async fn vpcs(&self) -> Result<Vec<Vpc>> {
        self.read(|world| at_once(world.cloud.vpcs()))
    }

    async fn subnets(&self) -> Result<Vec<Subnet>> {
        self.read(|world| at_once(world.cloud.subnets()))
    }

    async fn public_subnets(&self, vpc: &VpcId) -> Result<BTreeSet<SubnetId>> {
        self.read(|world| at_once(world.cloud.public_subnets(vpc)))
    }

    async fn addresses(&self) -> Result<Vec<Address>> {
        self.read(|world| at_once(world.cloud.addresses()))
    }

    async fn interfaces(&self, select: InterfaceSelect<'_>) -> Result<Vec<Arc<Interface>>> {
        self.read(|world| at_once(world.cloud.interfaces(select)))
    }

    async fn endpoint_services(&self) -> Result<Vec<EndpointService>> {
        self.read(|world| at_once(world.cloud.endpoint_services()))
    }

    async fn prefix_list_weights(&self, lists: &[String]) -> Result<BTreeMap<String, u32>> {
        self.read(|world| at_once(world.cloud.prefix_list_weights(lists)))
    }

    async fn write(&self, write: &Write) -> Result<Written> {
        self.send(Some(write), || self.land(write)).await
    }
}
