//! Refuses a run whose zone or cluster name is not the one that a Service's record was made with.
//! The load balancer would seem to be gone or someone else's. lbctl would then create it again or
//! forget it.

use super::context::Context;
use crate::{
    exoscale::model::labels,
    model::{Change, Code, Field, FieldKind, Finding, Kind, Resource, tags, tags::OwnerTags},
};

pub(super) fn check(context: &Context<'_>) -> Result<(), Finding> {
    let Some(entry) = context.record.load_balancer() else { return Ok(()) };
    let resource =
        Resource { id: entry.id.clone(), ..Resource::new(Kind::LoadBalancer, &entry.name) };
    let here = &context.inventory.zone;
    if let Some(zone) = entry.zone.as_ref().filter(|zone| *zone != here) {
        let message = format!("the ledger has it in {zone}, and this run is for {here}");
        let remedy = format!(
            "pass --region {zone}; to move the Service to {here}, first destroy or release it in \
             {zone}"
        );
        let change = Change::between(Field::setting("zone"), zone, here);
        return Err(Finding::blocker(Code::Unusable, &resource, message, remedy).about(change));
    }
    let found = match &entry.id {
        Some(id) => context.inventory.load_balancer(id),
        None => context.inventory.named(&entry.name),
    };
    let is_misnamed = |owner_tags: &OwnerTags| {
        owner_tags.ledger == context.records.ledger
            && owner_tags.owner.service() == Some(context.service)
            && !context.config.is_cluster(&owner_tags.cluster)
    };
    let owner_tags = found.and_then(|found| OwnerTags::from_tags(&found.tags()));
    let Some(OwnerTags { cluster, .. }) = owner_tags.filter(is_misnamed) else { return Ok(()) };
    let message = "this ledger labelled it under another name for the cluster";
    let remedy = format!(
        "pass --cluster {cluster}; or, if the cluster was renamed, list {cluster} under \
         former-clusters in lbctl.toml"
    );
    let field = Field::new(FieldKind::Tag, labels::key(tags::CLUSTER));
    let change = Change::between(field, cluster, &context.config.cluster);
    Err(Finding::blocker(Code::Unusable, &resource, message, remedy).about(change))
}
