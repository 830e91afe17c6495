//! What steps wait for where they cannot name each other: in another draft, or drafted later.

use crate::{
    model::{
        Holder,
        aws::{GroupId, Opening, Peer},
    },
    plan::Signal,
};

fn one(name: String) -> [Signal; 1] {
    [Signal(name)]
}

/// The security group exists.
pub fn made(group: &GroupId) -> [Signal; 1] {
    one(format!("made {group}"))
}

/// A node group admits what Services need from this peer.
pub fn opened(group: &GroupId, peer: &Peer) -> [Signal; 1] {
    one(format!("opened {group} {peer}"))
}

/// Services have stopped using what they no longer need of that.
pub fn closed(group: &GroupId, peer: &Peer) -> [Signal; 1] {
    one(format!("closed {group} {peer}"))
}

/// For a step that gives these up.
pub fn closing<'a>(openings: impl IntoIterator<Item = &'a Opening>) -> Vec<Signal> {
    openings.into_iter().flat_map(|opening| closed(&opening.group, &opening.rule.peer)).collect()
}

/// The rules for that have been revoked.
pub fn shut(group: &GroupId, peer: &Peer) -> [Signal; 1] {
    one(format!("shut {group} {peer}"))
}

/// No node rule names the security group any more.
pub fn revoked(peer: &GroupId) -> [Signal; 1] {
    one(format!("revoked {peer}"))
}

/// The Service's targets can be reached from its load balancer's new groups and subnets.
pub fn paths(holder: &Holder) -> [Signal; 1] {
    one(format!("paths {holder}"))
}

/// Its load balancer has those groups and subnets.
pub fn moved(holder: &Holder) -> [Signal; 1] {
    one(format!("moved {holder}"))
}

/// Its load balancer admits those whom the Service asks for, and no others.
pub fn admitted(holder: &Holder) -> [Signal; 1] {
    one(format!("admitted {holder}"))
}

/// The listener has gone over to TLS.
pub fn secured(holder: &Holder, port: u16) -> [Signal; 1] {
    one(format!("secured {holder} {port}"))
}

/// The Service has no target left behind the listener.
pub fn emptied(holder: &Holder, port: u16) -> [Signal; 1] {
    one(format!("emptied {holder} {port}"))
}

/// Services that leave a load balancer have taken what was theirs.
pub fn vacated(balancer: &str) -> [Signal; 1] {
    one(format!("vacated {balancer}"))
}

/// No load balancer that this plan changes has the security group any more.
pub fn detached(group: &GroupId) -> [Signal; 1] {
    one(format!("detached {group}"))
}

/// The cluster has given up what no Service needs.
pub fn tidied() -> [Signal; 1] {
    one("tidied".to_owned())
}
