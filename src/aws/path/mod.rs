//! Evaluates the path from a client to a pod: who can connect to a port, what reaches the pods, and
//! which targets serve.
//!
//! The evaluation is pure. A [`Network`] holds all that it reads, and a plan's steps can be applied to
//! that, so the path after a plan is evaluated just as the path before it.

mod clients;
mod compare;
mod evaluate;
mod network;
#[cfg(test)]
mod tests;

pub use compare::{Aspect, Difference, differences};
pub use evaluate::{PortPath, evaluate};
pub use network::Network;
