//! How far lbctl may go with an existing load balancer, and with each listener on a Service's ports.

use super::{
    Context, Reservations, Unique, agenda::Order, evidence, listeners::pool_field,
    load_balancer_id, pools::Pools,
};
use crate::{
    exoscale::{
        model::{Listener, ListenerSpec, LoadBalancer, Setting, Spec, State, labels},
        spec::EXTERNAL,
    },
    ledger::{Claim, Entry, OnDelete, Ownership},
    model::{Change, Code, Field, FieldKind, Finding, Key, Kind, Resource, tags, tags::OwnerTags},
};

/// An existing resource, and the entry that the ledger has for it once the plan has begun.
pub struct Held<'a, T> {
    pub found: &'a T,
    pub entry: Entry,
    pub origin: Origin,
}

/// How an entry comes about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Recorded,
    /// A create landed, and its reply was lost.
    Landed,
    /// From lbctl's labels.
    Recovered,
    Adopted,
}

impl Origin {
    pub fn is_adoption(self) -> bool {
        matches!(self, Self::Recovered | Self::Adopted)
    }
}

/// One of the Service's ports, and the listener that is on it.
pub struct Seat<'a> {
    pub wanted: &'a ListenerSpec,
    pub held: Option<Held<'a, Listener>>,
}

pub fn hold_load_balancer<'a>(
    context: Context<'_>,
    order: &Order<'_>,
    found: &'a LoadBalancer,
    reservations: &mut Reservations,
) -> Result<Held<'a, LoadBalancer>, Finding> {
    let rival = context.rival(found).filter(|_| !is_being_relabelled(context, found));
    let labelled = OwnerTags::from_tags(&found.tags());
    let names_us = labelled.is_some_and(|mark| context.is_named_by(&mark));
    if let Some(rival) = rival.as_ref().filter(|_| names_us && order.adoption.is_none()) {
        return Err(other_ledger(context, found, rival));
    }
    let fresh = |ownership| Entry::new(&found.name, Some(&found.id), ownership);
    let (mut entry, mut origin) = match context.record.load_balancer() {
        Some(entry) if load_balancer_id(context.record) == Some(&found.id) && rival.is_none() => {
            (entry.clone(), Origin::Recorded)
        }
        Some(entry) if entry.id.is_none() && names_us && rival.is_none() => {
            (landed(entry, &found.id), Origin::Landed)
        }
        _ if names_us => (fresh(labelled_ownership(found)), Origin::Recovered),
        Some(entry) if load_balancer_id(context.record) == Some(&found.id) => {
            (entry.clone(), Origin::Recorded)
        }
        _ => (fresh(Ownership::Shared), check_consent(context, found).map(|()| Origin::Adopted)?),
    };
    entry.ownership = evidence::confirmed_ownership(context, entry.ownership, found);
    let owned = order.adoption.and_then(|adoption| adoption.owned).map(Ownership::Adopted);
    if let Some(owned) = owned.filter(|to| !entry.ownership.is_created() && entry.ownership != *to)
    {
        (entry.ownership, origin) =
            (owned, if names_us { Origin::Recovered } else { Origin::Adopted });
    }
    if order.spec.external && owned.is_none() {
        entry.ownership = Ownership::Shared;
    }
    entry.ownership = with_on_delete(entry.ownership, &order.spec);
    if entry.ownership.is_owned() {
        let rival = rival.filter(|_| !names_us);
        check_ownable(context, &order.spec, found, rival, reservations)?;
    }
    if origin.is_adoption() && (names_us || entry.ownership.is_owned()) {
        claim_ownership_labels(&mut entry, found);
    }
    entry.zone = Some(context.inventory.zone.clone());
    Ok(Held { found, entry, origin })
}

/// Returns whether a transfer has recorded the other ledger's label as its own to rewrite.
fn is_being_relabelled(context: Context<'_>, found: &LoadBalancer) -> bool {
    let key = labels::key(tags::LEDGER);
    let entry =
        context.record.load_balancer().filter(|entry| entry.id.as_deref() == Some(&found.id));
    let claim = entry.and_then(|entry| entry.claims.get(&Field::new(FieldKind::Tag, &key)));
    let names_service =
        OwnerTags::from_tags(&found.tags()).is_some_and(|mark| context.is_named_by(&mark));
    names_service
        && context.record.ledger.as_ref() == Some(&context.records.ledger)
        && claim.is_some_and(|claim| found.labels.get(&key) == Some(&claim.value))
}

fn landed(pending: &Entry, id: &str) -> Entry {
    Entry { id: Some(id.to_owned()), ..pending.clone() }
}

fn labelled_ownership(load_balancer: &LoadBalancer) -> Ownership {
    match load_balancer.tags().get(tags::ADOPTED) {
        Some(on_delete) => Ownership::Adopted(on_delete.parse().unwrap_or(OnDelete::Retain)),
        None => Ownership::Created(OnDelete::Delete),
    }
}

/// A Service can keep what was adopted to be deleted, but not the reverse.
pub fn with_on_delete(ownership: Ownership, spec: &Spec) -> Ownership {
    match (ownership, spec.on_delete) {
        (Ownership::Created(_), stated) => Ownership::Created(stated.unwrap_or(OnDelete::Delete)),
        (Ownership::Adopted(_), Some(OnDelete::Retain)) => Ownership::Adopted(OnDelete::Retain),
        _ => ownership,
    }
}

/// Makes the labels of an earlier owner lbctl's to rewrite or remove.
fn claim_ownership_labels(entry: &mut Entry, load_balancer: &LoadBalancer) {
    for key in tags::OWNERSHIP.into_iter().chain([tags::ON_DELETE]).map(labels::key) {
        let claim = load_balancer.labels.get(&key).map(|value| Claim::new(value, None));
        entry.claims.extend(claim.map(|claim| (Field::new(FieldKind::Tag, key), claim)));
    }
}

fn other_ledger(context: Context<'_>, found: &LoadBalancer, rival: &OwnerTags) -> Finding {
    let field = Field::new(FieldKind::Tag, labels::key(tags::LEDGER));
    let remedy = format!(
        "if this is another cluster, give it a name of its own with --cluster; otherwise use that \
         ledger, or transfer it: {}",
        context.adopt_command(found, "")
    );
    let message = "it is labelled for this cluster and Service, but by another ledger";
    Finding::blocker(Code::OtherLedger, &context.resource(found), message, remedy)
        .about(Change::between(field, &rival.ledger, &context.records.ledger))
}

fn check_consent(context: Context<'_>, found: &LoadBalancer) -> Result<(), Finding> {
    let (cluster, service) = (&context.config.cluster, context.service);
    let by_label = found.tags().remove(tags::ALLOW).unwrap_or_default();
    let by_config =
        [&*found.id, &found.name].into_iter().filter_map(|k| context.config.allow.get(k));
    let by_config = by_config.flatten().map(|allowance| format!("{cluster}/{allowance}"));
    let mut allowances = by_label.split_whitespace().map(str::to_owned).chain(by_config);
    if context.has_operator() || allowances.any(|one| tags::allows(&one, cluster, service)) {
        return Ok(());
    }
    let remedy = format!(
        "list the Service under [allow] in lbctl.toml, or run {}",
        context.adopt_command(found, "")
    );
    let message = format!("nothing allows {service} to use it");
    Err(Finding::blocker(Code::NoConsent, &context.resource(found), message, remedy))
}

fn check_ownable(
    context: Context<'_>,
    spec: &Spec,
    found: &LoadBalancer,
    rival: Option<OwnerTags>,
    reservations: &mut Reservations,
) -> Result<(), Finding> {
    let of = context.resource(found);
    if spec.external {
        let message = format!("{EXTERNAL} says that it is someone else's");
        let remedy = "adopt it without --owned, or remove the annotation";
        return Err(Finding::blocker(Code::Conflict, &of, message, remedy));
    }
    let owner = match rival.filter(|_| !found.tags().contains_key(tags::ORPHANED)) {
        Some(mark) => Err(format!("{} in {}", mark.owner, mark.cluster)),
        None => (reservations.reserve(Unique::Ownership(found.id.to_string()), context.service))
            .map_err(|other| other.to_string()),
    };
    owner.map_err(|owner| {
        let remedy = "run `lbctl release` for one of the two, or share it: adopt without --owned";
        Finding::blocker(Code::InUse, &of, format!("{owner} owns it"), remedy)
    })
}

/// The listener that an entry stands for: by its id or, before it has one, by its port and name.
pub fn listener_of<'a>(
    load_balancer: &'a LoadBalancer,
    key: &Key,
    entry: &Entry,
) -> Option<&'a Listener> {
    let mut all = load_balancer.listeners.iter().filter(|one| one.state != State::Deleting);
    all.find(|one| match &entry.id {
        Some(id) => *one.id == **id,
        None => one.settings.port().key() == *key && one.settings.name == entry.name,
    })
}

pub fn seat<'a>(
    context: Context<'_>,
    order: &Order<'_>,
    on: &Held<'a, LoadBalancer>,
    wanted: &'a ListenerSpec,
    pools: &Pools,
    reservations: &mut Reservations,
) -> Result<Seat<'a>, Finding> {
    let key = wanted.port.key();
    let port = Unique::Port(on.found.id.to_string(), key.clone());
    if let Err(by) = reservations.reserve(port, context.service) {
        let of = Resource::new(Kind::Listener, wanted.port);
        let message = format!("{by} has this port of {}", on.found.name);
        let remedy = format!("use another port, or take this one out of {by} first");
        return Err(Finding::blocker(Code::PortHeld, &of, message, remedy));
    }
    let recorded = context.record.resources.get(&key).and_then(|entry| {
        let found = listener_of(on.found, &key, entry)?;
        let origin = if entry.id.is_some() { Origin::Recorded } else { Origin::Landed };
        Some(Held { found, entry: landed(entry, &found.id), origin })
    });
    let unrecorded = on.found.listener_on(wanted.port).filter(|one| one.state != State::Deleting);
    let Some(mut held) = recorded.or(unrecorded.map(|found| {
        let entry = Entry::new(&found.settings.name, Some(&found.id), Ownership::Shared);
        Held { found, entry, origin: Origin::Adopted }
    })) else {
        return Ok(Seat { wanted, held: None });
    };

    let fits = pools.fits(&held.found.instance_pool.id);
    if let Some(to) = handed_over(order, on, &held, wanted, fits) {
        (held.entry.ownership, held.origin) = (to, Origin::Adopted);
        // Claimed, it follows the nodePort once the traffic policy is no longer Local.
        let port = Setting::HealthPort.get(&held.found.settings);
        if wanted.stated.get(&Setting::HealthPort) == Some(&port) {
            held.entry.claims.insert(Setting::HealthPort.field(), Claim::new(port, None));
        }
    }
    held.entry.ownership = with_on_delete(held.entry.ownership, &order.spec);
    if !held.entry.ownership.is_owned() {
        check_shareable(context, on.found, &held, pools)?;
    }
    Ok(Seat { wanted, held: Some(held) })
}

/// The ownership that a listener gains from an adoption, a take-over or a recovery.
fn handed_over(
    order: &Order<'_>,
    on: &Held<'_, LoadBalancer>,
    held: &Held<'_, Listener>,
    wanted: &ListenerSpec,
    fits: bool,
) -> Option<Ownership> {
    let (ours, found) = (wanted.settings(), &held.found.settings);
    let recognised = fits && (ours.name == found.name || ours.target_port == found.target_port);
    let to = match (held.entry.ownership, order.adoption) {
        (Ownership::Created(_), _) => None,
        (_, Some(adoption)) if adoption.owned.is_some() => adoption.owned.map(Ownership::Adopted),
        (Ownership::Adopted(_), _) => None,
        _ if on.origin == Origin::Recovered && recognised => Some(on.entry.ownership),
        _ => {
            order.migration.as_ref().filter(|_| fits).map(|_| Ownership::Adopted(OnDelete::Retain))
        }
    };
    to.filter(|to| *to != held.entry.ownership)
}

fn check_shareable(
    context: Context<'_>,
    on: &LoadBalancer,
    held: &Held<'_, Listener>,
    pools: &Pools,
) -> Result<(), Finding> {
    let (of, pool) = (held.found.resource(), &held.found.instance_pool.id);
    if !pools.fits(pool) {
        let (theirs, ours) = (context.inventory.pool_name(pool), pools.names(context.inventory));
        let remedy = format!(
            "use another port; or, to have lbctl replace the listener, run {}",
            context.adopt_command(on, " --owned")
        );
        let message = "it forwards to another instance pool, and is not lbctl's";
        let change = Change::between(pool_field(), theirs, ours);
        return Err(Finding::blocker(Code::PortHeld, &of, message, remedy).about(change));
    }
    if held.origin == Origin::Adopted && !context.has_operator() {
        let message = "it exists already, and only an operator can give it to a Service";
        let remedy = format!("use another port, or run {}", context.adopt_command(on, ""));
        return Err(Finding::blocker(Code::NoConsent, &of, message, remedy));
    }
    Ok(())
}
