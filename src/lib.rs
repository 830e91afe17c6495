//! lbctl lets a Kubernetes Service use a Network Load Balancer that already exists.
//!
//! The product is the `lbctl` command, which [`main`] runs. The library is small on purpose: it
//! makes a plan for a program to check.
//!
//! ```
//! # #[tokio::main]
//! # async fn main() -> Result<(), lbctl::PreviewError> {
//! // These settings name a snapshot, so the plan needs no credentials.
//! let plan = lbctl::Preview::of("examples/terraform-nlb/lbctl.toml").await?;
//! assert!(plan.has_changes() && !plan.is_blocked());
//! assert!(plan.to_string().contains("adopt load balancer edge"));
//! println!("{}", plan.to_markdown());
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

mod aws;
mod cli;
mod cloud;
mod config;
mod controller;
mod discover;
mod engine;
mod exoscale;
#[cfg(test)]
mod generated;
mod k8s;
mod keyed_lock;
#[cfg(test)]
mod layering;
mod ledger;
mod model;
mod reconcile;
mod report;
#[cfg(test)]
mod simulation;
mod source;
mod storage;

pub use cli::{Preview, PreviewError, main};
