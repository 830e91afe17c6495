//! Describes the network that the contract tests run in, and tests how an `AwsApi` reads it.

use std::{collections::BTreeSet, slice::from_ref, sync::Arc};

use crate::{
    aws::{
        api::{AwsApi, InterfaceSelect, TagFilter, Written},
        model::{Address, Arn, Interface, Subnet, Write},
    },
    cloud::ErrorKind,
    model::Tags,
};

/// The account that the contract tests run against, with the network that it starts with.
pub struct TestAccount<'a> {
    pub cloud: &'a dyn AwsApi,
    /// Each of these subnets is in a zone of its own.
    pub public: Vec<Subnet>,
    pub private: Vec<Subnet>,
    pub eip: Address,
    /// This is a node's network interface, which also has a pod's address.
    pub node: Arc<Interface>,
}

pub const POD: &str = "10.0.49.1";

pub fn tags<const N: usize>(pairs: [(&str, &str); N]) -> Tags {
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}

pub fn filter(key: &str, values: &[&str]) -> TagFilter {
    [(key.to_owned(), values.iter().map(ToString::to_string).collect())].into()
}

/// Returns a well-formed ARN of the same kind that names no resource.
pub fn absent(like: &Arn) -> Arn {
    format!("{}/0000000000000000", like.rsplit_once('/').unwrap().0).into()
}

impl<'a> TestAccount<'a> {
    pub async fn read(cloud: &'a dyn AwsApi) -> Self {
        let mut subnets = cloud.subnets().await.unwrap();
        subnets.sort_by(|a, b| a.zone.cmp(&b.zone));
        let with_role = |role: &str| {
            let key = format!("kubernetes.io/role/{role}");
            subnets.iter().filter(|subnet| subnet.tags.contains_key(&key)).cloned().collect()
        };
        let pod = [POD.parse().unwrap()];
        Self {
            cloud,
            public: with_role("elb"),
            private: with_role("internal-elb"),
            eip: cloud.addresses().await.unwrap().remove(0),
            node: cloud.interfaces(InterfaceSelect::WithAddresses(&pod)).await.unwrap().remove(0),
        }
    }

    pub async fn write(&self, write: Write) -> Written {
        self.cloud.write(&write).await.unwrap_or_else(|error| panic!("{write:?}: {error}"))
    }

    pub async fn create(&self, write: Write) -> Arn {
        match self.write(write).await {
            Written::LoadBalancer(load_balancer) => load_balancer.arn,
            Written::Arn(arn) => arn,
            other => panic!("a create returned {other:?}"),
        }
    }

    /// Asserts that the write fails with this kind of error.
    pub async fn refuses(&self, kind: ErrorKind, write: Write) {
        let outcome = self.cloud.write(&write).await;
        assert_eq!(
            outcome.as_ref().map_err(|error| error.kind),
            Err(kind),
            "{write:?}: {outcome:?}"
        );
    }

    pub async fn the_network_is_read_by_every_selector(&self) {
        let Self { cloud, node, .. } = self;
        let vpc = cloud.vpcs().await.unwrap().into_iter().find(|vpc| vpc.id == node.vpc).unwrap();
        assert!(vpc.cidrs.contains(&"10.0.0.0/16".parse().unwrap()));
        let public: BTreeSet<_> = self.public.iter().map(|subnet| subnet.id.clone()).collect();
        assert_eq!(cloud.public_subnets(&vpc.id).await.unwrap(), public);
        assert_eq!(self.eip.held_by, None);

        assert!(node.primary);
        let instances = [node.instance.clone().unwrap(), "i-00000000000000000".into()];
        let found = cloud.interfaces(InterfaceSelect::OfInstances(&instances)).await;
        assert_eq!(found.unwrap(), from_ref(node));
        let security_groups = Vec::from_iter(node.security_groups.clone());
        assert!(
            cloud
                .interfaces(InterfaceSelect::InSecurityGroups(&security_groups))
                .await
                .unwrap()
                .contains(node)
        );
        let nobody = ["10.0.250.250".parse().unwrap()];
        for nothing in [
            InterfaceSelect::WithAddresses(&nobody),
            InterfaceSelect::WithAddresses(&[]),
            InterfaceSelect::OfInstances(&[]),
            InterfaceSelect::InSecurityGroups(&[]),
        ] {
            assert_eq!(cloud.interfaces(nothing).await.unwrap(), [], "{nothing:?}");
        }
        assert_eq!(cloud.endpoint_services().await.unwrap(), []);
        assert!(cloud.prefix_list_weights(&["pl-00000000".into()]).await.unwrap().is_empty());
    }
}
