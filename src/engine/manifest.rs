//! A change to a Service, as a plan shows it and as its manifest must follow.

use std::collections::BTreeSet;

use crate::{
    engine::{Advice, patch},
    k8s::{
        metadata::short,
        migration::{Phase, ServiceMigration},
        objects::{Service, ServiceType},
    },
    model::{Change, Field},
};

/// Why a change of class is disruptive.
pub const CLASS_CHANGE_REASON: &str =
    "it changes class, and has no status or Local health check for a moment";

fn annotations<'a>(
    from: &'a Service,
    to: &'a Service,
) -> impl Iterator<Item = (&'a str, [Option<&'a String>; 2])> {
    let keys: BTreeSet<_> = from.annotations.keys().chain(to.annotations.keys()).collect();
    let sides =
        keys.into_iter().map(move |key| (&**key, [from, to].map(|it| it.annotations.get(key))));
    sides.filter(|(_, [from, to])| from != to)
}

pub fn differences(from: &Service, to: &Service) -> Vec<Change> {
    let dropped = from.finalizers.iter().find(|it| !to.finalizers.contains(it));
    let spec = [
        ("type", [from, to].map(|it| Some(it.kind.to_string()))),
        ("loadBalancerClass", [from, to].map(|it| it.class.clone())),
        ("finalizer", [dropped.cloned(), None]),
    ];
    let annotations =
        annotations(from, to).map(|(key, sides)| (short(key), sides.map(|it| it.cloned())));
    let fields = spec.into_iter().filter(|(_, [from, to])| from != to).chain(annotations);
    let change = |(name, [observed, desired]): (&str, [Option<String>; 2])| Change {
        field: Field::setting(name),
        last_applied: None,
        observed,
        desired,
    };
    fields.map(change).collect()
}

/// The whole change that a passage makes, however far along it the Service is.
pub fn advice(migration: &ServiceMigration, service: &Service) -> Option<Advice> {
    let arrived = migration.at(service, Phase::Final);
    let balanced = ServiceType::LoadBalancer.to_string();
    let mut spec: Vec<(&str, &str)> = Vec::new();
    if let Some(class_change) = &migration.class_change {
        spec.extend([("type", &*balanced), ("loadBalancerClass", &*class_change.class)]);
        if !arrived.allocates_node_ports {
            spec.push(("allocateLoadBalancerNodePorts", "false"));
        }
    }
    let changed =
        annotations(service, &arrived).map(|(key, [_, to])| (key, to.map(String::as_str)));
    patch::advice(patch::FOLLOW, changed, &spec)
}
