//! Turns Kubernetes objects into a spec and a set of targets.

mod annotations;
mod applied;
mod other_controller;
mod read;
mod removal;
mod select;

pub use annotations::keys;
pub use applied::{Difference, applied_digest, difference, has_current_targets};
pub use other_controller::{LBC_FINALIZER, OtherController, other_controller};
pub use read::{ParsedService, forwards_to, read};
pub use removal::{retains, unreadable_at_removal};
pub use select::{expected_healthy, instance, own_hosts, select, zone};
