//! What must hold once faults have stopped and lbctl has had its say.

use super::{Verdict, ensure, traffic::Traffic};
use crate::{
    model::{Code, Holder, aws::Scheme},
    plan::Plan,
    simulation::{
        network::{Backend, Client, Who},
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
        let (who, deeds) = (workload.who, &self.auditor.deeds);
        // What lbctl has lost the record of, or let go, it leaves alone.
        if !deeds.forgotten[who.cluster].is_empty() || !deeds.kept.is_empty() {
            return Ok(());
        }
        for flow in traffic.iter().filter(|flow| flow.who == who) {
            let has_port = workload.ports.iter().any(|(port, _)| *port == flow.port);
            let wanted = has_port && workload.welcomes(flow.client);
            ensure(wanted, "at rest, only what is asked for is served", || format!("{flow:?}"))?;
        }
        let targets = self.estate.target_groups.values().flat_map(|group| &group.targets);
        for target in targets {
            let Some(backend) = Backend::at(target).filter(|it| it.who == who) else { continue };
            let current = match backend.pod {
                Some(pod) => workload.selected().contains(&pod),
                None => self.clusters[who.cluster].nodes.contains(&backend.node),
            };
            ensure(current, "at rest, targets are the endpoints", || format!("{who:?} {target}"))?;
        }
        self.check_single(who)
    }

    fn check_single(&self, who: Who) -> Verdict {
        let balancers = self.estate.load_balancers.values();
        let made = balancers.filter(|it| self.auditor.deeds.made_for(&it.arn) == Some(who));
        let in_use = made.filter(|it| !it.tags.contains_key(crate::model::tags::ORPHANED));
        ensure(in_use.count() <= 1, "nothing is made twice", || format!("{who:?}"))
    }
}
