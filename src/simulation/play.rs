//! Plays a history, lets lbctl converge, and then deletes every Service.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use parking_lot::{Mutex, MutexGuard};

use super::{
    history::{Churn, Command, Edit, Event, History, Run},
    network::{CLUSTERS, ServiceRef},
    operator::{plan_and_apply, preview},
    workload::{ON_DELETE, Phase, Workload},
    world::{
        World,
        checks::{CheckResult, Violation, ensure},
    },
};
use crate::{
    aws::model::Write,
    model::{Code, digest},
    reconcile::Plan,
};

/// This many seconds are longer than any delay of the simulated AWS.
const LONGER_THAN_ANY_DELAY: i64 = 4000;

/// The result of playing one history.
pub struct Played {
    pub violation: Option<Violation>,
    pub trace: Vec<String>,
    /// These are the writes to AWS. Each was checked.
    pub writes: Vec<Write>,
    /// In a traced history, this has a digest of the account after each run and at the end.
    pub states: Vec<String>,
}

/// Plays a history and checks every promise. With `traced`, it also records what happened.
pub fn play(history: &History, traced: bool) -> Played {
    let player = Player(Arc::new(Mutex::new(World::new(history.slow, traced))));

    let mut states = Vec::new();
    let mut note_state = || {
        if traced {
            states.push(digest(&player.world().inventory.to_toml().unwrap()));
        }
    };
    let result = catch_unwind(AssertUnwindSafe(|| {
        for event in &history.events {
            player.play_event(*event);
            player.check_no_violation()?;
            if matches!(event, Event::Run(_)) {
                note_state();
            }
        }
        player.converge_all()?;
        note_state();
        player.tear_down()
    }));
    note_state();
    let panicked = |_| Err(Violation { rule: "nothing panics", detail: String::new() });
    let mut world = player.world();
    world.record_result(result.unwrap_or_else(panicked));
    let trace = world.trace.take().unwrap_or_default();
    Played {
        violation: world.violation.take(),
        trace,
        writes: std::mem::take(&mut world.writes),
        states,
    }
}

struct Player(Arc<Mutex<World>>);

impl Player {
    fn world(&self) -> MutexGuard<'_, World> {
        self.0.lock()
    }

    fn check_no_violation(&self) -> CheckResult {
        self.world().violation.clone().map_or(Ok(()), Err)
    }

    fn play_event(&self, event: Event) {
        self.world().note(|| format!("{event:?}"));
        self.world().pass(1);
        match event {
            Event::Run(run) => {
                self.world().clusters[run.service_ref.cluster].back_up_ledger();
                plan_and_apply(&self.0, run);
            }
            _ => self.world().change(event),
        }
    }

    fn converge_all(&self) -> CheckResult {
        self.world().note(|| "Faults stop".to_owned());
        for service_ref in (0..CLUSTERS.len()).flat_map(ServiceRef::all_in) {
            let phase = self.world().workload(service_ref).map(|workload| workload.phase);
            for churn in [Churn::EndpointsKnown(true), Churn::NodePortsAnswer(true)] {
                self.world().change(Event::Churn(service_ref, churn));
            }
            // The controller releases a Service again if a restored ledger has its record.
            let is_recorded =
                self.world().clusters[service_ref.cluster].records.has(&service_ref.id());
            if phase == Some(Phase::Released) && is_recorded {
                self.converge(run_without_failure(service_ref, Command::Release))?;
            }
            if phase == Some(Phase::Releasing) {
                self.converge(run_without_failure(
                    service_ref,
                    Command::Apply { force: false, no_tags: false },
                ))?;
            }
        }
        // One cluster's changes may give the other more to do, but the two must not keep undoing
        // each other's changes.
        for _ in 0..4 {
            let mut changed = Vec::new();
            for cluster in 0..CLUSTERS.len() {
                changed.extend(self.converge(apply_each_in(cluster))?);
            }
            if changed.len() < 2 || !changed.contains(&true) {
                return Ok(());
            }
        }
        ensure(false, "two clusters come to rest", String::new)
    }

    /// Applies the run, and checks that the next plan is empty. Returns whether the run changed
    /// anything, or `None` if it did not run.
    fn converge(&self, run: Run) -> Result<Option<bool>, Violation> {
        let mut changed = false;
        // A plan may say that it leaves something to a later run. Also, the steps that a blocked
        // plan still performs may end its blocker.
        for last_chance in [false, false, true] {
            self.world().pass(LONGER_THAN_ANY_DELAY);
            self.world().note(|| format!("{run:?}"));
            let Some(report) = plan_and_apply(&self.0, run) else {
                return Ok(changed.then_some(true));
            };
            self.check_no_violation()?;
            let unfinished = report.unfinished();
            ensure(unfinished.is_none(), "an apply without faults succeeds", || {
                format!("{:?}", unfinished.map(|index| (index, &report.outcomes[index])))
            })?;
            changed |= report.plan.has_changes();
            if is_waiting(&report.plan) && !last_chance {
                continue;
            }
            let plan =
                if report.plan.steps.is_empty() { report.plan } else { preview(&self.0, run) };
            ensure(!plan.has_changes(), "after an apply the plan is empty", String::new)?;
            if run.command == Command::ApplyEach {
                self.world().pass(LONGER_THAN_ANY_DELAY);
                self.world().check_served(run.service_ref.cluster, &plan)?;
            }
            break;
        }
        Ok(Some(changed))
    }

    fn tear_down(&self) -> CheckResult {
        self.world().note(|| "Every Service is deleted".to_owned());
        self.world().remove_deletion_obstacles();
        for cluster in 0..CLUSTERS.len() {
            self.world().recall_deletable(cluster);
            ServiceRef::all_in(cluster).for_each(|service_ref| {
                self.world().if_served(service_ref, |workload| workload.phase = Phase::Deleting)
            });
            self.converge(apply_each_in(cluster))?;
            ServiceRef::all_in(cluster)
                .try_for_each(|service_ref| self.follow_remedy(service_ref))?;
            // A release changes no rule, so one more run removes the rules that are no longer
            // needed.
            self.converge(run_without_failure(
                ServiceRef { cluster, service: 0 },
                Command::Destroy,
            ))?;
        }
        self.world().check_all_gone()
    }

    /// Follows the remedy of the blocker that prevents a Service's removal, if the history explains
    /// that blocker.
    fn follow_remedy(&self, service_ref: ServiceRef) -> CheckResult {
        if !self.world().clusters[service_ref.cluster].records.has(&service_ref.id())
            && self
                .world()
                .workload(service_ref)
                .is_none_or(|workload| workload.phase != Phase::Deleting)
        {
            return Ok(());
        }
        let destroy = run_without_failure(service_ref, Command::Destroy);
        self.world()
            .workload_mut(service_ref)
            .into_iter()
            .filter(|workload| workload.retains())
            .for_each(|workload| workload.edit(Edit::Annotate(ON_DELETE, "retain")));
        let plan = preview(&self.0, destroy);
        let stale =
            plan.findings().find(|finding| finding.blocks() && finding.code == Code::StaleRecord);
        let is_explained = |id: &str| {
            let action_log = &self.world().auditor.action_log;
            action_log.restored[service_ref.cluster]
                || action_log.was_granted(service_ref.cluster, id)
        };
        if stale.and_then(|finding| finding.resource.id.as_deref()).is_some_and(is_explained) {
            self.converge(run_without_failure(service_ref, Command::Release))?;
        }
        self.converge(destroy).map(drop)
    }
}

fn run_without_failure(service_ref: ServiceRef, command: Command) -> Run {
    Run { service_ref, command, call_failure: None, order: 0 }
}

fn apply_each_in(cluster: usize) -> Run {
    run_without_failure(ServiceRef { cluster, service: 0 }, Command::ApplyEach)
}

fn is_waiting(plan: &Plan) -> bool {
    let may_end_blocker = plan.is_blocked() && !plan.steps.is_empty();
    may_end_blocker || plan.findings().any(|finding| finding.code == Code::Waiting)
}

impl World {
    pub(super) fn change(&mut self, event: Event) {
        match event {
            Event::Create(service_ref, load_balancer_choice) => {
                let workloads = &mut self.clusters[service_ref.cluster].workloads;
                workloads
                    .entry(service_ref.service)
                    .or_insert_with(|| Workload::new(service_ref, load_balancer_choice));
            }
            Event::Edit(service_ref, edit) => {
                self.if_served(service_ref, |workload| workload.edit(edit))
            }
            Event::Churn(service_ref, churn) => {
                self.if_served(service_ref, |workload| workload.churn(churn))
            }
            // A released Service has no finalizer.
            Event::Delete(service_ref)
                if self
                    .workload(service_ref)
                    .is_some_and(|workload| workload.phase == Phase::Released) =>
            {
                self.clusters[service_ref.cluster].workloads.remove(&service_ref.service);
            }
            Event::Delete(service_ref) => {
                self.if_served(service_ref, |workload| workload.phase = Phase::Deleting)
            }
            Event::Release(service_ref) => {
                self.if_served(service_ref, |workload| workload.phase = Phase::Releasing)
            }
            Event::Nodes(cluster, nodes) => self.clusters[cluster].nodes = nodes,
            Event::Outside(service_ref, outside_change) => {
                self.change_outside(service_ref, outside_change)
            }
            Event::LoseLedger { cluster, id_too } => {
                self.clusters[cluster].lose_ledger(id_too);
                self.auditor.action_log.forget(cluster);
                // Nobody sets up a new ledger before AWS shows what was created under the old one.
                self.pass(60);
            }
            Event::RestoreLedger { cluster, runs_ago } => {
                if self.clusters[cluster].restore_ledger(runs_ago) {
                    self.auditor.action_log.forget(cluster);
                    self.auditor.action_log.restored[cluster] = true;
                    self.pass(60);
                }
            }
            Event::RunInClone { service_ref, is_format_1 } => {
                self.record_result(self.run_in_clone(service_ref, is_format_1))
            }
            Event::RunInOtherRegion { service_ref, is_format_1 } => {
                self.record_result(self.run_in_other_region(service_ref, is_format_1))
            }
            Event::Pass { seconds } => self.pass(seconds),
            Event::Run(_) => unreachable!("a run needs the world unlocked"),
        }
    }

    fn if_served(&mut self, service_ref: ServiceRef, change: impl FnOnce(&mut Workload)) {
        self.workload_mut(service_ref)
            .filter(|workload| workload.phase == Phase::Served)
            .map(change);
    }

    /// Stops excusing a resource as forgotten if the current ledger records it as deletable.
    fn recall_deletable(&mut self, cluster: usize) {
        let records = self.clusters[cluster].records.by_owner.values();
        let entries = records.flat_map(|record| record.resources.values());
        for entry in entries.filter(|entry| entry.ownership.is_deletable()) {
            entry.id.iter().for_each(|id| self.auditor.action_log.recall(cluster, id));
        }
    }

    fn check_all_gone(&self) -> CheckResult {
        let mut workloads = self.clusters.iter().flat_map(|cluster| cluster.workloads.values());
        let stuck = workloads.find(|workload| workload.phase != Phase::Released);
        let recorded = self.clusters.iter().flat_map(|cluster| cluster.records.services()).next();
        ensure(recorded.is_none(), "deletion ends", || format!("{recorded:?}"))?;
        ensure(stuck.is_none(), "deletion ends", || {
            format!("{:?}", stuck.map(|workload| workload.service_ref))
        })?;
        self.check_no_leak()
    }
}
