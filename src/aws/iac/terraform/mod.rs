//! Terraform and OpenTofu.

mod address;
mod arguments;
pub mod guard;
mod hcl;
pub mod import;
pub(super) mod overrides;
pub mod removal;
mod state;

pub use state::makers;

/// The provider takes `aws_alb` for `aws_lb` in every type's name.
fn canonical(kind: &str) -> String {
    kind.replacen("aws_alb", "aws_lb", 1)
}
