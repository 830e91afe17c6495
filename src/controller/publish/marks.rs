//! The patches that bring a Service's status and annotations up to date. No I/O.

use std::{collections::BTreeMap, net::IpAddr};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{LoadBalancerIngress, PortStatus};
use serde_json::{Map, Value, json};

use super::ServiceStatus;
use crate::{
    config::Config,
    controller::store::{CLAIMED_BY, CLAIMED_CLASS, READY, WatchedService},
    k8s::{metadata::STATUS_PREFIX, objects::ServiceType},
    ledger::Record,
    model::Kind,
};

pub type Notes = BTreeMap<String, String>;

/// Who has claimed the Service, and under which class.
pub fn claim(watched: &WatchedService, config: &Config) -> Notes {
    Notes::from([
        (CLAIMED_BY.into(), config.ledger_namespace.clone()),
        (CLAIMED_CLASS.into(), watched.service.class.clone().unwrap_or_default()),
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
pub fn annotations_patch(watched: &WatchedService, wanted: &Notes) -> Option<Value> {
    let dropped = watched.notes.keys().map(|key| (key.clone(), Value::Null));
    let set = wanted.iter().map(|(key, value)| (key.clone(), json!(value)));
    (watched.notes != *wanted).then(|| Value::Object(dropped.chain(set).collect()))
}

/// Without an address the published one stays, so that a lost ledger drops no DNS record.
pub fn status_patch(
    watched: &WatchedService,
    address: Option<&str>,
    status: Option<&ServiceStatus>,
) -> Option<Value> {
    let mut patch = Map::new();
    let address = address.filter(|_| watched.service.kind == ServiceType::LoadBalancer);
    let ingress = address.map(|address| vec![ingress(watched, address, status)]);
    if let Some(ingress) = ingress.filter(|ingress| *ingress != watched.ingress) {
        patch.insert("loadBalancer".into(), json!({"ingress": ingress}));
    }
    let old = watched.condition.as_deref();
    if let Some(new) = status.map(|status| &status.condition).filter(|new| Some(*new) != old) {
        let truth = if new.ready { "True" } else { "False" };
        let mut condition =
            json!({"type": READY, "status": truth, "reason": new.reason, "message": new.message});
        if old.is_none_or(|old| old.ready != new.ready) {
            condition["lastTransitionTime"] = json!(format!("{:.0}", Timestamp::now()));
        }
        patch.insert("conditions".into(), json!([condition]));
    }
    (!patch.is_empty()).then_some(Value::Object(patch))
}

pub fn condition_removal(watched: &WatchedService) -> Option<Value> {
    watched.condition.as_ref().map(|_| json!({"conditions": [{"type": READY, "$patch": "delete"}]}))
}

fn ingress(
    watched: &WatchedService,
    address: &str,
    status: Option<&ServiceStatus>,
) -> LoadBalancerIngress {
    let ports = watched.service.ports.iter().map(|port| PortStatus {
        port: port.port.into(),
        protocol: port.transport.to_string(),
        error: None,
    });
    let ports = Some(ports.collect());
    if address.parse::<IpAddr>().is_ok() {
        let (ip, ip_mode) = (Some(address.into()), Some("VIP".into()));
        return LoadBalancerIngress { hostname: None, ip, ip_mode, ports };
    }
    let ip = match status.filter(|status| status.condition.ready) {
        Some(status) => status.fixed_ip.clone(),
        None => watched.ingress.first().and_then(|published| published.ip.clone()),
    };
    // Otherwise kube-proxy would answer for the address itself, and skip TLS and proxy protocol.
    let ip_mode = ip.as_ref().map(|_| "Proxy".into());
    LoadBalancerIngress { hostname: Some(address.to_lowercase()), ip, ip_mode, ports }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::testing::watched;

    const ADDRESS: Option<&str> = Some("Web.example.com");

    fn published(status: &ServiceStatus) -> WatchedService {
        watched(json!({"status": status_patch(&watched(json!({})), ADDRESS, Some(status))}))
    }

    #[test]
    fn what_is_published_is_not_written_again() {
        let status = ServiceStatus::serving("fine".into(), Some("198.51.100.1"));
        let watched = published(&status);
        assert_eq!(
            json!(watched.ingress),
            json!([{
                "hostname": "web.example.com",
                "ip": "198.51.100.1",
                "ipMode": "Proxy",
                "ports": [{"port": 80, "protocol": "TCP"}],
            }])
        );
        assert_eq!(status_patch(&watched, ADDRESS, Some(&status)), None);
        assert_eq!(status_patch(&watched, ADDRESS, None), None);
    }

    #[test]
    fn trouble_changes_the_condition_and_keeps_the_addresses() {
        let watched = published(&ServiceStatus::serving("fine".into(), Some("198.51.100.1")));
        for address in [ADDRESS, None] {
            let patch =
                status_patch(&watched, address, Some(&ServiceStatus::not_ready("Refused", "no")));
            assert_eq!(
                patch.unwrap().as_object().unwrap().keys().collect::<Vec<_>>(),
                ["conditions"]
            );
        }
    }

    #[test]
    fn a_new_message_is_no_transition() {
        let watched = published(&ServiceStatus::waiting("one".into()));
        let patch =
            status_patch(&watched, ADDRESS, Some(&ServiceStatus::waiting("two".into()))).unwrap();
        assert_eq!(patch["conditions"][0].get("lastTransitionTime"), None);
    }
}
