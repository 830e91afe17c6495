//! Plans `adopt --take-over`, which makes LBC or the in-tree provider stop managing a load balancer
//! without deleting it.
//!
//! The adoption comes first, with node rules that the other controller will not revoke. Then the
//! Service leaves that controller and its TargetGroupBindings are removed. Finally the Service is
//! assigned to lbctl.

use std::collections::BTreeSet;

use super::{migration, objections, parts};
use crate::{
    aws::{
        model::{Arn, Draft, LoadBalancerDetails, Plan, Step, Taggable, TargetType, Write},
        spec::{keys, other_controller},
    },
    engine::{Adoption, Advice, Goal, PlanInputs, Verb, manifest},
    k8s::{
        migration::{Handover, KubeWrite, Phase, ServiceMigration},
        objects::{Binding, Service, ServiceType},
    },
    ledger::{Edit, Record},
    model::{
        Change, Code, Field, FieldKind, Finding, Kind, Resource, ServiceId, Tags,
        tags::{LBC_CLUSTER, LBC_RESOURCE, LBC_STACK},
    },
};

/// LBC caches the rules of a security group for this many seconds.
const LBC_RULE_CACHE_SECONDS: i64 = 10 * 60;

/// Returns the Service as it will be after a take-over, which is what the provider must plan for.
pub(super) fn service_after_take_over(
    inputs: PlanInputs<'_>,
    id: &ServiceId,
    goal: &Goal,
) -> Option<Service> {
    let takes_over = matches!(goal, Goal::Adopt(Adoption { take_over: true, .. }));
    let service = inputs.request.objects.live_service(id)?;
    takes_over.then(|| migration_for(inputs, service).at(service, Phase::Final))
}

fn migration_for(inputs: PlanInputs<'_>, service: &Service) -> ServiceMigration {
    if let Some(Handover::Taking { migration, .. }) = parts::recorded_handover(inputs, &service.id)
        && let Some(migration) = migration::resumed(migration, service)
    {
        return migration;
    }
    let mut migration =
        migration::to_lbctl(service, other_controller(service, inputs.config), inputs.config);
    let key = keys::TARGET_TYPE.to_string();
    // A ClusterIP Service has no nodePorts, so its TargetGroupBinding can only register pods.
    if service.kind == ServiceType::ClusterIp && !service.annotations.contains_key(&key) {
        migration.final_annotations.put(&key, Some(TargetType::Ip));
    }
    migration
}

/// Adds the steps of a take-over to the plan of an adoption, or blocks that plan. `record` is the
/// Service's record as it will be after the adoption.
pub(super) fn take_over(
    inputs: PlanInputs<'_>,
    id: &ServiceId,
    record: &Record,
    details: &LoadBalancerDetails,
    plan: &mut Plan,
) {
    let Some(service) = inputs.request.objects.live_service(id) else {
        let given = inputs.request.objects.services.get(id);
        if let Some(other_controller) =
            given.and_then(|service| other_controller(service, inputs.config))
        {
            let message =
                format!("it asks for {other_controller}, and a file cannot make that let go");
            let remedy = format!("name it in the cluster, with --service {id} and no -f");
            parts::refuse(
                plan,
                id,
                [Finding::blocker(Code::OtherController, &Resource::service(id), message, remedy)],
            );
        }
        return;
    };
    let bindings = inputs.request.objects.bindings.iter();
    let bindings_to_remove: Vec<_> =
        bindings.filter(|binding| binds_recorded_target_group(binding, record)).collect();
    let blockers =
        objections::take_over_blockers(inputs, service, details, &bindings_to_remove, plan);
    if !blockers.is_empty() {
        return parts::refuse(plan, id, blockers);
    }

    let mut migration = migration_for(inputs, service);
    let references = [keys::LOAD_BALANCER.to_string(), keys::LOAD_BALANCER_TAGS.to_string()];
    if !references.iter().any(|key| service.annotations.contains_key(key)) {
        migration.final_annotations.put(&references[0], Some(details.arn().name()));
    }
    let (mut bindings, mut rules_claimed) = match parts::recorded_handover(inputs, id) {
        Some(Handover::Taking { bindings, rules_claimed, .. }) => {
            (bindings.clone(), *rules_claimed)
        }
        _ => (BTreeSet::new(), None),
    };
    bindings.extend(
        bindings_to_remove
            .iter()
            .map(|binding| format!("{}/{}", binding.service.namespace, binding.name)),
    );
    let redescribes = |step: &Step| matches!(step.write(), Some(Write::Redescribe { .. }));
    if !bindings.is_empty() && plan.steps.iter().any(redescribes) {
        rules_claimed = Some(inputs.request.now);
    }
    let taking = Handover::Taking {
        migration: migration.clone(),
        bindings: bindings.clone(),
        rules_claimed,
    };
    let mut first = Draft::new(id.into());
    first
        .step(Verb::Record, &Resource::service(id), "sets out")
        .result(Edit::Handover(Some(taking.into())))
        .add();
    plan.prepend(first);

    let mut draft = Draft::new(id.into());
    move_to_lbctl(inputs, service, &migration, &bindings, details, &mut draft);
    remove_lbc_tags(inputs, id, record, details, &mut draft);
    draft
        .final_step(Verb::Record, &Resource::service(id), "has arrived")
        .result(Edit::Handover(None))
        .add();
    let why = "LBC may still take the node rules for its own, and would revoke them";
    if let Some(waiting) = rules_claimed
        .and_then(|at| parts::wait_for_lbc(inputs.request, id, at + LBC_RULE_CACHE_SECONDS, why))
    {
        draft.report(waiting);
        draft.withhold_all("it is too early");
    }
    plan.append(draft);
}

fn move_to_lbctl(
    inputs: PlanInputs<'_>,
    service: &Service,
    migration: &ServiceMigration,
    bindings: &BTreeSet<String>,
    details: &LoadBalancerDetails,
    draft: &mut Draft,
) {
    let resource = Resource::service(&service.id);
    let move_to = |to| KubeWrite::Move {
        service: service.id.clone(),
        migration: migration.clone().into(),
        to,
        address: Some(details.load_balancer.resource.dns_name.clone()),
    };
    let [interim_service, final_service] =
        [Phase::Interim, Phase::Final].map(|phase| migration.at(service, phase));
    if let Some(finalizer) = &migration.finalizer {
        let changes_class = interim_service.class != service.class;
        let reason =
            if changes_class { manifest::CLASS_CHANGE_REASON } else { "its controller lets go" };
        let step = draft.final_step(Verb::Adopt, &resource, reason).disruptive(changes_class);
        step.changes(manifest::differences(service, &interim_service))
            .call_kubernetes(move_to(Phase::Interim))
            .add();
        let (finalizer, seconds) = (finalizer.clone(), inputs.config.timeouts.handover);
        let reason = format!("until {finalizer} has stayed off for {seconds} s");
        let keep_off = KubeWrite::KeepOff { service: service.id.clone(), finalizer, seconds };
        draft.final_step(Verb::Wait, &resource, &reason).call_kubernetes(keep_off).add();
    }
    for (namespace, name) in bindings.iter().filter_map(|binding| binding.split_once('/')) {
        let binding = Resource::new(Kind::TargetGroupBinding, format!("{namespace}/{name}"));
        let unbind = KubeWrite::Unbind { namespace: namespace.into(), name: name.into() };
        let reason = "it is removed, and its targets stay";
        draft.final_step(Verb::Adopt, &binding, reason).call_kubernetes(unbind).add();
    }
    let from = if migration.finalizer.is_some() { &interim_service } else { service };
    let step = draft.final_step(Verb::Adopt, &resource, "it is lbctl's");
    step.changes(manifest::differences(from, &final_service))
        .call_kubernetes(move_to(Phase::Final))
        .add();

    draft.output.section.advice.extend(manifest::advice(migration, service));
    if migration.finalizer.is_none() && !bindings.is_empty() {
        draft.output.section.advice.push(Advice {
                title: "Remove these TargetGroupBindings from the manifests too, or LBC takes the targets back".to_owned(),
                language: "text".to_owned(),
                text: bindings.iter().map(|binding| format!("{binding}\n")).collect(),
            });
    }
}

/// Adds the steps that remove LBC's tags. If the tags stayed, LBC would reuse or delete the
/// resources for a later Service of the same name.
fn remove_lbc_tags(
    inputs: PlanInputs<'_>,
    id: &ServiceId,
    record: &Record,
    details: &LoadBalancerDetails,
    draft: &mut Draft,
) {
    let owned = parts::owned_ids(record);
    for (part, tags) in
        details.parts().filter(|(_, tags)| parts::has_lbc_tags(inputs.config, id, tags))
    {
        let resource = parts::resource(inputs, details, &part, tags);
        if record.no_tags || !inputs.config.capabilities.tags {
            let message = format!("it keeps LBC's tags, so a later {id} of LBC's could delete it");
            let remedy = format!("remove {LBC_STACK} once the take-over is done");
            draft.report(Finding::warning(Code::TagFault, &resource, message, remedy));
            continue;
        }
        // A frontend security group keeps the `LBC_RESOURCE` tag, because nothing else identifies
        // it. lbctl opens new ports in that security group.
        let is_frontend = matches!(part, Taggable::SecurityGroup(_)) && !owned.contains(part.id());
        let keys = [LBC_CLUSTER, LBC_STACK, LBC_RESOURCE];
        remove_tags(&resource, part, tags, if is_frontend { &keys[..2] } else { &keys }, draft);
    }
}

/// Adds a final step that removes the tags with these keys, so that LBC ignores the resource.
pub(super) fn remove_tags(
    resource: &Resource,
    from: Taggable,
    tags: &Tags,
    keys: &[&str],
    draft: &mut Draft,
) {
    let removed = || tags.iter().filter(|(key, _)| keys.contains(&key.as_str()));
    let changes =
        removed().map(|(key, value)| Change::removing(Field::new(FieldKind::Tag, key), value));
    let keys = removed().map(|(key, _)| key.clone()).collect();
    let step =
        draft.final_step(Verb::FixTags, resource, "so that LBC does not take it for its own");
    step.changes(changes).call(Write::RemoveTags { from, keys }).add();
}

fn binds_recorded_target_group(binding: &Binding, record: &Record) -> bool {
    let target_groups = record.resources.iter().filter(|(key, _)| key.kind == Kind::TargetGroup);
    target_groups
        .filter_map(|(_, entry)| entry.id.as_deref())
        .any(|id| Arn::from(id).is_named_by(binding))
}
