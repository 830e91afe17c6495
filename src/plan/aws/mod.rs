//! The plan for AWS.
//!
//! Each Service is planned in turn by a [`Planner`], against what has been observed and against
//! its neighbours' records as their own plans will leave them. What they all share, the backend
//! group and the node rules, is planned last.
//!
//! To follow one Service, start at `serve`: `balancer` finds or creates its load balancer, `port`
//! builds each listener down to the targets, and `leave` takes back what is no longer wanted.

mod attributes;
mod balancer;
mod cluster;
mod demand;
mod detail;
mod holding;
mod leave;
mod names;
mod neighbours;
mod planner;
mod port;
mod recorded;
mod security_group;
mod serve;
mod shortcut;
mod signal;
mod switches;
mod tagging;

use std::collections::BTreeMap;

use self::planner::{Halt, Held, Planned, Planner};
pub use self::{
    neighbours::Neighbours,
    shortcut::{Difference, difference, shortcut, targets_follow},
};
use super::Draft;
use crate::{
    config::Config,
    discover::{Observed, Unread},
    model::{Goal, Holder, Records, Request, ServiceId, objects::ServiceType},
    service::{self, Reading},
};

/// All that a plan rests on besides the cloud.
pub struct Inputs<'a> {
    request: &'a Request,
    records: &'a Records,
    config: &'a Config,
    /// Of the LoadBalancer Services that are to be served or adopted.
    readings: BTreeMap<&'a ServiceId, Reading>,
}

impl<'a> Inputs<'a> {
    pub fn new(request: &'a Request, records: &'a Records, config: &'a Config) -> Self {
        let wanted = |goal: &Goal| matches!(goal, Goal::Serve | Goal::Adopt(_));
        let goals = request.goals.iter().filter(|(_, goal)| wanted(goal));
        let readings = goals
            .filter_map(|(id, _)| request.objects.services.get(id))
            .filter(|one| one.kind == ServiceType::LoadBalancer)
            .map(|one| (&one.id, service::read(one, &request.objects, config)));
        Self { request, records, config, readings: readings.collect() }
    }

    /// Whether anything in the request is a reason to look at the cloud.
    pub fn needs_cloud(&self) -> bool {
        let needs = |(id, goal): (&ServiceId, &Goal)| {
            let recorded = self.records.of(id).is_some();
            match goal {
                Goal::Serve | Goal::Adopt(_) => {
                    self.readings.get(id).is_some_and(|read| recorded || read.intent.is_some())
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
    ) -> Result<Vec<Draft>, Unread> {
        neighbours.reset(self.records);
        let mut drafts = Vec::new();
        for (id, goal) in self.in_order() {
            // One Service's open questions must not keep the next from asking its own.
            let draft = seen.whole(|| {
                let mut planner = Planner::new(self, seen, neighbours, id.into());
                planner.pursue(id, goal)?;
                Ok::<_, Unread>((planner.backend_vpc, planner.draft))
            });
            if let Ok((backend_vpc, draft)) = draft {
                neighbours.absorb(&draft);
                neighbours.backend_vpc = neighbours.backend_vpc.take().or(backend_vpc);
                drafts.push(draft);
            }
        }
        seen.so_far()?;
        if self.needs_cloud() {
            if self.tidies() {
                let mut planner = Planner::new(self, seen, neighbours, Holder::Cluster);
                planner.drop_stale_pins();
                let draft = planner.draft;
                neighbours.absorb(&draft);
                drafts.push(draft);
            }
            let mut planner = Planner::new(self, seen, neighbours, Holder::Cluster);
            planner.plan_cluster()?;
            drafts.push(planner.draft);
        }
        Ok(drafts)
    }

    /// Those that leave come first, since they free ports and rules. Those with source ranges come
    /// last, since they must see every rule that the others need.
    fn in_order(&self) -> Vec<(&'a ServiceId, &'a Goal)> {
        let mut goals: Vec<_> = self.request.goals.iter().collect();
        goals.sort_by_cached_key(|(id, _)| {
            let intent = self.readings.get(id).map(|reading| reading.intent.as_ref());
            intent.map(|intent| intent.is_some_and(|intent| intent.security.sources.is_some()))
        });
        goals
    }
}
