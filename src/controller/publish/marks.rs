//! The patches that bring a Service's status and annotations up to date. No I/O.

use std::{collections::BTreeMap, net::IpAddr};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{LoadBalancerIngress, PortStatus};
use serde_json::{Map, Value, json};

use super::Verdict;
use crate::{
    config::Config,
    controller::store::{CLAIMED_BY, CLAIMED_CLASS, READY, Seen},
    model::{Kind, Record, marks::STATUS_PREFIX, objects::ServiceType},
};

pub type Notes = BTreeMap<String, String>;

/// Who has claimed the Service, and under which class.
pub fn claim(seen: &Seen, config: &Config) -> Notes {
    Notes::from([
        (CLAIMED_BY.into(), config.ledger_namespace.clone()),
        (CLAIMED_CLASS.into(), seen.service.class.clone().unwrap_or_default()),
    ])
}

/// The ids of what the Service uses, for other tools to read.
pub fn ids(record: &Record) -> Notes {
    let names = [
        (Kind::LoadBalancer, "load-balancer"),
        (Kind::Listener, "listeners"),
        (Kind::TargetGroup, "target-groups"),
    ];
    let notes = names.into_iter().filter_map(|(kind, name)| {
        let entries = record.resources.iter().filter(|(key, _)| key.kind == kind);
        let ids: Vec<_> = entries.filter_map(|(_, entry)| entry.id.as_deref()).collect();
        (!ids.is_empty()).then(|| (format!("{STATUS_PREFIX}{name}"), ids.join(",")))
    });
    notes.collect()
}

/// The annotations to set, and as nulls those to remove.
pub fn annotations_patch(seen: &Seen, wanted: &Notes) -> Option<Value> {
    let dropped = seen.notes.keys().map(|key| (key.clone(), Value::Null));
    let set = wanted.iter().map(|(key, value)| (key.clone(), json!(value)));
    (seen.notes != *wanted).then(|| Value::Object(dropped.chain(set).collect()))
}

/// Without an address the published one stays, so that a lost ledger drops no DNS record.
pub fn status_patch(
    seen: &Seen,
    address: Option<&str>,
    verdict: Option<&Verdict>,
) -> Option<Value> {
    let mut status = Map::new();
    let address = address.filter(|_| seen.service.kind == ServiceType::LoadBalancer);
    let ingress = address.map(|address| vec![ingress(seen, address, verdict)]);
    if let Some(ingress) = ingress.filter(|ingress| *ingress != seen.ingress) {
        status.insert("loadBalancer".into(), json!({"ingress": ingress}));
    }
    let old = seen.condition.as_deref();
    if let Some(new) = verdict.map(|verdict| &verdict.condition).filter(|new| Some(*new) != old) {
        let truth = if new.ready { "True" } else { "False" };
        let mut condition =
            json!({"type": READY, "status": truth, "reason": new.reason, "message": new.message});
        if old.is_none_or(|old| old.ready != new.ready) {
            condition["lastTransitionTime"] = json!(format!("{:.0}", Timestamp::now()));
        }
        status.insert("conditions".into(), json!([condition]));
    }
    (!status.is_empty()).then_some(Value::Object(status))
}

pub fn condition_removal(seen: &Seen) -> Option<Value> {
    seen.condition.as_ref().map(|_| json!({"conditions": [{"type": READY, "$patch": "delete"}]}))
}

fn ingress(seen: &Seen, address: &str, verdict: Option<&Verdict>) -> LoadBalancerIngress {
    let ports = seen.service.ports.iter().map(|port| PortStatus {
        port: port.port.into(),
        protocol: port.transport.to_string(),
        error: None,
    });
    let ports = Some(ports.collect());
    if address.parse::<IpAddr>().is_ok() {
        let (ip, ip_mode) = (Some(address.into()), Some("VIP".into()));
        return LoadBalancerIngress { hostname: None, ip, ip_mode, ports };
    }
    let ip = match verdict.filter(|verdict| verdict.condition.ready) {
        Some(verdict) => verdict.fixed_ip.clone(),
        None => seen.ingress.first().and_then(|published| published.ip.clone()),
    };
    // Otherwise kube-proxy would answer for the address itself, and skip TLS and proxy protocol.
    let ip_mode = ip.as_ref().map(|_| "Proxy".into());
    LoadBalancerIngress { hostname: Some(address.to_lowercase()), ip, ip_mode, ports }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::testing::seen;

    const ADDRESS: Option<&str> = Some("Web.example.com");

    fn published(verdict: &Verdict) -> Seen {
        seen(json!({"status": status_patch(&seen(json!({})), ADDRESS, Some(verdict))}))
    }

    #[test]
    fn what_is_published_is_not_written_again() {
        let verdict = Verdict::serving("fine".into(), Some("198.51.100.1"));
        let seen = published(&verdict);
        assert_eq!(
            json!(seen.ingress),
            json!([{
                "hostname": "web.example.com",
                "ip": "198.51.100.1",
                "ipMode": "Proxy",
                "ports": [{"port": 80, "protocol": "TCP"}],
            }])
        );
        assert_eq!(status_patch(&seen, ADDRESS, Some(&verdict)), None);
        assert_eq!(status_patch(&seen, ADDRESS, None), None);
    }

    #[test]
    fn trouble_changes_the_condition_and_keeps_the_addresses() {
        let seen = published(&Verdict::serving("fine".into(), Some("198.51.100.1")));
        for address in [ADDRESS, None] {
            let patch = status_patch(&seen, address, Some(&Verdict::not_ready("Refused", "no")));
            assert_eq!(
                patch.unwrap().as_object().unwrap().keys().collect::<Vec<_>>(),
                ["conditions"]
            );
        }
    }

    #[test]
    fn a_new_message_is_no_transition() {
        let seen = published(&Verdict::waiting("one".into()));
        let patch = status_patch(&seen, ADDRESS, Some(&Verdict::waiting("two".into()))).unwrap();
        assert_eq!(patch["conditions"][0].get("lastTransitionTime"), None);
    }
}
