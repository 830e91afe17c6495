//! Plans a change of targets or attributes from the record alone, so that it takes few calls.

use std::collections::BTreeSet;

use super::record;
use crate::{
    aws::{
        context::{Context, EarlierDrafts, LedgerIndex, ParsedRequest, PlanResult, attempt},
        model::{
            Attributes, Draft, Health, PROXY_PROTOCOL, SecurityGroupId, Selection, Spec, Target,
            TargetDetails, Targets, default_listener_attributes, default_load_balancer_attributes,
            default_target_group_attributes,
        },
        observe::{NotRead, Observed},
        resources::{attributes, recorded, targets, targets::Prerequisites},
        spec,
        spec::{Difference, ParsedService},
    },
    engine::{ManagedResource, PlanInputs},
    ledger::{Entry, TargetGroupRole},
    model::{FieldKind, Key, Kind, Resource, ServiceId, Severity},
};

/// Returns `None` if only a full plan will do. `parsed` needs only this Service's record.
pub fn plan(
    parsed: &ParsedRequest<'_>,
    observed: &Observed,
    id: &ServiceId,
) -> Result<Option<Draft>, NotRead> {
    let PlanInputs { config, request, records } = parsed.inputs;
    let (Some(ParsedService { spec: Some(spec), findings, .. }), Some(service)) =
        (parsed.services.get(id), request.objects.services.get(id))
    else {
        return Ok(None);
    };
    let has_attributes_edit = match spec::difference(id, Some(spec), &request.objects, records) {
        Difference::Targets => false,
        Difference::Attributes => true,
        Difference::None | Difference::Other => return Ok(None),
    };
    // Only a full plan reports findings, and the edit may have brought a new one.
    let may_have_new_warning =
        has_attributes_edit && findings.iter().any(|finding| finding.severity > Severity::Note);
    if may_have_new_warning || spec::other_controller(service, config).is_some() {
        return Ok(None);
    }
    let (ledger, earlier) = (LedgerIndex::new(records), EarlierDrafts::default());
    let context = Context::new(parsed, observed, &ledger, &earlier, id.into());
    let mut draft = Draft::new(id.into());
    let is_complete = attempt(observed, &mut draft, |draft| {
        Ok(sync_targets(&context, spec, draft)
            && (!has_attributes_edit || sync_attributes(&context, spec, draft)?))
    })?;
    Ok((is_complete == Ok(true) && draft.output.section.findings.is_empty()).then_some(draft))
}

fn as_recorded(context: &Context<'_>, key: &Key) -> Option<ManagedResource> {
    let entry = context.entry(key)?;
    let resource = Resource::existing(key.kind, entry.title(key), entry.id.as_ref()?, None);
    Some(ManagedResource::existing(key, entry.clone(), resource))
}

/// Returns false if only a full plan will do.
fn sync_targets(context: &Context<'_>, spec: &Spec, draft: &mut Draft) -> bool {
    for (key, entry) in context.entries(Kind::TargetGroup) {
        let (Some(managed), Some(role)) = (as_recorded(context, key), &entry.role) else {
            return false;
        };
        let Some(selection) = spec::select(&role.target_source, &context.request.objects) else {
            continue;
        };
        if !is_safe_without_reading(context, entry, &selection, spec.security.node_rules) {
            return false;
        }
        let assumed: Targets = presumed_targets(entry, &selection)
            .into_iter()
            .map(|target| (target, Health::Healthy))
            .collect();
        // A target whose interface was found is inside the VPC. Without node rules none is looked for.
        let found =
            if spec.security.node_rules { None } else { recorded::target_group(context, entry) };
        let mut diff = targets::diff(context, &managed, selection, &assumed, &mut draft.output);
        diff.is_safe_without_waiting = true;
        draft.record_claims();
        targets::steps(
            context,
            &managed,
            found.map(|found| &found.shape.vpc),
            &diff,
            Prerequisites::default(),
            draft,
        );
    }
    true
}

/// Returns the targets that the record takes to be registered. A registration that was never confirmed
/// is sent again if its target is still wanted, and undone if not.
fn presumed_targets(entry: &Entry, selection: &Selection) -> BTreeSet<Target> {
    let claims = entry.claimed(FieldKind::Target);
    let targets = claims.filter_map(|(name, claim)| Some((name.parse::<Target>().ok()?, claim)));
    targets
        .filter(|(target, claim)| !(claim.pending && selection.wanted.contains_key(target)))
        .map(|(target, _)| target)
        .collect()
}

/// Returns whether the record alone shows that a change of targets is safe. The new targets must be
/// reachable, and most of those that could still be serving must stay.
fn is_safe_without_reading(
    context: &Context<'_>,
    entry: &Entry,
    selection: &Selection,
    needs_node_rules: bool,
) -> bool {
    let claimed = presumed_targets(entry, selection);
    let (staying, going): (Vec<_>, Vec<_>) =
        claimed.iter().partition(|target| selection.wanted.contains_key(target));
    let still_serving = going.iter().filter(|target| !selection.leaving.contains(target)).count();
    let is_unreachable = |(target, member): &(&Target, &TargetDetails)| {
        let has_rule = |id: &SecurityGroupId| {
            entry.node_rules.iter().any(|node_rule| {
                node_rule.security_group == *id
                    && node_rule.rule.from == i32::from(target.port)
                    && !entry.is_giving_up(node_rule)
            })
        };
        needs_node_rules
            && !context
                .observed
                .interface_of(&target.host, member.instance.as_ref(), None)
                .is_some_and(|interface| interface.security_groups.iter().any(has_rule))
    };
    // Every new target is asked about, so that their interfaces are read in one round of calls.
    let unreachable = selection
        .wanted
        .iter()
        .filter(|(target, _)| !claimed.contains(target))
        .filter(is_unreachable)
        .count();
    unreachable == 0 && (still_serving == 0 || staying.len() > still_serving)
}

/// Returns false if only a full plan will do.
fn sync_attributes(context: &Context<'_>, spec: &Spec, draft: &mut Draft) -> PlanResult<bool> {
    let Some(resources) = desired_attributes(context, spec) else { return Ok(false) };
    for (key, desired, defaults) in resources {
        let desired = &desired;
        let Some(managed) = as_recorded(context, &key) else { return Ok(false) };
        if is_applied(&managed.entry, desired, &defaults) {
            continue;
        }
        // What is shared has other claimants, whom only a full plan sees.
        if managed.entry.moved_to.is_some() || !managed.is_owned() {
            return Ok(false);
        }
        let diff = match presumed_attributes(&managed.entry, desired, &defaults) {
            Some(presumed) => attributes::diff_against(
                context,
                &managed,
                desired,
                &presumed,
                &defaults,
                &mut draft.output,
            )?,
            None => attributes::diff(context, &managed, desired, &defaults, &mut draft.output)?,
        };
        draft.record_claims();
        attributes::steps(&managed, &diff, draft);
    }
    record::mark_applied(context, spec, draft);
    Ok(true)
}

/// Returns the desired and the default attributes of each resource, or `None` if the record does not
/// fit the Service.
fn desired_attributes(
    context: &Context<'_>,
    spec: &Spec,
) -> Option<Vec<(Key, Attributes, Attributes)>> {
    let mut resources = vec![(
        Key::load_balancer(),
        spec.attributes.clone(),
        default_load_balancer_attributes(spec.scheme.or_default()),
    )];
    for (port, listener) in &spec.ports {
        resources.push((
            Key::listener(port),
            listener.attributes.clone(),
            default_listener_attributes(),
        ));
    }
    for (key, entry) in context.entries(Kind::TargetGroup) {
        let TargetGroupRole { listener, protocol, target_source } = entry.role.as_ref()?;
        let target_group = spec
            .ports
            .get(listener)?
            .backends()
            .find(|backend| backend.target_source.is_same_port_as(target_source))?;
        resources.push((
            key.clone(),
            attributes::of_target_group(target_group, entry),
            default_target_group_attributes(*protocol, target_source.target_type),
        ));
    }
    Some(resources)
}

/// Returns a resource's attributes according to the record, where reading them could change nothing.
/// On a resource that lbctl created, a value that the Service asks for replaces whatever is there.
fn presumed_attributes(
    entry: &Entry,
    desired: &Attributes,
    defaults: &Attributes,
) -> Option<Attributes> {
    let mut attributes = defaults.clone();
    for (key, claim) in entry.claimed(FieldKind::Attribute) {
        if claim.pending || !desired.contains_key(key) {
            return None;
        }
        attributes.insert(key.to_owned(), claim.value.clone());
    }
    let are_all_known = desired.keys().all(|key| defaults.contains_key(key));
    (are_all_known && entry.ownership.is_created()).then_some(attributes)
}

/// Returns whether the record says that a resource has these attributes, and no others of lbctl's.
fn is_applied(entry: &Entry, desired: &Attributes, defaults: &Attributes) -> bool {
    let claimed: Attributes = entry
        .claimed(FieldKind::Attribute)
        .map(|(key, claim)| (key.to_owned(), claim.value.clone()))
        .collect();
    let recorded = |key: &String| {
        let has_default = entry.ownership.is_created() || key == PROXY_PROTOCOL;
        claimed.get(key).or(if has_default { defaults.get(key) } else { None })
    };
    claimed.keys().all(|key| desired.contains_key(key))
        && desired.iter().all(|(key, value)| recorded(key) == Some(value))
}
