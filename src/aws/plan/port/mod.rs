//! One port of a Service: its listener, the target groups behind it, and their targets.

mod health;
mod listener;
mod openings;
mod ranges;
mod rule_limits;
mod seat;
mod swap;
mod target_group;
mod target_source;
mod targets;

use std::collections::BTreeSet;

use self::seat::Seat;
pub use self::{
    openings::NO_PORT,
    targets::{registered, some_of},
};
use super::{Planned, Planner, load_balancer::Nlb};
use crate::{
    aws::model::{
        AddressType, Arn, Destination, ListenerSpec, Protocol, Spec, Target, TargetGroupShape,
        default_listener_attributes,
    },
    engine::StepId,
    k8s::objects::Family,
    model::{Code, Finding},
};

/// A target group that a listener is to forward to.
struct Leg {
    arn: Arn,
    name: String,
    shape: TargetGroupShape,
    weight: u16,
    /// Once these have run, it can take traffic.
    ready: Vec<StepId>,
    /// Those of its targets that are meant to serve.
    targets: BTreeSet<Target>,
}

impl Planner<'_> {
    pub(super) fn serve_port(
        &mut self,
        nlb: &Nlb,
        spec: &Spec,
        port: u16,
        wish: &ListenerSpec,
    ) -> Planned {
        let taken = match self.seat(nlb, port)? {
            Seat::Moved => return Ok(self.keep_serving(|listener| listener == port)?),
            Seat::Free => None,
            Seat::Taken(held, listener) => Some((*held, listener)),
        };
        self.check_door(nlb, spec, port, wish.protocol)?;
        let mut legs = Vec::new();
        for route in &wish.routes {
            let taken = taken.as_ref().map(|(held, listener)| (held, *listener));
            let leg = match &route.to {
                Destination::TargetGroup(arn) => {
                    self.foreign_leg(nlb, arn, taken.map(|it| it.1))?
                }
                Destination::Backend(backend) => {
                    let (held, target_group) =
                        self.target_group(nlb, spec, (port, wish), backend, taken)?;
                    self.target_source(nlb, spec, backend, &held, &target_group)?
                }
            };
            legs.push(Leg { weight: if wish.routes.len() == 1 { 1 } else { route.weight }, ..leg });
        }
        let is_there = |leg: &&Leg| {
            taken.as_ref().is_some_and(|(_, it)| {
                it.settings.protocol == wish.protocol && it.settings.forward.contains_key(&leg.arn)
            })
        };
        legs.iter()
            .filter(|leg| !is_there(leg))
            .try_for_each(|leg| check_carries(nlb, port, wish.protocol, leg))?;
        let held = match taken {
            Some((held, listener)) => {
                if listener.settings.protocol != wish.protocol {
                    self.check_narrowed_first(nlb, spec, &held, port)?;
                }
                self.sync_listener(nlb, &held, listener, wish, &legs)?;
                held
            }
            None => self.create_listener(nlb, spec, port, wish, &legs),
        };
        self.sync_elb_tags(&held, &spec.tags);
        self.sync_attributes(&held, &wish.attributes, &default_listener_attributes())
    }
}

/// What AWS would refuse only once the target group had been made.
fn check_carries(nlb: &Nlb, port: u16, protocol: Protocol, leg: &Leg) -> Planned {
    let (dualstack, ipv6) =
        (nlb.after.address_type == AddressType::Dualstack, leg.shape.family == Family::Ipv6);
    let message = if protocol.is_quic() && !nlb.after.security_groups.is_empty() {
        format!("it has security groups, and QUIC on {port} needs a load balancer without")
    } else if ipv6 && !dualstack {
        format!("it has no IPv6, which the targets on {port} need")
    } else if protocol.carries_udp() && dualstack && !(ipv6 && nlb.after.source_nat) {
        format!("it is dualstack, where UDP on {port} needs IPv6 targets and source NAT")
    } else {
        return Ok(());
    };
    let remedy = "make the Service fit the load balancer, or use another";
    Err(Finding::blocker(Code::Unusable, &nlb.held.resource, message, remedy).into())
}
