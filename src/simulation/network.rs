//! Defines the fixed layout of the simulated account: the addresses of pods, nodes and clients.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr},
    path::Path,
    sync::LazyLock,
};

use crate::{
    aws::{
        api::{Inventory, snapshot::inventory::StoredInterface},
        model::{Host, InstanceId, SecurityGroupId, Target},
    },
    model::ServiceId,
};

pub const CLUSTERS: [&str; 2] = ["blue", "green"];
pub const SERVICES: [(&str, &str); 3] = [("shop", "web"), ("shop", "api"), ("lab", "test")];
/// Each cluster has this many nodes. The last node is in a different security group from the rest.
pub const NODES: u8 = 3;
/// This many addresses are reserved for each Service's pods.
pub const PODS: u8 = 24;

/// Every history starts with this inventory.
pub static INVENTORY: LazyLock<Inventory> = LazyLock::new(|| {
    let mut inventory =
        Inventory::parse(include_str!("inventory.toml"), Path::new("inventory.toml")).unwrap();
    for cluster in 0..CLUSTERS.len() {
        for node in 0..NODES {
            let pods = (node..PODS).step_by(NODES.into());
            let addresses = ServiceRef::all_in(cluster)
                .flat_map(|service_ref| pods.clone().map(move |p| service_ref.pod(p)));
            let interface = StoredInterface {
                vpc: "vpc-1".into(),
                instance: Some(instance(cluster, node)),
                primary: true,
                addresses: addresses.collect(),
                prefixes: Vec::new(),
                security_groups: [node_security_group(cluster, node)].into(),
            };
            inventory.interfaces.insert(format!("eni-{cluster}{node}"), interface);
        }
    }
    inventory
});

pub fn instance(cluster: usize, node: u8) -> InstanceId {
    format!("i-000000000000000{cluster}{node}").into()
}

pub fn node_security_group(cluster: usize, node: u8) -> SecurityGroupId {
    static SECURITY_GROUPS: LazyLock<[[SecurityGroupId; 2]; 2]> = LazyLock::new(|| {
        CLUSTERS.map(|name| ["nodes", "pool"].map(|kind| format!("sg-{name}-{kind}").into()))
    });
    SECURITY_GROUPS[cluster][usize::from(node == NODES - 1)].clone()
}

pub fn is_node_security_group(id: &str) -> bool {
    (0..CLUSTERS.len())
        .any(|cluster| (0..NODES).any(|node| *node_security_group(cluster, node) == *id))
}

/// One Service of one cluster. Both clusters have the same Services.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServiceRef {
    pub cluster: usize,
    pub service: usize,
}

impl ServiceRef {
    pub fn all_in(cluster: usize) -> impl Iterator<Item = Self> {
        (0..SERVICES.len()).map(move |service| Self { cluster, service })
    }

    /// Returns the Service that these values of lbctl's tags name.
    pub fn named(cluster: &str, service: &str) -> Option<Self> {
        Some(Self {
            cluster: CLUSTERS.iter().position(|name| *name == cluster)?,
            service: SERVICES.iter().position(|id| service.split_once('/') == Some(*id))?,
        })
    }

    pub fn id(self) -> ServiceId {
        let (namespace, name) = SERVICES[self.service];
        ServiceId::new(namespace, name)
    }

    pub fn pod(self, pod: u8) -> IpAddr {
        let host = 10 + 100 * self.cluster as u8 + PODS * self.service as u8 + pod;
        Ipv4Addr::new(10, 0, 1 + pod % NODES % 2, host).into()
    }

    /// Returns the first of the hundred node ports that are reserved for the Service.
    pub fn node_ports(self) -> u16 {
        30_000 + 100 * self.service as u16
    }
}

impl fmt::Debug for ServiceRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", CLUSTERS[self.cluster], self.id())
    }
}

/// A target that belongs to a Service. Its address or its node port shows which Service that is.
#[derive(Debug, Clone, Copy)]
pub struct Backend {
    pub service_ref: ServiceRef,
    pub node: u8,
    /// This is absent if the target is a node port.
    pub pod: Option<u8>,
}

impl Backend {
    /// Returns the backend that a target stands for, or `None` for the other tool's targets.
    pub fn at(target: &Target) -> Option<Self> {
        match &target.host {
            Host::Ip(IpAddr::V4(address)) if address.octets()[2] <= 2 => {
                let host = address.octets()[3] - 10;
                let service_ref = ServiceRef {
                    cluster: (host / 100).into(),
                    service: (host % 100 / PODS).into(),
                };
                let pod = host % 100 % PODS;
                Some(Self { service_ref, node: pod % NODES, pod: Some(pod) })
            }
            Host::Ip(_) => None,
            Host::Instance(id) => {
                let number: u8 = id.strip_prefix("i-")?.parse().ok()?;
                let service = (target.port.checked_sub(30_000)? / 100).into();
                let service_ref = ServiceRef { cluster: (number / 10).into(), service };
                Some(Self { service_ref, node: number % 10, pod: None })
            }
        }
    }

    pub fn security_group(self) -> SecurityGroupId {
        node_security_group(self.service_ref.cluster, self.node)
    }
}

/// A client that may connect to a load balancer from a fixed address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Client {
    Office,
    Partner,
    /// This client is on the internet, and in no Service's source ranges.
    Stranger,
    /// This client is in the VPC, and in no Service's source ranges.
    Neighbour,
}

impl Client {
    pub const ALL: [Self; 4] = [Self::Office, Self::Partner, Self::Stranger, Self::Neighbour];

    pub fn address(self) -> IpAddr {
        IpAddr::from(match self {
            Self::Office => [203, 0, 113, 7],
            Self::Partner => [203, 0, 113, 200],
            Self::Stranger => [192, 0, 2, 1],
            Self::Neighbour => [10, 0, 200, 1],
        })
    }
}
