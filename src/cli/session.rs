//! Applies a plan for any command that writes. It shows the plan, gets consent, locks the ledger
//! and runs the steps.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{
    Context, Error, LedgerBackend, Result, Status, interrupt, outcome::Tally, progress::Progress,
    terminal,
};
use crate::{
    engine::{
        Action,
        apply::{Executor, Waiting},
        saved::Outline,
    },
    ledger::{Locked, Records},
    reconcile::Plan,
    report,
};

const FIRST_PAUSE: Duration = Duration::from_millis(500);

/// The settings with which one command applies a plan.
pub struct ApplySession<'a> {
    pub context: &'a Context,
    /// Other writers see this name as the holder of the lock.
    pub command: &'static str,
    pub ledger_backend: LedgerBackend,
    pub yes: bool,
    /// The plan may delete at most this many load balancers.
    pub max_deletes: usize,
}

impl ApplySession<'_> {
    /// Shows the plan, asks for consent unless `yes` is set, and applies the plan.
    ///
    /// The lock is not held while the question waits, since the controller would wait too. So the
    /// plan is made again under the lock, and must match the one that was agreed to.
    pub async fn run(&self, planner: impl AsyncFn(&Records) -> Result<Plan>) -> Result<Status> {
        if self.yes {
            return self.under_lock(async |records| self.show(planner(records).await?)).await;
        }
        let shown = self.show(planner(&self.context.records(self.ledger_backend).await?).await?)?;
        if !shown.steps.iter().any(|step| step.is_shown() && step.withheld.is_none()) {
            return Ok(Status::of(&shown));
        }
        let question = match report::next_apply_warning(&shown) {
            Some(_) => "Go ahead, although what follows is disruptive?",
            None => "Go ahead?",
        };
        terminal::confirm(question).await?;
        let agreed = Outline::of(&shown);
        self.under_lock(async |records| {
            let plan = planner(records).await?;
            let hint = "run the command again to see the plan as it is now";
            agreed.check(&plan, records).map_err(|stale| Error::from(stale).hint(hint))?;
            Ok(plan)
        })
        .await
    }

    fn show(&self, plan: Plan) -> Result<Plan> {
        terminal::print(report::text::plan(&plan))?;
        match plan.load_balancers_deleted() {
            count if count > self.max_deletes => Err(Error::new(format!(
                "this would delete {}, and the limit is {}; nothing was changed",
                report::counted(count, "load balancer"),
                self.max_deletes
            ))
            .hint(format!("if that is meant, pass --max-deletes {count}"))),
            _ => Ok(plan),
        }
    }

    async fn under_lock(&self, planner: impl AsyncFn(&Records) -> Result<Plan>) -> Result<Status> {
        let ledger = self.context.lock(self.ledger_backend, self.command).await?;
        let stop = interrupt::watch();
        let status = match stop.run_until_cancelled(planner(&ledger.records())).await {
            Some(Ok(plan)) => self.execute(&plan, &ledger, stop).await,
            Some(Err(error)) => Err(error),
            None => Err(Error::new("interrupted; nothing was changed")),
        };
        ledger.unlock().await;
        status
    }

    async fn execute(
        &self,
        plan: &Plan,
        ledger: &Locked,
        stop: CancellationToken,
    ) -> Result<Status> {
        let writes_to_cluster =
            plan.steps.iter().any(|step| matches!(step.action, Some(Action::Kubernetes(_))));
        let needs_cluster = writes_to_cluster && self.context.rehearsal().is_none();
        let cluster = if needs_cluster { Some(self.context.cluster().await?) } else { None };
        let reconciler = self.context.reconciler()?;
        let progress = Progress::new(plan);
        let executor = Executor {
            performer: &reconciler,
            cluster,
            ledger_writer: ledger,
            waiting: Waiting::Poll(FIRST_PAUSE),
            stop,
            observer: &|index, event| progress.observe(index, event),
            clock: &|| jiff::Timestamp::now().as_second(),
        };
        let outcomes = executor.run(plan).await;
        progress.finish();
        Tally::of(plan, &outcomes).report(&ledger.records(), self.context.rehearsal().is_some())
    }
}
