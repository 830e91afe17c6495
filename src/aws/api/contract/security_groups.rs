//! Holds the test cases for security groups and network interfaces.

use std::slice::from_ref;

use super::{
    account::{Outcome, TestAccount},
    requests::{authorize, filter, revoke, rules},
    resources::Resources,
};
use crate::{
    aws::{
        api::{InterfaceSelect, SecurityGroupSelect},
        model::Write,
    },
    cloud::ErrorKind::{Duplicate, NotFound},
};

impl TestAccount<'_> {
    pub async fn the_network_interface_is_found(&self) -> Outcome {
        for select in [
            InterfaceSelect::WithAddresses(from_ref(&self.target_address)),
            InterfaceSelect::InSecurityGroups(from_ref(&self.target_security_group)),
        ] {
            let is_found = self.cloud.interfaces(select).await?.iter().any(|interface| {
                interface.addresses.contains(&self.target_address)
                    && interface.security_groups.contains(&self.target_security_group)
            });
            assert!(is_found, "{select:?} did not find the network interface");
        }
        for nothing in [
            InterfaceSelect::WithAddresses(&[]),
            InterfaceSelect::OfInstances(&[]),
            InterfaceSelect::InSecurityGroups(&[]),
        ] {
            assert_eq!(self.cloud.interfaces(nothing).await?, [], "{nothing:?}");
        }
        Ok(())
    }

    pub async fn a_security_group_is_created_once_and_found(&self, created: &Resources) -> Outcome {
        let (id, key) = (&created.frontend, self.tag_key());
        self.refuses(Duplicate, self.new_frontend()).await?;
        let security_group = self.security_group(id).await?;
        let vpc = self.cloud.vpcs().await?.into_iter().find(|vpc| vpc.id == security_group.vpc);
        let mut egress = rules(&[("all 0.0.0.0/0", "")]);
        if vpc.unwrap().cidrs.iter().any(|cidr| cidr.addr().is_ipv6()) {
            egress.extend(rules(&[("all ::/0", "")]));
        }
        assert_eq!((&security_group.ingress, &security_group.egress), (&rules(&[]), &egress));

        for (select, found) in [
            (SecurityGroupSelect::Ids(&[id.clone(), "sg-00000000000000000".into()]), 1),
            (SecurityGroupSelect::Names(&[self.name("front"), self.name("absent")]), 1),
            (SecurityGroupSelect::Tagged(&filter(&key, &[])), 1),
            (SecurityGroupSelect::Tagged(&filter(&key, &["db", "web"])), 1),
            (SecurityGroupSelect::Tagged(&filter(&key, &["w*"])), 0),
            (SecurityGroupSelect::Ids(&[]), 0),
            (SecurityGroupSelect::Names(&[]), 0),
            (SecurityGroupSelect::Naming(&[]), 0),
        ] {
            let security_groups = self.cloud.security_groups(select).await?;
            assert_eq!(security_groups, vec![security_group.clone(); found], "{select:?}");
        }
        let naming = self.cloud.security_groups(SecurityGroupSelect::Naming(from_ref(id))).await?;
        assert_eq!(naming, [self.security_group(&self.target_security_group).await?]);
        Ok(())
    }

    /// The rules name only addresses that are reserved for documentation, so they admit no client.
    pub async fn rules_are_added_together_or_not_at_all(&self, created: &Resources) -> Outcome {
        let frontend = &created.frontend;
        let (web, new) = (("tcp 80-443 192.0.2.0/24", "ours"), ("tcp 22 192.0.2.0/24", ""));
        let others = [
            ("udp 53 2001:db8:ffff::/48", ""),
            ("icmp 3/4 198.51.100.0/24", "mtu"),
            ("all 203.0.113.0/24", ""),
        ];
        let first = rules(&[&[web][..], &others].concat());
        self.write(authorize(frontend, first.clone())).await?;

        self.refuses(Duplicate, authorize(frontend, rules(&[new, (web.0, "other words")]))).await?;
        self.refuses(NotFound, revoke(frontend, rules(&[new]))).await?;
        self.refuses(NotFound, authorize(frontend, rules(&[("tcp 1 sg-00000000", "")]))).await?;
        assert_eq!(self.security_group(frontend).await?.ingress, first);

        let described = rules(&[(web.0, "theirs")]);
        self.write(Write::Redescribe {
            security_group: frontend.clone(),
            rules: described.clone(),
        })
        .await?;
        self.write(revoke(frontend, rules(&others))).await?;
        assert_eq!(self.security_group(frontend).await?.ingress, described);
        Ok(())
    }
}
