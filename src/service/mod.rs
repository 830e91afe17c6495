//! From Kubernetes objects to intent: dialects, annotations and targets.

mod annotations;
pub mod convert;
mod driver;
pub mod manifest;
mod read;
mod removal;
mod select;

pub use annotations::{keys, short};
pub use driver::{CLOUD_FINALIZER, Driver, LBC_FINALIZER, driver};
pub use read::{Reading, forwards_to, read};
pub use removal::{retains, unreadable_at_removal};
pub use select::{instance, own_hosts, select};
