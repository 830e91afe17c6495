//! lbctl lets a Kubernetes Service use a Network Load Balancer that already exists.
//!
//! The product is the `lbctl` command, which [`main`] runs. The library is small on purpose: it
//! makes a plan for a program to judge.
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

mod apply;
mod cli;
mod cloud;
mod cluster;
mod config;
mod controller;
mod discover;
mod exoscale;
#[cfg(test)]
mod generated;
mod handover;
mod iac;
mod ledger;
mod model;
mod plan;
mod provider;
mod report;
mod service;
#[cfg(test)]
mod simulation;
mod source;
mod survey;
mod sweep;

pub use cli::{Preview, PreviewError, main};
