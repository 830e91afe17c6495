//! `adopt --nlb` alone: the manifest of a Service that fits a load balancer as it is.

use std::{collections::BTreeSet, ops::RangeInclusive};

use serde_json::json;

use super::fit::{fit, listed};
use crate::{
    config::{CLASS, Config},
    model::{
        Objects, ServiceId,
        aws::{
            AddressType, Arn, HealthPort, HealthProtocol, Listener, Protocol, Site, TargetGroup,
            TargetType,
        },
        handover::Annotations,
        join,
        objects::{Family, Service, ServicePort, ServiceType, Transport},
    },
    plan::patch::annotation,
    service::keys,
};

/// What the API server hands out unless it is told otherwise.
const NODE_PORTS: RangeInclusive<u16> = 30000..=32767;
/// For a load balancer without a listener, since a Service needs a port.
const FIRST_PORT: u16 = 80;

type Lane<'a> = (&'a Listener, &'a TargetGroup);

pub struct Sketch {
    pub manifest: String,
    /// What the operator has to see to.
    pub remarks: Vec<String>,
}

/// Fails with the reasons why no Service fits.
pub fn sketch(id: &ServiceId, site: &Site, config: &Config) -> Result<Sketch, String> {
    let lanes = lanes(site);
    let mut service = skeleton(id, site, &lanes, config);
    let fitted = fit(&service, site, &Objects::default(), config);
    let fitted = fitted.map_err(|blockers| join(blockers.iter().map(|it| &it.message)))?;
    fitted.annotations.apply(&mut service.annotations);

    let mut remarks = vec!["Set its name, namespace and selector.".to_owned()];
    let is_served = |port: &&u16| lanes.iter().any(|(listener, _)| listener.port == **port);
    match join(site.listeners.keys().filter(|port| !is_served(port))) {
        ports if ports.is_empty() => {}
        ports => remarks
            .push(format!("Port {ports} is left out, since one Service cannot describe it too.")),
    }
    if lanes.is_empty() {
        remarks.push("Its port is only an example.".to_owned());
    } else if lanes.iter().any(|(_, group)| group.shape.target_type == TargetType::Instance) {
        remarks.push("Set each targetPort, which the load balancer does not tell.".to_owned());
    }
    Ok(Sketch { manifest: render(&service), remarks })
}

/// The listeners that one Service can describe: it has one target type, and one way of doing TLS.
fn lanes(site: &Site) -> Vec<Lane<'_>> {
    let all = site.listeners.values().map(|listener| &listener.it);
    let mut lanes: Vec<Lane<'_>> =
        all.filter_map(|it| Some((it, &site.group_behind(it)?.it))).collect();
    lanes.retain(|(listener, group)| {
        let protocols = [listener.settings.protocol, group.shape.protocol];
        let is_plain = protocols[0] == protocols[1] || protocols == [Protocol::Tls, Protocol::Tcp];
        is_plain && group.shape.target_type != TargetType::Alb
    });
    let mut used = BTreeSet::new();
    lanes.retain(|(_, group)| used.insert(&group.arn));
    let targets = |(_, group): &Lane<'_>| (group.shape.target_type, group.shape.family);
    let tls = |(listener, group): &Lane<'_>| {
        listener.settings.tls.as_ref().map(|tls| (tls.certificate.clone(), group.shape.protocol))
    };
    let first = (lanes.first().map(targets), lanes.iter().find_map(tls));
    lanes.retain(|it| Some(targets(it)) == first.0 && (tls(it).is_none() || tls(it) == first.1));
    lanes
}

fn skeleton(id: &ServiceId, site: &Site, lanes: &[Lane<'_>], config: &Config) -> Service {
    let shape = lanes.first().map(|(_, group)| &group.shape);
    let health_check_node_port = local_check(lanes);
    let mut node_ports = BTreeSet::from_iter(health_check_node_port);
    let mut ports: Vec<_> =
        lanes.iter().flat_map(|lane| ports(lane, site, &mut node_ports)).collect();
    if ports.is_empty() {
        let free = (FIRST_PORT..).find(|port| !site.listeners.contains_key(port));
        ports.extend(free.map(|number| port(number, Transport::Tcp)));
    }
    let mut service = Service {
        id: id.clone(),
        uid: None,
        kind: ServiceType::LoadBalancer,
        class: Some(config.controller.classes.first().map_or(CLASS, |class| class).to_owned()),
        annotations: [].into(),
        finalizers: Vec::new(),
        deleting: false,
        ports,
        local_traffic: health_check_node_port.is_some(),
        health_check_node_port,
        allocates_node_ports: true,
        source_ranges: Vec::new(),
        load_balancer_ip: None,
        families: shape.map(|it| it.family).filter(|it| *it == Family::Ipv6).into_iter().collect(),
        client_affinity: false,
        published: None,
    };
    annotations(site, lanes).apply(&mut service.annotations);
    service
}

/// Those that shape the Service's ports. `fit` adds the rest.
fn annotations(site: &Site, lanes: &[Lane<'_>]) -> Annotations {
    let balancer = &site.balancer.it;
    let with = |wanted: fn(Protocol) -> bool| {
        lanes.iter().filter(move |it| wanted(it.0.settings.protocol))
    };
    let ports = |wanted| listed(with(wanted).map(|(listener, _)| listener.port));
    let is_tls = |protocol| protocol == Protocol::Tls;
    let secure: Vec<_> = with(is_tls).collect();
    let default =
        secure.first().and_then(|(it, _)| it.settings.tls.as_ref()).map(|it| &it.certificate);
    let lists = || secure.iter().filter_map(|(listener, _)| site.certificates.get(&listener.port));
    let is_common = |arn: &&Arn| Some(*arn) != default && lists().all(|list| list.contains(*arn));
    let more = lists().next().into_iter().flatten().filter(is_common);
    let encrypts_again = secure.iter().any(|(_, group)| group.shape.protocol == Protocol::Tls);
    let is_dualstack = balancer.address_type == AddressType::Dualstack;

    let mut all = Annotations::default();
    let mut put = |key: &dyn ToString, value: Option<String>| all.put(&key.to_string(), value);
    put(&keys::LOAD_BALANCER, Some(site.arn().name().to_owned()));
    put(&keys::TARGET_TYPE, lanes.first().map(|(_, it)| it.shape.target_type.to_string()));
    put(&keys::ADDRESS_TYPE, is_dualstack.then(|| balancer.address_type.to_string()));
    put(&keys::CERTIFICATES, listed(default.into_iter().chain(more)));
    put(&keys::TLS_PORTS, ports(is_tls));
    put(&keys::BACKEND_PROTOCOL, encrypts_again.then(|| "ssl".to_owned()));
    put(&keys::QUIC_PORTS, ports(Protocol::is_quic));
    if !lanes.is_empty() {
        // Whoever made it has seen to the rules that its listeners need.
        put(&keys::SECURITY_GROUPS, listed(&balancer.security_groups));
        put(&keys::MANAGE_RULES, Some(false.to_string()));
    }
    all
}

/// The `healthCheckNodePort`, if every group is checked as `externalTrafficPolicy: Local` has it.
fn local_check(lanes: &[Lane<'_>]) -> Option<u16> {
    let HealthPort::Fixed(port) = lanes.first()?.1.health.port else { return None };
    let is_local = |(_, TargetGroup { shape, health, .. }): &Lane<'_>| {
        (shape.target_type, health.protocol, health.port)
            == (TargetType::Instance, HealthProtocol::Http, HealthPort::Fixed(port))
            && health.path.as_deref() == Some("/healthz")
            && shape.port != port
    };
    (NODE_PORTS.contains(&port) && lanes.iter().all(is_local)).then_some(port)
}

fn port(number: u16, transport: Transport) -> ServicePort {
    let name = format!("{}-{number}", transport.as_str().to_lowercase());
    ServicePort { name, transport, port: number, target_port: Some(number), node_port: None }
}

fn ports(
    (listener, group): &Lane<'_>,
    site: &Site,
    node_ports: &mut BTreeSet<u16>,
) -> Vec<ServicePort> {
    // A group's own port is only a default, which its targets need not use.
    let target = site.targets.get(&group.arn).and_then(|targets| targets.keys().next());
    let behind = target.map_or(group.shape.port, |target| target.port);
    let (target_port, node_port) = match group.shape.target_type {
        TargetType::Ip => (behind, None),
        _ => (
            listener.port,
            Some(behind).filter(|it| NODE_PORTS.contains(it) && node_ports.insert(*it)),
        ),
    };
    let protocol = listener.settings.protocol;
    let transports =
        [(Transport::Tcp, protocol.carries_tcp()), (Transport::Udp, protocol.carries_udp())];
    let carried = transports.into_iter().filter(|(_, is_carried)| *is_carried);
    let one = |(it, _)| ServicePort {
        target_port: Some(target_port),
        node_port,
        ..port(listener.port, it)
    };
    carried.map(one).collect()
}

fn render(service: &Service) -> String {
    let (namespace, name) = (json!(service.id.namespace), json!(service.id.name));
    let mut text = format!(
        "apiVersion: v1\nkind: Service\nmetadata:\n  name: {name}\n  namespace: {namespace}\n  annotations:\n"
    );
    text.extend(service.annotations.iter().map(|(key, value)| annotation(key, Some(value))));
    text += &format!("spec:\n  type: {}\n", service.kind);
    text.extend(service.class.iter().map(|class| format!("  loadBalancerClass: {class}\n")));
    if let Some(port) = service.health_check_node_port {
        text += &format!("  externalTrafficPolicy: Local\n  healthCheckNodePort: {port}\n");
    }
    if service.families.contains(&Family::Ipv6) {
        text += "  ipFamilies: [IPv6]\n";
    }
    text += &format!("  selector:\n    app: {name}\n  ports:\n");
    for ServicePort { name, transport, port, target_port, node_port } in &service.ports {
        text += &format!("    - name: {name}\n      protocol: {transport}\n      port: {port}\n");
        text.extend(target_port.map(|port| format!("      targetPort: {port}\n")));
        text.extend(node_port.map(|port| format!("      nodePort: {port}\n")));
    }
    text
}
