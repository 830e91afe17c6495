//! Simulates another tool that writes to the account. No Service ever asks for what that tool
//! writes.

use super::{
    history::OutsideChange,
    network::{INVENTORY, NODES, ServiceRef, node_security_group},
    world::{World, expect_ready},
};
use crate::{
    aws::{
        api::{AwsApi, Written, snapshot::inventory::StoredLoadBalancer},
        model::{
            Arn, DELETION_PROTECTION, ListenerSettings, Protocol, Registration, Rules,
            SecurityGroupId, Taggable, Target, TargetGroupShape, TargetType, Write,
        },
    },
    model::Tags,
};

/// This is the other tool's own security group. Its rules may name any other security group.
const LEGACY: &str = "sg-legacy";

impl World {
    /// Makes the other tool's change. A write that AWS refuses is skipped.
    pub fn change_outside(&mut self, service_ref: ServiceRef, outside_change: OutsideChange) {
        let Some(load_balancer) = self.load_balancer_of(service_ref).cloned() else { return };
        for write in self.writes_of(service_ref, outside_change, &load_balancer).unwrap_or_default()
        {
            let _ = expect_ready(self.cloud.write(&write));
        }
        self.refresh_inventory();
    }

    /// Removes everything that would keep a load balancer or a security group from being deleted,
    /// except for listeners and targets.
    pub fn remove_deletion_obstacles(&mut self) {
        let protected = |load_balancer: &StoredLoadBalancer| {
            load_balancer.attributes.contains_key(DELETION_PROTECTION)
        };
        if self.inventory.endpoint_services.is_empty()
            && self.inventory.security_groups[LEGACY].ingress.is_empty()
            && !self.inventory.load_balancers.values().any(protected)
        {
            return;
        }
        self.cloud.edit(|inventory| {
            inventory.endpoint_services.clear();
            inventory.security_groups.get_mut(LEGACY).unwrap().ingress.clear();
            for load_balancer in inventory.load_balancers.values_mut() {
                load_balancer.attributes.remove(DELETION_PROTECTION);
            }
        });
        self.refresh_inventory();
    }

    fn writes_of(
        &self,
        service_ref: ServiceRef,
        outside_change: OutsideChange,
        load_balancer: &StoredLoadBalancer,
    ) -> Option<Vec<Write>> {
        let arn = load_balancer.arn.clone();
        let target_group = |port| {
            let forward = &load_balancer.listeners.get(&port)?.forward;
            Some(&self.inventory.target_groups[forward.keys().next()?])
        };
        Some(vec![match outside_change {
            OutsideChange::Tag(key) => {
                Write::AddTags { to: Taggable::Elb(arn), tags: pair(key, "rival") }
            }
            OutsideChange::ResetTags => {
                let original = &INVENTORY.load_balancers.get(arn.name())?.tags;
                let keys = load_balancer.tags.keys().filter(|key| !original.contains_key(*key));
                Write::RemoveTags { from: Taggable::Elb(arn), keys: keys.cloned().collect() }
            }
            OutsideChange::LoadBalancerAttribute => {
                set(&arn, "dns_record.client_routing_policy", "partial_availability_zone_affinity")
            }
            OutsideChange::TargetGroupAttribute(port) => {
                set(&target_group(port)?.arn, "deregistration_delay.timeout_seconds", "45")
            }
            OutsideChange::Protect => set(&arn, DELETION_PROTECTION, "true"),
            OutsideChange::AddEndpointService => {
                let name = arn.name().to_owned();
                let service = (format!("vpce-svc-{name}"), [name].into());
                self.cloud.edit(|inventory| inventory.endpoint_services.extend([service]));
                return None;
            }
            OutsideChange::AddListener(port) => return self.new_listener(load_balancer, port),
            OutsideChange::DeleteListener(port) => {
                Write::Delete(load_balancer.listeners.get(&port)?.arn.clone())
            }
            OutsideChange::Register(port) => {
                let target_group = target_group(port)?;
                let by_address = target_group.target_type == TargetType::Ip;
                register(
                    &target_group.arn,
                    if by_address { "10.0.9.9:7000" } else { "i-legacy:7000" },
                )
            }
            OutsideChange::DeregisterAll(port) => {
                let target_group = target_group(port)?;
                let targets = target_group.targets.iter().cloned().map(registration).collect();
                Write::Deregister { target_group: target_group.arn.clone(), targets }
            }
            OutsideChange::AddFrontRule => {
                authorize(load_balancer.security_groups.first()?, "tcp 80 172.16.0.0/12")
            }
            OutsideChange::AddNodeRule => {
                authorize(&node_security_group(service_ref.cluster, 0), "tcp 8080 172.16.0.0/12")
            }
            OutsideChange::ResetNodeRules => {
                return Some(
                    [0, NODES - 1]
                        .map(|node| self.reset(node_security_group(service_ref.cluster, node)))
                        .into(),
                );
            }
            OutsideChange::ReferToSecurityGroups => {
                let refer_to = |security_group| {
                    authorize(&LEGACY.into(), &format!("tcp 7000 {security_group}"))
                };
                return Some(load_balancer.security_groups.iter().map(refer_to).collect());
            }
        }])
    }

    fn new_listener(&self, load_balancer: &StoredLoadBalancer, port: u16) -> Option<Vec<Write>> {
        let template = &INVENTORY.target_groups["edge-mail"];
        let create = Write::CreateTargetGroup {
            name: format!("rival-{}", self.inventory.target_groups.len()),
            shape: TargetGroupShape { port: 7000, ..template.shape() },
            health: template.health.clone(),
            tags: Tags::new(),
        };
        let Ok(Written::Arn(target_group)) = expect_ready(self.cloud.write(&create)) else {
            return None;
        };
        let forward = [(target_group.clone(), 1)].into();
        let settings = ListenerSettings {
            protocol: Protocol::Tcp,
            forward,
            sticky: false,
            order: None,
            tls: None,
        };
        let load_balancer = load_balancer.arn.clone();
        let listen = Write::CreateListener { load_balancer, port, settings, tags: Tags::new() };
        Some(vec![register(&target_group, "10.0.9.9:7000"), listen])
    }

    fn reset(&self, security_group: SecurityGroupId) -> Write {
        let mut rules = self.inventory.security_groups[&security_group].ingress.clone();
        rules.retain(|rule, _| {
            !INVENTORY.security_groups[&security_group].ingress.contains_key(rule)
        });
        Write::Revoke { security_group, rules, relying_on: Rules::new() }
    }
}

fn pair(key: &str, value: &str) -> Tags {
    [(key.to_owned(), value.to_owned())].into()
}

fn set(of: &Arn, key: &str, value: &str) -> Write {
    Write::SetAttributes { of: of.clone(), attributes: pair(key, value) }
}

fn registration(target: Target) -> Registration {
    Registration { target, outside_vpc: false, quic_server_id: None, zone: None }
}

fn register(target_group: &Arn, target: &str) -> Write {
    Write::Register {
        target_group: target_group.clone(),
        targets: vec![registration(target.parse().unwrap())],
    }
}

fn authorize(security_group: &SecurityGroupId, rule: &str) -> Write {
    let rules = [(rule.parse().unwrap(), "the rival".to_owned())].into();
    Write::Authorize { security_group: security_group.clone(), rules }
}
