//! What must hold once faults have stopped and lbctl has had its say.

use super::{
    Verdict, ensure,
    facts::{Fact, Part},
    traffic::{Flow, Traffic},
};
use crate::{
    model::{
        Code, Holder,
        aws::{Arn, Scheme, Target},
        tags,
    },
    plan::Plan,
    simulation::{
        network::{Backend, Client, Who, is_node_group},
        workload::{Phase, Workload},
        world::World,
    },
};

impl World {
    /// Every Service is served as it asks, or else the plan says that it is not.
    pub fn check_served(&self, cluster: usize, plan: &Plan) -> Verdict {
        let traffic = self.traffic();
        for workload in self.clusters[cluster].workloads.values() {
            let section = plan.sections.get(&Holder::from(&workload.who.id()));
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

    fn check_reachable(&self, workload: &Workload, traffic: &Traffic) -> Verdict {
        let who = workload.who;
        let flows = traffic.iter().filter(|flow| flow.who == who);
        let is_internal = |name| self.estate.load_balancers[name].scheme == Scheme::Internal;
        let internal = flows.clone().any(|flow| is_internal(flow.balancer.name()));
        let clients = match workload.sources {
            [] if internal => &[Client::Neighbour],
            [] => &Client::ALL[..],
            sources => sources,
        };
        for &(port, transport) in &workload.ports {
            for &client in clients {
                let wanted = (port, transport, client);
                let served = flows.clone().any(|it| (it.port, it.transport, it.client) == wanted);
                ensure(served, "at rest, a Service is served or told why not", || {
                    format!("{who:?} on {wanted:?}")
                })?;
            }
        }
        Ok(())
    }

    fn check_nothing_stale(&self, workload: &Workload, traffic: &Traffic) -> Verdict {
        let who = workload.who;
        for flow in traffic.iter().filter(|flow| flow.who == who) {
            let has_port = workload.ports.iter().any(|(port, _)| *port == flow.port);
            let wanted =
                (has_port && workload.welcomes(flow.client)) || self.is_left_alone(flow, has_port);
            ensure(wanted, "at rest, only what is asked for is served", || format!("{flow:?}"))?;
        }
        let groups = self.estate.target_groups.values();
        let targets =
            groups.flat_map(|group| group.targets.iter().map(move |target| (group, target)));
        for (_, target) in
            targets.filter(|(group, target)| !self.is_left_registered(who, &group.arn, target))
        {
            let Some(backend) = Backend::at(target).filter(|it| it.who == who) else { continue };
            let current = match backend.pod {
                Some(pod) => workload.selected().contains(&pod),
                None => self.clusters[who.cluster].nodes.contains(&backend.node),
            };
            ensure(current, "at rest, targets are the endpoints", || format!("{who:?} {target}"))?;
        }
        self.check_single(who)
    }

    /// Returns whether lbctl let go of the target's group, or lost the record of registering the target.
    fn is_left_registered(&self, who: Who, group: &Arn, target: &Target) -> bool {
        let deeds = &self.auditor.deeds;
        let fact = Fact { of: group.to_string(), part: Part::Target, name: target.to_string() };
        deeds.released.contains(&**group) || deeds.forgotten[who.cluster].contains(&fact)
    }

    /// Returns whether the flow passes a target, or a rule, that lbctl let go of or lost the record of.
    fn is_left_alone(&self, flow: &Flow, has_port: bool) -> bool {
        let (estate, deeds) = (&self.estate, &self.auditor.deeds);
        let balancer = &estate.load_balancers[flow.balancer.name()];
        let mut groups =
            balancer.listeners[&flow.port].forward.keys().map(|name| &estate.target_groups[name]);
        let by_target = groups.any(|group| {
            group.targets.iter().any(|target| self.is_left_registered(flow.who, &group.arn, target))
        });
        let is_on_path = |group: &str| match balancer.security_groups.is_empty() {
            true => is_node_group(group),
            false => balancer.security_groups.contains(group),
        };
        let mut forgotten = deeds.forgotten[flow.who.cluster].iter();
        by_target
            || (has_port && forgotten.any(|fact| fact.part == Part::Rule && is_on_path(&fact.of)))
    }

    fn check_single(&self, who: Who) -> Verdict {
        let balancers = self.estate.load_balancers.values();
        let made = balancers.filter(|it| self.auditor.deeds.made_for(&it.arn) == Some(who));
        let deeds = &self.auditor.deeds;
        let in_use = made.filter(|balancer| {
            !balancer.tags.contains_key(tags::ORPHANED)
                && !deeds.released.contains(&*balancer.arn)
                && !deeds.forgotten[who.cluster].contains(&Fact::existence(&balancer.arn))
        });
        ensure(in_use.count() <= 1, "nothing is made twice", || format!("{who:?}"))
    }
}
