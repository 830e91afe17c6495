//! Builds the errors with which AWS refuses a call.

use crate::{
    aws::model::{Arn, ArnKind},
    cloud::{CloudError, ErrorKind},
};

/// The result of a call to a snapshot.
pub(super) type Answer<T = ()> = Result<T, Refusal>;

/// An AWS error code, with its message.
#[derive(Debug)]
pub(super) struct Refusal {
    code: &'static str,
    message: String,
}

impl Refusal {
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// Returns the error for an ARN that names no resource.
    pub fn absent(arn: &Arn) -> Self {
        let code = match arn.kind() {
            Some(ArnKind::NetworkLoadBalancer | ArnKind::OtherLoadBalancer) => {
                "LoadBalancerNotFound"
            }
            Some(ArnKind::Listener) => "ListenerNotFound",
            Some(ArnKind::TargetGroup) => "TargetGroupNotFound",
            None => return Self::new("ValidationError", format!("'{arn}' is not a valid ARN")),
        };
        Self::new(code, format!("'{arn}' does not exist"))
    }

    /// Converts the refusal to the error of a call to this action.
    pub fn during(self, action: &str) -> CloudError {
        let Self { code, message } = self;
        let kind = crate::aws::api::error_code::kind_of(code).unwrap_or(ErrorKind::Refused);
        CloudError::new(kind, action, format!("{code}: {message}"))
    }
}

/// Refuses the call with this code unless the condition holds.
pub(super) fn require(holds: bool, code: &'static str, message: &str) -> Answer {
    if holds { Ok(()) } else { Err(Refusal::new(code, message)) }
}

/// Refuses input that is wrong in itself.
pub(super) fn require_valid(holds: bool, message: &str) -> Answer {
    require(holds, "ValidationError", message)
}

/// Refuses input that does not fit the resource.
pub(super) fn require_compatible(holds: bool, message: &str) -> Answer {
    require(holds, "InvalidConfigurationRequest", message)
}

/// Checks the name of a load balancer or target group.
pub(super) fn require_valid_name(name: &str) -> Answer {
    let fits = (1..=32).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        && name.trim_matches('-') == name;
    require_valid(fits, &format!("The name '{name}' is not valid"))
}
