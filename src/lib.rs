//! lbctl lets a Kubernetes Service use a Network Load Balancer that already exists.
#![allow(dead_code, unused_imports)]

mod apply;
mod cloud;
mod config;
#[cfg(test)]
mod generated;
mod model;
mod plan;
mod provider;
mod service;
mod source;
