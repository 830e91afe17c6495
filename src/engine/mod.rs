//! Implements the parts of planning and applying that are the same in every cloud.
//!
//! A cloud's planner resolves a [`ResourceGraph`], compares fields with the three-way [`merge`],
//! and writes steps into a [`Draft`]. The drafts are joined into a [`Plan`], which [`apply`]
//! carries out.

pub mod apply;
mod call;
mod capabilities;
mod delay;
mod draft;
mod graph;
mod managed;
pub mod manifest;
pub mod merge;
mod next_apply;
mod order;
mod output;
pub mod ownership;
pub mod patch;
mod placeholder;
mod plan;
pub mod preconditions;
mod request;
pub mod saved;
mod shown;
mod splice;
mod step;

pub use call::{Action, CloudCall};
pub use capabilities::DisabledCapability;
pub use delay::Delay;
pub use draft::{Draft, StepBuilder, StepId, Withholding};
pub use graph::{Exposure, Node, NodeId, NodeStatus, ResourceGraph};
pub use managed::{AdoptionKind, ManagedResource};
pub use output::{LedgerChange, Output, conflict};
pub use placeholder::{CreatedIds, IdFiller, Placeholder, ResourceId, UnknownId, is_placeholder};
pub use plan::{Advice, Plan, Scope, Section};
pub use request::{Adoption, Consent, Goal, Options, PlanInputs, Request, Staleness, Successor};
pub use shown::ShownSteps;
pub use step::{Impact, Step, Timeout, Verb};
