//! Keeps the node rules of a released Service in the cluster's record, for as long as its load balancer
//! exists. That load balancer goes on serving, so its rules must stay.

use std::collections::BTreeSet;

use crate::{
    aws::{
        context::Context,
        model::{Barrier, Draft},
    },
    engine::{ManagedResource, Verb},
    ledger::{Edit, Entry, Ownership},
    model::{Key, Kind, Owner, Resource, ServiceId, tags},
};

fn key(service: &ServiceId) -> Key {
    Key::new(Kind::LoadBalancer, service)
}

/// Moves a Service's node rules into the cluster's record.
pub fn retain(
    context: &Context<'_>,
    service: &ServiceId,
    load_balancer: &Resource,
    draft: &mut Draft,
) {
    let entries =
        context.record.resources.values().chain(context.ledger.cluster_entry(&key(service)));
    let mut node_rules: BTreeSet<_> = entries.flat_map(|entry| entry.node_rules.clone()).collect();
    // LBC has rules of its own, and could not delete a security group of its own that a rule names.
    if context.parsed.returns_to_lbc(service) {
        node_rules.retain(|node_rule| {
            let named = node_rule
                .rule
                .peer
                .security_group()
                .and_then(|id| context.observed.security_group(id));
            named.is_none_or(|named| !named.tags.contains_key(tags::LBC_STACK))
        });
    }
    if !node_rules.is_empty() {
        let entry = Entry {
            node_rules,
            ..Entry::new(&load_balancer.name, load_balancer.id.as_deref(), Ownership::Shared)
        };
        draft
            .step(Verb::Record, load_balancer, "keeps its node rules")
            .on_behalf_of(Owner::Cluster)
            .result(Edit::put(&key(service), entry))
            .add();
    }
}

/// Drops the retained rules of a Service that uses the same load balancer again, and so has its own.
pub fn drop_for_served(
    context: &Context<'_>,
    service: &ServiceId,
    load_balancer: &ManagedResource,
    draft: &mut Draft,
) {
    let retained = context.ledger.cluster_entry(&key(service));
    if let Some(entry) = retained.filter(|entry| entry.id.as_deref() == load_balancer.id.existing())
    {
        draft
            .final_step(Verb::Record, &context.subject(), "is lbctl's again")
            .on_behalf_of(Owner::Cluster)
            .completes(Barrier::unused(&entry.node_rules))
            .result(Edit::drop(&key(service)))
            .add();
    }
}

/// Drops, for the cluster, the retained rules of each load balancer that is gone.
pub fn drop_for_deleted(context: &Context<'_>, draft: &mut Draft) {
    if context.parsed.inputs.records.other_ledger_of(&Owner::Cluster).is_some() {
        return;
    }
    for (key, entry) in context.entries(Kind::LoadBalancer) {
        let found = entry.id.as_deref().and_then(|id| context.observed.load_balancer(&id.into()));
        if found.is_none_or(|found| context.earlier.deleted.contains(&found.arn)) {
            let step = draft.step(Verb::Record, &Resource::new(key.kind, &entry.name), "is gone");
            step.result(Edit::drop(key)).completes([Barrier::ClusterCleanedUp]).add();
        }
    }
}
