//! The asynchronous operation with which Exoscale answers every write.

use serde::Deserialize;

use super::failure;
use crate::{
    cloud::{Fault, Result},
    exoscale::api::Ended,
};

#[derive(Debug, Deserialize)]
pub struct Operation {
    pub id: String,
    state: String,
    reason: Option<String>,
    message: Option<String>,
}

impl Operation {
    /// How it ended, once it has.
    pub fn end(&self, action: &str) -> Option<Result<Ended>> {
        let fault = match (self.state.as_str(), self.reason.as_deref()) {
            ("pending", _) => return None,
            ("success", _) => return Some(Ok(Ended::Done)),
            ("failure", Some("busy" | "unavailable")) => {
                return Some(Ok(Ended::Busy(self.account())));
            }
            ("failure", Some("forbidden")) => Fault::Denied,
            ("failure", Some("not-found")) => Fault::NotFound,
            ("failure", Some("conflict")) => Fault::Duplicate,
            ("failure", Some("incorrect" | "unsupported")) => Fault::Refused,
            // A timeout, a fault or an interruption may have left some of the work done.
            _ => Fault::Unsure,
        };
        Some(Err(failure(fault, action, self.account())))
    }

    fn account(&self) -> String {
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
        let fault = |state: &str, reason: Option<&str>| {
            let reason = reason.map(Into::into);
            let operation =
                Operation { id: "7".into(), state: state.into(), reason, message: None };
            operation.end("write").unwrap().unwrap_err().fault
        };
        assert_eq!(fault("failure", Some("incorrect")), Fault::Refused);
        for reason in ["partial", "interrupted", "fault", "unknown", "a-new-one"] {
            assert_eq!(fault("failure", Some(reason)), Fault::Unsure, "{reason}");
        }
        assert_eq!(fault("failure", None), Fault::Unsure);
        assert_eq!(fault("timeout", Some("busy")), Fault::Unsure);
    }
}
