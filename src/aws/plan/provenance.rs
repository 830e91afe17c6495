//! Works out which ledger wrote a record of format 1, which does not say.
//!
//! Such a record may have been copied from another cluster. The tags of its resources name the
//! ledger that manages them. If it has no tagged resource, the record is accepted, but it keeps
//! only those targets that are this cluster's own endpoints.

use std::collections::BTreeSet;

use super::{Planner, holding::ledger_field, port::some_of};
use crate::{
    aws::{model::Target, observe::NotRead, spec},
    engine::{Goal, Verb, preconditions},
    ledger::{Edit, Entry},
    model::{
        Code, Field, FieldKind, Finding, Key, Kind, LedgerId, Resource, ServiceId, tags::OwnerTags,
    },
};

/// Which ledger a record belongs to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Provenance {
    ThisLedger,
    OtherLedger(LedgerId),
}

impl Planner<'_> {
    /// Drafts the step that brings a Service's record up to the current format, if it needs one.
    pub(super) fn migrate_record(
        &mut self,
        id: &ServiceId,
        goal: &Goal,
    ) -> Result<Provenance, NotRead> {
        if let Some(provenance) = self.stated_provenance() {
            return Ok(provenance);
        }
        match self.provenance_by_tags()? {
            Some(Provenance::ThisLedger) => {
                self.record_ledger(self.mark.ledger.clone(), Vec::new())
            }
            Some(other) => return Ok(other),
            None if matches!(goal, Goal::Release(_)) => {}
            None => self.keep_own_targets_only(id, goal),
        }
        Ok(Provenance::ThisLedger)
    }

    /// Does the same for the cluster's record, whose rules name their ledger in their descriptions.
    pub(super) fn migrate_cluster_record(&mut self) -> Result<Provenance, NotRead> {
        if let Some(provenance) = self.stated_provenance() {
            return Ok(provenance);
        }
        let mut marks = Vec::new();
        for (_, entry) in self.entries(Kind::SecurityGroup) {
            let Some(security_group) = self.find_group(entry) else { continue };
            let descriptions =
                entry.members(FieldKind::Rule).filter_map(|rule| security_group.ingress.get(&rule));
            marks.extend(
                descriptions.filter_map(|description| OwnerTags::from_description(description)),
            );
            if entry.ownership.is_owned() {
                marks.extend(OwnerTags::from_tags(&security_group.tags));
            }
        }
        self.seen.require_complete()?;
        let provenance = self.provenance_among(marks).unwrap_or(Provenance::ThisLedger);
        match &provenance {
            Provenance::ThisLedger => self.record_ledger(self.mark.ledger.clone(), Vec::new()),
            Provenance::OtherLedger(other) => self.record_ledger(other.clone(), Vec::new()),
        }
        Ok(provenance)
    }

    fn stated_provenance(&self) -> Option<Provenance> {
        match &self.record.ledger {
            Some(ledger) if *ledger != self.mark.ledger => {
                Some(Provenance::OtherLedger(ledger.clone()))
            }
            None if !self.record.is_empty() => None,
            Some(_) | None => Some(Provenance::ThisLedger),
        }
    }

    fn provenance_by_tags(&self) -> Result<Option<Provenance>, NotRead> {
        let is_being_transferred = |entry: &Entry| entry.claims.contains_key(&ledger_field());
        if self.record.resources.values().any(is_being_transferred) {
            return Ok(Some(Provenance::ThisLedger));
        }
        // An adopted resource can pass to another cluster, and its tags then say nothing of this one.
        let marks = self.owned_resources()?.into_iter().filter_map(|(held, tags)| {
            OwnerTags::from_tags(tags)
                .filter(|mark| held.entry.ownership.is_created() || self.is_of_owner(mark))
        });
        Ok(self.provenance_among(marks.collect()))
    }

    fn provenance_among(&self, marks: Vec<OwnerTags>) -> Option<Provenance> {
        if marks.iter().any(|mark| mark.ledger == self.mark.ledger) {
            return Some(Provenance::ThisLedger);
        }
        marks.into_iter().next().map(|mark| Provenance::OtherLedger(mark.ledger))
    }

    /// Gives up the record's claims on targets that are not this cluster's endpoints.
    fn keep_own_targets_only(&mut self, id: &ServiceId, goal: &Goal) {
        let (mut edits, mut keeps_some, mut is_complete) = (Vec::new(), false, true);
        for (key, entry) in self.entries(Kind::TargetGroup) {
            let Some(unconfirmed) = self.unconfirmed_targets(id, goal, entry) else {
                is_complete = false;
                continue;
            };
            keeps_some |= unconfirmed.len() < entry.targets().len();
            if !unconfirmed.is_empty() {
                self.warn_of_targets_left(key, entry, &unconfirmed);
            }
            let forget =
                |target| Edit::Claim(key.clone(), Field::new(FieldKind::Target, target), None);
            edits.extend(unconfirmed.iter().map(forget));
        }
        if *goal == Goal::Destroy && !edits.is_empty() && !keeps_some && !self.has_operator() {
            let reason = "its record does not name the ledger that wrote it, and has none of this cluster's endpoints";
            self.draft.find(preconditions::unconfirmed_removal(id, &self.subject(), reason));
        } else if is_complete {
            self.record_ledger(self.mark.ledger.clone(), edits);
        } else if !edits.is_empty() {
            self.draft.step(Verb::Record, &self.subject(), "gives up targets").results(edits).add();
        }
    }

    /// Returns the claimed targets that are not known to be this cluster's. It returns `None` if
    /// the endpoints are unknown and the target group stays, because no target is removed then.
    fn unconfirmed_targets(
        &self,
        id: &ServiceId,
        goal: &Goal,
        entry: &Entry,
    ) -> Option<Vec<Target>> {
        let (objects, targets) = (&self.request.objects, entry.targets().into_iter());
        let Some(role) = &entry.role else { return Some(targets.collect()) };
        let hosts = spec::own_hosts(&role.target_source, objects);
        let has_port = objects
            .services
            .get(id)
            .is_some_and(|service| service.ports.iter().any(|port| port.port == role.listener));
        if hosts.is_none() && has_port && *goal != Goal::Destroy {
            return None;
        }
        let hosts: BTreeSet<_> = hosts.unwrap_or_default();
        Some(targets.filter(|target| !hosts.contains(&target.host)).collect())
    }

    fn warn_of_targets_left(&mut self, key: &Key, entry: &Entry, targets: &[Target]) {
        let message = format!(
            "its record is from an earlier version and may be another cluster's, so lbctl leaves \
             the targets that are not endpoints of this cluster: {}",
            some_of(&Vec::from_iter(targets))
        );
        let remedy =
            "if nothing serves at those addresses, remove them with `aws elbv2 deregister-targets`";
        let resource = Resource { id: entry.id.clone(), ..Resource::new(key.kind, &entry.name) };
        self.draft.find(Finding::warning(Code::ForeignMembers, &resource, message, remedy));
    }

    fn record_ledger(&mut self, ledger: LedgerId, edits: Vec<Edit>) {
        let step = self.draft.step(Verb::Record, &self.subject(), "its record names its ledger");
        let step = step.results(edits).result(Edit::Ledger(ledger)).add();
        self.draft.gate(step);
    }
}
