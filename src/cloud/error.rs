//! Why a call failed, in the few kinds that callers treat differently.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ErrorKind {
    /// No usable credentials or region.
    Credentials,
    /// The permission that [`CloudError::action`] names is missing.
    Denied,
    /// Still throttled after every retry.
    Throttled,
    /// The resource, or one that the call names, does not exist or is not visible yet.
    NotFound,
    /// The call names something that lbctl never creates, such as a certificate, and that does not exist.
    InputNotFound,
    /// The name, port or rule is taken.
    Duplicate,
    /// Something still holds the resource.
    InUse,
    /// Refused for good: bad input or a quota.
    Refused,
    /// No answer, or a server error: a write may have landed.
    Unsure,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct CloudError {
    pub kind: ErrorKind,
    /// As a policy spells it, such as `elasticloadbalancing:CreateListener`.
    pub action: String,
    /// The cloud's own code and words.
    pub message: String,
    /// The way out, where it is not the usual one for the fault on AWS.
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
