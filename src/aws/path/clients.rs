//! Defines a set of clients, as security group rules describe it.

use std::{collections::BTreeSet, fmt};

use ipnet::IpNet;

use crate::{aws::model::Peer, model::join};

/// The clients that some rules admit. Two sets that admit the same addresses are equal.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Clients(BTreeSet<Peer>);

/// Nothing is known of the addresses in a prefix list or a security group, except that 0.0.0.0/0 has them.
fn includes(wide: &Peer, narrow: &Peer) -> bool {
    let [anyone, _] = Peer::anyone();
    wide.covers(narrow) || (*wide == anyone && !narrow.is_ipv6())
}

impl FromIterator<Peer> for Clients {
    fn from_iter<I: IntoIterator<Item = Peer>>(peers: I) -> Self {
        let all = Self(peers.into_iter().collect());
        let merged: Vec<_> =
            IpNet::aggregate(&all.cidrs().collect()).into_iter().map(Peer::Cidr).collect();
        let others =
            all.0.into_iter().filter(|peer| !merged.iter().any(|cidr| includes(cidr, peer)));
        Self(others.chain(merged.iter().cloned()).collect())
    }
}

impl Clients {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn peers(&self) -> impl Iterator<Item = &Peer> {
        self.0.iter()
    }

    pub fn cidrs(&self) -> impl Iterator<Item = IpNet> {
        self.0
            .iter()
            .filter_map(|peer| if let Peer::Cidr(cidr) = peer { Some(*cidr) } else { None })
    }

    pub fn includes(&self, peer: &Peer) -> bool {
        self.0.iter().any(|wide| includes(wide, peer))
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.0.iter().all(|peer| other.includes(peer))
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let ours = self.0.iter().filter(|peer| other.includes(peer));
        ours.chain(other.0.iter().filter(|peer| self.includes(peer))).cloned().collect()
    }
}

impl fmt::Display for Clients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() { f.write_str("nobody") } else { f.write_str(&join(&self.0)) }
    }
}
