//! Holds the network values that `lbctl.toml` and the ledger store.

mod rule;
mod target;

pub use self::{
    rule::{IpProtocol, NodeRule, Peer, Rule},
    target::{Host, InstanceId, Protocol, Target, TargetType},
};
use super::text::{keywords, text_id};

text_id!(VpcId);
text_id! {
    /// Of a security group.
    SecurityGroupId
}

keywords! {
    Scheme {
        Internal = "internal",
        InternetFacing = "internet-facing",
    }
}

keywords! {
    /// Whose reading of the annotations applies.
    Dialect {
        Lbc = "lbc",
        InTree = "in-tree",
    }
}
