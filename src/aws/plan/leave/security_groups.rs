//! Security groups that a Service no longer uses.

use std::collections::BTreeSet;

use super::retire::{Fate, Retirement};
use crate::{
    aws::{
        model::{Listener, LoadBalancer, Peer, Rule, Rules, SecurityGroup, SecurityGroupId, Write},
        plan::{Held, Neighbours, Planned, Planner, signal},
    },
    engine::{Builder, StepId, Verb, is_placeholder},
    model::{Change, Code, Field, FieldKind, Finding, Kind, Severity, tags::OwnerTags},
};

impl Planner<'_> {
    pub(super) fn retire_security_groups(&mut self, retirement: &Retirement<'_>) -> Planned {
        let unkept = self.unkept(Kind::SecurityGroup).into_iter();
        for (key, entry) in unkept.chain(retirement.orphans.iter().map(|it| (&it.key, &it.entry))) {
            let Some(security_group) = self.find_group(entry) else {
                self.drop_entry(key, entry).after(retirement.gone).add();
                continue;
            };
            let mut held = Held::recorded(key, entry, self.name_of_security_group(security_group));
            held.ready = retirement.gone;
            self.ownership_by_tags(key, &held.resource, &security_group.tags)?;
            self.retire_security_group(&held, security_group, retirement);
        }
        Ok(())
    }

    fn retire_security_group(
        &mut self,
        held: &Held,
        security_group: &SecurityGroup,
        retirement: &Retirement<'_>,
    ) {
        let is_used = |planner: &Self| {
            let leaving = retirement.load_balancer.map(|load_balancer| &*load_balancer.arn);
            let is_others = || {
                planner.is_attached_elsewhere(&security_group.id, leaving)
                    || planner.is_asked_for_by_another(security_group)
                    || planner.held_by_rule(security_group).is_some()
            };
            // Listing every load balancer is worth it only where the ledger gives a reason to.
            let may_be_elsewhere = retirement.load_balancer.is_none()
                || planner
                    .neighbours
                    .is_attached_by_another(&security_group.id, &planner.mark.owner);
            retirement.attached.contains(&security_group.id)
                || (!held.entry.ownership.is_owned() && is_others())
                || (may_be_elsewhere && planner.is_attached_elsewhere(&security_group.id, leaving))
        };
        let retains = retirement.retains && retirement.attached.contains(&security_group.id);
        let (fate, first) =
            (self.fate(held, &security_group.tags, retains, is_used), self.draft.next());
        match fate {
            Fate::Delete => match self.held_by_rule(security_group) {
                Some(finding) if retirement.is_leaving => return self.draft.find(finding),
                Some(finding) => {
                    return self.draft.find(Finding { severity: Severity::Warning, ..finding });
                }
                None => drop(self.delete_security_group(held, retirement.reason()).add()),
            },
            Fate::Keep if retirement.is_leaving => {}
            Fate::Keep => self.disown(held, &security_group.tags),
            Fate::Orphan | Fate::Restore => {
                let load_balancer = retirement.load_balancer.filter(|_| retirement.gone.is_none());
                let left = load_balancer
                    .map(|it| self.ports_left_open(held, it, self.seen.listeners(&it.arn).iter()));
                let moved = signal::moved(&self.mark.owner);
                // A group that is being replaced admits clients until the load balancer has moved.
                let step = self
                    .draft
                    .step(Verb::Record, &held.resource, "is no longer used")
                    .after(held.ready);
                let ready = Some(step.awaits(moved).add());
                let held = Held { ready, ..held.clone() };
                let is_regrouped = load_balancer.is_some_and(|load_balancer| {
                    load_balancer.security_groups != retirement.attached
                });
                self.sync_door(&held, &BTreeSet::new(), &left.unwrap_or_default(), !is_regrouped);
                if fate == Fate::Orphan {
                    self.orphan(&held, &security_group.tags);
                }
            }
        }
        self.forget(held, first).after(held.ready).add();
    }

    /// The ports among these whose rules must stay, since another cluster came to rely on them.
    pub(in crate::aws::plan) fn ports_left_open<'l>(
        &self,
        security_group: &Held,
        load_balancer: &LoadBalancer,
        listeners: impl Iterator<Item = &'l Listener>,
    ) -> BTreeSet<u16> {
        let is_left = |listener: &&Listener| match self.fate_of_listener(listener, false) {
            Some(Fate::Orphan) => true,
            Some(Fate::Restore | Fate::Keep) => {
                let is_lbctls = OwnerTags::from_tags(self.seen.tags(&listener.arn)).is_some()
                    || self.has_other_cluster(load_balancer)
                    || self.was_opened_for_another(load_balancer, listener.port);
                is_lbctls && self.serves_others(listener)
            }
            None if self.others_at(&listener.arn).next().is_some() => false,
            None => {
                security_group.entry.ownership.is_owned()
                    || self.is_another_clusters(self.seen.tags(&listener.arn))
                    || self.was_opened_for_another(load_balancer, listener.port)
            }
            Some(Fate::Delete) => false,
        };
        listeners.filter(is_left).map(|listener| listener.port).collect()
    }

    /// Returns whether lbctl wrote a rule for this port of the load balancer for another Service.
    pub(in crate::aws::plan) fn was_opened_for_another(
        &self,
        load_balancer: &LoadBalancer,
        port: u16,
    ) -> bool {
        let existing = load_balancer.security_groups.iter().filter(|id| !is_placeholder(id));
        let rules = self
            .seen
            .security_groups(existing)
            .into_iter()
            .flat_map(|security_group| &security_group.ingress);
        let on_port = rules.filter(|(rule, _)| rule.single_port() == Some(port));
        on_port
            .filter_map(|(_, description)| OwnerTags::from_description(description))
            .any(|mark| !self.is_of_owner(&mark))
    }

    /// Revokes the rules that the owner of an orphaned listener left for its other users.
    pub(super) fn revoke_rules_of_orphan(
        &mut self,
        load_balancer: &LoadBalancer,
        listener: &Listener,
    ) -> Vec<StepId> {
        let owner = OwnerTags::from_tags(self.seen.tags(&listener.arn));
        let mut steps = Vec::new();
        for security_group in self.seen.security_groups(&load_balancer.security_groups) {
            let is_claimed = |rule: &Rule| {
                let others = self.others_at(&security_group.id).map(|(_, entry)| entry);
                let mut entries = others.chain(self.entry_with_id(&security_group.id));
                entries.any(|entry| entry.claims.contains_key(&Field::new(FieldKind::Rule, rule)))
            };
            let mut rules = security_group.ingress.clone();
            rules.retain(|rule, description| {
                rule.single_port() == Some(listener.port)
                    && owner.is_some()
                    && OwnerTags::from_description(description) == owner
                    && !is_claimed(rule)
            });
            if rules.is_empty() {
                continue;
            }
            let changes: Vec<_> = rules
                .keys()
                .map(|rule| Change::removing(Field::new(FieldKind::Rule, rule), ""))
                .collect();
            let write = Write::Revoke {
                security_group: security_group.id.clone(),
                rules,
                relying_on: Rules::new(),
            };
            let resource = self.name_of_security_group(security_group);
            let step = self.draft.step(
                Verb::Update,
                &resource,
                "the orphaned listener that needed these rules is deleted",
            );
            steps.push(step.changes(changes).act(write).add());
        }
        steps
    }

    /// A deleted load balancer's interfaces hold its groups for minutes, so this is patient.
    pub(in crate::aws::plan) fn delete_security_group(
        &mut self,
        held: &Held,
        reason: &str,
    ) -> Builder<'_> {
        let (id, timeout) = (held.security_group(), self.provisioning());
        let step = self
            .draft
            .step(Verb::Delete, &held.resource, reason)
            .after(held.ready)
            .timeout(timeout);
        step.awaits(signal::detached(&id))
            .awaits(signal::revoked(&id))
            .act(Write::DeleteSecurityGroup(id))
    }

    /// That Service's load balancer may not exist yet, and its turn may come later in this plan.
    fn is_asked_for_by_another(&self, security_group: &SecurityGroup) -> bool {
        let others =
            self.inputs.readings.iter().filter(|(id, _)| self.mark.owner.service() != Some(id));
        others
            .filter_map(|(_, it)| it.spec.as_ref())
            .any(|it| it.security.security_groups.name(security_group))
    }

    /// Whether a load balancer that outlives this plan has the group.
    pub(in crate::aws::plan) fn is_attached_elsewhere(
        &self,
        security_group: &SecurityGroupId,
        but: Option<&str>,
    ) -> bool {
        let Neighbours { regrouped, deleted, .. } = self.neighbours;
        let now = self.seen.load_balancers_with(security_group).into_iter().map(|it| &*it.arn);
        let keeping = now.filter(|arn| !regrouped.contains_key(*arn));
        let getting =
            regrouped.iter().filter(|(_, to)| to.contains(security_group)).map(|(arn, _)| &**arn);
        keeping.chain(getting).any(|arn| Some(arn) != but && !deleted.contains(arn))
    }

    /// AWS does not delete a group that a rule names. The cluster's plan revokes only its own.
    pub(in crate::aws::plan) fn held_by_rule(
        &self,
        security_group: &SecurityGroup,
    ) -> Option<Finding> {
        let peer = Peer::SecurityGroup(security_group.id.clone());

        self.seen
            .security_groups_naming(&security_group.id)
            .into_iter()
            .filter(|it| it.id != security_group.id)
            .find_map(|other| {
                let ingress = other.ingress.iter().filter(|(rule, text)| {
                    !self.is_clusters_description(text) && !self.cluster_claims(&other.id, rule)
                });
                let (rule, _) = ingress.chain(&other.egress).find(|(rule, _)| rule.peer == peer)?;
                let message =
                    format!("the rule {rule} in {} names it, and is not lbctl's", other.id);
                let remedy = "remove that rule; or keep the group, with `lbctl release`";
                Some(Finding::blocker(
                    Code::InUse,
                    &self.name_of_security_group(security_group),
                    message,
                    remedy,
                ))
            })
    }
}
