//! Source ranges behind a load balancer without security groups, where only node rules hold them.

use std::collections::BTreeSet;

use super::openings::cidr;
use crate::{
    model::{
        Change, Code, Field, Finding,
        aws::{Intent, Opening, Peer},
        join,
        objects::Family,
    },
    plan::aws::{Held, Planned, Planner, balancer::Nlb},
};

impl Planner<'_> {
    /// Health checks come from the subnets, so those are never a breach of source ranges.
    pub(super) fn is_subnet(&self, peer: &Peer) -> bool {
        let mut subnets = self.seen.subnets().iter();
        subnets.any(|it| Family::ALL.iter().any(|family| cidr(it, *family).as_ref() == Some(peer)))
    }

    /// A node's group serves every load balancer, so any wider rule on the port lets clients in.
    pub(super) fn check_ranges_hold(
        &self,
        openings: &BTreeSet<Opening>,
        sources: &BTreeSet<Peer>,
    ) -> Planned {
        let is_wider = |peer: &&Peer| self.is_wider(peer, sources);
        for opening in openings.iter().filter(|opening| opening.restricts) {
            let Some(group) = self.seen.group(&opening.group) else { continue };
            let rules = group
                .ingress
                .keys()
                .filter(|rule| rule.spans(&opening.rule) && !self.cluster_claims(&group.id, rule));
            let foreign = rules
                .map(|rule| &rule.peer)
                .find(is_wider)
                .map(|peer| ("someone else".to_owned(), peer));
            let mut wider = self.neighbours.demand.on_port(opening).filter(|it| is_wider(&it.0));
            let ours = wider.find_map(|(peer, users)| {
                Some((users.all().find(|it| **it != self.mark.holder)?.to_string(), peer))
            });
            let Some((who, peer)) = ours.or(foreign) else { continue };
            let message = format!(
                "the Service's source ranges are not in force: {who} admits {peer} on port {}",
                opening.rule.from
            );
            let remedy =
                "narrow that, use another target port, or use a load balancer with security groups";
            let change = Change::between(Field::setting("source-ranges"), peer, join(sources));
            return Err(Finding::blocker(
                Code::SourceRanges,
                &self.name_of_group(group),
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
        intent: &Intent,
        listener: &Held,
        port: u16,
    ) -> Planned {
        let Some(sources) = nlb.restriction(intent) else { return Ok(()) };
        let behind = self.record.resources.values().filter(|entry| entry.stands_behind(port));
        if !behind.flat_map(|entry| &entry.openings).any(|it| self.is_wider(&it.rule.peer, sources))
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
        let Some(backing) = &target_group.entry.backing else { return Ok(()) };
        let behind =
            self.record.resources.values().filter(|entry| entry.stands_behind(backing.listener));
        let before: Vec<&Opening> = behind.flat_map(|entry| &entry.openings).collect();
        let is_in_vpc = |opening: &&Opening| vpc.iter().any(|cidr| cidr.covers(&opening.rule.peer));
        let was_limited_to_vpc =
            before.iter().any(|opening| opening.restricts || vpc.contains(&opening.rule.peer))
                && before
                    .iter()
                    .copied()
                    .filter(|opening| opening.restricts)
                    .all(|opening| is_in_vpc(&opening));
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
        peer.group().is_none() && !sources.iter().any(|it| it.covers(peer)) && !self.is_subnet(peer)
    }

    pub(super) fn check_undoes_no_ranges(&self, opening: &Opening) -> Planned {
        let peer = &opening.rule.peer;
        if peer.group().is_some() || self.is_subnet(peer) {
            return Ok(());
        }
        let victim = self.neighbours.demand.undone_by(opening).find(|it| **it != self.mark.holder);
        let Some(holder) = victim else { return Ok(()) };
        let message = format!(
            "admitting {peer} on port {} would undo the source ranges of {holder}",
            opening.rule.from
        );
        let remedy =
            "use another target port or the same ranges, or a load balancer with security groups";
        Err(Finding::blocker(
            Code::SourceRanges,
            &self.guest_in(&opening.group).resource,
            message,
            remedy,
        )
        .into())
    }
}
