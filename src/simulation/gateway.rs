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
    call_failures::{CallFailures, CallResult},
    world::{World, at_once},
};
use crate::{
    aws::{
        api::{Account, AwsApi, InterfaceSelect, SecurityGroupSelect, Select, TagFilter, Written},
        model::{
            Address, Arn, Attributes, EndpointService, Interface, Listener, LoadBalancer,
            LoadBalancerState, SecurityGroup, Subnet, SubnetId, TargetGroup, Targets, Vpc, VpcId,
            Write,
        },
    },
    cloud::{CloudError, ErrorKind, Result},
    ledger::{Edit, LedgerWriteError, LedgerWriter},
    model::{Owner, Tags},
};

pub struct Gateway {
    pub cluster: usize,
    pub world: Arc<Mutex<World>>,
    pub call_failures: Mutex<CallFailures>,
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

fn failure(error_kind: ErrorKind) -> CloudError {
    CloudError::new(error_kind, "the simulated call", format!("{error_kind:?}"))
}

impl Gateway {
    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock()
    }

    pub fn call_failures(&self) -> MutexGuard<'_, CallFailures> {
        self.call_failures.lock()
    }

    fn read<T>(&self, answer: impl FnOnce(&World) -> Result<T>) -> Result<T> {
        self.call_failures().of_read().map_err(failure)?;
        answer(&self.world())
    }

    fn read_of<T>(&self, arn: &Arn, answer: impl FnOnce(&World) -> Result<T>) -> Result<T> {
        self.read(|world| match world.lag.shows(arn) {
            true => answer(world),
            false => Err(failure(ErrorKind::NotFound)),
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
            return Err(failure(ErrorKind::NotFound));
        }
        if matches!(write, Write::DeleteSecurityGroup(target_group) if world.lag.is_held(target_group))
        {
            return Err(failure(ErrorKind::InUse));
        }
        world.note(|| format!("      cloud <- {}", serde_json::to_string(write).unwrap()));
        let mut written = world.write(self.cluster, write)?;
        let id = match &mut written {
            Written::Nothing => return Ok(written),
            Written::LoadBalancer(load_balancer) => {
                show_state(load_balancer, &world);
                load_balancer.arn.to_string()
            }
            Written::Arn(arn) => arn.to_string(),
            Written::SecurityGroup(target_group) => target_group.to_string(),
        };
        if self.call_failures().reads_are_stale() {
            world.lag.hide(&id);
        }
        Ok(written)
    }

    /// Sends a write to the cloud, or with no `kind` to the ledger.
    async fn send<T>(&self, kind: Option<&Write>, land: impl FnOnce() -> Result<T>) -> Result<T> {
        let delay = self.call_failures().delay();
        give_way(delay).await;
        let fate = self.call_failures().of_write(kind);
        let answer = match fate {
            CallResult::Lands => land(),
            CallResult::LandsUnheard => land().and(Err(failure(ErrorKind::Unsure))),
            CallResult::Fails(error_kind) => Err(failure(error_kind)),
        };
        if let Err(error) = &answer {
            self.world().note(|| format!("      {fate:?}: {error}"));
        }
        answer
    }
}

fn show_state(load_balancer: &mut LoadBalancer, world: &World) {
    if world.lag.is_provisioning(&load_balancer.arn) {
        load_balancer.state = LoadBalancerState::Provisioning;
    }
}

#[async_trait]
impl LedgerWriter for Gateway {
    async fn record(
        &self,
        owner: &Owner,
        edits: Vec<Edit>,
    ) -> std::result::Result<Vec<Edit>, LedgerWriteError> {
        let land = || {
            let mut world = self.world();
            world.note(|| format!("      ledger <- {edits:?}"));
            Ok(world.clusters[self.cluster].record(owner, edits))
        };
        self.send(None, land).await.map_err(|error| LedgerWriteError(error.message))
    }

    fn check_lock(&self) -> std::result::Result<(), LedgerWriteError> {
        if self.call_failures().has_crashed() {
            Err(LedgerWriteError("crashed".into()))
        } else {
            Ok(())
        }
    }
}

#[async_trait]
impl AwsApi for Gateway {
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

    async fn load_balancers(&self, select: Select<'_>) -> Result<Vec<LoadBalancer>> {
        let answer = |world: &World| {
            let mut load_balancers = at_once(world.cloud.load_balancers(select))?;
            load_balancers.iter_mut().for_each(|load_balancer| show_state(load_balancer, world));
            Ok(load_balancers)
        };
        self.list(|load_balancer: &LoadBalancer| &load_balancer.arn, answer)
    }

    async fn listeners(&self, load_balancer: &Arn) -> Result<Vec<Listener>> {
        self.read_of(load_balancer, |world| {
            let listeners = at_once(world.cloud.listeners(load_balancer))?.into_iter();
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

    async fn capacity(&self, load_balancer: &Arn) -> Result<u32> {
        self.read_of(load_balancer, |world| at_once(world.cloud.capacity(load_balancer)))
    }

    async fn certificates(&self, listener: &Arn) -> Result<BTreeSet<Arn>> {
        self.read_of(listener, |world| at_once(world.cloud.certificates(listener)))
    }

    async fn targets(&self, target_group: &Arn) -> Result<Targets> {
        self.read_of(target_group, |world| {
            at_once(world.cloud.targets(target_group)).map(|_| world.health(target_group))
        })
    }

    async fn security_groups(&self, select: SecurityGroupSelect<'_>) -> Result<Vec<SecurityGroup>> {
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
