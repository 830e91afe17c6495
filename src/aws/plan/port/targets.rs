//! A target group's members.

use std::collections::BTreeSet;

use super::listener::{FORWARD, forwarded};
use crate::{
    aws::{
        model::{
            Arn, Condition, Health, Host, Listener, Registration, Selection, Target, TargetGroup,
            Targets, VpcId, Write,
        },
        plan::{Held, Planner},
    },
    engine::{
        Builder, Signal, StepId, Timeout, Verb,
        merge::{Cause, Decision, Merge},
    },
    model::{Code, Field, FieldKind, Finding, Key, join, tags},
};

/// How many of other people's targets a finding names.
const MOST_NAMED: usize = 5;

/// A draining target is on its way out, and has to be registered again to stay.
pub fn registered(targets: &Targets) -> impl Iterator<Item = &Target> {
    targets.iter().filter(|(_, health)| **health != Health::Draining).map(|(target, _)| target)
}

fn keys(decisions: &[Decision<Target>]) -> impl Iterator<Item = &Target> {
    decisions.iter().map(|decision| &decision.key)
}

impl<'a> Planner<'a> {
    /// Registers before it deregisters. Without `vpc`, every address is known to be inside it.
    pub(in crate::aws::plan) fn sync_targets(
        &mut self,
        held: &Held,
        vpc: Option<&VpcId>,
        selection: &Selection,
        observed: &Targets,
        after: &[StepId],
        awaits: Vec<Signal>,
    ) -> Vec<StepId> {
        let admissible = is_quic(held).then(|| self.with_server_ids(held, selection, observed));
        // Pods that cannot be registered are not the same as no pods.
        if admissible.as_ref().is_some_and(|it| it.wanted.is_empty())
            && !selection.wanted.is_empty()
        {
            return Vec::new();
        }
        let selection = admissible.as_ref().unwrap_or(selection);
        let merged = Merge::new(&held.entry).set(
            FieldKind::Target,
            selection.wanted.keys(),
            registered(observed),
        );
        let writes = self.draft.settle_after(held.ready, &held.resource, &held.key, merged);
        let (gone, new): (Vec<_>, Vec<_>) = writes.into_iter().partition(Decision::removes);
        let mut steps = Vec::new();
        if !new.is_empty() {
            let registration = |target: &Target| Registration {
                quic_server_id: selection
                    .wanted
                    .get(target)
                    .and_then(|it| it.quic_server_id.clone())
                    .filter(|_| is_quic(held)),
                ..self.registration(target, vpc)
            };
            let write = Write::Register {
                target_group: held.arn(),
                targets: keys(&new).map(registration).collect(),
            };
            let drifted = new.iter().any(|decision| decision.cause == Cause::Drift);
            let reason =
                if drifted { "drift: registers targets again" } else { "registers targets" };
            let step = self.draft.step(Verb::Update, &held.resource, reason).after(held.ready);
            steps.push(
                step.after(after.iter().copied())
                    .awaits(awaits)
                    .writing(&held.key, &new)
                    .act(write)
                    .add(),
            );
        }

        // Targets that still serve stay until one of those that replace them does.
        let is_healthy = |target: &Target| observed.get(target) == Some(&Health::Healthy);
        let is_unused = observed.values().any(|health| *health == Health::Unused)
            && !observed.keys().any(is_healthy);
        let is_replaced =
            is_unused || selection.wanted.is_empty() || selection.wanted.keys().any(is_healthy);
        // One that fails today may serve again once earlier steps have mended the way to it.
        let may_serve = |target: &Target| {
            !after.is_empty()
                || matches!(observed.get(target), Some(Health::Healthy | Health::Initial))
        };
        let stays = |it: &Decision<Target>| {
            !is_replaced && may_serve(&it.key) && !selection.leaving.contains(&it.key)
        };
        let (later, now): (Vec<_>, Vec<_>) = gone.into_iter().partition(stays);
        let before = steps.clone();
        steps.extend(self.deregister(held, vpc, &now).map(|step| step.after(before.clone()).add()));
        if !later.is_empty() {
            let among: BTreeSet<Target> = selection.wanted.keys().cloned().collect();
            let timeout = Timeout::ProceedAfter { seconds: self.config.timeouts.health };
            let wait = self.draft.step(Verb::Wait, &held.resource, "until a new target is healthy");
            let wait = wait.after(before).after(after.iter().copied()).timeout(timeout);
            let healthy = wait.act(Condition::Healthy { target_group: held.arn(), among }).add();
            steps
                .extend(self.deregister(held, vpc, &later).map(|step| step.after([healthy]).add()));
        }
        steps
    }

    /// AWS registers no QUIC target without a server id. One that is registered has its id already.
    fn with_server_ids(&mut self, held: &Held, all: &Selection, observed: &Targets) -> Selection {
        let (present, mut kept) = (BTreeSet::from_iter(registered(observed)), all.clone());
        kept.wanted.retain(|target, it| it.quic_server_id.is_some() || present.contains(target));
        if let lacking @ 1.. = all.wanted.len() - kept.wanted.len() {
            let message =
                format!("no QUIC server id is known for {lacking} of its pods, which are left out");
            let remedy = "set AWS_LBC_QUIC_SERVER_ID in the container that the pod's annotation \
                          aws-load-balancer-quic-enabled-containers names; with -f, include the Pods";
            self.draft.find(Finding::warning(
                Code::TargetsUnknown,
                &held.resource,
                message,
                remedy,
            ));
        }
        kept
    }

    fn registration(&self, target: &Target, vpc: Option<&VpcId>) -> Registration {
        let outside_vpc = match (&target.host, vpc) {
            (Host::Ip(address), Some(vpc)) => {
                let mut cidrs =
                    self.seen.vpcs().iter().filter(|it| it.id == *vpc).flat_map(|it| &it.cidrs);
                !cidrs.any(|cidr| cidr.contains(address))
            }
            _ => false,
        };
        Registration { target: target.clone(), outside_vpc, quic_server_id: None }
    }

    fn deregister(
        &mut self,
        held: &Held,
        vpc: Option<&VpcId>,
        gone: &[Decision<Target>],
    ) -> Option<Builder<'_>> {
        let write = Write::Deregister {
            target_group: held.arn(),
            targets: keys(gone).map(|it| self.registration(it, vpc)).collect(),
        };
        (!gone.is_empty()).then(|| {
            let step = self.draft.step(Verb::Update, &held.resource, "deregisters targets");
            step.after(held.ready).writing(&held.key, gone).act(write)
        })
    }

    /// Deregisters those of `present` that are lbctl's.
    pub(in crate::aws::plan) fn empty(
        &mut self,
        held: &Held,
        target_group: &TargetGroup,
        present: &BTreeSet<Target>,
    ) -> Option<Builder<'_>> {
        let gone = Merge::new(&held.entry).set(FieldKind::Target, [], present).writes;
        self.deregister(held, Some(&target_group.shape.vpc), &gone)
    }

    /// The registered targets of an existing group that this Service did not put there.
    pub(in crate::aws::plan) fn foreign_targets(&self, target_group: &Arn) -> Vec<&'a Target> {
        let ours =
            self.entry_with_id(target_group).map(|entry| entry.targets()).unwrap_or_default();
        registered(self.seen.targets(target_group))
            .filter(|target| !ours.contains(target))
            .collect()
    }

    /// Whether someone else's targets stand behind the listener.
    pub(in crate::aws::plan) fn serves_others(&self, listener: &Listener) -> bool {
        // Every group is asked about, so that their targets are read in one round.
        let target_groups = listener
            .settings
            .forward
            .keys()
            .filter(|target_group| !self.is_own_route(listener, target_group));
        target_groups.filter(|target_group| !self.foreign_targets(target_group).is_empty()).count()
            > 0
    }

    /// Whether it is someone else's group that only this Service's action put behind its listener.
    fn is_own_route(&self, listener: &Listener, target_group: &Arn) -> bool {
        let entry =
            self.entry(&Key::listener(listener.port)).filter(|it| it.ownership.is_created());
        let claim = entry.and_then(|entry| entry.claims.get(&Field::setting(FORWARD)));
        claim.is_some_and(|it| forwarded(&it.value).any(|(name, _)| name == target_group.name()))
            && self.entry_with_id(target_group).is_none()
            && !self.seen.tags(target_group).contains_key(tags::CLUSTER)
    }

    pub(super) fn note_foreign_targets(
        &mut self,
        held: &Held,
        selection: &Selection,
        observed: &Targets,
    ) {
        let ours = held.entry.targets();
        let is_foreign =
            |target: &&Target| !ours.contains(target) && !selection.wanted.contains_key(target);
        let foreign: Vec<_> = registered(observed).filter(is_foreign).collect();
        if !foreign.is_empty() {
            let message =
                format!("targets that are not this Service's stay: {}", some_of(&foreign));
            self.draft.find(Finding::note(Code::ForeignMembers, &held.resource, message));
        }
    }
}

fn is_quic(held: &Held) -> bool {
    held.entry.role.as_ref().is_some_and(|role| role.protocol.is_quic())
}

pub fn some_of(targets: &[&Target]) -> String {
    match targets.len().saturating_sub(MOST_NAMED) {
        0 => join(targets),
        more => format!("{} and {more} more", join(&targets[..MOST_NAMED])),
    }
}
