//! Makes a history from a seed. Each history draws on a few themes only, since faults hide from
//! histories in which everything happens at once.

use fastrand::Rng;

use super::{
    history::{Churn, Command, Edit, Event, ForeignGroup, History, Home, Meddling, Mishap, Run},
    network::{Client, SERVICES, Who},
    workload::{AFFINITY, CERTIFICATES, ON_DELETE, PORTS},
};
use crate::model::OnDelete;

const HOMES: [Home; 9] = [
    Home::Own,
    Home::Own,
    Home::Named("front"),
    Home::Joining("front"),
    Home::Joining("edge"),
    Home::Joining("edge"),
    Home::Joining("gate"),
    Home::Joining("gate"),
    Home::Joining("vault"),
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

#[derive(Clone, Copy, PartialEq, Eq)]
enum Theme {
    Edits,
    Churn,
    Rival,
    Comings,
    Loss,
    /// The ledger is restored, copied, or used in the wrong region.
    Disaster,
    /// Services are mistyped or hostile, and saved plans are overtaken by edits.
    Tenants,
}

struct Generator {
    rng: Rng,
    cast: Vec<Who>,
    homes: [Home; 2],
    themes: Vec<Theme>,
    /// In how many of four runs something goes wrong.
    trouble: u8,
}

pub fn generate(seed: u64) -> History {
    let mut generator = Generator::new(seed);
    let mut events = Vec::new();
    for who in generator.cast.clone() {
        events.push(Event::Create(who, generator.home()));
        for _ in 0..generator.rng.u8(0..3) {
            events.push(Event::Edit(who, generator.edit()));
        }
        if generator.themes.contains(&Theme::Tenants) && generator.rng.bool() {
            events.extend(generator.misuse(who));
        }
        events.push(generator.run(who));
    }
    for _ in 0..generator.rng.u8(1..=5) {
        let who = pick(&mut generator.rng, &generator.cast);
        for _ in 0..generator.rng.u8(1..=2) {
            events.extend(generator.change(who));
        }
        if generator.rng.bool() {
            events.push(Event::Pass { seconds: pick(&mut generator.rng, &[15, 100, 4000]) });
        }
        if generator.rng.u8(0..5) > 0 {
            events.push(generator.run(who));
        }
    }
    History { slow: generator.rng.bool(), events }
}

fn pick<T: Copy>(rng: &mut Rng, from: &[T]) -> T {
    from[rng.usize(..from.len())]
}

impl Generator {
    fn new(seed: u64) -> Self {
        use Theme::{Churn, Comings, Disaster, Edits, Loss, Rival, Tenants};
        let mut rng = Rng::with_seed(seed);
        let clusters = pick(&mut rng, &[1, 1, 2]);
        let mut cast: Vec<_> = (0..pick(&mut rng, &[1, 1, 2, 2, 3]))
            .map(|_| Who { cluster: rng.usize(..clusters), service: rng.usize(..SERVICES.len()) })
            .collect();
        cast.dedup();
        let themes = [
            Edits, Edits, Edits, Edits, Churn, Churn, Rival, Rival, Comings, Comings, Loss,
            Disaster, Disaster, Tenants, Tenants,
        ];
        Self {
            cast,
            homes: [(); 2].map(|()| pick(&mut rng, &HOMES)),
            themes: (0..3).map(|_| pick(&mut rng, &themes)).collect(),
            trouble: rng.u8(0..4),
            rng,
        }
    }

    fn home(&mut self) -> Home {
        pick(&mut self.rng, &self.homes)
    }

    fn change(&mut self, who: Who) -> Vec<Event> {
        vec![match (pick(&mut self.rng, &self.themes), self.rng.u8(0..5)) {
            (Theme::Disaster, _) => return self.disaster(who),
            (Theme::Tenants, _) => return self.misuse(who),
            (Theme::Edits, _) => Event::Edit(who, self.edit()),
            (Theme::Churn, 0) => {
                Event::Nodes(who.cluster, pick(&mut self.rng, &[&[0, 1][..], &[1, 2], &[2], &[0]]))
            }
            (Theme::Churn, _) => Event::Churn(who, self.churn()),
            (Theme::Rival, _) => Event::Rival(who, self.meddling()),
            (Theme::Comings, 0 | 1) => Event::Delete(who),
            (Theme::Comings, 2) => Event::Release(who),
            (Theme::Comings, _) => Event::Create(who, self.home()),
            (Theme::Loss, _) => Event::LoseLedger { cluster: who.cluster, id_too: self.rng.bool() },
        }]
    }

    /// A restored ledger does harm only after a few other things, so those come with it.
    fn disaster(&mut self, who: Who) -> Vec<Event> {
        let (runs_ago, is_format_1) = (self.rng.usize(1..=3), self.rng.bool());
        let restore = Event::RestoreLedger { cluster: who.cluster, runs_ago };
        let retain = Event::Edit(who, Edit::Annotate(ON_DELETE, "retain"));
        match self.rng.u8(0..6) {
            0 => vec![restore],
            1 => vec![Event::Release(who), self.run(who), Event::Delete(who), restore],
            2 => vec![retain, self.run(who), Event::Delete(who), self.run(who), restore],
            3 | 4 => vec![Event::RunInClone { who, is_format_1 }],
            _ => {
                let who = Who { service: self.rng.usize(..SERVICES.len()), ..who };
                vec![Event::RunInOtherRegion { who, is_format_1 }]
            }
        }
    }

    fn misuse(&mut self, who: Who) -> Vec<Event> {
        let edit = |edit| Event::Edit(who, edit);
        let rng = &mut self.rng;
        match rng.u8(0..8) {
            0 => vec![edit(Edit::Annotate(pick(rng, ANNOTATIONS).0, UNREADABLE))],
            1 => vec![
                edit(Edit::Annotate(ON_DELETE, pick(rng, &["RETAIN", UNREADABLE]))),
                Event::Delete(who),
            ],
            2 => vec![edit(pick(
                rng,
                &[Edit::PodPorts(22), Edit::Annotate("healthcheck-port", "10250")],
            ))],
            3 => vec![edit(Edit::Attach(pick(
                rng,
                &[ForeignGroup::OfNodes, ForeignGroup::OfAnotherService],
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
                    Event::Run(Run { who, command, mishap: None, order }),
                ]
            }
        }
    }

    fn edit(&mut self) -> Edit {
        use Client::{Office, Partner};
        let rng = &mut self.rng;
        match rng.u8(0..24) {
            0 => Edit::Home(self.home()),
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

    fn meddling(&mut self) -> Meddling {
        let port = pick(&mut self.rng, &[80, 80, 443]);
        let acts = [
            Meddling::Tag("team"),
            Meddling::Tag("auditor"),
            Meddling::ResetTags,
            Meddling::BalancerAttribute,
            Meddling::GroupAttribute(port),
            Meddling::Protect,
            Meddling::AddEndpointService,
            Meddling::AddListener(443),
            Meddling::AddListener(587),
            Meddling::DeleteListener(port),
            Meddling::Register(port),
            Meddling::Register(port),
            Meddling::DeregisterAll(port),
            Meddling::AddFrontRule,
            Meddling::AddNodeRule,
            Meddling::ResetNodeRules,
            Meddling::HoldGroups,
        ];
        pick(&mut self.rng, &acts)
    }

    fn run(&mut self, who: Who) -> Event {
        let rng = &mut self.rng;
        let command = match rng.u8(0..16) {
            0..=6 => Command::Apply { force: rng.u8(0..6) == 0, no_tags: rng.u8(0..6) == 0 },
            7 | 8 => Command::ApplyAll,
            9 => Command::ApplyEach,
            10..=13 => Command::Reconcile,
            14 => Command::Adopt { owned: None },
            _ => Command::Adopt { owned: Some(pick(rng, OnDelete::ALL)) },
        };
        let mishap = (rng.u8(0..4) < self.trouble).then(|| mishap(rng));
        Event::Run(Run { who, command, mishap, order: rng.u64(..1000) })
    }
}

fn mishap(rng: &mut Rng) -> Mishap {
    // A small change takes three writes, and a new load balancer some thirty.
    let reach = pick(rng, &[6, 16, 36]);
    let (write, read) = (rng.u32(..reach), rng.u32(..reach));
    let mishaps = [
        Mishap::CrashBefore(write),
        Mishap::CrashAfter(write),
        Mishap::CrashAfter(write),
        Mishap::LostReply(write),
        Mishap::LostReply(write),
        Mishap::LostRequest(write),
        Mishap::Throttled(write),
        Mishap::Denied(write),
        Mishap::BrokenRead(read),
        Mishap::ThrottledRead(read),
        Mishap::DeniedRead(read),
        Mishap::StaleReads { crash_after: None },
        Mishap::StaleReads { crash_after: Some(write) },
    ];
    pick(rng, &mishaps)
}
