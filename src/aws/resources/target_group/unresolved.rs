//! Keeps the targets of a target group up to date from its entry alone.
//!
//! This is for a target group that still serves although the first pass did not resolve it. Its
//! listener may be blocked, or another target group may be replacing it.

use crate::{
    aws::{
        context::{Context, PlanResult},
        model::Draft,
        resources::{
            node_rules::{needed, recorded_needs, recorded_needs::ServiceNodeRules},
            ownership, recorded, targets,
            targets::Prerequisites,
        },
    },
    engine::{Exposure, ManagedResource, StepId},
    ledger::{Entry, Unused},
    model::{Key, Kind},
};

/// `exposure` is what blockers have kept from taking effect. Returns the steps that were added.
pub fn follow_endpoints(
    context: &Context<'_>,
    key: &Key,
    entry: &Entry,
    exposure: Exposure,
    draft: &mut Draft,
) -> PlanResult<Vec<StepId>> {
    // A target group that is draining must not get its targets back.
    if entry.unused_since.contains_key(&Unused::Targets) {
        return Ok(Vec::new());
    }
    let (Some(found), Some(role)) = (recorded::target_group(context, entry), &entry.role) else {
        return Ok(Vec::new());
    };
    let managed = ManagedResource::existing(
        key,
        entry.clone(),
        context.elb_resource(Kind::TargetGroup, &found.arn),
    );
    ownership::check_not_transferred(context, &managed, context.observed.tags(&found.arn))?;
    let observed = context.observed.targets(&found.arn);
    let Some(selection) =
        targets::resolve(context, &managed.resource, &role.target_source, &mut draft.output)
    else {
        return Ok(Vec::new());
    };

    // Source ranges may be what is blocked, even if the Service cannot be read.
    let has_source_ranges =
        context.service().is_some_and(|service| !service.source_ranges.is_empty());
    let exposure = if has_source_ranges { Exposure::SourceRanges } else { exposure };
    // What is blocked may be the very thing that keeps clients out, so an empty target group stays empty.
    if exposure != Exposure::None && targets::has_none(entry, observed) {
        return Ok(Vec::new());
    }
    let Some(node_rules) = needed::as_recorded(
        context,
        &managed,
        &found.shape,
        &selection,
        exposure,
        &mut draft.output,
    )?
    else {
        return Ok(Vec::new());
    };
    let own = ServiceNodeRules::of(&draft.record_after(context.record));
    let addition =
        needed::addition_within_limits(context, &managed, &node_rules, &own, &mut draft.output)?;
    let diff = targets::diff(context, &managed, selection, observed, &mut draft.output);

    let mut steps = Vec::from_iter(
        addition.map(|addition| recorded_needs::add(context, &managed, &addition, draft)),
    );
    steps.extend(recorded_needs::mark_in_use(&managed, &node_rules, draft));
    draft.record_claims();
    let prerequisites = Prerequisites { steps: steps.clone(), barriers: Vec::new() };
    steps.extend(targets::steps(
        context,
        &managed,
        Some(&found.shape.vpc),
        &diff,
        prerequisites,
        draft,
    ));
    Ok(steps)
}
