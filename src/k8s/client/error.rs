//! Defines the errors of calls to the Kubernetes API server, and limits how long a call takes.

use std::{error::Error, iter, time::Duration};

use kube::core::Status;

/// This timeout includes the client's own retries, which would otherwise last most of an hour.
const TIMEOUT: Duration = Duration::from_secs(30);

/// The reason why lbctl could not connect to the Kubernetes API server, or why a call to it failed.
#[derive(Debug, Clone, thiserror::Error)]
pub enum ClusterError {
    #[error("cannot find the cluster: {0}. Set KUBECONFIG or --context")]
    Unconfigured(String),
    #[error("cannot {action}: {}{}", .status.message, remedy(.status))]
    Refused { action: String, status: Box<Status> },
    #[error(
        "cannot {action}: no usable reply from the Kubernetes API server ({cause}). \
         Check that `kubectl version` reaches it with the same context"
    )]
    Unanswered { action: String, cause: String },
    /// Someone else is writing the same object.
    #[error("cannot {action}: {why}")]
    Overtaken { action: String, why: String },
}

impl ClusterError {
    /// Converts an error of the client. `action` completes "cannot ...", as "list Services" does.
    pub fn new(action: impl Into<String>, error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused { action: action.into(), status },
            other => Self::Unanswered { action: action.into(), cause: root_cause(&other) },
        }
    }

    /// Returns the HTTP status code, if the server answered.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { status, .. } => Some(status.code),
            _ => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Returns whether someone else wrote the object first.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Returns whether the call is worth retrying. A write that fails in this way may still have
    /// taken effect.
    pub fn is_transient(&self) -> bool {
        !matches!(self, Self::Overtaken { .. })
            && self.code().is_none_or(|code| code == 429 || code >= 500)
    }
}

fn remedy(status: &Status) -> String {
    match (status.code, &status.details) {
        (401, _) => ". The credentials of this context are wrong or have expired".into(),
        (403, _) => ". Grant that, or use another context (see docs/install.md)".into(),
        (404, Some(missing)) if missing.kind == "namespaces" => format!(
            ". Run `kubectl create namespace {}`, or name another with --ledger-namespace",
            missing.name
        ),
        _ => String::new(),
    }
}

/// Returns the message of the innermost error. The outer errors name only the client's layers.
pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

/// Makes a call with a timeout. If the call fails, the error names `action`.
pub async fn timed<T>(
    action: impl Into<String>,
    call: impl Future<Output = kube::Result<T>>,
) -> Result<T, ClusterError> {
    match tokio::time::timeout(TIMEOUT, call).await {
        Ok(reply) => reply.map_err(|error| ClusterError::new(action, error)),
        Err(_) => Err(ClusterError::Unanswered {
            action: action.into(),
            cause: format!("timed out after {} s", TIMEOUT.as_secs()),
        }),
    }
}
