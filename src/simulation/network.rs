//! The fixed map of the simulated account: who has which address, and where clients come from.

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
/// Of each cluster. The last is in another security group than the others.
pub const NODES: u8 = 3;
/// Addresses set aside for each Service's pods.
pub const PODS: u8 = 24;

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
                security_groups: [node_group(cluster, node)].into(),
            };
            inventory.interfaces.insert(format!("eni-{cluster}{node}"), interface);
        }
    }
    inventory
});

pub fn instance(cluster: usize, node: u8) -> InstanceId {
    format!("i-000000000000000{cluster}{node}").into()
}

pub fn node_group(cluster: usize, node: u8) -> SecurityGroupId {
    static GROUPS: LazyLock<[[SecurityGroupId; 2]; 2]> = LazyLock::new(|| {
        CLUSTERS.map(|name| ["nodes", "pool"].map(|kind| format!("sg-{name}-{kind}").into()))
    });
    GROUPS[cluster][usize::from(node == NODES - 1)].clone()
}

pub fn is_node_group(id: &str) -> bool {
    (0..CLUSTERS.len()).any(|cluster| (0..NODES).any(|node| *node_group(cluster, node) == *id))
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

    /// From the values of lbctl's tags.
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

    /// The first of the hundred node ports set aside for it.
    pub fn node_ports(self) -> u16 {
        30_000 + 100 * self.service as u16
    }
}

impl fmt::Debug for ServiceRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", CLUSTERS[self.cluster], self.id())
    }
}

/// A target that belongs to a Service, as its address or node port tells.
#[derive(Debug, Clone, Copy)]
pub struct Backend {
    pub service_ref: ServiceRef,
    pub node: u8,
    /// Absent for a node port.
    pub pod: Option<u8>,
}

impl Backend {
    /// `None` for the rival's targets.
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
        node_group(self.service_ref.cluster, self.node)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Client {
    Office,
    Partner,
    /// On the internet, and in nobody's source ranges.
    Stranger,
    /// In the VPC, and in nobody's source ranges.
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
