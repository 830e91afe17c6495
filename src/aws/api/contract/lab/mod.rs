//! Holds the test cases that need the account of `tests/fixtures/contract.toml`.
//!
//! They run against the snapshot and the lab, and never in a real account. `docs/trial.md` lists
//! what they cover.

mod addresses;
mod limits;
mod tls;

use std::{collections::BTreeSet, slice::from_ref, sync::Arc, time::Duration};

use super::{
    account::{Outcome, TestAccount},
    requests::{set_attribute, tags},
    resources::Resources,
    tags_and_attributes::default_attributes,
};
use crate::aws::{
    api::{AwsApi, InterfaceSelect},
    model::{Address, Arn, Interface, Subnet},
};

/// An account with a known network. Its `account` has the public subnets, and waits for nothing.
pub struct LabAccount<'a> {
    pub account: TestAccount<'a>,
    private_subnets: Vec<Subnet>,
    elastic_ip: Address,
    /// This is a node's network interface, which also has the pod's address.
    node: Arc<Interface>,
}

impl<'a> LabAccount<'a> {
    pub async fn read(cloud: &'a dyn AwsApi) -> Outcome<Self> {
        let mut subnets = cloud.subnets().await?;
        subnets.sort_by(|left, right| left.zone.cmp(&right.zone));
        let with_role = |role: &str| {
            let key = format!("kubernetes.io/role/{role}");
            subnets.iter().filter(|subnet| subnet.tags.contains_key(&key)).cloned().collect()
        };
        let pod = "10.0.49.1".parse().unwrap();
        let node = cloud.interfaces(InterfaceSelect::WithAddresses(&[pod])).await?.remove(0);
        let account = TestAccount {
            cloud,
            prefix: "contract".into(),
            subnets: with_role("elb"),
            target_address: pod,
            target_security_group: node.security_groups.first().unwrap().clone(),
            pause: Duration::ZERO,
            timeout: Duration::ZERO,
        };
        let elastic_ip = cloud.addresses().await?.remove(0);
        Ok(Self { account, private_subnets: with_role("internal-elb"), elastic_ip, node })
    }

    pub async fn the_network_is_read_by_every_selector(&self) -> Outcome {
        let (cloud, node) = (self.account.cloud, &self.node);
        let vpc = cloud.vpcs().await?.into_iter().find(|vpc| vpc.id == node.vpc).unwrap();
        assert!(vpc.cidrs.contains(&"10.0.0.0/16".parse().unwrap()));
        assert!(vpc.cidrs.iter().any(|cidr| cidr.addr().is_ipv6()));
        let public = BTreeSet::from_iter(self.account.subnets.iter().map(|each| each.id.clone()));
        assert_eq!(cloud.public_subnets(&vpc.id).await?, public);
        assert_eq!(self.elastic_ip.held_by, None);

        assert!(node.primary);
        let instances = [node.instance.clone().unwrap(), "i-00000000000000000".into()];
        let found = cloud.interfaces(InterfaceSelect::OfInstances(&instances)).await?;
        assert_eq!(found, from_ref(node));
        let security_groups =
            InterfaceSelect::InSecurityGroups(from_ref(&self.account.target_security_group));
        assert!(cloud.interfaces(security_groups).await?.contains(node));
        let unused = ["10.0.250.250".parse().unwrap()];
        assert_eq!(cloud.interfaces(InterfaceSelect::WithAddresses(&unused)).await?, []);
        assert_eq!(cloud.endpoint_services().await?, []);
        assert!(cloud.prefix_list_weights(&["pl-00000000".into()]).await?.is_empty());
        Ok(())
    }

    pub async fn new_resources_have_exactly_the_default_attributes(
        &self,
        created: &Resources,
    ) -> Outcome {
        for (arn, defaults) in default_attributes(created) {
            assert_eq!(self.account.cloud.attributes(arn).await?, defaults, "{arn}");
        }
        Ok(())
    }

    async fn a_listener_has_only_the_attribute_that_was_set(&self, listener: &Arn) -> Outcome {
        let (key, value) = ("tcp.idle_timeout.seconds", "600");
        self.account.write(set_attribute(listener, key, value)).await?;
        assert_eq!(self.account.cloud.attributes(listener).await?, tags([(key, value)]));
        Ok(())
    }

    /// Runs the cases, and returns the load balancer that has the Elastic IP.
    pub async fn run_cases(&self, created: &Resources) -> Outcome<Arn> {
        let public = self.an_elastic_ip_serves_one_load_balancer(&created.frontend).await?;
        self.subnets_and_address_types_change_only_as_aws_allows(&public).await?;
        self.ipv6_addresses_come_only_with_dualstack().await?;
        self.capacity_can_be_reserved_and_released(&public).await?;
        self.some_attributes_cannot_be_undone(&created.bare).await?;
        self.a_listener_has_only_the_attribute_that_was_set(&created.listener).await?;
        self.rules_are_revoked_together_or_not_at_all(&created.frontend).await?;
        self.a_security_group_holds_sixty_rules(&created.frontend).await?;
        self.targets_are_refused_together(created).await?;
        self.a_zone_holds_five_hundred_targets().await?;
        self.a_quic_target_is_unused_without_a_listener().await?;
        let listener = self.a_listener_can_start_and_stop_using_tls(&public).await?;
        self.certificates_can_be_added_and_removed(&listener).await?;
        self.mutual_tls_is_kept(&created.bare).await?;
        Ok(public)
    }
}
