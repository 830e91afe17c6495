//! The walk itself: each step starts as soon as those before it are done.

use std::{future::poll_fn, pin::pin, task::Poll, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::sync::Semaphore;

use super::{Event, Executor, Failure, Outcome, Progress, Waiting};
use crate::{
    cloud::{CloudError, ErrorKind},
    engine::{Action, CloudCall, CreatedIds, Plan, Step, Timeout, UnknownId},
    ledger::Edit,
};

/// Actions in flight. The cloud client paces them; this only bounds memory and connections.
const WIDTH: usize = 64;
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// After a stop, how long a write in hand may take. Its intent is recorded either way.
const GRACE: Duration = Duration::from_secs(10);

/// What the steps of one run share.
struct Run {
    created: CreatedIds,
    slots: Semaphore,
}

impl Run {
    fn fill_action<C: CloudCall>(&self, action: &Action<C>) -> Result<Action<C>, UnknownId> {
        self.created.fill(action, |action, ids| match action {
            Action::Cloud(call) => call.fill_ids(ids),
            // A Service is moved only once its load balancer exists.
            Action::Kubernetes(_) => {}
        })
    }

    fn fill_edits(&self, edits: &Vec<Edit>) -> Result<Vec<Edit>, UnknownId> {
        self.created.fill(edits, |edits, ids| edits.iter_mut().for_each(|edit| ids.edit(edit)))
    }
}

impl<C: CloudCall> Executor<'_, C> {
    /// Returns each step's outcome, in the plan's order.
    pub async fn run(&self, plan: &Plan<C>) -> Vec<Outcome> {
        let steps = &plan.steps;
        let run = Run { created: CreatedIds::default(), slots: Semaphore::new(WIDTH) };
        let mut outcomes = vec![Outcome::Skipped; steps.len()];
        let mut waiting_on: Vec<usize> = steps.iter().map(|step| step.after.len()).collect();
        let mut dependents = vec![Vec::new(); steps.len()];
        for (place, step) in steps.iter().enumerate() {
            for &before in &step.after {
                dependents[before].push(place);
            }
        }

        let mut ready: Vec<usize> = (0..steps.len()).filter(|&at| waiting_on[at] == 0).collect();
        let mut running = FuturesUnordered::new();
        loop {
            running.extend(ready.drain(..).map(|place| self.step(place, &steps[place], &run)));
            let Some((place, outcome)) = running.next().await else { return outcomes };
            // The planner has already withheld whatever cannot do without a withheld step.
            if outcome == Outcome::Done || steps[place].withheld.is_some() {
                for &next in &dependents[place] {
                    waiting_on[next] -= 1;
                    ready.extend((waiting_on[next] == 0).then_some(next));
                }
            }
            outcomes[place] = outcome;
        }
    }

    async fn step(&self, place: usize, step: &Step<C>, run: &Run) -> (usize, Outcome) {
        if step.withheld.is_some() {
            return (place, Outcome::Skipped);
        }
        let outcome = self.carry_out(place, step, run).await.unwrap_or_else(Outcome::Failed);
        (self.observer)(place, Event::Ended(&outcome));
        (place, outcome)
    }

    async fn carry_out(&self, place: usize, step: &Step<C>, run: &Run) -> Result<Outcome, Failure> {
        let slot = run.slots.acquire().await;
        if self.stop.is_cancelled() {
            return Ok(Outcome::Skipped);
        }
        (self.observer)(place, Event::Started);
        let action = step.action.as_ref().map(|action| run.fill_action(action)).transpose()?;
        let undo = self.record(step, self.stamped(run.fill_edits(&step.intent)?)).await?;
        if let Some(action) = &action {
            let first = self.attempt(action).await;
            drop(slot);
            if matches!(&first, Err(Failure::Cloud(error)) if error.kind != ErrorKind::Unsure) {
                self.record(step, undo).await?;
            }
            match self.persist(place, step, action, first?, run).await? {
                Some(Progress::NotYet(why)) => return Ok(Outcome::Deferred(why)),
                Some(Progress::Made { id, address }) => {
                    if let Some(key) = &step.creates {
                        run.created.insert(&step.owner, key, id, address);
                    }
                }
                Some(Progress::Done) => {}
                None => return Ok(Outcome::Skipped),
            }
        }
        self.record(step, run.fill_edits(&step.result)?).await?;
        Ok(Outcome::Done)
    }

    /// Tries an action again for as long as it is not possible yet. `None` means stopped.
    async fn persist(
        &self,
        place: usize,
        step: &Step<C>,
        action: &Action<C>,
        mut progress: Option<Progress>,
        run: &Run,
    ) -> Result<Option<Progress>, Failure> {
        let (mut waited, mut pause) = match self.waiting {
            Waiting::Poll(pause) => (Duration::ZERO, Some(pause.max(Duration::from_millis(1)))),
            Waiting::Defer { waited } => (waited, None),
        };
        while let Some(Progress::NotYet(why)) = &progress {
            match step.timeout {
                Timeout::FailAfter { seconds } if waited.as_secs() >= seconds => {
                    return Err(Failure::TimedOut { seconds, why: why.clone() });
                }
                Timeout::ProceedAfter { seconds } if waited.as_secs() >= seconds => {
                    return Ok(Some(Progress::Done));
                }
                _ => (self.observer)(place, Event::Waiting(why)),
            }
            let Some(now) = pause else { break };
            if self.stop.run_until_cancelled(tokio::time::sleep(now)).await.is_none() {
                return Ok(None);
            }
            waited += now;
            pause = Some((now * 3 / 2).min(LONGEST_PAUSE));
            let _slot = run.slots.acquire().await;
            progress = self.attempt(action).await?;
        }
        Ok(progress)
    }

    /// Performs an action once. `None` means that a stop cut it short.
    async fn attempt(&self, action: &Action<C>) -> Result<Option<Progress>, Failure> {
        // An action can queue behind the rate limiter for long, so the lock is checked each time
        // that it is about to move, and not only at its start.
        let mut performing = pin!(self.perform(action));
        let guarded = poll_fn(|context| match self.ledger_writer.check_lock() {
            Ok(()) => performing.as_mut().poll(context).map_err(Failure::from),
            Err(lapsed) => Poll::Ready(Err(lapsed.into())),
        });
        let mut guarded = pin!(guarded);
        match self.stop.run_until_cancelled(&mut guarded).await {
            Some(progress) => progress.map(Some),
            None => tokio::time::timeout(GRACE, guarded).await.ok().transpose(),
        }
    }

    async fn perform(&self, action: &Action<C>) -> Result<Progress, CloudError> {
        match (action, self.cluster) {
            (Action::Cloud(call), _) => self.performer.perform(call).await,
            (Action::Kubernetes(_), None) => Ok(Progress::Done),
            (Action::Kubernetes(write), Some(cluster)) => match Box::pin(cluster.carry_out(write))
                .await
            {
                Ok(()) => Ok(Progress::Done),
                Err(error) => {
                    let kind =
                        if error.is_transient() { ErrorKind::Unsure } else { ErrorKind::Refused };
                    Err(CloudError::new(kind, "a write to Kubernetes", error.to_string()))
                }
            },
        }
    }

    async fn record(&self, step: &Step<C>, edits: Vec<Edit>) -> Result<Vec<Edit>, Failure> {
        if edits.is_empty() {
            return Ok(edits);
        }
        Ok(self.ledger_writer.record(&step.owner, edits).await?)
    }

    /// Notes on each intent to create when it was sent.
    fn stamped(&self, mut intent: Vec<Edit>) -> Vec<Edit> {
        for edit in &mut intent {
            if let Edit::Entry(_, Some(entry)) = edit
                && entry.id.is_none()
            {
                entry.sent = Some((self.clock)());
            }
        }
        intent
    }
}
