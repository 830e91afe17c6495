//! Sorts errors by how long they are likely to last.

use std::{error::Error, fmt::Display};

use crate::{
    cloud::{CloudError, ErrorKind},
    controller::schedule::ErrorClass,
    engine::apply::Failure,
    reconcile::Step,
};

/// An error, as the scheduler and the Service's owner need it.
#[derive(Debug)]
pub struct Problem {
    pub error_class: ErrorClass,
    pub reason: &'static str,
    /// What stays the same when it happens again. Messages hold request ids and times.
    pub subject: String,
    pub message: String,
}

impl Problem {
    fn new(error_class: ErrorClass, reason: &'static str, error: &impl Display) -> Self {
        Self { error_class, reason, subject: String::new(), message: error.to_string() }
    }

    pub fn of_cluster(error: &impl Error) -> Self {
        Self::new(ErrorClass::Transient, "KubernetesError", error)
    }

    pub fn of_step(step: &Step, failure: &Failure) -> Self {
        let problem = match failure {
            Failure::Cloud(error) => error.clone().into(),
            Failure::Ledger(error) => Self::new(ErrorClass::Transient, "LedgerError", error),
            Failure::TimedOut { why, .. } => Self::new(ErrorClass::Blocked, "TimedOut", why),
            Failure::UnknownId(why) => Self::new(ErrorClass::Transient, "Unresolved", why),
        };
        Self { message: format!("{} {}: {}", step.verb, step.resource, problem.message), ..problem }
    }
}

impl From<CloudError> for Problem {
    fn from(error: CloudError) -> Self {
        let (error_class, reason) = match error.kind {
            ErrorKind::Denied => (ErrorClass::Denied, "PermissionDenied"),
            ErrorKind::Credentials => (ErrorClass::Blocked, "NoCredentials"),
            ErrorKind::Throttled => (ErrorClass::Throttled, "Throttled"),
            ErrorKind::Refused => (ErrorClass::Blocked, "Refused"),
            ErrorKind::InputNotFound
            | ErrorKind::NotFound
            | ErrorKind::Duplicate
            | ErrorKind::InUse
            | ErrorKind::Unsure => (ErrorClass::Transient, "CloudError"),
        };
        let mut problem =
            Self { subject: error.action.clone(), ..Self::new(error_class, reason, &error) };
        if error_class == ErrorClass::Denied {
            let grant = "grant it; `lbctl iam-policy` prints what lbctl needs";
            problem.message += &format!(" Way out: {}.", error.hint.unwrap_or(grant));
        }
        problem
    }
}
