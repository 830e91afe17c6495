//! A Service that goes: what lbctl made is deleted, what it changed is put back, and what others
//! still use stays.

mod release;
mod retire;
mod security_groups;

pub use self::release::pin_key;
use self::retire::{Fate, Retirement};
use super::{Held, Planned, Planner, attributes::protected, planner::Repointed, signal};
use crate::{
    aws::{
        model::{Attributes, DELETION_PROTECTION, Listener, LoadBalancer, Write},
        spec::retains,
    },
    engine::{StepId, Verb},
    k8s::objects::Service,
    ledger::{Edit, Entry, OnDelete, Ownership},
    model::{Code, Finding, Key, Kind, Resource, ServiceId, tags},
};

impl Planner<'_> {
    pub(super) fn destroy(&mut self, id: &ServiceId, service: Option<&Service>) -> Planned {
        if self.record.is_empty() {
            return self
                .unconfirmed_backend()
                .map_or(Ok(()), |waiting| Err(waiting.blocking().into()));
        }
        // The annotation is a way out even for a Service that is being deleted already.
        let is_spared =
            service.map_or(Ok(false), |service| retains(service, &self.request.objects))?;
        self.prefetch();
        let entry = self.record.load_balancer();
        let load_balancer = entry.and_then(|entry| self.find_load_balancer(entry));
        self.seen.require_complete()?;
        let of = self.recorded_load_balancer_name(load_balancer);
        self.draft.section.load_balancer = entry.map(|_| of.clone());
        if let Some(waiting) =
            self.unconfirmed(load_balancer).or_else(|| self.unconfirmed_backend())
        {
            return Err(waiting.blocking().into());
        }
        let is_tagged_retained = self.check_deletable(id)?;
        self.note_seen();
        let retains = is_tagged_retained
            || entry.is_some_and(|it| match it.ownership {
                Ownership::Created(fate) => is_spared || fate == OnDelete::Retain,
                ownership => is_spared && ownership.is_owned(),
            });
        let mut retirement =
            Retirement { load_balancer, retains, is_leaving: true, ..Retirement::default() };
        let stays = match entry.zip(load_balancer) {
            Some((entry, load_balancer)) => {
                self.leave_load_balancer(entry, load_balancer, &of, &mut retirement)?
            }
            None => false,
        };
        self.retire_all(&retirement)?;
        if let Some(load_balancer) = load_balancer.filter(|_| stays) {
            // The cluster's tag tells others that it is here, so that goes after all the rest.
            if let Some(held) = &retirement.untag_last {
                let left = self.draft.end_with(Verb::Record, &of, "is left").add();
                self.restore_tags(
                    &Held { ready: Some(left), ..held.clone() },
                    self.seen.tags(&load_balancer.arn),
                );
            }
            self.draft
                .end_with(Verb::Record, &of, "is vacated")
                .emits(signal::vacated(&load_balancer.arn))
                .add();
        }
        // The record goes last, so that a run that is cut off before is run again.
        let (verb, reason) =
            if stays { (Verb::Release, "it stays") } else { (Verb::Record, "is gone") };
        self.draft.end_with(verb, &of, reason).awaits(signal::tidied()).result(Edit::Close).add();
        Ok(())
    }

    fn recorded_load_balancer_name(&self, load_balancer: Option<&LoadBalancer>) -> Resource {
        match (load_balancer, self.record.load_balancer()) {
            (Some(load_balancer), _) => self.name_of(Kind::LoadBalancer, &load_balancer.arn),
            (None, Some(entry)) => Resource::new(Kind::LoadBalancer, &entry.name),
            (None, None) => self.subject(),
        }
    }

    /// Says whether it stays.
    fn leave_load_balancer(
        &mut self,
        entry: &Entry,
        load_balancer: &LoadBalancer,
        of: &Resource,
        retirement: &mut Retirement<'_>,
    ) -> Planned<bool> {
        let (key, tags) = (Key::load_balancer(), self.seen.tags(&load_balancer.arn));
        self.ownership_by_tags(&key, of, tags)?;
        let held = Held::recorded(&key, entry, of.clone());
        let is_used = |planner: &Self| planner.has_other_users(load_balancer);
        let mut fate = self.fate(&held, tags, retirement.retains, is_used);
        self.seen.require_complete()?;
        if fate == Fate::Delete
            && let Some(obstacle) = self.obstacle(&held, load_balancer)
        {
            if entry.ownership.is_owned() {
                return Err(obstacle.into());
            }
            fate = Fate::Restore;
        }
        match fate {
            Fate::Delete => {
                let gone = self.delete_load_balancer(&held, load_balancer, retirement);
                self.note_deleted(gone, retirement);
                return Ok(false);
            }
            Fate::Orphan => self.orphan(&held, tags),
            Fate::Keep if self.leaves_untagged(&held) && !self.is_ours(tags) => {}
            Fate::Keep => {
                self.let_outlive(&held, tags);
            }
            Fate::Restore => {
                self.sync_attributes(&held, &Attributes::new(), &Attributes::new())?;
                self.sync_capacity(&held, None);
                self.restore_groups(&held, load_balancer);
                retirement.untag_last = Some(held);
            }
        }
        retirement.attached.clone_from(&load_balancer.security_groups);
        Ok(true)
    }

    /// Another Service, another cluster, or a listener that is not this Service's to delete.
    fn has_other_users(&self, load_balancer: &LoadBalancer) -> bool {
        let stays = |listener: &&Listener| {
            !self.neighbours.deleted.contains(&*listener.arn)
                && self.fate_of_listener(listener, false) != Some(Fate::Delete)
        };
        let staying = self.seen.listeners(&load_balancer.arn).iter().filter(stays).count();
        staying > 0
            || self.others_at(&load_balancer.arn).next().is_some()
            || self.has_other_cluster(load_balancer)
    }

    /// Whether its tags say that another cluster shares it. One that orphaned it has left.
    pub(super) fn has_other_cluster(&self, load_balancer: &LoadBalancer) -> bool {
        let tags = self.seen.tags(&load_balancer.arn);
        let left = tags.get(tags::CLUSTER).filter(|_| tags.contains_key(tags::ORPHANED));
        tags::clusters(tags)
            .any(|name| !self.config.is_cluster(name) && left.is_none_or(|left| left != name))
    }

    /// What would make the deletion fail halfway. It is found before any listener is removed.
    fn obstacle(&self, held: &Held, load_balancer: &LoadBalancer) -> Option<Finding> {
        let is_protected = self
            .seen
            .attributes(&load_balancer.arn)
            .get(DELETION_PROTECTION)
            .is_some_and(|it| it == "true");
        let service = self
            .seen
            .endpoint_services()
            .iter()
            .find(|it| it.load_balancers.contains(&load_balancer.arn));
        let endpoint = service.map(|service| {
            let remedy = "remove it from that service; or keep it, with lbctl.io/on-delete: retain or `lbctl release`";
            Finding::blocker(Code::InUse, &held.resource, format!("the endpoint service {} uses it", service.id), remedy)
        });
        let own =
            self.entries(Kind::SecurityGroup).filter(|(_, entry)| entry.ownership.is_deletable());
        let held_group = own
            .filter_map(|(_, entry)| self.find_group(entry))
            .find_map(|it| self.held_by_rule(it));
        is_protected.then(|| protected(held)).or(endpoint).or(held_group)
    }

    /// It takes its listeners with it.
    fn delete_load_balancer(
        &mut self,
        held: &Held,
        load_balancer: &LoadBalancer,
        retirement: &mut Retirement<'_>,
    ) -> StepId {
        // Once it is gone, nothing else says which groups were orphaned along with it.
        let security_groups = self.seen.security_groups(&load_balancer.security_groups);
        let orphans = security_groups
            .iter()
            .filter(|it| self.is_orphan(&it.id, &it.tags) && self.entry_with_id(&it.id).is_none());
        retirement.orphans =
            orphans.map(|security_group| self.guest_in(&security_group.id)).collect();
        let reason = if held.entry.ownership.is_owned() {
            "its Service goes"
        } else {
            "it is orphaned, and its last user goes"
        };
        let mut step = self
            .draft
            .step(Verb::Delete, &held.resource, reason)
            .awaits(signal::vacated(&load_balancer.arn));
        for orphan in &retirement.orphans {
            step = step.intent(Edit::put(&orphan.key, orphan.entry.clone()));
        }
        let detached = load_balancer.security_groups.iter().flat_map(signal::detached);
        step.emits(detached).act(Write::Delete(held.arn())).add()
    }

    fn note_deleted(&mut self, by: StepId, retirement: &mut Retirement<'_>) {
        retirement.gone = Some(by);

        let seen = retirement
            .load_balancer
            .into_iter()
            .flat_map(|it| self.seen.listeners(&it.arn))
            .map(|it| it.port);
        self.repointed.extend(seen.map(|port| (port, Repointed { by, to: [].into() })));
    }
}
