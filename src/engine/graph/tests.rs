use super::*;
use crate::{
    k8s::objects::{Family, Transport},
    ledger::{OnDelete, TargetGroupRole, TargetSource},
    model::{
        ServiceId,
        network::{Dialect, Protocol, TargetType},
    },
};

fn entry(name: &str) -> Entry {
    Entry::new(name, Some(name), Ownership::Created(OnDelete::Delete))
}

fn target_group(name: &str, listener: u16) -> (Key, Entry) {
    let target_source = TargetSource {
        service: ServiceId::new("shop", "web"),
        port: listener,
        transport: Transport::Tcp,
        target_type: TargetType::Ip,
        family: Family::Ipv4,
        dialect: Dialect::Lbc,
        node_labels: BTreeMap::new(),
    };
    let role = Some(TargetGroupRole { listener, protocol: Protocol::Tcp, target_source });
    (Key::new(Kind::TargetGroup, name), Entry { role, ..entry(name) })
}

/// Returns a record with two ports. The listener on 443 has not been created yet.
fn record() -> Record {
    let resources = [
        (Key::load_balancer(), entry("edge")),
        (Key::listener(80), entry("edge")),
        target_group("http", 80),
        target_group("https", 443),
        (Key::new(Kind::SecurityGroup, "frontend"), entry("frontend")),
    ];
    Record { resources: resources.into(), ..Record::default() }
}

fn graph(record: &Record) -> ResourceGraph {
    ResourceGraph::from_record(Resource::new(Kind::Service, "shop/web"), record)
}

fn managed(key: &str) -> ManagedResource {
    let key: Key = key.parse().unwrap();
    let resource = Resource::existing(key.kind, &key.name, "id", None);
    ManagedResource::existing(&key, entry(&key.name), resource)
}

fn keys(entries: Vec<(&Key, &Entry)>) -> Vec<String> {
    entries.into_iter().map(|(key, _)| key.to_string()).collect()
}

#[test]
fn nothing_is_removed_until_the_service_is_resolved() {
    let record = record();
    let mut graph = graph(&record);
    graph.add_resolved(graph.root(), &managed("listener/8080"));
    assert_eq!(graph.unneeded(&record), []);
}

#[test]
fn a_resource_is_removed_before_those_that_it_needed() {
    let record = record();
    let mut graph = graph(&record);
    graph.finish_resolving();
    let expected = [
        "listener/80",
        "load-balancer",
        "target-group/http",
        "target-group/https",
        "security-group/frontend",
    ];
    assert_eq!(keys(graph.unneeded(&record)), expected);
}

#[test]
fn a_blocked_listener_keeps_its_recorded_target_group_and_drops_the_new_one() {
    let record = record();
    let mut graph = graph(&record);
    graph.add_unresolved(graph.root(), &Key::load_balancer());
    let listener = graph.add_resolved(graph.root(), &managed("listener/80"));
    graph.add_resolved(listener, &managed("target-group/new"));
    graph.finish_resolving();
    assert_eq!(keys(graph.unneeded(&record)), ["target-group/http", "target-group/https"]);

    graph.block(listener, Exposure::Settings);
    assert_eq!(keys(graph.unneeded(&record)), ["target-group/https"]);
    assert_eq!(keys(graph.unresolved(&record, Kind::TargetGroup)), ["target-group/http"]);
    assert_eq!((graph.resolved().count(), graph.exposure()), (0, Exposure::Settings));
}

#[test]
fn a_blocked_service_keeps_everything_although_its_resources_were_resolved() {
    let record = record();
    let mut graph = graph(&record);
    graph.add_resolved(graph.root(), &managed("load-balancer"));
    graph.add_resolved(graph.root(), &managed("listener/80"));
    graph.finish_resolving();
    assert_eq!(graph.unneeded(&record).len(), 3);

    graph.block(graph.root(), Exposure::None);
    assert_eq!(graph.unneeded(&record), []);
}
