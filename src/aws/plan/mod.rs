//! The plan for AWS.
//!
//! Each Service is planned in turn by a [`Planner`], against what has been observed and against
//! its neighbours' records as their own plans will leave them. What they all share, the backend
//! group and the node rules, is planned last.
//!
//! To follow one Service, start at `serve`: `balancer` finds or creates its load balancer, `port`
//! builds each listener down to the targets, and `leave` takes back what is no longer wanted.

mod attributes;
mod cluster;
mod demand;
mod detail;
mod holding;
mod leave;
mod load_balancer;
mod names;
mod neighbours;
mod planner;
mod port;
mod provenance;
mod recorded;
mod security_group;
mod serve;
mod shortcut;
mod signal;
mod switches;
mod tag_evidence;
mod tagging;
mod written_fields;

use std::collections::BTreeMap;

pub use self::{
    neighbours::Neighbours,
    shortcut::{Difference, difference, shortcut, targets_follow},
};
use self::{
    planner::{Halt, Held, Planned, Planner},
    provenance::Provenance,
};
use super::{
    observe::{NotRead, Observed},
    spec,
    spec::ParsedService,
};
use crate::{
    config::Config,
    engine::{Draft, Goal, Request, preconditions},
    k8s::objects::ServiceType,
    ledger::{Location, Records},
    model::{Finding, LedgerId, Owner, ServiceId},
};

/// All that a plan rests on besides the cloud.
pub struct Inputs<'a> {
    request: &'a Request,
    records: &'a Records,
    config: &'a Config,
    /// Of the LoadBalancer Services that are to be served or adopted.
    readings: BTreeMap<&'a ServiceId, ParsedService>,
    /// The Services that are not planned at all, each with the reason.
    refusals: BTreeMap<&'a ServiceId, Finding>,
    /// Where this run works. It is absent if no Service needs the cloud.
    pub location: Option<Location>,
}

/// The drafts of the Services so far, and what the cluster's plan needs to know about them.
#[derive(Default)]
struct Drafts {
    drafts: Vec<Draft>,
    /// Whether any Service got as far as being planned.
    any_planned: bool,
    /// The ledgers from which `adopt` transfers a record.
    transferred_from: Vec<LedgerId>,
}

impl<'a> Inputs<'a> {
    pub fn new(request: &'a Request, records: &'a Records, config: &'a Config) -> Self {
        let wanted = |goal: &Goal| matches!(goal, Goal::Serve | Goal::Adopt(_));
        let refusal = |id| Some((id, preconditions::refusal(id, request, records)?));
        let refusals: BTreeMap<_, _> = request.goals.keys().filter_map(refusal).collect();
        let goals =
            request.goals.iter().filter(|(id, goal)| wanted(goal) && !refusals.contains_key(id));
        let readings = goals
            .filter_map(|(id, _)| request.objects.services.get(id))
            .filter(|one| one.kind == ServiceType::LoadBalancer)
            .map(|one| (&one.id, spec::read(one, &request.objects, config)));
        Self { request, records, config, readings: readings.collect(), refusals, location: None }
    }

    /// Whether anything in the request is a reason to look at the cloud.
    pub fn needs_cloud(&self) -> bool {
        let needs = |(id, goal): (&ServiceId, &Goal)| {
            let recorded = self.records.of(id).is_some();
            match goal {
                _ if self.refusals.contains_key(id) => false,
                Goal::Serve | Goal::Adopt(_) => {
                    self.readings.get(id).is_some_and(|read| recorded || read.spec.is_some())
                }
                // A run may have been cut off when only the cluster's record had been written.
                Goal::Destroy => recorded || self.records.cluster().is_some(),
                Goal::Release(_) => recorded,
            }
        };
        self.request.options.fix_tags || self.request.goals.iter().any(needs)
    }

    /// Whether the cluster may give up what it holds. Neither adoption nor release changes a rule.
    fn tidies(&self) -> bool {
        self.request.goals.values().any(|goal| matches!(goal, Goal::Serve | Goal::Destroy))
    }

    fn takes_over(&self) -> bool {
        self.request.goals.values().any(|goal| matches!(goal, Goal::Adopt(it) if it.take_over))
    }

    /// One draft for each Service, and one for the cluster.
    pub fn drafts(
        &self,
        seen: &Observed,
        neighbours: &mut Neighbours,
    ) -> Result<Vec<Draft>, NotRead> {
        neighbours.reset(self.records);
        let mut drafts = Drafts::default();
        for (id, goal) in self.in_order() {
            // One Service's open questions must not keep the next from asking its own. They are noticed below.
            let _ =
                seen.independently(|| self.draft_service(id, goal, seen, neighbours, &mut drafts));
        }
        seen.require_complete()?;
        let Drafts { mut drafts, any_planned, transferred_from } = drafts;
        if self.needs_cloud() && (any_planned || self.request.options.fix_tags) {
            if self.tidies() {
                let mut planner = Planner::new(self, seen, neighbours, Owner::Cluster);
                planner.drop_stale_pins();
                let draft = planner.draft;
                neighbours.absorb(&draft);
                drafts.push(draft);
            }
            let mut planner = Planner::new(self, seen, neighbours, Owner::Cluster);
            planner.plan_cluster(&transferred_from)?;
            if self.request.options.detail {
                planner.draw_node_rules(&mut drafts);
            }
            drafts.push(planner.draft);
        }
        Ok(drafts)
    }

    fn draft_service(
        &self,
        id: &ServiceId,
        goal: &Goal,
        seen: &Observed,
        neighbours: &mut Neighbours,
        drafts: &mut Drafts,
    ) -> Result<(), NotRead> {
        let mut planner = Planner::new(self, seen, neighbours, id.into());
        if let Some(refusal) = self.refusals.get(id) {
            planner.draft.find(refusal.clone());
            drafts.drafts.push(planner.draft);
            return Ok(());
        }
        let other_ledger = match planner.migrate_record(id, goal)? {
            Provenance::ThisLedger => None,
            Provenance::OtherLedger(other) => Some(other),
        };
        let mut migration = planner.draft;
        if let Some(other) = &other_ledger
            && !matches!(goal, Goal::Adopt(_))
        {
            migration.find(preconditions::other_ledgers_record(id, other, self.records));
        }
        if migration.is_blocked() {
            drafts.drafts.push(migration);
            return Ok(());
        }
        if !migration.is_empty() {
            neighbours.absorb(&migration);
            drafts.drafts.push(migration);
        }

        let mut planner = Planner::new(self, seen, neighbours, id.into());
        planner.pursue(id, goal, other_ledger.as_ref())?;
        seen.require_complete()?;
        let Planner { backend_vpc, draft, .. } = planner;
        neighbours.absorb(&draft);
        neighbours.backend_vpc = neighbours.backend_vpc.take().or(backend_vpc);
        drafts.any_planned = true;
        if !draft.is_blocked() {
            drafts.transferred_from.extend(other_ledger);
        }
        drafts.drafts.push(draft);
        Ok(())
    }

    /// Those that leave come first, since they free ports and rules. Those with source ranges come
    /// last, since they must see every rule that the others need.
    fn in_order(&self) -> Vec<(&'a ServiceId, &'a Goal)> {
        let mut goals: Vec<_> = self.request.goals.iter().collect();
        goals.sort_by_cached_key(|(id, _)| {
            let spec = self.readings.get(id).map(|reading| reading.spec.as_ref());
            spec.map(|spec| spec.is_some_and(|spec| spec.security.sources.is_some()))
        });
        goals
    }
}
