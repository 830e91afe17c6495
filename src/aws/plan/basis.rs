//! Digests what a Service's plan rests on, so that a saved plan can be refused once that has changed.

use std::collections::BTreeMap;

use crate::{
    aws::{
        context::Context,
        model::{Arn, LoadBalancer, LoadBalancerState},
    },
    engine::{ResourceGraph, saved::SERVICE_BASIS},
    model::{ManagedKind, Resource, ServiceId, digest},
};

/// Returns a digest of what the Service asks for, and one of each existing resource in its graph.
pub fn of(
    context: &Context<'_>,
    id: &ServiceId,
    graph: &ResourceGraph,
) -> BTreeMap<String, String> {
    let mut basis = BTreeMap::new();
    if let Some(parsed) = context.parsed.services.get(id) {
        basis.insert(SERVICE_BASIS.to_owned(), digest(&parsed.spec));
    }
    let observed = context.observed;
    let mut load_balancer = None;
    // The load balancer comes before its listeners.
    for (key, entry) in graph.entries(context.record) {
        let Some(id) = entry.id.as_deref() else { continue };
        let arn = Arn::from(id);
        let state = match key.managed_kind() {
            Some(ManagedKind::LoadBalancer) => {
                load_balancer = observed.load_balancer(&arn);
                // A plan stays valid while a load balancer is being provisioned.
                let as_active = |found: &LoadBalancer| LoadBalancer {
                    state: LoadBalancerState::Active,
                    ..found.clone()
                };
                load_balancer.map(|found| digest(&(as_active(found), observed.tags(&arn))))
            }
            Some(ManagedKind::Listener) => {
                let mut listeners =
                    load_balancer.into_iter().flat_map(|found| observed.listeners(&found.arn));
                listeners.find(|listener| listener.arn == arn).map(digest)
            }
            Some(ManagedKind::TargetGroup) => {
                observed.target_group(&arn).map(|found| digest(&(found, observed.tags(&arn))))
            }
            Some(ManagedKind::SecurityGroup) => observed.security_group(&id.into()).map(digest),
            None => None,
        };
        basis.insert(
            Resource::new(key.kind, entry.title(key)).to_string(),
            state.unwrap_or_default(),
        );
    }
    basis
}
