//! Holds what the clients of all clouds share: errors, call priorities and snapshot files.

mod error;
mod priority;
pub mod snapshot_file;

pub use error::{CloudError, ErrorKind};
pub use priority::Priority;
pub use snapshot_file::SnapshotError;

pub type Result<T> = std::result::Result<T, CloudError>;
