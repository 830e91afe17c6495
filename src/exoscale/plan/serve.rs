//! One Service's way to a load balancer that serves it.

use super::{
    Bookings, Case,
    agenda::Order,
    balancer, leave,
    listeners::Listeners,
    locate::{Site, locate},
    pools::{self, Pools},
    seats::{self, Held, Seat, Tie},
    switches, take_over,
};
use crate::{
    model::{
        Change, Code, Edit, Field, Finding, Graph, Key, Kind, Objects, Ownership, Resource,
        Settled, Standing, digest,
        exoscale::{Balancer, Intent, PoolSource, State, instance_ids},
        join,
    },
    plan::{Draft, Verb, Withholding, placeholder, saved::SERVICE_BASIS},
};

pub(super) fn plan(case: Case<'_>, order: &Order<'_>, bookings: &mut Bookings, draft: &mut Draft) {
    let of = Resource::service(case.service);
    if order.intent.restricted {
        let message = "Exoscale's load balancers cannot filter by source, so none is opened for it";
        let remedy = "remove the source ranges, and filter in the nodes' security group instead";
        draft.find(Finding::blocker(Code::SourceRanges, &of, message, remedy));
    }
    if let Err(refusal) = steps(case, order, bookings, draft) {
        // Serving can wait, but a take-over must not go on without its adoption.
        draft.find(if order.adoption.is_some() { refusal.blocking() } else { refusal });
    }
    if order.adoption.is_some() {
        draft.keep_adoption(&draft.section.balancer.clone().unwrap_or(of.clone()));
        take_over::steps(case, order, draft);
    }
    match &case.record.ledger {
        Some(other) if *other != case.records.ledger => {
            draft.transfer_record(other, &case.records.ledger)
        }
        None if !case.record.is_empty()
            && draft.section.balancer.is_some()
            && !draft.is_blocked() =>
        {
            let step = draft.step(Verb::Record, &of, "its record names its ledger");
            step.result(Edit::Ledger(case.records.ledger.clone())).add();
        }
        Some(_) | None => {}
    }
    let adopts = draft.steps().any(|step| step.verb == Verb::Adopt);
    let is_new = case.record.is_empty() || order.adoption.is_some();
    if draft.is_blocked() && adopts && is_new {
        let why = "adoption is all or nothing";
        draft.withhold(|_| Some((why.to_owned(), Withholding::WithDependents)));
    }
    switches::apply(case.config.capabilities, draft);
    settle(case, order, &of, draft);
}

/// What a Service and the nodes come to, for telling later whether either has changed.
pub fn settled(intent: &Intent, objects: &Objects) -> Settled {
    let nodes = (intent.pool == PoolSource::Nodes).then(|| instance_ids(objects));
    Settled { shape: digest(intent), attributes: digest(&nodes) }
}

fn settle(case: Case<'_>, order: &Order<'_>, of: &Resource, draft: &mut Draft) {
    let unfinished = order.adoption.is_some()
        || draft.is_blocked()
        || draft.section.findings.iter().any(|finding| finding.code == Code::Waiting)
        || draft.steps().any(|step| step.withheld.is_some());
    let now = (!unfinished).then(|| settled(&order.intent, &case.request.objects));
    let mut recorded = case.record.settled.clone();
    if recorded.is_some() && (now.is_none() || draft.steps().any(|step| step.is_pending())) {
        draft.begin_with(of, Edit::Settled(None));
        recorded = None;
    }
    if now != recorded {
        draft.end_with(Verb::Record, of, "is applied").result(Edit::Settled(now)).add();
    }
}

fn steps(
    case: Case<'_>,
    order: &Order<'_>,
    bookings: &mut Bookings,
    draft: &mut Draft,
) -> Result<(), Finding> {
    let intent = &order.intent;
    let pools = Pools::resolve(case, &intent.pool)?;
    let (held, seats) = match locate(case, order, &pools, bookings, draft)? {
        Site::New { name } => (None, create(case, intent, &name, &pools, draft)),
        Site::Existing(found) => {
            draft.section.balancer = Some(case.resource(found));
            check_state(case, found)?;
            let held = seats::hold_balancer(case, order, found, bookings)?;
            let seats = intent.listeners.iter().filter_map(|wanted| {
                let seat = seats::seat(case, order, &held, wanted, &pools, bookings);
                seat.map_err(|refusal| draft.find(refusal)).ok()
            });
            let seats: Vec<_> = seats.collect();
            update(case, intent, &held, &seats, &pools, draft);
            (Some(held), seats)
        }
    };
    check_address(intent, held.as_ref().map(|held| held.found), draft);
    if case.request.options.detail {
        detail(case, intent, held.as_ref(), &seats, &pools, draft);
    }
    Ok(())
}

fn create<'a>(
    case: Case<'_>,
    intent: &'a Intent,
    name: &str,
    pools: &Pools,
    draft: &mut Draft,
) -> Vec<Seat<'a>> {
    draft.section.balancer = Some(Resource::new(Kind::LoadBalancer, name));
    let balancer = placeholder(&draft.holder, &Key::balancer()).into();
    let listeners = Listeners { case, intent, pools, balancer };
    let created = balancer::create(case, intent, name, draft);
    if intent.listeners.iter().all(|wanted| listeners.pool_for(wanted, draft).is_err()) {
        let why = "none of its listeners can be created";
        draft.withhold(|_| Some((why.to_owned(), Withholding::WithDependents)));
    }
    draft.gate(created);
    let seats: Vec<_> = intent.listeners.iter().map(|wanted| Seat { wanted, held: None }).collect();
    plan_ports(&listeners, None, &seats, draft);
    seats
}

fn update(
    case: Case<'_>,
    intent: &Intent,
    held: &Held<'_, Balancer>,
    seats: &[Seat<'_>],
    pools: &Pools,
    draft: &mut Draft,
) {
    let (found, of) = (held.found, case.resource(held.found));
    balancer::take_up(case, held, seats, draft);
    balancer::update(case, intent, held, pools, draft);
    let listeners = Listeners { case, intent, pools, balancer: found.id.clone() };
    plan_ports(&listeners, Some(found), seats, draft);

    if held.tie == Tie::Recovered {
        let message = "ownership comes from its labels, which hold no prior values";
        draft.find(Finding::note(Code::Recovered, &of, message));
    }
    let ports = found.listeners.iter().map(|listener| listener.settings.port());
    let others: Vec<_> =
        ports.filter(|port| intent.listeners.iter().all(|l| l.port != *port)).collect();
    if held.tie.is_adoption() && !others.is_empty() {
        let message = format!("lbctl leaves its other listeners alone: {}", join(others));
        draft.find(Finding::note(Code::ForeignMembers, &of, message));
    }
}

/// Listeners that are to be created open before those close that the Service no longer has.
fn plan_ports(
    listeners: &Listeners<'_>,
    on: Option<&Balancer>,
    seats: &[Seat<'_>],
    draft: &mut Draft,
) {
    let Listeners { case, intent, .. } = listeners;
    let created: Vec<_> = seats.iter().filter_map(|seat| listeners.plan(seat, draft)).collect();
    let is_wanted = |key: &Key| intent.listeners.iter().any(|wanted| wanted.port.key() == *key);
    for (key, entry) in case.listener_entries().filter(|(key, _)| !is_wanted(key)) {
        let fate =
            if entry.ownership.is_owned() { leave::Fate::Delete } else { leave::Fate::Restore };
        let leaving =
            leave::Leaving { on, key, entry, fate, why: "the Service no longer has this port" };
        leaving.plan(*case, &created, draft);
    }
}

fn check_state(case: Case<'_>, found: &Balancer) -> Result<(), Finding> {
    let of = case.resource(found);
    match found.state {
        State::Running | State::Creating => Ok(()),
        State::Deleting => {
            let remedy = "run again once it is gone";
            Err(Finding::warning(Code::Waiting, &of, "it is being deleted", remedy))
        }
        State::Error => {
            let remedy = "ask Exoscale's support; or delete it, and lose its address";
            Err(Finding::blocker(Code::Failed, &of, "Exoscale reports it as failed", remedy))
        }
    }
}

fn check_address(intent: &Intent, found: Option<&Balancer>, draft: &mut Draft) {
    let Some(of) = draft.section.balancer.clone() else { return };
    let observed = found.and_then(|found| found.ip.clone());
    if found.is_some() && observed.is_none() {
        let remedy = "run again in a minute to record it";
        draft.find(Finding::warning(Code::Waiting, &of, "it has no address yet", remedy));
    } else if intent.address.is_some() && intent.address != observed {
        let (field, desired) = (Field::setting("address"), intent.address.clone());
        let message = "Exoscale chooses the address, so loadBalancerIP cannot be met";
        let finding = Finding::warning(Code::Address, &of, message, "remove loadBalancerIP");
        draft.find(finding.about(Change { field, last_applied: None, observed, desired }));
    }
}

/// The graph, and what a saved plan rests on.
fn detail(
    case: Case<'_>,
    intent: &Intent,
    held: Option<&Held<'_, Balancer>>,
    seats: &[Seat<'_>],
    pools: &Pools,
    draft: &mut Draft,
) {
    let Some(balancer) = draft.section.balancer.clone() else { return };
    let standing = |ownership: Option<Ownership>| match ownership {
        None => Some(Standing::New),
        Some(Ownership::Shared) => Some(Standing::Shared),
        Some(_) => Some(Standing::Owned),
    };
    let mut graph = Graph::new(Resource::service(case.service));
    for Seat { wanted, held: seated } in seats {
        let found = seated.as_ref().map(|held| held.found);
        let of = found.map_or(Resource::new(Kind::Listener, wanted.port), |found| found.resource());
        let ownership = seated.as_ref().map(|held| held.entry.ownership);
        let listener = graph.need(graph.root(), of, standing(ownership));
        graph.need(listener, balancer.clone(), standing(held.map(|held| held.entry.ownership)));
        let pool = found.map(|found| &found.instance_pool.id).filter(|pool| pools.fits(pool));
        if let Some(pool) = pool.or(pools.for_new.as_ref().ok()) {
            graph.need(listener, pools::resource(case.estate, pool), Some(Standing::Foreign));
        }
    }
    draft.section.graph = Some(graph);
    draft.section.basis.extend([
        (SERVICE_BASIS.to_owned(), digest(&(intent, pools.for_new.as_ref().ok()))),
        (balancer.to_string(), digest(&held.map(|held| held.found))),
    ]);
}
