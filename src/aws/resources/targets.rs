//! Plans which targets a target group has.

use std::collections::BTreeSet;

use super::{
    quorums, sharing,
    target_checks::{PlannedTargets, TARGETS_IN_A_ZONE},
};
use crate::{
    aws::{
        context::Context,
        model::{
            Barrier, Condition, Draft, Health, Host, Quorum, Registration, Selection, StepBuilder,
            Target, TargetDetails, TargetType, Targets, VpcId, Write,
        },
        spec,
    },
    engine::{
        ManagedResource, Output, StepId, Timeout, Verb,
        merge::{Cause, Decision, Merge},
    },
    ledger::{Entry, TargetSource},
    model::{Change, Code, Field, FieldKind, Finding, Kind, Resource},
};

/// The targets of one target group that are to be registered and deregistered.
pub struct TargetsDiff<'a> {
    selection: Selection,
    observed: &'a Targets,
    writes: Vec<Decision<Target>>,
    /// These wanted QUIC targets are registered with another server id, and have to leave first.
    outdated: Vec<Registration>,
    /// The targets' health was not read, and the caller knows that enough of them stay.
    pub is_safe_without_waiting: bool,
    /// No pod had to be left out.
    pub has_all_endpoints: bool,
}

/// Returns the targets that the Service's endpoints or nodes give, or notes that they are not known.
pub fn resolve(
    context: &Context<'_>,
    target_group: &Resource,
    source: &TargetSource,
    output: &mut Output,
) -> Option<Selection> {
    let selection = spec::select(source, &context.request.objects);
    if selection.is_none() {
        let what = if source.target_type == TargetType::Ip {
            "its EndpointSlices are"
        } else {
            "the Nodes or the Service's nodePort are"
        };
        let message = format!("{what} not known, so targets are left alone");
        output.report(Finding::note(Code::TargetsUnknown, target_group, message));
    }
    selection
}

/// Returns whether none of the Service's targets is in the target group yet.
pub fn has_none(entry: &Entry, observed: &Targets) -> bool {
    let ours = entry.targets();
    !sharing::registered(observed).any(|target| ours.contains(target))
}

pub fn diff<'a>(
    context: &Context<'_>,
    managed: &ManagedResource,
    mut selection: Selection,
    observed: &'a Targets,
    output: &mut Output,
) -> TargetsDiff<'a> {
    let left_out = if is_quic(managed) {
        leave_out_pods_without_server_id(&mut selection, observed)
    } else {
        0
    };
    if left_out > 0 {
        let message =
            format!("no QUIC server id is known for {left_out} of its pods, which are left out");
        let remedy = "set AWS_LBC_QUIC_SERVER_ID in the container that the pod's annotation \
                      aws-load-balancer-quic-enabled-containers names; with -f, include the Pods";
        output.report(Finding::warning(Code::TargetsUnknown, &managed.resource, message, remedy));
    }
    let outdated = with_outdated_server_id(context, managed, &selection, observed);
    let current = sharing::registered(observed)
        .filter(|target| outdated.iter().all(|outdated| outdated.target != **target));
    // Pods that cannot be registered are not the same as no pods, so the old targets stay.
    let writes = if left_out > 0 && selection.wanted.is_empty() {
        Vec::new()
    } else {
        let merge = Merge::new(&managed.entry);
        output.accept(managed, merge.set(FieldKind::Target, selection.wanted.keys(), current))
    };
    TargetsDiff {
        selection,
        observed,
        writes,
        outdated,
        is_safe_without_waiting: false,
        has_all_endpoints: left_out == 0,
    }
}

/// Returns the QUIC targets whose address has gone to a pod with another server id.
fn with_outdated_server_id(
    context: &Context<'_>,
    managed: &ManagedResource,
    selection: &Selection,
    observed: &Targets,
) -> Vec<Registration> {
    let is_outdated = |Registration { target, quic_server_id, .. }: &&Registration| {
        let wanted =
            selection.wanted.get(target).and_then(|details| details.quic_server_id.as_ref());
        let is_registered = observed.get(target).is_some_and(|health| *health != Health::Draining);
        is_registered
            && wanted
                .zip(quic_server_id.as_ref())
                .is_some_and(|(wanted, registered)| wanted != registered)
    };
    quic_registrations(context, managed).iter().filter(is_outdated).cloned().collect()
}

fn quic_registrations<'a>(context: &Context<'a>, managed: &ManagedResource) -> &'a [Registration] {
    if is_quic(managed) && !managed.is_new() {
        context.observed.registrations(&managed.arn())
    } else {
        &[]
    }
}

/// AWS registers no QUIC target without a server id. Returns how many pods were left out.
fn leave_out_pods_without_server_id(selection: &mut Selection, observed: &Targets) -> usize {
    let (registered, all) =
        (BTreeSet::from_iter(sharing::registered(observed)), selection.wanted.len());
    selection
        .wanted
        .retain(|target, member| member.quic_server_id.is_some() || registered.contains(target));
    all - selection.wanted.len()
}

/// What the registration of new targets has to wait for.
#[derive(Default)]
pub struct Prerequisites {
    /// These steps change the path to the targets.
    pub steps: Vec<StepId>,
    pub barriers: Vec<Barrier>,
}

/// Registers before it deregisters, except for targets that no longer serve. Without `vpc`, every new
/// address is known to be inside the VPC.
pub fn steps(
    context: &Context<'_>,
    managed: &ManagedResource,
    vpc: Option<&VpcId>,
    diff: &TargetsDiff<'_>,
    Prerequisites { steps: after, barriers }: Prerequisites,
    draft: &mut Draft,
) -> Vec<StepId> {
    let (removed, added): (Vec<_>, Vec<_>) =
        diff.writes.iter().cloned().partition(Decision::removes);
    let (dead, removed): (Vec<_>, Vec<_>) =
        removed.into_iter().partition(|write| diff.is_dead(&write.key, !after.is_empty()));
    let dead_removed = deregister(context, managed, vpc, &dead, draft).map(StepBuilder::add);
    // Near a quota, the new targets need the places of the dead ones.
    let claims = context.entries(Kind::TargetGroup).map(|(_, entry)| entry.claims.len());
    let is_near_quota =
        claims.sum::<usize>().max(diff.observed.len()) + added.len() > TARGETS_IN_A_ZONE;
    let room_made = if is_near_quota { dead_removed } else { None };
    let outdated_removed = deregister_outdated(managed, &diff.outdated, draft);

    let has_wanted_target =
        sharing::registered(diff.observed).any(|target| diff.selection.wanted.contains_key(target));
    let registered = (!added.is_empty()).then(|| {
        register(context, managed, vpc, &diff.selection, &added, draft)
            .tolerating_refused_targets(has_wanted_target)
            .after(after.clone())
            .after(room_made)
            .after(outdated_removed)
            .awaits(barriers)
            .add()
    });
    let mut steps = Vec::from_iter(dead_removed.into_iter().chain(registered));
    let mut replaced_by = Vec::from_iter(registered);
    if let Some(quorums) = diff.unmet_quorums(context, managed, vpc, &removed) {
        let healthy = draft
            .step(Verb::Wait, &managed.resource, "until enough new targets are healthy")
            .after(replaced_by)
            .after(after)
            .timeout(Timeout::ProceedAfter { seconds: context.config.timeouts.health })
            .call(Condition::Healthy { target_group: managed.arn(), quorums });
        replaced_by = vec![healthy.add()];
    }
    steps.extend(
        deregister(context, managed, vpc, &removed, draft)
            .map(|step| step.after(replaced_by).add()),
    );
    steps
}

impl TargetsDiff<'_> {
    /// Returns what the checks of zones and quotas need to know.
    pub fn planned<'p>(
        &'p self,
        target_group: &'p Resource,
        is_cross_zone: Option<bool>,
    ) -> PlannedTargets<'p> {
        let Self { selection, observed, writes, outdated, .. } = self;
        let removed = writes.iter().filter(|write| write.removes()).count();
        let added = writes.len() - removed;
        let count_after = (sharing::registered(observed).count() + added)
            .saturating_sub(removed + outdated.len());
        PlannedTargets {
            target_group,
            selection,
            observed,
            count_after,
            adds_targets: added > 0,
            removes_all_healthy: {
                let gone: BTreeSet<_> =
                    writes.iter().filter(|write| write.removes()).map(|write| &write.key).collect();
                let mut healthy =
                    observed.iter().filter(|(_, health)| **health == Health::Healthy).peekable();
                healthy.peek().is_some() && healthy.all(|(target, _)| gone.contains(target))
            },
            is_cross_zone,
        }
    }

    /// Returns whether a target that is no longer wanted has stopped serving.
    fn is_dead(&self, target: &Target, path_changes: bool) -> bool {
        let fails = matches!(self.observed.get(target), Some(Health::Unhealthy | Health::Unused));
        self.selection.leaving.contains(target) || (fails && !path_changes)
    }
    /// Returns whether some target is draining, or will be once the plan is applied.
    pub fn has_draining(&self) -> bool {
        self.writes.iter().any(Decision::removes)
            || self.observed.values().any(|health| *health == Health::Draining)
    }

    /// Returns what the wanted targets must meet before the `removed` ones go, unless they meet it now.
    fn unmet_quorums(
        &self,
        context: &Context<'_>,
        managed: &ManagedResource,
        vpc: Option<&VpcId>,
        removed: &[Decision<Target>],
    ) -> Option<Vec<Quorum>> {
        let Self { selection, observed, .. } = self;
        let has = |health| observed.values().any(|observed| *observed == health);
        let has_no_traffic = has(Health::Unused) && !has(Health::Healthy);
        if removed.is_empty()
            || selection.wanted.is_empty()
            || has_no_traffic
            || self.is_safe_without_waiting
        {
            return None;
        }
        let source = managed.entry.role.as_ref().map(|role| &role.target_source);
        let wanted = selection.wanted.keys().cloned().collect();
        // The targets that stay healthy replace nothing, so they count on both sides.
        let is_healthy = |target: &&Target| observed.get(target) == Some(&Health::Healthy);
        let staying = selection.wanted.keys().filter(is_healthy);
        let serving: Vec<&Target> = removed.iter().map(|write| &write.key).chain(staying).collect();
        let whole = Quorum {
            serving_before: Some(serving.len()),
            ..quorums::of_target_group(source, &wanted, &context.request.objects)
        };
        let mut quorums = vpc.map_or(Vec::new(), |vpc| {
            let losing =
                quorums::count_by_zone(context, vpc, removed.iter().map(|write| &write.key));
            let mut counts = quorums::count_by_zone(context, vpc, serving);
            counts.retain(|zone, _| losing.contains_key(zone));
            quorums::in_zones(context, vpc, &whole, &counts)
        });
        quorums.insert(0, whole);
        // A wanted target that is missing or draining is about to be registered.
        let health_of = |target: &Target| match observed.get(target) {
            None | Some(Health::Draining) => Some(Health::Initial),
            health => health.copied(),
        };
        quorums.iter().any(|quorum| quorum.shortfall(health_of).is_some()).then_some(quorums)
    }
}

fn register<'d>(
    context: &Context<'_>,
    managed: &ManagedResource,
    vpc: Option<&VpcId>,
    selection: &Selection,
    added: &[Decision<Target>],
    draft: &'d mut Draft,
) -> StepBuilder<'d> {
    let with_details = |Decision { key: target, .. }: &Decision<Target>| {
        let TargetDetails { quic_server_id, zone, .. } =
            selection.wanted.get(target).cloned().unwrap_or_default();
        let quic_server_id = if is_quic(managed) { quic_server_id } else { None };
        Registration { quic_server_id, zone, ..registration(context, target, vpc) }
    };
    let write = Write::Register {
        target_group: managed.arn(),
        targets: added.iter().map(with_details).collect(),
    };
    let is_drift = added.iter().any(|write| write.cause == Cause::Drift);
    let reason = if is_drift { "drift: registers targets again" } else { "registers targets" };
    draft.step_on(Verb::Update, managed, reason).writing(&managed.key, added).call(write)
}

fn deregister<'d>(
    context: &Context<'_>,
    managed: &ManagedResource,
    vpc: Option<&VpcId>,
    removed: &[Decision<Target>],
    draft: &'d mut Draft,
) -> Option<StepBuilder<'d>> {
    if removed.is_empty() {
        return None;
    }
    // AWS deregisters a QUIC target only by the server id that it was registered with.
    let as_registered = |Decision { key: target, .. }: &Decision<Target>| {
        let registered = quic_registrations(context, managed)
            .iter()
            .find(|registered| registered.target == *target);
        registered.cloned().unwrap_or_else(|| registration(context, target, vpc))
    };
    let targets = removed.iter().map(as_registered).collect();
    let step =
        draft.step_on(Verb::Update, managed, "deregisters targets").writing(&managed.key, removed);
    Some(step.call(Write::Deregister { target_group: managed.arn(), targets }))
}

fn deregister_outdated(
    managed: &ManagedResource,
    outdated: &[Registration],
    draft: &mut Draft,
) -> Option<StepId> {
    let removal = |outdated: &Registration| Change {
        field: Field::new(FieldKind::Target, &outdated.target),
        last_applied: None,
        observed: Some(String::new()),
        desired: None,
    };
    (!outdated.is_empty()).then(|| {
        draft
            .step_on(Verb::Update, managed, "deregisters targets whose server id has changed")
            .changes(outdated.iter().map(removal))
            .call(Write::Deregister { target_group: managed.arn(), targets: outdated.to_vec() })
            .add()
    })
}

/// Starts the step that deregisters those of the `registered` targets that are this Service's.
pub fn remove<'d>(
    context: &Context<'_>,
    managed: &ManagedResource,
    vpc: &VpcId,
    registered: &BTreeSet<Target>,
    draft: &'d mut Draft,
) -> Option<StepBuilder<'d>> {
    let removed = Merge::new(&managed.entry).set(FieldKind::Target, [], registered).writes;
    deregister(context, managed, Some(vpc), &removed, draft)
}

fn registration(context: &Context<'_>, target: &Target, vpc: Option<&VpcId>) -> Registration {
    let outside_vpc = match (&target.host, vpc) {
        (Host::Ip(address), Some(id)) => {
            // AWS goes by the VPC's subnets, and not by its address ranges.
            !context
                .observed
                .subnets()
                .iter()
                .any(|subnet| subnet.vpc == *id && subnet.contains(*address))
        }
        (Host::Instance(_), _) | (_, None) => false,
    };
    Registration { target: target.clone(), outside_vpc, quic_server_id: None, zone: None }
}

fn is_quic(managed: &ManagedResource) -> bool {
    managed.entry.role.as_ref().is_some_and(|role| role.protocol.is_quic())
}
