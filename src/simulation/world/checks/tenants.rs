//! Checks that no Service opens a protected port on the nodes, or attaches someone else's security
//! group.

use super::{
    CheckResult, ensure,
    facts::{Delta, Part},
};
use crate::{
    aws::model::{IpProtocol, Rule},
    simulation::{
        network::is_node_security_group,
        world::{World, tagged_for},
    },
};

/// These are the ports of SSH and the kubelet. No namespace of the simulation may open them.
const PROTECTED_PORTS: [u16; 2] = [22, 10250];

impl World {
    pub(super) fn check_tenants(&self, deltas: &[Delta]) -> CheckResult {
        for delta in deltas.iter().filter(|delta| delta.before.is_none()) {
            let (resource, member) = (&delta.fact.of, &delta.fact.name);
            match delta.fact.part {
                Part::Rule if is_node_security_group(resource) => {
                    let rule: Rule = member.parse().unwrap();
                    let opens =
                        PROTECTED_PORTS.iter().any(|port| rule.spans_port(IpProtocol::Tcp, *port));
                    ensure(!opens, "protected ports stay closed", || delta.to_string())?;
                }
                Part::SecurityGroup => {
                    let owner = |id| self.inventory.tags_of(id).and_then(tagged_for);
                    let is_anothers = owner(member).zip(owner(resource)).is_some_and(
                        |(security_group_owner, load_balancer_owner)| {
                            security_group_owner != load_balancer_owner
                        },
                    );
                    let is_allowed = !is_node_security_group(member) && !is_anothers;
                    ensure(
                        is_allowed,
                        "no Service attaches someone else's security group",
                        || delta.to_string(),
                    )?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}
