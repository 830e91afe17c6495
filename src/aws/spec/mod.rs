//! From Kubernetes objects to intent: dialects, annotations and targets.

mod annotations;
mod other_controller;
mod read;
mod removal;
mod select;

pub use annotations::{keys, short};
pub use other_controller::{LBC_FINALIZER, OtherController, other_controller};
pub use read::{ParsedService, forwards_to, read};
pub use removal::{retains, unreadable_at_removal};
pub use select::{instance, own_hosts, select};
