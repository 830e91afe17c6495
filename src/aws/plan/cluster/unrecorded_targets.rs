//! Finds live targets that depend on a node rule although the ledger does not say so.
//!
//! Many Services share one node rule. A ledger that was restored from a backup lacks the Services
//! that came later, so it alone cannot show that a rule is unused.

use std::collections::HashMap;

use crate::{
    aws::{
        model::{
            Health, HealthPort, Host, IpProtocol, LoadBalancer, Peer, Rule, SecurityGroup, Target,
            TargetGroup,
        },
        plan::{Planner, port::NO_PORT, targets_follow},
    },
    model::{Owner, tags::OwnerTags},
};

/// The removal of one rule from a node security group.
pub struct Revocation<'r> {
    pub security_group: &'r SecurityGroup,
    pub rule: &'r Rule,
    /// The rules that lbctl keeps there.
    pub kept: &'r [&'r Rule],
    /// The rules there that the ledger does not claim.
    pub foreign: &'r [&'r Rule],
}

impl Revocation<'_> {
    /// Returns whether the load balancer would no longer reach this port.
    fn closes(&self, load_balancer: &LoadBalancer, protocol: IpProtocol, port: u16) -> bool {
        let is_attached = |peer: &Peer| {
            peer.security_group().is_some_and(|id| load_balancer.security_groups.contains(id))
        };
        let on_port = |rule: &&&Rule| rule.spans_port(protocol, port);
        let still_admits =
            |rule: &&Rule| is_attached(&rule.peer) || rule.peer.covers(&self.rule.peer);
        // Whoever wrote a rule for addresses on this port has chosen its clients themselves.
        let is_owners_choice = |rule: &&Rule| {
            let is_lbctls = self
                .security_group
                .ingress
                .get(*rule)
                .and_then(|text| OwnerTags::from_description(text))
                .is_some();
            self.rule.peer.security_group().is_none()
                && rule.peer.security_group().is_none()
                && !is_lbctls
        };
        self.rule.spans_port(protocol, port)
            && !self.kept.iter().chain(self.foreign).filter(on_port).any(still_admits)
            && !self.foreign.iter().filter(on_port).any(is_owners_choice)
    }
}

/// Returns the ports of a target that take traffic and health checks.
fn ports_used(target_group: &TargetGroup, target_port: u16) -> Vec<(IpProtocol, u16)> {
    let health_port = match target_group.health.port {
        HealthPort::Fixed(port) => port,
        HealthPort::Traffic => target_port,
    };
    let traffic = target_group.shape.protocol.transports().map(|protocol| (protocol, target_port));
    traffic.chain([(IpProtocol::Tcp, health_port)]).collect()
}

impl<'a> Planner<'a> {
    /// Returns a target group that the revocation would cut off, and whose need no record states.
    pub(super) fn unrecorded_user(&self, revocation: &Revocation<'_>) -> Option<&'a TargetGroup> {
        let Revocation { rule, kept, .. } = revocation;
        if kept.iter().any(|wider| wider.covers(rule)) {
            return None;
        }
        let load_balancers = match rule.peer.security_group() {
            Some(peer) => self.seen.load_balancers_with(peer),
            None => self.seen.all_load_balancers(),
        };
        let users = load_balancers.into_iter().filter(|load_balancer| {
            (rule.peer.security_group().is_some() || load_balancer.security_groups.is_empty())
                && load_balancer.vpc == revocation.security_group.vpc
                && !self.neighbours.deleted.contains(&*load_balancer.arn)
        });
        let users: HashMap<_, _> =
            users.map(|load_balancer| (&load_balancer.arn, load_balancer)).collect();
        if users.is_empty() {
            return None;
        }
        // Every target group is asked about, so that their targets are read in one round.
        let cut_off = self.seen.all_target_groups().into_iter().filter(|target_group| {
            let load_balancer = target_group.load_balancer.as_ref().and_then(|arn| users.get(arn));
            load_balancer.is_some_and(|load_balancer| {
                self.is_cut_off(revocation, load_balancer, target_group)
            })
        });
        cut_off.min_by_key(|target_group| &target_group.arn)
    }

    fn is_cut_off(
        &self,
        revocation: &Revocation<'_>,
        load_balancer: &LoadBalancer,
        target_group: &TargetGroup,
    ) -> bool {
        if self.neighbours.deleted.contains(&*target_group.arn) {
            return false;
        }
        let recorded = self.others_at(&target_group.arn).next();
        let is_leaving = |target: &Target| {
            self.neighbours.withdrawn.contains(&(target_group.arn.clone(), target.clone()))
        };
        if recorded
            .is_some_and(|(owner, entry)| !entry.node_rules.is_empty() && self.is_up_to_date(owner))
        {
            return false;
        }
        let closed_ports = |port| {
            let mut ports = ports_used(target_group, port);
            ports.retain(|&(protocol, port)| revocation.closes(load_balancer, protocol, port));
            ports
        };
        // An account can have many unrelated load balancers without security groups.
        let is_unrelated = revocation.rule.peer.security_group().is_none()
            && recorded.is_none()
            && target_group.shape.port != NO_PORT
            && closed_ports(target_group.shape.port).is_empty();
        if is_unrelated {
            return false;
        }
        let is_unrecorded = |(protocol, port)| {
            !self.is_recorded_need(target_group, revocation.security_group, protocol, port)
        };
        let serving = self
            .seen
            .targets(&target_group.arn)
            .iter()
            .filter(|(_, health)| matches!(health, Health::Healthy | Health::Initial))
            .filter(|(target, _)| !is_leaving(target));
        let affected =
            serving.filter(|(target, _)| closed_ports(target.port).into_iter().any(is_unrecorded));
        affected.filter(|(target, _)| self.is_behind(target, revocation.security_group)).count() > 0
    }

    /// Returns whether the Service's record, as this plan leaves it, lists all its targets.
    fn is_up_to_date(&self, owner: &Owner) -> bool {
        self.neighbours.record(owner).is_some_and(|record| {
            record.applied.is_some() && targets_follow(record, &self.request.objects)
        })
    }

    /// Returns whether the ledger knows that the target group uses this port. The plan has then
    /// decided that it no longer does.
    fn is_recorded_need(
        &self,
        target_group: &TargetGroup,
        security_group: &SecurityGroup,
        protocol: IpProtocol,
        port: u16,
    ) -> bool {
        let records =
            self.request.goals.keys().filter_map(|service| self.inputs.records.of(service));
        let entries = records.flat_map(|record| record.resources.values());
        let own = entries.filter(|entry| entry.id.as_deref() == Some(&target_group.arn));
        own.flat_map(|entry| &entry.node_rules).any(|node_rule| {
            node_rule.security_group == security_group.id
                && node_rule.rule.spans_port(protocol, port)
        })
    }

    fn is_behind(&self, target: &Target, security_group: &SecurityGroup) -> bool {
        let mut interfaces = self.seen.interfaces_in(&security_group.id).iter();
        interfaces.any(|interface| match &target.host {
            Host::Instance(instance) => {
                interface.primary && interface.instance.as_ref() == Some(instance)
            }
            Host::Ip(address) => interface.holds(*address),
        })
    }
}
