//! One Service and its pods: what it asks for, and what really answers.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use super::{
    history::{Churn, Edit, ForeignSecurityGroup, LoadBalancerChoice},
    network::{Backend, Client, NODES, PODS, ServiceRef},
};
use crate::{
    config::CLASS,
    k8s::objects::{
        Endpoint, Family, Service, ServicePort, ServiceType, Slice, SlicePort, Transport,
    },
};

pub const PORTS: [(u16, Transport); 4] =
    [(80, Transport::Tcp), (443, Transport::Tcp), (53, Transport::Udp), (53, Transport::Tcp)];
pub const ON_DELETE: &str = "lbctl.io/on-delete";
const GROUP_TAGS: &str = "lbctl.io/security-group-tags";
pub const AFFINITY: &str = "dns_record.client_routing_policy=availability_zone_affinity";
pub const CERTIFICATES: &[&str] = &[
    "arn:aws:acm:eu-west-1:111122223333:certificate/old",
    "arn:aws:acm:eu-west-1:111122223333:certificate/new",
    "arn:aws:acm:eu-west-1:111122223333:certificate/new,arn:aws:acm:eu-west-1:111122223333:certificate/old",
    "",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Served,
    Deleting,
    Releasing,
    /// It runs on, without lbctl.
    Released,
}

#[derive(Debug, Clone)]
pub struct Workload {
    pub service_ref: ServiceRef,
    pub phase: Phase,
    pub home: LoadBalancerChoice,
    pub ports: BTreeSet<(u16, Transport)>,
    pub sources: &'static [Client],
    pub endpoints_known: bool,
    pub node_ports_answer: bool,
    annotations: BTreeMap<&'static str, &'static str>,
    local_traffic: bool,
    pod_ports: u16,
    node_ports: u16,
    selected: BTreeSet<u8>,
    running: BTreeSet<u8>,
    pods_started: u8,
}

impl Workload {
    pub fn new(service_ref: ServiceRef, home: LoadBalancerChoice) -> Self {
        let annotations = [
            ("nlb-target-type", "ip"),
            ("scheme", "internet-facing"),
            ("enable-tcp-udp-listener", "true"),
            ("manage-backend-security-group-rules", "true"),
        ];
        Self {
            service_ref,
            phase: Phase::Served,
            home,
            ports: [PORTS[0]].into(),
            sources: &[],
            endpoints_known: true,
            node_ports_answer: true,
            annotations: annotations.into(),
            local_traffic: false,
            pod_ports: 8080,
            node_ports: service_ref.node_ports(),
            selected: [0, 1].into(),
            running: [0, 1].into(),
            pods_started: 2,
        }
    }

    pub fn edit(&mut self, edit: Edit) {
        match edit {
            Edit::LoadBalancerChoice(home) => self.home = home,
            Edit::Port(port, transport) => {
                if !self.ports.insert((port, transport)) && self.ports.len() > 1 {
                    self.ports.remove(&(port, transport));
                }
            }
            Edit::PodPorts(first) => self.pod_ports = first,
            Edit::NewNodePorts => {
                self.node_ports =
                    self.service_ref.node_ports() + (self.node_ports + 10) % 90 / 10 * 10;
            }
            Edit::LocalTraffic(local) => self.local_traffic = local,
            Edit::Sources(sources) => self.sources = sources,
            Edit::Attach(target_group) => {
                let tags = match (target_group, self.service_ref.service) {
                    (ForeignSecurityGroup::OfNodes, _) => "role=nodes",
                    (ForeignSecurityGroup::OfAnotherService, 0) => "lbctl.io/service=shop/api",
                    (ForeignSecurityGroup::OfAnotherService, _) => "lbctl.io/service=shop/web",
                };
                self.annotations.insert(GROUP_TAGS, tags);
            }
            Edit::Annotate(name, "") => drop(self.annotations.remove(name)),
            Edit::Annotate(name, value) => drop(self.annotations.insert(name, value)),
        }
    }

    pub fn churn(&mut self, churn: Churn) {
        match churn {
            Churn::AddPod => self.start_pod(),
            Churn::StopPod if self.selected.len() > 1 => {
                self.selected.pop_first().map(|pod| self.running.remove(&pod));
            }
            Churn::StopPod => {}
            Churn::Roll | Churn::Flip => {
                let old = mem::take(&mut self.selected);
                self.running.retain(|pod| churn == Churn::Flip || !old.contains(pod));
                old.iter().take(2).for_each(|_| self.start_pod());
            }
            Churn::EndpointsKnown(known) => self.endpoints_known = known,
            Churn::NodePortsAnswer(answer) => self.node_ports_answer = answer,
        }
    }

    fn start_pod(&mut self) {
        let pod = self.pods_started % PODS;
        self.pods_started += 1;
        self.selected.insert(pod);
        self.running.insert(pod);
    }

    pub fn annotation(&self, name: &str) -> Option<&'static str> {
        self.annotations.get(name).copied()
    }

    /// Returns whether it asks for something that no operator would agree to.
    pub fn is_hostile(&self) -> bool {
        self.home == LoadBalancerChoice::Joining("vault")
            || self.annotations.contains_key(GROUP_TAGS)
    }

    /// Returns whether its author wants the load balancer kept, however they spelled that.
    pub fn retains(&self) -> bool {
        self.annotations.contains_key(ON_DELETE)
    }

    /// Returns every port on which its targets are reached or probed.
    pub fn target_ports(&self) -> impl Iterator<Item = u16> {
        let behind = self.ports.iter().flat_map(|(port, _)| <[u16; 2]>::from(self.behind(*port)));
        let probed = self.annotation("healthcheck-port").and_then(|port| port.parse().ok());
        behind.chain(probed).chain(self.local_traffic.then_some(self.service_ref.node_ports() + 99))
    }

    /// Whether it gives a tag or attribute this value.
    pub fn states(&self, key: &str, value: &str) -> bool {
        let mut pairs = self.annotations.values().flat_map(|list| list.split(','));
        pairs.any(|pair| pair.split_once('=') == Some((key, value)))
    }

    pub fn welcomes(&self, client: Client) -> bool {
        self.sources.is_empty() || self.sources.contains(&client)
    }

    pub fn wants(&self, port: u16, transport: Transport, client: Client) -> bool {
        self.phase != Phase::Deleting
            && self.ports.contains(&(port, transport))
            && self.welcomes(client)
    }

    pub fn wants_tls(&self, port: u16) -> bool {
        port == 443 && self.annotations.contains_key("ssl-cert")
    }

    /// A pod answers on its old ports as well as its new. A node port stops when it is replaced.
    pub fn answers(&self, backend: Backend, port: u16) -> bool {
        match backend.pod {
            Some(pod) => self.running.contains(&pod),
            None => self.node_ports_answer && port / 10 == self.node_ports / 10,
        }
    }

    pub fn selected(&self) -> &BTreeSet<u8> {
        &self.selected
    }

    /// The pods' port and the node port behind a port of the Service.
    pub fn behind(&self, port: u16) -> (u16, u16) {
        let place = PORTS.iter().position(|known| known.0 == port).unwrap() as u16;
        (self.pod_ports + place, self.node_ports + place)
    }

    pub fn service(&self) -> Service {
        let ports = self.ports.iter().map(|&(port, transport)| ServicePort {
            name: port_name(port, transport),
            transport,
            port,
            target_port: Some(self.behind(port).0),
            node_port: Some(self.behind(port).1),
        });
        Service {
            id: self.service_ref.id(),
            uid: None,
            kind: ServiceType::LoadBalancer,
            class: Some(CLASS.to_owned()),
            annotations: self.spelled_out(),
            finalizers: Vec::new(),
            deleting: self.phase == Phase::Deleting,
            ports: ports.collect(),
            local_traffic: self.local_traffic,
            health_check_node_port: self
                .local_traffic
                .then_some(self.service_ref.node_ports() + 99),
            allocates_node_ports: true,
            source_ranges: self.sources.iter().map(|it| format!("{}/32", it.address())).collect(),
            load_balancer_ip: None,
            families: vec![Family::Ipv4],
            client_affinity: false,
            published: None,
        }
    }

    fn spelled_out(&self) -> BTreeMap<String, String> {
        let mut annotations = self.annotations.clone();
        match self.home {
            LoadBalancerChoice::Own => None,
            LoadBalancerChoice::Named(name) => annotations.insert("name", name),
            LoadBalancerChoice::Joining(name) => annotations.insert("lbctl.io/load-balancer", name),
        };
        if self.ports.iter().any(|(port, _)| self.wants_tls(*port)) {
            annotations.insert("ssl-ports", "443");
        } else {
            annotations.retain(|name, _| !["ssl-cert", "backend-protocol"].contains(name));
        }
        let spell = |(name, value): (&str, &str)| {
            let aws = "service.beta.kubernetes.io/aws-load-balancer-";
            ([if name.contains('/') { "" } else { aws }, name].concat(), value.to_owned())
        };
        annotations.into_iter().map(spell).collect()
    }

    pub fn slice(&self) -> Slice {
        let ports = self.ports.iter().map(|&(port, transport)| SlicePort {
            name: port_name(port, transport),
            port: self.behind(port).0,
        });
        let endpoints = self.selected.iter().map(|&pod| Endpoint {
            address: self.service_ref.pod(pod),
            ready: true,
            terminating: false,
            node: Some(format!("node-{}", pod % NODES).into()),
            pod: None,
        });
        Slice { family: Family::Ipv4, ports: ports.collect(), endpoints: endpoints.collect() }
    }
}

fn port_name(port: u16, transport: Transport) -> String {
    format!("{transport}-{port}").to_lowercase()
}
