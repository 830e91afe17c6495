use std::{fs, path::Path};

use super::*;
use crate::{
    aws::model::{
        AddressType, Health, ListenerSettings, NewLoadBalancer, Protocol, Registration, Rules,
        Scheme, Zone,
    },
    k8s::objects::Family,
};

const FIRST_VERSION: &str = include_str!("../../../../tests/fixtures/formats/snapshot-v1.toml");

const SECOND_VERSION: &str = include_str!("../../../../tests/fixtures/formats/snapshot-v2.toml");

fn parse(text: &str) -> std::result::Result<Inventory, SnapshotError> {
    Inventory::parse(text, Path::new("snapshot.toml"))
}

fn inventory() -> Inventory {
    parse(FIRST_VERSION).unwrap()
}

fn load_balancer(name: &str) -> Arn {
    inventory().load_balancers[name].arn.clone()
}

fn target_group(name: &str) -> Arn {
    inventory().target_groups[name].arn.clone()
}

fn create(name: &str, allocation: &str) -> Write {
    let zone = Zone { allocation: Some(allocation.into()), ..Zone::new("subnet-a".into()) };
    Write::CreateLoadBalancer(Box::new(NewLoadBalancer {
        name: name.into(),
        scheme: Scheme::InternetFacing,
        address_type: AddressType::Ipv4,
        zones: [("eu-west-1a".into(), zone)].into(),
        security_groups: BTreeSet::new(),
        source_nat: false,
        tags: Tags::new(),
    }))
}

fn listen(on: &str, protocol: Protocol, to: &str) -> Write {
    let forward = [(target_group(to), 1)].into();
    let settings = ListenerSettings { protocol, forward, sticky: false, order: None, tls: None };
    Write::CreateListener {
        load_balancer: load_balancer(on),
        port: 443,
        settings,
        tags: Tags::new(),
    }
}

fn register(to: &str, target: &str) -> Write {
    let target = target.parse().unwrap();
    let targets =
        vec![Registration { target, outside_vpc: false, quic_server_id: None, zone: None }];
    Write::Register { target_group: target_group(to), targets }
}

fn authorize(rules: impl IntoIterator<Item = String>) -> Write {
    let rules: Rules =
        rules.into_iter().map(|rule| (rule.parse().unwrap(), String::new())).collect();
    Write::Authorize { security_group: "sg-front".into(), rules }
}

fn pair(key: &str, value: &str) -> Tags {
    [(key.to_owned(), value.to_owned())].into()
}

#[test]
fn the_first_version_opens_and_survives_a_round_trip() {
    let inventory = inventory();
    let edge = &inventory.load_balancers["edge"];
    assert_eq!(edge.zones["eu-west-1a"].public_ip, Some([198, 51, 100, 1].into()));
    assert_eq!(edge.listeners[&443].arn.kind(), Some(ArnKind::Listener));
    assert!(inventory.addresses["eipalloc-1"].held_by.is_some());
    assert_eq!(parse(&inventory.to_toml().unwrap()).unwrap(), inventory);
}

#[test]
fn the_second_version_opens_and_survives_a_round_trip() {
    let inventory = parse(SECOND_VERSION).unwrap();
    assert_eq!((inventory.shifted.len(), inventory.denied.len()), (1, 1));
    assert_eq!(inventory.prefix_list_entries["pl-1"].len(), 2);
    assert!(inventory.network_acls.contains_key("acl-1"));
    assert_eq!(parse(&inventory.to_toml().unwrap()).unwrap(), inventory);
}

#[tokio::test]
async fn capturing_a_snapshot_gives_back_its_inventory() {
    let mut expected = Inventory { failing: ["10.0.1.8:8080".into()].into(), ..inventory() };
    // An older snapshot may have attributes on a TLS listener, which AWS does not let anyone read.
    let listeners = &mut expected.load_balancers.get_mut("edge").unwrap().listeners;
    listeners.get_mut(&443).unwrap().attributes.clear();
    assert_eq!(capture(&Snapshot::new(inventory())).await.unwrap(), expected);
}

#[test]
fn a_mistake_is_reported_with_its_file_and_line() {
    for (right, wrong, message) in [
        ("capacity = 3000", "capacty = 3000", "unknown field `capacty`"),
        ("scheme = \"internal\"", "scheme = \"private\"", "unknown variant `private`"),
        ("\"i-1:30053\"", "\"i-1\"", "\"i-1\" is not a target"),
        ("{ web = 1 }", "{ wob = 1 }", "add [target-groups.wob]"),
        ("subnet = \"subnet-b\"", "subnet = \"subnet-a\"", "not in the zone eu-west-1b"),
        ("groups = [\"sg-node\"]", "groups = [\"sg-x\"]", "add [security-groups.sg-x]"),
        ("net/edge/", "net/other/", "with the name edge"),
        ("version = 1", "version = 0", "the version must be 1"),
    ] {
        let line = 1 + FIRST_VERSION.lines().position(|line| line.contains(right)).unwrap();
        let error = parse(&FIRST_VERSION.replace(right, wrong)).unwrap_err().to_string();
        assert!(error.starts_with(&format!("snapshot.toml:{line}: ")), "{error}");
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_newer_version_is_refused_whatever_else_it_holds() {
    let error = parse("version = 3\nplanets = 8").unwrap_err().to_string();
    assert!(error.contains("version 3") && error.contains("upgrade lbctl"), "{error}");
}

#[tokio::test]
async fn udp_and_ipv6_need_the_right_load_balancer() {
    for (on, family, source_nat, fits) in [
        ("inner", Family::Ipv4, false, true),
        ("inner", Family::Ipv6, false, false),
        ("edge", Family::Ipv4, true, false),
        ("edge", Family::Ipv6, false, false),
        ("edge", Family::Ipv6, true, true),
    ] {
        let mut inventory = inventory();
        inventory.target_groups.get_mut("spare").unwrap().family = family;
        let load_balancer = inventory.load_balancers.get_mut(on).unwrap();
        load_balancer.source_nat = source_nat;
        load_balancer.listeners.clear();
        let written = Snapshot::new(inventory).write(&listen(on, Protocol::Udp, "spare")).await;
        assert_eq!(written.is_ok(), fits, "{on}, {family}, {source_nat}: {written:?}");
    }
}

#[tokio::test]
async fn a_refused_write_changes_nothing() {
    let ports = |count| (1..=count).map(|port| format!("tcp {port} 10.0.0.0/8"));
    let attribute = |key, value| Write::SetAttributes {
        of: target_group("spare"),
        attributes: pair(key, value),
    };
    let tag = |key, value| Write::AddTags {
        to: Taggable::Elb(target_group("web")),
        tags: pair(key, value),
    };
    let cloud = Snapshot::new(inventory());
    for (write, kind, code) in [
        (create("edge", "eipalloc-2"), ErrorKind::Duplicate, "DuplicateLoadBalancerName"),
        (create("internal-x", "eipalloc-2"), ErrorKind::Refused, "ValidationError"),
        (create("new", "eipalloc-1"), ErrorKind::InUse, "ResourceInUse"),
        (create("new", "eipalloc-9"), ErrorKind::InputNotFound, "AllocationIdNotFound"),
        (listen("edge", Protocol::Tcp, "web"), ErrorKind::Duplicate, "DuplicateListener"),
        (listen("inner", Protocol::Tcp, "web"), ErrorKind::Refused, "TargetGroupAssociationLimit"),
        (listen("inner", Protocol::Tcp, "spare"), ErrorKind::Refused, "IncompatibleProtocols"),
        (register("spare", "i-2:80"), ErrorKind::InvalidTarget, "InvalidTarget"),
        (register("web", "192.168.0.1:80"), ErrorKind::Refused, "ValidationError"),
        (attribute("colour", "red"), ErrorKind::Refused, "ValidationError"),
        (
            attribute("preserve_client_ip.enabled", "false"),
            ErrorKind::Refused,
            "InvalidConfiguration",
        ),
        (tag("a", "b,c"), ErrorKind::Refused, "ValidationError"),
        (tag("aws:a", "b"), ErrorKind::Refused, "InvalidConfiguration"),
        (
            authorize(["tcp 443 0.0.0.0/0".into()]),
            ErrorKind::Duplicate,
            "InvalidPermission.Duplicate",
        ),
        (authorize(["tcp 443 sg-gone".into()]), ErrorKind::NotFound, "InvalidGroup.NotFound"),
        (authorize(ports(50)), ErrorKind::Refused, "RulesPerSecurityGroupLimitExceeded"),
        (Write::Delete(load_balancer("edge")), ErrorKind::Refused, "OperationNotPermitted"),
        (Write::Delete(load_balancer("inner")), ErrorKind::InUse, "ResourceInUse"),
        (Write::Delete(target_group("web")), ErrorKind::InUse, "ResourceInUse"),
        (Write::DeleteSecurityGroup("sg-front".into()), ErrorKind::InUse, "DependencyViolation"),
    ] {
        let error = cloud.write(&write).await.unwrap_err();
        assert!(error.kind == kind && error.message.starts_with(code), "{write:?}: {error:?}");
        assert_eq!(cloud.inventory(), inventory(), "{write:?}");
    }
    cloud.write(&authorize(ports(49))).await.unwrap();
}

#[tokio::test]
async fn targets_are_probed_only_while_their_target_group_is_attached() {
    let cloud = Snapshot::new(inventory());
    let health = async |name| {
        Vec::from_iter(cloud.targets(&target_group(name)).await.unwrap().into_values())
    };
    assert_eq!(health("web").await, [Health::Healthy, Health::Unhealthy]);
    assert_eq!(health("spare").await, [Health::Unused]);
    // The load balancer `inner` needs a subnet in the zone of the target.
    let zone = ("eu-west-1a".to_owned(), Zone::new("subnet-a".into()));
    cloud.edit(|inventory| inventory.load_balancers.get_mut("inner").unwrap().zones.extend([zone]));
    let Written::Arn(listener) =
        cloud.write(&listen("inner", Protocol::Udp, "spare")).await.unwrap()
    else {
        panic!("a new listener has an ARN");
    };
    assert_eq!(health("spare").await, [Health::Healthy]);
    cloud.write(&Write::Delete(listener)).await.unwrap();
    assert_eq!(health("spare").await, [Health::Unused]);
}

#[tokio::test]
async fn ids_are_the_same_in_every_run_and_new_for_a_resource_made_again() {
    let made = async |cloud: &Snapshot| match cloud.write(&create("new", "eipalloc-2")).await {
        Ok(Written::LoadBalancer(load_balancer)) => load_balancer.arn,
        other => panic!("{other:?}"),
    };
    let cloud = Snapshot::new(inventory());
    let first = made(&cloud).await;
    assert_eq!(made(&Snapshot::new(inventory())).await, first);
    assert_eq!(made(&cloud).await, first, "an equal create returns what exists");
    cloud.write(&Write::Delete(first.clone())).await.unwrap();
    assert_eq!(cloud.inventory(), inventory());
    assert_ne!(made(&cloud).await, first);
}

#[tokio::test]
async fn each_write_is_saved_and_one_that_cannot_be_is_taken_back() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("rehearsal/snapshot.toml");
    let cloud = Snapshot::new(inventory()).saving_to(file.clone());
    cloud.write(&create("new", "eipalloc-2")).await.unwrap();
    let saved = Inventory::load(&file).unwrap();
    assert!(saved.load_balancers.contains_key("new"));

    fs::remove_file(&file).unwrap();
    fs::create_dir(&file).unwrap();
    let error = cloud.write(&register("web", "10.0.1.9:8080")).await.unwrap_err();
    assert!(error.message.contains("cannot write the snapshot"), "{error}");
    assert_eq!(cloud.inventory(), saved);
}

#[test]
fn a_filter_sees_each_write_and_needs_all_its_keys() {
    let mut region = Region::new(inventory());
    let (edge, frontend) = (load_balancer("edge"), Taggable::SecurityGroup("sg-front".into()));
    let filter =
        TagFilter::from([("tier".into(), ["one".into()].into()), ("on-call".into(), [].into())]);
    let found = |region: &Region| {
        (
            region.search_by_tags(&filter).len(),
            region.security_groups(SecurityGroupSelect::Tagged(&filter)).len(),
        )
    };
    let mut tag = |to: &Taggable, key, value| {
        region.write(&Write::AddTags { to: to.clone(), tags: pair(key, value) }).unwrap();
        found(&region)
    };
    let edge = Taggable::Elb(edge);
    assert_eq!(tag(&edge, "tier", "one"), (0, 0));
    assert_eq!(tag(&frontend, "on-call", "db"), (0, 0));
    assert_eq!(tag(&edge, "on-call", "web"), (1, 0));
    assert_eq!(tag(&frontend, "tier", "one"), (1, 1));
    assert_eq!(tag(&edge, "tier", "two"), (0, 1));
}
