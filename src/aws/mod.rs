//! Holds everything that is particular to AWS.

pub mod api;
pub mod iac;
pub mod migrate;
pub mod model;
pub mod observe;
mod plan;
mod provider;
pub mod spec;
pub mod sweep;

pub use provider::AwsProvider;
