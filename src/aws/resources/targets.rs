//! Plans which targets a target group has.

use std::collections::BTreeSet;

use super::sharing;
use crate::{
    aws::{
        context::Context,
        model::{
            Barrier, Condition, Draft, Health, Host, Registration, Selection, StepBuilder, Target,
            TargetType, Targets, VpcId, Write,
        },
        spec,
    },
    engine::{
        ManagedResource, Output, StepId, Timeout, Verb,
        merge::{Cause, Decision, Merge},
    },
    ledger::{Entry, TargetSource},
    model::{Code, FieldKind, Finding, Resource},
};

/// The targets of one target group that are to be registered and deregistered.
pub struct TargetsDiff<'a> {
    selection: Selection,
    observed: &'a Targets,
    writes: Vec<Decision<Target>>,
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
            "the Nodes, or its nodePort, are"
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
    // Pods that cannot be registered are not the same as no pods, so the old targets stay.
    let writes = if left_out > 0 && selection.wanted.is_empty() {
        Vec::new()
    } else {
        let merge = Merge::new(&managed.entry);
        output.accept(
            managed,
            merge.set(FieldKind::Target, selection.wanted.keys(), sharing::registered(observed)),
        )
    };
    TargetsDiff { selection, observed, writes, has_all_endpoints: left_out == 0 }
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

/// Notes the registered targets that are not this Service's. Returns whether there are any.
pub fn note_foreign(
    managed: &ManagedResource,
    selection: &Selection,
    observed: &Targets,
    output: &mut Output,
) -> bool {
    let ours = managed.entry.targets();
    let is_foreign =
        |target: &&Target| !ours.contains(target) && !selection.wanted.contains_key(target);
    let foreign: Vec<_> = sharing::registered(observed).filter(is_foreign).collect();
    if !foreign.is_empty() {
        let message = format!(
            "targets that are not this Service's stay: {}",
            sharing::list_targets(&foreign)
        );
        output.report(Finding::note(Code::ForeignMembers, &managed.resource, message));
    }
    !foreign.is_empty()
}

/// What the registration of new targets has to wait for.
#[derive(Default)]
pub struct Prerequisites {
    /// These steps change the path to the targets.
    pub steps: Vec<StepId>,
    pub barriers: Vec<Barrier>,
}

/// Registers before it deregisters. Without `vpc`, every address is known to be inside the VPC.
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
    let registered = register(context, managed, vpc, &diff.selection, &added, draft)
        .map(|step| step.after(after.clone()).awaits(barriers).add());
    let (later, at_once): (Vec<_>, Vec<_>) = removed
        .into_iter()
        .partition(|write| diff.stays_until_replaced(&write.key, !after.is_empty()));
    let mut steps = Vec::from_iter(registered);
    steps.extend(
        deregister(context, managed, vpc, &at_once, draft).map(|step| step.after(registered).add()),
    );
    if !later.is_empty() {
        let among = diff.selection.wanted.keys().cloned().collect();
        let healthy = draft
            .step(Verb::Wait, &managed.resource, "until a new target is healthy")
            .after(registered)
            .after(after)
            .timeout(Timeout::ProceedAfter { seconds: context.config.timeouts.health })
            .call(Condition::Healthy { target_group: managed.arn(), among })
            .add();
        steps.extend(
            deregister(context, managed, vpc, &later, draft)
                .map(|step| step.after([healthy]).add()),
        );
    }
    steps
}

impl TargetsDiff<'_> {
    /// Returns whether an old target may still be serving while none of the new ones is.
    fn stays_until_replaced(&self, target: &Target, path_changes: bool) -> bool {
        let Self { selection, observed, .. } = self;
        // A target that fails today may serve again once earlier steps have repaired the path to it.
        let may_serve =
            path_changes || matches!(observed.get(target), Some(Health::Healthy | Health::Initial));
        may_serve && !selection.leaving.contains(target) && !self.needs_no_old_target()
    }

    fn needs_no_old_target(&self) -> bool {
        let Self { selection, observed, .. } = self;
        let has = |health| observed.values().any(|observed| *observed == health);
        selection.wanted.is_empty()
            || selection.wanted.keys().any(|target| observed.get(target) == Some(&Health::Healthy))
            || (has(Health::Unused) && !has(Health::Healthy))
    }
}

fn register<'d>(
    context: &Context<'_>,
    managed: &ManagedResource,
    vpc: Option<&VpcId>,
    selection: &Selection,
    added: &[Decision<Target>],
    draft: &'d mut Draft,
) -> Option<StepBuilder<'d>> {
    if added.is_empty() {
        return None;
    }
    let with_server_id = |Decision { key: target, .. }: &Decision<Target>| {
        let member = if is_quic(managed) { selection.wanted.get(target) } else { None };
        let quic_server_id = member.and_then(|member| member.quic_server_id.clone());
        Registration { quic_server_id, ..registration(context, target, vpc) }
    };
    let write = Write::Register {
        target_group: managed.arn(),
        targets: added.iter().map(with_server_id).collect(),
    };
    let is_drift = added.iter().any(|write| write.cause == Cause::Drift);
    let reason = if is_drift { "drift: registers targets again" } else { "registers targets" };
    Some(draft.step_on(Verb::Update, managed, reason).writing(&managed.key, added).call(write))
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
    let targets = removed.iter().map(|write| registration(context, &write.key, vpc)).collect();
    let step =
        draft.step_on(Verb::Update, managed, "deregisters targets").writing(&managed.key, removed);
    Some(step.call(Write::Deregister { target_group: managed.arn(), targets }))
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
            let vpcs = context.observed.vpcs().iter().filter(|vpc| vpc.id == *id);
            !vpcs.flat_map(|vpc| &vpc.cidrs).any(|cidr| cidr.contains(address))
        }
        (Host::Instance(_), _) | (_, None) => false,
    };
    Registration { target: target.clone(), outside_vpc, quic_server_id: None }
}

fn is_quic(managed: &ManagedResource) -> bool {
    managed.entry.role.as_ref().is_some_and(|role| role.protocol.is_quic())
}
