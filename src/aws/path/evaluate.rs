//! Follows one listener's traffic through a network.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use super::{Network, clients::Clients, network::GroupRules};
use crate::{
    aws::model::{
        AddressType, Arn, CROSS_ZONE, Described, HealthCheck, HealthPort, Interface, IpProtocol,
        ListenerSettings, LoadBalancer, PRESERVE_CLIENT_IP, PROXY_PROTOCOL, Peer, Protocol, Rule,
        SecurityGroupId, Target, TargetGroup,
    },
    k8s::objects::Family,
};

/// What happens to the traffic on one port of a load balancer.
#[derive(Debug, Clone)]
pub struct PortPath {
    pub load_balancer: LoadBalancer,
    pub listener: ListenerSettings,
    /// These are the certificates that the listener serves, its default one included.
    pub certificates: BTreeSet<Arn>,
    /// The load balancer's security groups admit these clients.
    pub clients: BTreeMap<IpProtocol, Clients>,
    /// There is one route for each target group that has a weight.
    pub routes: Vec<Route>,
}

/// The way from a listener through one target group.
#[derive(Debug, Clone)]
pub struct Route {
    pub weight: u16,
    pub protocol: Protocol,
    pub has_proxy_protocol: bool,
    pub preserves_client_ip: bool,
    pub is_cross_zone: bool,
    pub health_check: HealthCheck,
    pub targets: BTreeMap<Target, TargetPath>,
}

/// What reaches one target.
#[derive(Debug, Clone)]
pub struct TargetPath {
    pub clients: BTreeMap<IpProtocol, Clients>,
    pub gets_health_checks: bool,
    /// The ICMP messages of path MTU discovery arrive from these clients.
    pub path_mtu_clients: Clients,
}

impl TargetPath {
    /// Returns the clients that reach the target by any transport.
    pub fn all_clients(&self) -> Clients {
        self.clients.values().flat_map(Clients::peers).cloned().collect()
    }
}

/// Returns the path on a port, or `None` if the port has no listener.
pub fn evaluate(network: &Network, port: u16) -> Option<PortPath> {
    let details = &network.details;
    let listener = &details.listeners.get(&port)?.resource.settings;
    let clients = listener
        .protocol
        .transports()
        .map(|transport| (transport, admitted_clients(network, transport, port)))
        .collect();
    let weighted = listener.forward.iter().filter(|(_, weight)| **weight > 0);
    let routes = weighted.filter_map(|(arn, weight)| {
        Some(route(network, details.target_groups.get(arn)?, *weight, &clients))
    });
    let listed = details.certificates.get(&port).into_iter().flatten();
    Some(PortPath {
        load_balancer: details.load_balancer.resource.clone(),
        listener: listener.clone(),
        certificates: listed
            .chain(listener.tls.iter().map(|tls| &tls.certificate))
            .cloned()
            .collect(),
        routes: routes.collect(),
        clients,
    })
}

fn groups<'n>(
    network: &'n Network,
    ids: &'n BTreeSet<SecurityGroupId>,
) -> impl Iterator<Item = &'n GroupRules> {
    ids.iter().filter_map(|id| network.security_groups.get(id))
}

/// Returns the sources that some security groups admit for the protocol and ports of `traffic`.
fn sources<'n>(
    network: &'n Network,
    ids: &'n BTreeSet<SecurityGroupId>,
    traffic: &'n Rule,
) -> impl Iterator<Item = &'n Peer> {
    let rules = groups(network, ids).flat_map(|group| group.ingress.keys());
    rules.filter(|rule| rule.spans(traffic)).map(|rule| &rule.peer)
}

/// Returns a rule whose peer does not matter.
fn traffic(transport: IpProtocol, port: u16) -> Rule {
    let [anyone, _] = Peer::anyone();
    Rule::port(transport, port, anyone)
}

fn admitted_clients(network: &Network, transport: IpProtocol, port: u16) -> Clients {
    let LoadBalancer { security_groups, address_type, .. } =
        &network.details.load_balancer.resource;
    let peers: Vec<Peer> = if security_groups.is_empty() {
        Peer::anyone().into()
    } else {
        sources(network, security_groups, &traffic(transport, port)).cloned().collect()
    };
    peers
        .into_iter()
        .filter(|peer| *address_type == AddressType::Dualstack || !peer.is_ipv6())
        .collect()
}

fn route(
    network: &Network,
    target_group: &Described<TargetGroup>,
    weight: u16,
    clients: &BTreeMap<IpProtocol, Clients>,
) -> Route {
    let TargetGroup { arn, shape, health, .. } = &target_group.resource;
    let preserves_client_ip = target_group.is_on(PRESERVE_CLIENT_IP);
    let target_path = |target: &Target| {
        let hop = LastHop {
            network,
            interface: network.interfaces.get(&target.host),
            family: shape.family,
            preserves_client_ip,
        };
        let reaching = |(transport, clients): (&IpProtocol, &Clients)| {
            (*transport, hop.clients(clients, &traffic(*transport, target.port)))
        };
        let clients: BTreeMap<_, _> = clients.iter().map(reaching).collect();
        let health_port =
            if let HealthPort::Fixed(port) = health.port { port } else { target.port };
        let health_checks = traffic(IpProtocol::Tcp, health_port);
        TargetPath {
            gets_health_checks: hop.lets_out(&health_checks)
                && hop.admits_load_balancer(&health_checks),
            path_mtu_clients: hop
                .path_mtu_clients(&clients.values().flat_map(Clients::peers).cloned().collect()),
            clients,
        }
    };
    let targets = network.details.targets.get(arn).into_iter().flat_map(|targets| targets.keys());
    let own_cross_zone =
        target_group.attributes.get(CROSS_ZONE).and_then(|value| value.parse().ok());
    Route {
        weight,
        protocol: shape.protocol,
        has_proxy_protocol: target_group.is_on(PROXY_PROTOCOL),
        preserves_client_ip,
        is_cross_zone: own_cross_zone.unwrap_or(network.details.load_balancer.is_on(CROSS_ZONE)),
        health_check: health.clone(),
        targets: targets.map(|target| (target.clone(), target_path(target))).collect(),
    }
}

/// The way from a load balancer to one target. A target without a known interface admits everything.
struct LastHop<'n> {
    network: &'n Network,
    interface: Option<&'n Interface>,
    family: Family,
    preserves_client_ip: bool,
}

impl LastHop<'_> {
    fn load_balancer(&self) -> &LoadBalancer {
        &self.network.details.load_balancer.resource
    }

    fn subnets(&self) -> impl Iterator<Item = Peer> {
        let own =
            self.network.subnets.iter().filter(|subnet| self.load_balancer().is_in_subnet(subnet));
        own.filter_map(|subnet| subnet.as_peer(self.family))
    }

    fn clients(&self, admitted: &Clients, traffic: &Rule) -> Clients {
        let Some(interface) = self.interface else { return admitted.clone() };
        if !self.lets_out(traffic) {
            return Clients::default();
        }
        if self.names_load_balancer(interface, traffic) {
            return admitted.clone();
        }
        if self.preserves_client_ip {
            return admitted.intersection(&self.admitted_addresses(interface, traffic));
        }
        if self.admits_load_balancer(traffic) { admitted.clone() } else { Clients::default() }
    }

    fn path_mtu_clients(&self, clients: &Clients) -> Clients {
        let [ipv4, ipv6] = Peer::anyone();
        let traffic = Rule::path_mtu(if self.family == Family::Ipv6 { &ipv6 } else { &ipv4 });
        match self.interface.zip(traffic).filter(|_| self.preserves_client_ip) {
            Some((interface, traffic)) => {
                clients.intersection(&self.admitted_addresses(interface, &traffic))
            }
            None => Clients::default(),
        }
    }

    /// A rule for one of the load balancer's own subnets is there for health checks, and is left out.
    fn admitted_addresses(&self, interface: &Interface, traffic: &Rule) -> Clients {
        let is_client = |peer: &&Peer| {
            peer.security_group().is_none() && !self.subnets().any(|subnet| subnet.covers(peer))
        };
        sources(self.network, &interface.security_groups, traffic)
            .filter(is_client)
            .cloned()
            .collect()
    }

    /// A rule that names a load balancer's security group admits its traffic from any address.
    fn names_load_balancer(&self, interface: &Interface, traffic: &Rule) -> bool {
        let mut named = sources(self.network, &interface.security_groups, traffic)
            .filter_map(Peer::security_group);
        named.any(|id| self.load_balancer().security_groups.contains(id))
    }

    /// Returns whether the target admits traffic from the load balancer's own addresses.
    fn admits_load_balancer(&self, traffic: &Rule) -> bool {
        self.interface.is_none_or(|interface| {
            let admitted: Clients =
                sources(self.network, &interface.security_groups, traffic).cloned().collect();
            let addresses = self.load_balancer().zones.values().map(|zone| match self.family {
                Family::Ipv4 => {
                    zone.private_ipv4.map(|address| Peer::Cidr(IpAddr::from(address).into()))
                }
                Family::Ipv6 => zone.ipv6.map(|address| Peer::Cidr(IpAddr::from(address).into())),
            });
            let addresses: Option<Vec<Peer>> = addresses.collect();
            self.names_load_balancer(interface, traffic)
                || self.subnets().all(|subnet| admitted.includes(&subnet))
                || addresses.is_some_and(|all| all.iter().all(|address| admitted.includes(address)))
        })
    }

    /// Returns whether the load balancer's security groups let the traffic out to the target.
    fn lets_out(&self, traffic: &Rule) -> bool {
        let ids = &self.load_balancer().security_groups;
        let is_target = |peer: &Peer| match (peer, self.interface) {
            (Peer::Cidr(cidr), Some(interface)) => {
                interface.addresses.iter().any(|address| cidr.contains(address))
            }
            (Peer::SecurityGroup(id), Some(interface)) => interface.security_groups.contains(id),
            (Peer::PrefixList(_), _) | (_, None) => true,
        };
        let mut rules = groups(self.network, ids).flat_map(|group| group.egress.keys());
        ids.is_empty() || rules.any(|rule| rule.spans(traffic) && is_target(&rule.peer))
    }
}
