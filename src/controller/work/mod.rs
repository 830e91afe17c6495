//! Carries out the scheduler's jobs: plans, applies, and says how it went for each Service.

mod full;
mod judge;
mod problem;
mod waits;

use std::time::{Duration, Instant};

use jiff::Timestamp;

pub use judge::Report;
pub use waits::Waits;

use super::{
    schedule::{Cause, Ending, Job, Work},
    stance::Stance,
    term::Term,
};
use crate::{
    apply::{Event, Executor, Outcome, Waiting},
    cloud::Priority,
    ledger::Locked,
    model::{Goal, ServiceId},
    plan::{Plan, Step},
    provider::Staleness,
};
use judge::Run;

/// A job that a stop cuts short reports nothing.
pub async fn run(term: &Term, job: &Job) -> Vec<Report> {
    let began = Instant::now();
    let work = async {
        match (job.work, job.services.as_slice()) {
            (Work::Shortcut { edited }, [service]) => {
                shortcut(term, service, edited).await.into_iter().collect()
            }
            _ => full::run(term, job).await.unwrap_or_default(),
        }
    };
    let reports: Vec<Report> = priority(job).scope(work).await;
    let endings = reports.iter().map(|report| report.ending);
    term.controller.metrics.reconciled(job.work, endings, began.elapsed());
    reports
}

fn priority(job: &Job) -> Priority {
    match (job.work, job.cause) {
        (Work::Check, _) => Priority::Drift,
        (_, Cause::Endpoints) => Priority::Endpoints,
        // A large batch fills the limiter's line, and an edit must not wait behind it.
        (_, Cause::Lifecycle | Cause::Retry | Cause::Drift) if job.services.len() > 2 => {
            Priority::Drift
        }
        _ => Priority::Edit,
    }
}

pub fn staleness(term: &Term, service: &ServiceId) -> Staleness {
    let records = term.records();
    let objects = term.store().objects([service], &records);
    term.controller.provider.staleness(service, &objects, &records)
}

/// Whether the ledger has all that a shortcut could apply.
fn is_idle(term: &Term, service: &ServiceId, edited: bool) -> bool {
    let records = term.records();
    // Without a record there are no targets, and the Service is waiting for the slow lane.
    if term.stance(service) != Stance::Serve || records.of(service).is_none() {
        return true;
    }
    if edited {
        return staleness(term, service) == Staleness::Current;
    }
    // A node event wakes every Service, and must not end the back-off of one that it does not affect.
    let objects = term.store().objects([service], &records);
    !term.controller.provider.targets_lag(service, &objects, &records)
}

async fn shortcut(term: &Term, service: &ServiceId, edited: bool) -> Option<Report> {
    let quietly = |ending| Some(Report::quiet(service, ending));
    if is_idle(term, service, edited) {
        // An edit that changes nothing in the cloud may still add or end a finding.
        return quietly(if edited { Ending::Escalated } else { Ending::Done });
    }
    let Some(lock) = term.lock() else { return quietly(Ending::Escalated) };
    let planning = async {
        let request = term.request([(service.clone(), Goal::Serve)]);
        term.controller.provider.plan_shortcut(service, &request, &term.records()).await
    };
    let mut plan = match term.stop.run_until_cancelled(planning).await? {
        Ok(Some(plan)) => plan,
        Ok(None) => return quietly(Ending::Escalated),
        Err(error) => return Some(Report::failed(service, &error.into(), true)),
    };
    let outcomes = execute(term, lock, &mut plan, true).await?;
    let report = Run { plan: &plan, outcomes: &outcomes, alone: true }.of_shortcut(service);
    let failed = matches!(report.ending, Ending::Troubled { .. });
    // Only a full plan can tell whether the edit has ended a warning.
    let warned = || term.board.verdict(service).is_some_and(|it| !it.notices.is_empty());
    let unfinished =
        edited && !failed && (warned() || staleness(term, service) == Staleness::Edited);
    Some(if unfinished { Report { ending: Ending::Escalated, ..report } } else { report })
}

/// Applies what can be applied without waiting. `None` if the term was stopped meanwhile.
pub async fn execute(
    term: &Term,
    lock: &Locked,
    plan: &mut Plan,
    partial: bool,
) -> Option<Vec<Outcome>> {
    term.waits.charge(plan, Instant::now());
    let observer = |place: usize, event: Event<'_>| {
        if let (Some(step), Event::Ended(outcome)) = (plan.steps.get(place), event) {
            log(step, outcome);
        }
    };
    let executor = Executor {
        performer: &*term.controller.provider,
        journal: lock,
        waiting: Waiting::Defer { waited: Duration::ZERO },
        stop: term.stop.clone(),
        observer: &observer,
        clock: &|| Timestamp::now().as_second(),
    };
    let outcomes = executor.run(plan).await;
    term.waits.note(plan, &outcomes, partial, Instant::now());
    let cut_short = term.stop.is_cancelled() && outcomes.contains(&Outcome::Skipped);
    (!cut_short).then_some(outcomes)
}

fn log(step: &Step, outcome: &Outcome) {
    let (service, verb, resource) = (&step.holder, step.verb, &step.resource);
    match outcome {
        Outcome::Done if step.is_pending() => {
            tracing::info!(%service, id = resource.id, "{verb} {resource}: {}", step.reason);
        }
        Outcome::Deferred(why) => tracing::debug!(%service, "{verb} {resource} waits: {why}"),
        Outcome::Failed(failure) => tracing::debug!(%service, "{verb} {resource}: {failure}"),
        Outcome::Done | Outcome::Skipped => {}
    }
}
