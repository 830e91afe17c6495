//! Elastic Load Balancing.

mod decode;
mod encode;
mod find;
mod read;
mod write;

pub use find::Catalogue;
pub use read::{Balancers, TargetGroups};

use super::action::Action;
use crate::{
    cloud::{CloudError, Fault},
    model::aws::Arn,
};

/// For an ARN that names nothing that the call could be about.
fn misfit(action: Action, arn: &Arn) -> CloudError {
    action.error(
        Fault::Refused,
        format!("{arn} is no Network Load Balancer, listener or target group"),
    )
}
