//! From Kubernetes objects to intent: dialects, annotations and targets.

pub mod convert;
mod driver;

pub use driver::{CLOUD_FINALIZER, Driver, LBC_FINALIZER, driver};

use crate::{
    config::Config,
    model::{
        Finding, Objects,
        aws::{Feed, Intent, Selection},
        objects::Service,
    },
};

/// What a Service's annotations and spec come to.
#[derive(Debug, Clone)]
pub struct Reading {
    /// Absent exactly when one of the findings is a blocker.
    pub intent: Option<Intent>,
    /// Which dialect was read, and why.
    pub dialect: String,
    pub findings: Vec<Finding>,
}

pub fn read(_service: &Service, _objects: &Objects, _config: &Config) -> Reading {
    Reading { intent: None, dialect: String::new(), findings: Vec::new() }
}

/// The targets that a feed yields now, or `None` where the objects do not tell.
pub fn select(_feed: &Feed, _objects: &Objects) -> Option<Selection> {
    None
}
