//! Describes a target group as the listener that forwards to it needs to know it.

use std::collections::BTreeSet;

use crate::aws::model::{Arn, Target, TargetGroupShape};

/// A target group to which a listener is to forward, with its share of the traffic.
pub struct WeightedTargetGroup {
    /// This is a placeholder if the plan creates the target group.
    pub arn: Arn,
    pub name: String,
    pub shape: TargetGroupShape,
    pub weight: u16,
    /// It keeps each client on one target. An action with several target groups must then be sticky too.
    pub is_sticky: bool,
    /// These of its targets are meant to serve.
    pub serving: BTreeSet<Target>,
    /// This is absent if the Service does not register its targets on this port.
    pub target_source: Option<crate::ledger::TargetSource>,
    /// This is present if it is known to override the load balancer's cross-zone setting.
    pub is_cross_zone: Option<bool>,
}
