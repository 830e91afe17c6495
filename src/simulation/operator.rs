//! The person or controller who runs lbctl: what they ask for, and what they thereby agree to.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

use super::{
    checks::Licence,
    history::{Command, Edit, Event, Home, Run},
    network::{CLUSTERS, Who},
    run::Process,
    workload::{Phase, Workload},
    world::{World, tagged_for},
};
use crate::{
    apply::Outcome,
    model::{Adoption, Goal, Holder, OnDelete, ServiceId, tags},
    plan::{Plan, saved::Outline},
};

pub struct Report {
    pub plan: Plan,
    pub outcomes: Vec<Outcome>,
}

/// Plans and applies. `None` means that there was nothing to ask for, or that planning failed.
pub fn operate(world: &Arc<Mutex<World>>, run: Run) -> Option<Report> {
    let process = Process::start(world, run);
    let goals = process.gateway.world().goals(run);
    if goals.is_empty() {
        return None;
    }
    process.gateway.world().agree(run, &goals);
    let mut plan = process.plan(&by_id(&goals)).ok()?;
    if let Command::ApplySaved(edit) = run.command {
        plan = apply_saved(&process, run, edit, &plan, &goals)?;
    }
    let licence = match goals.values().next() {
        Some(Goal::Release(_)) => Licence::Release,
        _ if goals.values().all(|goal| matches!(goal, Goal::Adopt(_))) => Licence::Labels,
        _ => Licence::Anything,
    };
    let outcomes = process.apply(&plan, licence);

    let report = Report { plan, outcomes };
    goals.keys().for_each(|who| process.gateway.world().conclude(*who, &report));
    Some(report)
}

/// Edits the Service and plans again, as `apply PLAN.toml` does. Returns the fresh plan unless the
/// saved one is refused. The operator has read only the saved one.
fn apply_saved(
    process: &Process,
    run: Run,
    edit: Edit,
    saved: &Plan,
    goals: &BTreeMap<Who, Goal>,
) -> Option<Plan> {
    process.gateway.world().change(Event::Edit(run.who, edit));
    let fresh = process.plan(&by_id(goals)).ok()?;
    let mut world = process.gateway.world();
    Outline::of(saved).check(&fresh, &world.clusters[run.who.cluster].records).ok()?;
    world.agree(run, goals);
    world.read_saved_plan(saved);
    Some(fresh)
}

/// The plan that the same run would make now.
pub fn preview(world: &Arc<Mutex<World>>, run: Run) -> Plan {
    let process = Process::start(world, run);
    let goals = process.gateway.world().goals(run);
    process.plan(&by_id(&goals)).unwrap()
}

fn by_id(goals: &BTreeMap<Who, Goal>) -> BTreeMap<ServiceId, Goal> {
    goals.iter().map(|(who, goal)| (who.id(), goal.clone())).collect()
}

impl World {
    fn goals(&self, run: Run) -> BTreeMap<Who, Goal> {
        let all = matches!(run.command, Command::ApplyAll | Command::ApplyEach);
        let asked = Who::all_in(run.who.cluster).filter(|who| all || *who == run.who);
        let goal = |who: Who| match (run.command, self.workload(who)) {
            (Command::Destroy, _) => Some(Goal::Destroy),
            (Command::Release, _) => Some(Goal::Release(None)),
            (_, Some(workload)) => self.goal(workload, run.command),
            // A restored ledger can have the record of a Service that is gone.
            (_, None) => self.clusters[who.cluster].records.has(&who.id()).then_some(Goal::Destroy),
        };
        asked.filter_map(|who| Some((who, goal(who)?))).collect()
    }

    fn goal(&self, workload: &Workload, command: Command) -> Option<Goal> {
        let alone = !matches!(command, Command::ApplyAll | Command::ApplyEach);
        match (workload.phase, command) {
            (Phase::Deleting, _) => Some(Goal::Destroy),
            (Phase::Releasing, _) => alone.then_some(Goal::Release(None)),
            _ if workload.is_hostile() && is_named(command) => None,
            (_, Command::Adopt { owned }) if self.balancer_of(workload.who).is_some() => {
                let balancer = self.balancer_of(workload.who)?.arn.to_string();
                Some(Goal::Adopt(Adoption { balancer, owned, ..Adoption::default() }))
            }
            (Phase::Released, _) => None,
            (Phase::Served, _) => Some(Goal::Serve),
        }
    }

    fn agree(&mut self, run: Run, goals: &BTreeMap<Who, Goal>) {
        for (&who, goal) in goals {
            if matches!(goal, Goal::Release(_)) {
                self.agree_to_leave(who);
                self.auditor.deeds.release_node_rules(who);
            }
            let Some(workload) = self.workload(who) else { continue };
            let target_ports: Vec<_> = workload.target_ports().collect();
            // A name offers only what another Service has let go of.
            let points_at_it = match workload.home {
                Home::Joining(_) => true,
                Home::Named(name) => self.auditor.deeds.is_kept(name),
                Home::Own => false,
            };
            let (retains, sites) = (workload.retains(), self.sites_of(who));
            self.auditor.deeds.note_target_ports(who, target_ports);
            if retains {
                sites.iter().for_each(|site| self.auditor.deeds.keep(site));
            }
            match goal {
                Goal::Destroy if retains => self.agree_to_leave(who),
                Goal::Serve | Goal::Adopt(_) if !retains => self.auditor.deeds.stop_retaining(who),
                _ => {}
            }
            if matches!(run.command, Command::Apply { force: true, .. }) {
                let ids = sites.iter().flat_map(|site| self.parts_used_by(who, site)).collect();
                self.auditor.deeds.force(who.cluster, ids);
            }
            let Some(name) = self.balancer_of(who).map(|it| it.arn.name().to_owned()) else {
                continue;
            };
            if let Goal::Adopt(Adoption { owned, .. }) = goal {
                if let Some(on_delete) = owned {
                    let ids = self.parts_used_by(who, &name);
                    self.auditor.deeds.grant(who.cluster, ids, *on_delete);
                    if *on_delete == OnDelete::Retain {
                        self.auditor.deeds.keep(&name);
                    }
                }
                self.workload_mut(who).unwrap().phase = Phase::Served;
            }
            if matches!(goal, Goal::Adopt(_)) || (points_at_it && is_named(run.command)) {
                self.auditor.deeds.consent(who, &name);
            }
        }
    }

    /// Notes that all which the Service uses is to stay behind when lbctl lets go of it.
    fn agree_to_leave(&mut self, who: Who) {
        let (estate, mut ids) = (&self.estate, Vec::new());
        let sites = self.sites_of(who);
        for site in &sites {
            ids.extend(self.parts_used_by(who, site));
            // The Service may have dropped a port that lbctl has yet to close.
            let listeners = estate.load_balancers[site].listeners.values();
            for listener in
                listeners.filter(|listener| estate.users(listener).any(|user| user == who))
            {
                let groups = listener.forward.keys().map(|name| &estate.target_groups[name].arn);
                ids.extend(groups.chain([&listener.arn]).map(ToString::to_string));
            }
        }
        sites.iter().for_each(|site| self.auditor.deeds.keep(site));
        self.auditor.deeds.release(ids);
    }

    /// The names of the load balancers that the Service asks for, or has been behind.
    fn sites_of(&self, who: Who) -> Vec<String> {
        let asked = self.balancer_of(who).map(|balancer| balancer.arn.name());
        let sites = self.estate.load_balancers.iter().filter(|(name, balancer)| {
            let mut users = balancer.listeners.values().flat_map(|it| self.estate.users(it));
            asked == Some(name)
                || self.auditor.deeds.made_for(&balancer.arn) == Some(who)
                || self.auditor.deeds.has_consent(who, name)
                || users.any(|user| user == who)
        });
        sites.map(|(name, _)| name.clone()).collect()
    }

    /// The ids of a load balancer, its groups, and what stands on the Service's ports.
    fn parts_used_by(&self, who: Who, balancer: &str) -> Vec<String> {
        let balancer = &self.estate.load_balancers[balancer];
        let mut ids = vec![balancer.arn.to_string()];
        let made = balancer.security_groups.iter().filter(|group| group.starts_with("sg-0"));
        ids.extend(made.map(ToString::to_string));
        let ports = self.workload(who).into_iter().flat_map(|workload| &workload.ports);
        for listener in ports.filter_map(|(port, _)| balancer.listeners.get(port)) {
            let groups = listener.forward.keys().map(|name| &self.estate.target_groups[name].arn);
            ids.extend(groups.chain([&listener.arn]).map(ToString::to_string));
        }
        ids
    }

    /// A Service goes, or is let go, once a run has finished with it, as its finalizer would.
    fn conclude(&mut self, who: Who, report: &Report) {
        // What this run has just made is retained too.
        if self.workload(who).is_some_and(Workload::retains) {
            for site in self.sites_of(who) {
                self.auditor.deeds.keep(&site);
                let balancer = &self.estate.load_balancers[&site];
                let outlives = balancer.tags.get(&tags::kubernetes_cluster(CLUSTERS[who.cluster]));
                if tagged_for(&balancer.tags) == Some(who)
                    && outlives.is_some_and(|value| value == tags::SHARED)
                    && !balancer.tags.contains_key(tags::ORPHANED)
                {
                    self.auditor.deeds.retain(who, &balancer.arn);
                }
            }
        }
        let cluster = &mut self.clusters[who.cluster];
        let section = report.plan.sections.get(&Holder::from(&who.id()));
        let blocked = section.is_some_and(|it| it.findings.iter().any(|finding| finding.blocks()));
        if blocked || report.unfinished().is_some() || cluster.records.of(&who.id()).is_some() {
            return;
        }
        let Some(workload) = cluster.workloads.get_mut(&who.service) else { return };
        match workload.phase {
            Phase::Deleting => drop(cluster.workloads.remove(&who.service)),
            Phase::Releasing => workload.phase = Phase::Released,
            Phase::Served | Phase::Released => {}
        }
    }
}

impl Report {
    /// The first step that should have run and did not succeed, as its place in the plan.
    pub fn unfinished(&self) -> Option<usize> {
        let mut steps = self.plan.steps.iter().zip(&self.outcomes);
        steps.position(|(step, outcome)| step.withheld.is_none() && *outcome != Outcome::Done)
    }
}

/// Whether an operator named the Services, which is consent.
fn is_named(command: Command) -> bool {
    !matches!(command, Command::ApplyAll | Command::Reconcile)
}
