//! Classifies errors by how long they are likely to last.

use std::{error::Error, fmt::Display};

use crate::{
    cloud::{CloudError, ErrorKind},
    controller::schedule::ErrorClass,
    engine::apply::Failure,
    reconcile::Step,
};

/// An error with its class for the scheduler, and its reason and message for the Service's status.
#[derive(Debug)]
pub struct ClassifiedError {
    pub error_class: ErrorClass,
    pub reason: &'static str,
    /// This stays the same when the error repeats. The message does not, because it holds request
    /// ids and times.
    pub subject: String,
    pub message: String,
}

impl ClassifiedError {
    fn new(error_class: ErrorClass, reason: &'static str, error: &impl Display) -> Self {
        Self { error_class, reason, subject: String::new(), message: error.to_string() }
    }

    pub fn of_cluster(error: &impl Error) -> Self {
        Self::new(ErrorClass::Transient, "KubernetesError", error)
    }

    pub fn of_step(step: &Step, failure: &Failure) -> Self {
        let classified = match failure {
            Failure::Cloud(error) | Failure::SomeTargets(error) => error.clone().into(),
            Failure::Ledger(error) => Self::new(ErrorClass::Transient, "LedgerError", error),
            Failure::TimedOut { why, .. } => Self::new(ErrorClass::Blocked, "TimedOut", why),
            Failure::UnknownId(why) => Self::new(ErrorClass::Transient, "Unresolved", why),
        };
        Self {
            message: format!("{} {}: {}", step.verb.word(), step.resource, classified.message),
            ..classified
        }
    }
}

impl From<CloudError> for ClassifiedError {
    fn from(error: CloudError) -> Self {
        let (error_class, reason) = match error.kind {
            ErrorKind::Denied => (ErrorClass::Denied, "PermissionDenied"),
            ErrorKind::Credentials => (ErrorClass::Blocked, "NoCredentials"),
            ErrorKind::Throttled => (ErrorClass::Throttled, "Throttled"),
            ErrorKind::Refused
            | ErrorKind::InvalidTarget
            | ErrorKind::TooManyTargets
            | ErrorKind::Unsupported => (ErrorClass::Blocked, "Refused"),
            ErrorKind::InputNotFound
            | ErrorKind::NotFound
            | ErrorKind::Duplicate
            | ErrorKind::InUse => (ErrorClass::Transient, "CloudError"),
            ErrorKind::OutcomeUnknown => (ErrorClass::Unanswered, "CloudError"),
        };
        let mut classified =
            Self { subject: error.action.clone(), ..Self::new(error_class, reason, &error) };
        if error_class == ErrorClass::Denied {
            let grant = "grant that permission; `lbctl iam-policy` prints what lbctl needs";
            classified.message += &format!(" Fix: {}.", error.hint.unwrap_or(grant));
        }
        classified
    }
}
