//! What the controller has to say about a Service, in the words of conditions and Events.

use std::fmt::Write;

use crate::{
    controller::store::Condition,
    model::{Finding, digest, marks, printable::one_line},
};

const WAITING: &str = "Waiting";
const PAUSED: &str = "Paused";

/// How a Service stands.
#[derive(Debug, Clone)]
pub struct Verdict {
    pub condition: Condition,
    /// Its `loadBalancerIP`, if the load balancer has that address.
    pub fixed_ip: Option<String>,
    /// Each becomes an Event when it first appears.
    pub notices: Vec<Notice>,
}

impl Verdict {
    pub fn serving(message: String, fixed_ip: Option<&str>) -> Self {
        let condition = Condition { ready: true, reason: "Serving".into(), message };
        Self { condition, fixed_ip: fixed_ip.map(Into::into), notices: Vec::new() }
    }

    pub fn not_ready(reason: &str, message: impl AsRef<str>) -> Self {
        let message = one_line(message.as_ref());
        let condition = Condition { ready: false, reason: reason.into(), message };
        Self { condition, fixed_ip: None, notices: Vec::new() }
    }

    pub fn waiting(why: String) -> Self {
        Self::not_ready(WAITING, why)
    }

    pub fn paused() -> Self {
        let message =
            format!("lbctl changes nothing, not even targets, while {} is set.", marks::PAUSED);
        Self::not_ready(PAUSED, &message).with([Notice::normal(PAUSED, message)])
    }

    pub fn with(mut self, notices: impl IntoIterator<Item = Notice>) -> Self {
        self.notices.extend(notices);
        self
    }

    /// As the metrics count it.
    pub fn state(&self) -> &'static str {
        match self.condition.reason.as_str() {
            _ if self.condition.ready => "ready",
            WAITING => "waiting",
            PAUSED => "paused",
            _ => "blocked",
        }
    }
}

/// An Event to be.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Notice {
    pub warning: bool,
    pub reason: String,
    pub message: String,
    /// Stands in for the message where that varies from one time to the next.
    subject: Option<String>,
}

impl Notice {
    pub fn normal(reason: &str, message: impl AsRef<str>) -> Self {
        Self {
            warning: false,
            reason: reason.into(),
            message: one_line(message.as_ref()),
            subject: None,
        }
    }

    pub fn warning(reason: &str, message: impl AsRef<str>) -> Self {
        Self { warning: true, ..Self::normal(reason, message) }
    }

    pub fn known_by(self, subject: &str) -> Self {
        Self { subject: Some(subject.into()), ..self }
    }

    pub fn of_finding(finding: &Finding) -> Self {
        let mut text = format!("{}: {}", finding.resource, sentence(&finding.message));
        if let Some(change) = &finding.change {
            let side = |value: &Option<String>| {
                value.as_ref().map_or("none".into(), |it| format!("{it:?}"))
            };
            let (observed, desired) = (side(&change.observed), side(&change.desired));
            let _ = write!(text, " Its {} is {observed}; wanted is {desired}.", change.field);
        }
        if let Some(maker) = &finding.resource.maker {
            let _ = write!(text, " Owner: {maker}.");
        }
        let mut notice = Self::warning(&camel_case(finding.code.as_str()), text);
        if let Some(remedy) = &finding.remedy {
            let _ = write!(notice.message, " Way out: {remedy}");
        }
        notice
    }

    /// Equal for two notices that tell the same thing.
    pub fn identity(&self) -> String {
        digest(&(&self.reason, self.subject.as_ref().unwrap_or(&self.message)))
    }
}

fn sentence(text: &str) -> String {
    format!("{}.", text.trim_end().trim_end_matches('.'))
}

/// Kubernetes spells reasons so.
fn camel_case(code: &str) -> String {
    let words = code.split('-').filter_map(|word| word.split_at_checked(1));
    words.map(|(first, rest)| first.to_uppercase() + rest).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Change, Code, Field, Kind, Maker, Resource};

    #[test]
    fn a_finding_keeps_its_field_values_owner_and_way_out() {
        let maker = Maker::Terraform { address: "aws_lb.edge".into() };
        let edge = Resource::existing(Kind::LoadBalancer, "edge", "arn", Some(maker));
        let finding = Finding::blocker(Code::NeedsReplacement, &edge, "cannot change", "undo it")
            .about(Change::between(Field::setting("scheme"), "internal", "internet-facing"));
        let notice = Notice::of_finding(&finding);
        assert_eq!(notice.reason, "NeedsReplacement");
        assert_eq!(
            notice.message,
            "load balancer edge: cannot change. Its setting scheme is \"internal\"; wanted is \
             \"internet-facing\". Owner: Terraform (aws_lb.edge). Way out: undo it"
        );
    }

    #[test]
    fn a_long_message_is_cut_and_its_way_out_is_not() {
        let edge = Resource::new(Kind::LoadBalancer, "edge");
        let finding = Finding::blocker(Code::InvalidService, &edge, "é".repeat(50_000), "undo it");
        let message = Notice::of_finding(&finding).message;
        assert!(
            message.len() < 5000
                && message.contains('…')
                && message.ends_with(". Way out: undo it")
        );
    }
}
