//! Connects Exoscale's writes to the engine.

use super::{LoadBalancerId, Write};
use crate::{
    engine,
    engine::{CloudCall, IdFiller},
};

/// The steps and findings for one Service, before they are assembled into a plan.
pub type Draft = engine::Draft<Write>;
/// A builder of one step of a plan for Exoscale.
pub type StepBuilder<'a> = engine::StepBuilder<'a, Write>;
/// A step whose cloud call goes to Exoscale.
pub type Step = engine::Step<Write>;
/// A plan whose cloud calls go to Exoscale.
pub type Plan = engine::Plan<Write>;

/// An event that a step of one Service can wait for in the steps of others.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Barrier {
    /// The listeners that the plan deletes from the load balancer are gone.
    ListenersDeleted(LoadBalancerId),
}

impl CloudCall for Write {
    type Barrier = Barrier;

    fn fill_ids(&mut self, ids: &mut IdFiller<'_>) {
        match self {
            Self::CreateLoadBalancer(_) => {}
            Self::UpdateLoadBalancer { load_balancer, .. }
            | Self::DeleteLoadBalancer(load_balancer)
            | Self::AddListener { load_balancer, .. } => ids.id(load_balancer),
            Self::UpdateListener { load_balancer, listener, .. }
            | Self::DeleteListener { load_balancer, listener } => {
                ids.id(load_balancer);
                ids.id(listener);
            }
        }
    }
}
