//! Follows packets from clients to pods, and health checks from load balancers to their targets.

use std::{collections::BTreeSet, net::IpAddr};

use super::{Verdict, ensure};
use crate::{
    cloud::{
        Estate,
        snapshot::estate::{StoredBalancer, StoredTargetGroup},
    },
    model::{
        aws::{
            Arn, GroupId, Health, HealthPort, IpProtocol, PRESERVE_CLIENT_IP, Peer, Protocol, Rule,
            Target, TargetType, Targets,
        },
        objects::Transport,
    },
    simulation::{
        network::{Backend, Client, Who},
        workload::Phase,
        world::World,
    },
};

/// A client that gets an answer from a Service.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flow {
    pub who: Who,
    pub port: u16,
    pub transport: Transport,
    pub client: Client,
    pub balancer: Arn,
}

pub type Traffic = BTreeSet<Flow>;

impl World {
    pub fn traffic(&self) -> Traffic {
        let mut traffic = Traffic::new();
        for balancer in self.estate.load_balancers.values() {
            for (&port, listener) in &balancer.listeners {
                for (name, _) in listener.forward.iter().filter(|(_, weight)| **weight > 0) {
                    let path = Path::new(&self.estate, balancer, name);
                    self.trace_flows(path, port, listener.protocol, &mut traffic);
                }
            }
        }
        traffic
    }

    fn trace_flows(&self, path: Path<'_>, port: u16, protocol: Protocol, traffic: &mut Traffic) {
        for target in &path.group.targets {
            let Some(backend) = Backend::at(target) else { continue };
            if self.health_on(path, target) != Health::Healthy {
                continue;
            }
            for (transport, client) in callers(protocol) {
                if path.enters(client, transport, port)
                    && path.reaches(&backend.group(), client, transport, target.port)
                {
                    let balancer = path.balancer.arn.clone();
                    traffic.insert(Flow { who: backend.who, port, transport, client, balancer });
                }
            }
        }
    }

    /// What AWS would report of a target group's members.
    pub fn health(&self, group: &Arn) -> Targets {
        let name = group.name();
        let path = self.estate.user_of(name).map(|user| Path::new(&self.estate, user, name));
        let registered = self.estate.target_groups[name].targets.iter().map(|target| {
            (target.clone(), path.map_or(Health::Unused, |path| self.health_on(path, target)))
        });
        let draining = self.lag.draining(group).map(|target| (target.clone(), Health::Draining));
        draining.chain(registered).collect()
    }

    fn health_on(&self, path: Path<'_>, target: &Target) -> Health {
        let passes = |backend: Backend| {
            self.workload(backend.who).is_some_and(|it| it.answers(backend, target.port))
                && path.probes(&backend.group(), target)
        };
        match Backend::at(target).is_none_or(passes) {
            _ if !self.lag.is_probed(&path.group.arn, target) => Health::Initial,
            true => Health::Healthy,
            false => Health::Unhealthy,
        }
    }

    pub(super) fn check_service_goes_on(
        &self,
        before: &Traffic,
        after: &Traffic,
        is_given: bool,
    ) -> Verdict {
        before.difference(after).try_for_each(|flow| {
            // A released Service is nobody's, so its port can be given to another.
            let workload =
                self.workload(flow.who).filter(|it| !is_given || it.phase != Phase::Released);
            let wanted =
                workload.is_some_and(|it| it.wants(flow.port, flow.transport, flow.client));
            ensure(!wanted, "a port that serves and is wanted goes on serving", || {
                format!("{flow:?}")
            })
        })
    }
}

/// Everyone who might call a listener of this protocol.
pub(super) fn callers(protocol: Protocol) -> impl Iterator<Item = (Transport, Client)> {
    let tcp = (protocol != Protocol::Udp).then_some(Transport::Tcp);
    let udp = matches!(protocol, Protocol::Udp | Protocol::TcpUdp).then_some(Transport::Udp);
    tcp.into_iter().chain(udp).flat_map(|transport| Client::ALL.map(|client| (transport, client)))
}

/// The way through a load balancer to one of its target groups.
#[derive(Clone, Copy)]
pub(super) struct Path<'a> {
    estate: &'a Estate,
    balancer: &'a StoredBalancer,
    pub group: &'a StoredTargetGroup,
}

impl<'a> Path<'a> {
    pub fn new(estate: &'a Estate, balancer: &'a StoredBalancer, group: &str) -> Self {
        Self { estate, balancer, group: &estate.target_groups[group] }
    }

    /// Whether the load balancer lets the client in.
    pub fn enters(self, client: Client, transport: Transport, port: u16) -> bool {
        let groups = &self.balancer.security_groups;
        let admits =
            |group| self.peers(group, transport, port).any(|it| holds(it, client.address()));
        groups.is_empty() || groups.iter().any(admits)
    }

    /// Whether a node's group lets in what the load balancer passes on from the client.
    pub fn reaches(self, node: &GroupId, client: Client, transport: Transport, port: u16) -> bool {
        if !self.preserves_clients() {
            return self.admits_balancer(node, transport, port);
        }
        let mut peers = self.peers(node, transport, port);
        peers.any(|peer| self.is_own_group(peer) || holds(peer, client.address()))
    }

    fn probes(self, node: &GroupId, target: &Target) -> bool {
        let port = match self.group.health.port {
            HealthPort::Traffic => target.port,
            HealthPort::Fixed(port) => port,
        };
        self.admits_balancer(node, Transport::Tcp, port)
    }

    /// From every one of its zones.
    fn admits_balancer(self, node: &GroupId, transport: Transport, port: u16) -> bool {
        self.balancer.zones.values().all(|zone| {
            let address = self.estate.subnets[&zone.subnet].cidr.unwrap().network().into();
            let mut peers = self.peers(node, transport, port);
            peers.any(|peer| self.is_own_group(peer) || holds(peer, address))
        })
    }

    fn is_own_group(self, peer: &Peer) -> bool {
        matches!(peer, Peer::Group(group) if self.balancer.security_groups.contains(group))
    }

    fn preserves_clients(self) -> bool {
        let default = self.group.target_type == TargetType::Instance
            || matches!(self.group.protocol, Protocol::Udp | Protocol::TcpUdp);
        self.group.attributes.get(PRESERVE_CLIENT_IP).map_or(default, |value| value == "true")
    }

    /// Whom a security group admits to a port.
    fn peers(
        self,
        group: &GroupId,
        transport: Transport,
        port: u16,
    ) -> impl Iterator<Item = &'a Peer> + use<'a> {
        let protocol = if transport == Transport::Udp { IpProtocol::Udp } else { IpProtocol::Tcp };
        let opens = move |rule: &&Rule| {
            rule.protocol == IpProtocol::All
                || (rule.protocol == protocol && (rule.from..=rule.to).contains(&port.into()))
        };
        self.estate.security_groups[group].ingress.keys().filter(opens).map(|rule| &rule.peer)
    }
}

pub(super) fn holds(peer: &Peer, address: IpAddr) -> bool {
    matches!(peer, Peer::Cidr(cidr) if cidr.contains(&address))
}
