//! Sweeps security groups, and lbctl's rules in other people's.

use std::collections::HashMap;

use super::{Sweeper, UnusedResource};
use crate::{
    aws::model::{
        Barrier, IpProtocol, LoadBalancer, Rule, Rules, SecurityGroup, SecurityGroupId, Write,
    },
    engine::Verb,
    model::{Change, Code, Field, FieldKind, Kind, Owner, Resource, tags::OwnerTags},
};

/// A rule, and the group that it is in.
type Naming<'a> = (&'a SecurityGroupId, &'a Rule);

impl<'a> Sweeper<'a> {
    pub(super) fn security_groups(&mut self) {
        let mut here = self.observed.all_security_groups();
        let named = self.named_by_others(&here);
        here.retain(|security_group| self.sweep.looks_in(&security_group.vpc));
        for security_group in &here {
            if let Some(left) = self.leftover(
                Kind::SecurityGroup,
                &security_group.id,
                &security_group.id,
                &security_group.tags,
            ) {
                self.security_group(security_group, &left, named.get(&security_group.id).copied());
            }
        }
        for security_group in here {
            if !self.doomed.contains(&*security_group.id) {
                self.rules(security_group);
            }
        }
    }

    /// For each group that someone else's rule in another group names, the first such rule.
    fn named_by_others(
        &self,
        all: &[&'a SecurityGroup],
    ) -> HashMap<&'a SecurityGroupId, Naming<'a>> {
        let mut named = HashMap::new();
        for security_group in all {
            for (rule, description) in security_group.ingress.iter().chain(&security_group.egress) {
                let peer = rule.peer.security_group().filter(|peer| **peer != security_group.id);
                if let Some(peer) = peer.filter(|_| self.mark(description).is_none()) {
                    named.entry(peer).or_insert((&security_group.id, rule));
                }
            }
        }
        named
    }

    fn security_group(
        &mut self,
        security_group: &SecurityGroup,
        left: &UnusedResource,
        named: Option<Naming<'_>>,
    ) {
        if let Some(load_balancer) = self.staying_with(&security_group.id).first() {
            let why = format!("load balancer {} has it", load_balancer.arn.name());
            self.spare(left, Code::InUse, &why, "sweep again once that has gone");
        } else if let Some(instance) = self
            .observed
            .interfaces_in(&security_group.id)
            .iter()
            .find_map(|it| it.instance.as_ref())
        {
            // AWS would refuse the delete, but only after the rules that name it were revoked.
            let why = format!("instance {instance} has it");
            self.spare(left, Code::InUse, &why, "take it off that instance");
        } else if let Some((other, rule)) = named {
            let why = format!("someone else's rule in {other} names it: {rule}");
            self.spare(left, Code::InUse, &why, "remove that rule");
        } else {
            let step = self.delete(left).awaits([
                Barrier::SecurityGroupDetached(security_group.id.clone()),
                Barrier::SecurityGroupUnreferenced(security_group.id.clone()),
            ]);
            step.call(Write::DeleteSecurityGroup(security_group.id.clone())).add();
        }
    }

    fn staying_with(&self, security_group: &SecurityGroupId) -> Vec<&'a LoadBalancer> {
        let with = self.observed.load_balancers_with(security_group).into_iter();
        with.filter(|it| !self.doomed.contains(&*it.arn)).collect()
    }

    /// Of a rule that lbctl wrote for this cluster.
    fn mark(&self, description: &str) -> Option<OwnerTags> {
        OwnerTags::from_description(description)
            .filter(|it| self.sweep.config.is_cluster(&it.cluster))
    }

    fn rules(&mut self, security_group: &SecurityGroup) {
        for (rule, description) in &security_group.ingress {
            let Some(mark) = self.mark(description) else { continue };
            let peer = rule.peer.security_group().filter(|id| self.doomed.contains(&***id));
            if peer.is_none() && !self.is_idle(security_group, rule, &mark) {
                continue;
            }
            let rules = Rules::from([(rule.clone(), description.clone())]);
            let of = Resource::existing(
                Kind::SecurityGroup,
                &security_group.id,
                &security_group.id,
                None,
            );
            let step =
                self.draft(&mark.owner).step(Verb::Update, &of, "nothing needs the rule any more");
            step.changes([Change::removing(Field::new(FieldKind::Rule, rule), "")])
                .awaits(peer.cloned().map(Barrier::SecurityGroupDetached))
                .completes(peer.cloned().map(Barrier::SecurityGroupUnreferenced))
                .call(Write::Revoke {
                    security_group: security_group.id.clone(),
                    rules,
                    relying_on: Rules::new(),
                })
                .add();
        }
    }

    /// Whether its holder is gone, and nothing that stays can be relying on it.
    fn is_idle(&self, security_group: &SecurityGroup, rule: &Rule, mark: &OwnerTags) -> bool {
        if !self.sweep.is_gone(&mark.owner) || !self.sweep.answers_for(&mark.ledger) {
            return false;
        }
        if mark.owner == Owner::Cluster {
            return self.sweep.even_if_serving
                || self.observed.interfaces_in(&security_group.id).is_empty();
        }
        let load_balancers = self.staying_with(&security_group.id);
        let listeners = load_balancers
            .iter()
            .flat_map(|load_balancer| self.observed.listeners(&load_balancer.arn));
        let mut staying = listeners.filter(|listener| !self.doomed.contains(&*listener.arn));
        // The ICMP rules for path MTU discovery serve every port.
        let has_ports = matches!(rule.protocol, IpProtocol::Tcp | IpProtocol::Udp);
        !staying.any(|it| !has_ports || (rule.from..=rule.to).contains(&it.port.into()))
    }
}
