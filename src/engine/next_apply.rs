//! Works out what the first apply after an adoption will do, before the adoption is carried out.

use std::sync::Arc;

use super::{Action, CloudCall, Goal, Options, Plan, Request, Step, Verb};
use crate::{
    k8s::migration::KubeWrite,
    ledger::{Edit, Records},
    model::FieldKind,
};

impl<C: CloudCall> Plan<C> {
    /// Returns the request and the records that the next apply plans from after this adoption.
    ///
    /// The cloud does not have the adoption's tags yet. So the records are left as they would be if
    /// the adoption were interrupted just before it writes those tags.
    pub fn after_adoption(&self, request: &Request, records: &Records) -> (Request, Records) {
        let (mut request, mut records) = (request.clone(), records.clone());
        for step in self.steps.iter().filter(|step| step.withheld.is_none()) {
            let follows_tags = step.action.is_some() || step.verb == Verb::Record;
            let is_tag_claim = |edit: &Edit| matches!(edit, Edit::Claim(_, field, _) if field.kind == FieldKind::Tag);
            let edits = step.edits().filter(|edit| !(follows_tags && is_tag_claim(edit)));
            let (record, _) = records.edited(&step.owner, edits.cloned());
            records.put(step.owner.clone(), record);
            if let Some(Action::Kubernetes(write)) = &step.action {
                simulate(write, &mut request);
            }
        }
        let previous_owners: Vec<_> = request
            .goals
            .values()
            .filter_map(|goal| {
                if let Goal::Adopt(adoption) = goal { adoption.from_service.clone() } else { None }
            })
            .filter(|service| {
                records.has(service) && request.objects.services.contains_key(service)
            })
            .collect();
        let services = request.goals.into_keys().chain(previous_owners);
        let goals = services.map(|service| (service, Goal::Serve)).collect();
        let options = Options { force_conflicts: false, fix_tags: false, ..request.options };
        (Request { goals, options, ..request }, records)
    }

    /// Attaches the plan of the next apply, without the actions and findings that this plan has.
    pub fn set_next_apply(&mut self, mut next: Self) {
        for step in &mut next.steps {
            let is_done_already =
                |done: &Step<C>| done.withheld.is_none() && done.action == step.action;
            if step.action.is_some() && self.steps.iter().any(is_done_already) {
                // The step stays in the list, since other steps refer to it by its index.
                (step.verb, step.changes, step.implied) = (Verb::Record, Vec::new(), Vec::new());
            }
        }
        for section in next.sections.values_mut() {
            section.findings.retain(|finding| !self.findings().any(|reported| reported == finding));
        }
        self.next_apply = Some(Box::new(next));
    }
}

/// Changes the request's objects as the write would change those in the cluster.
fn simulate(write: &KubeWrite, request: &mut Request) {
    let objects = &mut request.objects;
    match write {
        KubeWrite::Move { service, migration, to, .. } => {
            if let Some(service) = objects.services.get_mut(service) {
                *service = Arc::new(migration.at(service, *to));
            }
        }
        KubeWrite::Unbind { namespace, name, .. } => {
            objects.bindings.retain(|binding| {
                (&*binding.service.namespace, &binding.name) != (namespace, name)
            });
        }
        KubeWrite::KeepOff { .. } | KubeWrite::Rebind { .. } => {}
    }
}
