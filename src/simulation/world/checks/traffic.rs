//! Follows packets from clients to pods, and health checks from load balancers to their targets.

use std::{collections::BTreeSet, net::IpAddr};

use super::{CheckResult, ensure};
use crate::{
    aws::{
        api::{
            Inventory,
            snapshot::inventory::{StoredLoadBalancer, StoredTargetGroup},
        },
        model::{
            Arn, Health, HealthPort, IpProtocol, PRESERVE_CLIENT_IP, Peer, Protocol, Rule,
            SecurityGroupId, Target, TargetType, Targets,
        },
    },
    k8s::objects::Transport,
    simulation::{
        network::{Backend, Client, ServiceRef},
        workload::Phase,
        world::World,
    },
};

/// A client that gets an answer from a Service.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flow {
    pub service_ref: ServiceRef,
    pub port: u16,
    pub transport: Transport,
    pub client: Client,
    pub load_balancer: Arn,
}

/// Every flow that currently works.
pub type Traffic = BTreeSet<Flow>;

impl World {
    pub fn traffic(&self) -> Traffic {
        self.traffic_while_acting_on(&self.inventory, &self.inventory)
    }

    /// Returns the flows that work while the load balancers still act on the state `acted_on`, and the
    /// account has the rules and target groups of `account`.
    fn traffic_while_acting_on(&self, acted_on: &Inventory, account: &Inventory) -> Traffic {
        let mut traffic = Traffic::new();
        for load_balancer in acted_on.load_balancers.values() {
            for (&port, listener) in &load_balancer.listeners {
                let used = listener.forward.iter().filter(|(_, weight)| **weight > 0);
                for (name, _) in used.filter(|(name, _)| account.target_groups.contains_key(*name))
                {
                    let path =
                        Path { inventory: account, ..Path::new(acted_on, load_balancer, name) };
                    self.trace_flows(path, port, listener.protocol, &mut traffic);
                }
            }
        }
        traffic
    }

    /// Checks that a removal has ended no flow which a load balancer that acts late still sends the
    /// old way. `current` has the flows that work once it has caught up.
    pub(super) fn check_late_traffic_goes_on(
        &self,
        before: &Inventory,
        current: &Traffic,
    ) -> CheckResult {
        for earlier in self.lag.earlier_states() {
            let [had, has] = [before, &self.inventory]
                .map(|account| self.traffic_while_acting_on(earlier, account));
            let is_wanted = |flow: &&Flow| {
                let workload = self.workload(flow.service_ref);
                current.contains(flow)
                    && workload.is_some_and(|workload| {
                        workload.wants(flow.port, flow.transport, flow.client)
                    })
            };
            let lost = had.difference(&has).find(is_wanted);
            ensure(lost.is_none(), "what a late load balancer still uses stays", || {
                format!("{lost:?}")
            })?;
        }
        Ok(())
    }

    fn trace_flows(&self, path: Path<'_>, port: u16, protocol: Protocol, traffic: &mut Traffic) {
        for target in &path.target_group.targets {
            let Some(backend) = Backend::at(target) else { continue };
            if self.health_on(path, target) != Health::Healthy {
                continue;
            }
            for (transport, client) in possible_clients(protocol) {
                if path.admits_client(client, transport, port)
                    && path.reaches(&backend.security_group(), client, transport, target.port)
                {
                    let load_balancer = path.load_balancer.arn.clone();
                    traffic.insert(Flow {
                        service_ref: backend.service_ref,
                        port,
                        transport,
                        client,
                        load_balancer,
                    });
                }
            }
        }
    }

    /// Returns the health that AWS would report for each target of a target group.
    pub fn health(&self, target_group: &Arn) -> Targets {
        let name = target_group.name();
        let path = self
            .inventory
            .load_balancer_forwarding_to(name)
            .map(|user| Path::new(&self.inventory, user, name));
        let registered = self.inventory.target_groups[name].targets.iter().map(|target| {
            (target.clone(), path.map_or(Health::Unused, |path| self.health_on(path, target)))
        });
        let draining =
            self.lag.draining(target_group).map(|target| (target.clone(), Health::Draining));
        draining.chain(registered).collect()
    }

    fn health_on(&self, path: Path<'_>, target: &Target) -> Health {
        let passes = |backend: Backend| {
            self.workload(backend.service_ref)
                .is_some_and(|workload| workload.answers(backend, target.port))
                && path.probes(&backend.security_group(), target)
        };
        match Backend::at(target).is_none_or(passes) {
            _ if !self.lag.is_probed(&path.target_group.arn, target) => Health::Initial,
            true => Health::Healthy,
            false => Health::Unhealthy,
        }
    }

    /// Checks that a write has ended no flow that its Service still wants.
    pub(super) fn check_service_goes_on(
        &self,
        before: &Traffic,
        after: &Traffic,
        is_given: bool,
    ) -> CheckResult {
        before.difference(after).try_for_each(|flow| {
            // A released Service has no owner, so its port can be given to another Service.
            let workload = self
                .workload(flow.service_ref)
                .filter(|workload| !is_given || workload.phase != Phase::Released);
            let wanted = workload
                .is_some_and(|workload| workload.wants(flow.port, flow.transport, flow.client));
            ensure(!wanted, "a port that serves and is wanted goes on serving", || {
                format!("{flow:?}")
            })
        })
    }
}

/// Returns every transport and client that might connect to a listener of this protocol.
pub(super) fn possible_clients(protocol: Protocol) -> impl Iterator<Item = (Transport, Client)> {
    let tcp = (protocol != Protocol::Udp).then_some(Transport::Tcp);
    let udp = matches!(protocol, Protocol::Udp | Protocol::TcpUdp).then_some(Transport::Udp);
    tcp.into_iter().chain(udp).flat_map(|transport| Client::ALL.map(|client| (transport, client)))
}

/// The path through a load balancer to one of its target groups.
#[derive(Clone, Copy)]
pub(super) struct Path<'a> {
    inventory: &'a Inventory,
    load_balancer: &'a StoredLoadBalancer,
    pub target_group: &'a StoredTargetGroup,
}

impl<'a> Path<'a> {
    pub fn new(
        inventory: &'a Inventory,
        load_balancer: &'a StoredLoadBalancer,
        target_group: &str,
    ) -> Self {
        Self { inventory, load_balancer, target_group: &inventory.target_groups[target_group] }
    }

    /// Returns whether the load balancer admits the client.
    pub fn admits_client(self, client: Client, transport: Transport, port: u16) -> bool {
        let security_groups = &self.load_balancer.security_groups;
        let admits = |security_group| {
            self.peers(security_group, transport, port)
                .any(|peer| cidr_contains(peer, client.address()))
        };
        security_groups.is_empty() || security_groups.iter().any(admits)
    }

    /// Returns whether a node's security group admits what the load balancer forwards from the
    /// client.
    pub fn reaches(
        self,
        node: &SecurityGroupId,
        client: Client,
        transport: Transport,
        port: u16,
    ) -> bool {
        if !self.preserves_clients() {
            return self.admits_load_balancer(node, transport, port);
        }
        let mut peers = self.peers(node, transport, port);
        peers.any(|peer| self.is_own_security_group(peer) || cidr_contains(peer, client.address()))
    }

    fn probes(self, node: &SecurityGroupId, target: &Target) -> bool {
        let port = match self.target_group.health.port {
            HealthPort::Traffic => target.port,
            HealthPort::Fixed(port) => port,
        };
        self.admits_load_balancer(node, Transport::Tcp, port)
    }

    /// Returns whether a node's security group admits the load balancer from every one of its
    /// zones.
    fn admits_load_balancer(self, node: &SecurityGroupId, transport: Transport, port: u16) -> bool {
        self.load_balancer.zones.values().all(|zone| {
            let address = self.inventory.subnets[&zone.subnet].cidr.unwrap().network().into();
            let mut peers = self.peers(node, transport, port);
            peers.any(|peer| self.is_own_security_group(peer) || cidr_contains(peer, address))
        })
    }

    fn is_own_security_group(self, peer: &Peer) -> bool {
        matches!(peer, Peer::SecurityGroup(id) if self.load_balancer.security_groups.contains(id))
    }

    fn preserves_clients(self) -> bool {
        let default = self.target_group.target_type == TargetType::Instance
            || matches!(self.target_group.protocol, Protocol::Udp | Protocol::TcpUdp);
        self.target_group
            .attributes
            .get(PRESERVE_CLIENT_IP)
            .map_or(default, |value| value == "true")
    }

    /// Returns the peers that a security group admits to a port.
    fn peers(
        self,
        security_group: &SecurityGroupId,
        transport: Transport,
        port: u16,
    ) -> impl Iterator<Item = &'a Peer> + use<'a> {
        let protocol = if transport == Transport::Udp { IpProtocol::Udp } else { IpProtocol::Tcp };
        let opens = move |rule: &&Rule| {
            rule.protocol == IpProtocol::All
                || (rule.protocol == protocol && (rule.from..=rule.to).contains(&port.into()))
        };
        let existing = self.inventory.security_groups.get(security_group);
        existing
            .into_iter()
            .flat_map(|security_group| security_group.ingress.keys())
            .filter(opens)
            .map(|rule| &rule.peer)
    }
}

pub(super) fn cidr_contains(peer: &Peer, address: IpAddr) -> bool {
    matches!(peer, Peer::Cidr(cidr) if cidr.contains(&address))
}
