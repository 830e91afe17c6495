//! Keeps a target group fed: the way to its targets is opened first, and closed last.

use super::{Leg, targets::registered};
use crate::{
    discover::Unread,
    model::{
        Code, Entry, Facet, Finding, Key, Kind,
        aws::{
            Backend, Feed, Intent, PRESERVE_CLIENT_IP, Selection, TargetGroup, TargetType, Targets,
            default_group_attributes,
        },
    },
    plan::{
        StepId,
        aws::{Held, Planned, Planner, balancer::Nlb, signal},
    },
    service,
};

use super::openings::Route;

static NO_TARGETS: Targets = Targets::new();

impl Planner<'_> {
    pub(super) fn feed(
        &mut self,
        nlb: &Nlb,
        intent: &Intent,
        backend: &Backend,
        held: &Held,
        group: &TargetGroup,
    ) -> Planned<Leg> {
        let shape = &group.shape;
        let observed = if held.is_new { &NO_TARGETS } else { self.seen.targets(&group.arn) };
        let selection =
            self.select(held, &Feed { target_type: shape.target_type, ..backend.feed.clone() });
        self.sync_elb_tags(held, &intent.tags);
        let health = self.merge_health_of(held, group, backend);
        let defaults = default_group_attributes(shape.protocol, shape.target_type);
        let attributes = self.merge_attributes(held, &backend.attributes, &defaults)?;

        let route = Route {
            backend,
            shape,
            health: health.health.port,
            shows_clients: attributes.is_on(PRESERVE_CLIENT_IP),
        };
        let openings = self.openings(nlb, intent, held, &route, selection.as_ref())?;
        let mut ready = Vec::from_iter(held.ready);
        ready.extend(self.widen(held, &openings)?);
        let settings = [
            self.write_health(held, &health, &ready),
            self.write_attributes(held, &attributes, &ready),
        ];
        // Only a first target has to wait for the settings. Later ones must not hang on them.
        let is_first = held.entry.claimed(Facet::Target).next().is_none();
        let mut after = ready.clone();
        ready.extend(settings.into_iter().flatten());
        let mut awaits = Vec::new();
        if is_first {
            after.clone_from(&ready);
        }
        if let Some(backing) =
            held.entry.backing.as_ref().filter(|_| is_first && group.balancer.is_some())
        {
            awaits.extend(signal::admitted(&self.mark.holder));
            awaits.extend(signal::secured(&self.mark.holder, backing.listener));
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
        self.narrow(held, openings, &ready);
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

    fn select(&mut self, held: &Held, feed: &Feed) -> Option<Selection> {
        let selection = service::select(feed, &self.request.objects);
        if selection.is_none() {
            let what = if feed.target_type == TargetType::Ip {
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
    pub(in crate::plan::aws) fn keep_serving(
        &mut self,
        on: impl Fn(u16) -> bool,
    ) -> Result<(), Unread> {
        for (key, entry) in self.entries(Kind::TargetGroup) {
            if entry.backing.as_ref().is_some_and(|it| on(it.listener))
                && self.kept.insert(key.clone())
            {
                // Unread is noticed below.
                let _ = self.attempt(|planner| planner.follow(key, entry));
            }
        }
        self.seen.so_far()
    }

    pub(in crate::plan::aws) fn follow(
        &mut self,
        key: &Key,
        entry: &Entry,
    ) -> Planned<Vec<StepId>> {
        let (Some(group), Some(backing)) = (self.find_target_group(entry), &entry.backing) else {
            return Ok(Vec::new());
        };
        let resource = self.name_of(Kind::TargetGroup, &group.arn);
        self.ownership_by_tags(key, &resource, self.seen.tags(&group.arn))?;
        let held = Held::recorded(key, entry, resource);
        let is_first = entry.claimed(Facet::Target).next().is_none();
        let selection =
            self.select(&held, &backing.feed).filter(|_| !is_first || !self.may_be_exposed());
        let Some(selection) = selection else { return Ok(Vec::new()) };
        let openings = self.same_openings_for(&held, &group.shape, &selection)?;
        let mut steps = Vec::from_iter(self.widen(&held, &openings)?);
        let observed = self.seen.targets(&group.arn);
        steps.extend(self.sync_targets(
            &held,
            Some(&group.shape.vpc),
            &selection,
            observed,
            &steps,
            Vec::new(),
        ));
        Ok(steps)
    }

    /// Whether what is blocked may be the very thing that keeps clients out.
    fn may_be_exposed(&self) -> bool {
        let service =
            self.mark.holder.service().and_then(|id| self.request.objects.services.get(id));
        let guards = |it: &Finding| {
            it.blocks()
                && matches!(it.code, Code::SourceRanges | Code::Conflict | Code::NeedsReplacement)
        };
        service.is_some_and(|it| !it.source_ranges.is_empty())
            || self.draft.section.findings.iter().any(guards)
    }
}
