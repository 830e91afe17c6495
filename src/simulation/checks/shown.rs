//! Every value that an apply writes was shown, with that value, in its plan.
//!
//! The values come from the account before and after each write. They are compared with the fields
//! that a report prints, and never with the plan's own actions.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Verdict, ensure,
    facts::{Delta, Part, of_resource},
};
use crate::{
    cloud::{
        Estate,
        snapshot::estate::{StoredBalancer, StoredListener, StoredTargetGroup},
    },
    model::{
        Change, Facet, Field, Kind, Resource,
        aws::{Alpn, Switch},
        join,
    },
    plan::{Plan, Verb},
};

const RULE: &str = "apply does only what its plan shows";

type Fields = BTreeMap<Field, String>;

/// What an operator has read in a plan.
#[derive(Default)]
pub struct Shown {
    steps: Vec<(Verb, Resource, Vec<Change>)>,
    /// It was a saved plan, whose targets are synced afresh.
    pub is_saved: bool,
}

impl Shown {
    pub fn of(plan: &Plan) -> Self {
        let pending = plan.steps.iter().filter(|step| step.is_pending());
        let steps = pending
            .map(|step| (step.verb, step.resource.clone(), step.all_changes().cloned().collect()));
        Self { steps: steps.collect(), is_saved: false }
    }

    pub fn check(&self, before: &Estate, after: &Estate, deltas: &[Delta]) -> Verdict {
        let ids: BTreeSet<&str> = deltas.iter().map(|delta| &*delta.fact.of).collect();
        // A load balancer takes its listeners with it.
        let deletes_balancer =
            ids.iter().any(|id| id.contains(":loadbalancer/") && after.tags_of(id).is_none());
        for id in ids.into_iter().filter(|id| !(deletes_balancer && id.contains(":listener/"))) {
            self.check_resource(id, describe(before, id), describe(after, id))?;
        }
        Ok(())
    }

    fn check_resource(
        &self,
        id: &str,
        before: Option<Described>,
        after: Option<Described>,
    ) -> Verdict {
        let Some(Described { kind, name, .. }) = after.as_ref().or(before.as_ref()) else {
            return Ok(());
        };
        let is_it = |resource: &Resource| match &resource.id {
            Some(shown) => shown == id,
            None => resource.kind == *kind && resource.name == *name,
        };
        let steps = || self.steps.iter().filter(|(_, resource, _)| is_it(resource));
        let has_step = |wanted| steps().any(|(verb, ..)| *verb == wanted);
        let Some(after) = &after else {
            return ensure(has_step(Verb::Delete), RULE, || format!("{id} was deleted"));
        };
        ensure(before.is_some() || has_step(Verb::Create), RULE, || format!("{id} was created"))?;

        let (old, new) = (before.as_ref().map(|before| &before.fields), &after.fields);
        let changes: Vec<&Change> = steps().flat_map(|(.., changes)| changes).collect();
        for field in BTreeSet::from_iter(new.keys().chain(old.into_iter().flat_map(Fields::keys))) {
            let value = new.get(field);
            let is_unchanged = old.and_then(|old| old.get(field)) == value;
            // A setting can cease to exist, as a certificate does when its listener gives up TLS.
            let has_ceased =
                value.is_none() && matches!(field.facet, Facet::Setting | Facet::HealthCheck);
            let is_exempt = self.is_saved && field.facet == Facet::Target;
            let is_shown = || changes.iter().any(|change| shows(change, field, value));
            ensure(is_unchanged || has_ceased || is_exempt || is_shown(), RULE, || {
                format!("{field} of {id} became {value:?}, and the plan showed {changes:?}")
            })?;
        }
        Ok(())
    }
}

fn shows(change: &Change, field: &Field, value: Option<&String>) -> bool {
    let desired = change.desired.as_ref();
    // A new target group's health check has four of its fields on one line.
    if field.facet == Facet::HealthCheck && change.field == Field::setting("health-check") {
        let is_on_line = ["protocol", "port", "path", "interval"].contains(&&*field.name);
        return is_on_line
            && desired
                .zip(value)
                .is_some_and(|(line, value)| line.split(' ').any(|word| word == value));
    }
    // A security group that the plan creates has no id yet.
    let is_same_field = match change.field.name.split_once("<new:") {
        Some((start, _)) => field.name.strip_prefix(start).is_some_and(|id| id.starts_with("sg-")),
        None => change.field.name == field.name,
    };
    // The account does not list an attribute that is back at AWS's default.
    let is_reset = field.facet == Facet::Attribute && value.is_none();
    change.field.facet == field.facet && is_same_field && (desired == value || is_reset)
}

/// A resource in the words that a plan uses.
struct Described {
    kind: Kind,
    name: String,
    fields: Fields,
}

fn describe(estate: &Estate, id: &str) -> Option<Described> {
    let mut balancers = estate.load_balancers.iter();
    let mut listeners = estate.load_balancers.values().flat_map(|balancer| &balancer.listeners);
    let (kind, name, mut fields) = if let Some((name, balancer)) =
        balancers.find(|(_, balancer)| *balancer.arn == *id)
    {
        (Kind::LoadBalancer, name.clone(), of_balancer(balancer))
    } else if let Some((port, listener)) = listeners.find(|(_, listener)| *listener.arn == *id) {
        (Kind::Listener, port.to_string(), of_listener(listener))
    } else if let Some((name, group)) =
        estate.target_groups.iter().find(|(_, group)| *group.arn == *id)
    {
        (Kind::TargetGroup, name.clone(), of_target_group(group))
    } else {
        let group = estate.security_groups.get(id)?;
        (
            Kind::SecurityGroup,
            group.name.clone(),
            fields(Facet::Setting, [("vpc", Some(group.vpc.to_string()))]),
        )
    };
    for (fact, value) in of_resource(estate, id) {
        let (facet, value) = match fact.part {
            Part::Itself | Part::Setting => continue,
            Part::Attribute => (Facet::Attribute, value),
            Part::Tag => (Facet::Tag, value),
            Part::Target => (Facet::Target, value),
            Part::Certificate => (Facet::Certificate, value),
            Part::Group => (Facet::SecurityGroup, value),
            Part::Rule => (Facet::Rule, String::new()),
        };
        fields.insert(Field::new(facet, fact.name), value);
    }
    Some(Described { kind, name, fields })
}

fn fields<const N: usize>(facet: Facet, values: [(&str, Option<String>); N]) -> Fields {
    values.into_iter().filter_map(|(name, value)| Some((Field::new(facet, name), value?))).collect()
}

fn of_balancer(balancer: &StoredBalancer) -> Fields {
    let subnets = balancer.zones.values().map(|zone| match &zone.allocation {
        Some(allocation) => format!("{} ({allocation})", zone.subnet),
        None => zone.subnet.to_string(),
    });
    fields(
        Facet::Setting,
        [
            ("scheme", Some(balancer.scheme.to_string())),
            ("ip-address-type", Some(balancer.address_type.to_string())),
            ("subnets", Some(join(subnets))),
            ("source-nat", balancer.source_nat.then(|| "on".to_owned())),
            (
                "private-link-rules",
                (balancer.private_link_rules == Some(Switch::Off)).then(|| "off".to_owned()),
            ),
            ("capacity", (balancer.capacity > 0).then(|| balancer.capacity.to_string())),
        ],
    )
}

fn of_listener(listener: &StoredListener) -> Fields {
    let forward = match listener.forward.len() {
        1 => join(listener.forward.keys()),
        _ => join(listener.forward.iter().map(|(name, weight)| format!("{name}={weight}"))),
    };
    let tls = listener.tls.as_ref();
    fields(
        Facet::Setting,
        [
            ("protocol", Some(listener.protocol.to_string())),
            ("forward", Some(forward)),
            ("certificate", tls.map(|tls| tls.certificate.to_string())),
            ("ssl-policy", tls.map(|tls| tls.policy.clone())),
            ("alpn", tls.filter(|tls| tls.alpn != Alpn::None).map(|tls| tls.alpn.to_string())),
        ],
    )
}

fn of_target_group(group: &StoredTargetGroup) -> Fields {
    let (shape, health) = (group.shape(), &group.health);
    let mut all = fields(
        Facet::Setting,
        [
            ("protocol", Some(shape.protocol.to_string())),
            ("port", Some(shape.port.to_string())),
            ("vpc", Some(shape.vpc.to_string())),
            ("target-type", Some(shape.target_type.to_string())),
            ("ip-address-type", Some(shape.family.to_string())),
        ],
    );
    all.extend(fields(
        Facet::HealthCheck,
        [
            ("protocol", Some(health.protocol.to_string())),
            ("port", Some(health.port.to_string())),
            ("path", health.path.clone()),
            ("success-codes", health.success_codes.clone()),
            ("interval", Some(health.interval.to_string())),
            ("timeout", Some(health.timeout.to_string())),
            ("healthy-threshold", Some(health.healthy_threshold.to_string())),
            ("unhealthy-threshold", Some(health.unhealthy_threshold.to_string())),
        ],
    ));
    all
}
