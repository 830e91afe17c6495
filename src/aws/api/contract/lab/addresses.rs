//! Holds the test cases for a load balancer's Elastic IPs, subnets and IPv6 addresses.

use std::slice::from_ref;

use super::{
    super::{
        account::Outcome,
        requests::{set_subnets, zones},
    },
    LabAccount,
};
use crate::{
    aws::{
        api::Select,
        model::{
            AddressType, Arn, NewLoadBalancer, Scheme, SecurityGroupId, Switch, Write,
            default_load_balancer_attributes,
        },
    },
    cloud::ErrorKind::{InUse, Refused},
};

impl LabAccount<'_> {
    pub(super) async fn an_elastic_ip_serves_one_load_balancer(
        &self,
        frontend: &SecurityGroupId,
    ) -> Outcome<Arn> {
        let (account, cloud) = (&self.account, self.account.cloud);
        let with_elastic_ip = |new: &mut NewLoadBalancer| {
            new.scheme = Scheme::InternetFacing;
            new.security_groups.insert(frontend.clone());
            for zone in new.zones.values_mut() {
                zone.allocation = Some(self.elastic_ip.allocation.clone());
            }
        };
        let create = |suffix| account.new_load_balancer(suffix, with_elastic_ip);
        let arn = account.create(create("public")).await?;
        assert_eq!(account.create(create("public")).await?, arn);
        account.refuses(InUse, create("other")).await?;
        let reserved_name = account.new_load_balancer("x", |new| new.name = "internal-x".into());
        account.refuses(Refused, reserved_name).await?;

        assert!(account.load_balancer(&arn).await?.has_address(self.elastic_ip.ip.into()));
        assert!(cloud.addresses().await?[0].held_by.is_some());
        let defaults = default_load_balancer_attributes(Scheme::InternetFacing);
        assert_eq!(cloud.attributes(&arn).await?, defaults);
        assert_eq!(cloud.load_balancers(Select::All).await?.len(), 3);
        Ok(arn)
    }

    pub async fn a_deleted_load_balancer_frees_its_elastic_ip(&self, arn: &Arn) -> Outcome {
        self.account.write(Write::Delete(arn.clone())).await?;
        assert_eq!(self.account.cloud.addresses().await?, from_ref(&self.elastic_ip));
        Ok(())
    }

    pub(super) async fn subnets_and_address_types_change_only_as_aws_allows(
        &self,
        arn: &Arn,
    ) -> Outcome {
        let account = &self.account;
        account.refuses(Refused, set_subnets(arn, zones([&self.private_subnets[0]]))).await?;

        let mut wanted = account.load_balancer(arn).await?;
        wanted.zones.extend(zones([&account.subnets[1]]));
        wanted.address_type = AddressType::Dualstack;
        wanted.private_link_rules = Some(Switch::Off);
        account.write(set_subnets(arn, wanted.zones.clone())).await?;
        let set_security_groups = Write::SetSecurityGroups {
            load_balancer: arn.clone(),
            security_groups: wanted.security_groups.clone(),
            private_link_rules: wanted.private_link_rules,
        };
        account.write(set_security_groups).await?;
        let to = wanted.address_type;
        account.write(Write::SetAddressType { load_balancer: arn.clone(), to }).await?;
        assert_eq!(account.load_balancer(arn).await?, wanted);
        Ok(())
    }

    pub(super) async fn ipv6_addresses_come_only_with_dualstack(&self) -> Outcome {
        let (account, subnet) = (&self.account, &self.account.subnets[0]);
        let create = account.new_load_balancer("ipv6", |new| new.scheme = Scheme::InternetFacing);
        let arn = account.create(create).await?;
        let address = |index| subnet.ipv6_cidr.unwrap().hosts().nth(index).unwrap();
        let set_address = |index, to_dualstack| {
            let mut zones = zones([subnet]);
            zones.values_mut().for_each(|zone| zone.ipv6 = Some(address(index)));
            Write::SetSubnets { load_balancer: arn.clone(), zones, source_nat: None, to_dualstack }
        };
        account.refuses(Refused, set_address(10, false)).await?;
        account.write(set_address(10, true)).await?;
        let found = account.load_balancer(&arn).await?;
        assert_eq!(found.address_type, AddressType::Dualstack);
        assert!(found.has_address(address(10).into()));
        account.refuses(Refused, set_address(11, true)).await
    }
}
