//! Generates a history from a seed. Each history uses only a few themes, because a history in which
//! everything happens at once tends to hide bugs.

use fastrand::Rng;
use strum::VariantArray;

use super::{
    history::{
        CallFailure, Churn, Command, Edit, Event, ForeignSecurityGroup, History,
        LoadBalancerChoice, OutsideChange, Run,
    },
    network::{Client, SERVICES, ServiceRef},
    workload::{AFFINITY, CERTIFICATES, ON_DELETE, PORTS},
};
use crate::ledger::OnDelete;

const LOAD_BALANCER_CHOICES: [LoadBalancerChoice; 9] = [
    LoadBalancerChoice::Own,
    LoadBalancerChoice::Own,
    LoadBalancerChoice::Named("front"),
    LoadBalancerChoice::Joining("front"),
    LoadBalancerChoice::Joining("edge"),
    LoadBalancerChoice::Joining("edge"),
    LoadBalancerChoice::Joining("gate"),
    LoadBalancerChoice::Joining("gate"),
    LoadBalancerChoice::Joining("vault"),
];

const ANNOTATIONS: &[(&str, &[&str])] = &[
    ("nlb-target-type", &["instance", "instance", "ip"]),
    ("nlb-target-type", &["instance", ""]),
    ("ssl-cert", CERTIFICATES),
    ("backend-protocol", &["ssl", ""]),
    ("proxy-protocol", &["*", ""]),
    ("scheme", &["internal", "internet-facing", ""]),
    ("security-groups", &["sg-left", "sg-right", "sg-left,sg-right", ""]),
    ("disable-nlb-sg", &["true", ""]),
    (
        "subnets",
        &["subnet-public-a,subnet-public-b", "subnet-spare-a,subnet-public-b", "subnet-public-b"],
    ),
    ("additional-resource-tags", &["team=web", "team=shop,tier=gold", ""]),
    ("attributes", &[AFFINITY, ""]),
    (
        "target-group-attributes",
        &["deregistration_delay.timeout_seconds=30", "preserve_client_ip.enabled=true", ""],
    ),
    ("healthcheck-port", &["10254", ""]),
    ("healthcheck-interval", &["20", "often", ""]),
    ("healthcheck-healthy-threshold", &["5", ""]),
    (ON_DELETE, &["retain", "Retain", ""]),
];

/// Almost no annotation can be read with this value.
const UNREADABLE: &str = "?";

/// A category of events that a history can use.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Theme {
    Edits,
    Churn,
    Outside,
    /// Services are created, deleted and released.
    Lifecycle,
    LedgerLoss,
    /// The ledger is restored, copied, or used in the wrong region.
    LedgerMisuse,
    /// Services are mistyped or hostile, and saved plans are overtaken by edits.
    Tenants,
}

struct Generator {
    rng: Rng,
    /// These are the Services that the history involves.
    services: Vec<ServiceRef>,
    load_balancer_choices: [LoadBalancerChoice; 2],
    themes: Vec<Theme>,
    /// This is the number of runs, out of four, that get a call failure on average.
    failures_in_four: u8,
}

/// Returns the history of a seed. The same seed always gives the same history.
pub fn generate(seed: u64) -> History {
    let mut generator = Generator::new(seed);
    let mut events = Vec::new();
    for service_ref in generator.services.clone() {
        events.push(Event::Create(service_ref, generator.load_balancer_choice()));
        for _ in 0..generator.rng.u8(0..3) {
            events.push(Event::Edit(service_ref, generator.edit()));
        }
        if generator.themes.contains(&Theme::Tenants) && generator.rng.bool() {
            events.extend(generator.tenant_misuse(service_ref));
        }
        events.push(generator.run(service_ref));
    }
    for _ in 0..generator.rng.u8(1..=5) {
        let service_ref = pick(&mut generator.rng, &generator.services);
        for _ in 0..generator.rng.u8(1..=2) {
            events.extend(generator.change(service_ref));
        }
        if generator.rng.bool() {
            events.push(Event::Pass { seconds: pick(&mut generator.rng, &[15, 100, 4000]) });
        }
        if generator.rng.u8(0..5) > 0 {
            events.push(generator.run(service_ref));
        }
    }
    History { slow: generator.rng.bool(), events }
}

fn pick<T: Copy>(rng: &mut Rng, from: &[T]) -> T {
    from[rng.usize(..from.len())]
}

impl Generator {
    fn new(seed: u64) -> Self {
        use Theme::{Churn, Edits, LedgerLoss, LedgerMisuse, Lifecycle, Outside, Tenants};
        let mut rng = Rng::with_seed(seed);
        let clusters = pick(&mut rng, &[1, 1, 2]);
        let mut services: Vec<_> = (0..pick(&mut rng, &[1, 1, 2, 2, 3]))
            .map(|_| ServiceRef {
                cluster: rng.usize(..clusters),
                service: rng.usize(..SERVICES.len()),
            })
            .collect();
        services.dedup();
        let themes = [
            Edits,
            Edits,
            Edits,
            Edits,
            Churn,
            Churn,
            Outside,
            Outside,
            Lifecycle,
            Lifecycle,
            LedgerLoss,
            LedgerMisuse,
            LedgerMisuse,
            Tenants,
            Tenants,
        ];
        Self {
            services,
            load_balancer_choices: [(); 2].map(|()| pick(&mut rng, &LOAD_BALANCER_CHOICES)),
            themes: (0..3).map(|_| pick(&mut rng, &themes)).collect(),
            failures_in_four: rng.u8(0..4),
            rng,
        }
    }

    fn load_balancer_choice(&mut self) -> LoadBalancerChoice {
        pick(&mut self.rng, &self.load_balancer_choices)
    }

    fn change(&mut self, service_ref: ServiceRef) -> Vec<Event> {
        vec![match (pick(&mut self.rng, &self.themes), self.rng.u8(0..5)) {
            (Theme::LedgerMisuse, _) => return self.ledger_misuse(service_ref),
            (Theme::Tenants, _) => return self.tenant_misuse(service_ref),
            (Theme::Edits, _) => Event::Edit(service_ref, self.edit()),
            (Theme::Churn, 0) => Event::Nodes(
                service_ref.cluster,
                pick(&mut self.rng, &[&[0, 1][..], &[1, 2], &[2], &[0]]),
            ),
            (Theme::Churn, _) => Event::Churn(service_ref, self.churn()),
            (Theme::Outside, _) => Event::Outside(service_ref, self.outside_change()),
            (Theme::Lifecycle, 0 | 1) => Event::Delete(service_ref),
            (Theme::Lifecycle, 2) => Event::Release(service_ref),
            (Theme::Lifecycle, _) => Event::Create(service_ref, self.load_balancer_choice()),
            (Theme::LedgerLoss, _) => {
                Event::LoseLedger { cluster: service_ref.cluster, id_too: self.rng.bool() }
            }
        }]
    }

    /// Returns events that restore the ledger, copy it or use it in another region. A restored
    /// ledger does harm only after certain other events, so those are returned with it.
    fn ledger_misuse(&mut self, service_ref: ServiceRef) -> Vec<Event> {
        let (runs_ago, is_format_1) = (self.rng.usize(1..=3), self.rng.bool());
        let restore = Event::RestoreLedger { cluster: service_ref.cluster, runs_ago };
        let retain = Event::Edit(service_ref, Edit::Annotate(ON_DELETE, "retain"));
        match self.rng.u8(0..6) {
            0 => vec![restore],
            1 => vec![
                Event::Release(service_ref),
                self.run(service_ref),
                Event::Delete(service_ref),
                restore,
            ],
            2 => vec![
                retain,
                self.run(service_ref),
                Event::Delete(service_ref),
                self.run(service_ref),
                restore,
            ],
            3 | 4 => vec![Event::RunInClone { service_ref, is_format_1 }],
            _ => {
                let service_ref =
                    ServiceRef { service: self.rng.usize(..SERVICES.len()), ..service_ref };
                vec![Event::RunInOtherRegion { service_ref, is_format_1 }]
            }
        }
    }

    fn tenant_misuse(&mut self, service_ref: ServiceRef) -> Vec<Event> {
        let edit = |edit| Event::Edit(service_ref, edit);
        let rng = &mut self.rng;
        match rng.u8(0..8) {
            0 => vec![edit(Edit::Annotate(pick(rng, ANNOTATIONS).0, UNREADABLE))],
            1 => vec![
                edit(Edit::Annotate(ON_DELETE, pick(rng, &["RETAIN", UNREADABLE]))),
                Event::Delete(service_ref),
            ],
            2 => vec![edit(pick(
                rng,
                &[Edit::PodPorts(22), Edit::Annotate("healthcheck-port", "10250")],
            ))],
            3 => vec![edit(Edit::Attach(pick(
                rng,
                &[ForeignSecurityGroup::OfNodes, ForeignSecurityGroup::OfAnotherService],
            )))],
            _ => {
                // A new port gives the saved plan something to create.
                let ((port, transport), order) = (pick(rng, &PORTS), rng.u64(..1000));
                let subtle = [
                    Edit::Annotate("additional-resource-tags", "team=late"),
                    Edit::Annotate("healthcheck-healthy-threshold", "9"),
                    self.edit(),
                ];
                let command = Command::ApplySaved(pick(&mut self.rng, &subtle));
                vec![
                    edit(Edit::Port(port, transport)),
                    Event::Run(Run { service_ref, command, call_failure: None, order }),
                ]
            }
        }
    }

    fn edit(&mut self) -> Edit {
        use Client::{Office, Partner};
        let rng = &mut self.rng;
        match rng.u8(0..24) {
            0 => Edit::LoadBalancerChoice(self.load_balancer_choice()),
            1..=5 => {
                let (port, transport) = pick(rng, &PORTS);
                Edit::Port(port, transport)
            }
            6 => Edit::PodPorts(pick(rng, &[8080, 9090, 9090])),
            7 => Edit::NewNodePorts,
            8 => Edit::LocalTraffic(rng.u8(0..3) > 0),
            9..=11 => {
                Edit::Sources(pick(rng, &[&[][..], &[Office], &[Partner], &[Office, Partner]]))
            }
            _ => {
                let (name, values) = pick(rng, ANNOTATIONS);
                Edit::Annotate(name, pick(rng, values))
            }
        }
    }

    fn churn(&mut self) -> Churn {
        use Churn::{AddPod, EndpointsKnown, Flip, NodePortsAnswer, Roll, StopPod};
        let on = self.rng.u8(0..3) == 0;
        pick(
            &mut self.rng,
            &[AddPod, StopPod, Roll, Flip, Flip, EndpointsKnown(on), NodePortsAnswer(on)],
        )
    }

    fn outside_change(&mut self) -> OutsideChange {
        let port = pick(&mut self.rng, &[80, 80, 443]);
        let changes = [
            OutsideChange::Tag("team"),
            OutsideChange::Tag("auditor"),
            OutsideChange::ResetTags,
            OutsideChange::LoadBalancerAttribute,
            OutsideChange::TargetGroupAttribute(port),
            OutsideChange::Protect,
            OutsideChange::AddEndpointService,
            OutsideChange::AddListener(443),
            OutsideChange::AddListener(587),
            OutsideChange::DeleteListener(port),
            OutsideChange::Register(port),
            OutsideChange::Register(port),
            OutsideChange::DeregisterAll(port),
            OutsideChange::AddFrontRule,
            OutsideChange::AddNodeRule,
            OutsideChange::ResetNodeRules,
            OutsideChange::ReferToSecurityGroups,
        ];
        pick(&mut self.rng, &changes)
    }

    fn run(&mut self, service_ref: ServiceRef) -> Event {
        let rng = &mut self.rng;
        let command = match rng.u8(0..16) {
            0..=6 => Command::Apply { force: rng.u8(0..6) == 0, no_tags: rng.u8(0..6) == 0 },
            7 | 8 => Command::ApplyAll,
            9 => Command::ApplyEach,
            10..=13 => Command::Reconcile,
            14 => Command::Adopt { owned: None },
            _ => Command::Adopt { owned: Some(pick(rng, OnDelete::VARIANTS)) },
        };
        let call_failure = (rng.u8(0..4) < self.failures_in_four).then(|| call_failure(rng));
        Event::Run(Run { service_ref, command, call_failure, order: rng.u64(..1000) })
    }
}

fn call_failure(rng: &mut Rng) -> CallFailure {
    // A small change takes three writes, and a new load balancer takes about thirty.
    let call_limit = pick(rng, &[6, 16, 36]);
    let (write, read) = (rng.u32(..call_limit), rng.u32(..call_limit));
    let call_failures = [
        CallFailure::CrashBefore(write),
        CallFailure::CrashAfter(write),
        CallFailure::CrashAfter(write),
        CallFailure::LostReply(write),
        CallFailure::LostReply(write),
        CallFailure::LostRequest(write),
        CallFailure::Throttled(write),
        CallFailure::Denied(write),
        CallFailure::BrokenRead(read),
        CallFailure::ThrottledRead(read),
        CallFailure::DeniedRead(read),
        CallFailure::StaleReads { crash_after: None },
        CallFailure::StaleReads { crash_after: Some(write) },
    ];
    pick(rng, &call_failures)
}
