//! Parses the JSON annotation that asks for weighted forwarding.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;

use super::form::Form;
use crate::{
    aws::model::{Arn, ArnKind, Dialect},
    model::{ParseError, ServiceId},
};

const MAX_WEIGHT: u16 = 999;
/// A listener forwards to five target groups at most, and one is the Service's own.
const MAX_OTHERS: usize = 4;

/// A listener's weighted forwarding, as an `actions` annotation states it.
#[derive(Debug)]
pub struct Action {
    pub own_weight: u16,
    pub others: Vec<(ForwardTarget, u16)>,
    pub sticky: bool,
}

/// A destination of weighted forwarding other than the Service's own target group.
#[derive(Debug, PartialEq)]
pub enum ForwardTarget {
    TargetGroup(Arn),
    /// The Service is in the same namespace. The port is a number or a name.
    Service {
        name: String,
        port: String,
        decrypt: bool,
    },
}

impl Form for Action {
    type Value = Self;

    fn describe() -> String {
        "a forward action in JSON".to_owned()
    }

    fn read(text: &str) -> Option<Self> {
        Self::parse(text, Dialect::Lbc).ok()
    }

    fn parse(text: &str, _: Dialect) -> Result<Self, ParseError> {
        let written = serde_json::from_str(text).map_err(|error| error.to_string());
        written.and_then(Written::check).map_err(|why| {
            let line: Vec<_> = text.split_whitespace().collect();
            ParseError::new(&line.join(" "), format!("{}: {why}", Self::describe()))
        })
    }
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "camelCase")]
enum Written {
    Forward { forward_config: Forward },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Forward {
    base_service_weight: Option<u16>,
    target_groups: Vec<Entry>,
    target_group_stickiness_config: Option<Stickiness>,
}

#[derive(Deserialize)]
struct Stickiness {
    enabled: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Entry {
    #[serde(rename = "targetGroupARN", alias = "targetGroupArn")]
    arn: Option<Arn>,
    service_name: Option<String>,
    service_port: Option<IntOrString>,
    weight: Option<u16>,
    #[serde(default)]
    decrypt: bool,
}

impl Written {
    fn check(self) -> Result<Action, String> {
        let Self::Forward { forward_config: forward } = self;
        let count = forward.target_groups.len();
        if !(1..=MAX_OTHERS).contains(&count) {
            return Err(format!("targetGroups takes 1 to {MAX_OTHERS} entries"));
        }
        let check_weight = |weight| match weight {
            Some(weight @ ..=MAX_WEIGHT) => Ok(weight),
            None if count == 1 => Ok(1),
            _ => Err(format!("baseServiceWeight and each weight take 0 to {MAX_WEIGHT}")),
        };
        let mut others = Vec::new();
        for entry in forward.target_groups {
            let (weight, destination) = (check_weight(entry.weight)?, entry.destination()?);
            others.push((destination, weight));
        }
        let sticky = forward.target_group_stickiness_config.and_then(|config| config.enabled);
        let own_weight = check_weight(forward.base_service_weight)?;
        Ok(Action { own_weight, others, sticky: sticky.unwrap_or(false) })
    }
}

impl Entry {
    fn destination(self) -> Result<ForwardTarget, &'static str> {
        match (self.arn, self.service_name, self.service_port) {
            (Some(arn), None, None) if arn.kind() == Some(ArnKind::TargetGroup) => {
                Ok(ForwardTarget::TargetGroup(arn))
            }
            (None, Some(name), Some(_))
                if !ServiceId::is_valid_name(&name) || name.trim_matches('-') != name =>
            {
                Err(
                    "serviceName takes the name of a Service in the same namespace, without the namespace",
                )
            }
            (None, Some(name), Some(port)) => {
                let port = match port {
                    IntOrString::Int(number) => number.to_string(),
                    IntOrString::String(name) => name,
                };
                Ok(ForwardTarget::Service { name, port, decrypt: self.decrypt })
            }
            _ => Err("an entry takes a target group's ARN, or serviceName and servicePort"),
        }
    }
}
