//! Elastic Load Balancing.

mod decode;
mod encode;
mod find;
mod read;
mod write;

pub use find::Finder;
pub use read::{LoadBalancers, TargetGroups};

use super::action::Action;
use crate::{
    aws::model::Arn,
    cloud::{CloudError, ErrorKind},
};

/// For an ARN that names nothing that the call could be about.
fn misfit(action: Action, arn: &Arn) -> CloudError {
    action.error(
        ErrorKind::Refused,
        format!("{arn} is no Network Load Balancer, listener or target group"),
    )
}
