use super::*;
use crate::{
    k8s::{
        manifest,
        objects::{Family, Transport},
    },
    model::join,
};

const SERVICE: &str = "{apiVersion: v1, kind: Service, metadata: {name: web}, \
    spec: {ports: [{name: http, port: 80, targetPort: web, nodePort: 30080}]}}";

fn target_source(target_type: TargetType, dialect: Dialect) -> TargetSource {
    TargetSource {
        service: "default/web".parse().unwrap(),
        port: 80,
        transport: Transport::Tcp,
        target_type,
        family: Family::Ipv4,
        dialect,
        node_labels: Default::default(),
    }
}

fn node(name: &str, ready: &str, labels: &str, taints: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: Node, metadata: {{name: {name}, labels: {{{labels}}}}}, \
         spec: {{providerID: 'aws:///us-east-1a/i-{name}', taints: [{taints}]}}, \
         status: {{conditions: [{{type: Ready, status: {ready}}}]}}}}"
    )
}

/// Returns an EndpointSlice. Each endpoint is given as the last part of its address, its conditions
/// and its node.
fn slice(port: &str, endpoints: &[(u8, &str, &str)]) -> String {
    let endpoints = endpoints.iter().map(|(host, conditions, node)| {
        format!(
            "{{addresses: [10.0.0.{host}], conditions: {{{conditions}}}, nodeName: {node}, \
             targetRef: {{kind: Pod, name: pod-{host}}}}}"
        )
    });
    format!(
        "{{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, \
         metadata: {{labels: {{kubernetes.io/service-name: web}}}}, \
         ports: [{{name: {port}, port: 8080}}], endpoints: [{}]}}",
        join(endpoints)
    )
}

fn selection(target_source: &TargetSource, objects: &[String]) -> Option<Selection> {
    select(
        target_source,
        &manifest::parse(&format!("{SERVICE}\n---\n{}", objects.join("\n---\n"))).unwrap(),
    )
}

/// Returns the wanted hosts, followed by those that are leaving.
fn hosts(target_source: &TargetSource, objects: &[String]) -> Option<String> {
    let Selection { wanted, leaving } = selection(target_source, objects)?;
    let host = |target: &Target| target.host.to_string().replace("10.0.0.", "");
    Some(format!("{} / {}", join(wanted.keys().map(host)), join(leaving.iter().map(host))))
}

#[test]
fn the_dialects_choose_nodes_differently() {
    let nodes = [
        node("a", "True", "pool: edge", ""),
        node("b", "False", "", ""),
        node("c", "True", "node-role.kubernetes.io/master: ''", ""),
        node("d", "True", &format!("{EXCLUDE}: 'false'"), ""),
        node("e", "True", "", "{key: ToBeDeletedByClusterAutoscaler, effect: NoSchedule}"),
        node("f", "True", "", "{key: node.kubernetes.io/unschedulable, effect: NoSchedule}"),
    ];
    let [mut lbc, mut in_tree] =
        [Dialect::Lbc, Dialect::InTree].map(|dialect| target_source(TargetType::Instance, dialect));
    assert_eq!(hosts(&lbc, &nodes).unwrap(), "i-a, i-f / i-b, i-e");
    assert_eq!(hosts(&in_tree, &nodes).unwrap(), "i-a, i-b, i-c, i-d, i-f / i-e");
    lbc.node_labels.insert("pool".into(), String::new());
    in_tree.node_labels = lbc.node_labels.clone();
    assert_eq!(hosts(&lbc, &nodes).unwrap(), " / i-e");
    assert_eq!(hosts(&in_tree, &nodes).unwrap(), "i-a / i-e");
}

#[test]
fn nodes_that_stopped_reporting_serve_only_when_no_other_does() {
    let (not_reporting, ready) = (node("a", "Unknown", "", ""), node("b", "True", "", ""));
    let instances = target_source(TargetType::Instance, Dialect::Lbc);
    assert_eq!(hosts(&instances, &[not_reporting.clone(), ready]).unwrap(), "i-b / i-a");
    let pods = [not_reporting, slice("http", &[(1, "ready: false", "a")])];
    assert_eq!(hosts(&instances, &pods).unwrap(), "i-a / ");
    assert_eq!(hosts(&target_source(TargetType::Ip, Dialect::Lbc), &pods).unwrap(), "1 / ");
}

#[test]
fn pods_are_targets_when_ready_or_waiting_only_for_the_gate() {
    let gated = "{apiVersion: v1, kind: Pod, metadata: {name: pod-4, annotations: \
        {service.beta.kubernetes.io/aws-load-balancer-quic-enabled-containers: app}}, \
        spec: {readinessGates: [{conditionType: lbctl.io/target-health}], containers: [{name: app, \
        env: [{name: AWS_LBC_QUIC_SERVER_ID, value: AAAAAAAAAP8=}]}]}, \
        status: {conditions: [{type: ContainersReady, status: 'True'}]}}";
    let terminating = "ready: false, terminating: true";
    let endpoints = [
        (1, "", "a"),
        (1, terminating, "a"),
        (2, terminating, "a"),
        (3, "ready: false", "a"),
        (4, "ready: false", "a"),
    ];
    let objects = [node("a", "True", "", ""), slice("http", &endpoints), gated.to_owned()];
    let target_source = target_source(TargetType::Ip, Dialect::Lbc);
    assert_eq!(hosts(&target_source, &objects).unwrap(), "1, 4 / 2, 3");
    let member =
        &selection(&target_source, &objects).unwrap().wanted[&"10.0.0.4:8080".parse().unwrap()];
    assert_eq!(member.instance.as_deref(), Some("i-a"));
    assert_eq!(member.quic_server_id.as_deref(), Some("0x00000000000000ff"));
}

#[test]
fn not_knowing_is_never_no_targets() {
    let pods = target_source(TargetType::Ip, Dialect::Lbc);
    assert_eq!(hosts(&target_source(TargetType::Instance, Dialect::Lbc), &[]), None);
    assert_eq!(hosts(&pods, &[]), None);
    assert_eq!(hosts(&pods, &[slice("old-name", &[(1, "", "a")])]), None);
    assert_eq!(
        hosts(&TargetSource { family: Family::Ipv6, ..pods.clone() }, &[slice("http", &[])]),
        None
    );
    assert_eq!(hosts(&pods, &[slice("http", &[])]).unwrap(), " / ");
}
