//! Changes to an existing load balancer's subnets and address type.

use std::collections::BTreeMap;

use super::{Nlb, subnets::check_ipv6};
use crate::{
    aws::{
        model::{AddressType, Spec, Subnet, Switch, Write, Zone},
        plan::{Planned, Planner, signal, written_fields},
    },
    engine::{
        StepId, Verb, merge,
        merge::{Merge, Sides},
    },
    model::{Change, Code, Field, FieldKind, Finding, join},
};

pub const ADDRESS_TYPE: &str = "ip-address-type";
pub const SUBNETS: &str = "subnets";

type Zones = BTreeMap<String, Zone>;

pub fn describe(zones: &Zones) -> String {
    join(zones.values().map(|zone| {
        let address = zone.allocation.as_ref().map(ToString::to_string);
        match address.or(zone.private_ipv4.map(|address| address.to_string())) {
            Some(address) => format!("{} ({address})", zone.subnet),
            None => zone.subnet.to_string(),
        }
    }))
}

fn subnets_change(from: &Zones, to: &Zones) -> Change {
    Change::between(Field::setting(SUBNETS), describe(from), describe(to))
}

fn nat_change(to: Switch) -> Change {
    let from = if to == Switch::On { Switch::Off } else { Switch::On };
    Change::between(Field::setting("source-nat"), from, to)
}

/// The sets of zones to go through. New zones come first; then one zone at a time is left and,
/// for a swap, entered again. An Elastic IP enters a zone only after it has left its old one.
fn stages(now: &Zones, wanted: &Zones) -> Vec<Zones> {
    let enter = |zones: &mut Zones| {
        for (name, zone) in wanted {
            let is_free = zone.allocation.is_none()
                || zones.values().all(|it| it.allocation != zone.allocation);
            if is_free && !zones.contains_key(name) {
                zones.insert(name.clone(), zone.clone());
            }
        }
        zones.clone()
    };
    let mut zones = now.clone();
    let mut stages = vec![now.clone(), enter(&mut zones)];
    for name in now.keys().filter(|name| wanted.get(*name) != now.get(*name)) {
        zones.remove(name);
        stages.extend([zones.clone(), enter(&mut zones)]);
    }
    stages.dedup();
    stages
}

impl Planner<'_> {
    pub(super) fn sync_zones(&mut self, nlb: &mut Nlb, spec: &Spec) -> Planned {
        let wanted = self.wanted_zones(nlb, spec)?;
        let nat = spec.placement.source_nat.filter(|it| (*it == Switch::On) != nlb.now.source_nat);
        if !nlb.held.entry.ownership.is_owned() {
            let address_type = spec.address_type.stated.filter(|it| *it != nlb.now.address_type);
            let changes = [
                (wanted != nlb.now.zones).then(|| subnets_change(&nlb.now.zones, &wanted)),
                address_type.map(|to| {
                    Change::between(Field::setting(ADDRESS_TYPE), nlb.now.address_type, to)
                }),
                nat.map(nat_change),
            ];
            changes.into_iter().flatten().for_each(|change| self.leave_to_owner(nlb, change));
            return Ok(());
        }
        if self.adoption.is_some() {
            return Ok(());
        }
        let moved = self.move_zones(nlb, &wanted)?;
        nlb.after.zones = wanted;
        self.sync_address_type(nlb, spec, moved)?;
        if let Some(nat) = nat {
            nlb.after.source_nat = nat == Switch::On;
            let zones = nlb.after.zones.clone();
            let write =
                Write::SetSubnets { load_balancer: nlb.held.arn(), zones, source_nat: Some(nat) };
            let step =
                self.draft.step(Verb::Update, &nlb.held.resource, "the Service asks for a change");
            let step = step
                .after(nlb.held.ready)
                .after(moved)
                .after(nlb.readdressed)
                .changes([nat_change(nat)]);
            nlb.readdressed = Some(step.disruptive(nat == Switch::Off).act(write).add());
        }
        Ok(())
    }

    /// Where a load balancer stands matters to all its users, so not even force changes it.
    fn leave_to_owner(&mut self, nlb: &Nlb, change: Change) {
        let message =
            format!("its {} differs from the Service, and is its owner's to change", change.field);
        let remedy = "make the Service and the load balancer agree, or adopt it with --owned";
        self.draft.find(
            Finding::warning(Code::Conflict, &nlb.held.resource, message, remedy).about(change),
        );
    }

    /// Without stated subnets it keeps those it has. A subnet that stays keeps its addresses.
    fn wanted_zones(&self, nlb: &Nlb, spec: &Spec) -> Planned<Zones> {
        let (now, of) = (&nlb.now, &nlb.held.resource);
        let has = |name: &String| now.zones.values().any(|zone| *zone.subnet == **name);
        let stated = &spec.placement.subnets;
        if stated.is_empty() || (stated.len() == now.zones.len() && stated.iter().all(has)) {
            return Ok(now.zones.clone());
        }
        let subnets = self.stated_subnets(spec, &now.vpc, of)?;
        let mut zones = match nlb.held.entry.ownership.is_owned() {
            true => self.place(spec, of, &subnets, Some(now))?,
            false => subnets.iter().map(|it| (it.zone.clone(), Zone::new(it.id.clone()))).collect(),
        };
        for (name, zone) in &mut zones {
            if let Some(kept) = now.zones.get(name).filter(|kept| kept.subnet == zone.subnet) {
                zone.clone_from(kept);
            }
        }
        Ok(zones)
    }

    fn move_zones(&mut self, nlb: &Nlb, wanted: &Zones) -> Planned<Option<StepId>> {
        let stages = stages(&nlb.now.zones, wanted);
        check_stages(nlb, wanted, &stages)?;
        let (owner, timeout) = (self.mark.owner.clone(), self.provisioning());
        let mut last = None;
        for (from, to) in stages.iter().zip(&stages[1..]) {
            let left = from.keys().find(|name| !to.contains_key(*name));
            let reason = left.map_or("enters new subnets".to_owned(), |zone| {
                format!("leaves its subnet in {zone}")
            });
            let write = Write::SetSubnets {
                load_balancer: nlb.held.arn(),
                zones: to.clone(),
                source_nat: None,
            };
            let step = self
                .draft
                .step(Verb::Update, &nlb.held.resource, reason)
                .after(nlb.held.ready)
                .after(last);
            let step = step
                .changes([subnets_change(from, to)])
                .implying(written_fields::changes(
                    &written_fields::of_zones(from),
                    written_fields::of_zones(to),
                ))
                .disruptive(left.is_some())
                .timeout(timeout);
            let set =
                step.awaits(signal::paths(&owner)).emits(signal::moved(&owner)).act(write).add();
            last = Some(self.await_active(&nlb.held, Some(set)));
        }
        Ok(last)
    }

    fn sync_address_type(&mut self, nlb: &mut Nlb, spec: &Spec, after: Option<StepId>) -> Planned {
        let (held, wish) = (&nlb.held, spec.address_type);
        let field = [(
            ADDRESS_TYPE,
            Sides::new(wish.stated, nlb.now.address_type).or_back_to(wish.default),
        )];
        let merged = Merge::new(&held.entry).fields(FieldKind::Setting, field);
        let writes = self.draft.settle_after(held.ready, &held.resource, &held.key, merged);
        nlb.after.address_type = merge::outcome(&writes, &ADDRESS_TYPE, nlb.now.address_type);
        if writes.is_empty() || nlb.after.address_type == AddressType::Ipv4 {
            nlb.to_ipv4 = writes;
            return Ok(());
        }
        let is_used = |it: &&Subnet| nlb.after.is_in_subnet(it);
        check_ipv6(&Vec::from_iter(self.seen.subnets().iter().filter(is_used)), &held.resource)?;
        let write = Write::SetAddressType { load_balancer: held.arn(), to: AddressType::Dualstack };
        let step = self.draft.step(Verb::Update, &held.resource, merge::reason(&writes));
        let step = step.after(held.ready).after(after).writing(&held.key, &writes);
        nlb.readdressed = Some(step.act(write).add());
        Ok(())
    }
}

/// A load balancer never gives up an Elastic IP, or its last zone.
fn check_stages(nlb: &Nlb, wanted: &Zones, stages: &[Zones]) -> Planned {
    let stays = |zone: &Zone| wanted.values().any(|it| it.allocation == zone.allocation);
    let lost = nlb
        .now
        .zones
        .values()
        .filter(|zone| !stays(zone))
        .find_map(|zone| zone.allocation.as_ref());
    let (message, remedy) = match lost {
        Some(eip) => (
            format!("the change would give up its Elastic IP {eip}"),
            "list that in aws-load-balancer-eip-allocations, or take the subnet off yourself",
        ),
        None if stages.iter().any(Zones::is_empty) => (
            "it would have to leave its only subnet before it enters the next".to_owned(),
            "add a subnet in a second zone first",
        ),
        None if stages.last() != Some(wanted) => (
            "a subnet that stays keeps its Elastic IP, and the list gives that to another"
                .to_owned(),
            "order aws-load-balancer-eip-allocations so that each subnet keeps its own",
        ),
        None => return Ok(()),
    };
    let blocker = Finding::blocker(Code::Subnets, &nlb.held.resource, message, remedy);
    Err(blocker.about(subnets_change(&nlb.now.zones, wanted)).into())
}
