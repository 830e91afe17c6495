//! Security groups that a Service no longer uses.

use std::collections::BTreeSet;

use super::retire::{Fate, Retirement};
use crate::{
    model::{
        Code, Finding, Kind, Severity,
        aws::{Balancer, GroupId, Listener, Peer, SecurityGroup, Write},
        tags::Mark,
    },
    plan::{
        Builder, Verb,
        aws::{Held, Neighbours, Planned, Planner, signal},
    },
};

impl Planner<'_> {
    pub(super) fn retire_security_groups(&mut self, retirement: &Retirement<'_>) -> Planned {
        let unkept = self.unkept(Kind::SecurityGroup).into_iter();
        for (key, entry) in unkept.chain(retirement.orphans.iter().map(|it| (&it.key, &it.entry))) {
            let Some(group) = self.find_group(entry) else {
                self.drop_entry(key, entry).after(retirement.gone).add();
                continue;
            };
            let mut held = Held::recorded(key, entry, self.name_of_group(group));
            held.ready = retirement.gone;
            self.ownership_by_tags(key, &held.resource, &group.tags)?;
            self.retire_security_group(&held, group, retirement);
        }
        Ok(())
    }

    fn retire_security_group(
        &mut self,
        held: &Held,
        group: &SecurityGroup,
        retirement: &Retirement<'_>,
    ) {
        let is_used = |planner: &Self| {
            let leaving = retirement.balancer.map(|balancer| &*balancer.arn);
            let is_others = || {
                planner.is_attached_elsewhere(&group.id, leaving)
                    || planner.is_asked_for_by_another(group)
                    || planner.held_by_rule(group).is_some()
            };
            retirement.attached.contains(&group.id)
                || (!held.entry.ownership.is_owned() && is_others())
        };
        let retains = retirement.retains && retirement.attached.contains(&group.id);
        let (fate, first) = (self.fate(held, &group.tags, retains, is_used), self.draft.next());
        match fate {
            Fate::Delete => match self.held_by_rule(group) {
                Some(finding) if retirement.is_leaving => return self.draft.find(finding),
                Some(finding) => {
                    return self.draft.find(Finding { severity: Severity::Warning, ..finding });
                }
                None => drop(self.delete_group(held, retirement.reason()).add()),
            },
            Fate::Keep if retirement.is_leaving => {}
            Fate::Keep => self.disown(held, &group.tags),
            Fate::Orphan | Fate::Restore => {
                let balancer = retirement.balancer.filter(|_| retirement.gone.is_none());
                let left = balancer
                    .map(|it| self.ports_left_open(it, self.seen.listeners(&it.arn).iter()));
                let moved = signal::moved(&self.mark.holder);
                // A group that is being replaced admits clients until the load balancer has moved.
                let step = self
                    .draft
                    .step(Verb::Record, &held.resource, "is no longer used")
                    .after(held.ready);
                let ready = Some(step.awaits(moved).add());
                let held = Held { ready, ..held.clone() };
                self.sync_door(&held, &BTreeSet::new(), &left.unwrap_or_default());
                if fate == Fate::Orphan {
                    self.orphan(&held, &group.tags);
                }
            }
        }
        self.forget(held, first).after(held.ready).add();
    }

    /// The ports among these whose rules must stay, since another cluster came to rely on them.
    pub(in crate::plan::aws) fn ports_left_open<'l>(
        &self,
        balancer: &Balancer,
        listeners: impl Iterator<Item = &'l Listener>,
    ) -> BTreeSet<u16> {
        let is_left = |listener: &&Listener| match self.fate_of_listener(listener, false) {
            Some(Fate::Orphan) => true,
            Some(Fate::Restore | Fate::Keep) => {
                let is_lbctls = Mark::from_tags(self.seen.tags(&listener.arn)).is_some();
                (is_lbctls || self.has_other_cluster(balancer)) && self.serves_others(listener)
            }
            Some(Fate::Delete) | None => false,
        };
        listeners.filter(is_left).map(|listener| listener.port).collect()
    }

    /// A deleted load balancer's interfaces hold its groups for minutes, so this is patient.
    pub(in crate::plan::aws) fn delete_group(&mut self, held: &Held, reason: &str) -> Builder<'_> {
        let (id, patience) = (held.group(), self.provisioning());
        let step = self
            .draft
            .step(Verb::Delete, &held.resource, reason)
            .after(held.ready)
            .patience(patience);
        step.awaits(signal::detached(&id)).awaits(signal::revoked(&id)).act(Write::DeleteGroup(id))
    }

    /// That Service's load balancer may not exist yet, and its turn may come later in this plan.
    fn is_asked_for_by_another(&self, group: &SecurityGroup) -> bool {
        let others =
            self.inputs.readings.iter().filter(|(id, _)| self.mark.holder.service() != Some(id));
        others.filter_map(|(_, it)| it.intent.as_ref()).any(|it| it.security.groups.name(group))
    }

    /// Whether a load balancer that outlives this plan has the group.
    pub(in crate::plan::aws) fn is_attached_elsewhere(
        &self,
        group: &GroupId,
        but: Option<&str>,
    ) -> bool {
        let Neighbours { regrouped, deleted, .. } = self.neighbours;
        let now = self.seen.balancers_with(group).into_iter().map(|it| &*it.arn);
        let keeping = now.filter(|arn| !regrouped.contains_key(*arn));
        let getting = regrouped.iter().filter(|(_, to)| to.contains(group)).map(|(arn, _)| &**arn);
        keeping.chain(getting).any(|arn| Some(arn) != but && !deleted.contains(arn))
    }

    /// AWS does not delete a group that a rule names. The cluster's plan revokes only its own.
    pub(in crate::plan::aws) fn held_by_rule(&self, group: &SecurityGroup) -> Option<Finding> {
        let peer = Peer::Group(group.id.clone());

        self.seen.groups_naming(&group.id).into_iter().filter(|it| it.id != group.id).find_map(
            |other| {
                let ingress = other.ingress.iter().filter(|(rule, text)| {
                    !self.is_clusters_description(text) && !self.cluster_claims(&other.id, rule)
                });
                let (rule, _) = ingress.chain(&other.egress).find(|(rule, _)| rule.peer == peer)?;
                let message =
                    format!("the rule {rule} in {} names it, and is not lbctl's", other.id);
                let remedy = "remove that rule; or keep the group, with `lbctl release`";
                Some(Finding::blocker(Code::InUse, &self.name_of_group(group), message, remedy))
            },
        )
    }
}
