//! lbctl lets a Kubernetes Service use a Network Load Balancer that already exists.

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

pub use cli::main;
