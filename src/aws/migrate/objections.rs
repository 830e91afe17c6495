//! What would make a take-over lose or expose traffic.

use super::parts;
use crate::{
    aws::{
        model::{LoadBalancerDetails, Plan, Step},
        spec::{OtherController, keys, other_controller},
    },
    engine::PlanInputs,
    k8s::objects::{Binding, Service, ServiceType},
    model::{Code, FieldKind, Finding, Owner, Resource, join},
};

/// `bound` holds the bindings that are to go, and `plan` is the adoption.
pub(super) fn to_take_over(
    inputs: PlanInputs<'_>,
    service: &Service,
    details: &LoadBalancerDetails,
    bound: &[&Binding],
    plan: &Plan,
) -> Vec<Finding> {
    let mut all = Vec::new();
    let mut object = |code, message: &str, remedy: &str| {
        all.push(Finding::blocker(code, &Resource::service(&service.id), message, remedy));
    };
    if service.deleting {
        object(
            Code::OtherController,
            "it is being deleted",
            "stop its controller, and adopt for a new Service",
        );
    }
    if other_controller(service, inputs.config) == Some(OtherController::EksAutoMode) {
        let remedy = "give a second Service a load balancer of its own, and move DNS";
        object(Code::OtherController, "EKS Auto Mode cannot be made to let go", remedy);
    }
    let name = &details.load_balancer.resource.dns_name;
    if let Some(other) = service.published.as_ref().filter(|it| !it.eq_ignore_ascii_case(name)) {
        let message = format!("it is at {other} today, and {} is at {name}", details.arn().name());
        object(
            Code::AddressChanges,
            &message,
            "name the load balancer that it has; `lbctl discover` lists them",
        );
    }

    if service.kind != ServiceType::LoadBalancer
        && parts::recorded_handover(inputs, &service.id).is_none()
    {
        let ports = service.ports.iter().map(|port| port.port);
        let unserved = join(ports.filter(|port| !details.listeners.contains_key(port)));
        if !unserved.is_empty() {
            let message =
                format!("as a LoadBalancer it would expose port {unserved}, which has no listener");
            object(
                Code::UnsafeHandOver,
                &message,
                "take over with a second Service that has only the listeners' ports",
            );
        } else if bound.is_empty() {
            let message = "it is no LoadBalancer, and no TargetGroupBinding feeds its ports";
            object(Code::NotALoadBalancer, message, "make it one, and adopt without --take-over");
        }
    }
    let is_here =
        |binding: &&Binding| details.target_groups.keys().any(|arn| arn.is_named_by(binding));
    let is_left = |binding: &&Binding| binding.service == service.id && !bound.contains(binding);
    for binding in inputs.request.objects.bindings.iter().filter(is_here).filter(is_left) {
        let message = format!(
            "its TargetGroupBinding {} feeds a listener on none of its ports",
            binding.name
        );
        object(Code::UnsafeHandOver, &message, "give the Service that listener's port");
    }
    let stated = service.annotations.get(&keys::MULTI_CLUSTER.to_string());
    let is_told = stated.is_some_and(|text| keys::MULTI_CLUSTER.read(text) == Ok(true));
    if let Some(binding) = bound.iter().find(|binding| binding.multi_cluster && !is_told) {
        let message = format!(
            "TargetGroupBinding {} shares its group with other clusters, whose targets lbctl would claim",
            binding.name
        );
        object(
            Code::UnsafeHandOver,
            &message,
            "set aws-load-balancer-multi-cluster-target-group: \"true\"",
        );
    }

    let is_rule = |step: &&Step| step.changes.iter().any(|it| it.field.kind == FieldKind::Rule);
    let withheld = plan.steps.iter().filter(is_rule).any(|step| step.withheld.is_some());
    if withheld || plan.blocks(&Owner::Cluster) {
        let message = "its node rules would go with its controller, and lbctl cannot write them";
        object(
            Code::UnsafeHandOver,
            message,
            "clear what holds them back, or add them by other means",
        );
    }
    all
}
