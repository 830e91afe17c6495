//! Which load balancer answers to a Service, or under which name to create one.

use super::{
    context::{Context, load_balancer_id},
    pools::{Pools, Usage},
    reservations::{Reservation, Reservations},
};
use crate::{
    engine::Output,
    exoscale::{
        model::{LoadBalancer, Reference, Setting, Spec},
        spec::NAME,
    },
    model::{Change, Code, Field, Finding, Kind, Resource, digest, join, tags, tags::OwnerTags},
};

pub enum Located<'a> {
    Existing(&'a LoadBalancer),
    Absent { name: String },
}

/// In order: the ledger, a reference, lbctl's labels, then the address or name.
pub fn locate<'a>(
    context: &Context<'a>,
    spec: &Spec,
    pools: &Pools,
    reservations: &mut Reservations,
    output: &mut Output,
) -> Result<Located<'a>, Finding> {
    let asked =
        context.adoption().map(|adoption| Reference::IdOrName(adoption.load_balancer.clone()));
    let references = asked.iter().chain(&spec.reference);
    let referred = references.map(|one| resolve(context, one)).collect::<Result<Vec<_>, _>>()?;
    let mut candidates = recorded(context, output)?.into_iter().chain(referred);
    if let Some(first) = candidates.next() {
        return match candidates.find(|other| other.id != first.id) {
            Some(other) => Err(disagreement(context, first, other)),
            None => Ok(Located::Existing(first)),
        };
    }
    if let Some(found) = labelled(context)? {
        return Ok(Located::Existing(found));
    }
    let wanted = spec.name.as_ref().unwrap_or(&spec.default_name);
    let mut all = context.inventory.load_balancers.iter();
    let at_address = all.find(|one| one.ip.is_some() && one.ip == spec.address);
    let holder = at_address.or(context.inventory.named(wanted));
    if let Some(found) = holder.filter(|found| serves_already(found, spec, pools)) {
        return Ok(Located::Existing(found));
    }
    if let Some(found) = at_address {
        return Err(taken(context, found, pools, Code::Address, "the Service's loadBalancerIP"));
    }
    let name = free_name(context, wanted, pools, output)?;
    reservations.reserve(Reservation::LoadBalancerName(name.clone()), context.service).map_err(
        |other| {
            let (of, message) =
                (Resource::new(Kind::LoadBalancer, &name), format!("{other} wants it too"));
            Finding::blocker(Code::NameTaken, &of, message, format!("change {NAME}"))
        },
    )?;
    Ok(Located::Absent { name })
}

fn recorded<'a>(
    context: &Context<'a>,

    output: &mut Output,
) -> Result<Option<&'a LoadBalancer>, Finding> {
    let found = context.recorded();
    if let (None, Some(entry), Some(id)) =
        (found, context.record.load_balancer(), load_balancer_id(context.record))
    {
        let of = Resource::existing(Kind::LoadBalancer, &entry.name, id, None);
        let message = format!("it is in the ledger, but not in {}", context.inventory.zone);
        if !entry.ownership.is_created() && context.adoption().is_none() {
            let remedy = "check the zone and the key's organisation; if it is gone for good, \
                          `lbctl release` forgets it";
            return Err(Finding::blocker(Code::Vanished, &of, message, remedy));
        }
        let remedy = "check the zone and the key's organisation, then move DNS to the new address";
        output.report(Finding::warning(Code::AddressChanges, &of, message, remedy));
    }
    Ok(found)
}

fn resolve<'a>(context: &Context<'a>, reference: &Reference) -> Result<&'a LoadBalancer, Finding> {
    let all = context.inventory.load_balancers.iter();
    let (words, found): (_, Vec<_>) = match reference {
        Reference::IdOrName(text) => {
            let is_it =
                |one: &&LoadBalancer| one.id.eq_ignore_ascii_case(text) || one.name == *text;
            (text.clone(), all.filter(is_it).collect())
        }
        Reference::Labels(labels) => {
            let has_all = |one: &&LoadBalancer| tags::include(&one.labels, labels);
            (format!("labelled {}", tags::describe(labels)), all.filter(has_all).collect())
        }
    };
    let of = Resource::new(Kind::LoadBalancer, words);
    at_most_one(&of, &found)?.ok_or_else(|| {
        let message = format!("{} has no such load balancer", context.inventory.zone);
        let remedy = "correct the reference or the zone; `lbctl discover` lists what there is";
        Finding::blocker(Code::NotFound, &of, message, remedy)
    })
}

fn labelled<'a>(context: &Context<'a>) -> Result<Option<&'a LoadBalancer>, Finding> {
    let is_ours = |one: &&LoadBalancer| {
        OwnerTags::from_tags(&one.tags()).is_some_and(|tags| context.identity.is_named_by(&tags))
    };
    let found: Vec<_> = context.inventory.load_balancers.iter().filter(is_ours).collect();
    at_most_one(&Resource::service(context.service), &found)
}

fn at_most_one<'a>(
    of: &Resource,
    found: &[&'a LoadBalancer],
) -> Result<Option<&'a LoadBalancer>, Finding> {
    if found.len() > 1 {
        let ids = join(found.iter().map(|one| format!("{} ({})", one.name, one.id)));
        let (message, remedy) = (format!("several match: {ids}"), "name one of them by its id");
        return Err(Finding::blocker(Code::Ambiguous, of, message, remedy));
    }
    Ok(found.first().copied())
}

fn disagreement(context: &Context<'_>, first: &LoadBalancer, other: &LoadBalancer) -> Finding {
    let (message, remedy) = if context.recorded() == Some(first) {
        (
            "the ledger has it, and another is named now",
            "name it again, or `lbctl release` it first",
        )
    } else {
        ("--nlb names it, and the Service names another", "make the two agree")
    };
    let change = Change::between(Field::setting("load-balancer"), &first.id, &other.id);
    Finding::blocker(Code::ReferenceChanged, &context.resource(first), message, remedy)
        .about(change)
}

/// Whether it forwards to this very Service: no other has the same nodePort in the same pool.
fn serves_already(load_balancer: &LoadBalancer, spec: &Spec, pools: &Pools) -> bool {
    Usage::of(load_balancer, &pools.ours) == Usage::ThisCluster
        && spec.listeners.iter().any(|wanted| {
            load_balancer.listener_on(wanted.port).is_some_and(|found| {
                let target = Setting::TargetPort.get(&found.settings);
                pools.ours.contains(&found.instance_pool.id)
                    && wanted.stated.get(&Setting::TargetPort) == Some(&target)
            })
        })
}

/// The name that a load balancer gets where another cluster has the one that it asks for.
pub fn suffixed(context: &Context<'_>, name: &str) -> String {
    let stem: String = name.chars().take(248).collect();
    format!("{stem}-{:.6}", digest(&(&context.config.cluster, context.service)))
}

/// The name if it is free, or the name with a suffix if another cluster has it.
pub fn free_name(
    context: &Context<'_>,
    wanted: &str,
    pools: &Pools,
    output: &mut Output,
) -> Result<String, Finding> {
    let Some(holder) = context.inventory.named(wanted) else { return Ok(wanted.to_owned()) };
    let usage = Usage::of(holder, &pools.ours);
    let elsewhere = match &usage {
        Usage::Labelled(mark) => !context.config.is_cluster(&mark.cluster),
        other => *other == Usage::Elsewhere,
    };
    let name = suffixed(context, wanted);
    if let Some(holder) = if elsewhere { context.inventory.named(&name) } else { Some(holder) } {
        return Err(taken(
            context,
            holder,
            pools,
            Code::NameTaken,
            "the name that the Service needs",
        ));
    }
    let evidence = usage.describe(holder, context.inventory);
    output.report(Finding::warning(
        Code::NameTaken,
        &context.resource(holder),
        format!("it has the name, and {evidence}; this cluster's own is named {name}"),
        format!(
            "none is needed; to share it instead, on other ports, run {}",
            context.adopt_command(holder, "")
        ),
    ));
    Ok(name)
}

fn taken(
    context: &Context<'_>,
    holder: &LoadBalancer,
    pools: &Pools,
    code: Code,
    what: &str,
) -> Finding {
    let evidence = Usage::of(holder, &pools.ours).describe(holder, context.inventory);
    let remedy = format!("ask for another, or use it: {}", context.adopt_command(holder, ""));
    let message = format!("it has {what}, and {evidence}");
    Finding::blocker(code, &context.resource(holder), message, remedy)
}
