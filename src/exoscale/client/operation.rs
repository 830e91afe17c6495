//! Interprets the asynchronous operation with which Exoscale answers every write.

use serde::Deserialize;

use super::failure;
use crate::{
    cloud::{ErrorKind, Result},
    exoscale::api::Ended,
};

/// The progress of one write, as Exoscale reports it.
#[derive(Debug, Deserialize)]
pub struct Operation {
    pub id: String,
    state: String,
    reason: Option<String>,
    message: Option<String>,
}

impl Operation {
    /// Returns the operation's result, or `None` while it is pending.
    pub fn result(&self, action: &str) -> Option<Result<Ended>> {
        let kind = match (self.state.as_str(), self.reason.as_deref()) {
            ("pending", _) => return None,
            ("success", _) => return Some(Ok(Ended::Done)),
            ("failure", Some("busy" | "unavailable")) => {
                return Some(Ok(Ended::Busy(self.describe())));
            }
            ("failure", Some("forbidden")) => ErrorKind::Denied,
            ("failure", Some("not-found")) => ErrorKind::NotFound,
            ("failure", Some("conflict")) => ErrorKind::Duplicate,
            ("failure", Some("incorrect" | "unsupported")) => ErrorKind::Refused,
            // A timeout, a server error or an interruption may have left some of the work done.
            _ => ErrorKind::OutcomeUnknown,
        };
        Some(Err(failure(kind, action, self.describe())))
    }

    fn describe(&self) -> String {
        let reason = self.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        let message = self.message.as_ref().map(|text| format!(": {text}")).unwrap_or_default();
        format!("operation {} ended in {}{reason}{message}", self.id, self.state)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_refusal_counts_as_nothing_done() {
        let kind = |state: &str, reason: Option<&str>| {
            let reason = reason.map(Into::into);
            let operation =
                Operation { id: "7".into(), state: state.into(), reason, message: None };
            operation.result("write").unwrap().unwrap_err().kind
        };
        assert_eq!(kind("failure", Some("incorrect")), ErrorKind::Refused);
        for reason in ["partial", "interrupted", "fault", "unknown", "a-new-one"] {
            assert_eq!(kind("failure", Some(reason)), ErrorKind::OutcomeUnknown, "{reason}");
        }
        assert_eq!(kind("failure", None), ErrorKind::OutcomeUnknown);
        assert_eq!(kind("timeout", Some("busy")), ErrorKind::OutcomeUnknown);
    }
}
