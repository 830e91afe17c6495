//! Listeners and target groups that a Service no longer uses.

use std::collections::BTreeSet;

use crate::{
    aws::{
        model::{
            Attributes, Condition, Listener, LoadBalancer, SecurityGroupId, TargetGroup, Write,
        },
        plan::{
            Held, Planned, Planner, holding::unseen, load_balancer::Nlb, planner::Repointed,
            port::registered, signal,
        },
    },
    engine::{Builder, StepId, Timeout, Verb},
    ledger::{Edit, Entry, Ownership},
    model::{Finding, Key, Kind, Resource, Tags},
};

/// What becomes of a resource that leaves a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Delete,
    /// It would be deleted, but someone else uses it.
    Orphan,
    /// Owned, and retained as it is.
    Keep,
    /// Shared: what lbctl set is taken back.
    Restore,
}

/// The circumstances in which entries are retired.
#[derive(Default)]
pub struct Retirement<'a> {
    /// As observed, if it was.
    pub load_balancer: Option<&'a LoadBalancer>,
    /// The security groups that it has afterwards.
    pub attached: BTreeSet<SecurityGroupId>,
    /// The step that deletes it.
    pub gone: Option<StepId>,
    /// The whole Service goes.
    pub is_leaving: bool,
    /// Nothing owned is deleted.
    pub retains: bool,
    /// Security groups that were left for the load balancer's last user to delete.
    pub orphans: Vec<Held>,
    /// The load balancer, if its tags are to be restored.
    pub untag_last: Option<Held>,
}

impl Retirement<'_> {
    pub fn reason(&self) -> &'static str {
        if self.is_leaving { "its Service goes" } else { "the Service no longer needs it" }
    }
}

impl<'a> Planner<'a> {
    /// For a Service that stays.
    pub(in crate::aws::plan) fn retire(&mut self, nlb: &Nlb) -> Planned {
        let load_balancer = Some(&nlb.now).filter(|_| !nlb.held.is_new);
        if let Some(waiting) = self.unconfirmed(load_balancer) {
            self.draft.find(waiting);
            return Ok(());
        }
        self.warn_of_unconfirmed_deletes()?;
        self.note_seen();
        self.retire_all(&Retirement {
            load_balancer,
            attached: nlb.front.security_groups.clone(),
            ..Retirement::default()
        })
    }

    pub(super) fn unkept(&self, kind: Kind) -> Vec<(&'a Key, &'a Entry)> {
        self.entries(kind).filter(|(key, _)| !self.kept.contains(key)).collect()
    }

    pub(super) fn retire_all(&mut self, retirement: &Retirement<'_>) -> Planned {
        for (key, entry) in self.unkept(Kind::Listener) {
            self.retire_listener(key, entry, retirement)?;
        }
        for (key, entry) in self.unkept(Kind::TargetGroup) {
            self.retire_group(key, entry, retirement)?;
        }
        self.retire_security_groups(retirement)
    }

    /// Without this, a run that is cut off after a delete would leave the next in the doubt below.
    pub(super) fn note_seen(&mut self) {
        let recent = self
            .record
            .resources
            .iter()
            .filter(|(key, it)| !self.kept.contains(key) && self.may_be_unseen(it));
        let seen: Vec<_> = recent.map(|(key, _)| Edit::Seen(key.clone())).collect();
        if !seen.is_empty() {
            let step =
                self.draft.step(Verb::Record, &self.subject(), "has been seen").results(seen).add();
            self.draft.gate(step);
        }
    }

    /// What was created a moment ago may exist although AWS does not show it yet.
    pub(super) fn unconfirmed(&self, load_balancer: Option<&LoadBalancer>) -> Option<Finding> {
        let is_missing = |key: &Key, entry: &Entry| match key.kind {
            Kind::LoadBalancer => load_balancer.is_none(),
            // It went with its load balancer.
            Kind::Listener if load_balancer.is_none() => false,
            _ => self.find(key, entry, load_balancer).is_none(),
        };
        let mut entries = self.record.resources.iter();
        entries.clone().find(|(key, _)| !self.kept.contains(key))?;
        let (key, entry) =
            entries.find(|(key, it)| self.may_be_unseen(it) && is_missing(key, it))?;
        Some(unseen(key, entry))
    }

    /// `is_used` is asked only where it matters, since it reads.
    pub(super) fn fate(
        &self,
        held: &Held,
        tags: &Tags,
        retains: bool,
        is_used: impl Fn(&Self) -> bool,
    ) -> Fate {
        match self.still(held.entry.ownership, tags) {
            Ownership::Shared if self.is_orphan(&held.id, tags) && !is_used(self) => Fate::Delete,
            Ownership::Shared => Fate::Restore,
            ownership if retains || !ownership.is_deletable() => Fate::Keep,
            _ if !self.confirms_delete(held, tags) => Fate::Keep,
            _ if !is_used(self) => Fate::Delete,
            // Without tags it cannot be marked, so it is left as it was found.
            _ if self.leaves_untagged(held) && !self.is_ours(tags) => Fate::Restore,
            _ => Fate::Orphan,
        }
    }

    /// `None` if it is not this Service's.
    pub(super) fn fate_of_listener(&self, listener: &Listener, retains: bool) -> Option<Fate> {
        let held = self.held_listener(listener)?;
        Some(
            self.fate(&held, self.seen.tags(&listener.arn), retains, |it| {
                it.serves_others(listener)
            }),
        )
    }

    fn held_listener(&self, listener: &Listener) -> Option<Held> {
        let (key, tags) = (Key::listener(listener.port), self.seen.tags(&listener.arn));
        let is_it = |entry: &&Entry| {
            entry.id.as_ref().map_or_else(|| self.is_ours(tags), |id| **id == *listener.arn)
        };
        let entry = self.entry(&key).filter(is_it).filter(|entry| entry.moved_to.is_none())?;
        Some(Held::recorded(
            &key,
            entry,
            self.named(Kind::Listener, listener.port, &listener.arn, tags),
        ))
    }

    fn retire_listener(
        &mut self,
        key: &Key,
        entry: &Entry,
        retirement: &Retirement<'_>,
    ) -> Planned {
        let listener = self
            .find_listener(key, entry, retirement.load_balancer)
            .filter(|_| retirement.gone.is_none());
        let Some((listener, held)) = listener.and_then(|it| Some((it, self.held_listener(it)?)))
        else {
            self.drop_entry(key, entry).after(retirement.gone).add();
            return Ok(());
        };
        let (tags, first) = (self.seen.tags(&listener.arn), self.draft.next());
        self.ownership_by_tags(key, &held.resource, tags)?;
        match self.fate(&held, tags, retirement.retains, |it| it.serves_others(listener)) {
            Fate::Delete => {
                // Once the listener is gone, nothing says whose rules were left for it.
                let revoked = match retirement.load_balancer {
                    Some(load_balancer) if !held.entry.ownership.is_owned() => {
                        self.revoke_rules_of_orphan(load_balancer, listener)
                    }
                    _ => Vec::new(),
                };
                let step = self.draft.step(Verb::Delete, &held.resource, retirement.reason());
                let by = step.after(revoked).act(Write::Delete(held.arn())).add();
                self.repointed.insert(listener.port, Repointed { by, to: [].into() });
            }
            Fate::Orphan => self.orphan(&held, tags),
            Fate::Keep if retirement.is_leaving => {}
            Fate::Keep => self.disown(&held, tags),
            Fate::Restore => {
                self.restore_listener(&held, listener);
                self.sync_attributes(&held, &Attributes::new(), &Attributes::new())?;
            }
        }
        self.forget(&held, first).add();
        Ok(())
    }

    /// The steps after which no listener uses the group, or `None` if one goes on using it.
    fn detachment(
        &self,
        target_group: &TargetGroup,
        entry: &Entry,
        load_balancer: Option<&LoadBalancer>,
    ) -> Option<Vec<StepId>> {
        if target_group
            .load_balancer
            .as_ref()
            .is_some_and(|user| load_balancer.is_none_or(|it| it.arn != *user))
        {
            return None;
        }
        let listeners = load_balancer
            .into_iter()
            .flat_map(|load_balancer| self.seen.listeners(&load_balancer.arn));
        let users = listeners.filter(|it| {
            it.settings.forward.contains_key(&target_group.arn)
                && !self.neighbours.deleted.contains(&*it.arn)
        });
        let detached = |port| {
            self.repointed
                .get(&port)
                .filter(|it| !it.to.contains(&target_group.arn))
                .map(|it| it.by)
        };
        let own = entry.role.as_ref().and_then(|role| detached(role.listener));
        users.map(|listener| detached(listener.port)).chain(own.map(Some)).collect()
    }

    fn retire_group(&mut self, key: &Key, entry: &Entry, retirement: &Retirement<'_>) -> Planned {
        let port = entry.role.as_ref().map(|role| role.listener);
        let Some(target_group) = self.find_target_group(entry) else {
            let after = port.and_then(|port| self.repointed.get(&port)).map(|it| it.by);
            self.drop_entry(key, entry).after(after).add();
            return Ok(());
        };
        let (tags, first) = (self.seen.tags(&target_group.arn), self.draft.next());
        let mut held =
            Held::recorded(key, entry, self.name_of(Kind::TargetGroup, &target_group.arn));
        self.ownership_by_tags(key, &held.resource, tags)?;
        let detachment = self.detachment(target_group, entry, retirement.load_balancer);
        let is_used =
            |it: &Self| !it.foreign_targets(&target_group.arn).is_empty() || detachment.is_none();
        let fate = self.fate(
            &held,
            tags,
            retirement.retains && target_group.load_balancer.is_some(),
            is_used,
        );
        let mut present: BTreeSet<_> =
            registered(self.seen.targets(&target_group.arn)).cloned().collect();

        // One that is being replaced serves until the last moment, which may never come.
        let is_replaced = port.is_some_and(|port| self.kept.contains(&Key::listener(port)))
            && target_group.load_balancer.is_some();
        let mut after = Vec::new();
        if is_replaced {
            after = self.attempt(|planner| planner.follow(key, entry))?.unwrap_or_default();
            after.extend(detachment.iter().flatten());
            held.entry = self.foreseen().resources.remove(key).unwrap_or(held.entry);
            present = held.entry.targets();
        }
        let emptied =
            port.filter(|_| !is_replaced).map(|port| signal::emptied(&self.mark.owner, port));
        if is_replaced || fate != Fate::Delete {
            let step = self.empty(&held, target_group, &present);
            after = step
                .map(|it| vec![it.after(after.clone()).emits(emptied.into_iter().flatten()).add()])
                .unwrap_or(after);
        }
        match fate {
            Fate::Delete => {
                if is_replaced && !present.is_empty() {
                    let timeout = Timeout::ProceedAfter { seconds: self.config.timeouts.drain };
                    let step = self.draft.step(
                        Verb::Wait,
                        &held.resource,
                        "until its connections have finished",
                    );
                    after = vec![
                        step.after(after)
                            .timeout(timeout)
                            .act(Condition::Drained(held.arn()))
                            .add(),
                    ];
                }
                let step = self.draft.step(Verb::Delete, &held.resource, retirement.reason());
                step.after(after)
                    .after(detachment.into_iter().flatten())
                    .act(Write::Delete(held.arn()))
                    .add();
            }
            Fate::Orphan => self.orphan(&held, tags),
            Fate::Keep if retirement.is_leaving => {}
            Fate::Keep => self.disown(&held, tags),
            Fate::Restore => {
                self.restore_health(&held, target_group, &after);
                let attributes =
                    self.merge_attributes(&held, &Attributes::new(), &Attributes::new())?;
                self.write_attributes(&held, &attributes, &after);
            }
        }
        let repointed = port.and_then(|port| self.repointed.get(&port)).map(|it| it.by);
        self.forget(&held, first).after(repointed).add();
        Ok(())
    }

    pub(in crate::aws::plan) fn drop_entry(&mut self, key: &Key, entry: &Entry) -> Builder<'_> {
        let step = self.draft.step(
            Verb::Record,
            &Resource::new(key.kind, entry.title(key)),
            "leaves the record",
        );
        step.result(Edit::drop(key)).emits(signal::closing(&entry.node_rules))
    }

    /// Drops its entry after every step from `first` on.
    pub(in crate::aws::plan) fn forget(&mut self, held: &Held, first: StepId) -> Builder<'_> {
        let steps = self.draft.since(first);
        self.drop_entry(&held.key, &held.entry).after(steps)
    }
}
