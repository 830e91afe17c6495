//! Moves a listener to other target groups without a gap.
//!
//! AWS probes only the targets of a group that a listener uses. So a new group is first attached
//! with no share of the traffic, and gets its share once one of its targets is healthy.

use super::{
    Leg,
    listener::{Setting, forward_text},
    targets::{registered, some_of},
};
use crate::{
    aws::{
        model::{Arn, Condition, Listener, Protocol, Write},
        plan::{Held, Planned, Planner, load_balancer::Nlb},
        spec,
    },
    engine::{StepId, Timeout, Verb},
    ledger::Claim,
    model::{Change, Code, Finding, Kind, Resource, tags},
};

/// How many target groups a listener can forward to.
const MOST_GROUPS: usize = 5;

pub struct Prepared {
    /// What the repointing runs after.
    pub steps: Vec<StepId>,
    /// Traffic goes to targets that have not been probed.
    pub cuts: bool,
}

impl Planner<'_> {
    pub(super) fn prepare_swap(
        &mut self,
        nlb: &Nlb,
        held: &Held,
        listener: &Listener,
        legs: &[Leg],
        forward: &Setting,
    ) -> Planned<Prepared> {
        let now = &listener.settings.forward;
        self.check_nobody_is_cut_off(nlb, listener, legs)?;
        let mut steps: Vec<StepId> =
            legs.iter().flat_map(|leg| leg.ready.clone()).chain(nlb.readdressed).collect();
        let serves =
            now.iter().filter(|(arn, weight)| **weight > 0 && self.may_serve(arn)).count() > 0;
        let incoming: Vec<&Leg> = legs
            .iter()
            .filter(|leg| leg.weight > 0 && now.get(&leg.arn).is_none_or(|it| *it == 0))
            .collect();
        if !serves || incoming.is_empty() || self.adoption.is_some() {
            return Ok(Prepared { steps, cuts: false });
        }
        if nlb.moves() {
            let message = "its target group and its load balancer's groups or subnets cannot change at once without a gap";
            let remedy = "make one of the two edits, apply it, then make the other";
            return Err(Finding::blocker(Code::InUse, &held.resource, message, remedy).into());
        }
        if let Some(leg) = incoming.iter().find(|leg| leg.targets.is_empty()) {
            let message = format!(
                "{} would have no targets, so the old target group goes on serving",
                leg.name
            );
            let remedy = "give it endpoints; with -f, include the Nodes and EndpointSlices";
            return Err(
                Finding::blocker(Code::TargetsUnknown, &held.resource, message, remedy).into()
            );
        }
        let unattached: Vec<&Leg> =
            incoming.iter().copied().filter(|leg| !now.contains_key(&leg.arn)).collect();
        if !self.can_attach(listener, &unattached) {
            return Ok(Prepared { steps, cuts: true });
        }
        if !unattached.is_empty() {
            steps = vec![self.attach(held, listener, &unattached, forward, steps)];
        }
        let timeout = Timeout::FailAfter { seconds: self.config.timeouts.health };
        let wait = |leg: &&Leg| {
            let of = Resource::new(Kind::TargetGroup, &leg.name);
            let step = self.draft.step(
                Verb::Wait,
                &of,
                "until a target is healthy; the old group serves meanwhile",
            );
            let healthy =
                Condition::Healthy { target_group: leg.arn.clone(), among: leg.targets.clone() };
            step.after(steps.clone()).timeout(timeout).act(healthy).add()
        };
        Ok(Prepared { steps: incoming.iter().map(wait).collect(), cuts: false })
    }

    /// Another cluster's targets would lose their traffic with the group that they are in.
    fn check_nobody_is_cut_off(&self, nlb: &Nlb, listener: &Listener, legs: &[Leg]) -> Planned {
        let outgoing = listener
            .settings
            .forward
            .iter()
            .filter(|(arn, weight)| **weight > 0 && legs.iter().all(|leg| leg.arn != **arn));
        for (arn, _) in outgoing {
            let is_given =
                self.giver(nlb, listener.port).is_some() && self.others_at(arn).next().is_some();
            let is_lbctls = self.entry_with_id(arn).is_some()
                || self.seen.tags(arn).contains_key(tags::CLUSTER);
            let foreign = self.foreign_targets(arn);
            if is_lbctls && !is_given && !foreign.is_empty() {
                let message = format!(
                    "another target group in its place would cut off {}",
                    some_of(&foreign)
                );
                let remedy = "have whoever registered those targets leave first, or undo the edit";
                return Err(Finding::blocker(
                    Code::InUse,
                    &self.name_of(Kind::TargetGroup, arn),
                    message,
                    remedy,
                )
                .into());
            }
        }
        Ok(())
    }

    /// Targets that fail now, or have yet to be registered, may serve before the swap is done.
    fn may_serve(&self, target_group: &Arn) -> bool {
        let role = self.entry_with_id(target_group).and_then(|entry| entry.role.as_ref());
        let selection = role.and_then(|it| spec::select(&it.target_source, &self.request.objects));
        registered(self.seen.targets(target_group)).next().is_some()
            || selection.is_some_and(|it| !it.wanted.is_empty())
    }

    fn can_attach(&self, listener: &Listener, legs: &[&Leg]) -> bool {
        let now = &listener.settings;
        let old: Vec<_> =
            now.forward.keys().filter_map(|arn| self.seen.target_group(arn)).collect();
        let fits = |leg: &&Leg| {
            now.protocol.forwards_to(leg.shape.protocol)
                && old.iter().all(|it| it.shape.family == leg.shape.family)
                && (now.protocol != Protocol::Tls
                    || old.iter().all(|it| it.shape.protocol == leg.shape.protocol))
        };
        legs.iter().all(fits) && now.forward.len() + legs.len() <= MOST_GROUPS
    }

    fn attach(
        &mut self,
        held: &Held,
        listener: &Listener,
        legs: &[&Leg],
        forward: &Setting,
        after: Vec<StepId>,
    ) -> StepId {
        let mut settings = listener.settings.clone();
        let old = listener.settings.forward.iter().map(|(arn, weight)| (arn.name(), *weight));
        let text = forward_text(old.chain(legs.iter().map(|leg| (&*leg.name, 0))));
        settings.forward.extend(legs.iter().map(|leg| (leg.arn.clone(), 0)));
        let halfway = Setting {
            claim: forward.claim.clone().map(|claim| Claim { value: text.clone(), ..claim }),
            change: Change { desired: Some(text), ..forward.change.clone() },
            ..forward.clone()
        };
        let step = self.draft.step(
            Verb::Update,
            &held.resource,
            "attaches the new target group, with no traffic",
        );
        let write = Write::ModifyListener { listener: held.arn(), settings };
        step.after(held.ready).after(after).writing(&held.key, &[halfway]).act(write).add()
    }
}
