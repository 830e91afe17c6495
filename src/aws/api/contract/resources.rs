//! Creates the resources that the test cases share.

use std::collections::BTreeSet;

use super::{
    account::{Outcome, TestAccount, arn_of},
    requests::{TCP_CHECK, authorize, create_listener, forward_to, rules, tags, zones},
};
use crate::{
    aws::{
        api::Written,
        model::{
            AddressType, Arn, NewLoadBalancer, Protocol, Rules, Scheme, SecurityGroupId,
            TargetGroupShape, TargetType, Write,
        },
    },
    cloud::ErrorKind::NotFound,
    k8s::objects::Family,
};

pub const LISTENER_PORT: u16 = 443;
pub const TARGET_PORT: u16 = 8080;

/// The resources that exist before the first case runs. Both load balancers are internal.
pub struct Resources {
    /// An inbound rule of the target's security group names this security group.
    pub frontend: SecurityGroupId,
    /// This load balancer has the security group and the listener.
    pub edge: Arn,
    /// This load balancer was created without a security group.
    pub bare: Arn,
    pub listener: Arn,
    /// The listener forwards to this target group.
    pub web: Arn,
    /// No listener forwards to this target group.
    pub spare: Arn,
}

impl TestAccount<'_> {
    pub async fn create_resources(&self) -> Outcome<Resources> {
        let Written::SecurityGroup(frontend) = self.write(self.new_frontend()).await? else {
            panic!("AWS did not return the id of the security group")
        };
        let allow_frontend = authorize(&self.target_security_group, rule_from(&frontend));
        let is_known = "AWS knows a new security group";
        self.write_with_retries(is_known, NotFound, allow_frontend).await?;
        let edge =
            arn_of(self.write_with_retries(is_known, NotFound, self.new_edge(&frontend)).await?);
        let bare = self.create(self.new_load_balancer("bare", |_| ())).await?;
        let web = self.create_target_group("web", Protocol::Tcp).await?;
        let spare = self.create_target_group("spare", Protocol::Tcp).await?;
        for load_balancer in [&edge, &bare] {
            self.wait_until_active(load_balancer).await?;
        }
        let settings = forward_to(&web, Protocol::Tcp);
        let listener = self.create(create_listener(&edge, LISTENER_PORT, settings)).await?;
        Ok(Resources { frontend, edge, bare, listener, web, spare })
    }

    /// Returns the key of a tag that only the suite's resources have.
    pub fn tag_key(&self) -> String {
        self.name("team")
    }

    pub fn new_frontend(&self) -> Write {
        Write::CreateSecurityGroup {
            name: self.name("front"),
            description: "Clients".into(),
            vpc: self.subnets[0].vpc.clone(),
            tags: tags([(&self.tag_key(), "web")]),
        }
    }

    pub fn new_edge(&self, frontend: &SecurityGroupId) -> Write {
        self.new_load_balancer("edge", |new| new.security_groups = [frontend.clone()].into())
    }

    pub fn new_load_balancer(
        &self,
        suffix: &str,
        change: impl FnOnce(&mut NewLoadBalancer),
    ) -> Write {
        let mut new = NewLoadBalancer {
            name: self.name(suffix),
            scheme: Scheme::Internal,
            address_type: AddressType::Ipv4,
            zones: zones([&self.subnets[0]]),
            security_groups: BTreeSet::new(),
            source_nat: false,
            tags: tags([(&self.tag_key(), suffix)]),
        };
        change(&mut new);
        Write::CreateLoadBalancer(new.into())
    }

    pub fn new_target_group(
        &self,
        suffix: &str,
        change: impl FnOnce(&mut TargetGroupShape),
    ) -> Write {
        let mut shape = TargetGroupShape {
            protocol: Protocol::Tcp,
            port: TARGET_PORT,
            vpc: self.subnets[0].vpc.clone(),
            target_type: TargetType::Ip,
            family: Family::Ipv4,
        };
        change(&mut shape);
        let name = self.name(suffix);
        Write::CreateTargetGroup { name, shape, health: TCP_CHECK, tags: tags([]) }
    }

    pub async fn create_target_group(&self, suffix: &str, protocol: Protocol) -> Outcome<Arn> {
        self.create(self.new_target_group(suffix, |shape| shape.protocol = protocol)).await
    }
}

/// Returns the inbound rule that lets `frontend` reach the target.
pub fn rule_from(frontend: &SecurityGroupId) -> Rules {
    rules(&[(&format!("tcp {TARGET_PORT} {frontend}"), "")])
}
