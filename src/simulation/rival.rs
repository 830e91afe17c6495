//! Someone else with a hand in the account. What they write, no Service ever asks for.

use super::{
    history::Meddling,
    network::{ESTATE, NODES, Who, node_group},
    world::{World, at_once},
};
use crate::{
    cloud::{Cloud, Written, snapshot::estate::StoredBalancer},
    model::{
        Tags,
        aws::{
            Arn, DELETION_PROTECTION, GroupId, GroupShape, ListenerSettings, Protocol,
            Registration, Rules, Taggable, Target, TargetType, Write,
        },
    },
};

/// The rival's own group, whose rules may name any other.
const LEGACY: &str = "sg-legacy";

impl World {
    /// What AWS refuses the rival does not happen.
    pub fn meddle(&mut self, who: Who, meddling: Meddling) {
        let Some(balancer) = self.balancer_of(who).cloned() else { return };
        for write in self.writes_of(who, meddling, &balancer).unwrap_or_default() {
            let _ = at_once(self.cloud.write(&write));
        }
        self.catch_up();
    }

    /// Takes back all that would keep a load balancer or a group from being deleted, except for
    /// listeners and targets.
    pub fn withdraw_holds(&mut self) {
        let protected = |it: &StoredBalancer| it.attributes.contains_key(DELETION_PROTECTION);
        if self.estate.endpoint_services.is_empty()
            && self.estate.security_groups[LEGACY].ingress.is_empty()
            && !self.estate.load_balancers.values().any(protected)
        {
            return;
        }
        self.cloud.edit(|estate| {
            estate.endpoint_services.clear();
            estate.security_groups.get_mut(LEGACY).unwrap().ingress.clear();
            for balancer in estate.load_balancers.values_mut() {
                balancer.attributes.remove(DELETION_PROTECTION);
            }
        });
        self.catch_up();
    }

    fn writes_of(
        &self,
        who: Who,
        meddling: Meddling,
        balancer: &StoredBalancer,
    ) -> Option<Vec<Write>> {
        let arn = balancer.arn.clone();
        let group = |port| {
            let forward = &balancer.listeners.get(&port)?.forward;
            Some(&self.estate.target_groups[forward.keys().next()?])
        };
        Some(vec![match meddling {
            Meddling::Tag(key) => {
                Write::AddTags { to: Taggable::Elb(arn), tags: pair(key, "rival") }
            }
            Meddling::ResetTags => {
                let original = &ESTATE.load_balancers.get(arn.name())?.tags;
                let keys = balancer.tags.keys().filter(|key| !original.contains_key(*key));
                Write::RemoveTags { from: Taggable::Elb(arn), keys: keys.cloned().collect() }
            }
            Meddling::BalancerAttribute => {
                set(&arn, "dns_record.client_routing_policy", "partial_availability_zone_affinity")
            }
            Meddling::GroupAttribute(port) => {
                set(&group(port)?.arn, "deregistration_delay.timeout_seconds", "45")
            }
            Meddling::Protect => set(&arn, DELETION_PROTECTION, "true"),
            Meddling::AddEndpointService => {
                let name = arn.name().to_owned();
                let service = (format!("vpce-svc-{name}"), [name].into());
                self.cloud.edit(|estate| estate.endpoint_services.extend([service]));
                return None;
            }
            Meddling::AddListener(port) => return self.new_listener(balancer, port),
            Meddling::DeleteListener(port) => {
                Write::Delete(balancer.listeners.get(&port)?.arn.clone())
            }
            Meddling::Register(port) => {
                let group = group(port)?;
                let by_address = group.target_type == TargetType::Ip;
                register(&group.arn, if by_address { "10.0.9.9:7000" } else { "i-legacy:7000" })
            }
            Meddling::DeregisterAll(port) => {
                let group = group(port)?;
                let targets = group.targets.iter().cloned().map(registration).collect();
                Write::Deregister { group: group.arn.clone(), targets }
            }
            Meddling::AddFrontRule => {
                authorize(balancer.security_groups.first()?, "tcp 80 172.16.0.0/12")
            }
            Meddling::AddNodeRule => {
                authorize(&node_group(who.cluster, 0), "tcp 8080 172.16.0.0/12")
            }
            Meddling::ResetNodeRules => {
                return Some(
                    [0, NODES - 1].map(|node| self.reset(node_group(who.cluster, node))).into(),
                );
            }
            Meddling::HoldGroups => {
                let hold = |group| authorize(&LEGACY.into(), &format!("tcp 7000 {group}"));
                return Some(balancer.security_groups.iter().map(hold).collect());
            }
        }])
    }

    fn new_listener(&self, balancer: &StoredBalancer, port: u16) -> Option<Vec<Write>> {
        let model = &ESTATE.target_groups["edge-mail"];
        let create = Write::CreateTargetGroup {
            name: format!("rival-{}", self.estate.target_groups.len()),
            shape: GroupShape { port: 7000, ..model.shape() },
            health: model.health.clone(),
            tags: Tags::new(),
        };
        let Ok(Written::Arn(group)) = at_once(self.cloud.write(&create)) else { return None };
        let forward = [(group.clone(), 1)].into();
        let settings =
            ListenerSettings { protocol: Protocol::Tcp, forward, sticky: false, tls: None };
        let balancer = balancer.arn.clone();
        let listen = Write::CreateListener { balancer, port, settings, tags: Tags::new() };
        Some(vec![register(&group, "10.0.9.9:7000"), listen])
    }

    fn reset(&self, group: GroupId) -> Write {
        let mut rules = self.estate.security_groups[&group].ingress.clone();
        rules.retain(|rule, _| !ESTATE.security_groups[&group].ingress.contains_key(rule));
        Write::Revoke { group, rules, relying_on: Rules::new() }
    }
}

fn pair(key: &str, value: &str) -> Tags {
    [(key.to_owned(), value.to_owned())].into()
}

fn set(of: &Arn, key: &str, value: &str) -> Write {
    Write::SetAttributes { of: of.clone(), attributes: pair(key, value) }
}

fn registration(target: Target) -> Registration {
    Registration { target, outside_vpc: false, quic_server_id: None }
}

fn register(group: &Arn, target: &str) -> Write {
    Write::Register { group: group.clone(), targets: vec![registration(target.parse().unwrap())] }
}

fn authorize(group: &GroupId, rule: &str) -> Write {
    let rules = [(rule.parse().unwrap(), "the rival".to_owned())].into();
    Write::Authorize { group: group.clone(), rules }
}
