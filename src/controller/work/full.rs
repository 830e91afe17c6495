//! Jobs that observe in full: batches, attempts and drift checks.

use futures::future::join_all;

use super::{
    execute,
    judge::{Report, Run},
    problem::Problem,
};
use crate::{
    controller::{
        leader::LeaderContext,
        publish::finalizer,
        schedule::{Cause, ErrorClass, Job, ReconcileResult, Work},
        status::{ServiceEvent, ServiceStatus},
    },
    engine::{Goal, Request, apply::Outcome},
    k8s::ClusterError,
    ledger::Locked,
    model::{Owner, ServiceId},
    reconcile::{Caller, Plan, ReconcileAction},
};

/// `None` if the term was stopped meanwhile.
pub async fn run(leader: &LeaderContext, job: &Job) -> Option<Vec<Report>> {
    let _batch_guard = match job.work {
        Work::Batch => Some(leader.batch_lock.lock().await),
        _ => None,
    };
    if let Err(error) = leader.reread_ledger().await {
        let problem = Problem::of_cluster(&error);
        return Some(job.services.iter().map(|id| Report::failed(id, &problem, false)).collect());
    }
    let (mut goals, mut reports) = (Vec::new(), Vec::new());
    let sorting = join_all(job.services.iter().map(|service| goal(leader, job, service)));
    for (service, goal) in job.services.iter().zip(leader.stop.run_until_cancelled(sorting).await?)
    {
        match goal {
            Ok(goal) => goals.push((service.clone(), goal)),
            Err(report) => reports.push(*report),
        }
    }
    if !goals.is_empty() {
        reports.extend(Reconciliation { leader, job, request: leader.request(goals) }.run().await?);
    }
    Some(reports)
}

/// What to plan for a Service, or else how the job ends for it.
async fn goal(leader: &LeaderContext, job: &Job, service: &ServiceId) -> Result<Goal, Box<Report>> {
    let quietly = |result| Box::new(Report::quiet(service, result));
    let failed = |error| Box::new(Report::failed(service, &Problem::of_cluster(&error), false));
    let action = leader.action(service);
    match action {
        ReconcileAction::Ignore | ReconcileAction::Paused => {
            return Err(quietly(ReconcileResult::Gone));
        }
        ReconcileAction::Serve => return Ok(Goal::Serve),
        _ if job.work != Work::Batch => return Err(quietly(ReconcileResult::Escalated)),
        _ => {}
    }
    // A watch can lag, so the API server confirms whatever cannot be taken back.
    let fresh = finalizer::fetch(leader, service).await.map_err(failed)?;
    if leader.action_if(service, fresh.as_ref()) != action {
        return Err(quietly(ReconcileResult::Waiting));
    }
    match action.goal() {
        Some(goal) => Ok(goal),
        None => Err(finalizer::remove(leader, service)
            .await
            .map_or_else(failed, |()| quietly(ReconcileResult::Gone))),
    }
}

/// One plan, for the Services of a job that have a goal.
struct Reconciliation<'a> {
    leader: &'a LeaderContext,
    job: &'a Job,
    request: Request,
}

impl Reconciliation<'_> {
    async fn run(&self) -> Option<Vec<Report>> {
        let Self { leader, job, request } = self;
        let planning = async {
            leader.controller.reconciler.plan(request, &leader.records(), Caller::Controller).await
        };
        let plan = match leader.stop.run_until_cancelled(planning).await? {
            Ok(plan) => plan,
            Err(error) => return Some(self.unplanned(&error.into())),
        };
        match (leader.lock(), job.work) {
            (None, _) => Some(self.each(|service| self.unapplied(&plan).of_dry_run(service))),
            (_, Work::Check) => Some(self.each(|service| self.checked(&plan, service))),
            (_, Work::Attempt) if !plan.is_self_contained() => {
                Some(self.each(|service| Report::quiet(service, ReconcileResult::Escalated)))
            }
            (Some(lock), _) => self.apply(lock, plan).await,
        }
    }

    fn each(&self, report: impl Fn(&ServiceId) -> Report) -> Vec<Report> {
        self.request.goals.keys().map(report).collect()
    }

    fn is_alone(&self) -> bool {
        self.request.goals.len() == 1
    }

    fn unapplied<'a>(&self, plan: &'a Plan) -> Run<'a> {
        Run { plan, outcomes: &[], alone: self.is_alone() }
    }

    fn unplanned(&self, problem: &Problem) -> Vec<Report> {
        let general = problem.error_class.is_general();
        let targets = self.job.cause == Cause::Endpoints;
        if general && self.job.work == Work::Check {
            tracing::warn!("cannot check for drift: {}", problem.message);
            let result = ReconcileResult::Failed { error_class: problem.error_class, targets };
            self.each(|service| Report::quiet(service, result))
        } else if general || self.is_alone() {
            self.each(|service| Report::failed(service, problem, targets))
        } else {
            self.each(|service| Report::quiet(service, ReconcileResult::Suspected))
        }
    }

    fn checked(&self, plan: &Plan, service: &ServiceId) -> Report {
        let run = self.unapplied(plan);
        if run.has_work(service) || run.has_work(Owner::Cluster) {
            Report::quiet(service, ReconcileResult::Escalated)
        } else {
            self.served(&run, service)
        }
    }

    async fn apply(&self, lock: &Locked, mut plan: Plan) -> Option<Vec<Report>> {
        // Planning takes time, in which a Service can be paused, released or given another type.
        let holds =
            |(id, goal): (&ServiceId, &Goal)| self.leader.action(id).goal().as_ref() == Some(goal);
        if !self.request.goals.iter().all(holds) {
            return Some(self.each(|service| Report::quiet(service, ReconcileResult::Escalated)));
        }
        let refused = self.leader.stop.run_until_cancelled(self.claim(&plan)).await?;
        if !refused.is_empty() {
            return Some(self.each(
                |service| match refused.iter().find(|(id, _)| *id == service) {
                    Some((_, error)) => Report::failed(service, &Problem::of_cluster(error), false),
                    None => Report::quiet(service, ReconcileResult::Escalated),
                },
            ));
        }
        let outcomes = execute(self.leader, lock, &mut plan, false).await?;
        let run = Run { plan: &plan, outcomes: &outcomes, alone: self.is_alone() };
        let goals = self.request.goals.iter();
        let concluding = goals.map(|(service, goal)| self.conclude(&run, service, goal));
        self.leader.stop.run_until_cancelled(join_all(concluding)).await
    }

    /// Puts the finalizer on each Service that the plan would write for. Returns the failures.
    async fn claim(&self, plan: &Plan) -> Vec<(&ServiceId, ClusterError)> {
        let run = self.unapplied(plan);
        let served = self.request.goals.iter().filter(|(_, goal)| **goal == Goal::Serve);
        let claims = served
            .filter(|(id, _)| run.has_work(*id))
            .map(|(id, _)| async move { Some((id, finalizer::add(self.leader, id).await.err()?)) });
        join_all(claims).await.into_iter().flatten().collect()
    }

    async fn conclude(&self, run: &Run<'_>, service: &ServiceId, goal: &Goal) -> Report {
        let drift = self.job.cause == Cause::Drift;
        let mut report = match goal {
            Goal::Serve => self.served(run, service),
            _ => self.left(run, service).await,
        };
        if let Some(steps) = run.summary(service, |outcome| outcome == Some(&Outcome::Done), drift)
        {
            report
                .events
                .push(ServiceEvent::normal(if drift { "DriftMended" } else { "Applied" }, steps));
            if drift {
                self.leader.controller.metrics.count_drift_repair();
            }
        }
        report
    }

    fn served(&self, run: &Run<'_>, service: &ServiceId) -> Report {
        let asked = self.request.objects.services.get(service);
        run.of_serving(service, asked.and_then(|it| it.load_balancer_ip.as_deref()))
    }

    /// Lets a Service go once the ledger holds nothing more of it.
    async fn left(&self, run: &Run<'_>, service: &ServiceId) -> Report {
        if let Some(report) = run.setback(service) {
            return report;
        }
        if self.leader.records().of(service).is_some() {
            let status = ServiceStatus::not_ready("Leaving", run.leftover(service));
            let result =
                ReconcileResult::Failed { error_class: ErrorClass::Blocked, targets: false };
            return Report { status: Some(status), ..Report::quiet(service, result) };
        }
        match finalizer::remove(self.leader, service).await {
            Ok(()) => Report::quiet(service, ReconcileResult::Gone),
            Err(error) => Report::failed(service, &Problem::of_cluster(&error), false),
        }
    }
}
