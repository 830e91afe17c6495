//! Converts the SDK's ELB types to the model's. `None` means that lbctl cannot read the response.

use std::{collections::BTreeMap, str::FromStr};

use aws_sdk_elasticloadbalancingv2::types as sdk;

use crate::{
    aws::model::{
        AddressType, Alpn, Arn, Health, HealthCheck, HealthProtocol, IdentityFilter, Listener,
        ListenerRule, ListenerSettings, LoadBalancer, LoadBalancerState, MutualTls, Protocol,
        Registration, Scheme, Target, TargetGroup, TargetGroupShape, TargetHealth, Tls, Zone,
    },
    k8s::objects::Family,
};

fn parsed<T: FromStr>(word: Option<impl AsRef<str>>) -> Option<T> {
    word?.as_ref().parse().ok()
}

fn to_u16(number: Option<i32>) -> Option<u16> {
    number?.try_into().ok()
}

/// Converts a load balancer. It accepts missing fields, since other types of load balancer lack
/// some.
pub fn load_balancer(row: &sdk::LoadBalancer) -> Option<LoadBalancer> {
    let dualstack =
        row.ip_address_type().is_some_and(|kind| kind.as_str().starts_with("dualstack"));
    let state = parsed(row.state().and_then(sdk::LoadBalancerState::code));
    let scheme = parsed(row.scheme()).unwrap_or(Scheme::Internal);
    Some(LoadBalancer {
        arn: row.load_balancer_arn()?.into(),
        dns_name: row.dns_name().unwrap_or_default().to_owned(),
        scheme,
        vpc: row.vpc_id()?.into(),
        state: state.unwrap_or(LoadBalancerState::Provisioning),
        address_type: if dualstack { AddressType::Dualstack } else { AddressType::Ipv4 },
        zones: row
            .availability_zones()
            .iter()
            .map(|row| zone(row, scheme))
            .collect::<Option<_>>()?,
        security_groups: row.security_groups().iter().map(|id| id.as_str().into()).collect(),
        private_link_rules: parsed(
            row.enforce_security_group_inbound_rules_on_private_link_traffic(),
        ),
        source_nat: row.enable_prefix_for_ipv6_source_nat()
            == Some(&sdk::EnablePrefixForIpv6SourceNatEnum::On),
    })
}

fn zone(row: &sdk::AvailabilityZone, scheme: Scheme) -> Option<(String, Zone)> {
    let addresses = || row.load_balancer_addresses().iter();
    let zone = Zone {
        subnet: row.subnet_id()?.into(),
        allocation: addresses().find_map(|address| address.allocation_id()).map(Into::into),
        public_ip: addresses().find_map(|address| parsed(address.ip_address())),
        // AWS may report an address that it chose, and takes one back only for an internal scheme.
        private_ipv4: match scheme {
            Scheme::Internal => {
                addresses().find_map(|address| parsed(address.private_ipv4_address()))
            }
            Scheme::InternetFacing => None,
        },
        ipv6: addresses().find_map(|address| parsed(address.ipv6_address())),
        source_nat_prefix: row.source_nat_ipv6_prefixes().first().cloned(),
    };
    Some((row.zone_name()?.to_owned(), zone))
}

pub fn listener(row: &sdk::Listener) -> Option<Listener> {
    let protocol = parsed(row.protocol())?;
    let action = forward_action(row.default_actions())?;
    let settings = ListenerSettings {
        protocol,
        forward: forward(action)?,
        sticky: is_sticky(action),
        order: action.order(),
        tls: if protocol == Protocol::Tls { Some(tls(row)?) } else { None },
    };
    Some(Listener { arn: row.listener_arn()?.into(), port: to_u16(row.port())?, settings })
}

pub fn rule(row: &sdk::Rule) -> Option<ListenerRule> {
    let action = forward_action(row.actions())?;
    let clients = match row.conditions() {
        [only] => parsed(only.source_ip_config().and_then(|config| config.ip_address_type())),
        _ => None,
    };
    Some(ListenerRule {
        arn: row.rule_arn()?.into(),
        priority: parsed(row.priority())?,
        clients,
        forward: forward(action)?,
        sticky: is_sticky(action),
    })
}

fn forward_action(actions: &[sdk::Action]) -> Option<&sdk::Action> {
    actions.iter().find(|action| action.r#type() == Some(&sdk::ActionTypeEnum::Forward))
}

fn is_sticky(action: &sdk::Action) -> bool {
    let stickiness =
        action.forward_config().and_then(|config| config.target_group_stickiness_config());
    stickiness.and_then(|stickiness| stickiness.enabled()).unwrap_or(false)
}

/// Returns `None` if mutual TLS is off.
fn mutual_tls(row: &sdk::MutualAuthenticationAttributes) -> Option<MutualTls> {
    fn text(word: Option<impl AsRef<str>>) -> String {
        word.map_or_else(String::new, |word| word.as_ref().to_owned())
    }
    let identity_filters =
        row.client_certificate_identity_filters().iter().map(|filter| IdentityFilter {
            field: text(filter.field()),
            match_type: text(filter.match_type()),
            value: text(filter.value()),
            action: text(filter.action()),
        });
    Some(MutualTls {
        mode: row.mode().filter(|mode| *mode != "off")?.to_owned(),
        trust_store: row.trust_store_arn().map(Arn::from),
        ignore_expiry: row.ignore_client_certificate_expiry(),
        advertise_ca_names: parsed(row.advertise_trust_store_ca_names()),
        identity_filters: identity_filters.collect(),
    })
}

fn forward(action: &sdk::Action) -> Option<BTreeMap<Arn, u16>> {
    let weighted = |target_group: &sdk::TargetGroupTuple| {
        Some((target_group.target_group_arn()?.into(), to_u16(target_group.weight()).unwrap_or(1)))
    };
    match action.forward_config().map(|config| config.target_groups()).unwrap_or_default() {
        [] => Some([(action.target_group_arn()?.into(), 1)].into()),
        [lone] => Some([(lone.target_group_arn()?.into(), 1)].into()),
        several => several.iter().map(weighted).collect(),
    }
}

fn tls(row: &sdk::Listener) -> Option<Tls> {
    Some(Tls {
        certificate: row.certificates().first()?.certificate_arn()?.into(),
        policy: row.ssl_policy()?.to_owned(),
        mutual_tls: row.mutual_authentication().and_then(mutual_tls),
        alpn: row.alpn_policy().first().map_or(Some(Alpn::None), |word| word.parse().ok())?,
    })
}

/// Returns whether a Network Load Balancer could use the target group.
pub fn is_for_network_load_balancers(row: &sdk::TargetGroup) -> bool {
    parsed::<Protocol>(row.protocol()).is_some()
}

pub fn target_group(row: &sdk::TargetGroup) -> Option<TargetGroup> {
    Some(TargetGroup {
        arn: row.target_group_arn()?.into(),
        load_balancer: row.load_balancer_arns().first().map(|arn| arn.as_str().into()),
        shape: TargetGroupShape {
            protocol: parsed(row.protocol())?,
            port: to_u16(row.port())?,
            vpc: row.vpc_id()?.into(),
            target_type: parsed(row.target_type())?,
            family: parsed(row.ip_address_type()).unwrap_or(Family::Ipv4),
        },
        health: health_check(row)?,
    })
}

fn health_check(row: &sdk::TargetGroup) -> Option<HealthCheck> {
    let protocol = parsed(row.health_check_protocol())?;
    let for_http = |text: Option<&str>| {
        if protocol == HealthProtocol::Tcp { None } else { text.map(str::to_owned) }
    };
    Some(HealthCheck {
        protocol,
        port: parsed(row.health_check_port())?,
        path: for_http(row.health_check_path()),
        success_codes: for_http(row.matcher().and_then(sdk::Matcher::http_code)),
        interval: to_u16(row.health_check_interval_seconds())?,
        timeout: to_u16(row.health_check_timeout_seconds())?,
        healthy_threshold: to_u16(row.healthy_threshold_count())?,
        unhealthy_threshold: to_u16(row.unhealthy_threshold_count())?,
    })
}

pub fn targets(rows: &[sdk::TargetHealthDescription]) -> Option<(Vec<Registration>, TargetHealth)> {
    let (mut registrations, mut health) = (Vec::new(), TargetHealth::default());
    for row in rows {
        let (registration, state) = target(row)?;
        let target = &registration.target;
        health.states.insert(target.clone(), state);
        if let Some(reason) = row.target_health().and_then(sdk::TargetHealth::reason) {
            health.reasons.insert(target.clone(), reason.as_str().to_owned());
        }
        if row
            .administrative_override()
            .and_then(sdk::AdministrativeOverride::state)
            .is_some_and(|state| state.as_str().starts_with("zonal_shift"))
        {
            health.shifted.insert(target.clone());
        }
        registrations.push(registration);
    }
    Some((registrations, health))
}

fn target(row: &sdk::TargetHealthDescription) -> Option<(Registration, Health)> {
    let (target, state) = (row.target()?, row.target_health()?);
    let is_deregistered =
        state.reason() == Some(&sdk::TargetHealthReasonEnum::DeregistrationInProgress);
    let health = match state.state()? {
        _ if is_deregistered => Health::Draining,
        // The target is draining because it failed its health checks, but it is still registered.
        sdk::TargetHealthStateEnum::UnhealthyDraining => Health::Unhealthy,
        state => parsed(Some(state)).unwrap_or(Health::Unavailable),
    };
    let registration = Registration {
        zone: None,
        target: Target { host: target.id()?.into(), port: to_u16(target.port())? },
        outside_vpc: target.availability_zone() == Some("all"),
        quic_server_id: target.quic_server_id().map(str::to_owned),
    };
    Some((registration, health))
}
