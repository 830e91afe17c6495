//! Which target group stands behind a port: the recorded one, one that is there, or a new one.

use super::{Leg, health, listener::FORWARD, targets::registered};
use crate::{
    aws::{
        model::{
            Arn, ArnKind, Destination, Listener, ListenerSpec, Protocol, Spec, TargetGroup,
            TargetGroupShape, TargetGroupSpec, TargetType, Write,
        },
        plan::{
            Held, Planned, Planner,
            holding::{Marked, new_entry},
            load_balancer::Nlb,
            names, written_fields,
        },
        spec,
    },
    engine::conflict,
    ledger::{Claim, Entry, TargetGroupRole, TargetSource},
    model::{Change, Code, Field, FieldKind, Finding, Key, Kind, Resource, Severity, join, tags},
};

const TARGET_TYPE: &str = "target-type";

/// The field in which a target group cannot serve the backend, if there is one.
fn misfit(
    shape: &TargetGroupShape,
    listener: Protocol,
    backend: &TargetGroupSpec,
    any_type: bool,
) -> Option<Change> {
    let differs = |name, observed: &dyn ToString, desired: &dyn ToString| {
        Some(Change::between(Field::setting(name), observed.to_string(), desired.to_string()))
    };
    let same_encryption = (shape.protocol == Protocol::Tls) == (backend.protocol == Protocol::Tls);
    if shape.target_type == TargetType::Alb
        || !(any_type || shape.target_type == backend.target_source.target_type)
    {
        differs(TARGET_TYPE, &shape.target_type, &backend.target_source.target_type)
    } else if !listener.forwards_to(shape.protocol) || !same_encryption {
        differs("protocol", &shape.protocol, &backend.protocol)
    } else if shape.family != backend.target_source.family {
        differs("ip-address-type", &shape.family, &backend.target_source.family)
    } else {
        None
    }
}

fn key_of(name: &str) -> Key {
    Key::new(Kind::TargetGroup, name)
}

impl<'a> Planner<'a> {
    pub(super) fn target_group(
        &mut self,
        nlb: &Nlb,
        spec: &Spec,
        (port, wish): (u16, &ListenerSpec),
        backend: &TargetGroupSpec,
        listener: Option<(&Held, &Listener)>,
    ) -> Planned<(Held, TargetGroup)> {
        let role = TargetGroupRole {
            listener: port,
            protocol: backend.protocol,
            target_source: backend.target_source.clone(),
        };
        let name = names::target_group(
            &self.config.cluster,
            &self.mark.owner,
            &nlb.held.entry.name,
            &role,
        );
        let mut found = self.recorded_group(nlb, (port, wish), backend, listener.map(|it| it.1));
        self.seen.require_complete()?;
        if let Some((held, listener)) = listener.filter(|_| found.is_none()) {
            found = self.forwarded_group(nlb, wish, backend, held, listener)?;
        }
        let found = match found {
            Some(found) => Some(found),
            None => self.group_named(nlb, &name)?,
        };
        match found {
            Some(target_group) => {
                Ok((self.hold_target_group(target_group, backend, role)?, target_group.clone()))
            }
            None => Ok(self.create_group(nlb, spec, backend, name, role)),
        }
    }

    fn recorded_group(
        &self,
        nlb: &Nlb,
        (port, wish): (u16, &ListenerSpec),
        backend: &TargetGroupSpec,
        listener: Option<&Listener>,
    ) -> Option<&'a TargetGroup> {
        let source =
            |target_source: &TargetSource| (target_source.service.clone(), target_source.port);
        let fits = |(key, entry): (&Key, &Entry)| {
            let role =
                entry.role.as_ref().filter(|it| it.listener == port && !self.kept.contains(key))?;
            let target_group = self
                .find_target_group(entry)
                .filter(|_| source(&role.target_source) == source(&backend.target_source))?;
            // A type that the Service stated and then dropped goes back to the default.
            let any_type = !backend.target_type_stated
                && !entry.claims.contains_key(&Field::setting(TARGET_TYPE));
            let usable = target_group.shape.vpc == nlb.now.vpc
                && target_group
                    .load_balancer
                    .as_ref()
                    .is_none_or(|it| *it == nlb.now.arn || nlb.held.is_new);
            let is_used =
                listener.is_none_or(|it| it.settings.forward.contains_key(&target_group.arn));
            let is_free =
                entry.ownership.is_owned() || is_used || self.request.options.force_conflicts;
            (usable
                && is_free
                && misfit(&target_group.shape, wish.protocol, backend, any_type).is_none())
            .then_some(target_group)
        };
        let weight = |target_group: &&TargetGroup| {
            listener.and_then(|it| it.settings.forward.get(&target_group.arn)).copied()
        };
        self.entries(Kind::TargetGroup).filter_map(fits).max_by_key(weight)
    }

    /// A group that fits is adopted with its listener, whatever its name.
    fn forwarded_group(
        &self,
        nlb: &Nlb,
        wish: &ListenerSpec,
        backend: &TargetGroupSpec,
        held: &Held,
        listener: &Listener,
    ) -> Planned<Option<&'a TargetGroup>> {
        let is_shared = !held.entry.ownership.is_owned()
            && !held.entry.claims.contains_key(&Field::setting(FORWARD));
        let is_new_to_us = self.entry(&held.key).is_none_or(|entry| entry.id != held.entry.id);
        if !(is_shared || is_new_to_us) || self.giver(nlb, listener.port).is_some() {
            return Ok(None);
        }
        let is_routed = |arn: &Arn| wish.routes.iter().any(|it| it.to.target_group() == Some(arn));
        let target_groups = listener
            .settings
            .forward
            .keys()
            .filter(|arn| !is_routed(arn) && !self.kept.contains(&key_of(arn.name())));
        let target_groups: Vec<_> =
            target_groups.filter_map(|arn| self.seen.target_group(arn)).collect();
        let misfit = |target_group: &TargetGroup| {
            misfit(&target_group.shape, wish.protocol, backend, !backend.target_type_stated)
        };
        let fitting = target_groups
            .iter()
            .copied()
            .filter(|target_group| misfit(target_group).is_none())
            .collect();
        let fitting = self.likeliest(fitting, wish, backend, held, listener)?;
        if let (None, Some(target_group), true) =
            (fitting, target_groups.first(), is_shared && !self.request.options.force_conflicts)
            && let Some(change) = misfit(target_group)
        {
            return Err(conflict(
                &self.name_of(Kind::TargetGroup, &target_group.arn),
                change,
                Severity::Blocker,
            )
            .into());
        }
        if !is_shared || fitting.is_none() || self.has_operator() || is_new_to_us {
            return Ok(fitting);
        }
        let message = "it now forwards to a target group that lbctl was not given";
        let remedy = format!("if that is meant, run {}", self.adopt_command(&nlb.held.entry.name));
        Err(Finding::blocker(Code::NoConsent, &held.resource, message, remedy).into())
    }

    /// Which of a listener's weighted groups is the backend's. A wrong guess would mix two Services.
    fn likeliest(
        &self,
        mut target_groups: Vec<&'a TargetGroup>,
        wish: &ListenerSpec,
        backend: &TargetGroupSpec,
        held: &Held,
        listener: &Listener,
    ) -> Planned<Option<&'a TargetGroup>> {
        if target_groups.len() < 2 {
            return Ok(target_groups.pop());
        }
        let route = wish
            .routes
            .iter()
            .find(|it| matches!(&it.to, Destination::Backend(it) if **it == *backend));
        let named = format!("{}:", backend.target_source.service);
        let likeness = |target_group: &TargetGroup| {
            let target_source = TargetSource {
                target_type: target_group.shape.target_type,
                ..backend.target_source.clone()
            };
            let wanted =
                spec::select(&target_source, &self.request.objects).unwrap_or_default().wanted;
            let weight = listener.settings.forward.get(&target_group.arn).copied();
            (
                registered(self.seen.targets(&target_group.arn))
                    .filter(|it| wanted.contains_key(it))
                    .count(),
                self.seen
                    .tags(&target_group.arn)
                    .get(tags::LBC_RESOURCE)
                    .is_some_and(|it| it.contains(&named)),
                Some(target_group.shape.port) == backend.port,
                if wish.routes.len() == 1 {
                    weight
                } else {
                    Some((weight == route.map(|it| it.weight)).into())
                },
            )
        };
        let best = target_groups.iter().map(|target_group| likeness(target_group)).max();
        target_groups.retain(|target_group| Some(likeness(target_group)) == best);
        if target_groups.len() > 1 {
            let names = join(target_groups.iter().map(|target_group| target_group.arn.name()));
            let message =
                format!("nothing tells which of {names} is for {}", backend.target_source.service);
            let remedy = "register one of its targets in the right group, or give the groups different weights";
            return Err(Finding::blocker(Code::Ambiguous, &held.resource, message, remedy).into());
        }
        Ok(target_groups.pop())
    }

    /// AWS would return a group that has the name, whoever's it is, so it is looked for first.
    fn group_named(&self, nlb: &Nlb, name: &str) -> Planned<Option<&'a TargetGroup>> {
        let target_group = self.seen.target_group_named(name);
        let tags = target_group.map(|target_group| self.seen.tags(&target_group.arn));
        self.seen.require_complete()?;
        let Some((target_group, tags)) = target_group.zip(tags) else { return Ok(None) };
        let is_ours = matches!(self.marked(tags), Marked::Ours(_) | Marked::OtherLedger(..))
            || self.entry_with_id(&target_group.arn).is_some();
        if is_ours && target_group.shape.vpc == nlb.now.vpc {
            return Ok(Some(target_group));
        }
        let message =
            "it has the name that lbctl gives the Service's target group, and is not tagged for it";
        let remedy = "delete it; or, if it was released, adopt the load balancer that uses it";
        Err(Finding::blocker(
            Code::NameTaken,
            &self.name_of(Kind::TargetGroup, &target_group.arn),
            message,
            remedy,
        )
        .into())
    }

    fn hold_target_group(
        &mut self,
        target_group: &TargetGroup,
        backend: &TargetGroupSpec,
        mut role: TargetGroupRole,
    ) -> Planned<Held> {
        let (key, tags) = (key_of(target_group.arn.name()), self.seen.tags(&target_group.arn));
        let resource = self.name_of(Kind::TargetGroup, &target_group.arn);
        if let Some((owner, _)) = self.others_at(&target_group.arn).next() {
            let remedy = "give each Service a target group of its own";
            return Err(Finding::blocker(
                Code::InUse,
                &resource,
                format!("{owner} feeds it"),
                remedy,
            )
            .into());
        }
        let binding = self
            .request
            .objects
            .bindings
            .iter()
            .find(|it| target_group.arn.is_named_by(it) && !it.multi_cluster);
        if let Some(binding) = binding.filter(|_| !self.takes_over()) {
            let name = format!("{}/{}", binding.service.namespace, binding.name);
            let message =
                format!("TargetGroupBinding {name} feeds it, and would deregister lbctl's targets");
            let remedy = "take the binding over too: add --take-over to `lbctl adopt`";
            return Err(Finding::blocker(Code::OtherController, &resource, message, remedy).into());
        }
        role.target_source.target_type = target_group.shape.target_type;
        let entry = self.entry_for(&key, &resource, self.ownership(&key, &resource, tags)?);
        let mut entry = Entry { role: Some(role), ..entry };
        if self.takes_over() && !backend.multi_cluster {
            for target in registered(self.seen.targets(&target_group.arn)) {
                entry.claims.entry(Field::new(FieldKind::Target, target)).or_default();
            }
        }
        Ok(self.hold(key, resource, entry, tags))
    }

    fn create_group(
        &mut self,
        nlb: &Nlb,
        spec: &Spec,
        backend: &TargetGroupSpec,
        name: String,
        role: TargetGroupRole,
    ) -> (Held, TargetGroup) {
        let (key, resource, target_source) =
            (key_of(&name), Resource::new(Kind::TargetGroup, &name), &backend.target_source);
        let shape = TargetGroupShape {
            protocol: backend.protocol,
            port: backend.port.unwrap_or(target_source.port),
            vpc: nlb.now.vpc.clone(),
            target_type: target_source.target_type,
            family: target_source.family,
        };
        let health = health::first(backend);
        let mut entry = Entry { role: Some(role), ..new_entry(&name) };
        if backend.target_type_stated {
            entry.claims.insert(
                Field::setting(TARGET_TYPE),
                Claim::new(target_source.target_type.into_str(), None),
            );
        }
        let port = backend.port.map_or("not yet known".to_owned(), |port| port.to_string());
        let shown = [
            Change::adding(Field::setting(TARGET_TYPE), shape.target_type),
            Change::adding(Field::setting("protocol"), shape.protocol),
            Change::adding(Field::setting("port"), port),
            Change::adding(Field::setting("health-check"), health::describe(&health)),
        ];
        let tags = self.first_tags(&key, entry.ownership, &spec.tags);
        let fields = written_fields::of_new_target_group(&shape, &health, &tags);
        let write =
            Write::CreateTargetGroup { name, shape: shape.clone(), health: health.clone(), tags };
        // After the load balancer's entry, so that nothing is made for one that AWS refuses.
        let held = self.create(key, resource, entry, write, fields, |step| {
            step.after(nlb.held.ready).changes(shown)
        });
        let target_group = TargetGroup { arn: held.arn(), load_balancer: None, shape, health };
        (held, target_group)
    }

    /// A target group that the Service names, and someone else feeds.
    pub(super) fn foreign_leg(
        &self,
        nlb: &Nlb,
        arn: &Arn,
        listener: Option<&Listener>,
    ) -> Planned<Leg> {
        let found = if self.can_look_up(arn, &[ArnKind::TargetGroup]) {
            self.seen.target_group(arn)
        } else {
            None
        };
        let Some(target_group) = found else {
            let of = Resource::new(Kind::TargetGroup, arn);
            return Err(Finding::blocker(
                Code::NotFound,
                &of,
                "there is none",
                "correct the Service's action",
            )
            .into());
        };
        let resource = self.name_of(Kind::TargetGroup, arn);
        if target_group.shape.vpc != nlb.now.vpc
            || target_group.load_balancer.as_ref().is_some_and(|it| *it != nlb.now.arn)
        {
            let message = "it is in another VPC, or another load balancer uses it";
            return Err(Finding::blocker(Code::Unusable, &resource, message, "name another").into());
        }
        let is_used = listener.is_some_and(|listener| listener.settings.forward.contains_key(arn));
        if !(is_used || self.has_operator() || self.tag_allows(self.seen.tags(arn))) {
            let (service, cluster) = (&self.mark.owner, &self.config.cluster);
            let remedy = format!(
                "its owner can tag it {}={cluster}/{service}; or an operator can apply the Service by name",
                tags::ALLOW
            );
            let message = format!("nothing allows {service} to forward to it");
            return Err(Finding::blocker(Code::NoConsent, &resource, message, remedy).into());
        }
        let targets = registered(self.seen.targets(arn)).cloned().collect();
        Ok(Leg {
            arn: arn.clone(),
            name: resource.name,
            shape: target_group.shape.clone(),
            weight: 1,
            ready: Vec::new(),
            targets,
        })
    }
}
