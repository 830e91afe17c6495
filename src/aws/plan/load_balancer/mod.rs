//! A Service's load balancer: finding it, creating it, and keeping its own fields as asked.

mod addresses;
mod admit;
mod limits;
mod locate;
mod named_groups;
mod security_groups;
mod subnets;
mod take;
mod zones;

use std::collections::BTreeSet;

use self::{locate::Located, security_groups::Front};
use super::{Held, Planned, Planner, holding::new_entry, signal, written_fields};
use crate::{
    aws::model::{
        AddressType, Arn, Condition, Listener, LoadBalancer, LoadBalancerState, NewLoadBalancer,
        Spec, Switch, Write, default_load_balancer_attributes,
    },
    engine::{
        StepId, Verb, address_placeholder, merge,
        merge::{Decision, Sides},
    },
    k8s::objects::Service,
    ledger::{Claim, Edit, Entry, OnDelete, Ownership},
    model::{Change, Code, Field, FieldKind, Finding, Key, Kind, Resource, join, tags},
};

/// The load balancer, as the ports need to know it.
pub struct Nlb {
    pub held: Held,
    /// As observed or, if it is new, as it is created.
    pub now: LoadBalancer,
    /// As the plan leaves it.
    pub after: LoadBalancer,
    pub front: Front,
    pub is_adopted_now: bool,
    /// What a listener that needs the new address type must run after.
    pub readdressed: Option<StepId>,
    /// Giving up IPv6, which has to wait until nothing uses it.
    to_ipv4: Vec<Decision<&'static str>>,
}

impl Nlb {
    fn new(held: Held, now: LoadBalancer, front: Front, is_adopted_now: bool) -> Self {
        let after = LoadBalancer { security_groups: front.security_groups.clone(), ..now.clone() };
        Self { held, now, after, front, is_adopted_now, readdressed: None, to_ipv4: Vec::new() }
    }

    /// Whether targets will see its traffic come from other groups or subnets.
    pub fn moves(&self) -> bool {
        self.now.security_groups != self.after.security_groups
            || (self.now.security_groups.is_empty() && self.now.zones != self.after.zones)
    }
}

impl<'a> Planner<'a> {
    pub(super) fn load_balancer(&mut self, service: &Service, spec: &Spec) -> Planned<Nlb> {
        self.check_named_limits(spec)?;
        let nlb = match self.locate(service, spec)? {
            Located::Found(load_balancer) => {
                self.keep_load_balancer(service, spec, load_balancer)?
            }
            Located::Absent { name } => self.create_load_balancer(spec, name)?,
        };
        self.check_load_balancer_limits(&nlb)?;
        self.sync_groups(&nlb, spec);
        self.sync_elb_tags(&nlb.held, &spec.tags);
        self.sync_attributes(
            &nlb.held,
            &spec.attributes,
            &default_load_balancer_attributes(nlb.now.scheme),
        )?;
        self.sync_capacity(&nlb.held, spec.capacity);
        Ok(nlb)
    }

    pub(super) fn listeners(&self, nlb: &Nlb) -> &'a [Listener] {
        if nlb.held.is_new { &[] } else { self.seen.listeners(&nlb.now.arn) }
    }

    /// Whether foreign targets behind a part of it may be those of another cluster's lbctl.
    pub(super) fn may_be_shared(&self, nlb: &Nlb, part: &Arn) -> bool {
        self.seen.tags(part).contains_key(tags::CLUSTER) || self.has_other_cluster(&nlb.now)
    }

    fn keep_load_balancer(
        &mut self,
        service: &Service,
        spec: &Spec,
        now: &LoadBalancer,
    ) -> Planned<Nlb> {
        let held = self.take_load_balancer(service, spec, now)?;
        if self.record.address.as_ref() != Some(&now.dns_name) {
            let step = self.draft.step(Verb::Record, &held.resource, "is at this address");
            step.after(held.ready).result(Edit::Address(Some(now.dns_name.clone()))).add();
        }
        let front = self.front(spec, &now.vpc, Some((&held, now)))?;
        let mut nlb = Nlb::new(held, now.clone(), front, self.record.load_balancer().is_none());
        self.sync_zones(&mut nlb, spec)?;
        self.check_addresses(&nlb, spec);
        self.check_alone_if_moving(&nlb, spec)?;
        Ok(nlb)
    }

    fn create_load_balancer(&mut self, spec: &Spec, name: String) -> Planned<Nlb> {
        let (key, resource) = (Key::load_balancer(), Resource::new(Kind::LoadBalancer, &name));
        self.draft.section.load_balancer = Some(resource.clone());
        let (scheme, address_type) = (spec.scheme.or_default(), spec.address_type.or_default());
        let (vpc, subnets) = self.first_subnets(spec, &resource)?;
        let zones = self.place(spec, &resource, &subnets, None)?;
        let front = self.front(spec, &vpc, None)?;
        let ownership = Ownership::Created(spec.on_delete.unwrap_or(OnDelete::Delete));
        let new = NewLoadBalancer {
            name,
            scheme,
            address_type,
            zones,
            security_groups: front.security_groups.clone(),
            source_nat: spec.placement.source_nat == Some(Switch::On),
            tags: self.first_tags(&key, ownership, &spec.tags),
        };
        let member = |security_group| {
            (Field::new(FieldKind::SecurityGroup, security_group), Claim::default())
        };
        let mut entry = Entry { ownership, ..new_entry(&new.name) };
        entry.claims.extend(front.security_groups.iter().map(member));
        if address_type != spec.address_type.default {
            entry.claims.insert(
                Field::setting(zones::ADDRESS_TYPE),
                Claim::new(address_type.into_str(), None),
            );
        }
        let address = address_placeholder(&self.mark.owner, &key);
        let write = Write::CreateLoadBalancer(Box::new(new.clone()));
        let held = self.create(
            key,
            resource,
            entry,
            write,
            written_fields::of_new_load_balancer(&new),
            |step| {
                let step = step
                    .changes(shown(&new))
                    .awaits(front.security_groups.iter().flat_map(signal::made));
                step.result(Edit::Address(Some(address.clone())))
            },
        );
        let now = LoadBalancer {
            arn: held.arn(),
            dns_name: address,
            scheme,
            vpc,
            state: LoadBalancerState::Provisioning,
            address_type,
            zones: new.zones,
            security_groups: new.security_groups,
            private_link_rules: None,
            source_nat: new.source_nat,
        };
        Ok(Nlb::new(held, now, front, false))
    }

    /// Other users' rules name the old groups and subnets, and lbctl cannot change theirs.
    fn check_alone_if_moving(&self, nlb: &Nlb, spec: &Spec) -> Planned {
        if !nlb.moves() {
            return Ok(());
        }
        let is_ours = |listener: &Listener| {
            let is_held =
                self.entry(&Key::listener(listener.port)).is_some_and(|it| it.moved_to.is_none());
            let is_taken_up = nlb.is_adopted_now && spec.ports.contains_key(&listener.port);
            is_taken_up || (is_held && !self.serves_others(listener))
        };
        let others: Vec<_> =
            self.listeners(nlb).iter().filter(|it| !is_ours(it)).map(|it| it.port).collect();
        if others.is_empty() {
            return Ok(());
        }
        let message = format!(
            "other security groups or subnets could cut off those who use it on {}",
            join(others)
        );
        let remedy = "undo the edit, or make the change yourself once their targets admit it";
        Err(Finding::blocker(Code::InUse, &nlb.held.resource, message, remedy).into())
    }

    pub(super) fn sync_capacity(&mut self, held: &Held, units: Option<u32>) {
        const CAPACITY: &str = "capacity";
        if units.is_none() && !held.entry.claims.contains_key(&Field::setting(CAPACITY)) {
            return;
        }
        let observed = if held.is_new { 0 } else { self.seen.capacity(&held.arn()) };
        let field = [(CAPACITY, Sides::new(units, observed).or_back_to(0))];
        let merged = self.merge(held, |merge| merge.fields(FieldKind::Setting, field));
        let writes = self.draft.settle_after(held.ready, &held.resource, &held.key, merged);
        if !writes.is_empty() {
            let units = merge::outcome(&writes, &CAPACITY, observed);
            let step = self.draft.step(Verb::Update, &held.resource, merge::reason(&writes));
            let write = Write::SetCapacity { load_balancer: held.arn(), units };
            step.after(held.ready).writing(&held.key, &writes).act(write).add();
        }
    }

    /// What comes after the ports.
    pub(super) fn finish_load_balancer(&mut self, nlb: &Nlb, spec: &Spec) {
        let Held { resource, key, .. } = &nlb.held;
        if !nlb.to_ipv4.is_empty() {
            let write =
                Write::SetAddressType { load_balancer: nlb.held.arn(), to: AddressType::Ipv4 };
            let step = self.draft.end_with(Verb::Update, resource, &merge::reason(&nlb.to_ipv4));
            step.writing(key, &nlb.to_ipv4).disruptive(true).act(write).add();
        }
        match nlb.now.state {
            LoadBalancerState::Provisioning => drop(self.await_active(&nlb.held, nlb.held.ready)),
            LoadBalancerState::Failed => {
                let remedy = "AWS cannot mend it: destroy it and apply again, or adopt another";
                self.draft.find(Finding::blocker(
                    Code::Failed,
                    resource,
                    "AWS reports it as failed",
                    remedy,
                ));
            }
            LoadBalancerState::Active | LoadBalancerState::Impaired => {}
        }
        let is_foreign = |port: &u16| {
            !spec.ports.contains_key(port) && self.entry(&Key::listener(port)).is_none()
        };
        let foreign: BTreeSet<u16> =
            self.listeners(nlb).iter().map(|it| it.port).filter(is_foreign).collect();
        if !foreign.is_empty() {
            let message =
                format!("its listeners on {} are not this Service's, and stay", join(foreign));
            self.draft.find(Finding::note(Code::ForeignMembers, resource, message));
        }
    }

    fn await_active(&mut self, held: &Held, after: Option<StepId>) -> StepId {
        let timeout = self.provisioning();
        let step = self.draft.step(Verb::Wait, &held.resource, "until it is active");
        step.after(after)
            .timeout(timeout)
            .act(Condition::Active(held.arn()))
            .result(Edit::Seen(held.key.clone()))
            .add()
    }
}

fn shown(new: &NewLoadBalancer) -> Vec<Change> {
    let setting = |name, value: String| Change::adding(Field::setting(name), value);
    let mut changes = vec![
        setting("scheme", new.scheme.to_string()),
        setting(zones::ADDRESS_TYPE, new.address_type.to_string()),
        setting(zones::SUBNETS, zones::describe(&new.zones)),
    ];
    let member =
        |security_group| Change::adding(Field::new(FieldKind::SecurityGroup, security_group), "");
    changes.extend(new.security_groups.iter().map(member));
    changes
}
