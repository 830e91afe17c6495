//! Plays a history, lets it come to rest, and then takes every Service away.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use parking_lot::{Mutex, MutexGuard};

use super::{
    checks::{Verdict, Violation, ensure},
    history::{Churn, Command, Edit, Event, History, Run},
    network::{CLUSTERS, Who},
    operator::{operate, preview},
    workload::{ON_DELETE, Phase, Workload},
    world::World,
};
use crate::{
    model::{Code, aws::Write, digest},
    plan::Plan,
};

/// Longer than anything that AWS is slow about.
const A_LONG_WHILE: i64 = 4000;

pub struct Played {
    pub violation: Option<Violation>,
    pub trace: Vec<String>,
    /// These are the writes to the cloud. Each was checked.
    pub writes: Vec<Write>,
    /// In a traced history, this has a digest of the cloud after each run and at the end.
    pub states: Vec<String>,
}

pub fn play(history: &History, traced: bool) -> Played {
    let stage = Stage(Arc::new(Mutex::new(World::new(history.slow, traced))));

    let mut states = Vec::new();
    let mut note_state = || {
        if traced {
            states.push(digest(&stage.world().estate.to_toml().unwrap()));
        }
    };
    let verdict = catch_unwind(AssertUnwindSafe(|| {
        for event in &history.events {
            stage.happen(*event);
            stage.so_far()?;
            if matches!(event, Event::Run(_)) {
                note_state();
            }
        }
        stage.come_to_rest()?;
        note_state();
        stage.tear_down()
    }));
    note_state();
    let panicked = |_| Err(Violation { rule: "nothing panics", detail: String::new() });
    let mut world = stage.world();
    world.judge(verdict.unwrap_or_else(panicked));
    let trace = world.trace.take().unwrap_or_default();
    Played {
        violation: world.violation.take(),
        trace,
        writes: std::mem::take(&mut world.writes),
        states,
    }
}

struct Stage(Arc<Mutex<World>>);

impl Stage {
    fn world(&self) -> MutexGuard<'_, World> {
        self.0.lock()
    }

    fn so_far(&self) -> Verdict {
        self.world().violation.clone().map_or(Ok(()), Err)
    }

    fn happen(&self, event: Event) {
        self.world().note(|| format!("{event:?}"));
        self.world().pass(1);
        match event {
            Event::Run(run) => {
                self.world().clusters[run.who.cluster].back_up_ledger();
                operate(&self.0, run);
            }
            _ => self.world().change(event),
        }
    }

    fn come_to_rest(&self) -> Verdict {
        self.world().note(|| "Faults stop".to_owned());
        for who in (0..CLUSTERS.len()).flat_map(Who::all_in) {
            let phase = self.world().workload(who).map(|workload| workload.phase);
            for churn in [Churn::EndpointsKnown(true), Churn::NodePortsAnswer(true)] {
                self.world().change(Event::Churn(who, churn));
            }
            // The controller releases a Service again if a restored ledger has its record.
            let is_recorded = self.world().clusters[who.cluster].records.has(&who.id());
            if phase == Some(Phase::Released) && is_recorded {
                self.converge(calm(who, Command::Release))?;
            }
            if phase == Some(Phase::Releasing) {
                self.converge(calm(who, Command::Apply { force: false, no_tags: false }))?;
            }
        }
        // One cluster's changes may give the other more to do, but they must not fight.
        for _ in 0..4 {
            let mut changed = Vec::new();
            for cluster in 0..CLUSTERS.len() {
                changed.extend(self.converge(everything_in(cluster))?);
            }
            if changed.len() < 2 || !changed.contains(&true) {
                return Ok(());
            }
        }
        ensure(false, "two clusters come to rest", String::new)
    }

    /// One apply, after which the plan is empty. Tells whether it changed anything, if it ran.
    fn converge(&self, run: Run) -> Result<Option<bool>, Violation> {
        let mut changed = false;
        // A plan may say that it leaves something to a later run. And what a blocked plan still
        // does may end its blocker.
        for last_chance in [false, false, true] {
            self.world().pass(A_LONG_WHILE);
            self.world().note(|| format!("{run:?}"));
            let Some(report) = operate(&self.0, run) else { return Ok(changed.then_some(true)) };
            self.so_far()?;
            let unfinished = report.unfinished();
            ensure(unfinished.is_none(), "an apply without faults succeeds", || {
                format!("{:?}", unfinished.map(|place| (place, &report.outcomes[place])))
            })?;
            changed |= report.plan.has_changes();
            if is_waiting(&report.plan) && !last_chance {
                continue;
            }
            let plan =
                if report.plan.steps.is_empty() { report.plan } else { preview(&self.0, run) };
            ensure(!plan.has_changes(), "after an apply the plan is empty", String::new)?;
            if run.command == Command::ApplyEach {
                self.world().pass(A_LONG_WHILE);
                self.world().check_served(run.who.cluster, &plan)?;
            }
            break;
        }
        Ok(Some(changed))
    }

    fn tear_down(&self) -> Verdict {
        self.world().note(|| "Every Service is deleted".to_owned());
        self.world().withdraw_holds();
        for cluster in 0..CLUSTERS.len() {
            self.world().recall_deletable(cluster);
            Who::all_in(cluster).for_each(|who| {
                self.world().if_served(who, |workload| workload.phase = Phase::Deleting)
            });
            self.converge(everything_in(cluster))?;
            Who::all_in(cluster).try_for_each(|who| self.follow_remedy(who))?;
            // A release changes no rule, so one more run takes away what the last one left unneeded.
            self.converge(calm(Who { cluster, service: 0 }, Command::Destroy))?;
        }
        self.world().check_all_gone()
    }

    /// Does what the blocker of a Service's removal says to do, where the history explains it.
    fn follow_remedy(&self, who: Who) -> Verdict {
        if !self.world().clusters[who.cluster].records.has(&who.id())
            && self.world().workload(who).is_none_or(|workload| workload.phase != Phase::Deleting)
        {
            return Ok(());
        }
        let destroy = calm(who, Command::Destroy);
        self.world()
            .workload_mut(who)
            .into_iter()
            .filter(|workload| workload.retains())
            .for_each(|workload| workload.edit(Edit::Annotate(ON_DELETE, "retain")));
        let plan = preview(&self.0, destroy);
        let stale =
            plan.findings().find(|finding| finding.blocks() && finding.code == Code::StaleRecord);
        let is_explained = |id: &str| {
            let deeds = &self.world().auditor.deeds;
            deeds.restored[who.cluster] || deeds.was_granted(who.cluster, id)
        };
        if stale.and_then(|finding| finding.resource.id.as_deref()).is_some_and(is_explained) {
            self.converge(calm(who, Command::Release))?;
        }
        self.converge(destroy).map(drop)
    }
}

fn calm(who: Who, command: Command) -> Run {
    Run { who, command, mishap: None, order: 0 }
}

fn everything_in(cluster: usize) -> Run {
    calm(Who { cluster, service: 0 }, Command::ApplyEach)
}

fn is_waiting(plan: &Plan) -> bool {
    let frees_the_way = plan.is_blocked() && !plan.steps.is_empty();
    frees_the_way || plan.findings().any(|finding| finding.code == Code::Waiting)
}

impl World {
    pub(super) fn change(&mut self, event: Event) {
        match event {
            Event::Create(who, home) => {
                let workloads = &mut self.clusters[who.cluster].workloads;
                workloads.entry(who.service).or_insert_with(|| Workload::new(who, home));
            }
            Event::Edit(who, edit) => self.if_served(who, |workload| workload.edit(edit)),
            Event::Churn(who, churn) => self.if_served(who, |workload| workload.churn(churn)),
            // A released Service has no finalizer.
            Event::Delete(who)
                if self.workload(who).is_some_and(|workload| workload.phase == Phase::Released) =>
            {
                self.clusters[who.cluster].workloads.remove(&who.service);
            }
            Event::Delete(who) => self.if_served(who, |it| it.phase = Phase::Deleting),
            Event::Release(who) => self.if_served(who, |it| it.phase = Phase::Releasing),
            Event::Nodes(cluster, nodes) => self.clusters[cluster].nodes = nodes,
            Event::Rival(who, meddling) => self.meddle(who, meddling),
            Event::LoseLedger { cluster, id_too } => {
                self.clusters[cluster].lose_ledger(id_too);
                self.auditor.deeds.forget(cluster);
                // Nobody sets up a new ledger before AWS shows what the old one made.
                self.pass(60);
            }
            Event::RestoreLedger { cluster, runs_ago } => {
                if self.clusters[cluster].restore_ledger(runs_ago) {
                    self.auditor.deeds.forget(cluster);
                    self.auditor.deeds.restored[cluster] = true;
                    self.pass(60);
                }
            }
            Event::RunInClone { who, is_format_1 } => {
                self.judge(self.run_in_clone(who, is_format_1))
            }
            Event::RunInOtherRegion { who, is_format_1 } => {
                self.judge(self.run_in_other_region(who, is_format_1))
            }
            Event::Pass { seconds } => self.pass(seconds),
            Event::Run(_) => unreachable!("a run needs the world unlocked"),
        }
    }

    fn if_served(&mut self, who: Who, change: impl FnOnce(&mut Workload)) {
        self.workload_mut(who).filter(|workload| workload.phase == Phase::Served).map(change);
    }

    /// What a new ledger has taken up as its own to delete is no longer excused as forgotten.
    fn recall_deletable(&mut self, cluster: usize) {
        let records = self.clusters[cluster].records.held.values();
        let entries = records.flat_map(|record| record.resources.values());
        for entry in entries.filter(|entry| entry.ownership.is_deletable()) {
            entry.id.iter().for_each(|id| self.auditor.deeds.recall(cluster, id));
        }
    }

    fn check_all_gone(&self) -> Verdict {
        let mut workloads = self.clusters.iter().flat_map(|cluster| cluster.workloads.values());
        let stuck = workloads.find(|workload| workload.phase != Phase::Released);
        let recorded = self.clusters.iter().flat_map(|cluster| cluster.records.services()).next();
        ensure(recorded.is_none(), "deletion ends", || format!("{recorded:?}"))?;
        ensure(stuck.is_none(), "deletion ends", || format!("{:?}", stuck.map(|it| it.who)))?;
        self.check_no_leak()
    }
}
