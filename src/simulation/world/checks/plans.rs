//! Checks that a plan marks its disruptive steps, and gives a remedy for each blocker and warning.

use super::{CheckResult, ensure, shown::Shown};
use crate::{
    aws::model::Write,
    engine::{Impact, Verb},
    model::Severity,
    reconcile::Plan,
    simulation::world::World,
};

impl World {
    /// Checks a plan, and records what it shows.
    pub fn read_plan(&mut self, plan: &Plan) -> CheckResult {
        self.auditor.shown = Shown::of(plan);
        self.auditor.repoints_disruptively = plan
            .steps
            .iter()
            .any(|step| step.verb == Verb::Replace && step.impact == Impact::Disruptive);
        for step in plan.steps.iter().filter(|step| step.is_pending()) {
            let Some(write) = step.aws_write() else { continue };

            let marked = step.impact != Impact::Harmless || !self.cuts_connections(write);
            ensure(marked, "what cannot be harmless is marked", || format!("{write:?}"))?;
        }
        for finding in plan.findings().filter(|finding| finding.severity != Severity::Note) {
            let helps = finding.remedy.as_ref().is_some_and(|remedy| !remedy.is_empty());
            ensure(helps, "a refusal names the way out", || format!("{finding:?}"))?;
        }
        Ok(())
    }

    /// Records that the operator has read this saved plan, and not the fresh one that is applied.
    pub fn read_saved_plan(&mut self, saved: &Plan) {
        self.auditor.shown = Shown::of(saved);
        self.auditor.shown.is_saved = true;
    }

    fn cuts_connections(&self, write: &Write) -> bool {
        match write {
            Write::SetSubnets { load_balancer, zones, .. } => {
                let held = self.inventory.load_balancers.get(load_balancer.name());
                held.is_some_and(|held| held.zones.keys().any(|zone| !zones.contains_key(zone)))
            }
            Write::Delete(arn) => arn.contains(":loadbalancer/"),
            Write::CreateLoadBalancer(_)
            | Write::SetSecurityGroups { .. }
            | Write::SetAddressType { .. }
            | Write::SetCapacity { .. }
            | Write::CreateListener { .. }
            | Write::ModifyListener { .. }
            | Write::AddCertificate { .. }
            | Write::RemoveCertificate { .. }
            | Write::CreateTargetGroup { .. }
            | Write::SetHealthCheck { .. }
            | Write::Register { .. }
            | Write::Deregister { .. }
            | Write::SetAttributes { .. }
            | Write::AddTags { .. }
            | Write::RemoveTags { .. }
            | Write::CreateSecurityGroup { .. }
            | Write::Authorize { .. }
            | Write::Redescribe { .. }
            | Write::Revoke { .. }
            | Write::DeleteSecurityGroup(_) => false,
        }
    }
}
