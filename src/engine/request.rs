//! What a front end asks a provider to plan.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::{
    config::Config,
    k8s::Objects,
    ledger::{OnDelete, Records},
    model::{Makers, ParseError, ServiceId},
};

/// All that a plan rests on besides the cloud.
#[derive(Debug, Clone, Copy)]
pub struct PlanInputs<'a> {
    pub config: &'a Config,
    pub request: &'a Request,
    pub records: &'a Records,
}

/// Which Services to plan, and to what end.
#[derive(Debug, Clone)]
pub struct Request {
    /// To be destroyed or released, a Service need not be among the objects.
    pub goals: BTreeMap<ServiceId, Goal>,
    pub objects: Objects,
    pub options: Options,
    pub makers: Makers,
    /// Unix seconds. The planner reads no clock.
    pub now: i64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Goal {
    /// Make the cloud as the Service asks.
    Serve,
    /// Record and tag, and change nothing else.
    Adopt(Adoption),
    /// What deleting the Service does.
    Destroy,
    /// Let go, and leave everything serving.
    Release(Option<Successor>),
}

impl Goal {
    pub fn adoption(&self) -> Option<&Adoption> {
        if let Self::Adopt(adoption) = self { Some(adoption) } else { None }
    }
    /// Whether it takes the Service from another controller, or gives it to one.
    pub fn moves_service(&self) -> bool {
        matches!(
            self,
            Self::Adopt(Adoption { take_over: true, .. }) | Self::Release(Some(Successor::Lbc))
        )
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Adoption {
    /// The load balancer's ARN, id or name.
    pub load_balancer: String,
    /// `--owned`, with what happens when the Service goes. Absent for a shared adoption.
    pub owned: Option<OnDelete>,
    pub take_over: bool,
    pub from_service: Option<ServiceId>,
}

/// Who gets a released load balancer.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", const_into_str)]
#[strum(parse_err_ty = ParseError, parse_err_fn = ParseError::not_one_of::<Successor>)]
pub enum Successor {
    Terraform,
    CloudFormation,
    Lbc,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Options {
    pub consent: Consent,
    pub no_tags: bool,
    pub fix_tags: bool,
    pub force_conflicts: bool,
    /// A hand-over need not wait for LBC's caches to expire: it was restarted, or is not running.
    pub no_wait: bool,
    /// Also work out each Service's graph and basis, which few callers need.
    pub detail: bool,
}

/// Who stands behind a request, which decides what it may adopt.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Consent {
    /// An operator named these Services.
    Operator,
    /// The controller or `-A`: only what tags or `lbctl.toml` allow.
    #[default]
    Unattended,
}

/// How a Service differs from what was last applied, as far as the ledger alone can tell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Staleness {
    /// Only drift could make a difference.
    Current,
    /// Its targets have changed, and nothing else has.
    Targets,
    /// It is new, or edited, or was left unfinished.
    Edited,
}
