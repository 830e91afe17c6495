//! The short path: a change of targets or attributes, planned from the ledger.

use super::{Held, Inputs, Neighbours, Planned, Planner};
use crate::{
    aws::{
        model::{
            Attributes, Destination, Health, PRESERVE_CLIENT_IP, PROXY_PROTOCOL, Selection, Spec,
            Targets, default_listener_attributes, default_load_balancer_attributes,
            default_target_group_attributes,
        },
        observe::{NotRead, Observed},
        spec,
    },
    config::Config,
    engine::{Draft, Verb},
    k8s::Objects,
    ledger::{AppliedDigest, Edit, Entry, Record, Records, TargetGroupRole},
    model::{FieldKind, Key, Kind, Resource, ServiceId, Severity, digest},
};

/// How a Service differs from what was last applied in full.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Difference {
    None,
    Targets,
    Attributes,
    Shape,
}

/// The digests that tell, with no call, whether the Service was edited.
pub(super) fn applied(spec: &Spec) -> AppliedDigest {
    let mut shape = spec.clone();
    let mut attributes = vec![std::mem::take(&mut shape.attributes)];
    for port in shape.ports.values_mut() {
        attributes.push(std::mem::take(&mut port.attributes));
        for route in &mut port.routes {
            let Destination::Backend(backend) = &mut route.to else { continue };
            // These two decide on rules and blockers, so they are part of the shape.
            let plain =
                |key: &String, _: &mut String| key != PRESERVE_CLIENT_IP && key != PROXY_PROTOCOL;
            attributes.push(backend.attributes.extract_if(.., plain).collect());
        }
    }
    // Another release may print an intent differently, which costs one full plan.
    AppliedDigest { shape: digest(&format!("{shape:?}")), attributes: digest(&attributes) }
}

pub fn difference(
    id: &ServiceId,
    objects: &Objects,
    records: &Records,
    config: &Config,
) -> Difference {
    let service = objects.services.get(id);
    match (records.of(id), service.and_then(|it| spec::read(it, objects, config).spec)) {
        (Some(record), Some(spec)) if is_own(record, records) => compare(record, &spec, objects),
        _ => Difference::Shape,
    }
}

/// The shortcut reads no tags, so it can use only a record that names this ledger.
fn is_own(record: &Record, records: &Records) -> bool {
    record.ledger.as_ref() == Some(&records.ledger)
}

fn is_certain(entry: &Entry) -> bool {
    entry.claimed(FieldKind::Target).all(|(_, claim)| !claim.pending)
}

/// Whether the ledger has every target that is wanted, and no other.
pub fn targets_follow(record: &Record, objects: &Objects) -> bool {
    record.resources.values().all(|entry| {
        let selection = entry.role.as_ref().and_then(|it| spec::select(&it.target_source, objects));
        selection.is_none_or(|it| is_certain(entry) && entry.targets().iter().eq(it.wanted.keys()))
    })
}

fn compare(record: &Record, spec: &Spec, objects: &Objects) -> Difference {
    let now = applied(spec);
    match &record.applied {
        Some(was) if *was == now && targets_follow(record, objects) => Difference::None,
        Some(was) if *was == now => Difference::Targets,
        Some(was) if was.shape == now.shape => Difference::Attributes,
        _ => Difference::Shape,
    }
}

/// `None` means that only a full plan will do. `inputs` needs only this Service's record.
pub fn shortcut(
    id: &ServiceId,
    inputs: &Inputs<'_>,
    seen: &Observed,
) -> Result<Option<Draft>, NotRead> {
    let Inputs { request, records, config, readings, .. } = inputs;
    let spec = readings.get(id).and_then(|reading| reading.spec.as_ref());
    let (Some(spec), Some(record)) = (spec, records.of(id)) else { return Ok(None) };
    let other_controller =
        request.objects.services.get(id).and_then(|one| spec::other_controller(one, config));
    let difference = compare(record, spec, &request.objects);
    if other_controller.is_some()
        || !is_own(record, records)
        || !matches!(difference, Difference::Targets | Difference::Attributes)
    {
        return Ok(None);
    }
    // Only a full plan reports findings, and the edit may have brought a new one.
    let warned = readings
        .get(id)
        .is_some_and(|it| it.findings.iter().any(|it| it.severity > Severity::Note));
    if warned && difference == Difference::Attributes {
        return Ok(None);
    }
    let neighbours = Neighbours::new(records);
    let mut planner = Planner::new(inputs, seen, &neighbours, id.into());
    let done = planner.attempt(|planner| {
        let edited = difference == Difference::Attributes;
        Ok(planner.follow_targets(spec) && (!edited || planner.follow_attributes(spec)?))
    })?;
    let plain = planner.draft.section.findings.is_empty();
    Ok((done == Some(true) && plain).then_some(planner.draft))
}

impl Planner<'_> {
    fn as_recorded(&self, key: &Key) -> Option<Held> {
        let entry = self.entry(key)?;
        let resource = Resource::existing(key.kind, entry.title(key), entry.id.as_ref()?, None);
        Some(Held::recorded(key, entry, resource))
    }

    fn follow_targets(&mut self, spec: &Spec) -> bool {
        for (key, entry) in self.entries(Kind::TargetGroup) {
            let (Some(held), Some(role)) = (self.as_recorded(key), &entry.role) else {
                return false;
            };
            let Some(selection) = spec::select(&role.target_source, &self.request.objects) else {
                continue;
            };
            if !self.is_plain_churn(entry, &selection, spec.security.node_rules) {
                return false;
            }
            let assumed: Targets =
                entry.targets().into_iter().map(|it| (it, Health::Healthy)).collect();
            // A target whose interface was found is inside the VPC. Without that, the group tells.
            let target_group =
                (!spec.security.node_rules).then(|| self.find_target_group(entry)).flatten();
            self.sync_targets(
                &held,
                target_group.map(|it| &it.shape.vpc),
                &selection,
                &assumed,
                &[],
                Vec::new(),
            );
        }
        true
    }

    /// Whether the ledger alone shows that the change is safe: the new targets can be reached, and
    /// most of those that could still be serving stay.
    fn is_plain_churn(&self, entry: &Entry, selection: &Selection, node_rules: bool) -> bool {
        let claimed = entry.targets();
        let (staying, going): (Vec<_>, Vec<_>) =
            claimed.iter().partition(|target| selection.wanted.contains_key(target));
        let cut_short = going.iter().filter(|target| !selection.leaving.contains(target)).count();
        let mut reachable = true;
        for (target, member) in selection.wanted.iter().filter(|it| !claimed.contains(it.0)) {
            let port = i32::from(target.port);
            let opens = |security_group: &_| {
                entry
                    .node_rules
                    .iter()
                    .any(|it| it.security_group == *security_group && it.rule.from == port)
            };
            reachable &= !node_rules
                || self
                    .interface(target, member, None)
                    .is_some_and(|it| it.security_groups.iter().any(opens));
        }
        is_certain(entry) && reachable && (cut_short == 0 || staying.len() > cut_short)
    }

    fn follow_attributes(&mut self, spec: &Spec) -> Planned<bool> {
        let defaults = default_load_balancer_attributes(spec.scheme.or_default());
        let mut wishes = vec![(Key::load_balancer(), &spec.attributes, defaults)];
        for (port, wish) in &spec.ports {
            wishes.push((Key::listener(port), &wish.attributes, default_listener_attributes()));
        }
        for (key, entry) in self.entries(Kind::TargetGroup) {
            let Some(TargetGroupRole { listener, protocol, target_source }) = &entry.role else {
                return Ok(false);
            };
            let mut backends = spec.ports.get(listener).into_iter().flat_map(|it| it.backends());
            let fed = backends.find(|it| {
                (&it.target_source.service, it.target_source.port)
                    == (&target_source.service, target_source.port)
            });
            let Some(backend) = fed else { return Ok(false) };
            wishes.push((
                key.clone(),
                &backend.attributes,
                default_target_group_attributes(*protocol, target_source.target_type),
            ));
        }
        for (key, desired, defaults) in wishes {
            let Some(held) = self.as_recorded(&key) else { return Ok(false) };
            if is_applied(&held.entry, desired, &defaults) {
                continue;
            }
            // What is shared has other claimants, whom only a full plan sees.
            if held.entry.moved_to.is_some() || !held.entry.ownership.is_owned() {
                return Ok(false);
            }
            let outcome = match presumed(&held.entry, desired, &defaults) {
                Some(now) => self.merge_attributes_over(&held, desired, &now, &defaults),
                None => self.merge_attributes(&held, desired, &defaults),
            }?;
            self.write_attributes(&held, &outcome, &[]);
        }
        let subject = self.subject();
        self.draft.begin_with(&subject, Edit::Applied(None));
        let done = Edit::Applied(Some(applied(spec)));
        self.draft.end_with(Verb::Record, &subject, "is settled").result(done).add();
        Ok(true)
    }
}

/// Its attributes by the ledger, where reading them could not spare anything: on a resource that
/// lbctl created, a value that is asked for replaces whatever is there.
fn presumed(entry: &Entry, desired: &Attributes, defaults: &Attributes) -> Option<Attributes> {
    let mut attributes = defaults.clone();
    for (key, claim) in entry.claimed(FieldKind::Attribute) {
        if claim.pending || !desired.contains_key(key) {
            return None;
        }
        attributes.insert(key.to_owned(), claim.value.clone());
    }
    let known = desired.keys().all(|key| defaults.contains_key(key));
    (known && entry.ownership.is_created()).then_some(attributes)
}

/// Whether the ledger says that the resource has these attributes and no others of lbctl's.
fn is_applied(entry: &Entry, desired: &Attributes, defaults: &Attributes) -> bool {
    let claimed: Attributes = entry
        .claimed(FieldKind::Attribute)
        .map(|(key, it)| (key.to_owned(), it.value.clone()))
        .collect();
    let known = |key: &String| {
        let untouched = entry.ownership.is_created() || key == PROXY_PROTOCOL;
        claimed.get(key).or(defaults.get(key).filter(|_| untouched))
    };
    claimed.keys().all(|key| desired.contains_key(key))
        && desired.iter().all(|(key, value)| known(key) == Some(value))
}
