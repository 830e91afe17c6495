//! Holds the test cases for quotas, and for the refusals that an emulator is likely to miss.

use super::{
    super::{
        account::Outcome,
        requests::{
            authorize, create_listener, deregister, forward_to, inside_vpc, register, revoke,
            rules, set_attribute, zones,
        },
        resources::{Resources, TARGET_PORT},
    },
    LabAccount,
};
use crate::{
    aws::model::{
        ACCESS_LOG_BUCKET, ACCESS_LOGS, Arn, CROSS_ZONE, Health, Protocol, Registration,
        SECONDARY_IPS, SecurityGroupId, TargetType, Write,
    },
    cloud::ErrorKind::{InvalidTarget, NotFound, Refused, TooManyTargets},
};

fn target(text: &str) -> Registration {
    inside_vpc(text.parse().unwrap())
}

fn outside_vpc(text: &str) -> Registration {
    Registration { outside_vpc: true, ..target(text) }
}

impl LabAccount<'_> {
    pub(super) async fn capacity_can_be_reserved_and_released(&self, arn: &Arn) -> Outcome {
        for units in [3000, 0] {
            self.account.write(Write::SetCapacity { load_balancer: arn.clone(), units }).await?;
            assert_eq!(self.account.cloud.capacity(arn).await?, units);
        }
        Ok(())
    }

    pub(super) async fn some_attributes_cannot_be_undone(&self, arn: &Arn) -> Outcome {
        for (key, value) in [
            (ACCESS_LOG_BUCKET, "logs"),
            (ACCESS_LOGS, "true"),
            (ACCESS_LOGS, "false"),
            (SECONDARY_IPS, "2"),
        ] {
            self.account.write(set_attribute(arn, key, value)).await?;
        }
        self.account.refuses(Refused, set_attribute(arn, ACCESS_LOG_BUCKET, "")).await?;
        self.account.refuses(Refused, set_attribute(arn, SECONDARY_IPS, "1")).await
    }

    /// This does not hold in a default VPC, where EC2 revokes the rules that it finds.
    pub(super) async fn rules_are_revoked_together_or_not_at_all(
        &self,
        id: &SecurityGroupId,
    ) -> Outcome {
        let account = &self.account;
        let before = account.security_group(id).await?.ingress;
        let open = rules(&[("udp 53 ::/0", ""), ("icmp 3/4 0.0.0.0/0", "mtu")]);
        account.write(authorize(id, open.clone())).await?;
        account
            .refuses(NotFound, revoke(id, rules(&[("udp 53 ::/0", ""), ("tcp 22 ::/0", "")])))
            .await?;
        let found = account.security_group(id).await?.ingress;
        assert_eq!(found, before.clone().into_iter().chain(open.clone()).collect());
        account.write(revoke(id, open)).await?;
        assert_eq!(account.security_group(id).await?.ingress, before);
        Ok(())
    }

    pub(super) async fn a_security_group_holds_sixty_rules(&self, id: &SecurityGroupId) -> Outcome {
        let before = self.account.security_group(id).await?.ingress;
        let on_port = |port| (format!("tcp {port} 10.0.0.0/8").parse().unwrap(), String::new());
        let rules = (before.len()..=60).map(on_port).collect();
        self.account.refuses(Refused, authorize(id, rules)).await?;
        assert_eq!(self.account.security_group(id).await?.ingress, before);
        Ok(())
    }

    pub(super) async fn targets_are_refused_together(&self, created: &Resources) -> Outcome {
        let (account, cloud, web) = (&self.account, self.account.cloud, &created.web);
        let create =
            account.new_target_group("nodes", |shape| shape.target_type = TargetType::Instance);
        let nodes = account.create(create).await?;
        let running = target(&format!("{}:30080", self.node.instance.as_ref().unwrap()));
        let absent = target("i-00000000000000000:30080");
        account.refuses(InvalidTarget, register(&nodes, [running, absent])).await?;
        assert!(cloud.targets(&nodes).await?.is_empty());

        let in_other_network = "192.168.0.1:8080";
        let both = [inside_vpc(account.target_on_port(9090)), target(in_other_network)];
        account.refuses(Refused, register(web, both)).await?;
        let earlier = (account.target_on_port(TARGET_PORT), Health::Healthy);
        assert_eq!(cloud.targets(web).await?, [earlier].into());
        account.write(register(web, [outside_vpc(in_other_network)])).await?;

        // The VPC's range holds this address, and none of its subnets does.
        let in_no_subnet = "10.0.250.1:80";
        account.refuses(Refused, register(web, [target(in_no_subnet)])).await?;
        account.write(register(web, [outside_vpc(in_no_subnet)])).await?;
        account.refuses(Refused, deregister(web, target(in_no_subnet))).await?;
        account.write(deregister(web, outside_vpc(in_no_subnet))).await?;
        Ok(())
    }

    pub(super) async fn a_zone_holds_five_hundred_targets(&self) -> Outcome {
        let account = &self.account;
        // The load balancer is in the second zone alone, and the pod is in the first.
        let second_zone = zones([&account.subnets[1]]);
        let create = account.new_load_balancer("full", |new| new.zones = second_zone);
        let load_balancer = account.create(create).await?;
        let pods = account.create_target_group("pods", Protocol::Tcp).await?;
        let settings = forward_to(&pods, Protocol::Tcp);
        account.create(create_listener(&load_balancer, 80, settings)).await?;

        let in_first_zone = |port| inside_vpc(account.target_on_port(port));
        account.write(register(&pods, (1..=500).map(in_first_zone))).await?;
        assert_eq!(account.cloud.targets(&pods).await?[&account.target_on_port(1)], Health::Unused);
        account.refuses(TooManyTargets, register(&pods, [in_first_zone(501)])).await?;
        account.write(register(&pods, [target("10.0.16.9:1")])).await?;
        account.write(set_attribute(&load_balancer, CROSS_ZONE, "true")).await?;
        let in_second_zone = ["10.0.16.9:1", "10.0.16.9:2"].map(target);
        account.refuses(TooManyTargets, register(&pods, in_second_zone)).await
    }

    pub(super) async fn a_quic_target_is_unused_without_a_listener(&self) -> Outcome {
        let account = &self.account;
        let idle = account.create_target_group("idle", Protocol::Quic).await?;
        let (target, quic_server_id) =
            (account.target_on_port(443), Some("0x0000000000000002".into()));
        account
            .write(register(&idle, [Registration { quic_server_id, ..inside_vpc(target.clone()) }]))
            .await?;
        assert_eq!(account.cloud.targets(&idle).await?, [(target, Health::Unused)].into());
        Ok(())
    }
}
