//! Which load balancer answers to a Service, or under which name to create one.

use super::{
    Bookings, Case, Unique,
    agenda::Order,
    balancer_id,
    pools::{Occupant, Pools},
};
use crate::{
    exoscale::dialect::NAME,
    model::{
        Change, Code, Field, Finding, Kind, Resource, digest,
        exoscale::{Balancer, Intent, Knob, Reference},
        join,
        tags::{self, Mark},
    },
    plan::Draft,
};

pub enum Site<'a> {
    Existing(&'a Balancer),
    New { name: String },
}

/// In order: the ledger, a reference, lbctl's labels, then the address or name.
pub fn locate<'a>(
    case: Case<'a>,
    order: &Order<'_>,
    pools: &Pools,
    bookings: &mut Bookings,
    draft: &mut Draft,
) -> Result<Site<'a>, Finding> {
    let intent = &order.intent;
    let asked = order.adoption.map(|adoption| Reference::IdOrName(adoption.balancer.clone()));
    let references = asked.iter().chain(&intent.reference);
    let referred = references.map(|one| resolve(case, one)).collect::<Result<Vec<_>, _>>()?;
    let mut candidates = recorded(case, order, draft)?.into_iter().chain(referred);
    if let Some(first) = candidates.next() {
        return match candidates.find(|other| other.id != first.id) {
            Some(other) => Err(disagreement(case, first, other)),
            None => Ok(Site::Existing(first)),
        };
    }
    if let Some(found) = labelled(case)? {
        return Ok(Site::Existing(found));
    }
    let wanted = intent.name.as_ref().unwrap_or(&intent.default_name);
    let mut all = case.estate.balancers.iter();
    let at_address = all.find(|one| one.ip.is_some() && one.ip == intent.address);
    let holder = at_address.or(case.estate.named(wanted));
    if let Some(found) = holder.filter(|found| serves_already(found, intent, pools)) {
        return Ok(Site::Existing(found));
    }
    if let Some(found) = at_address {
        return Err(taken(case, found, pools, Code::Address, "the Service's loadBalancerIP"));
    }
    let name = free_name(case, wanted, pools, draft)?;
    bookings.book(Unique::Name(name.clone()), case.service).map_err(|other| {
        let (of, message) =
            (Resource::new(Kind::LoadBalancer, &name), format!("{other} wants it too"));
        Finding::blocker(Code::NameTaken, &of, message, format!("change {NAME}"))
    })?;
    Ok(Site::New { name })
}

fn recorded<'a>(
    case: Case<'a>,
    order: &Order<'_>,
    draft: &mut Draft,
) -> Result<Option<&'a Balancer>, Finding> {
    let found = case.recorded();
    if let (None, Some(entry), Some(id)) = (found, case.record.balancer(), balancer_id(case.record))
    {
        let of = Resource::existing(Kind::LoadBalancer, &entry.name, id, None);
        let message = format!("it is in the ledger, but not in {}", case.estate.zone);
        if !entry.ownership.is_created() && order.adoption.is_none() {
            let remedy = "check the zone and the key's organisation; if it is gone for good, \
                          `lbctl release` forgets it";
            return Err(Finding::blocker(Code::Vanished, &of, message, remedy));
        }
        let remedy = "check the zone and the key's organisation, then move DNS to the new address";
        draft.find(Finding::warning(Code::AddressChanges, &of, message, remedy));
    }
    Ok(found)
}

fn resolve<'a>(case: Case<'a>, reference: &Reference) -> Result<&'a Balancer, Finding> {
    let all = case.estate.balancers.iter();
    let (words, found): (_, Vec<_>) = match reference {
        Reference::IdOrName(text) => {
            let is_it = |one: &&Balancer| one.id.eq_ignore_ascii_case(text) || one.name == *text;
            (text.clone(), all.filter(is_it).collect())
        }
        Reference::Labels(labels) => {
            let has_all = |one: &&Balancer| tags::include(&one.labels, labels);
            (format!("labelled {}", tags::describe(labels)), all.filter(has_all).collect())
        }
    };
    let of = Resource::new(Kind::LoadBalancer, words);
    at_most_one(&of, &found)?.ok_or_else(|| {
        let message = format!("{} has no such load balancer", case.estate.zone);
        let remedy = "correct the reference or the zone; `lbctl discover` lists what there is";
        Finding::blocker(Code::NotFound, &of, message, remedy)
    })
}

fn labelled(case: Case<'_>) -> Result<Option<&Balancer>, Finding> {
    let is_ours =
        |one: &&Balancer| Mark::from_tags(&one.tags()).is_some_and(|m| case.is_named_by(&m));
    let found: Vec<_> = case.estate.balancers.iter().filter(is_ours).collect();
    at_most_one(&Resource::service(case.service), &found)
}

fn at_most_one<'a>(of: &Resource, found: &[&'a Balancer]) -> Result<Option<&'a Balancer>, Finding> {
    if found.len() > 1 {
        let ids = join(found.iter().map(|one| format!("{} ({})", one.name, one.id)));
        let (message, remedy) = (format!("several match: {ids}"), "name one of them by its id");
        return Err(Finding::blocker(Code::Ambiguous, of, message, remedy));
    }
    Ok(found.first().copied())
}

fn disagreement(case: Case<'_>, first: &Balancer, other: &Balancer) -> Finding {
    let (message, remedy) = if case.recorded() == Some(first) {
        (
            "the ledger has it, and another is named now",
            "name it again, or `lbctl release` it first",
        )
    } else {
        ("--nlb names it, and the Service names another", "make the two agree")
    };
    let change = Change::between(Field::setting("load-balancer"), &first.id, &other.id);
    Finding::blocker(Code::ReferenceChanged, &case.resource(first), message, remedy).about(change)
}

/// Whether it forwards to this very Service: no other has the same nodePort in the same pool.
fn serves_already(balancer: &Balancer, intent: &Intent, pools: &Pools) -> bool {
    Occupant::of(balancer, &pools.ours) == Occupant::ThisCluster
        && intent.listeners.iter().any(|wanted| {
            balancer.listener_on(wanted.port).is_some_and(|found| {
                let target = Knob::TargetPort.get(&found.settings);
                pools.ours.contains(&found.instance_pool.id)
                    && wanted.stated.get(&Knob::TargetPort) == Some(&target)
            })
        })
}

/// The name that a load balancer gets where another cluster has the one that it asks for.
pub fn suffixed(case: Case<'_>, name: &str) -> String {
    let stem: String = name.chars().take(248).collect();
    format!("{stem}-{:.6}", digest(&(&case.config.cluster, case.service)))
}

/// The name if it is free, or the name with a suffix if another cluster has it.
pub fn free_name(
    case: Case<'_>,
    wanted: &str,
    pools: &Pools,
    draft: &mut Draft,
) -> Result<String, Finding> {
    let Some(holder) = case.estate.named(wanted) else { return Ok(wanted.to_owned()) };
    let occupant = Occupant::of(holder, &pools.ours);
    let elsewhere = match &occupant {
        Occupant::Labelled(mark) => !case.config.is_cluster(&mark.cluster),
        other => *other == Occupant::Elsewhere,
    };
    let name = suffixed(case, wanted);
    if let Some(holder) = if elsewhere { case.estate.named(&name) } else { Some(holder) } {
        return Err(taken(case, holder, pools, Code::NameTaken, "the name that the Service needs"));
    }
    let evidence = occupant.describe(holder, case.estate);
    draft.find(Finding::warning(
        Code::NameTaken,
        &case.resource(holder),
        format!("it has the name, and {evidence}; this cluster's own is named {name}"),
        format!(
            "none is needed; to share it instead, on other ports, run {}",
            case.adopt_command(holder, "")
        ),
    ));
    Ok(name)
}

fn taken(case: Case<'_>, holder: &Balancer, pools: &Pools, code: Code, what: &str) -> Finding {
    let evidence = Occupant::of(holder, &pools.ours).describe(holder, case.estate);
    let remedy = format!("ask for another, or use it: {}", case.adopt_command(holder, ""));
    let message = format!("it has {what}, and {evidence}");
    Finding::blocker(code, &case.resource(holder), message, remedy)
}
