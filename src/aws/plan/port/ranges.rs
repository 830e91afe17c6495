//! Source ranges behind a load balancer without security groups, where only node rules hold them.

use std::collections::BTreeSet;

use strum::VariantArray;

use super::openings::cidr;
use crate::{
    aws::{
        model::{NodeRule, Peer, Spec},
        plan::{Held, Planned, Planner, load_balancer::Nlb},
    },
    k8s::objects::Family,
    model::{Change, Code, Field, Finding, join},
};

impl Planner<'_> {
    /// Health checks come from the subnets, so those are never a breach of source ranges.
    pub(super) fn is_subnet(&self, peer: &Peer) -> bool {
        let mut subnets = self.seen.subnets().iter();
        subnets.any(|it| {
            Family::VARIANTS.iter().any(|family| cidr(it, *family).as_ref() == Some(peer))
        })
    }

    /// A node's group serves every load balancer, so any wider rule on the port lets clients in.
    pub(super) fn check_ranges_hold(
        &self,
        node_rules: &BTreeSet<NodeRule>,
        sources: &BTreeSet<Peer>,
    ) -> Planned {
        let is_wider = |peer: &&Peer| self.is_wider(peer, sources);
        for node_rule in node_rules.iter().filter(|node_rule| node_rule.restricts) {
            let Some(security_group) = self.seen.security_group(&node_rule.security_group) else {
                continue;
            };
            let rules = security_group.ingress.keys().filter(|rule| {
                rule.spans(&node_rule.rule) && !self.cluster_claims(&security_group.id, rule)
            });
            let foreign = rules
                .map(|rule| &rule.peer)
                .find(is_wider)
                .map(|peer| ("someone else".to_owned(), peer));
            let mut wider = self.neighbours.demand.on_port(node_rule).filter(|it| is_wider(&it.0));
            let ours = wider.find_map(|(peer, users)| {
                Some((users.all().find(|it| **it != self.mark.owner)?.to_string(), peer))
            });
            let Some((who, peer)) = ours.or(foreign) else { continue };
            let message = format!(
                "the Service's source ranges are not in force: {who} admits {peer} on port {}",
                node_rule.rule.from
            );
            let remedy =
                "narrow that, use another target port, or use a load balancer with security groups";
            let change = Change::between(Field::setting("source-ranges"), peer, join(sources));
            return Err(Finding::blocker(
                Code::SourceRanges,
                &self.name_of_security_group(security_group),
                message,
                remedy,
            )
            .about(change)
            .into());
        }
        Ok(())
    }

    /// The old rules stay until the listener has changed, and would admit too many to its new protocol.
    pub(super) fn check_narrowed_first(
        &self,
        nlb: &Nlb,
        spec: &Spec,
        listener: &Held,
        port: u16,
    ) -> Planned {
        let Some(sources) = nlb.restriction(spec) else { return Ok(()) };
        let behind = self.record.resources.values().filter(|entry| entry.is_behind_listener(port));
        if !behind
            .flat_map(|entry| &entry.node_rules)
            .any(|it| self.is_wider(&it.rule.peer, sources))
        {
            return Ok(());
        }
        let message =
            "without security groups, its protocol and its source ranges cannot change at once";
        let remedy = "make one of the two edits, apply it, then make the other";
        Err(Finding::blocker(Code::SourceRanges, &listener.resource, message, remedy).into())
    }

    /// Blocks a change that would limit a serving port to the VPC although the Service states no ranges.
    pub(super) fn check_keeps_clients(&self, target_group: &Held, vpc: &[Peer]) -> Planned {
        let Some(role) = &target_group.entry.role else { return Ok(()) };
        let behind =
            self.record.resources.values().filter(|entry| entry.is_behind_listener(role.listener));
        let before: Vec<&NodeRule> = behind.flat_map(|entry| &entry.node_rules).collect();
        let is_in_vpc =
            |node_rule: &&NodeRule| vpc.iter().any(|cidr| cidr.covers(&node_rule.rule.peer));
        let was_limited_to_vpc = before
            .iter()
            .any(|node_rule| node_rule.restricts || vpc.contains(&node_rule.rule.peer))
            && before
                .iter()
                .copied()
                .filter(|node_rule| node_rule.restricts)
                .all(|node_rule| is_in_vpc(&node_rule));
        if before.is_empty() || was_limited_to_vpc {
            return Ok(());
        }
        let message = format!(
            "its node rules would admit only {}, and clients outside the VPC can connect today",
            join(vpc)
        );
        let remedy =
            "state loadBalancerSourceRanges: 0.0.0.0/0 to keep every client, or the VPC's range";
        Err(Finding::blocker(Code::SourceRanges, &target_group.resource, message, remedy).into())
    }

    fn is_wider(&self, peer: &Peer, sources: &BTreeSet<Peer>) -> bool {
        peer.security_group().is_none()
            && !sources.iter().any(|it| it.covers(peer))
            && !self.is_subnet(peer)
    }

    pub(super) fn check_undoes_no_ranges(&self, node_rule: &NodeRule) -> Planned {
        let peer = &node_rule.rule.peer;
        if peer.security_group().is_some() || self.is_subnet(peer) {
            return Ok(());
        }
        let victim = self.neighbours.demand.undone_by(node_rule).find(|it| **it != self.mark.owner);
        let Some(owner) = victim else { return Ok(()) };
        let message = format!(
            "admitting {peer} on port {} would undo the source ranges of {owner}",
            node_rule.rule.from
        );
        let remedy =
            "use another target port or the same ranges, or a load balancer with security groups";
        Err(Finding::blocker(
            Code::SourceRanges,
            &self.guest_in(&node_rule.security_group).resource,
            message,
            remedy,
        )
        .into())
    }
}
