//! Which subnets a load balancer stands in, and why.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    aws::{
        model::{AddressType, Dialect, Scheme, Spec, Subnet, VpcId},
        plan::{Halt, Planned, Planner},
        spec,
    },
    model::{Code, Finding, Resource, join, tags},
};

/// What AWS wants free in a subnet before it puts a load balancer there.
const FREE_ADDRESSES: u32 = 8;

fn role_tag(scheme: Scheme) -> &'static str {
    match scheme {
        Scheme::InternetFacing => "kubernetes.io/role/elb",
        Scheme::Internal => "kubernetes.io/role/internal-elb",
    }
}

fn has_role(subnet: &Subnet, scheme: Scheme) -> bool {
    subnet.tags.get(role_tag(scheme)).is_some_and(|value| value == "1" || value.is_empty())
}

fn refuse(of: &Resource, message: String, remedy: impl Into<String>) -> Halt {
    Finding::blocker(Code::Subnets, of, message, remedy).into()
}

pub fn check_ipv6(subnets: &[&Subnet], of: &Resource) -> Planned {
    let Some(subnet) = subnets.iter().find(|it| it.ipv6_cidr.is_none()) else { return Ok(()) };
    let message = format!("dualstack needs IPv6 in every subnet, and {} has none", subnet.id);
    Err(refuse(of, message, "give the subnet an IPv6 range, or do without dualstack"))
}

impl<'a> Planner<'a> {
    /// For a new load balancer, in the order in which addresses pair with them.
    pub(super) fn first_subnets(
        &mut self,
        spec: &Spec,
        of: &Resource,
    ) -> Planned<(VpcId, Vec<&'a Subnet>)> {
        let vpc = self.cluster_vpc(spec, of)?;
        let subnets = match spec.placement.subnets[..] {
            [] => self.discover_subnets(spec, &vpc, of)?,
            _ => self.stated_subnets(spec, &vpc, of)?,
        };
        let kinds: BTreeSet<_> = subnets.iter().map(|subnet| subnet.zone_kind).collect();
        if kinds.len() > 1 {
            let message = format!("its subnets would mix kinds of zone: {}", join(kinds));
            return Err(refuse(
                of,
                message,
                "name subnets of one kind in aws-load-balancer-subnets",
            ));
        }
        Ok((vpc, subnets))
    }

    /// The configured one, or that of the named subnets, the nodes or the cluster's subnets.
    fn cluster_vpc(&self, spec: &Spec, of: &Resource) -> Planned<VpcId> {
        let subnets = self.seen.subnets();
        self.seen.require_complete()?;
        let named =
            subnets.iter().find(|subnet| spec.placement.subnets.iter().any(|it| *it == *subnet.id));
        if let Some(vpc) = self.config.vpc.as_ref().or(named.map(|subnet| &subnet.vpc)) {
            return Ok(vpc.clone());
        }
        let instance = self.request.objects.nodes.values().find_map(spec::instance);
        let interface = instance.and_then(|instance| self.seen.interfaces_of(&instance).first());
        self.seen.require_complete()?;
        let all: BTreeSet<_> = subnets.iter().map(|subnet| &subnet.vpc).collect();
        let tagged =
            subnets.iter().filter(|it| self.has_cluster_tag(&it.tags)).map(|it| &it.vpc).collect();
        let only = [tagged, all].into_iter().find(|it: &BTreeSet<_>| it.len() == 1);
        let vpc = interface.map(|it| &it.vpc).or(only.and_then(|it| it.first().copied()));
        vpc.cloned().ok_or_else(|| {
            let message =
                "neither nodes nor subnet tags tell which VPC is the cluster's".to_owned();
            refuse(of, message, "pass --vpc, or set vpc in lbctl.toml")
        })
    }

    pub(super) fn stated_subnets(
        &self,
        spec: &Spec,
        vpc: &VpcId,
        of: &Resource,
    ) -> Planned<Vec<&'a Subnet>> {
        let all = self.seen.subnets();
        self.seen.require_complete()?;
        let remedy = "correct aws-load-balancer-subnets";
        let mut chosen: Vec<&Subnet> = Vec::new();
        for name in &spec.placement.subnets {
            let is_it = |it: &&Subnet| *it.id == **name || it.tags.get("Name") == Some(name);
            let found: Vec<_> = all.iter().filter(is_it).filter(|it| it.vpc == *vpc).collect();
            let subnet = match found[..] {
                [only] => only,
                [] => return Err(refuse(of, format!("{vpc} has no subnet {name}"), remedy)),
                _ => {
                    let ids = join(found.iter().map(|subnet| &subnet.id));
                    return Err(refuse(
                        of,
                        format!("several subnets are named {name}: {ids}"),
                        remedy,
                    ));
                }
            };
            if let Some(other) = chosen.iter().find(|other| other.zone == subnet.zone) {
                let message = format!("{} and {} are both in {}", other.id, subnet.id, subnet.zone);
                return Err(refuse(of, message, "name one subnet for each zone"));
            }
            chosen.push(subnet);
        }
        Ok(chosen)
    }

    fn discover_subnets(
        &mut self,
        spec: &Spec,
        vpc: &VpcId,
        of: &Resource,
    ) -> Planned<Vec<&'a Subnet>> {
        let scheme = spec.scheme.or_default();
        let mut all: Vec<&Subnet> =
            self.seen.subnets().iter().filter(|it| it.vpc == *vpc).collect();
        let is_asked_for =
            |it: &Subnet| spec.placement.load_balancer_ip.is_some_and(|ip| it.holds(ip));
        all.sort_by_key(|it| {
            (!is_asked_for(it), !has_role(it, scheme), !self.has_cluster_tag(&it.tags), &it.id)
        });
        let by_role = spec.dialect == Dialect::Lbc && all.iter().any(|it| has_role(it, scheme));

        let (mut chosen, mut passed) = (BTreeMap::<&str, &Subnet>::new(), Vec::new());
        for subnet in all {
            let objection = self.objection(subnet, spec, by_role && !is_asked_for(subnet));
            let second =
                || Some(format!("{} comes first in its zone", chosen.get(&*subnet.zone)?.id));
            match objection.or_else(second) {
                Some(why) => passed.push(format!("{} ({why})", subnet.id)),
                None => drop(chosen.insert(&subnet.zone, subnet)),
            }
        }
        self.seen.require_complete()?;
        let passed = if passed.is_empty() {
            String::new()
        } else {
            format!("; passed over {}", join(passed))
        };
        if chosen.is_empty() {
            let remedy = format!(
                "tag a subnet {}=1, or name one in aws-load-balancer-subnets",
                role_tag(scheme)
            );
            return Err(refuse(of, format!("no subnet of {vpc} will do{passed}"), remedy));
        }
        let mut chosen: Vec<&Subnet> = chosen.into_values().collect();
        if spec.dialect == Dialect::Lbc {
            chosen.sort_by_key(|subnet| &subnet.id);
        }
        let how = if by_role {
            format!("the tag {}", role_tag(scheme))
        } else {
            "routes and tags".to_owned()
        };
        let message = format!("chose {} by {how}{passed}", join(chosen.iter().map(|it| &it.id)));
        self.draft.find(Finding::note(Code::Subnets, of, message));
        Ok(chosen)
    }

    /// Why discovery cannot use a subnet, if it cannot.
    fn objection(&self, subnet: &Subnet, spec: &Spec, by_role: bool) -> Option<String> {
        let scheme = spec.scheme.or_default();
        let public = scheme == Scheme::InternetFacing;
        let for_some =
            subnet.tags.keys().any(|key| key.starts_with(tags::KUBERNETES_CLUSTER_PREFIX));
        let by_route = !by_role && (public || spec.dialect == Dialect::Lbc);
        Some(if by_role && !has_role(subnet, scheme) {
            "no role tag".to_owned()
        } else if by_route && self.seen.is_public(subnet) != public {
            format!("{} route to an internet gateway", if public { "no" } else { "has a" })
        } else if for_some && !self.has_cluster_tag(&subnet.tags) {
            "tagged only for other clusters".to_owned()
        } else if subnet.free_addresses < FREE_ADDRESSES {
            format!("{} free addresses, of {FREE_ADDRESSES} needed", subnet.free_addresses)
        } else if spec.address_type.or_default() == AddressType::Dualstack
            && subnet.ipv6_cidr.is_none()
        {
            "no IPv6".to_owned()
        } else {
            return None;
        })
    }
}
