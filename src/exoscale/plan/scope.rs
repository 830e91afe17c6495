//! Refuses a run whose zone or cluster name is not the one that a Service's record was made with.
//! Its load balancer would seem gone, or someone else's, and be made again or forgotten.

use super::Case;
use crate::model::{
    Change, Code, Facet, Field, Finding, Kind, Resource,
    exoscale::labels,
    tags::{self, Mark},
};

pub(super) fn check(case: Case<'_>) -> Result<(), Finding> {
    let Some(entry) = case.record.balancer() else { return Ok(()) };
    let of = Resource { id: entry.id.clone(), ..Resource::new(Kind::LoadBalancer, &entry.name) };
    let here = &case.estate.zone;
    if let Some(zone) = entry.zone.as_ref().filter(|zone| *zone != here) {
        let message = format!("the ledger has it in {zone}, and this run is for {here}");
        let remedy = format!(
            "pass --region {zone}; to move the Service to {here}, first destroy or release it in \
             {zone}"
        );
        let change = Change::between(Field::setting("zone"), zone, here);
        return Err(Finding::blocker(Code::Unusable, &of, message, remedy).about(change));
    }
    let found = match &entry.id {
        Some(id) => case.estate.balancer(id),
        None => case.estate.named(&entry.name),
    };
    let is_misnamed = |mark: &Mark| {
        mark.ledger == case.records.ledger
            && mark.holder.service() == Some(case.service)
            && !case.config.is_cluster(&mark.cluster)
    };
    let mark = found.and_then(|found| Mark::from_tags(&found.tags()));
    let Some(Mark { cluster, .. }) = mark.filter(is_misnamed) else { return Ok(()) };
    let message = "this ledger labelled it under another name for the cluster";
    let remedy = format!(
        "pass --cluster {cluster}; or, if the cluster was renamed, list {cluster} under \
         former-clusters in lbctl.toml"
    );
    let field = Field::new(Facet::Tag, labels::key(tags::CLUSTER));
    let change = Change::between(field, cluster, &case.config.cluster);
    Err(Finding::blocker(Code::Unusable, &of, message, remedy).about(change))
}
