//! No write lets in a client that was kept out before, unless a Service asks for that.

use std::collections::BTreeSet;

use super::{
    CheckResult, ensure,
    facts::{Delta, Part},
    traffic::{Path, callers, holds},
};
use crate::{
    aws::{
        api::Inventory,
        model::{Arn, Protocol, Rule, Scheme, Target},
    },
    k8s::objects::Transport,
    simulation::{
        network::{Backend, CLUSTERS, Client, ServiceRef},
        workload::Workload,
        world::World,
    },
};

/// A listener that lets a client in, whether or not a target answers just now.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ExposedPort {
    load_balancer: Arn,
    port: u16,
    transport: Transport,
    client: Client,
    encrypted: bool,
}

impl World {
    pub(super) fn check_exposure(
        &self,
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
        // A tag can name a new user, but lets nobody in.
        let (old, is_label) = (doors(before), deltas.iter().all(|it| it.fact.part == Part::Tag));
        for (service_ref, door) in doors(&self.inventory).difference(&old).filter(|_| !is_label) {
            let was_plain =
                old.contains(&(*service_ref, ExposedPort { encrypted: false, ..door.clone() }));
            let asked = was_plain
                || self.workload(*service_ref).is_none_or(|workload| asks_for(workload, door));
            ensure(asked, "nothing is more exposed than before or than asked", || {
                format!("{service_ref:?} is behind {door:?}")
            })?;
        }
        Ok(())
    }

    fn check_node_rule(&self, cluster: usize, delta: &Delta) -> CheckResult {
        if !delta.fact.of.starts_with(&format!("sg-{}", CLUSTERS[cluster])) {
            return Ok(());
        }
        let rule: Rule = delta.fact.name.parse().unwrap();
        let mut admitted = Client::ALL.into_iter().filter(|it| holds(&rule.peer, it.address()));
        let workloads = self.clusters[cluster].workloads.values();
        let asked = admitted.all(|client| workloads.clone().any(|it| it.welcomes(client)));
        ensure(asked, "nodes admit only clients that a Service welcomes", || delta.to_string())
    }

    fn check_scheme(&self, id: &str) -> CheckResult {
        let Some(load_balancer) = self.inventory.site_of(id).filter(|it| *it.arn == *id) else {
            return Ok(());
        };
        let owner = self
            .auditor
            .action_log
            .made_for(&load_balancer.arn)
            .and_then(|service_ref| self.workload(service_ref));
        let asked = owner.is_some_and(|it| it.annotation("scheme") == Some("internet-facing"));
        let fits = asked || load_balancer.scheme == Scheme::Internal;
        ensure(fits, "a new load balancer is public only if asked", || id.to_owned())
    }
}

fn asks_for(workload: &Workload, door: &ExposedPort) -> bool {
    workload.welcomes(door.client) && (door.encrypted || !workload.wants_tls(door.port))
}

/// Each with a Service that is behind it.
fn doors(inventory: &Inventory) -> BTreeSet<(ServiceRef, ExposedPort)> {
    let mut doors = BTreeSet::new();
    for load_balancer in inventory.load_balancers.values() {
        for (&port, listener) in &load_balancer.listeners {
            let heaviest = listener.forward.iter().max_by_key(|(_, weight)| **weight);
            let Some((name, _)) = heaviest else { continue };
            let (path, encrypted) =
                (Path::new(inventory, load_balancer, name), listener.protocol == Protocol::Tls);
            for service_ref in BTreeSet::from_iter(inventory.users(listener)) {
                // Without security groups, it is the targets' own that keep a client out.
                let is_admitted = |&(transport, client): &(Transport, Client)| {
                    let reaches = |target: &Target| {
                        Backend::at(target).is_some_and(|it| {
                            it.service_ref == service_ref
                                && path.reaches(
                                    &it.security_group(),
                                    client,
                                    transport,
                                    target.port,
                                )
                        })
                    };
                    match load_balancer.security_groups.is_empty() {
                        true => path.target_group.targets.iter().any(reaches),
                        false => path.enters(client, transport, port),
                    }
                };
                doors.extend(callers(listener.protocol).filter(is_admitted).map(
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
    doors
}
