//! Runs one plan and its apply with the real provider and executor.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::executor::block_on;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{
    call_failures::CallFailures,
    gateway::{Gateway, yield_times},
    history::{Command, Run},
    world::{World, checks::Permission},
};
use crate::{
    aws,
    cloud::CloudError,
    engine::{
        Consent, Goal, Options, Request, Staleness,
        apply::{Clock, Executor, Outcome, Waiting},
    },
    model::{Makers, ServiceId},
    reconcile::{Caller, Plan, Provider, Reconciler},
};

/// A simulated lbctl process. It starts with no state except the ledger.
pub struct Process {
    run: Run,
    pub gateway: Arc<Gateway>,
    reconciler: Reconciler,
}

impl Process {
    pub fn start(world: &Arc<Mutex<World>>, run: Run) -> Self {
        let gateway = Arc::new(Gateway {
            cluster: run.service_ref.cluster,
            world: world.clone(),
            call_failures: Mutex::new(CallFailures::new(run.call_failure, run.order)),
        });
        let config = gateway.world().clusters[gateway.cluster].config.clone();
        let reconciler =
            Reconciler::new(Provider::Aws(aws::AwsProvider::new(gateway.clone())), config);
        Self { run, gateway, reconciler }
    }

    pub fn plan(&self, goals: &BTreeMap<ServiceId, Goal>) -> Result<Plan, CloudError> {
        let (request, records) = {
            let mut world = self.gateway.world();
            world.auditor.permission = Permission::Nothing;
            let cluster = &world.clusters[self.gateway.cluster];
            let request = Request {
                goals: goals.clone(),
                objects: cluster.objects(),
                options: options(self.run.command),
                makers: Makers::new(),
                now: world.lag.now,
            };
            (request, cluster.records.clone())
        };
        let plan = block_on(async {
            let id = self.run.service_ref.id();
            if self.run.command == Command::Reconcile
                && goals.get(&id) == Some(&Goal::Serve)
                && self.reconciler.staleness(&id, &request.objects, &records) != Staleness::Current
                && let Some(plan) = self.reconciler.plan_shortcut(&id, &request, &records).await?
            {
                return Ok(plan);
            }
            let caller = if self.run.command == Command::Reconcile {
                Caller::Controller
            } else {
                Caller::Command
            };
            self.reconciler.plan(&request, &records, caller).await
        })?;
        let mut world = self.gateway.world();
        world.note(|| outline(&plan));
        let result = world.read_plan(&plan);
        world.record_result(result);
        Ok(plan)
    }

    pub fn apply(&self, plan: &Plan, permission: Permission) -> Vec<Outcome> {
        self.gateway.world().auditor.permission = permission;
        let is_controller = self.run.command == Command::Reconcile;
        let executor = Executor {
            performer: &self.reconciler,
            cluster: None,
            ledger_writer: &*self.gateway,
            waiting: if is_controller { Waiting::Defer } else { Waiting::Poll },
            stop: CancellationToken::new(),
            observer: &|_, _| {},
            clock: self,
        };
        block_on(executor.run(plan))
    }
}

#[async_trait]
impl Clock for Process {
    fn now(&self) -> i64 {
        self.gateway.world().lag.now
    }

    /// Lets the calls in progress finish before it advances the simulated clock.
    async fn sleep(&self, duration: Duration) {
        let wake = self.now() + duration.as_secs_f64().ceil() as i64;
        yield_times(32).await;
        let left = wake - self.now();
        self.gateway.world().pass(left.max(0));
    }
}

fn options(command: Command) -> Options {
    let named = Options { consent: Consent::Operator, ..Options::default() };
    match command {
        Command::Apply { force, no_tags } => Options { force_conflicts: force, no_tags, ..named },
        Command::ApplySaved(_) => Options { detail: true, ..named },
        Command::ApplyEach | Command::Adopt { .. } | Command::Destroy | Command::Release => named,
        Command::ApplyAll | Command::Reconcile => Options::default(),
    }
}

fn outline(plan: &Plan) -> String {
    let findings = plan.findings().map(|finding| {
        let (severity, code) = (finding.severity, finding.code);
        format!("    {severity} {code}: {}: {}", finding.resource, finding.message)
    });
    let steps = plan.steps.iter().enumerate().map(|(index, step)| {
        let fields = crate::model::join(step.changes.iter().map(|change| &change.field));
        let withheld = step.withheld.as_ref().map(|why| format!(" WITHHELD: {why}"));
        let (owner, verb, after) = (&step.owner, step.verb, &step.after);
        let what = format!("{}: {} [{fields}]", step.resource, step.reason);
        format!(
            "    {index}. {owner}: {verb} {what} after {after:?}{}",
            withheld.unwrap_or_default()
        )
    });
    let lines: Vec<_> = findings.chain(steps).collect();
    if lines.is_empty() { "    an empty plan".to_owned() } else { lines.join("\n") }
}
