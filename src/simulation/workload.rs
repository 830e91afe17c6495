//! Simulates one Service and its pods: what the Service asks for, and which targets really answer.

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
const SECURITY_GROUP_TAGS: &str = "lbctl.io/security-group-tags";
pub const AFFINITY: &str = "dns_record.client_routing_policy=availability_zone_affinity";
pub const CERTIFICATES: &[&str] = &[
    "arn:aws:acm:eu-west-1:111122223333:certificate/old",
    "arn:aws:acm:eu-west-1:111122223333:certificate/new",
    "arn:aws:acm:eu-west-1:111122223333:certificate/new,arn:aws:acm:eu-west-1:111122223333:certificate/old",
    "",
];

/// The stage of its life that a Service is in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Served,
    Deleting,
    Releasing,
    /// The Service keeps running without lbctl.
    Released,
}

/// A simulated Service and its pods.
#[derive(Debug, Clone)]
pub struct Workload {
    pub service_ref: ServiceRef,
    pub phase: Phase,
    pub load_balancer_choice: LoadBalancerChoice,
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
    pub fn new(service_ref: ServiceRef, load_balancer_choice: LoadBalancerChoice) -> Self {
        let annotations = [
            ("nlb-target-type", "ip"),
            ("scheme", "internet-facing"),
            ("enable-tcp-udp-listener", "true"),
            ("manage-backend-security-group-rules", "true"),
        ];
        Self {
            service_ref,
            phase: Phase::Served,
            load_balancer_choice,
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
            Edit::LoadBalancerChoice(load_balancer_choice) => {
                self.load_balancer_choice = load_balancer_choice
            }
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
            Edit::Attach(security_group) => {
                let tags = match (security_group, self.service_ref.service) {
                    (ForeignSecurityGroup::OfNodes, _) => "role=nodes",
                    (ForeignSecurityGroup::OfAnotherService, 0) => "lbctl.io/service=shop/api",
                    (ForeignSecurityGroup::OfAnotherService, _) => "lbctl.io/service=shop/web",
                };
                self.annotations.insert(SECURITY_GROUP_TAGS, tags);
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

    /// Returns whether the Service asks for something that no operator would agree to.
    pub fn is_hostile(&self) -> bool {
        self.load_balancer_choice == LoadBalancerChoice::Joining("vault")
            || self.annotations.contains_key(SECURITY_GROUP_TAGS)
    }

    /// Returns whether the Service's author wants the load balancer kept, however they spelled
    /// that.
    pub fn retains(&self) -> bool {
        self.annotations.contains_key(ON_DELETE)
    }

    /// Returns every port on which the Service's targets get traffic or health checks.
    pub fn target_ports(&self) -> impl Iterator<Item = u16> {
        let traffic_ports =
            self.ports.iter().flat_map(|(port, _)| <[u16; 2]>::from(self.ports_behind(*port)));
        let probed = self.annotation("healthcheck-port").and_then(|port| port.parse().ok());
        traffic_ports
            .chain(probed)
            .chain(self.local_traffic.then_some(self.service_ref.node_ports() + 99))
    }

    /// Returns whether the Service gives a tag or attribute this value.
    pub fn states(&self, key: &str, value: &str) -> bool {
        let mut pairs = self.annotations.values().flat_map(|list| list.split(','));
        pairs.any(|pair| pair.split_once('=') == Some((key, value)))
    }

    /// Returns whether the Service's source ranges allow the client.
    pub fn allows_client(&self, client: Client) -> bool {
        self.sources.is_empty() || self.sources.contains(&client)
    }

    /// Returns whether the Service asks to serve the client on this port.
    pub fn wants(&self, port: u16, transport: Transport, client: Client) -> bool {
        self.phase != Phase::Deleting
            && self.ports.contains(&(port, transport))
            && self.allows_client(client)
    }

    pub fn wants_tls(&self, port: u16) -> bool {
        port == 443 && self.annotations.contains_key("ssl-cert")
    }

    /// Returns whether the backend answers on the port. A pod answers on its old ports as well as
    /// its new ones. A node port stops answering when it is replaced.
    pub fn answers(&self, backend: Backend, port: u16) -> bool {
        match backend.pod {
            Some(pod) => self.running.contains(&pod),
            None => self.node_ports_answer && port / 10 == self.node_ports / 10,
        }
    }

    pub fn selected(&self) -> &BTreeSet<u8> {
        &self.selected
    }

    /// Returns the pod port and the node port behind a port of the Service.
    pub fn ports_behind(&self, port: u16) -> (u16, u16) {
        let index = PORTS.iter().position(|known| known.0 == port).unwrap() as u16;
        (self.pod_ports + index, self.node_ports + index)
    }

    pub fn service(&self) -> Service {
        let ports = self.ports.iter().map(|&(port, transport)| ServicePort {
            name: port_name(port, transport),
            transport,
            port,
            target_port: Some(self.ports_behind(port).0),
            node_port: Some(self.ports_behind(port).1),
        });
        Service {
            id: self.service_ref.id(),
            uid: None,
            kind: ServiceType::LoadBalancer,
            class: Some(CLASS.to_owned()),
            annotations: self.full_annotations(),
            finalizers: Vec::new(),
            deleting: self.phase == Phase::Deleting,
            ports: ports.collect(),
            local_traffic: self.local_traffic,
            health_check_node_port: self
                .local_traffic
                .then_some(self.service_ref.node_ports() + 99),
            allocates_node_ports: true,
            source_ranges: self
                .sources
                .iter()
                .map(|client| format!("{}/32", client.address()))
                .collect(),
            load_balancer_ip: None,
            families: vec![Family::Ipv4],
            client_affinity: false,
            published: None,
        }
    }

    fn full_annotations(&self) -> BTreeMap<String, String> {
        let mut annotations = self.annotations.clone();
        match self.load_balancer_choice {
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
            port: self.ports_behind(port).0,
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
