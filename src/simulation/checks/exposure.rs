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
        aws::{Arn, Protocol, Rule, Scheme, Target},
        objects::Transport,
    },
    simulation::{
        network::{Backend, CLUSTERS, Client, Who},
        workload::Workload,
        world::World,
    },
};

/// A listener that lets a client in, whether or not a target answers just now.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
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
        // A tag can name a new user, but lets nobody in.
        let (old, is_label) = (doors(before), deltas.iter().all(|it| it.fact.part == Part::Tag));
        for (who, door) in doors(&self.estate).difference(&old).filter(|_| !is_label) {
            let was_plain = old.contains(&(*who, Door { encrypted: false, ..door.clone() }));
            let asked =
                was_plain || self.workload(*who).is_none_or(|workload| asks_for(workload, door));
            ensure(asked, "nothing is more exposed than before or than asked", || {
                format!("{who:?} is behind {door:?}")
            })?;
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

/// Each with a Service that is behind it.
fn doors(estate: &Estate) -> BTreeSet<(Who, Door)> {
    let mut doors = BTreeSet::new();
    for balancer in estate.load_balancers.values() {
        for (&port, listener) in &balancer.listeners {
            let heaviest = listener.forward.iter().max_by_key(|(_, weight)| **weight);
            let Some((name, _)) = heaviest else { continue };
            let (path, encrypted) =
                (Path::new(estate, balancer, name), listener.protocol == Protocol::Tls);
            for who in BTreeSet::from_iter(estate.users(listener)) {
                // Without security groups, it is the targets' own that keep a client out.
                let is_admitted = |&(transport, client): &(Transport, Client)| {
                    let reaches = |target: &Target| {
                        Backend::at(target).is_some_and(|it| {
                            it.who == who
                                && path.reaches(&it.group(), client, transport, target.port)
                        })
                    };
                    match balancer.security_groups.is_empty() {
                        true => path.group.targets.iter().any(reaches),
                        false => path.enters(client, transport, port),
                    }
                };
                doors.extend(callers(listener.protocol).filter(is_admitted).map(
                    |(transport, client)| {
                        (
                            who,
                            Door {
                                balancer: balancer.arn.clone(),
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
