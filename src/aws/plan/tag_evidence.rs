//! Compares what a record says lbctl owns with what the live tags say.
//!
//! A ledger can be restored from a backup that is older than a release, or than a request to
//! retain. The tags are always current, so a delete needs both to agree.

use super::{
    Held, Planned, Planner,
    holding::{Marked, ledger_field},
};
use crate::{
    aws::observe::NotRead,
    engine::preconditions::{stale_record, unconfirmed_removal},
    ledger::{OnDelete, Ownership},
    model::{Code, Finding, Key, Kind, ServiceId, Tags, tags, tags::OwnerTags},
};

/// What the live tags say about a resource that the record calls owned.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TagEvidence {
    /// They say that it goes with its Service.
    Deletable,
    /// They say that it is lbctl's, and that it outlives its Service.
    Retained,
    /// It was adopted without tags, so they can say nothing.
    NeverTagged,
    /// They are as `lbctl release` leaves them: lbctl's own are gone, and the cluster's says `shared`.
    Released,
    /// lbctl's tags are gone, and nothing suggests a release.
    Missing,
    /// They name another Service or cluster.
    OtherOwner(OwnerTags),
}

impl<'a> Planner<'a> {
    /// Returns the existing resources that the record calls owned, each with its live tags.
    pub(super) fn owned_resources(&self) -> Result<Vec<(Held, &'a Tags)>, NotRead> {
        self.seen.independently(|| {
            let load_balancer =
                self.record.load_balancer().and_then(|entry| self.find_load_balancer(entry));
            let mut owned = Vec::new();
            for (key, entry) in &self.record.resources {
                if entry.ownership.is_owned()
                    && entry.moved_to.is_none()
                    && let Some(found) = self.find(key, entry, load_balancer)
                    && let Some(tags) = self.tags_of(&found)
                {
                    let resource = self.named(key.kind, entry.title(key), found.id(), tags);
                    owned.push((Held::recorded(key, entry, resource), tags));
                }
            }
            Ok(owned)
        })
    }

    pub(super) fn tag_evidence(&self, key: &Key, ownership: Ownership, tags: &Tags) -> TagEvidence {
        let says_shared = self.config.cluster_names().any(|name| {
            tags.get(&tags::kubernetes_cluster(name)).is_some_and(|value| value == tags::SHARED)
        });
        // The same ledger and Service under another cluster name means that the cluster was renamed.
        let is_renamed =
            |mark: &OwnerTags| mark.ledger == self.mark.ledger && mark.owner == self.mark.owner;
        let is_untagged = self.record.no_tags || !self.config.capabilities.tags;
        match self.marked(tags) {
            Marked::Not if is_untagged && !ownership.is_created() => TagEvidence::NeverTagged,
            Marked::Not if says_shared => TagEvidence::Released,
            Marked::Not => TagEvidence::Missing,
            Marked::Theirs(mark) if !is_renamed(&mark) => TagEvidence::OtherOwner(mark),
            Marked::Ours(Ownership::Adopted(OnDelete::Retain))
            | Marked::OtherLedger(Ownership::Adopted(OnDelete::Retain), _) => TagEvidence::Retained,
            // An orphan says `shared` too, but only until its last user goes.
            _ if key.kind == Kind::LoadBalancer
                && says_shared
                && !tags.contains_key(tags::ORPHANED) =>
            {
                TagEvidence::Retained
            }
            Marked::Ours(_) | Marked::OtherLedger(..) | Marked::Theirs(_) => TagEvidence::Deletable,
        }
    }

    /// Returns whether lbctl is kept from tagging an existing resource of this ownership.
    pub(super) fn cannot_tag(&self, ownership: Ownership) -> bool {
        let is_off =
            self.record.no_tags || self.request.options.no_tags || !self.config.capabilities.tags;
        is_off && !ownership.is_created()
    }

    /// Blocks a Service whose resources were released or given away after its record was written.
    /// Serving it would put lbctl's tags back, and a later delete would then find them agreeing.
    pub(super) fn check_still_owned(&self, service: &ServiceId) -> Planned {
        for (held, tags) in self.owned_resources()? {
            let ownership = self.still(held.entry.ownership, tags);
            let awaits_tags = held.entry.claims.contains_key(&ledger_field());
            if awaits_tags || !(ownership.is_created() || ownership.is_deletable()) {
                continue;
            }
            let evidence = self.tag_evidence(&held.key, ownership, tags);
            if matches!(evidence, TagEvidence::Released | TagEvidence::OtherOwner(_)) {
                return Err(stale_record(service, &held.resource, &describe(&evidence)).into());
            }
        }
        Ok(())
    }

    /// Blocks the removal of a Service unless the tags confirm all that its record would delete.
    /// Returns whether the tags say to retain a load balancer that the record would delete.
    pub(super) fn check_deletable(&mut self, service: &ServiceId) -> Planned<bool> {
        let mut retains = false;
        for (held, tags) in self.owned_resources()? {
            let ownership = self.still(held.entry.ownership, tags);
            if !(ownership.is_created() || ownership.is_deletable()) {
                continue;
            }
            match self.tag_evidence(&held.key, ownership, tags) {
                TagEvidence::Deletable => {}
                TagEvidence::Retained if !ownership.is_deletable() => {}
                TagEvidence::Retained => {
                    retains |= held.key.kind == Kind::LoadBalancer;
                    let message =
                        "the ledger says to delete it and its tags say to retain it, so it stays";
                    let remedy = "if nobody needs it, delete it yourself";
                    self.draft.find(Finding::warning(
                        Code::StaleRecord,
                        &held.resource,
                        message,
                        remedy,
                    ));
                }
                TagEvidence::NeverTagged if self.has_operator() => {}
                TagEvidence::NeverTagged => {
                    let reason = "it was adopted without tags";
                    return Err(unconfirmed_removal(service, &held.resource, reason).into());
                }
                evidence @ (TagEvidence::Released
                | TagEvidence::Missing
                | TagEvidence::OtherOwner(_)) => {
                    return Err(stale_record(service, &held.resource, &describe(&evidence)).into());
                }
            }
        }
        Ok(retains)
    }

    /// Returns whether the tags, or an operator in their place, confirm that it may be deleted.
    pub(super) fn confirms_delete(&self, held: &Held, tags: &Tags) -> bool {
        match self.tag_evidence(&held.key, held.entry.ownership, tags) {
            TagEvidence::Deletable => true,
            TagEvidence::NeverTagged => self.has_operator(),
            TagEvidence::Retained
            | TagEvidence::Released
            | TagEvidence::Missing
            | TagEvidence::OtherOwner(_) => false,
        }
    }

    /// Warns of each resource that a Service no longer needs and that stays for want of that.
    pub(super) fn warn_of_unconfirmed_deletes(&mut self) -> Planned {
        for (held, tags) in self.owned_resources()? {
            let is_deletable = self.still(held.entry.ownership, tags).is_deletable();
            if is_deletable && !self.kept.contains(&held.key) && !self.confirms_delete(&held, tags)
            {
                let message = "the Service no longer needs it, but its tags do not say that lbctl may delete it, so it stays";
                let remedy = "if nobody needs it, delete it yourself";
                self.draft.find(Finding::warning(
                    Code::StaleRecord,
                    &held.resource,
                    message,
                    remedy,
                ));
            }
        }
        Ok(())
    }
}

fn describe(evidence: &TagEvidence) -> String {
    match evidence {
        TagEvidence::OtherOwner(mark) => {
            format!("its tags give it to {} of cluster {}", mark.owner, mark.cluster)
        }
        TagEvidence::Released => "its tags are as `lbctl release` leaves them".to_owned(),
        _ => "it lacks lbctl's ownership tags".to_owned(),
    }
}
