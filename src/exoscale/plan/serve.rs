//! One Service's way to a load balancer that serves it.

use super::{
    Context, Reservations,
    agenda::Order,
    leave,
    listeners::Listeners,
    load_balancer,
    locate::{Site, locate},
    pools,
    pools::Pools,
    seats,
    seats::{Held, Origin, Seat},
    switches, take_over,
};
use crate::{
    engine::{Draft, Graph, Standing, Verb, Withholding, placeholder, saved::SERVICE_BASIS},
    exoscale::model::{LoadBalancer, PoolSource, Spec, State, instance_ids},
    k8s::Objects,
    ledger::{AppliedDigest, Edit, Ownership},
    model::{Change, Code, Field, Finding, Key, Kind, Resource, digest, join},
};

pub(super) fn plan(
    context: Context<'_>,
    order: &Order<'_>,
    reservations: &mut Reservations,
    draft: &mut Draft,
) {
    let of = Resource::service(context.service);
    if order.spec.restricted {
        let message = "Exoscale's load balancers cannot filter by source, so none is opened for it";
        let remedy = "remove the source ranges, and filter in the nodes' security group instead";
        draft.find(Finding::blocker(Code::SourceRanges, &of, message, remedy));
    }
    if let Err(refusal) = steps(context, order, reservations, draft) {
        // Serving can wait, but a take-over must not go on without its adoption.
        draft.find(if order.adoption.is_some() { refusal.blocking() } else { refusal });
    }
    if order.adoption.is_some() {
        draft.keep_adoption(&draft.section.load_balancer.clone().unwrap_or(of.clone()));
        take_over::steps(context, order, draft);
    }
    match &context.record.ledger {
        Some(other) if *other != context.records.ledger => {
            draft.transfer_record(other, &context.records.ledger)
        }
        None if !context.record.is_empty()
            && draft.section.load_balancer.is_some()
            && !draft.is_blocked() =>
        {
            let step = draft.step(Verb::Record, &of, "its record names its ledger");
            step.result(Edit::Ledger(context.records.ledger.clone())).add();
        }
        Some(_) | None => {}
    }
    let adopts = draft.steps().any(|step| step.verb == Verb::Adopt);
    let is_new = context.record.is_empty() || order.adoption.is_some();
    if draft.is_blocked() && adopts && is_new {
        let why = "adoption is all or nothing";
        draft.withhold(|_| Some((why.to_owned(), Withholding::WithDependents)));
    }
    switches::apply(context.config.capabilities, draft);
    settle(context, order, &of, draft);
}

/// What a Service and the nodes come to, for telling later whether either has changed.
pub fn applied(spec: &Spec, objects: &Objects) -> AppliedDigest {
    let nodes = (spec.pool == PoolSource::Nodes).then(|| instance_ids(objects));
    AppliedDigest { shape: digest(spec), attributes: digest(&nodes) }
}

fn settle(context: Context<'_>, order: &Order<'_>, of: &Resource, draft: &mut Draft) {
    let unfinished = order.adoption.is_some()
        || draft.is_blocked()
        || draft.section.findings.iter().any(|finding| finding.code == Code::Waiting)
        || draft.steps().any(|step| step.withheld.is_some());
    let now = (!unfinished).then(|| applied(&order.spec, &context.request.objects));
    let mut recorded = context.record.applied.clone();
    if recorded.is_some() && (now.is_none() || draft.steps().any(|step| step.is_pending())) {
        draft.begin_with(of, Edit::Applied(None));
        recorded = None;
    }
    if now != recorded {
        draft.end_with(Verb::Record, of, "is applied").result(Edit::Applied(now)).add();
    }
}

fn steps(
    context: Context<'_>,
    order: &Order<'_>,
    reservations: &mut Reservations,
    draft: &mut Draft,
) -> Result<(), Finding> {
    let spec = &order.spec;
    let pools = Pools::resolve(context, &spec.pool)?;
    let (held, seats) = match locate(context, order, &pools, reservations, draft)? {
        Site::New { name } => (None, create(context, spec, &name, &pools, draft)),
        Site::Existing(found) => {
            draft.section.load_balancer = Some(context.resource(found));
            check_state(context, found)?;
            let held = seats::hold_load_balancer(context, order, found, reservations)?;
            let seats = spec.listeners.iter().filter_map(|wanted| {
                let seat = seats::seat(context, order, &held, wanted, &pools, reservations);
                seat.map_err(|refusal| draft.find(refusal)).ok()
            });
            let seats: Vec<_> = seats.collect();
            update(context, spec, &held, &seats, &pools, draft);
            (Some(held), seats)
        }
    };
    check_address(spec, held.as_ref().map(|held| held.found), draft);
    if context.request.options.detail {
        detail(context, spec, held.as_ref(), &seats, &pools, draft);
    }
    Ok(())
}

fn create<'a>(
    context: Context<'_>,
    spec: &'a Spec,
    name: &str,
    pools: &Pools,
    draft: &mut Draft,
) -> Vec<Seat<'a>> {
    draft.section.load_balancer = Some(Resource::new(Kind::LoadBalancer, name));
    let load_balancer = placeholder(&draft.owner, &Key::load_balancer()).into();
    let listeners = Listeners { context, spec, pools, load_balancer };
    let created = load_balancer::create(context, spec, name, draft);
    if spec.listeners.iter().all(|wanted| listeners.pool_for(wanted, draft).is_err()) {
        let why = "none of its listeners can be created";
        draft.withhold(|_| Some((why.to_owned(), Withholding::WithDependents)));
    }
    draft.gate(created);
    let seats: Vec<_> = spec.listeners.iter().map(|wanted| Seat { wanted, held: None }).collect();
    plan_ports(&listeners, None, &seats, draft);
    seats
}

fn update(
    context: Context<'_>,
    spec: &Spec,
    held: &Held<'_, LoadBalancer>,
    seats: &[Seat<'_>],
    pools: &Pools,
    draft: &mut Draft,
) {
    let (found, of) = (held.found, context.resource(held.found));
    load_balancer::take_up(context, held, seats, draft);
    load_balancer::update(context, spec, held, pools, draft);
    let listeners = Listeners { context, spec, pools, load_balancer: found.id.clone() };
    plan_ports(&listeners, Some(found), seats, draft);

    if held.origin == Origin::Recovered {
        let message = "ownership comes from its labels, which hold no prior values";
        draft.find(Finding::note(Code::Recovered, &of, message));
    }
    let ports = found.listeners.iter().map(|listener| listener.settings.port());
    let others: Vec<_> =
        ports.filter(|port| spec.listeners.iter().all(|l| l.port != *port)).collect();
    if held.origin.is_adoption() && !others.is_empty() {
        let message = format!("lbctl leaves its other listeners alone: {}", join(others));
        draft.find(Finding::note(Code::ForeignMembers, &of, message));
    }
}

/// Listeners that are to be created open before those close that the Service no longer has.
fn plan_ports(
    listeners: &Listeners<'_>,
    on: Option<&LoadBalancer>,
    seats: &[Seat<'_>],
    draft: &mut Draft,
) {
    let Listeners { context, spec, .. } = listeners;
    let created: Vec<_> = seats.iter().filter_map(|seat| listeners.plan(seat, draft)).collect();
    let is_wanted = |key: &Key| spec.listeners.iter().any(|wanted| wanted.port.key() == *key);
    for (key, entry) in context.listener_entries().filter(|(key, _)| !is_wanted(key)) {
        let fate =
            if entry.ownership.is_owned() { leave::Fate::Delete } else { leave::Fate::Restore };
        let leaving =
            leave::Leaving { on, key, entry, fate, why: "the Service no longer has this port" };
        leaving.plan(*context, &created, draft);
    }
}

fn check_state(context: Context<'_>, found: &LoadBalancer) -> Result<(), Finding> {
    let of = context.resource(found);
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

fn check_address(spec: &Spec, found: Option<&LoadBalancer>, draft: &mut Draft) {
    let Some(of) = draft.section.load_balancer.clone() else { return };
    let observed = found.and_then(|found| found.ip.clone());
    if found.is_some() && observed.is_none() {
        let remedy = "run again in a minute to record it";
        draft.find(Finding::warning(Code::Waiting, &of, "it has no address yet", remedy));
    } else if spec.address.is_some() && spec.address != observed {
        let (field, desired) = (Field::setting("address"), spec.address.clone());
        let message = "Exoscale chooses the address, so loadBalancerIP cannot be met";
        let finding = Finding::warning(Code::Address, &of, message, "remove loadBalancerIP");
        draft.find(finding.about(Change { field, last_applied: None, observed, desired }));
    }
}

/// The graph, and what a saved plan rests on.
fn detail(
    context: Context<'_>,
    spec: &Spec,
    held: Option<&Held<'_, LoadBalancer>>,
    seats: &[Seat<'_>],
    pools: &Pools,
    draft: &mut Draft,
) {
    let Some(load_balancer) = draft.section.load_balancer.clone() else { return };
    let standing = |ownership: Option<Ownership>| match ownership {
        None => Some(Standing::New),
        Some(Ownership::Shared) => Some(Standing::Shared),
        Some(_) => Some(Standing::Owned),
    };
    let mut graph = Graph::new(Resource::service(context.service));
    for Seat { wanted, held: seated } in seats {
        let found = seated.as_ref().map(|held| held.found);
        let of = found.map_or(Resource::new(Kind::Listener, wanted.port), |found| found.resource());
        let ownership = seated.as_ref().map(|held| held.entry.ownership);
        let listener = graph.need(graph.root(), of, standing(ownership));
        graph.need(
            listener,
            load_balancer.clone(),
            standing(held.map(|held| held.entry.ownership)),
        );
        let pool = found.map(|found| &found.instance_pool.id).filter(|pool| pools.fits(pool));
        if let Some(pool) = pool.or(pools.for_new.as_ref().ok()) {
            graph.need(listener, pools::resource(context.inventory, pool), Some(Standing::Foreign));
        }
    }
    draft.section.graph = Some(graph);
    draft.section.basis.extend([
        (SERVICE_BASIS.to_owned(), digest(&(spec, pools.for_new.as_ref().ok()))),
        (load_balancer.to_string(), digest(&held.map(|held| held.found))),
    ]);
}
