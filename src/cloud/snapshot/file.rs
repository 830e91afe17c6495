//! Reads and writes the snapshot file.

use std::path::Path;

use toml::de::{DeTable, DeValue};

use super::estate::{Estate, StoredBalancer, VERSION};
use crate::{
    cloud::recording::{self, SnapshotError},
    model::aws::{Arn, ArnKind, Protocol},
};

impl Estate {
    pub fn load(path: &Path) -> Result<Self, SnapshotError> {
        Self::parse(&recording::read(path)?, path)
    }

    /// `path` is only for messages.
    pub fn parse(text: &str, path: &Path) -> Result<Self, SnapshotError> {
        let mut estate = recording::decode(text, path, VERSION, |estate: &Self| estate.version)?;
        estate.complete();
        let invalid =
            |flaw: Flaw| SnapshotError::at(path, text, offset_of(text, &flaw.keys), flaw.message);
        estate.check().map_err(invalid)?;
        Ok(estate)
    }

    pub fn to_toml(&self) -> Result<String, SnapshotError> {
        Ok(toml::to_string(self)?)
    }

    pub fn save(&self, path: &Path) -> Result<(), SnapshotError> {
        recording::save(self, path)
    }

    /// Finds what no real account could hold.
    fn check(&self) -> Result<(), Flaw> {
        expect(self.version == VERSION, &["version"], || format!("the version must be {VERSION}"))?;
        let vpcs = (self.subnets.iter().map(|(id, subnet)| ("subnets", &**id, &subnet.vpc)))
            .chain(self.interfaces.iter().map(|(id, eni)| ("interfaces", &**id, &eni.vpc)))
            .chain(self.security_groups.iter().map(|(id, g)| ("security-groups", &**id, &g.vpc)))
            .chain(self.load_balancers.iter().map(|(id, b)| ("load-balancers", &**id, &b.vpc)))
            .chain(self.target_groups.iter().map(|(id, g)| ("target-groups", &**id, &g.vpc)));
        for (table, id, vpc) in vpcs {
            listed(self.vpcs.contains_key(vpc), &[table, id, "vpc"], "vpcs", vpc)?;
        }
        for (id, interface) in &self.interfaces {
            for group in &interface.groups {
                let known = self.security_groups.contains_key(group);
                listed(known, &["interfaces", id, "groups"], "security-groups", group)?;
            }
        }
        for (id, names) in &self.endpoint_services {
            for name in names {
                let known = self.load_balancers.contains_key(name);
                listed(known, &["endpoint-services", id], "load-balancers", name)?;
            }
        }
        for (name, group) in &self.target_groups {
            named(&group.arn, &[ArnKind::TargetGroup], name, &["target-groups", name, "arn"])?;
        }
        self.load_balancers.iter().try_for_each(|(name, stored)| self.check_balancer(name, stored))
    }

    fn check_balancer(&self, name: &str, balancer: &StoredBalancer) -> Result<(), Flaw> {
        let at = |key| ["load-balancers", name, key];
        let kinds = [ArnKind::NetworkBalancer, ArnKind::OtherBalancer];
        named(&balancer.arn, &kinds, name, &at("arn"))?;
        for group in &balancer.security_groups {
            let known = self.security_groups.contains_key(group);
            listed(known, &at("security-groups"), "security-groups", group)?;
        }
        for (zone_name, zone) in &balancer.zones {
            let keys = ["load-balancers", name, "zones", zone_name];
            let subnet = self.subnets.get(&zone.subnet);
            listed(subnet.is_some(), &keys, "subnets", &zone.subnet)?;
            expect(subnet.is_some_and(|subnet| subnet.zone == *zone_name), &keys, || {
                format!("{} is not in the zone {zone_name}", zone.subnet)
            })?;
            if let Some(allocation) = &zone.allocation {
                listed(self.addresses.contains_key(allocation), &keys, "addresses", allocation)?;
            }
        }
        for (port, listener) in &balancer.listeners {
            let port = port.to_string();
            let at = |key| ["load-balancers", name, "listeners", &port, key];
            named(&listener.arn, &[ArnKind::Listener], name, &at("arn"))?;
            expect(
                listener.tls.is_some() == (listener.protocol == Protocol::Tls),
                &at("tls"),
                || "a listener has `tls` if its protocol is TLS, and not otherwise".to_owned(),
            )?;
            for group in listener.forward.keys() {
                let known = self.target_groups.contains_key(group);
                listed(known, &at("forward"), "target-groups", group)?;
            }
        }
        Ok(())
    }
}

/// A mistake in a file, and the keys that lead to it.
struct Flaw {
    keys: Vec<String>,
    message: String,
}

fn expect(holds: bool, keys: &[&str], message: impl FnOnce() -> String) -> Result<(), Flaw> {
    if holds {
        return Ok(());
    }
    Err(Flaw { keys: keys.iter().map(|key| (*key).to_owned()).collect(), message: message() })
}

fn listed(known: bool, keys: &[&str], table: &str, id: &str) -> Result<(), Flaw> {
    expect(known, keys, || format!("{id} is not in the snapshot: add [{table}.{id}]"))
}

fn named(arn: &Arn, kinds: &[ArnKind], name: &str, keys: &[&str]) -> Result<(), Flaw> {
    let fits = arn.kind().is_some_and(|kind| kinds.contains(&kind)) && arn.name() == name;
    expect(fits, keys, || {
        format!("{arn} is not of this kind of resource or lacks the name {name}: mend or omit it")
    })
}

/// Where the last of these nested keys stands, or else the deepest that the file has.
fn offset_of(text: &str, keys: &[String]) -> usize {
    let Ok(root) = DeTable::parse(text) else { return 0 };
    let (mut table, mut offset) = (Some(root.get_ref()), 0);
    for key in keys {
        let entry = table.and_then(|table| table.iter().find(|(name, _)| name.get_ref() == key));
        let Some((name, value)) = entry else { break };
        offset = name.span().start;
        table = DeValue::as_table(value.get_ref());
    }
    offset
}
