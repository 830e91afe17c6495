//! Finds values that the API server would refuse, and that lbctl would otherwise misread.

use std::{collections::BTreeSet, fmt::Display, net::IpAddr};

use strum::VariantArray;

use super::tree::{Problem, Tree};
use crate::{
    k8s::objects::{ServiceType, Transport},
    model::{ServiceId, join},
};

/// Returns the problems in a Service's manifest.
pub fn service(tree: &Tree<'_>) -> Vec<Problem> {
    let mut check = Check::default();
    if tree.at(&["metadata", "name"]).is_none() {
        check.0.push((tree.line, "this Service has no metadata.name".to_owned()));
    }
    let label = "1 to 63 lower-case letters, digits and hyphens";
    let is_label = |text: &str| format!("any/{text}").parse::<ServiceId>().is_ok();
    if let Some(metadata) = tree.get("metadata") {
        check.text(metadata, "name", label, is_label);
        check.text(metadata, "namespace", label, |text| text.is_empty() || is_label(text));
    }
    let Some(spec) = tree.get("spec") else {
        check.0.push((tree.line, "this Service has no spec".to_owned()));
        return check.0;
    };
    check.word(spec, "type", ServiceType::VARIANTS);
    check.word(spec, "externalTrafficPolicy", &["Cluster", "Local"]);
    check.word(spec, "sessionAffinity", &["None", "ClientIP"]);
    check.port(spec, "healthCheckNodePort", 0);
    for family in items(spec, "ipFamilies") {
        check.value(family, "ipFamilies", "IPv4 or IPv6", |text| matches!(text, "IPv4" | "IPv6"));
    }
    check.ports(items(spec, "ports"));
    check.0
}

/// Returns the problems in an EndpointSlice's manifest.
pub fn slice(tree: &Tree<'_>) -> Vec<Problem> {
    let mut check = Check::default();
    check.word(tree, "addressType", &["IPv4", "IPv6", "FQDN"]);
    let is_family: fn(&IpAddr) -> bool = match tree.get("addressType").and_then(Tree::text) {
        Some("IPv4") => IpAddr::is_ipv4,
        Some("IPv6") => IpAddr::is_ipv6,
        None | Some("") => return vec![(tree.line, "this slice has no addressType".to_owned())],
        Some(_) => return check.0,
    };
    for address in items(tree, "endpoints").iter().flat_map(|endpoint| items(endpoint, "addresses"))
    {
        let valid = |text: &str| text.parse().is_ok_and(|address| is_family(&address));
        check.value(address, "addresses", "IP addresses of the slice's addressType", valid);
    }
    items(tree, "ports").iter().for_each(|port| check.port(port, "port", 1));
    check.0
}

fn items<'t, 'a>(tree: &'t Tree<'a>, key: &str) -> &'t [Tree<'a>] {
    tree.get(key).map_or(&[], Tree::items)
}

/// The problems that the checks have found. A value of the wrong type passes the checks, because
/// decoding reports it.
#[derive(Default)]
struct Check(Vec<Problem>);

impl Check {
    fn ports(&mut self, ports: &[Tree<'_>]) {
        let mut seen = BTreeSet::new();
        for port in ports.iter().filter(|port| !port.entries().is_empty()) {
            self.port(port, "port", 1);
            self.port(port, "nodePort", 0);
            self.port(port, "targetPort", 0);
            self.text(port, "targetPort", "a number or a container port's name", |text| {
                let fits =
                    |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
                text.trim().bytes().all(fits)
            });
            self.word(port, "protocol", Transport::VARIANTS);
            let text = |key| port.get(key).and_then(Tree::text).filter(|text| !text.is_empty());
            let protocol = text("protocol").unwrap_or("TCP");
            match text("port") {
                None => self.0.push((port.line, "this item of ports has no port".to_owned())),
                Some(number) if !seen.insert((number, protocol)) => {
                    self.0.push((port.line, format!("{number}/{protocol} is listed twice")));
                }
                Some(_) => {}
            }
        }
    }

    fn port(&mut self, tree: &Tree<'_>, key: &str, least: i32) {
        self.text(tree, key, "a number from 1 to 65535", |text| {
            text.trim().parse().ok().is_none_or(|number| (least..=65535).contains(&number))
        });
    }

    fn word(&mut self, tree: &Tree<'_>, key: &str, words: &[impl Display]) {
        self.text(tree, key, &format!("one of {}", join(words)), |text| {
            text.is_empty() || words.iter().any(|word| word.to_string() == text)
        });
    }

    fn text(&mut self, tree: &Tree<'_>, key: &str, expected: &str, valid: impl Fn(&str) -> bool) {
        if let Some(value) = tree.get(key) {
            self.value(value, key, expected, valid);
        }
    }

    fn value(&mut self, value: &Tree<'_>, key: &str, expected: &str, valid: impl Fn(&str) -> bool) {
        if let Some(text) = value.text().filter(|text| !valid(text)) {
            self.0.push((value.line, format!("{key} takes {expected}, not {text:?}")));
        }
    }
}
