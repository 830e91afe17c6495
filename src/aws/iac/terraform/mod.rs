//! Reads the state and plans of Terraform and OpenTofu, and writes HCL for them.

mod address;
mod arguments;
pub mod guard;
mod hcl;
pub mod import;
pub(super) mod module_tags;
pub(super) mod overrides;
pub mod removal;
mod state;

pub use state::makers;

/// Returns the usual name of a resource type. The AWS provider accepts `aws_alb` in place of
/// `aws_lb` in the name of every type.
fn canonical_type(kind: &str) -> String {
    kind.replacen("aws_alb", "aws_lb", 1)
}
