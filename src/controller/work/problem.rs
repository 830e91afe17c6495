//! Sorts errors by how long they are likely to last.

use std::{error::Error, fmt::Display};

use crate::{
    apply::Failure,
    cloud::{CloudError, Fault},
    controller::schedule::Trouble,
    plan::Step,
};

/// An error, as the scheduler and the Service's owner need it.
#[derive(Debug)]
pub struct Problem {
    pub trouble: Trouble,
    pub reason: &'static str,
    /// What stays the same when it happens again. Messages hold request ids and times.
    pub subject: String,
    pub message: String,
}

impl Problem {
    fn new(trouble: Trouble, reason: &'static str, error: &impl Display) -> Self {
        Self { trouble, reason, subject: String::new(), message: error.to_string() }
    }

    pub fn of_cluster(error: &impl Error) -> Self {
        Self::new(Trouble::Passing, "KubernetesError", error)
    }

    pub fn of_step(step: &Step, failure: &Failure) -> Self {
        let problem = match failure {
            Failure::Cloud(error) => error.clone().into(),
            Failure::Ledger(error) => Self::new(Trouble::Passing, "LedgerError", error),
            Failure::TimedOut { why, .. } => Self::new(Trouble::Blocked, "TimedOut", why),
            Failure::Unresolved(why) => Self::new(Trouble::Passing, "Unresolved", why),
        };
        Self { message: format!("{} {}: {}", step.verb, step.resource, problem.message), ..problem }
    }
}

impl From<CloudError> for Problem {
    fn from(error: CloudError) -> Self {
        let (trouble, reason) = match error.fault {
            Fault::Denied => (Trouble::Denied, "PermissionDenied"),
            Fault::Credentials => (Trouble::Blocked, "NoCredentials"),
            Fault::Throttled => (Trouble::Throttled, "Throttled"),
            Fault::Refused => (Trouble::Blocked, "Refused"),
            Fault::NotFound | Fault::Duplicate | Fault::InUse | Fault::Unsure => {
                (Trouble::Passing, "CloudError")
            }
        };
        let mut problem =
            Self { subject: error.action.clone(), ..Self::new(trouble, reason, &error) };
        if trouble == Trouble::Denied {
            let grant = "grant it; `lbctl iam-policy` prints what lbctl needs";
            problem.message += &format!(" Way out: {}.", error.hint.unwrap_or(grant));
        }
        problem
    }
}
