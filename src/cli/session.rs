//! Applies a plan for any command that writes. It shows the plan, gets consent, locks the ledger
//! and runs the steps.

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use tokio_util::sync::CancellationToken;

use super::{
    Context, Error, LedgerBackend, Result, Status, interrupt, outcome::Tally, plan,
    progress::Progress, terminal, unlocked_wait,
};
use crate::{
    engine::{
        Action, ShownSteps,
        apply::{Clock, Executor, Outcome, StoppedClock, SystemClock, Waiting},
        saved::Outline,
    },
    ledger::{Locked, Records},
    model::ServiceId,
    reconcile::{Plan, Waits},
    report,
    report::style::visible,
};

/// The settings with which one command applies a plan.
#[derive(Clone, Copy)]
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
        self.run_with_replanner(&planner, async |records, _| planner(records).await).await
    }

    /// Does the same. After a wait, `replanner` plans what is left to do for the given Services.
    pub async fn run_with_replanner(
        &self,
        planner: impl AsyncFn(&Records) -> Result<Plan>,
        replanner: impl AsyncFn(&Records, &BTreeSet<ServiceId>) -> Result<Plan>,
    ) -> Result<Status> {
        if self.yes {
            return self.apply(async |records| self.show(planner(records).await?), replanner).await;
        }
        let shown = self.show(planner(&self.context.records(self.ledger_backend).await?).await?)?;
        if !shown.steps.iter().any(|step| step.is_shown() && step.withheld.is_none()) {
            return Ok(Status::of(&shown));
        }
        let question = match report::next_apply_warning(&shown) {
            Some(_) => "Go ahead, although the next apply is disruptive?",
            None => "Go ahead?",
        };
        terminal::confirm(question).await?;
        let agreed = Outline::of(&shown);
        let checked = async |records: &Records| {
            let plan = planner(records).await?;
            let hint = "run the command again to see the plan as it is now";
            agreed.check(&plan, records).map_err(|stale| Error::from(stale).hint(hint))?;
            Ok(plan)
        };
        self.apply(checked, replanner).await
    }

    /// Applies all that needs no long wait, without showing a plan or asking. Returns whether a step still waits.
    pub async fn run_once(&self, planner: impl AsyncFn(&Records) -> Result<Plan>) -> Result<bool> {
        let ledger = self.context.lock(self.ledger_backend, self.command).await?;
        let (records, stop) = (ledger.records(), CancellationToken::new());
        let Some(round) = self.round(&ledger, planner(&records), &Waits::default(), &stop).await?
        else {
            return Ok(true);
        };
        if let Some(blocker) = round.plan.findings().find(|finding| finding.blocks()) {
            terminal::note(report::text::finding(blocker).join("\n"));
            return Err(Error::new("The plan has a blocker"));
        }
        if round.outcomes.iter().any(|outcome| matches!(outcome, Outcome::Failed(_))) {
            let mut tally = Tally::default();
            tally.add(&round.plan, &round.outcomes);
            tally.report(&round.records, false)?;
        }
        Ok(round.has_deferred())
    }

    fn show(&self, plan: Plan) -> Result<Plan> {
        terminal::print(report::text::plan(&plan))?;
        plan::remind_of_terraform(&plan, self.context);
        match plan.load_balancers_deleted() {
            count if count > self.max_deletes => Err(Error::new(format!(
                "this would delete {}, and the limit is {}; nothing was changed",
                report::counted(count, "load balancer"),
                self.max_deletes
            ))
            .hint(format!("if that is intended, pass --max-deletes {count}"))),
            _ => Ok(plan),
        }
    }

    /// Applies the plan in rounds. Each round ends at the steps that have to wait long, and gives the
    /// lock up, so that the controller can serve the other Services meanwhile.
    async fn apply(
        &self,
        planner: impl AsyncFn(&Records) -> Result<Plan>,
        replanner: impl AsyncFn(&Records, &BTreeSet<ServiceId>) -> Result<Plan>,
    ) -> Result<Status> {
        let lock = || self.context.lock(self.ledger_backend, self.command);
        let ledger = lock().await?;
        let (stop, waits, mut tally) = (interrupt::watch(), Waits::default(), Tally::default());
        let first = self.round(&ledger, planner(&ledger.records()), &waits, &stop).await?;
        let mut round = first.ok_or_else(|| Error::new("interrupted; nothing was changed"))?;
        tally.add(&round.plan, &round.outcomes);
        let mut shown = round.has_deferred().then(|| ShownSteps::of(&round.plan));
        while let Some(shown) = &mut shown
            && round.has_deferred()
        {
            let Round { plan, outcomes, records } = &round;
            shown.remove_done(plan, outcomes);
            let relock = async {
                unlocked_wait::for_deferred(&self.context.reconciler()?, plan, outcomes, records)
                    .await;
                lock().await
            };
            let Some(ledger) = stop.run_until_cancelled(relock).await.transpose()? else { break };
            let replan = async {
                let records = ledger.records();
                let plan = replanner(&records, &round.unfinished_services()).await?;
                require_shown(shown.not_shown(&plan, &records))?;
                Ok(plan)
            };
            let Some(next) = self.round(&ledger, replan, &waits, &stop).await? else { break };
            if next.plan.is_blocked() && !round.plan.is_blocked() {
                terminal::print(report::text::plan(&next.plan))?;
            }
            round = next;
            tally.add(&round.plan, &round.outcomes);
        }
        tally.report(&round.records, self.context.rehearsal().is_some())
    }

    /// Plans and applies, and then unlocks the ledger. Returns `None` if planning was interrupted.
    async fn round(
        &self,
        ledger: &Locked,
        planning: impl Future<Output = Result<Plan>>,
        waits: &Waits,
        stop: &CancellationToken,
    ) -> Result<Option<Round>> {
        let round = async {
            let Some(mut plan) = stop.run_until_cancelled(planning).await.transpose()? else {
                return Ok(None);
            };
            waits.carry_over(&mut plan, Instant::now());
            let outcomes = self.execute(&plan, ledger, stop.clone()).await?;
            waits.record_outcomes(&plan, &outcomes, false, Instant::now());
            Ok(Some(Round { plan, outcomes, records: ledger.records() }))
        };
        let round = round.await;
        ledger.unlock().await;
        round
    }

    async fn execute(
        &self,
        plan: &Plan,
        ledger: &Locked,
        stop: CancellationToken,
    ) -> Result<Vec<Outcome>> {
        let is_real = self.context.rehearsal().is_none();
        let writes_to_cluster =
            plan.steps.iter().any(|step| matches!(step.action, Some(Action::Kubernetes(_))));
        let cluster =
            if writes_to_cluster && is_real { Some(self.context.cluster().await?) } else { None };
        // No controller shares a ledger in a directory, so its lock is kept through the waits.
        let is_shared = is_real && self.ledger_backend == LedgerBackend::Cluster;
        let (reconciler, progress) = (self.context.reconciler()?, Progress::new(plan));
        let executor = Executor {
            performer: &reconciler,
            cluster,
            ledger_writer: ledger,
            waiting: if is_shared { Waiting::DeferLongWaits } else { Waiting::Poll },
            stop,
            observer: &|index, event| progress.observe(index, event),
            clock: if is_real { &SystemClock } else { &StoppedClock(SystemClock.now()) },
        };
        let outcomes = executor.run(plan).await;
        progress.finish();
        if let Err(error) = self.record_history(plan, &outcomes, ledger).await {
            terminal::note(format!(
                "lbctl could not add these changes to its history: {}",
                error.message()
            ));
        }
        Ok(outcomes)
    }

    async fn record_history(
        &self,
        plan: &Plan,
        outcomes: &[Outcome],
        locked: &Locked,
    ) -> Result<()> {
        let mut histories = std::collections::BTreeMap::new();
        report::history::add_applied(
            plan,
            outcomes,
            &crate::ledger::Candidate::name_of_command(self.command),
            &mut histories,
        );
        Ok(self
            .context
            .ledger(self.ledger_backend)
            .await?
            .history
            .append(histories, &locked.records())
            .await?)
    }
}

/// One plan that was applied under the lock, with the records as it left them.
struct Round {
    plan: Plan,
    outcomes: Vec<Outcome>,
    records: Arc<Records>,
}

impl Round {
    fn has_deferred(&self) -> bool {
        self.outcomes.iter().any(|outcome| matches!(outcome, Outcome::Deferred(_)))
    }

    /// Returns the Services that have steps left. If only the cluster has, it returns them all.
    fn unfinished_services(&self) -> BTreeSet<ServiceId> {
        let unfinished: BTreeSet<_> = std::iter::zip(&self.plan.steps, &self.outcomes)
            .filter(|(step, outcome)| step.withheld.is_none() && **outcome != Outcome::Done)
            .filter_map(|(step, _)| step.owner.service().cloned())
            .collect();
        if unfinished.is_empty() { self.plan.services() } else { unfinished }
    }
}

fn require_shown(not_shown: BTreeSet<String>) -> Result<()> {
    if not_shown.is_empty() {
        return Ok(());
    }
    let steps = visible(&report::abbreviated_list(not_shown.iter()));
    Err(Error::new(format!(
        "something changed during the wait, so lbctl stopped before these steps, which were not \
         in the plan: {steps}"
    ))
    .hint("what was done is recorded; run the command again to see the plan as it is now"))
}
