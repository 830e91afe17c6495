//! Runs the steps of a plan. Each step starts as soon as those before it are done.

use std::{future::poll_fn, pin::pin, task::Poll, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::sync::Semaphore;

use super::{Event, Executor, Failure, Outcome, Progress, Waiting};
use crate::{
    cloud::{CloudError, ErrorKind},
    engine::{Action, CloudCall, CreatedIds, Plan, Step, Timeout, UnknownId},
    ledger::Edit,
};

/// The most actions that run at once. This only bounds memory and connections, since the cloud's
/// client limits the rate of calls.
const MOST_CONCURRENT_ACTIONS: usize = 64;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// How long a write that has started may go on after a stop. Its intent is in the ledger whether or
/// not it finishes.
const STOP_GRACE_PERIOD: Duration = Duration::from_secs(10);

/// The state that the steps of one run share.
struct Run {
    created: CreatedIds,
    slots: Semaphore,
}

impl Run {
    /// Returns the action with the ids of created resources in place of its placeholders.
    fn fill_action<C: CloudCall>(&self, action: &Action<C>) -> Result<Action<C>, UnknownId> {
        self.created.fill(action, |action, ids| match action {
            Action::Cloud(call) => call.fill_ids(ids),
            // This has no placeholders, since a Service is moved only once its load balancer
            // exists.
            Action::Kubernetes(_) => {}
        })
    }

    fn fill_edits(&self, edits: &Vec<Edit>) -> Result<Vec<Edit>, UnknownId> {
        self.created.fill(edits, |edits, ids| edits.iter_mut().for_each(|edit| ids.edit(edit)))
    }
}

impl<C: CloudCall> Executor<'_, C> {
    /// Runs the plan, and returns each step's outcome in the plan's order.
    pub async fn run(&self, plan: &Plan<C>) -> Vec<Outcome> {
        let steps = &plan.steps;
        let run =
            Run { created: CreatedIds::default(), slots: Semaphore::new(MOST_CONCURRENT_ACTIONS) };
        let mut outcomes = vec![Outcome::Skipped; steps.len()];
        let mut waiting_on: Vec<usize> = steps.iter().map(|step| step.after.len()).collect();
        let mut dependents = vec![Vec::new(); steps.len()];
        for (index, step) in steps.iter().enumerate() {
            for &before in &step.after {
                dependents[before].push(index);
            }
        }

        let mut ready: Vec<usize> =
            (0..steps.len()).filter(|&index| waiting_on[index] == 0).collect();
        let mut running = FuturesUnordered::new();
        loop {
            running.extend(ready.drain(..).map(|index| self.step(index, &steps[index], &run)));
            let Some((index, outcome)) = running.next().await else { return outcomes };
            // The planner has already withheld every step that needs a withheld step.
            if matches!(outcome, Outcome::Done | Outcome::Failed(Failure::SomeTargets(_)))
                || steps[index].withheld.is_some()
            {
                for &next in &dependents[index] {
                    waiting_on[next] -= 1;
                    ready.extend((waiting_on[next] == 0).then_some(next));
                }
            }
            outcomes[index] = outcome;
        }
    }

    async fn step(&self, index: usize, step: &Step<C>, run: &Run) -> (usize, Outcome) {
        if step.withheld.is_some() {
            return (index, Outcome::Skipped);
        }
        let outcome = self.execute(index, step, run).await.unwrap_or_else(Outcome::Failed);
        (self.observer)(index, Event::Ended(&outcome));
        (index, outcome)
    }

    /// Records the step's intent, performs its action, and then records its result.
    async fn execute(&self, index: usize, step: &Step<C>, run: &Run) -> Result<Outcome, Failure> {
        let slot = run.slots.acquire().await;
        if self.stop.is_cancelled() {
            return Ok(Outcome::Skipped);
        }
        (self.observer)(index, Event::Started);
        let action = step.action.as_ref().map(|action| run.fill_action(action)).transpose()?;
        let undo = self.record(step, self.with_current_time(run.fill_edits(&step.intent)?)).await?;
        if let Some(delay) = step.delay {
            drop(slot);
            return Ok(self.wait_out(index, step, delay.time_left(self.clock.now())).await);
        }
        if let Some(action) = &action {
            let first = self.attempt(action).await;
            drop(slot);
            if matches!(&first, Err(Failure::Cloud(error)) if error.kind != ErrorKind::OutcomeUnknown)
            {
                self.record(step, undo).await?;
            }
            match self.retry_until_possible(index, step, action, first?, run).await? {
                Some(Progress::NotYet(why)) => return Ok(Outcome::Deferred(why)),
                Some(Progress::Created { id, address }) => {
                    if let Some(key) = &step.creates {
                        run.created.insert(&step.owner, key, id, address);
                    }
                }
                Some(Progress::InPart { not_written, error }) => {
                    // What was written is confirmed. The other claims stay pending, since an earlier
                    // attempt whose reply was lost may have written them.
                    let mut edits = run.fill_edits(&step.result)?;
                    edits.retain(|edit| !matches!(edit, Edit::Claim(_, field, _) if not_written.contains(field)));
                    self.record(step, edits).await?;
                    // With no target to take over, the steps that follow could end all traffic.
                    let has_targets =
                        step.tolerates_refused_targets || not_written.len() < step.changes.len();
                    return Err(if has_targets && error.kind.concerns_some_targets() {
                        Failure::SomeTargets(error)
                    } else {
                        error.into()
                    });
                }
                Some(Progress::Done) => {}
                None => return Ok(Outcome::Skipped),
            }
        }
        self.record(step, run.fill_edits(&step.result)?).await?;
        Ok(Outcome::Done)
    }

    fn defers(&self, step: &Step<C>) -> bool {
        match self.waiting {
            Waiting::Poll => false,
            Waiting::Defer => true,
            Waiting::DeferLongWaits => step.may_wait_long(),
        }
    }

    async fn wait_out(&self, index: usize, step: &Step<C>, time_left: Duration) -> Outcome {
        if time_left.is_zero() {
            return Outcome::Done;
        }
        (self.observer)(index, Event::Waiting(&step.reason));
        if self.defers(step) {
            return Outcome::Deferred(step.reason.clone());
        }
        match self.stop.run_until_cancelled(self.clock.sleep(time_left)).await {
            Some(()) => Outcome::Done,
            None => Outcome::Skipped,
        }
    }

    /// Retries an action while it is not possible yet. Returns `None` if the run was stopped.
    async fn retry_until_possible(
        &self,
        index: usize,
        step: &Step<C>,
        action: &Action<C>,
        mut progress: Option<Progress>,
        run: &Run,
    ) -> Result<Option<Progress>, Failure> {
        let (mut waited, mut pause) = (step.waited, FIRST_PAUSE);
        while let Some(Progress::NotYet(why)) = &progress {
            match step.timeout {
                Timeout::FailAfter { seconds } if waited.as_secs() >= seconds => {
                    return Err(Failure::TimedOut { seconds, why: why.clone() });
                }
                Timeout::ProceedAfter { seconds } if waited.as_secs() >= seconds => {
                    return Ok(Some(Progress::Done));
                }
                _ => (self.observer)(index, Event::Waiting(why)),
            }
            if self.defers(step) {
                break;
            }
            if self.stop.run_until_cancelled(self.clock.sleep(pause)).await.is_none() {
                return Ok(None);
            }
            waited += pause;
            pause = (pause * 3 / 2).min(LONGEST_PAUSE);
            let _slot = run.slots.acquire().await;
            progress = self.attempt(action).await?;
        }
        Ok(progress)
    }

    /// Performs an action once. Returns `None` if a stop interrupted it.
    async fn attempt(&self, action: &Action<C>) -> Result<Option<Progress>, Failure> {
        // An action can wait for the rate limiter for a long time. So the lock is checked each time
        // that the action is polled, and not only at its start.
        let mut performing = pin!(self.perform(action));
        let guarded = poll_fn(|context| match self.ledger_writer.check_lock() {
            Ok(()) => performing.as_mut().poll(context).map_err(Failure::from),
            Err(error) => Poll::Ready(Err(error.into())),
        });
        let mut guarded = pin!(guarded);
        match self.stop.run_until_cancelled(&mut guarded).await {
            Some(progress) => progress.map(Some),
            None => tokio::time::timeout(STOP_GRACE_PERIOD, guarded).await.ok().transpose(),
        }
    }

    async fn perform(&self, action: &Action<C>) -> Result<Progress, CloudError> {
        match (action, self.cluster) {
            (Action::Cloud(call), _) => self.performer.perform(call).await,
            (Action::Kubernetes(_), None) => Ok(Progress::Done),
            (Action::Kubernetes(write), Some(cluster)) => {
                match Box::pin(cluster.execute(write)).await {
                    Ok(()) => Ok(Progress::Done),
                    Err(error) => {
                        let kind = if error.is_transient() {
                            ErrorKind::OutcomeUnknown
                        } else {
                            ErrorKind::Refused
                        };
                        Err(CloudError::new(kind, "a write to Kubernetes", error.to_string()))
                    }
                }
            }
        }
    }

    async fn record(&self, step: &Step<C>, edits: Vec<Edit>) -> Result<Vec<Edit>, Failure> {
        if edits.is_empty() {
            return Ok(edits);
        }
        Ok(self.ledger_writer.record(&step.owner, edits).await?)
    }

    /// Puts the current time into the edits that record when a create is sent or a delay begins.
    fn with_current_time(&self, mut intent: Vec<Edit>) -> Vec<Edit> {
        for edit in &mut intent {
            match edit {
                Edit::Entry(_, Some(entry)) if entry.id.is_none() => {
                    entry.sent = Some(self.clock.now());
                }
                Edit::UnusedSince(_, _, Some(since)) => *since = self.clock.now(),
                _ => {}
            }
        }
        intent
    }
}
