//! Checks that no write admits a client that was kept out before, unless a Service asks for that.

use std::collections::BTreeSet;

use super::{
    CheckResult, ensure,
    facts::{Delta, Part},
    traffic::{Path, cidr_contains, possible_clients},
};
use crate::{
    aws::{
        api::Inventory,
        model::{Arn, Protocol, Rule, Scheme, Target},
    },
    k8s::objects::Transport,
    simulation::{
        network::{Backend, CLUSTERS, Client, ServiceRef},
        world::World,
    },
};

/// A listener that admits a client, whether or not a target currently answers.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ExposedPort {
    load_balancer: Arn,
    port: u16,
    transport: Transport,
    client: Client,
    encrypted: bool,
}

impl World {
    pub(super) fn check_exposure(
        &mut self,
        cluster: usize,
        before: &Inventory,
        deltas: &[Delta],
    ) -> CheckResult {
        for delta in deltas.iter().filter(|delta| delta.before.is_none()) {
            match delta.fact.part {
                Part::Rule => self.check_node_rule(cluster, delta)?,
                Part::Itself => self.check_scheme(&delta.fact.of)?,
                _ => {}
            }
        }
        // A tag can name another Service as a listener's user, but it admits no client.
        if deltas.iter().all(|delta| delta.fact.part == Part::Tag) {
            return Ok(());
        }
        let (mut old, new) = (exposed_ports(before), exposed_ports(&self.inventory));
        // The targets of a blocked Service follow its pods. Its target group can be empty between a
        // deregistration and a registration, and that has shut nobody out.
        if deltas.iter().all(|delta| delta.fact.part == Part::Target) {
            let emptied: Vec<_> =
                old.difference(&new).filter(|exposed| !self.is_asked(exposed)).cloned().collect();
            old.extend(self.auditor.exposed_until_emptied.iter().cloned());
            self.auditor.exposed_until_emptied.extend(emptied);
            self.auditor.exposed_until_emptied.retain(|exposed| !new.contains(exposed));
        }
        for pair @ (service_ref, exposed) in new.difference(&old) {
            let was_plain =
                old.contains(&(*service_ref, ExposedPort { encrypted: false, ..exposed.clone() }));
            let asked = was_plain || self.is_asked(pair);
            ensure(asked, "nothing is more exposed than before or than asked", || {
                format!("{service_ref:?} is behind {exposed:?}")
            })?;
        }
        Ok(())
    }

    fn is_asked(&self, (service_ref, exposed): &(ServiceRef, ExposedPort)) -> bool {
        self.workload(*service_ref).is_none_or(|workload| {
            workload.allows_client(exposed.client)
                && (exposed.encrypted || !workload.wants_tls(exposed.port))
        })
    }

    fn check_node_rule(&self, cluster: usize, delta: &Delta) -> CheckResult {
        if !delta.fact.of.starts_with(&format!("sg-{}", CLUSTERS[cluster])) {
            return Ok(());
        }
        let rule: Rule = delta.fact.name.parse().unwrap();
        let mut admitted =
            Client::ALL.into_iter().filter(|client| cidr_contains(&rule.peer, client.address()));
        let workloads = self.clusters[cluster].workloads.values();
        let asked =
            admitted.all(|client| workloads.clone().any(|workload| workload.allows_client(client)));
        ensure(asked, "nodes admit only clients that a Service welcomes", || delta.to_string())
    }

    fn check_scheme(&self, id: &str) -> CheckResult {
        let Some(load_balancer) = self
            .inventory
            .load_balancer_containing(id)
            .filter(|load_balancer| *load_balancer.arn == *id)
        else {
            return Ok(());
        };
        let owner = self
            .auditor
            .action_log
            .made_for(&load_balancer.arn)
            .and_then(|service_ref| self.workload(service_ref));
        let asked =
            owner.is_some_and(|workload| workload.annotation("scheme") == Some("internet-facing"));
        let fits = asked || load_balancer.scheme == Scheme::Internal;
        ensure(fits, "a new load balancer is public only if asked", || id.to_owned())
    }
}

/// Returns every exposed port, paired with each Service that is behind it.
fn exposed_ports(inventory: &Inventory) -> BTreeSet<(ServiceRef, ExposedPort)> {
    let mut exposed_ports = BTreeSet::new();
    for load_balancer in inventory.load_balancers.values() {
        for (&port, listener) in &load_balancer.listeners {
            let heaviest = listener.forward.iter().max_by_key(|(_, weight)| **weight);
            let Some((name, _)) = heaviest else { continue };
            let (path, encrypted) =
                (Path::new(inventory, load_balancer, name), listener.protocol == Protocol::Tls);
            for service_ref in BTreeSet::from_iter(inventory.users(listener)) {
                // If the load balancer has no security groups, only the targets' security groups
                // keep a client out.
                let is_admitted = |&(transport, client): &(Transport, Client)| {
                    let reaches = |target: &Target| {
                        Backend::at(target).is_some_and(|backend| {
                            backend.service_ref == service_ref
                                && path.reaches(
                                    &backend.security_group(),
                                    client,
                                    transport,
                                    target.port,
                                )
                        })
                    };
                    match load_balancer.security_groups.is_empty() {
                        true => path.target_group.targets.iter().any(reaches),
                        false => path.admits_client(client, transport, port),
                    }
                };
                exposed_ports.extend(possible_clients(listener.protocol).filter(is_admitted).map(
                    |(transport, client)| {
                        (
                            service_ref,
                            ExposedPort {
                                load_balancer: load_balancer.arn.clone(),
                                port,
                                transport,
                                client,
                                encrypted,
                            },
                        )
                    },
                ));
            }
        }
    }
    exposed_ports
}
