//! Moves a live load balancer between lbctl and other controllers, Terraform or CloudFormation.
//!
//! The provider plans the resources in AWS. This module adds to that plan the steps that make the
//! other controller stop or start. It also adds the advice that operators need for their own code.

mod generate_manifest;
mod give;
mod hazards;
mod infer_annotations;
mod migration;
mod objections;
mod parts;
mod take;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

pub use generate_manifest::generate_manifest;

use crate::{
    aws::{
        AwsProvider,
        iac::{cloudformation, terraform},
        model::{Arn, Draft, LoadBalancerDetails, Plan, Step},
        observe::observe,
        spec::{OtherController, other_controller},
    },
    cloud::Result,
    engine::{Adoption, Goal, PlanInputs, Successor, Verb},
    k8s::migration::Handover,
    ledger::{Edit, Record},
    model::{Code, Finding, Resource, ServiceId},
};

/// Plans a request, with whatever change of controller or tool its goals ask for.
pub async fn plan(provider: &AwsProvider, inputs: PlanInputs<'_>) -> Result<Plan> {
    let mut request = Cow::Borrowed(inputs.request);
    let mut refused = Vec::new();
    for (id, goal) in &inputs.request.goals {
        if let Some(blocker) = unfinished_handover(inputs, id, goal) {
            request.to_mut().goals.remove(id);
            refused.push(parts::draft_with_finding(id, blocker));
        } else if let Some(moved) = take::service_after_take_over(inputs, id, goal) {
            request.to_mut().objects.services.insert(id.clone(), moved.into());
        }
    }
    let mut plan = provider.plan(PlanInputs { request: &request, ..inputs }).await?;
    refused.into_iter().for_each(|draft| plan.append(draft));
    for (id, goal) in &request.goals {
        match goal {
            Goal::Adopt(adoption) => adopt(provider, inputs, id, adoption, &mut plan).await?,
            Goal::Release(Some(successor)) => {
                release_to(provider, inputs, id, *successor, &mut plan).await?
            }
            Goal::Serve => forget_handover_of_earlier_service(inputs, id, &mut plan),
            Goal::Release(None) | Goal::Destroy => {}
        }
    }
    Ok(plan)
}

async fn adopt(
    provider: &AwsProvider,
    inputs: PlanInputs<'_>,
    id: &ServiceId,
    adoption: &Adoption,
    plan: &mut Plan,
) -> Result<()> {
    if plan.blocks(&id.into()) || !(adoption.take_over || adoption.owned.is_some()) {
        return Ok(());
    }
    let records = plan.simulate(inputs.records);
    let Some(record) = records.of(id) else { return Ok(()) };
    let Some(details) = read_details(provider, inputs, record).await? else { return Ok(()) };
    if adoption.take_over {
        take::take_over(inputs, id, record, &details, plan);
    }
    // lbctl owns nothing after a refused take-over.
    if adoption.owned.is_some() && !plan.blocks(&id.into()) {
        plan.append(advise_former_owners(inputs, id, record, &details));
    }
    Ok(())
}

/// Returns advice on how to make Terraform and CloudFormation forget what lbctl now owns.
fn advise_former_owners(
    inputs: PlanInputs<'_>,
    id: &ServiceId,
    record: &Record,
    details: &LoadBalancerDetails,
) -> Draft {
    let owned = parts::owned_ids(record);
    let owned_parts = details.parts().filter(|(part, _)| owned.contains(part.id()));
    let makers: Vec<_> = owned_parts
        .filter_map(|(part, tags)| parts::resource(inputs, details, &part, tags).maker)
        .collect();
    let mut draft = Draft::new(id.into());
    draft.output.section.advice.extend(terraform::removal::advice(
        details,
        &owned,
        &inputs.request.makers,
    ));
    draft.output.section.advice.extend(cloudformation::source::retain_advice(&makers));
    draft
}

async fn release_to(
    provider: &AwsProvider,
    inputs: PlanInputs<'_>,
    id: &ServiceId,
    successor: Successor,
    plan: &mut Plan,
) -> Result<()> {
    let (record, subject) = (inputs.records.of(id), Resource::service(id));
    let controller = inputs
        .request
        .objects
        .live_service(id)
        .and_then(|service| other_controller(service, inputs.config));
    let is_done_already =
        successor == Successor::Lbc && record.is_none() && controller == Some(OtherController::Lbc);
    if plan.blocks(&id.into()) || is_done_already {
        return Ok(());
    }
    let details = if let Some(record) = record {
        read_details(provider, inputs, record).await?
    } else {
        None
    };
    let Some((record, mut details)) = record.zip(details) else {
        let message = format!("lbctl holds no load balancer for it to hand to {successor}");
        let remedy = "adopt one first; `lbctl release` without --to forgets what is left";
        parts::refuse(plan, id, [Finding::blocker(Code::NotFound, &subject, message, remedy)]);
        return Ok(());
    };
    for write in plan.steps.iter().filter(|step| step.is_pending()).filter_map(Step::write) {
        details.simulate(write);
    }
    // A resource that is still in Terraform's state needs no import.
    let mut released = parts::owned_ids(record);
    released
        .retain(|id| successor != Successor::Terraform || !inputs.request.makers.contains_key(id));
    let mut draft = Draft::new(id.into());
    match successor {
        Successor::Lbc => {
            return give::give_to_lbc(provider, inputs, id, record, &details, plan).await;
        }
        _ if released.is_empty() => {
            let message = "nothing needs an import: lbctl owns none of it, or the state has it all";
            draft.report(Finding::note(Code::ForeignMembers, &subject, message));
        }
        Successor::Terraform => {
            draft.output.section.advice.push(terraform::import::advice(&details, &released))
        }
        Successor::CloudFormation => draft
            .output
            .section
            .advice
            .extend(cloudformation::template::advice(&details, &released)),
    }
    plan.append(draft);
    Ok(())
}

/// Returns a blocker for a Service with an unfinished hand-over, unless the goal finishes it.
fn unfinished_handover(inputs: PlanInputs<'_>, id: &ServiceId, goal: &Goal) -> Option<Finding> {
    let (record, service) = (inputs.records.of(id)?, inputs.request.objects.live_service(id)?);
    let (migration, command) = match (record.handover.as_deref()?, goal) {
        (Handover::Taking { .. }, Goal::Adopt(Adoption { take_over: true, .. }))
        | (Handover::Giving { .. }, Goal::Release(Some(Successor::Lbc)))
        | (Handover::Offered { .. }, _) => return None,
        // A take-over can be cancelled until lbctl has changed the Service.
        (Handover::Taking { migration, .. }, Goal::Release(None))
            if !migration.is_under_way(service) =>
        {
            return None;
        }
        (Handover::Taking { migration, .. }, _) => {
            let load_balancer = record.load_balancer().map_or("NAME", |entry| &entry.name);
            (migration, format!("adopt --nlb {load_balancer} --service {id} --take-over"))
        }
        (Handover::Giving { migration }, _) => {
            (migration, format!("release --service {id} --to lbc"))
        }
    };
    let remedy = format!("finish it with `lbctl {command}`");
    (migration.uid == service.uid).then(|| {
        Finding::blocker(
            Code::OtherController,
            &Resource::service(id),
            "its hand-over is unfinished",
            remedy,
        )
    })
}

/// Adds a step that removes an unfinished hand-over from the record. A hand-over does not apply to
/// a new Service of the same name.
fn forget_handover_of_earlier_service(inputs: PlanInputs<'_>, id: &ServiceId, plan: &mut Plan) {
    if inputs.records.of(id).is_some_and(Record::has_unfinished_handover) {
        let mut draft = Draft::new(id.into());
        let reason = "is not the Service whose hand-over was cut short";
        draft.step(Verb::Adopt, &Resource::service(id), reason).result(Edit::Handover(None)).add();
        plan.append(draft);
    }
}

async fn read_details(
    provider: &AwsProvider,
    inputs: PlanInputs<'_>,
    record: &Record,
) -> Result<Option<LoadBalancerDetails>> {
    let Some(arn) = record.load_balancer().and_then(|entry| entry.id.as_deref()).map(Arn::from)
    else {
        return Ok(None);
    };
    observe(&*provider.api, inputs.config, |observed| {
        Ok(observed.load_balancer(&arn).map(|found| observed.details(found)))
    })
    .await
}
