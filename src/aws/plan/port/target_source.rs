//! Keeps a target group fed: the way to its targets is opened first, and closed last.

use super::{
    Leg,
    openings::Route,
    targets::{registered, some_of},
};
use crate::{
    aws::{
        model::{
            PRESERVE_CLIENT_IP, Selection, Spec, TargetGroup, TargetGroupSpec, TargetType, Targets,
            default_target_group_attributes,
        },
        observe::NotRead,
        plan::{Held, Planned, Planner, load_balancer::Nlb, signal},
        spec,
    },
    engine::{StepId, Verb},
    ledger::{Entry, TargetSource},
    model::{Code, Finding, Key, Kind},
};

static NO_TARGETS: Targets = Targets::new();

/// Whether none of the Service's targets is in the group yet.
fn has_none(entry: &Entry, observed: &Targets) -> bool {
    let ours = entry.targets();
    !registered(observed).any(|target| ours.contains(target))
}

impl Planner<'_> {
    pub(super) fn target_source(
        &mut self,
        nlb: &Nlb,
        spec: &Spec,
        backend: &TargetGroupSpec,
        held: &Held,
        target_group: &TargetGroup,
    ) -> Planned<Leg> {
        let shape = &target_group.shape;
        let observed = if held.is_new { &NO_TARGETS } else { self.seen.targets(&target_group.arn) };
        let selection = self.select(
            held,
            &TargetSource { target_type: shape.target_type, ..backend.target_source.clone() },
        );
        self.sync_elb_tags(held, &spec.tags);
        let health = self.merge_health_of(held, target_group, backend);
        let defaults = default_target_group_attributes(shape.protocol, shape.target_type);
        let attributes = self.merge_attributes(held, &backend.attributes, &defaults)?;

        let route = Route {
            backend,
            shape,
            health: health.health.port,
            shows_clients: attributes.is_on(PRESERVE_CLIENT_IP),
        };
        let reroutes = route.health != target_group.health.port
            || (nlb.front.security_groups.is_empty() && attributes.changes(PRESERVE_CLIENT_IP));
        if reroutes && !held.is_new {
            self.check_strands_nobody(nlb, held)?;
        }
        let needs = self.needed_rules(nlb, spec, held, &route, selection.as_ref())?;
        self.check_node_rule_limits(held, &needs.lasting)?;
        if nlb.moves() {
            self.check_open_without_us(&needs)?;
        }
        let mut ready = Vec::from_iter(held.ready);
        ready.extend(self.widen(held, &needs.meanwhile)?);
        let settings = [
            self.write_health(held, &health, &ready),
            self.write_attributes(held, &attributes, &ready),
        ];
        // Only a first target has to wait for the settings. Later ones must not hang on them.
        let is_first = has_none(&held.entry, observed);
        let mut after = ready.clone();
        ready.extend(settings.into_iter().flatten());
        let mut awaits = Vec::new();
        if is_first {
            after.clone_from(&ready);
        }
        if let Some(role) =
            held.entry.role.as_ref().filter(|_| is_first && target_group.load_balancer.is_some())
        {
            awaits.extend(signal::admitted(&self.mark.owner));
            awaits.extend(signal::secured(&self.mark.owner, role.listener));
        }
        // With no target to keep serving, wider rules go before the first one comes.
        let is_idle = is_first || target_group.load_balancer.is_none();
        let narrows_first = is_idle && needs.restricts() && !self.is_replacing(held);
        if narrows_first {
            let revoked = self.wider_rules_shut(&needs);
            self.narrow(held, &needs, &after);
            if !is_first && !revoked.is_empty() {
                let step =
                    self.draft.step(Verb::Record, &held.resource, "admits only the source ranges");
                ready.push(step.awaits(revoked.clone()).add());
            }
            awaits.extend(revoked);
        }
        if let Some(selection) = &selection {
            ready.extend(self.sync_targets(
                held,
                Some(&shape.vpc),
                selection,
                observed,
                &after,
                awaits,
            ));
            self.note_foreign_targets(held, selection, observed);
        }
        if !narrows_first {
            self.narrow(held, &needs, &ready);
        }
        let targets = selection.map_or_else(
            || registered(observed).cloned().collect(),
            |it| it.wanted.into_keys().collect(),
        );
        Ok(Leg {
            arn: held.arn(),
            name: held.entry.name.clone(),
            shape: shape.clone(),
            weight: 1,
            ready,
            targets,
        })
    }

    /// Another cluster's node rules fit the way that traffic and health checks take today.
    fn check_strands_nobody(&self, nlb: &Nlb, held: &Held) -> Planned {
        let foreign = self.foreign_targets(&held.arn());
        if foreign.is_empty() || !self.may_be_shared(nlb, &held.arn()) {
            return Ok(());
        }
        let message = format!(
            "another health check port or client address could cut off {}",
            some_of(&foreign)
        );
        let remedy =
            "make the Service agree with the target group, or have the other cluster leave first";
        Err(Finding::blocker(Code::InUse, &held.resource, message, remedy).into())
    }

    /// Whether the record has another group behind the same listener.
    fn is_replacing(&self, held: &Held) -> bool {
        let mut others = self.entries(Kind::TargetGroup).filter(|(key, _)| **key != held.key);
        others.any(|(_, entry)| {
            held.entry.role.as_ref().is_some_and(|it| entry.is_behind_listener(it.listener))
        })
    }

    fn select(&mut self, held: &Held, target_source: &TargetSource) -> Option<Selection> {
        let selection = spec::select(target_source, &self.request.objects);
        if selection.is_none() {
            let what = if target_source.target_type == TargetType::Ip {
                "its EndpointSlices are"
            } else {
                "the Nodes, or its nodePort, are"
            };
            let message = format!("{what} not known, so targets are left alone");
            self.draft.find(Finding::note(Code::TargetsUnknown, &held.resource, message));
        }
        selection
    }

    /// What goes on behind the listeners on these ports although their plan is blocked: targets
    /// follow their endpoints, by what the ledger says of them.
    pub(in crate::aws::plan) fn keep_serving(
        &mut self,
        on: impl Fn(u16) -> bool,
    ) -> Result<(), NotRead> {
        for (key, entry) in self.entries(Kind::TargetGroup) {
            if entry.role.as_ref().is_some_and(|it| on(it.listener))
                && self.kept.insert(key.clone())
            {
                // Unread is noticed below.
                let _ = self.attempt(|planner| planner.follow(key, entry));
            }
        }
        self.seen.require_complete()
    }

    pub(in crate::aws::plan) fn follow(
        &mut self,
        key: &Key,
        entry: &Entry,
    ) -> Planned<Vec<StepId>> {
        let (Some(target_group), Some(role)) = (self.find_target_group(entry), &entry.role) else {
            return Ok(Vec::new());
        };
        let resource = self.name_of(Kind::TargetGroup, &target_group.arn);
        self.ownership_by_tags(key, &resource, self.seen.tags(&target_group.arn))?;
        let held = Held::recorded(key, entry, resource);
        let observed = self.seen.targets(&target_group.arn);
        let is_first = has_none(entry, observed);
        let selection =
            self.select(&held, &role.target_source).filter(|_| !is_first || !self.may_be_exposed());
        let Some(selection) = selection else { return Ok(Vec::new()) };
        let Some(node_rules) = self.same_openings_for(&held, &target_group.shape, &selection)?
        else {
            return Ok(Vec::new());
        };
        self.check_node_rule_limits(&held, &node_rules)?;
        let mut steps = Vec::from_iter(self.widen(&held, &node_rules)?);
        steps.extend(self.sync_targets(
            &held,
            Some(&target_group.shape.vpc),
            &selection,
            observed,
            &steps,
            Vec::new(),
        ));
        Ok(steps)
    }

    /// Whether what is blocked may be the very thing that keeps clients out.
    fn may_be_exposed(&self) -> bool {
        let guards = |it: &Finding| {
            it.blocks() && matches!(it.code, Code::Conflict | Code::NeedsReplacement)
        };
        self.asks_for_ranges() || self.draft.section.findings.iter().any(guards)
    }

    /// As far as can be told of a Service that may not be readable.
    pub(super) fn asks_for_ranges(&self) -> bool {
        let service =
            self.mark.owner.service().and_then(|id| self.request.objects.services.get(id));
        let is_about_ranges = |it: &Finding| it.blocks() && it.code == Code::SourceRanges;
        service.is_some_and(|it| !it.source_ranges.is_empty())
            || self.draft.section.findings.iter().any(is_about_ranges)
    }
}
