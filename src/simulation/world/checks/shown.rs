//! Checks that every value that an apply writes was shown in its plan.
//!
//! The values come from the account before and after each write. They are compared with the fields
//! that a report prints, and never with the plan's own actions.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    CheckResult, ensure,
    facts::{Delta, Part, of_resource},
};
use crate::{
    aws::{
        api::{
            Inventory,
            snapshot::inventory::{StoredListener, StoredLoadBalancer, StoredTargetGroup},
        },
        model::{Alpn, Switch},
    },
    engine::Verb,
    model::{Change, Field, FieldKind, Kind, Resource, join},
    reconcile::Plan,
};

const RULE: &str = "apply does only what its plan shows";

type Fields = BTreeMap<Field, String>;

/// The steps that an operator has read in a plan.
#[derive(Default)]
pub struct Shown {
    steps: Vec<(Verb, Resource, Vec<Change>)>,
    /// This is set for a saved plan, whose targets are synced again when it is applied.
    pub is_saved: bool,
}

impl Shown {
    pub fn of(plan: &Plan) -> Self {
        let pending = plan.steps.iter().filter(|step| step.is_pending());
        let steps = pending
            .map(|step| (step.verb, step.resource.clone(), step.all_changes().cloned().collect()));
        Self { steps: steps.collect(), is_saved: false }
    }

    pub fn check(&self, before: &Inventory, after: &Inventory, deltas: &[Delta]) -> CheckResult {
        let ids: BTreeSet<&str> = deltas.iter().map(|delta| &*delta.fact.of).collect();
        // Deleting a load balancer deletes its listeners too.
        let deletes_load_balancer =
            ids.iter().any(|id| id.contains(":loadbalancer/") && after.tags_of(id).is_none());
        for id in ids.into_iter().filter(|id| !(deletes_load_balancer && id.contains(":listener/")))
        {
            self.check_resource(id, describe(before, id), describe(after, id))?;
        }
        Ok(())
    }

    fn check_resource(
        &self,
        id: &str,
        before: Option<Described>,
        after: Option<Described>,
    ) -> CheckResult {
        let Some(Described { kind, name, .. }) = after.as_ref().or(before.as_ref()) else {
            return Ok(());
        };
        let is_same_resource = |resource: &Resource| match &resource.id {
            Some(shown) => shown == id,
            None => resource.kind == *kind && resource.name == *name,
        };
        let steps = || self.steps.iter().filter(|(_, resource, _)| is_same_resource(resource));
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
            let has_ceased = value.is_none()
                && matches!(field.kind, FieldKind::Setting | FieldKind::HealthCheck);
            let is_exempt = self.is_saved && field.kind == FieldKind::Target;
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
    if field.kind == FieldKind::HealthCheck && change.field == Field::setting("health-check") {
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
    let is_reset = field.kind == FieldKind::Attribute && value.is_none();
    change.field.kind == field.kind && is_same_field && (desired == value || is_reset)
}

/// A resource, described with the field names that a plan uses.
struct Described {
    kind: Kind,
    name: String,
    fields: Fields,
}

fn describe(inventory: &Inventory, id: &str) -> Option<Described> {
    let mut load_balancers = inventory.load_balancers.iter();
    let mut listeners =
        inventory.load_balancers.values().flat_map(|load_balancer| &load_balancer.listeners);
    let (kind, name, mut fields) = if let Some((name, load_balancer)) =
        load_balancers.find(|(_, load_balancer)| *load_balancer.arn == *id)
    {
        (Kind::LoadBalancer, name.clone(), of_load_balancer(load_balancer))
    } else if let Some((port, listener)) = listeners.find(|(_, listener)| *listener.arn == *id) {
        (Kind::Listener, port.to_string(), of_listener(listener))
    } else if let Some((name, target_group)) =
        inventory.target_groups.iter().find(|(_, target_group)| *target_group.arn == *id)
    {
        (Kind::TargetGroup, name.clone(), of_target_group(target_group))
    } else {
        let security_group = inventory.security_groups.get(id)?;
        (
            Kind::SecurityGroup,
            security_group.name.clone(),
            fields(FieldKind::Setting, [("vpc", Some(security_group.vpc.to_string()))]),
        )
    };
    for (fact, value) in of_resource(inventory, id) {
        let (kind, value) = match fact.part {
            Part::Itself | Part::Setting => continue,
            Part::Attribute => (FieldKind::Attribute, value),
            Part::Tag => (FieldKind::Tag, value),
            Part::Target => (FieldKind::Target, value),
            Part::Certificate => (FieldKind::Certificate, value),
            Part::SecurityGroup => (FieldKind::SecurityGroup, value),
            Part::Rule => (FieldKind::Rule, String::new()),
        };
        fields.insert(Field::new(kind, fact.name), value);
    }
    Some(Described { kind, name, fields })
}

fn fields<const N: usize>(kind: FieldKind, values: [(&str, Option<String>); N]) -> Fields {
    values.into_iter().filter_map(|(name, value)| Some((Field::new(kind, name), value?))).collect()
}

fn of_load_balancer(load_balancer: &StoredLoadBalancer) -> Fields {
    let subnets = load_balancer.zones.values().map(|zone| match &zone.allocation {
        Some(allocation) => format!("{} ({allocation})", zone.subnet),
        None => zone.subnet.to_string(),
    });
    fields(
        FieldKind::Setting,
        [
            ("scheme", Some(load_balancer.scheme.to_string())),
            ("ip-address-type", Some(load_balancer.address_type.to_string())),
            ("subnets", Some(join(subnets))),
            ("source-nat", load_balancer.source_nat.then(|| "on".to_owned())),
            (
                "private-link-rules",
                (load_balancer.private_link_rules == Some(Switch::Off)).then(|| "off".to_owned()),
            ),
            ("capacity", (load_balancer.capacity > 0).then(|| load_balancer.capacity.to_string())),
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
        FieldKind::Setting,
        [
            ("protocol", Some(listener.protocol.to_string())),
            ("forward", Some(forward)),
            ("certificate", tls.map(|tls| tls.certificate.to_string())),
            ("ssl-policy", tls.map(|tls| tls.policy.clone())),
            ("alpn", tls.filter(|tls| tls.alpn != Alpn::None).map(|tls| tls.alpn.to_string())),
        ],
    )
}

fn of_target_group(target_group: &StoredTargetGroup) -> Fields {
    let (shape, health) = (target_group.shape(), &target_group.health);
    let mut all = fields(
        FieldKind::Setting,
        [
            ("protocol", Some(shape.protocol.to_string())),
            ("port", Some(shape.port.to_string())),
            ("vpc", Some(shape.vpc.to_string())),
            ("target-type", Some(shape.target_type.to_string())),
            ("ip-address-type", Some(shape.family.to_string())),
        ],
    );
    all.extend(fields(
        FieldKind::HealthCheck,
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
