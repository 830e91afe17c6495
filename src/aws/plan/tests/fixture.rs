//! Plans for the Service shop/web in an account that lives in memory, and applies with the real executor.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use async_trait::async_trait;
use futures::executor::block_on;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::{
    aws::{
        AwsProvider, Reader,
        api::{Inventory, Snapshot},
        model::Plan,
    },
    config::{CLASS, Config},
    engine::{
        Adoption, Consent, Goal, Impact, Options, PlanInputs, Request,
        apply::{Executor, Outcome, StoppedClock, Waiting},
    },
    k8s::manifest,
    ledger::{Edit, LedgerWriteError, LedgerWriter, Records},
    model::{Code, Kind, Makers, Owner, ServiceId},
};

/// This is someone else's load balancer `edge`. Its listener on 80 forwards to the target group `web`.
pub const EDGE: &str = include_str!("../../../../tests/cli/harness/edge.toml");
const NETWORK: &str = include_str!("../../../../tests/cli/harness/network.toml");

pub struct Fixture {
    pub account: Arc<Snapshot>,
    pub records: Mutex<Records>,
    pub config: Config,
    pub options: Options,
    annotations: BTreeMap<String, String>,
    pub ports: Vec<u16>,
    /// Each port forwards to the pods' port that is this much higher.
    pub port_offset: u16,
    /// This is the time in Unix seconds.
    pub now: i64,
    /// The nodes have the addresses .21 to .24 of 10.0.11.0/24 and 10.0.12.0/24 for pods.
    pub pods: Vec<&'static str>,
    pub source_ranges: Vec<&'static str>,
}

impl Fixture {
    /// The account has a VPC with two nodes, and the resources in `more`.
    pub fn new(more: &str) -> Self {
        let inventory =
            Inventory::parse(&format!("{NETWORK}\n{more}"), Path::new("account")).unwrap();
        let mut fixture = Self {
            account: Arc::new(Snapshot::new(inventory)),
            records: Mutex::new(Records::empty("ledger".into())),
            config: Config { cluster: "prod".into(), ..Config::default() },
            options: Options { consent: Consent::Operator, ..Options::default() },
            annotations: BTreeMap::new(),
            ports: vec![80],
            port_offset: 8000,
            now: 3600,
            pods: vec!["10.0.11.21"],
            source_ranges: Vec::new(),
        };
        fixture.annotate("nlb-target-type", "ip");
        fixture
    }

    /// lbctl has created a load balancer for the Service.
    pub fn serving() -> Self {
        let fixture = Self::new("");
        fixture.converge();
        fixture
    }

    /// The Service shares `edge`, and has adopted its listener on 80.
    pub fn on_edge() -> Self {
        let fixture = Self::new(EDGE);
        fixture.apply(adopt_edge());
        fixture.converge();
        fixture
    }

    /// A key without a domain is one of the `aws-load-balancer-` annotations.
    pub fn annotate(&mut self, key: &str, value: &str) {
        let prefix =
            if key.contains('/') { "" } else { "service.beta.kubernetes.io/aws-load-balancer-" };
        self.annotations.insert(format!("{prefix}{key}"), value.to_owned());
    }

    pub fn remove_annotation(&mut self, key: &str) {
        self.annotations.remove(key);
    }

    /// Returns the same Service in another cluster, which shares the account and the nodes.
    pub fn in_cluster(&self, name: &str, pod: &'static str) -> Self {
        let mut other = Self { account: self.account.clone(), pods: vec![pod], ..Self::new("") };
        other.records = Mutex::new(Records::empty(name.into()));
        other.config.cluster = name.into();
        other
    }

    /// Returns the name of the load balancer, and the weights of its listener on 80 by target group.
    pub fn forward(&self) -> (String, BTreeMap<String, u16>) {
        let (name, mut load_balancer) =
            self.account.inventory().load_balancers.pop_first().unwrap();
        (name, load_balancer.listeners.remove(&80).unwrap().forward)
    }

    fn manifests(&self) -> String {
        let ports =
            |port: &dyn Fn(u16) -> Value| Vec::from_iter(self.ports.iter().copied().map(port));
        let service = json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"namespace": "shop", "name": "web", "annotations": self.annotations},
            "spec": {
                "type": "LoadBalancer",
                "loadBalancerClass": CLASS,
                "loadBalancerSourceRanges": self.source_ranges,
                "ports": ports(&|port| json!({"name": format!("p{port}"), "port": port, "targetPort": self.port_offset + port})),
            },
        });
        let endpoints =
            self.pods.iter().map(|pod| json!({"addresses": [pod], "conditions": {"ready": true}}));
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"namespace": "shop", "name": "web-1", "labels": {"kubernetes.io/service-name": "web"}},
            "addressType": "IPv4",
            "ports": ports(&|port| json!({"name": format!("p{port}"), "port": self.port_offset + port})),
            "endpoints": Vec::from_iter(endpoints),
        });
        let node = |zone| {
            json!({
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {"name": format!("node-{zone}")},
                "spec": {"providerID": format!("aws:///eu-west-1{zone}/i-0{zone}")},
            })
        };
        format!("{service}\n---\n{slice}\n---\n{}\n---\n{}\n", node("a"), node("b"))
    }

    pub fn plan(&self, goal: Goal) -> Plan {
        self.plan_for("web", goal)
    }

    pub fn plan_for(&self, service: &str, goal: Goal) -> Plan {
        let request = Request {
            goals: [(ServiceId::new("shop", service), goal)].into(),
            objects: manifest::parse(&self.manifests()).unwrap(),
            options: self.options,
            makers: Makers::new(),
            now: self.now,
        };
        let records = self.records.lock().clone();
        let provider = AwsProvider::new(self.account.clone());
        block_on(Reader::new(&provider).plan(PlanInputs {
            config: &self.config,
            request: &request,
            records: &records,
        }))
        .unwrap()
    }

    /// Every step that is not withheld must succeed.
    pub fn apply(&self, goal: Goal) -> Plan {
        let plan = self.plan(goal);
        // Every create is sent at the time 0, so the next plan takes it that AWS has long shown it.
        for (step, outcome) in plan.steps.iter().zip(self.execute(&plan, Waiting::Poll, 0)) {
            assert!(step.withheld.is_some() || outcome == Outcome::Done, "{step:?}: {outcome:?}");
        }
        plan
    }

    /// Does what a controller that has just started does at this time. Returns the steps that it did.
    pub fn reconcile_at(&mut self, now: i64) -> Vec<String> {
        self.now = now;
        let mut plan = self.plan(Goal::Serve);
        let mut outcomes = self.execute(&plan, Waiting::Defer, now).into_iter();
        plan.steps.retain(|step| outcomes.next() == Some(Outcome::Done) && step.write().is_some());
        changes(&plan)
    }

    fn execute(&self, plan: &Plan, waiting: Waiting, now: i64) -> Vec<Outcome> {
        let executor = Executor {
            performer: &AwsProvider::new(self.account.clone()),
            cluster: None,
            ledger_writer: self,
            waiting,
            stop: CancellationToken::new(),
            observer: &|_, _| (),
            clock: &StoppedClock(now),
        };
        block_on(executor.run(plan))
    }

    /// Serves the Service, and checks that nothing is blocked and that no change is left.
    pub fn converge(&self) -> Plan {
        let plan = self.apply(Goal::Serve);
        assert_eq!(blockers(&plan), []);
        assert_eq!(changes(&self.plan(Goal::Serve)), [""; 0]);
        plan
    }

    /// Returns the impact of each planned step that only registers or deregisters targets.
    pub fn impacts_on_targets(&self, goal: Goal) -> Vec<Impact> {
        let steps = self.plan(goal).steps.into_iter();
        steps.filter(|step| step.only_syncs_targets()).map(|step| step.impact).collect()
    }

    /// Changes the account as another tool would.
    pub fn change_account(&mut self, change: impl FnOnce(&mut Inventory)) {
        let mut inventory = self.account.inventory();
        change(&mut inventory);
        self.account = Arc::new(Snapshot::new(inventory));
    }

    /// Returns the targets of every target group.
    pub fn targets(&self) -> Vec<String> {
        let target_groups = self.account.inventory().target_groups.into_values();
        target_groups
            .flat_map(|target_group| target_group.targets)
            .map(|target| target.to_string())
            .collect()
    }

    /// Returns the inbound rules of each security group whose name starts with `prefix`.
    pub fn rules(&self, prefix: &str) -> Vec<String> {
        let security_groups = self.account.inventory().security_groups.into_values();
        let matching =
            security_groups.filter(|security_group| security_group.name.starts_with(prefix));
        matching
            .flat_map(|security_group| security_group.ingress.into_keys())
            .map(|rule| rule.to_string())
            .collect()
    }
}

#[async_trait]
impl LedgerWriter for Fixture {
    async fn record(&self, owner: &Owner, edits: Vec<Edit>) -> Result<Vec<Edit>, LedgerWriteError> {
        let mut records = self.records.lock();
        let (record, undo) = records.edited(owner, edits);
        records.put(owner.clone(), record);
        Ok(undo)
    }

    fn check_lock(&self) -> Result<(), LedgerWriteError> {
        Ok(())
    }
}

pub fn adopt_edge() -> Goal {
    Goal::Adopt(Adoption { load_balancer: Some("edge".into()), ..Adoption::default() })
}

pub fn blockers(plan: &Plan) -> Vec<Code> {
    plan.findings().filter(|finding| finding.blocks()).map(|finding| finding.code).collect()
}

/// Returns what an apply would do, in order, such as `create listener`.
pub fn changes(plan: &Plan) -> Vec<String> {
    let pending = plan.steps.iter().filter(|step| step.is_pending());
    pending.map(|step| format!("{} {}", step.verb, step.resource.kind.noun())).collect()
}

/// Returns whether a step of the kind `later` cannot start before one of the kind `earlier` is done.
/// Each kind is a resource's kind with a part of the step's verb and reason.
pub fn waits_for(plan: &Plan, later: (Kind, &str), earlier: (Kind, &str)) -> bool {
    let is = |place: usize, (kind, words): (Kind, &str)| {
        let step = &plan.steps[place];
        step.resource.kind == kind && format!("{} {}", step.verb, step.reason).contains(words)
    };
    let first = (0..plan.steps.len()).find(|place| is(*place, later)).unwrap();
    let mut pending = plan.steps[first].after.clone();
    while let Some(place) = pending.pop() {
        if is(place, earlier) {
            return true;
        }
        pending.extend(&plan.steps[place].after);
    }
    false
}
