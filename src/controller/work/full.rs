//! Jobs that observe in full: batches, attempts and drift checks.

use futures::future::join_all;

use super::{
    execute,
    judge::{Report, Run},
    problem::Problem,
};
use crate::{
    apply::Outcome,
    cluster::ClusterError,
    controller::{
        publish::{Notice, Verdict, finalizer},
        schedule::{Cause, Ending, Job, Trouble, Work},
        stance::Stance,
        term::Term,
    },
    ledger::Locked,
    model::{Goal, Holder, Request, ServiceId},
    plan::Plan,
};

/// `None` if the term was stopped meanwhile.
pub async fn run(term: &Term, job: &Job) -> Option<Vec<Report>> {
    let _lane = match job.work {
        Work::Batch => Some(term.slow_lane.lock().await),
        _ => None,
    };
    if let Err(error) = term.reread_ledger().await {
        let problem = Problem::of_cluster(&error);
        return Some(job.services.iter().map(|id| Report::failed(id, &problem, false)).collect());
    }
    let (mut goals, mut reports) = (Vec::new(), Vec::new());
    let sorting = join_all(job.services.iter().map(|service| goal(term, job, service)));
    for (service, goal) in job.services.iter().zip(term.stop.run_until_cancelled(sorting).await?) {
        match goal {
            Ok(goal) => goals.push((service.clone(), goal)),
            Err(report) => reports.push(*report),
        }
    }
    if !goals.is_empty() {
        reports.extend(Pass { term, job, request: term.request(goals) }.run().await?);
    }
    Some(reports)
}

/// What to plan for a Service, or else how the job ends for it.
async fn goal(term: &Term, job: &Job, service: &ServiceId) -> Result<Goal, Box<Report>> {
    let quietly = |ending| Box::new(Report::quiet(service, ending));
    let failed = |error| Box::new(Report::failed(service, &Problem::of_cluster(&error), false));
    let stance = term.stance(service);
    match stance {
        Stance::Ignore | Stance::Paused => return Err(quietly(Ending::Gone)),
        Stance::Serve => return Ok(Goal::Serve),
        _ if job.work != Work::Batch => return Err(quietly(Ending::Escalated)),
        _ => {}
    }
    // A watch can lag, so the API server confirms whatever cannot be taken back.
    let fresh = finalizer::fetch(term, service).await.map_err(failed)?;
    if term.stance_if(service, fresh.as_ref()) != stance {
        return Err(quietly(Ending::Waiting));
    }
    match stance.goal() {
        Some(goal) => Ok(goal),
        None => Err(finalizer::remove(term, service)
            .await
            .map_or_else(failed, |()| quietly(Ending::Gone))),
    }
}

/// One plan, for the Services of a job that have a goal.
struct Pass<'a> {
    term: &'a Term,
    job: &'a Job,
    request: Request,
}

impl Pass<'_> {
    async fn run(&self) -> Option<Vec<Report>> {
        let Self { term, job, request } = self;
        let planning = async { term.controller.provider.plan(request, &term.records()).await };
        let plan = match term.stop.run_until_cancelled(planning).await? {
            Ok(plan) => plan,
            Err(error) => return Some(self.unplanned(&error.into())),
        };
        match (term.lock(), job.work) {
            (None, _) => Some(self.each(|service| self.unapplied(&plan).of_dry_run(service))),
            (_, Work::Check) => Some(self.each(|service| self.checked(&plan, service))),
            (_, Work::Attempt) if !plan.is_self_contained() => {
                Some(self.each(|service| Report::quiet(service, Ending::Escalated)))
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
        let general = problem.trouble.is_general();
        let targets = self.job.cause == Cause::Endpoints;
        if general && self.job.work == Work::Check {
            tracing::warn!("cannot check for drift: {}", problem.message);
            let ending = Ending::Troubled { trouble: problem.trouble, targets };
            self.each(|service| Report::quiet(service, ending))
        } else if general || self.is_alone() {
            self.each(|service| Report::failed(service, problem, targets))
        } else {
            self.each(|service| Report::quiet(service, Ending::Suspected))
        }
    }

    fn checked(&self, plan: &Plan, service: &ServiceId) -> Report {
        let run = self.unapplied(plan);
        if run.has_work(service) || run.has_work(Holder::Cluster) {
            Report::quiet(service, Ending::Escalated)
        } else {
            self.served(&run, service)
        }
    }

    async fn apply(&self, lock: &Locked, mut plan: Plan) -> Option<Vec<Report>> {
        // Planning takes time, in which a Service can be paused, released or given another type.
        let holds =
            |(id, goal): (&ServiceId, &Goal)| self.term.stance(id).goal().as_ref() == Some(goal);
        if !self.request.goals.iter().all(holds) {
            return Some(self.each(|service| Report::quiet(service, Ending::Escalated)));
        }
        let refused = self.term.stop.run_until_cancelled(self.claim(&plan)).await?;
        if !refused.is_empty() {
            return Some(self.each(
                |service| match refused.iter().find(|(id, _)| *id == service) {
                    Some((_, error)) => Report::failed(service, &Problem::of_cluster(error), false),
                    None => Report::quiet(service, Ending::Escalated),
                },
            ));
        }
        let outcomes = execute(self.term, lock, &mut plan, false).await?;
        let run = Run { plan: &plan, outcomes: &outcomes, alone: self.is_alone() };
        let goals = self.request.goals.iter();
        let concluding = goals.map(|(service, goal)| self.conclude(&run, service, goal));
        self.term.stop.run_until_cancelled(join_all(concluding)).await
    }

    /// Puts the finalizer on each Service that the plan would write for. Returns the failures.
    async fn claim(&self, plan: &Plan) -> Vec<(&ServiceId, ClusterError)> {
        let run = self.unapplied(plan);
        let served = self.request.goals.iter().filter(|(_, goal)| **goal == Goal::Serve);
        let claims = served
            .filter(|(id, _)| run.has_work(*id))
            .map(|(id, _)| async move { Some((id, finalizer::add(self.term, id).await.err()?)) });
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
                .notices
                .push(Notice::normal(if drift { "DriftMended" } else { "Applied" }, steps));
            if drift {
                self.term.controller.metrics.mended_drift();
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
        if self.term.records().of(service).is_some() {
            let verdict = Verdict::not_ready("Leaving", run.leftover(service));
            let ending = Ending::Troubled { trouble: Trouble::Blocked, targets: false };
            return Report { verdict: Some(verdict), ..Report::quiet(service, ending) };
        }
        match finalizer::remove(self.term, service).await {
            Ok(()) => Report::quiet(service, Ending::Gone),
            Err(error) => Report::failed(service, &Problem::of_cluster(&error), false),
        }
    }
}
