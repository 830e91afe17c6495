//! Plans security groups: which ones a load balancer has, and the rules that admit its clients.
//!
//! The rules in the security groups of nodes are in [`super::node_rules`].

pub mod attached;
pub mod backend;
pub mod ingress;
mod named;
pub mod node_tags;
pub mod nodes;
pub mod own;
mod remove;
pub mod rules;
pub mod usage;

pub use remove::remove;
