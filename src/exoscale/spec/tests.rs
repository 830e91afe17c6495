//! Tests how a Service is read into a spec, and generates the reference page for annotations.

use super::{annotations::ALL, *};
use crate::exoscale::{
    model::{HealthCheck, Settings},
    testing::{HTTP, objects, service},
};

const UUID: &str = "3f6a8c12-7d45-4e90-a1b3-c5d7e9f02468";

fn parse(annotations: &[&str], spec: &str) -> ParsedService {
    let objects = objects(&[service("web", annotations, spec)], &[]);
    let config = Config { cluster: "prod".into(), ..Config::default() };
    read(objects.services.values().next().unwrap(), &objects, &config)
}

#[track_caller]
fn spec(annotations: &[&str], spec: &str) -> Spec {
    let ParsedService { spec, findings } = parse(annotations, spec);
    assert_eq!(findings, []);
    spec.unwrap()
}

#[test]
fn the_reference_page_is_current() {
    let row = |annotation: &Annotation| {
        let default = annotation.default.filter(|text| !text.is_empty());
        let default = default.map(|text| format!("`{text}`")).unwrap_or_default();
        format!(
            "| `{}` | {} | {default} |{} |",
            annotation.name,
            annotation.value_kind.expected(),
            annotation.meaning
        )
    };
    let rows = ALL.iter().map(row).collect::<Vec<_>>().join("\n");
    let page = include_str!("page.md").replace("{rows}", &rows);
    crate::generated::check("docs/exoscale-annotations.md", &page);
}

#[test]
fn a_bare_service_gets_the_cloud_controllers_defaults_and_states_only_its_route() {
    let spec = spec(&[], HTTP);
    assert_eq!((&*spec.default_name, &spec.pool), ("k8s-prod-shop-web", &PoolSource::Nodes));
    let listener = &spec.listeners[0];
    assert!(listener.stated.keys().all(|setting| setting.routes()));
    let healthcheck = HealthCheck {
        mode: "tcp".into(),
        port: 30080,
        interval: 10,
        timeout: 5,
        retries: 1,
        ..HealthCheck::default()
    };
    let expected = Settings {
        name: "prod-shop-web-80".into(),
        description: String::new(),
        protocol: Protocol::Tcp,
        port: 80,
        target_port: 30080,
        strategy: "round-robin".into(),
        healthcheck,
    };
    assert_eq!(listener.settings(), expected);
}

#[test]
fn each_listener_annotation_reaches_its_setting() {
    let annotations = [
        "service-name: front",
        "service-description: The shop",
        "service-strategy: maglev-hash",
        "service-healthcheck-mode: https",
        "service-healthcheck-port: '8443'",
        "service-healthcheck-uri: /ready",
        "service-healthcheck-interval: 1m30s",
        "service-healthcheck-timeout: 2500ms",
        "service-healthcheck-retries: '4'",
    ];
    let settings = spec(&annotations, HTTP).listeners[0].settings();
    let values: Vec<_> =
        ALL.iter().filter_map(|annotation| Some(annotation.setting?.get(&settings))).collect();
    let expected = ["front", "The shop", "maglev-hash", "https", "8443", "/ready", "90", "2", "4"];
    assert_eq!(values, expected);
}

#[test]
fn local_traffic_implies_the_health_check_node_port() {
    let local = format!("{HTTP}, externalTrafficPolicy: Local");
    let known = spec(&[], &format!("{local}, healthCheckNodePort: 32000"));
    assert_eq!(known.listeners[0].stated[&Setting::HealthPort], "32000");
    assert!(spec(&[], &local).listeners[0].awaits_node_port);
}

#[test]
fn an_id_beats_the_name_of_an_external_load_balancer_and_a_nodepool_beats_a_pool_id() {
    let reference = |annotations: &[&str]| spec(annotations, HTTP).reference;
    let (id, pool) = (format!("id: {UUID}"), format!("service-instancepool-id: {UUID}"));
    let to = |text: &str| Some(Reference::IdOrName(text.into()));
    assert_eq!(reference(&["name: edge"]), None);
    assert_eq!(reference(&["name: edge", "external: 'TRUE'"]), to("edge"));
    assert_eq!(reference(&["name: edge", "external: 'true'", &id]), to(UUID));

    assert_eq!(spec(&[&pool], HTTP).pool, PoolSource::Id(UUID.into()));
    let sks = spec(&[&pool, "sks-cluster-name: prod", "service-sks-nodepool-name: big"], HTTP);
    assert_eq!(sks.pool, PoolSource::Sks { cluster: "prod".into(), nodepool: "big".into() });
}

#[test]
fn what_cannot_be_read_blocks_and_says_where() {
    let cases = [
        ("service-healthcheck-interval: '10'", "a duration from 5s to 300s"),
        ("service-healthcheck-timeout: 11s", "longer than the interval, 10s"),
        ("service-healthcheck-retries: '21'", "a number from 1 to 20"),
        ("service-strategy: random", "round-robin, source-hash, maglev-hash"),
        ("id: edge", "a UUID"),
        ("name: ''", "1 to 255 characters"),
        ("external: 'yes'", "true or false"),
        ("external: 'true'", "which load balancer"),
        ("service-sks-nodepool-name: big", "without its cluster"),
        ("sks-cluster-name: prod", "without a nodepool"),
        ("lbctl.io/on-delet: retain", "means nothing"),
    ];
    for (annotation, words) in cases {
        let ParsedService { spec, findings } = parse(&[annotation], HTTP);
        let message = &findings[0].message;
        assert!(spec.is_none(), "{annotation}");
        assert!(message.contains(words) && message.contains("app.yaml:7"), "{message}");
    }
    assert!(parse(&[], "ports: [{port: 9, protocol: SCTP}]").spec.is_none());
}

#[test]
fn what_has_no_effect_is_a_warning() {
    let two = "ports: [{name: a, port: 80, nodePort: 30080}, {name: b, port: 81, nodePort: 30081}]";
    let udp = "ports: [{port: 53, protocol: UDP, nodePort: 30053}]";
    let cases = [
        ("service-name: front", two, Code::IgnoredSetting),
        ("service-healthcheck-uri: /ready", HTTP, Code::IgnoredSetting),
        ("service-stratgy: source-hash", HTTP, Code::UnknownAnnotation),
        ("name: dns", udp, Code::PathClosed),
    ];
    for (annotation, spec, code) in cases {
        let ParsedService { spec, findings } = parse(&[annotation], spec);
        assert!(spec.is_some(), "{annotation}");
        assert_eq!(findings.iter().map(|finding| finding.code).collect::<Vec<_>>(), [code]);
    }
}
