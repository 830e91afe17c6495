//! Builds the requests and values that several test cases use.

use std::collections::BTreeMap;

use crate::{
    aws::{
        api::TagFilter,
        model::{
            Arn, HealthCheck, HealthPort, HealthProtocol, ListenerSettings, Protocol, Registration,
            Rules, SecurityGroupId, Subnet, Target, Write, Zone,
        },
    },
    model::Tags,
};

pub const TCP_CHECK: HealthCheck = HealthCheck {
    protocol: HealthProtocol::Tcp,
    port: HealthPort::Traffic,
    path: None,
    success_codes: None,
    interval: 10,
    timeout: 10,
    healthy_threshold: 3,
    unhealthy_threshold: 3,
};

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

pub fn zones<const N: usize>(subnets: [&Subnet; N]) -> BTreeMap<String, Zone> {
    subnets.map(|subnet| (subnet.zone.clone(), Zone::new(subnet.id.clone()))).into()
}

/// Returns security group rules, each with its description.
pub fn rules(described: &[(&str, &str)]) -> Rules {
    described.iter().map(|(rule, text)| (rule.parse().unwrap(), text.to_string())).collect()
}

pub fn authorize(security_group: &SecurityGroupId, rules: Rules) -> Write {
    Write::Authorize { security_group: security_group.clone(), rules }
}

pub fn revoke(security_group: &SecurityGroupId, rules: Rules) -> Write {
    Write::Revoke { security_group: security_group.clone(), rules, relying_on: Rules::new() }
}

/// Returns the settings of a listener that forwards to one target group, without TLS.
pub fn forward_to(target_group: &Arn, protocol: Protocol) -> ListenerSettings {
    ListenerSettings {
        order: None,
        protocol,
        forward: [(target_group.clone(), 1)].into(),
        sticky: false,
        tls: None,
    }
}

pub fn create_listener(load_balancer: &Arn, port: u16, settings: ListenerSettings) -> Write {
    Write::CreateListener { load_balancer: load_balancer.clone(), port, settings, tags: tags([]) }
}

pub fn inside_vpc(target: Target) -> Registration {
    Registration { target, outside_vpc: false, quic_server_id: None, zone: None }
}

pub fn register(target_group: &Arn, targets: impl IntoIterator<Item = Registration>) -> Write {
    Write::Register { target_group: target_group.clone(), targets: Vec::from_iter(targets) }
}

pub fn deregister(target_group: &Arn, target: Registration) -> Write {
    Write::Deregister { target_group: target_group.clone(), targets: vec![target] }
}

pub fn set_attribute(of: &Arn, key: &str, value: &str) -> Write {
    Write::SetAttributes { of: of.clone(), attributes: tags([(key, value)]) }
}

pub fn set_subnets(load_balancer: &Arn, zones: BTreeMap<String, Zone>) -> Write {
    let load_balancer = load_balancer.clone();
    Write::SetSubnets { load_balancer, zones, source_nat: None, to_dualstack: false }
}
