//! Converts TargetGroupBindings, which have no types in the Kubernetes API's crate.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    convert,
    objects::{Binding, BindingDetails},
};
use crate::model::{
    ServiceId,
    network::{IpProtocol, Peer, Rule},
};

pub const LBC_GROUP: &str = "elbv2.k8s.aws";
pub const AUTO_MODE_GROUP: &str = "eks.amazonaws.com";
pub const KIND: &str = "TargetGroupBinding";
/// LBC skips a binding whose annotations with this prefix say that nothing has changed.
const CHECKPOINT_PREFIX: &str = "elbv2.k8s.aws/checkpoint";

/// Converts a binding from its metadata and its `spec`, without its details.
pub fn convert(metadata: &ObjectMeta, spec: &Value) -> Option<Binding> {
    let text = |path| spec.pointer(path)?.as_str().filter(|text| !text.is_empty());
    Some(Binding {
        name: metadata.name.clone()?,
        service: ServiceId::new(convert::namespace(metadata), text("/serviceRef/name")?),
        target_group: text("/targetGroupARN").or(text("/targetGroupName"))?.to_owned(),
        multi_cluster: spec["multiClusterTargetGroup"] == true,
        is_auto_mode: false,
        details: None,
    })
}

pub fn convert_auto_mode(metadata: &ObjectMeta, spec: &Value) -> Option<Binding> {
    Some(Binding { is_auto_mode: true, ..convert(metadata, spec)? })
}

/// Converts a binding of LBC's, with its details.
pub fn convert_in_full(metadata: &ObjectMeta, spec: &Value) -> Option<Binding> {
    let port = &spec["serviceRef"]["port"];
    let details = BindingDetails {
        service_port: port.as_str().map_or_else(|| port.to_string(), str::to_owned),
        node_labels: node_labels(&spec["nodeSelector"]),
        rules: items(&spec["networking"]["ingress"]).iter().flat_map(rules).collect(),
        manifest: manifest(metadata, spec).to_string(),
    };
    Some(Binding { details: Some(details.into()), ..convert(metadata, spec)? })
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn node_labels(selector: &Value) -> Option<BTreeMap<String, String>> {
    let selector = Option::<LabelSelector>::deserialize(selector).ok()?.unwrap_or_default();
    let mut labels = selector.match_labels.unwrap_or_default();
    for expression in selector.match_expressions.unwrap_or_default() {
        let ("In", Some([value])) = (&*expression.operator, expression.values.as_deref()) else {
            return None;
        };
        if labels.entry(expression.key).or_insert_with(|| value.clone()) != value {
            return None;
        }
    }
    Some(labels)
}

/// Returns the rules for one item of `networking.ingress`. An item without ports admits all TCP.
fn rules(ingress: &Value) -> Vec<Rule> {
    let peer = |from: &Value| -> Option<Peer> {
        from["ipBlock"]["cidr"].as_str().or(from["securityGroup"]["groupID"].as_str())?.parse().ok()
    };
    let ports = match items(&ingress["ports"]) {
        [] => &[Value::Null],
        ports => ports,
    };
    let mut rules = Vec::new();
    for port in ports {
        let protocol = if port["protocol"] == "UDP" { IpProtocol::Udp } else { IpProtocol::Tcp };
        let (from, to) = match Option::<u16>::deserialize(&port["port"]) {
            Ok(Some(number)) => (number.into(), number.into()),
            Ok(None) => (0, u16::MAX.into()),
            Err(_) => continue,
        };
        let peers = items(&ingress["from"]).iter().filter_map(peer);
        rules.extend(peers.map(|peer| Rule { protocol, from, to, peer }));
    }
    rules
}

fn manifest(metadata: &ObjectMeta, spec: &Value) -> Value {
    let mut annotations = metadata.annotations.clone();
    annotations.iter_mut().for_each(|all| all.retain(|key, _| !key.starts_with(CHECKPOINT_PREFIX)));
    let metadata = ObjectMeta {
        name: metadata.name.clone(),
        namespace: metadata.namespace.clone(),
        labels: metadata.labels.clone(),
        owner_references: metadata.owner_references.clone(),
        annotations,
        ..ObjectMeta::default()
    };
    json!({"apiVersion": format!("{LBC_GROUP}/v1beta1"), "kind": KIND, "metadata": metadata, "spec": spec})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_selector_of_exact_values_becomes_labels() {
        let with = |operator, values: &[&str]| {
            let expression = json!({"key": "b", "operator": operator, "values": values});
            node_labels(&json!({"matchLabels": {"a": "1"}, "matchExpressions": [expression]}))
        };
        assert_eq!(
            with("In", &["2"]),
            Some([("a".into(), "1".into()), ("b".into(), "2".into())].into())
        );
        assert_eq!((with("In", &["2", "3"]), with("NotIn", &["2"])), (None, None));
        assert_eq!(node_labels(&Value::Null), Some(BTreeMap::new()));
    }

    #[test]
    fn networking_gives_a_rule_for_each_port_and_source() {
        let from = json!([{"ipBlock": {"cidr": "198.51.100.0/24"}}, {"securityGroup": {"groupID": "sg-1"}}]);
        let of = |ports| {
            Vec::from_iter(
                rules(&json!({"from": from, "ports": ports})).iter().map(Rule::to_string),
            )
        };
        let udp_and_named = json!([{"port": 53, "protocol": "UDP"}, {"port": "http"}]);
        assert_eq!(of(udp_and_named), ["udp 53 198.51.100.0/24", "udp 53 sg-1"]);
        assert_eq!(of(json!([])), ["tcp 0-65535 198.51.100.0/24", "tcp 0-65535 sg-1"]);
    }
}
