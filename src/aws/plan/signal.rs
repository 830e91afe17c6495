//! What steps wait for where they cannot name each other: in another draft, or drafted later.

use crate::{
    aws::model::{NodeRule, Peer, SecurityGroupId},
    engine::Signal,
    model::Owner,
};

fn one(name: String) -> [Signal; 1] {
    [Signal(name)]
}

/// The security group exists.
pub fn made(security_group: &SecurityGroupId) -> [Signal; 1] {
    one(format!("made {security_group}"))
}

/// A node group admits what Services need from this peer.
pub fn opened(security_group: &SecurityGroupId, peer: &Peer) -> [Signal; 1] {
    one(format!("opened {security_group} {peer}"))
}

/// Services have stopped using what they no longer need of that.
pub fn closed(security_group: &SecurityGroupId, peer: &Peer) -> [Signal; 1] {
    one(format!("closed {security_group} {peer}"))
}

/// For a step that gives these up.
pub fn closing<'a>(node_rules: impl IntoIterator<Item = &'a NodeRule>) -> Vec<Signal> {
    node_rules
        .into_iter()
        .flat_map(|node_rule| closed(&node_rule.security_group, &node_rule.rule.peer))
        .collect()
}

/// The rules for that have been revoked.
pub fn shut(security_group: &SecurityGroupId, peer: &Peer) -> [Signal; 1] {
    one(format!("shut {security_group} {peer}"))
}

/// No node rule names the security group any more.
pub fn revoked(peer: &SecurityGroupId) -> [Signal; 1] {
    one(format!("revoked {peer}"))
}

/// The Service's targets can be reached from its load balancer's new groups and subnets.
pub fn paths(owner: &Owner) -> [Signal; 1] {
    one(format!("paths {owner}"))
}

/// Its load balancer has those groups and subnets.
pub fn moved(owner: &Owner) -> [Signal; 1] {
    one(format!("moved {owner}"))
}

/// Its load balancer admits those whom the Service asks for, and no others.
pub fn admitted(owner: &Owner) -> [Signal; 1] {
    one(format!("admitted {owner}"))
}

/// The listener has gone over to TLS.
pub fn secured(owner: &Owner, port: u16) -> [Signal; 1] {
    one(format!("secured {owner} {port}"))
}

/// The Service has no target left behind the listener.
pub fn emptied(owner: &Owner, port: u16) -> [Signal; 1] {
    one(format!("emptied {owner} {port}"))
}

/// Services that leave a load balancer have taken what was theirs.
pub fn vacated(load_balancer: &str) -> [Signal; 1] {
    one(format!("vacated {load_balancer}"))
}

/// No load balancer that this plan changes has the security group any more.
pub fn detached(security_group: &SecurityGroupId) -> [Signal; 1] {
    one(format!("detached {security_group}"))
}

/// The cluster has given up what no Service needs.
pub fn tidied() -> [Signal; 1] {
    one("tidied".to_owned())
}
