//! Makes the ELB calls that create, change or delete a resource.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_elasticloadbalancingv2::types as sdk;

use super::{decode, encode, wrong_kind_of_arn};
use crate::{
    aws::{
        api::{
            Written,
            sdk::{action::Action, client::Client},
        },
        model::{
            AddressType, Alpn, Arn, ArnKind, Attributes, HealthCheck, ListenerSettings,
            NewLoadBalancer, Registration, SecurityGroupId, Switch, TargetGroupShape, Zone,
        },
    },
    cloud::Result,
    model::Tags,
};

const ATTRIBUTES_IN_A_CALL: usize = 20;

/// Sets the health check on a request. This is a macro because the SDK's create and modify requests
/// share these setters, but no trait.
macro_rules! with_health_check {
    ($request:expr, $health:ident) => {
        $request
            .health_check_protocol($health.protocol.into_str().into())
            .health_check_port($health.port.to_string())
            .set_health_check_path($health.path.clone())
            .set_matcher(encode::matcher($health))
            .health_check_interval_seconds($health.interval.into())
            .health_check_timeout_seconds($health.timeout.into())
            .healthy_threshold_count($health.healthy_threshold.into())
            .unhealthy_threshold_count($health.unhealthy_threshold.into())
    };
}

macro_rules! with_settings {
    ($request:expr, $settings:ident) => {{
        let tls = $settings.tls.as_ref();
        $request
            .protocol($settings.protocol.into_str().into())
            .default_actions(encode::forward($settings))
            .set_certificates(tls.map(|tls| vec![encode::certificate(&tls.certificate)]))
            .set_mutual_authentication($settings.mutual_tls().map(encode::mutual_tls))
            .set_ssl_policy(tls.map(|tls| tls.policy.clone()))
    }};
}

macro_rules! with_attributes {
    ($request:expr, $kind:ty, $pairs:ident) => {{
        let pair = |&(key, value)| <$kind>::builder().key(key).value(value).build();
        $request.set_attributes(Some($pairs.iter().map(pair).collect()))
    }};
}

fn created(action: Action, arn: Option<&str>) -> Result<Written> {
    arn.map(|arn| Written::Arn(arn.into())).ok_or_else(|| action.unreadable("what it created"))
}

fn ids(security_groups: &BTreeSet<SecurityGroupId>) -> Vec<String> {
    security_groups.iter().map(ToString::to_string).collect()
}

impl Client {
    pub async fn create_load_balancer(&self, new: &NewLoadBalancer) -> Result<Written> {
        let action = Action::CreateLoadBalancer;
        let request = (self.sdk().await?.elb.create_load_balancer())
            .r#type(sdk::LoadBalancerTypeEnum::Network)
            .name(&new.name)
            .scheme(new.scheme.into_str().into())
            .ip_address_type(new.address_type.into_str().into())
            .set_subnet_mappings(Some(encode::mappings(&new.zones)))
            .set_security_groups(Some(ids(&new.security_groups)).filter(|ids| !ids.is_empty()))
            .set_enable_prefix_for_ipv6_source_nat(new.source_nat.then(|| "on".into()))
            .set_tags(encode::tags(&new.tags));
        let answer = self.send(action, || request.clone().send()).await?;
        let made = answer.load_balancers().first().and_then(decode::load_balancer);
        made.map(|made| Written::LoadBalancer(made.into()))
            .ok_or_else(|| action.unreadable(&new.name))
    }

    pub async fn set_subnets(
        &self,
        load_balancer: &Arn,
        zones: &BTreeMap<String, Zone>,
        source_nat: Option<Switch>,
        to_dualstack: bool,
    ) -> Result<Written> {
        let request = (self.sdk().await?.elb.set_subnets())
            .set_ip_address_type(to_dualstack.then_some(sdk::IpAddressType::Dualstack))
            .load_balancer_arn(&**load_balancer)
            .set_subnet_mappings(Some(encode::mappings(zones)))
            .set_enable_prefix_for_ipv6_source_nat(
                source_nat.map(|switch| switch.into_str().into()),
            );
        self.change(Action::SetSubnets, || request.clone().send()).await
    }

    pub async fn set_security_groups(
        &self,
        load_balancer: &Arn,
        security_groups: &BTreeSet<SecurityGroupId>,
        private_link_rules: Option<Switch>,
    ) -> Result<Written> {
        let enforce = private_link_rules.map(|switch| switch.into_str().into());
        let request = (self.sdk().await?.elb.set_security_groups())
            .load_balancer_arn(&**load_balancer)
            .set_security_groups(Some(ids(security_groups)))
            .set_enforce_security_group_inbound_rules_on_private_link_traffic(enforce);
        self.change(Action::SetSecurityGroups, || request.clone().send()).await
    }

    pub async fn set_address_type(&self, load_balancer: &Arn, to: AddressType) -> Result<Written> {
        let request = (self.sdk().await?.elb.set_ip_address_type())
            .load_balancer_arn(&**load_balancer)
            .ip_address_type(to.into_str().into());
        self.change(Action::SetIpAddressType, || request.clone().send()).await
    }

    pub async fn set_capacity(&self, load_balancer: &Arn, units: u32) -> Result<Written> {
        let request =
            self.sdk().await?.elb.modify_capacity_reservation().load_balancer_arn(&**load_balancer);
        let request = match i32::try_from(units).unwrap_or(i32::MAX) {
            0 => request.reset_capacity_reservation(true),
            units => request.minimum_load_balancer_capacity(
                sdk::MinimumLoadBalancerCapacity::builder().capacity_units(units).build(),
            ),
        };
        self.change(Action::ModifyCapacityReservation, || request.clone().send()).await
    }

    pub async fn create_listener(
        &self,
        load_balancer: &Arn,
        port: u16,
        settings: &ListenerSettings,
        tags: &Tags,
    ) -> Result<Written> {
        let action = Action::CreateListener;
        let alpn = settings.tls.as_ref().map(|tls| tls.alpn).filter(|&alpn| alpn != Alpn::None);
        let request = with_settings!(self.sdk().await?.elb.create_listener(), settings)
            .load_balancer_arn(&**load_balancer)
            .port(port.into())
            .set_alpn_policy(alpn.map(|alpn| vec![alpn.to_string()]))
            .set_tags(encode::tags(tags));
        let answer = self.send(action, || request.clone().send()).await?;
        created(action, answer.listeners().first().and_then(|listener| listener.listener_arn()))
    }

    pub async fn modify_listener(&self, arn: &Arn, settings: &ListenerSettings) -> Result<Written> {
        // ELB keeps the ALPN policy if the request omits it, so the policy `None` is sent too.
        let request = with_settings!(self.sdk().await?.elb.modify_listener(), settings)
            .listener_arn(&**arn)
            .set_alpn_policy(settings.tls.as_ref().map(|tls| vec![tls.alpn.to_string()]));
        self.change(Action::ModifyListener, || request.clone().send()).await
    }

    pub async fn add_certificate(&self, listener: &Arn, certificate: &Arn) -> Result<Written> {
        let request = (self.sdk().await?.elb.add_listener_certificates())
            .listener_arn(&**listener)
            .certificates(encode::certificate(certificate));
        self.change(Action::AddListenerCertificates, || request.clone().send()).await
    }

    pub async fn remove_certificate(&self, listener: &Arn, certificate: &Arn) -> Result<Written> {
        let request = (self.sdk().await?.elb.remove_listener_certificates())
            .listener_arn(&**listener)
            .certificates(encode::certificate(certificate));
        self.change(Action::RemoveListenerCertificates, || request.clone().send()).await
    }

    pub async fn create_target_group(
        &self,
        name: &str,
        shape: &TargetGroupShape,
        health: &HealthCheck,
        tags: &Tags,
    ) -> Result<Written> {
        let action = Action::CreateTargetGroup;
        let request = with_health_check!(self.sdk().await?.elb.create_target_group(), health)
            .name(name)
            .protocol(shape.protocol.into_str().into())
            .port(shape.port.into())
            .vpc_id(&*shape.vpc)
            .target_type(shape.target_type.into_str().into())
            .ip_address_type(shape.family.into_str().into())
            .set_tags(encode::tags(tags));
        let answer = self.send(action, || request.clone().send()).await?;
        created(
            action,
            answer.target_groups().first().and_then(|target_group| target_group.target_group_arn()),
        )
    }

    pub async fn set_health_check(
        &self,
        target_group: &Arn,
        health: &HealthCheck,
    ) -> Result<Written> {
        let request = with_health_check!(self.sdk().await?.elb.modify_target_group(), health)
            .target_group_arn(&**target_group);
        self.change(Action::ModifyTargetGroup, || request.clone().send()).await
    }

    pub async fn register(&self, target_group: &Arn, targets: &[Registration]) -> Result<Written> {
        let request = (self.sdk().await?.elb.register_targets())
            .target_group_arn(&**target_group)
            .set_targets(Some(encode::targets(targets)));
        self.change(Action::RegisterTargets, || request.clone().send()).await
    }

    pub async fn deregister(
        &self,
        target_group: &Arn,
        targets: &[Registration],
    ) -> Result<Written> {
        let request = (self.sdk().await?.elb.deregister_targets())
            .target_group_arn(&**target_group)
            .set_targets(Some(encode::targets(targets)));
        self.change(Action::DeregisterTargets, || request.clone().send()).await
    }

    pub async fn set_attributes(&self, of: &Arn, attributes: &Attributes) -> Result<Written> {
        let pairs: Vec<_> = attributes.iter().collect();
        for batch in pairs.chunks(ATTRIBUTES_IN_A_CALL) {
            self.set_some_attributes(of, batch).await?;
        }
        Ok(Written::Nothing)
    }

    async fn set_some_attributes(&self, of: &Arn, pairs: &[(&String, &String)]) -> Result<Written> {
        let (elb, arn) = (&self.sdk().await?.elb, &**of);
        match of.kind() {
            Some(ArnKind::NetworkLoadBalancer) => {
                let request = elb.modify_load_balancer_attributes().load_balancer_arn(arn);
                let request = with_attributes!(request, sdk::LoadBalancerAttribute, pairs);
                self.change(Action::ModifyLoadBalancerAttributes, || request.clone().send()).await
            }
            Some(ArnKind::Listener) => {
                let request = elb.modify_listener_attributes().listener_arn(arn);
                let request = with_attributes!(request, sdk::ListenerAttribute, pairs);
                self.change(Action::ModifyListenerAttributes, || request.clone().send()).await
            }
            Some(ArnKind::TargetGroup) => {
                let request = elb.modify_target_group_attributes().target_group_arn(arn);
                let request = with_attributes!(request, sdk::TargetGroupAttribute, pairs);
                self.change(Action::ModifyTargetGroupAttributes, || request.clone().send()).await
            }
            Some(ArnKind::OtherLoadBalancer) | None => {
                Err(wrong_kind_of_arn(Action::ModifyLoadBalancerAttributes, of))
            }
        }
    }

    pub async fn delete(&self, resource: &Arn) -> Result<Written> {
        let (elb, arn) = (&self.sdk().await?.elb, &**resource);
        match resource.kind() {
            Some(ArnKind::NetworkLoadBalancer) => {
                let send = || elb.delete_load_balancer().load_balancer_arn(arn).send();
                self.change(Action::DeleteLoadBalancer, send).await
            }
            Some(ArnKind::Listener) => {
                let send = || elb.delete_listener().listener_arn(arn).send();
                self.change(Action::DeleteListener, send).await
            }
            Some(ArnKind::TargetGroup) => {
                let send = || elb.delete_target_group().target_group_arn(arn).send();
                self.change(Action::DeleteTargetGroup, send).await
            }
            Some(ArnKind::OtherLoadBalancer) | None => {
                Err(wrong_kind_of_arn(Action::DeleteLoadBalancer, resource))
            }
        }
    }

    pub async fn tag(&self, arn: &Arn, tags: &Tags) -> Result<Written> {
        let request =
            self.sdk().await?.elb.add_tags().resource_arns(&**arn).set_tags(encode::tags(tags));
        self.change(Action::AddTags, || request.clone().send()).await
    }

    pub async fn untag(&self, arn: &Arn, keys: &BTreeSet<String>) -> Result<Written> {
        let request = (self.sdk().await?.elb.remove_tags())
            .resource_arns(&**arn)
            .set_tag_keys(Some(keys.iter().cloned().collect()));
        self.change(Action::RemoveTags, || request.clone().send()).await
    }
}
