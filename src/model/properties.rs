//! Tests that the model's parsers read back what was written, and that no text makes them panic.

use std::{fmt::Display, net::IpAddr, str::FromStr};

use ipnet::IpNet;
use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use strum::VariantArray;

use super::{
    Field, FieldKind, Key, Kind, Owner, ServiceId,
    network::{Host, IpProtocol, Peer, Rule, Target},
    tags::OwnerTags,
};

/// This pattern generates text with many of the characters that the parsers split at.
const NOISE: &str = "([:/,= \\[\\]<-]|arn|tcp|sg-|net|[0-9]{1,6}|\\PC){0,16}";

fn service() -> impl Strategy<Value = ServiceId> {
    ("[a-z0-9-]{1,63}", "[a-z0-9-]{1,63}")
        .prop_map(|(namespace, name)| ServiceId::new(&namespace, &name))
}

fn peer() -> impl Strategy<Value = Peer> {
    let cidr = |(address, bits): (IpAddr, u8)| {
        let longest = IpNet::from(address).max_prefix_len();
        Peer::Cidr(IpNet::new_assert(address, bits % (longest + 1)).trunc())
    };
    prop_oneof![
        any::<(IpAddr, u8)>().prop_map(cidr),
        "sg-[0-9a-f]{17}".prop_map(|id| Peer::SecurityGroup(id.into())),
        "pl-[0-9a-f]{8}".prop_map(|id| Peer::PrefixList(id.into())),
    ]
}

fn rule() -> impl Strategy<Value = Rule> {
    use IpProtocol::{All, Icmp, Icmpv6, Other, Tcp, Udp};
    let range = prop_oneof![
        (select(&[Tcp, Udp][..]), 0..=65535, 0..=65535),
        (select(&[Icmp, Icmpv6][..]), -1..=255, -1..=255),
        (select(&[All, Other(47), Other(50)][..]), Just(-1), Just(-1)),
    ];
    (range, peer()).prop_map(|((protocol, from, to), peer)| Rule { protocol, from, to, peer })
}

fn read_back<T: Display + FromStr>(value: &T) -> Option<T> {
    value.to_string().parse().ok()
}

/// Returns whether the text, if it is accepted, means the same after it is written out again.
fn is_stable<T: Display + FromStr + PartialEq>(text: &str) -> bool {
    text.parse::<T>().ok().is_none_or(|value| read_back(&value) == Some(value))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn ownership_tags_fit_a_rule_description_and_read_back(
        cluster in "[A-Za-z0-9][A-Za-z0-9_.-]{0,99}",
        ledger in "[0-9a-f-]{16,36}",
        service in proptest::option::of(service()),
    ) {
        let owner = service.map_or(Owner::Cluster, Owner::Service);
        let owner_tags = OwnerTags { cluster, owner, ledger: ledger.into() };
        let description = owner_tags.to_description();
        let allowed = |character: char| character.is_ascii_alphanumeric() || " ._-:/()#,@[]+=&;{}!$*".contains(character);
        prop_assert!(description.len() <= 255 && description.chars().all(allowed));
        let read = OwnerTags::from_description(&description).unwrap();
        let shortened = OwnerTags { owner: Owner::Cluster, ..owner_tags.clone() };
        let too_long = description.len() + ",lbctl.io/service=".len() + owner_tags.owner.to_string().len() > 255;
        prop_assert!(read == owner_tags || (too_long && read == shortened));
        prop_assert_eq!(OwnerTags::from_tags(&owner_tags.to_tags()), Some(owner_tags));
    }

    #[test]
    fn another_tools_description_has_no_ownership_tags(
        start in "(elbv2.k8s.aws/targetGroupBinding=shared|lbctl.io/cluster=prod,)?",
        rest in NOISE,
    ) {
        prop_assert_eq!(OwnerTags::from_description(&(start + &rest)), None);
    }

    #[test]
    fn a_rule_reads_back(rule in rule()) {
        prop_assert_eq!(read_back(&rule), Some(rule));
    }

    #[test]
    fn a_target_reads_back(
        host in prop_oneof![
            any::<IpAddr>().prop_map(Host::Ip),
            "i-[0-9a-f]{17}".prop_map(|id| Host::Instance(id.into())),
        ],
        port: u16,
    ) {
        let target = Target { host, port };
        prop_assert_eq!(read_back(&target), Some(target));
    }

    #[test]
    fn the_keys_of_a_ledger_read_back(
        service in service(),
        kind in select(Kind::VARIANTS),
        field_kind in select(FieldKind::VARIANTS),
        name in NOISE,
    ) {
        let (owner, key, field) = (Owner::Service(service), Key::new(kind, &name), Field::new(field_kind, &name));
        prop_assert_eq!(read_back(&owner), Some(owner));
        prop_assert_eq!(read_back(&key), Some(key));
        prop_assert_eq!(read_back(&field), Some(field));
    }

    #[test]
    fn whatever_is_accepted_keeps_its_meaning(
        text in prop_oneof![
            NOISE,
            "(tcp|udp|icmp|all|47)( -?[0-9]{1,6}([-/]-?[0-9]{1,6})?)? (sg-1|10\\.1\\.2\\.3/[0-9]{1,2})",
        ],
    ) {
        prop_assert!(is_stable::<Rule>(&text) && is_stable::<Target>(&text));
        prop_assert!(is_stable::<Owner>(&text) && is_stable::<Key>(&text));
    }
}
