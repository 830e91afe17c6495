//! Waits for the steps that an apply has deferred, while the command does not hold the ledger's lock.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{sleep, timeout};

use crate::{
    engine::{
        CloudCall, CreatedIds, Verb,
        apply::{Clock, Outcome, Performer, Progress, SystemClock},
    },
    ledger::Records,
    reconcile::{Plan, Reconciler, Step},
};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Only a new attempt shows whether a write has become possible, and each attempt takes the lock from
/// the controller. So the pauses between attempts are longer.
const SHORTEST_PAUSE_OF_A_WRITE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE_OF_A_WRITE: Duration = Duration::from_secs(30);

/// Once one wait has ended, the others get this long, so that one plan can serve many of them.
const GATHERING_TIME: Duration = Duration::from_secs(5);
/// A condition names the targets of one plan, which the controller may have replaced since.
const LONGEST_POLLING: Duration = Duration::from_secs(30);

/// Returns once some deferred step is worth another attempt. It writes nothing.
pub async fn for_deferred(
    reconciler: &Reconciler,
    plan: &Plan,
    outcomes: &[Outcome],
    records: &Records,
) {
    let created = CreatedIds::of_records(records);
    let steps = plan.steps.iter().zip(outcomes);
    let deferred = steps.filter(|(_, outcome)| matches!(outcome, Outcome::Deferred(_)));
    let mut waits: FuturesUnordered<_> =
        deferred.map(|(step, _)| for_step(reconciler, step, &created)).collect();
    waits.next().await;
    timeout(GATHERING_TIME, waits.count()).await.ok();
}

async fn for_step(reconciler: &Reconciler, step: &Step, created: &CreatedIds) {
    if let Some(delay) = step.delay {
        return sleep(delay.time_left(SystemClock.now())).await;
    }
    let read = step.call().filter(|_| step.verb == Verb::Wait);
    let Some(Ok(read)) = read.map(|call| created.fill(call, CloudCall::fill_ids)) else {
        return sleep((step.waited / 2).clamp(SHORTEST_PAUSE_OF_A_WRITE, LONGEST_PAUSE_OF_A_WRITE))
            .await;
    };
    let (began, mut pause) = (Instant::now(), FIRST_PAUSE);
    while step.waited + began.elapsed() < step.timeout.duration()
        && began.elapsed() < LONGEST_POLLING
    {
        sleep(pause).await;
        // The next plan meets any error again, and reports it.
        if !matches!(reconciler.perform(&read).await, Ok(Progress::NotYet(_))) {
            return;
        }
        pause = (pause * 3 / 2).min(LONGEST_PAUSE);
    }
}
