//! Sweeps security groups, and lbctl's rules in other people's.

use std::collections::HashMap;

use super::{Leftover, Sweeper, freed};
use crate::{
    model::{
        Change, Code, Facet, Field, Holder, Kind, Resource,
        aws::{Balancer, GroupId, IpProtocol, Rule, Rules, SecurityGroup, Write},
        tags::Mark,
    },
    plan::{Signal, Verb},
};

/// A rule, and the group that it is in.
type Naming<'a> = (&'a GroupId, &'a Rule);

fn unnamed(group: &GroupId) -> Signal {
    Signal(format!("unnamed {group}"))
}

impl<'a> Sweeper<'a> {
    pub(super) fn security_groups(&mut self) {
        let mut here = self.seen.all_groups();
        let named = self.named_by_others(&here);
        here.retain(|group| self.sweep.looks_in(&group.vpc));
        for group in &here {
            if let Some(left) =
                self.leftover(Kind::SecurityGroup, &group.id, &group.id, &group.tags)
            {
                self.security_group(group, &left, named.get(&group.id).copied());
            }
        }
        for group in here {
            if !self.doomed.contains(&*group.id) {
                self.rules(group);
            }
        }
    }

    /// For each group that someone else's rule in another group names, the first such rule.
    fn named_by_others(&self, all: &[&'a SecurityGroup]) -> HashMap<&'a GroupId, Naming<'a>> {
        let mut named = HashMap::new();
        for group in all {
            for (rule, description) in group.ingress.iter().chain(&group.egress) {
                let peer = rule.peer.group().filter(|peer| **peer != group.id);
                if let Some(peer) = peer.filter(|_| self.mark(description).is_none()) {
                    named.entry(peer).or_insert((&group.id, rule));
                }
            }
        }
        named
    }

    fn security_group(
        &mut self,
        group: &SecurityGroup,
        left: &Leftover,
        named: Option<Naming<'_>>,
    ) {
        if let Some(balancer) = self.staying_with(&group.id).first() {
            let why = format!("load balancer {} has it", balancer.arn.name());
            self.spare(left, Code::InUse, &why, "sweep again once that has gone");
        } else if let Some(instance) =
            self.seen.interfaces_in(&group.id).iter().find_map(|it| it.instance.as_ref())
        {
            // AWS would refuse the delete, but only after the rules that name it were revoked.
            let why = format!("instance {instance} has it");
            self.spare(left, Code::InUse, &why, "take it off that instance");
        } else if let Some((other, rule)) = named {
            let why = format!("someone else's rule in {other} names it: {rule}");
            self.spare(left, Code::InUse, &why, "remove that rule");
        } else {
            let step = self.delete(left).awaits([freed(&group.id), unnamed(&group.id)]);
            step.act(Write::DeleteGroup(group.id.clone())).add();
        }
    }

    fn staying_with(&self, group: &GroupId) -> Vec<&'a Balancer> {
        let with = self.seen.balancers_with(group).into_iter();
        with.filter(|it| !self.doomed.contains(&*it.arn)).collect()
    }

    /// Of a rule that lbctl wrote for this cluster.
    fn mark(&self, description: &str) -> Option<Mark> {
        Mark::from_description(description).filter(|it| self.sweep.config.is_cluster(&it.cluster))
    }

    fn rules(&mut self, group: &SecurityGroup) {
        for (rule, description) in &group.ingress {
            let Some(mark) = self.mark(description) else { continue };
            let peer = rule.peer.group().filter(|id| self.doomed.contains(&***id));
            if peer.is_none() && !self.is_idle(group, rule, &mark) {
                continue;
            }
            let rules = Rules::from([(rule.clone(), description.clone())]);
            let of = Resource::existing(Kind::SecurityGroup, &group.id, &group.id, None);
            let step =
                self.draft(&mark.holder).step(Verb::Update, &of, "nothing needs the rule any more");
            step.changes([Change::removing(Field::new(Facet::Rule, rule), "")])
                .awaits(peer.map(|id| freed(id)))
                .emits(peer.map(unnamed))
                .act(Write::Revoke { group: group.id.clone(), rules, relying_on: Rules::new() })
                .add();
        }
    }

    /// Whether its holder is gone, and nothing that stays can be relying on it.
    fn is_idle(&self, group: &SecurityGroup, rule: &Rule, mark: &Mark) -> bool {
        if !self.sweep.is_gone(&mark.holder) || !self.sweep.answers_for(&mark.ledger) {
            return false;
        }
        if mark.holder == Holder::Cluster {
            return self.sweep.even_if_serving || self.seen.interfaces_in(&group.id).is_empty();
        }
        let balancers = self.staying_with(&group.id);
        let listeners = balancers.iter().flat_map(|balancer| self.seen.listeners(&balancer.arn));
        let mut staying = listeners.filter(|listener| !self.doomed.contains(&*listener.arn));
        // The ICMP rules for path MTU discovery serve every port.
        let has_ports = matches!(rule.protocol, IpProtocol::Tcp | IpProtocol::Udp);
        !staying.any(|it| !has_ports || (rule.from..=rule.to).contains(&it.port.into()))
    }
}
