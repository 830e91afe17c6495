//! Defines the error of a call to a cloud, and the kinds of error that callers treat differently.

use std::fmt;

/// The kind of a [`CloudError`], which decides how the caller handles it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ErrorKind {
    /// There are no usable credentials, or there is no region.
    Credentials,
    /// The permission that [`CloudError::action`] names is missing.
    Denied,
    /// The call was still throttled after every retry.
    Throttled,
    /// The resource, or one that the call names, does not exist or is not visible yet.
    NotFound,
    /// The call names a missing resource that lbctl never creates, such as a certificate.
    InputNotFound,
    /// The name, port or rule is taken.
    Duplicate,
    /// Something still uses the resource.
    InUse,
    /// The cloud refused the call because of one of its targets, such as a stopped instance.
    InvalidTarget,
    /// The cloud refused the call because a quota of targets is used up.
    TooManyTargets,
    /// The region does not offer the call.
    Unsupported,
    /// The cloud refused the call because of bad input or a quota, so a retry will not help.
    Refused,
    /// The call got no answer or a server error. A write may have taken effect.
    OutcomeUnknown,
}

impl ErrorKind {
    /// Returns whether the error leaves the resource usable, and only keeps some targets out of it.
    pub fn concerns_some_targets(self) -> bool {
        matches!(self, Self::InvalidTarget | Self::TooManyTargets)
    }
}

/// The error of a failed call to a cloud's API.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct CloudError {
    pub kind: ErrorKind,
    /// The action is spelled as in a policy, such as `elasticloadbalancing:CreateListener`.
    pub action: String,
    /// This is the cloud's own error code and message.
    pub message: String,
    /// This is the remedy, if it differs from the usual one for this kind of error on AWS.
    pub hint: Option<&'static str>,
}

impl CloudError {
    pub fn new(kind: ErrorKind, action: impl Into<String>, message: impl Into<String>) -> Self {
        Self { kind, action: action.into(), message: message.into(), hint: None }
    }

    pub fn hint(self, hint: &'static str) -> Self {
        Self { hint: Some(hint), ..self }
    }
}

impl fmt::Display for CloudError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, action, message, .. } = self;
        match kind {
            ErrorKind::Credentials => f.write_str(message),
            ErrorKind::Denied => write!(f, "the permission {action} is missing: {message}"),
            _ => write!(f, "{action} failed: {message}"),
        }
    }
}
