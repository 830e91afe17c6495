//! Compares a Service's record with what the zone shows, since a record can be old or a copy.

use super::{Context, seats::listener_of};
use crate::{
    engine::{
        Goal,
        preconditions::{stale_record, unconfirmed_removal},
    },
    exoscale::model::{LoadBalancer, labels},
    ledger::{OnDelete, Ownership},
    model::{Code, Field, FieldKind, Finding, ServiceId, tags, tags::OwnerTags},
};

/// Blocks a Service whose record does not fit its load balancer. A release changes nothing that
/// could be someone else's, so it is always allowed.
pub(super) fn check(context: Context<'_>) -> Result<(), Finding> {
    let goal = context.goal_of(context.service);
    let (Some(entry), Some(found)) = (context.record.load_balancer(), context.recorded()) else {
        return Ok(());
    };
    if matches!(goal, Some(Goal::Release(_)))
        || OwnerTags::from_tags(&found.tags()).is_some() && entry.ownership.is_owned()
    {
        return Ok(());
    }
    check_pools(context, found)?;
    if !(entry.ownership.is_created() || entry.ownership.is_deletable()) {
        return Ok(());
    }
    let ledger_label = entry.claims.get(&Field::new(FieldKind::Tag, labels::key(tags::LEDGER)));
    if ledger_label.is_some_and(|claim| !claim.pending) && !context.record.no_tags {
        return Err(stale_record(
            context.service,
            &context.resource(found),
            "it lacks lbctl's labels",
        ));
    }
    if goal == Some(&Goal::Destroy) && !context.has_operator() {
        let reason = "it was adopted without labels";
        return Err(unconfirmed_removal(context.service, &context.resource(found), reason));
    }
    Ok(())
}

/// A record of format 1 does not name its ledger, and a shared load balancer has no label that
/// does. If its listeners forward to no node of this cluster, it may be another cluster's record.
fn check_pools(context: Context<'_>, found: &LoadBalancer) -> Result<(), Finding> {
    if context.record.ledger.is_some() || context.has_operator() {
        return Ok(());
    }
    let own_pools = context.inventory.pools_of_nodes(&context.request.objects);
    let listeners =
        context.listener_entries().filter_map(|(key, entry)| listener_of(found, key, entry));
    let pools: Vec<_> = listeners.map(|listener| &listener.instance_pool.id).collect();
    if pools.is_empty() || pools.iter().any(|pool| own_pools.contains(*pool)) {
        return Ok(());
    }
    let message = "the Service's record does not name the ledger that wrote it, and its listeners \
                   forward to no node of this cluster";
    let remedy = format!(
        "if the record is this cluster's, confirm that with {}; otherwise delete the record",
        context.adopt_command(found, "")
    );
    Err(Finding::blocker(Code::OtherLedger, &context.resource(found), message, remedy))
}

/// Returns whether the labels say that this Service's load balancer outlives the Service.
pub(super) fn is_labelled_retained(service: &ServiceId, load_balancer: &LoadBalancer) -> bool {
    let tags = load_balancer.tags();
    let says_retain = |key| tags.get(key).is_some_and(|value| value != OnDelete::Delete.into_str());
    OwnerTags::from_tags(&tags).is_some_and(|mark| mark.owner.service() == Some(service))
        && (says_retain(tags::ON_DELETE) || says_retain(tags::ADOPTED))
}

/// Returns the recorded ownership, unless the labels show that the adopted load balancer has been
/// retained since. Only an operator can make it deletable again.
pub(super) fn confirmed_ownership(
    context: Context<'_>,
    recorded: Ownership,
    found: &LoadBalancer,
) -> Ownership {
    match recorded {
        Ownership::Adopted(_) if is_labelled_retained(context.service, found) => {
            Ownership::Adopted(OnDelete::Retain)
        }
        ownership => ownership,
    }
}
