//! Checks what must hold once calls have stopped failing and lbctl has converged.

use super::{
    CheckResult, ensure,
    facts::{Fact, Part},
    traffic::{Flow, Traffic},
};
use crate::{
    aws::model::{Arn, Scheme, Target},
    model::{Code, Owner, tags},
    reconcile::Plan,
    simulation::{
        network::{Backend, Client, ServiceRef, is_node_security_group},
        workload::{Phase, Workload},
        world::World,
    },
};

impl World {
    /// Checks that every Service is served as it asks, unless the plan says that it is not.
    pub fn check_served(&self, cluster: usize, plan: &Plan) -> CheckResult {
        let traffic = self.traffic();
        for workload in self.clusters[cluster].workloads.values() {
            let section = plan.sections.get(&Owner::from(&workload.service_ref.id()));
            let mut findings = section.into_iter().flat_map(|section| &section.findings);
            let excuses = [Code::PathClosed, Code::SourceRanges];
            if workload.phase == Phase::Served
                && section.is_some()
                && !findings.any(|finding| finding.blocks() || excuses.contains(&finding.code))
            {
                self.check_reachable(workload, &traffic)?;
                self.check_nothing_stale(workload, &traffic)?;
            }
        }
        Ok(())
    }

    fn check_reachable(&self, workload: &Workload, traffic: &Traffic) -> CheckResult {
        let service_ref = workload.service_ref;
        let flows = traffic.iter().filter(|flow| flow.service_ref == service_ref);
        let is_internal = |name| self.inventory.load_balancers[name].scheme == Scheme::Internal;
        let internal = flows.clone().any(|flow| is_internal(flow.load_balancer.name()));
        let clients = match workload.sources {
            [] if internal => &[Client::Neighbour],
            [] => &Client::ALL[..],
            sources => sources,
        };
        for &(port, transport) in &workload.ports {
            for &client in clients {
                let wanted = (port, transport, client);
                let served =
                    flows.clone().any(|flow| (flow.port, flow.transport, flow.client) == wanted);
                ensure(served, "at rest, a Service is served or told why not", || {
                    format!("{service_ref:?} on {wanted:?}")
                })?;
            }
        }
        Ok(())
    }

    fn check_nothing_stale(&self, workload: &Workload, traffic: &Traffic) -> CheckResult {
        let service_ref = workload.service_ref;
        for flow in traffic.iter().filter(|flow| flow.service_ref == service_ref) {
            let has_port = workload.ports.iter().any(|(port, _)| *port == flow.port);
            let wanted = (has_port && workload.allows_client(flow.client))
                || self.is_left_alone(flow, has_port);
            ensure(wanted, "at rest, only what is asked for is served", || format!("{flow:?}"))?;
        }
        let target_groups = self.inventory.target_groups.values();
        let targets = target_groups.flat_map(|target_group| {
            target_group.targets.iter().map(move |target| (target_group, target))
        });
        for (_, target) in targets.filter(|(target_group, target)| {
            !self.is_left_registered(service_ref, &target_group.arn, target)
        }) {
            let Some(backend) =
                Backend::at(target).filter(|backend| backend.service_ref == service_ref)
            else {
                continue;
            };
            let current = match backend.pod {
                Some(pod) => workload.selected().contains(&pod),
                None => self.clusters[service_ref.cluster].nodes.contains(&backend.node),
            };
            ensure(current, "at rest, targets are the endpoints", || {
                format!("{service_ref:?} {target}")
            })?;
        }
        self.check_single(service_ref)
    }

    /// Returns whether lbctl released the target group, or lost the record of registering the
    /// target.
    fn is_left_registered(
        &self,
        service_ref: ServiceRef,
        target_group: &Arn,
        target: &Target,
    ) -> bool {
        let action_log = &self.auditor.action_log;
        let fact =
            Fact { of: target_group.to_string(), part: Part::Target, name: target.to_string() };
        action_log.released.contains(&**target_group)
            || action_log.forgotten[service_ref.cluster].contains(&fact)
    }

    /// Returns whether the flow uses a target or a rule that lbctl released or lost the record of.
    fn is_left_alone(&self, flow: &Flow, has_port: bool) -> bool {
        let (inventory, action_log) = (&self.inventory, &self.auditor.action_log);
        let load_balancer = &inventory.load_balancers[flow.load_balancer.name()];
        let mut target_groups = load_balancer.listeners[&flow.port]
            .forward
            .keys()
            .map(|name| &inventory.target_groups[name]);
        let by_target = target_groups.any(|target_group| {
            target_group
                .targets
                .iter()
                .any(|target| self.is_left_registered(flow.service_ref, &target_group.arn, target))
        });
        let is_on_path = |security_group: &str| match load_balancer.security_groups.is_empty() {
            true => is_node_security_group(security_group),
            false => load_balancer.security_groups.contains(security_group),
        };
        let mut forgotten = action_log.forgotten[flow.service_ref.cluster].iter();
        by_target
            || (has_port && forgotten.any(|fact| fact.part == Part::Rule && is_on_path(&fact.of)))
    }

    fn check_single(&self, service_ref: ServiceRef) -> CheckResult {
        let load_balancers = self.inventory.load_balancers.values();
        let made = load_balancers.filter(|load_balancer| {
            self.auditor.action_log.made_for(&load_balancer.arn) == Some(service_ref)
        });
        let action_log = &self.auditor.action_log;
        let in_use = made.filter(|load_balancer| {
            !load_balancer.tags.contains_key(tags::ORPHANED)
                && !action_log.released.contains(&*load_balancer.arn)
                && !action_log.forgotten[service_ref.cluster]
                    .contains(&Fact::existence(&load_balancer.arn))
        });
        ensure(in_use.count() <= 1, "nothing is made twice", || format!("{service_ref:?}"))
    }
}
