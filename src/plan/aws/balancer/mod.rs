//! A Service's load balancer: finding it, creating it, and keeping its own fields as asked.

mod addresses;
mod admit;
mod groups;
mod limits;
mod locate;
mod named_groups;
mod subnets;
mod take;
mod zones;

use std::collections::BTreeSet;

use self::{groups::Front, locate::Located};
use super::{Held, Planned, Planner, holding::new_entry, signal, written_fields};
use crate::{
    model::{
        Change, Claim, Code, Edit, Entry, Facet, Field, Finding, Key, Kind, OnDelete, Ownership,
        Resource,
        aws::{
            AddressType, Arn, Balancer, BalancerState, Condition, Intent, Listener, NewBalancer,
            Switch, Write, default_balancer_attributes,
        },
        join,
        objects::Service,
        tags,
    },
    plan::{
        StepId, Verb, address_placeholder,
        merge::{self, Decision, Sides},
    },
};

/// The load balancer, as the ports need to know it.
pub struct Nlb {
    pub held: Held,
    /// As observed or, if it is new, as it is created.
    pub now: Balancer,
    /// As the plan leaves it.
    pub after: Balancer,
    pub front: Front,
    pub is_adopted_now: bool,
    /// What a listener that needs the new address type must run after.
    pub readdressed: Option<StepId>,
    /// Giving up IPv6, which has to wait until nothing uses it.
    to_ipv4: Vec<Decision<&'static str>>,
}

impl Nlb {
    fn new(held: Held, now: Balancer, front: Front, is_adopted_now: bool) -> Self {
        let after = Balancer { security_groups: front.groups.clone(), ..now.clone() };
        Self { held, now, after, front, is_adopted_now, readdressed: None, to_ipv4: Vec::new() }
    }

    /// Whether targets will see its traffic come from other groups or subnets.
    pub fn moves(&self) -> bool {
        self.now.security_groups != self.after.security_groups
            || (self.now.security_groups.is_empty() && self.now.zones != self.after.zones)
    }
}

impl<'a> Planner<'a> {
    pub(super) fn balancer(&mut self, service: &Service, intent: &Intent) -> Planned<Nlb> {
        self.check_named_limits(intent)?;
        let nlb = match self.locate(service, intent)? {
            Located::Found(balancer) => self.keep_balancer(service, intent, balancer)?,
            Located::Absent { name } => self.create_balancer(intent, name)?,
        };
        self.check_balancer_limits(&nlb)?;
        self.sync_groups(&nlb, intent);
        self.sync_elb_tags(&nlb.held, &intent.tags);
        self.sync_attributes(
            &nlb.held,
            &intent.attributes,
            &default_balancer_attributes(nlb.now.scheme),
        )?;
        self.sync_capacity(&nlb.held, intent.capacity);
        Ok(nlb)
    }

    pub(super) fn listeners(&self, nlb: &Nlb) -> &'a [Listener] {
        if nlb.held.is_new { &[] } else { self.seen.listeners(&nlb.now.arn) }
    }

    /// Whether foreign targets behind a part of it may be those of another cluster's lbctl.
    pub(super) fn may_be_shared(&self, nlb: &Nlb, part: &Arn) -> bool {
        self.seen.tags(part).contains_key(tags::CLUSTER) || self.has_other_cluster(&nlb.now)
    }

    fn keep_balancer(
        &mut self,
        service: &Service,
        intent: &Intent,
        now: &Balancer,
    ) -> Planned<Nlb> {
        let held = self.take_balancer(service, intent, now)?;
        if self.record.address.as_ref() != Some(&now.dns_name) {
            let step = self.draft.step(Verb::Record, &held.resource, "is at this address");
            step.after(held.ready).result(Edit::Address(Some(now.dns_name.clone()))).add();
        }
        let front = self.front(intent, &now.vpc, Some((&held, now)))?;
        let mut nlb = Nlb::new(held, now.clone(), front, self.record.balancer().is_none());
        self.sync_zones(&mut nlb, intent)?;
        self.check_addresses(&nlb, intent);
        self.check_alone_if_moving(&nlb, intent)?;
        Ok(nlb)
    }

    fn create_balancer(&mut self, intent: &Intent, name: String) -> Planned<Nlb> {
        let (key, resource) = (Key::balancer(), Resource::new(Kind::LoadBalancer, &name));
        self.draft.section.balancer = Some(resource.clone());
        let (scheme, address_type) = (intent.scheme.or_default(), intent.address_type.or_default());
        let (vpc, subnets) = self.first_subnets(intent, &resource)?;
        let zones = self.place(intent, &resource, &subnets, None)?;
        let front = self.front(intent, &vpc, None)?;
        let ownership = Ownership::Created(intent.on_delete.unwrap_or(OnDelete::Delete));
        let new = NewBalancer {
            name,
            scheme,
            address_type,
            zones,
            security_groups: front.groups.clone(),
            source_nat: intent.placement.source_nat == Some(Switch::On),
            tags: self.first_tags(&key, ownership, &intent.tags),
        };
        let member = |group| (Field::new(Facet::SecurityGroup, group), Claim::default());
        let mut entry = Entry { ownership, ..new_entry(&new.name) };
        entry.claims.extend(front.groups.iter().map(member));
        if address_type != intent.address_type.default {
            entry.claims.insert(
                Field::setting(zones::ADDRESS_TYPE),
                Claim::new(address_type.as_str(), None),
            );
        }
        let address = address_placeholder(&self.mark.holder, &key);
        let write = Write::CreateBalancer(Box::new(new.clone()));
        let held = self.create(
            key,
            resource,
            entry,
            write,
            written_fields::of_new_balancer(&new),
            |step| {
                let step =
                    step.changes(shown(&new)).awaits(front.groups.iter().flat_map(signal::made));
                step.result(Edit::Address(Some(address.clone())))
            },
        );
        let now = Balancer {
            arn: held.arn(),
            dns_name: address,
            scheme,
            vpc,
            state: BalancerState::Provisioning,
            address_type,
            zones: new.zones,
            security_groups: new.security_groups,
            private_link_rules: None,
            source_nat: new.source_nat,
        };
        Ok(Nlb::new(held, now, front, false))
    }

    /// Other users' rules name the old groups and subnets, and lbctl cannot change theirs.
    fn check_alone_if_moving(&self, nlb: &Nlb, intent: &Intent) -> Planned {
        if !nlb.moves() {
            return Ok(());
        }
        let is_ours = |listener: &Listener| {
            let is_held =
                self.entry(&Key::listener(listener.port)).is_some_and(|it| it.moved_to.is_none());
            let is_taken_up = nlb.is_adopted_now && intent.ports.contains_key(&listener.port);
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
        let merged = self.merge(held, |merge| merge.fields(Facet::Setting, field));
        let writes = self.draft.settle_after(held.ready, &held.resource, &held.key, merged);
        if !writes.is_empty() {
            let units = merge::outcome(&writes, &CAPACITY, observed);
            let step = self.draft.step(Verb::Update, &held.resource, merge::reason(&writes));
            let write = Write::SetCapacity { balancer: held.arn(), units };
            step.after(held.ready).writing(&held.key, &writes).act(write).add();
        }
    }

    /// What comes after the ports.
    pub(super) fn finish_balancer(&mut self, nlb: &Nlb, intent: &Intent) {
        let Held { resource, key, .. } = &nlb.held;
        if !nlb.to_ipv4.is_empty() {
            let write = Write::SetAddressType { balancer: nlb.held.arn(), to: AddressType::Ipv4 };
            let step = self.draft.end_with(Verb::Update, resource, &merge::reason(&nlb.to_ipv4));
            step.writing(key, &nlb.to_ipv4).disruptive(true).act(write).add();
        }
        match nlb.now.state {
            BalancerState::Provisioning => drop(self.await_active(&nlb.held, nlb.held.ready)),
            BalancerState::Failed => {
                let remedy = "AWS cannot mend it: destroy it and apply again, or adopt another";
                self.draft.find(Finding::blocker(
                    Code::Failed,
                    resource,
                    "AWS reports it as failed",
                    remedy,
                ));
            }
            BalancerState::Active | BalancerState::Impaired => {}
        }
        let is_foreign = |port: &u16| {
            !intent.ports.contains_key(port) && self.entry(&Key::listener(port)).is_none()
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
        let patience = self.provisioning();
        let step = self.draft.step(Verb::Wait, &held.resource, "until it is active");
        step.after(after)
            .patience(patience)
            .act(Condition::Active(held.arn()))
            .result(Edit::Seen(held.key.clone()))
            .add()
    }
}

fn shown(new: &NewBalancer) -> Vec<Change> {
    let setting = |name, value: String| Change::adding(Field::setting(name), value);
    let mut changes = vec![
        setting("scheme", new.scheme.to_string()),
        setting(zones::ADDRESS_TYPE, new.address_type.to_string()),
        setting(zones::SUBNETS, zones::describe(&new.zones)),
    ];
    let member = |group| Change::adding(Field::new(Facet::SecurityGroup, group), "");
    changes.extend(new.security_groups.iter().map(member));
    changes
}
