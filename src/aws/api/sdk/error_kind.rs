//! Sorts the SDK's errors into the few kinds that callers treat differently.

use std::{error::Error, iter::successors};

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_sts::{
    config::http::HttpResponse,
    error::{ProvideErrorMetadata, SdkError},
};

use super::action::Action;
use crate::{
    aws::api::error_code,
    cloud::{CloudError, ErrorKind},
};

const NO_CREDENTIALS: &str = "no AWS credentials were found: choose a profile with --profile or \
    AWS_PROFILE, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; in a pod, give its service \
    account a role";

impl Action {
    pub fn error(self, kind: ErrorKind, message: impl Into<String>) -> CloudError {
        CloudError::new(kind, self.as_str(), message)
    }

    /// Returns the error for a response that lbctl cannot read. If the resource were left out
    /// instead, it would seem not to exist.
    pub fn unreadable(self, what: impl std::fmt::Display) -> CloudError {
        let kind = if self.writes() { ErrorKind::OutcomeUnknown } else { ErrorKind::Refused };
        self.error(kind, format!("lbctl does not understand AWS's description of {what}"))
    }

    /// Converts an error that the SDK returned for this action.
    pub fn failure<E>(self, error: &SdkError<E, HttpResponse>) -> CloudError
    where
        E: ProvideErrorMetadata + Error + 'static,
    {
        match error {
            SdkError::ServiceError(refusal) => {
                self.refusal(refusal.raw().status().as_u16(), error.code(), error.message())
            }
            SdkError::ConstructionFailure(_) => self.error(ErrorKind::Refused, causes(error)),
            _ => self.unanswered(error),
        }
    }

    fn refusal(self, status: u16, code: Option<&str>, message: Option<&str>) -> CloudError {
        let kind = kind_of(status, code.unwrap_or_default());
        let words = match (code, message) {
            (Some(code), Some(message)) => format!("{code}: {message}"),
            (Some(code), None) => code.to_owned(),
            (None, _) => format!("HTTP status {status}"),
        };
        if kind == ErrorKind::Credentials {
            let advice = "sign in again, or check the profile and the clock";
            return self.error(kind, format!("AWS rejected the credentials ({words}): {advice}"));
        }
        self.error(kind, words)
    }

    fn unanswered(self, error: &(dyn Error + 'static)) -> CloudError {
        match chain(error).find_map(|cause| cause.downcast_ref::<CredentialsError>()) {
            Some(CredentialsError::CredentialsNotLoaded(_)) => {
                self.error(ErrorKind::Credentials, NO_CREDENTIALS)
            }
            Some(cause) => {
                let message = format!("the AWS credentials could not be loaded: {}", causes(cause));
                self.error(ErrorKind::Credentials, message)
            }
            None => self
                .error(ErrorKind::OutcomeUnknown, format!("no answer from AWS: {}", causes(error))),
        }
    }
}

fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    successors(Some(error), |&error| error.source())
}

/// Returns the last two messages in the chain of causes. The earlier ones only name the SDK's
/// layers.
fn causes(error: &(dyn Error + 'static)) -> String {
    let mut links: Vec<_> = chain(error).map(ToString::to_string).collect();
    links.dedup();
    links.split_off(links.len().saturating_sub(2)).join(": ")
}

fn kind_of(status: u16, code: &str) -> ErrorKind {
    error_code::kind_of(code).unwrap_or(match status {
        429 => ErrorKind::Throttled,
        // A response without a code is not from AWS, so it says nothing of what AWS did.
        _ if status >= 500 || code.is_empty() => ErrorKind::OutcomeUnknown,
        _ => ErrorKind::Refused,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_code_counts_for_more_than_the_status() {
        for (status, code, kind) in [
            (503, "RequestLimitExceeded", ErrorKind::Throttled),
            (400, "AccessDeniedException", ErrorKind::Denied),
            (403, "ExpiredToken", ErrorKind::Credentials),
            (400, "InvalidGroup.NotFound", ErrorKind::NotFound),
            (400, "InvalidPermission.Duplicate", ErrorKind::Duplicate),
            (400, "DuplicateTagKeys", ErrorKind::Refused),
            (400, "RulesPerSecurityGroupLimitExceeded", ErrorKind::Refused),
            (500, "InternalFailure", ErrorKind::OutcomeUnknown),
            (404, "", ErrorKind::OutcomeUnknown),
        ] {
            assert_eq!(kind_of(status, code), kind, "{status} {code}");
        }
    }
}
