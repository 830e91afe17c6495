//! Which security groups a load balancer has.

use std::collections::BTreeSet;

use super::Nlb;
use crate::{
    aws::{
        model::{
            LoadBalancer, SecurityGroup, SecurityGroupId, SecurityGroupsSpec, Spec, Switch, VpcId,
            Write,
        },
        plan::{Held, Planned, Planner, signal},
    },
    engine::{
        Verb, merge,
        merge::{Decision, Sides},
    },
    model::{Change, Code, Field, FieldKind, Finding, Key, Kind, join, tags},
};

const PRIVATE_LINK_RULES: &str = "private-link-rules";
/// What LBC's resource tag says on the frontend group that it made.
const LBC_FRONTEND: &str = "ManagedLBSecurityGroup";

fn frontend_key() -> Key {
    Key::new(Kind::SecurityGroup, "frontend")
}

/// A load balancer's security groups, as the plan leaves them.
#[derive(Default)]
pub struct Front {
    pub security_groups: BTreeSet<SecurityGroupId>,
    /// The one in which lbctl admits clients.
    pub door: Option<Door>,
    /// The one that node rules name.
    pub peer: Option<SecurityGroupId>,
    membership: Vec<Decision<SecurityGroupId>>,
}

pub enum Door {
    /// This Service's frontend group.
    Own(Box<Held>),
    /// A frontend group that a controller made for another Service. It admits what ports need.
    Joined(SecurityGroupId),
    /// Someone else's. It gets only the source ranges that the Service states.
    Shared(SecurityGroupId),
}

pub(super) fn is_backend(security_group: &SecurityGroup) -> bool {
    let of_cluster = security_group.tags.contains_key(tags::CLUSTER)
        && !security_group.tags.contains_key(tags::SERVICE);
    of_cluster || security_group.tags.contains_key(tags::LBC_SHARED_RESOURCE)
}

pub(super) fn is_frontend(security_group: &SecurityGroup) -> bool {
    security_group.tags.contains_key(tags::SERVICE)
        || security_group.tags.get(tags::LBC_RESOURCE).is_some_and(|it| it == LBC_FRONTEND)
}

impl Planner<'_> {
    pub(super) fn front(
        &mut self,
        spec: &Spec,
        vpc: &VpcId,
        existing: Option<(&Held, &LoadBalancer)>,
    ) -> Planned<Front> {
        let named = self.named_groups(
            &spec.security.security_groups,
            vpc,
            existing.map(|(_, load_balancer)| load_balancer),
        )?;
        let Some((held, load_balancer)) = existing else {
            return self.asked_front(spec, vpc, named);
        };
        self.check_has_groups(held, load_balancer, spec, named.as_ref())?;
        let (has, ownership) = (&load_balancer.security_groups, held.entry.ownership);
        let decides = named.is_some()
            || (spec.security.security_groups == SecurityGroupsSpec::Managed
                && ownership.is_created());
        if has.is_empty() || !decides || !ownership.is_owned() || self.adoption.is_some() {
            return self.found_front(spec, has, named.is_none());
        }
        let mut front = match named {
            Some(security_groups) if !ownership.is_created() => Front {
                peer: security_groups.first().cloned(),
                security_groups,
                ..Front::default()
            },
            named => self.asked_front(spec, vpc, named)?,
        };
        let merged = self
            .merge(held, |merge| merge.set(FieldKind::SecurityGroup, &front.security_groups, has));
        front.membership = self.draft.settle_after(held.ready, &held.resource, &held.key, merged);
        let leaves = |id: &&SecurityGroupId| {
            front.membership.iter().any(|it| it.removes() && it.key == **id)
        };
        let staying: Vec<SecurityGroupId> = has.iter().filter(|id| !leaves(id)).cloned().collect();
        front.security_groups.extend(staying);
        Ok(front)
    }

    /// The groups of a load balancer that lbctl creates or created.
    fn asked_front(
        &mut self,
        spec: &Spec,
        vpc: &VpcId,
        named: Option<BTreeSet<SecurityGroupId>>,
    ) -> Planned<Front> {
        let mut front = Front { security_groups: named.unwrap_or_default(), ..Front::default() };
        let backend =
            spec.security.backend_security_group.then(|| self.backend_security_group(vpc));
        if spec.security.security_groups == SecurityGroupsSpec::Managed {
            let held = self.own_group(frontend_key(), vpc, &spec.tags)?;
            front.security_groups.insert(held.security_group());
            front.door = Some(Door::Own(Box::new(held)));
        }
        front.peer = backend.transpose()?.or_else(|| front.security_groups.first().cloned());
        front.security_groups.extend(front.peer.clone());
        Ok(front)
    }

    /// The groups of a load balancer that keeps those it has.
    fn found_front(
        &mut self,
        spec: &Spec,
        has: &BTreeSet<SecurityGroupId>,
        may_admit: bool,
    ) -> Planned<Front> {
        let security_groups = self.seen.security_groups(has);
        let opened = self.record.resources.values().flat_map(|entry| &entry.node_rules);
        let last_used: BTreeSet<_> =
            opened.filter_map(|node_rule| node_rule.rule.peer.security_group()).collect();
        // Another cluster's or controller's backend group would open the nodes to all its users.
        let peer =
            security_groups.iter().min_by_key(|it| (!last_used.contains(&it.id), is_backend(it)));
        let mut front = Front {
            security_groups: has.clone(),
            peer: peer.map(|it| it.id.clone()),
            ..Front::default()
        };

        // Naming other groups does not close the way by which a shared load balancer is reached.
        let is_in_use = |security_group: &SecurityGroup| {
            self.entry_with_id(&security_group.id).is_some_and(|it| !it.ownership.is_owned())
        };
        let doors = security_groups.iter().filter(|security_group| {
            (may_admit || is_in_use(security_group)) && !is_backend(security_group)
        });
        let door = doors.min_by_key(|it| (self.entry_with_id(&it.id).is_none(), !is_frontend(it)));
        let Some(security_group) = door else { return Ok(front) };
        let is_ours = self.is_assigned(tags::assignment(&security_group.tags))
            && self
                .ownership(
                    &frontend_key(),
                    &self.name_of_security_group(security_group),
                    &security_group.tags,
                )?
                .is_owned();
        front.door = Some(if is_ours {
            Door::Own(Box::new(self.hold_group(frontend_key(), security_group, &spec.tags)?))
        } else if is_frontend(security_group) {
            Door::Joined(security_group.id.clone())
        } else {
            Door::Shared(security_group.id.clone())
        });
        Ok(front)
    }

    /// AWS lets a load balancer change its groups, but never go from none to some or back.
    fn check_has_groups(
        &mut self,
        held: &Held,
        load_balancer: &LoadBalancer,
        spec: &Spec,
        named: Option<&BTreeSet<SecurityGroupId>>,
    ) -> Planned {
        let has = &load_balancer.security_groups;
        let list = |it: &BTreeSet<SecurityGroupId>| {
            if it.is_empty() { "none".to_owned() } else { join(it) }
        };
        let change = |to: &BTreeSet<SecurityGroupId>| {
            Change::between(Field::setting("security-groups"), list(has), list(to))
        };
        let (of, code) = (&held.resource, Code::NeedsReplacement);
        let remedy = "make the Service agree; only a new load balancer could differ in this";
        match named {
            Some(named) if has.is_empty() => {
                let message = "it was made without security groups, and can never get any";
                return Err(Finding::blocker(code, of, message, remedy)
                    .about(change(named))
                    .into());
            }
            Some(named) if !named.is_subset(has) && !held.entry.ownership.is_owned() => {
                let message = "it lacks security groups that the Service names, and lbctl adds none to a shared load balancer";
                let remedy = "make the two agree, or adopt it with --owned";
                self.draft.find(
                    Finding::warning(Code::Conflict, of, message, remedy).about(change(named)),
                );
            }
            None if spec.security.security_groups == SecurityGroupsSpec::Forbidden
                && !has.is_empty() =>
            {
                let message = "it was made with security groups, and can never be without";
                self.draft.find(
                    Finding::warning(code, of, message, remedy).about(change(&BTreeSet::new())),
                );
            }
            _ => {}
        }
        Ok(())
    }

    /// Gives the load balancer its groups once they admit its clients and its targets admit them.
    pub(super) fn sync_groups(&mut self, nlb: &Nlb, spec: &Spec) {
        let desired =
            spec.security.private_link_rules.filter(|_| !nlb.front.security_groups.is_empty());
        self.write_groups(&nlb.held, &nlb.now, &nlb.front, desired);
    }

    /// Takes back the one setting that lbctl may have made on a shared load balancer's groups.
    pub(in crate::aws::plan) fn restore_groups(&mut self, held: &Held, now: &LoadBalancer) {
        self.write_groups(
            held,
            now,
            &Front { security_groups: now.security_groups.clone(), ..Front::default() },
            None,
        );
    }

    fn write_groups(
        &mut self,
        held: &Held,
        now: &LoadBalancer,
        front: &Front,
        private_link_rules: Option<Switch>,
    ) {
        let (membership, observed) =
            (&front.membership, now.private_link_rules.unwrap_or(Switch::On));
        let field =
            [(PRIVATE_LINK_RULES, Sides::new(private_link_rules, observed).or_back_to(Switch::On))];
        let merged = self.merge(held, |merge| merge.fields(FieldKind::Setting, field));
        let setting = self.draft.settle_after(held.ready, &held.resource, &held.key, merged);
        if membership.is_empty() && setting.is_empty() {
            return;
        }
        let write = Write::SetSecurityGroups {
            load_balancer: held.arn(),
            security_groups: front.security_groups.clone(),
            private_link_rules: Some(merge::outcome(&setting, &PRIVATE_LINK_RULES, observed)),
        };
        let reason =
            if setting.is_empty() { merge::reason(membership) } else { merge::reason(&setting) };
        let owner = self.mark.owner.clone();
        let mut step = self.draft.step(Verb::Update, &held.resource, reason).after(held.ready);
        for decision in membership {
            step = match decision.removes() {
                true => step.emits(signal::detached(&decision.key)),
                false => step.awaits(signal::made(&decision.key)),
            };
        }
        if !membership.is_empty() {
            step = step.awaits(signal::paths(&owner)).awaits(signal::admitted(&owner));
            step = step.emits(signal::moved(&owner));
        }
        step.writing(&held.key, membership).writing(&held.key, &setting).act(write).add();
    }
}
