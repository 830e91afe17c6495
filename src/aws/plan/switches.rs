//! What withholds steps: capabilities that are switched off, and other controllers.

use super::Planner;
use crate::{
    aws::{model::Write, spec},
    config::{CLASS, Capabilities},
    engine::{Action, Lack, Step, Withholding},
    k8s::objects::Service,
    model::{Code, Finding, Owner},
};

fn lacking(step: &Step, may: Capabilities, leaves: bool) -> Lack {
    use Withholding::{Alone, WithDependents};
    let Some(Action::Aws(write)) = &step.action else { return None };
    let of_cluster = step.owner == Owner::Cluster;
    let (allowed, switch, withholding) = match write {
        Write::CreateLoadBalancer(_)
        | Write::CreateListener { .. }
        | Write::CreateTargetGroup { .. }
        | Write::CreateSecurityGroup { .. } => (may.create, "create", WithDependents),
        Write::DeleteSecurityGroup(_) if of_cluster => (may.delete, "delete", Alone),
        Write::Delete(_) | Write::DeleteSecurityGroup(_) => (may.delete, "delete", WithDependents),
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
        self.draft.apply_switches(|step, leaves| lacking(step, may, leaves));
    }

    /// Two controllers on one load balancer undo each other. The plan is still shown.
    pub(super) fn yield_to_driver(&mut self, service: &Service) {
        let other_controller =
            spec::other_controller(service, self.config).filter(|_| self.request.objects.live);
        let Some(other_controller) = other_controller else { return };
        let remedy = match self.draft.section.load_balancer.as_ref().filter(|it| it.id.is_some()) {
            Some(load_balancer) => format!(
                "make it let go with `lbctl adopt --nlb {} --service {} --take-over`",
                load_balancer.name, service.id
            ),
            None => format!("create the Service anew with loadBalancerClass: {CLASS}"),
        };
        let message = format!("{other_controller} still drives it, so lbctl writes nothing");
        self.draft.find(Finding::blocker(Code::OtherController, &self.subject(), message, remedy));
        let why = format!("{other_controller} drives the Service");
        self.draft.withhold(|_| Some((why.clone(), Withholding::WithDependents)));
    }
}
