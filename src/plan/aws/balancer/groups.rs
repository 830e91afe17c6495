//! Which security groups a load balancer has.

use std::collections::BTreeSet;

use super::Nlb;
use crate::{
    model::{
        Change, Code, Facet, Field, Finding, Key, Kind,
        aws::{Balancer, GroupId, Groups, Intent, SecurityGroup, Switch, VpcId, Write},
        join, tags,
    },
    plan::{
        Verb,
        aws::{Held, Planned, Planner, signal},
        merge::{self, Decision, Sides},
    },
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
    pub groups: BTreeSet<GroupId>,
    /// The one in which lbctl admits clients.
    pub door: Option<Door>,
    /// The one that node rules name.
    pub peer: Option<GroupId>,
    membership: Vec<Decision<GroupId>>,
}

pub enum Door {
    /// This Service's frontend group.
    Own(Box<Held>),
    /// A frontend group that a controller made for another Service. It admits what ports need.
    Joined(GroupId),
    /// Someone else's. It gets only the source ranges that the Service states.
    Shared(GroupId),
}

pub(super) fn is_backend(group: &SecurityGroup) -> bool {
    let of_cluster =
        group.tags.contains_key(tags::CLUSTER) && !group.tags.contains_key(tags::SERVICE);
    of_cluster || group.tags.contains_key(tags::LBC_SHARED_RESOURCE)
}

pub(super) fn is_frontend(group: &SecurityGroup) -> bool {
    group.tags.contains_key(tags::SERVICE)
        || group.tags.get(tags::LBC_RESOURCE).is_some_and(|it| it == LBC_FRONTEND)
}

impl Planner<'_> {
    pub(super) fn front(
        &mut self,
        intent: &Intent,
        vpc: &VpcId,
        existing: Option<(&Held, &Balancer)>,
    ) -> Planned<Front> {
        let named = self.named_groups(
            &intent.security.groups,
            vpc,
            existing.map(|(_, balancer)| balancer),
        )?;
        let Some((held, balancer)) = existing else { return self.asked_front(intent, vpc, named) };
        self.check_has_groups(held, balancer, intent, named.as_ref())?;
        let (has, ownership) = (&balancer.security_groups, held.entry.ownership);
        let decides = named.is_some()
            || (intent.security.groups == Groups::Managed && ownership.is_created());
        if has.is_empty() || !decides || !ownership.is_owned() || self.adoption.is_some() {
            return self.found_front(intent, has, named.is_none());
        }
        let mut front = match named {
            Some(groups) if !ownership.is_created() => {
                Front { peer: groups.first().cloned(), groups, ..Front::default() }
            }
            named => self.asked_front(intent, vpc, named)?,
        };
        let merged = self.merge(held, |merge| merge.set(Facet::SecurityGroup, &front.groups, has));
        front.membership = self.draft.settle_after(held.ready, &held.resource, &held.key, merged);
        let leaves =
            |id: &&GroupId| front.membership.iter().any(|it| it.removes() && it.key == **id);
        let staying: Vec<GroupId> = has.iter().filter(|id| !leaves(id)).cloned().collect();
        front.groups.extend(staying);
        Ok(front)
    }

    /// The groups of a load balancer that lbctl creates or created.
    fn asked_front(
        &mut self,
        intent: &Intent,
        vpc: &VpcId,
        named: Option<BTreeSet<GroupId>>,
    ) -> Planned<Front> {
        let mut front = Front { groups: named.unwrap_or_default(), ..Front::default() };
        let backend = intent.security.backend_group.then(|| self.backend_group(vpc));
        if intent.security.groups == Groups::Managed {
            let held = self.own_group(frontend_key(), vpc, &intent.tags)?;
            front.groups.insert(held.group());
            front.door = Some(Door::Own(Box::new(held)));
        }
        front.peer = backend.transpose()?.or_else(|| front.groups.first().cloned());
        front.groups.extend(front.peer.clone());
        Ok(front)
    }

    /// The groups of a load balancer that keeps those it has.
    fn found_front(
        &mut self,
        intent: &Intent,
        has: &BTreeSet<GroupId>,
        may_admit: bool,
    ) -> Planned<Front> {
        let groups = self.seen.groups(has);
        let opened = self.record.resources.values().flat_map(|entry| &entry.openings);
        let last_used: BTreeSet<_> =
            opened.filter_map(|opening| opening.rule.peer.group()).collect();
        // Another cluster's or controller's backend group would open the nodes to all its users.
        let peer = groups.iter().min_by_key(|it| (!last_used.contains(&it.id), is_backend(it)));
        let mut front =
            Front { groups: has.clone(), peer: peer.map(|it| it.id.clone()), ..Front::default() };

        // Naming other groups does not close the way by which a shared load balancer is reached.
        let is_in_use = |group: &SecurityGroup| {
            self.entry_with_id(&group.id).is_some_and(|it| !it.ownership.is_owned())
        };
        let doors =
            groups.iter().filter(|group| (may_admit || is_in_use(group)) && !is_backend(group));
        let door = doors.min_by_key(|it| (self.entry_with_id(&it.id).is_none(), !is_frontend(it)));
        let Some(group) = door else { return Ok(front) };
        let is_ours = self.is_assigned(tags::assignment(&group.tags))
            && self.ownership(&frontend_key(), &self.name_of_group(group), &group.tags)?.is_owned();
        front.door = Some(if is_ours {
            Door::Own(Box::new(self.hold_group(frontend_key(), group, &intent.tags)?))
        } else if is_frontend(group) {
            Door::Joined(group.id.clone())
        } else {
            Door::Shared(group.id.clone())
        });
        Ok(front)
    }

    /// AWS lets a load balancer change its groups, but never go from none to some or back.
    fn check_has_groups(
        &mut self,
        held: &Held,
        balancer: &Balancer,
        intent: &Intent,
        named: Option<&BTreeSet<GroupId>>,
    ) -> Planned {
        let has = &balancer.security_groups;
        let list =
            |it: &BTreeSet<GroupId>| if it.is_empty() { "none".to_owned() } else { join(it) };
        let change = |to: &BTreeSet<GroupId>| {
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
            None if intent.security.groups == Groups::Forbidden && !has.is_empty() => {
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
    pub(super) fn sync_groups(&mut self, nlb: &Nlb, intent: &Intent) {
        let desired = intent.security.private_link_rules.filter(|_| !nlb.front.groups.is_empty());
        self.write_groups(&nlb.held, &nlb.now, &nlb.front, desired);
    }

    /// Takes back the one setting that lbctl may have made on a shared load balancer's groups.
    pub(in crate::plan::aws) fn restore_groups(&mut self, held: &Held, now: &Balancer) {
        self.write_groups(
            held,
            now,
            &Front { groups: now.security_groups.clone(), ..Front::default() },
            None,
        );
    }

    fn write_groups(
        &mut self,
        held: &Held,
        now: &Balancer,
        front: &Front,
        private_link_rules: Option<Switch>,
    ) {
        let (membership, observed) =
            (&front.membership, now.private_link_rules.unwrap_or(Switch::On));
        let field =
            [(PRIVATE_LINK_RULES, Sides::new(private_link_rules, observed).or_back_to(Switch::On))];
        let merged = self.merge(held, |merge| merge.fields(Facet::Setting, field));
        let setting = self.draft.settle_after(held.ready, &held.resource, &held.key, merged);
        if membership.is_empty() && setting.is_empty() {
            return;
        }
        let write = Write::SetSecurityGroups {
            balancer: held.arn(),
            groups: front.groups.clone(),
            private_link_rules: Some(merge::outcome(&setting, &PRIVATE_LINK_RULES, observed)),
        };
        let reason =
            if setting.is_empty() { merge::reason(membership) } else { merge::reason(&setting) };
        let holder = self.mark.holder.clone();
        let mut step = self.draft.step(Verb::Update, &held.resource, reason).after(held.ready);
        for decision in membership {
            step = match decision.removes() {
                true => step.emits(signal::detached(&decision.key)),
                false => step.awaits(signal::made(&decision.key)),
            };
        }
        if !membership.is_empty() {
            step = step.awaits(signal::paths(&holder)).awaits(signal::admitted(&holder));
            step = step.emits(signal::moved(&holder));
        }
        step.writing(&held.key, membership).writing(&held.key, &setting).act(write).add();
    }
}
