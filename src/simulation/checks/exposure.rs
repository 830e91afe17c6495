//! No write lets in a client that was kept out before, unless a Service asks for that.

use std::collections::BTreeSet;

use super::{
    Verdict, ensure,
    facts::{Delta, Part},
    traffic::{Path, callers, holds},
};
use crate::{
    cloud::Estate,
    model::{
        aws::{Arn, Protocol, Rule, Scheme},
        objects::Transport,
    },
    simulation::{
        network::{CLUSTERS, Client, Who},
        workload::Workload,
        world::World,
    },
};

/// A listener that lets a client in, whether or not a target answers just now.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Door {
    balancer: Arn,
    port: u16,
    transport: Transport,
    client: Client,
    encrypted: bool,
}

impl World {
    pub(super) fn check_exposure(
        &self,
        cluster: usize,
        before: &Estate,
        deltas: &[Delta],
    ) -> Verdict {
        for delta in deltas.iter().filter(|delta| delta.before.is_none()) {
            match delta.fact.part {
                Part::Rule => self.check_node_rule(cluster, delta)?,
                Part::Itself => self.check_scheme(&delta.fact.of)?,
                _ => {}
            }
        }
        let (old, new) = (doors(before), doors(&self.estate));
        for door in &new {
            let users = |estate: &Estate| -> BTreeSet<Who> {
                let balancer = estate.load_balancers.get(door.balancer.name());
                let listener = balancer.and_then(|it| it.listeners.get(&door.port));
                listener.into_iter().flat_map(|it| estate.users(it)).collect()
            };
            let was_open = old.contains(door);
            if was_open && !deltas.iter().any(|delta| delta.fact.part == Part::Target) {
                continue;
            }
            // A door that was open is new only to a Service that has just moved in behind it.
            let earlier = if was_open { users(before) } else { BTreeSet::new() };
            for who in users(&self.estate).difference(&earlier) {
                let asked = self.workload(*who).is_none_or(|workload| asks_for(workload, door));
                ensure(asked, "nothing is more exposed than before or than asked", || {
                    format!("{who:?} is behind {door:?}")
                })?;
            }
        }
        Ok(())
    }

    fn check_node_rule(&self, cluster: usize, delta: &Delta) -> Verdict {
        if !delta.fact.of.starts_with(&format!("sg-{}", CLUSTERS[cluster])) {
            return Ok(());
        }
        let rule: Rule = delta.fact.name.parse().unwrap();
        let mut admitted = Client::ALL.into_iter().filter(|it| holds(&rule.peer, it.address()));
        let workloads = self.clusters[cluster].workloads.values();
        let asked = admitted.all(|client| workloads.clone().any(|it| it.welcomes(client)));
        ensure(asked, "nodes admit only clients that a Service welcomes", || delta.to_string())
    }

    fn check_scheme(&self, id: &str) -> Verdict {
        let Some(balancer) = self.estate.site_of(id).filter(|it| *it.arn == *id) else {
            return Ok(());
        };
        let owner = self.auditor.deeds.made_for(&balancer.arn).and_then(|who| self.workload(who));
        let asked = owner.is_some_and(|it| it.annotation("scheme") == Some("internet-facing"));
        let fits = asked || balancer.scheme == Scheme::Internal;
        ensure(fits, "a new load balancer is public only if asked", || id.to_owned())
    }
}

fn asks_for(workload: &Workload, door: &Door) -> bool {
    workload.welcomes(door.client) && (door.encrypted || !workload.wants_tls(door.port))
}

fn doors(estate: &Estate) -> BTreeSet<Door> {
    let mut doors = BTreeSet::new();
    for balancer in estate.load_balancers.values() {
        for (&port, listener) in &balancer.listeners {
            let Some(name) = listener.forward.keys().next() else { continue };
            let path = Path::new(estate, balancer, name);
            let encrypted = listener.protocol == Protocol::Tls;
            let admitted = callers(listener.protocol).filter(|it| path.enters(it.1, it.0, port));
            doors.extend(admitted.map(|(transport, client)| Door {
                balancer: balancer.arn.clone(),
                port,
                transport,
                client,
                encrypted,
            }));
        }
    }
    doors
}
