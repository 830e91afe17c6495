//! What withholds steps: capabilities that are switched off, and other controllers.

use std::collections::BTreeSet;

use super::Planner;
use crate::{
    config::{CLASS, Capabilities},
    model::{Code, Edit, Finding, Holder, aws::Write, objects::Service},
    plan::{Action, Step, Withholding},
    service,
};

/// The switch that a step needs, if that is off, and whether later steps can do without the step.
fn lacking(step: &Step, may: Capabilities, leaves: bool) -> Option<(&'static str, Withholding)> {
    use Withholding::{Alone, WithDependents};
    let Some(Action::Aws(write)) = &step.action else { return None };
    let of_cluster = step.holder == Holder::Cluster;
    let (allowed, switch, withholding) = match write {
        Write::CreateBalancer(_)
        | Write::CreateListener { .. }
        | Write::CreateTargetGroup { .. }
        | Write::CreateGroup { .. } => (may.create, "create", WithDependents),
        Write::DeleteGroup(_) if of_cluster => (may.delete, "delete", Alone),
        Write::Delete(_) | Write::DeleteGroup(_) => (may.delete, "delete", WithDependents),
        // Once the record is gone, tags are all that says what may be deleted.
        Write::AddTags { .. } | Write::RemoveTags { .. } => {
            (may.tags, "tags", if leaves { WithDependents } else { Alone })
        }
        Write::Authorize { .. } | Write::Revoke { .. } | Write::Redescribe { .. } if of_cluster => {
            (may.node_rules, "node-rules", Alone)
        }
        _ => return None,
    };
    (!allowed).then_some((switch, withholding))
}

impl Planner<'_> {
    pub(super) fn apply_switches(&mut self) {
        let may = self.config.capabilities;
        let leaves = self.draft.steps().any(|step| step.result.contains(&Edit::Close));
        let mut told = BTreeSet::new();
        let tell = |step: &Step| {
            let (switch, withholding) =
                lacking(step, may, leaves).filter(|(it, _)| told.insert(*it))?;
            let message = format!("capabilities.{switch} is off in lbctl.toml");
            let remedy = "switch it on, or make the withheld changes by other means";
            let warning = Finding::warning(Code::SwitchedOff, &step.resource, message, remedy);
            Some(match withholding {
                Withholding::Alone => warning,
                Withholding::WithDependents => warning.blocking(),
            })
        };
        let findings: Vec<_> = self.draft.steps().filter_map(tell).collect();
        self.draft.section.findings.extend(findings);
        self.draft.withhold(|step| {
            lacking(step, may, leaves)
                .map(|(switch, how)| (format!("capabilities.{switch} is off"), how))
        });
    }

    /// Two controllers on one load balancer undo each other. The plan is still shown.
    pub(super) fn yield_to_driver(&mut self, service: &Service) {
        let driver = service::driver(service, self.config).filter(|_| self.request.objects.live);
        let Some(driver) = driver else { return };
        let remedy = match self.draft.section.balancer.as_ref().filter(|it| it.id.is_some()) {
            Some(balancer) => format!(
                "make it let go with `lbctl adopt --nlb {} --service {} --take-over`",
                balancer.name, service.id
            ),
            None => format!("create the Service anew with loadBalancerClass: {CLASS}"),
        };
        let message = format!("{driver} still drives it, so lbctl writes nothing");
        self.draft.find(Finding::blocker(Code::OtherController, &self.subject(), message, remedy));
        let why = format!("{driver} drives the Service");
        self.draft.withhold(|_| Some((why.clone(), Withholding::WithDependents)));
    }
}
