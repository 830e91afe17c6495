//! One Service, from its goal to its draft.

use std::collections::BTreeSet;

use super::{Planned, Planner, leave::pin_key, load_balancer::Nlb, shortcut::applied, signal};
use crate::{
    aws::{model::Spec, observe::NotRead},
    engine::{Goal, Step, Verb},
    k8s::objects::Service,
    ledger::Edit,
    model::{Code, Finding, Key, Kind, LedgerId, Owner, ServiceId},
};

impl<'a> Planner<'a> {
    /// `other_ledger` is the ledger that wrote the Service's record, if `adopt` is to transfer it.
    pub(super) fn pursue(
        &mut self,
        id: &ServiceId,
        goal: &'a Goal,
        other_ledger: Option<&LedgerId>,
    ) -> Result<(), NotRead> {
        let service = self.request.objects.services.get(id).map(|service| &**service);
        if matches!(goal, Goal::Destroy | Goal::Release(_)) && self.record.is_empty() {
            let message = "this ledger holds nothing for it; if another does, name that with --state or --context";
            self.draft.find(Finding::note(Code::NotFound, &self.subject(), message));
        }
        match goal {
            Goal::Serve => self.serve_if_readable(id, service)?,
            Goal::Adopt(adoption) => {
                self.adoption = Some(adoption);
                self.serve_if_readable(id, service)?;
                self.check_giver(adoption.from_service.as_ref());
                if let Some(other) = other_ledger {
                    self.draft.transfer_record(other, &self.mark.ledger);
                }
            }
            Goal::Destroy => drop(self.attempt(|planner| planner.destroy(id, service))?),
            Goal::Release(_) => drop(self.attempt(|planner| planner.release(id))?),
        }
        self.apply_switches();
        let concerns_us = self.draft.section.load_balancer.is_some() || !self.record.is_empty();
        if let Some(service) = service.filter(|_| concerns_us && !matches!(goal, Goal::Release(_)))
        {
            self.yield_to_driver(service);
        }
        if self.request.options.detail {
            self.note_basis(id);
        }
        Ok(())
    }

    fn serve_if_readable(
        &mut self,
        id: &ServiceId,
        service: Option<&Service>,
    ) -> Result<(), NotRead> {
        let (Some(service), Some(reading)) = (service, self.inputs.readings.get(id)) else {
            self.draft.find(self.not_a_load_balancer(service));
            return Ok(());
        };
        self.draft.section.reading = Some(reading.dialect.clone());
        self.draft.section.findings.clone_from(&reading.findings);
        self.prefetch();
        let served = match &reading.spec {
            Some(spec) => self.attempt(|planner| planner.serve(service, spec))?.flatten(),
            None => None,
        };
        match (&served, self.adoption) {
            (None, Some(_)) => return Ok(()),
            (None, None) => self.keep_serving(|_| true)?,
            (Some(nlb), Some(_)) => self.draft.keep_adoption(&nlb.held.resource),
            (Some(_), None) => {}
        }
        self.draft.fuse_adoption();
        let served = served.as_ref().zip(reading.spec.as_ref());
        self.note_settled(id, served.filter(|_| self.adoption.is_none()));
        if let Some((nlb, spec)) = served.filter(|_| self.request.options.detail) {
            self.draw_graph(nlb, spec);
        }
        Ok(())
    }

    fn check_giver(&mut self, giver: Option<&ServiceId>) {
        if let Some(giver) = giver.filter(|it| self.inputs.records.of(it).is_none()) {
            let message =
                format!("the ledger holds nothing for {giver}, so no port comes from there");
            self.draft.find(Finding::warning(
                Code::NotFound,
                &self.subject(),
                message,
                "correct --from-service, or leave it out",
            ));
        }
    }

    fn not_a_load_balancer(&self, service: Option<&Service>) -> Finding {
        let message = service.map_or_else(
            || "it is not among the Services that were read".to_owned(),
            |service| format!("it is of type {}, which needs no load balancer", service.kind),
        );
        let (code, subject) = (Code::NotALoadBalancer, self.subject());
        if self.adoption.is_some() {
            Finding::blocker(code, &subject, message, "make it a Service of type LoadBalancer")
        } else if self.record.is_empty() {
            Finding::note(code, &subject, message)
        } else {
            let remedy = "what lbctl holds for it is left as it is; end that with `lbctl apply \
                          --destroy` or `lbctl release`";
            Finding::warning(code, &subject, message, remedy)
        }
    }

    /// `None` means that a blocker, which has been reported, leaves nothing to do.
    fn serve(&mut self, service: &Service, spec: &Spec) -> Planned<Option<Nlb>> {
        let start = self.draft.next();
        self.check_still_owned(&service.id)?;
        let nlb = self.load_balancer(service, spec)?;
        let mut blocked = BTreeSet::new();
        for (&port, wish) in &spec.ports {
            // Unread is noticed below, so that all ports ask their questions in one round.
            let attempt = self.attempt(|planner| planner.serve_port(&nlb, spec, port, wish));
            blocked.extend(matches!(attempt, Ok(None)).then_some(port));
        }
        self.seen.require_complete()?;

        let is_adopting = self.adoption.is_some() || nlb.is_adopted_now;
        let serves_nothing = nlb.held.is_new && blocked.len() == spec.ports.len();
        // A blocked port's node rules stay as they are, and would not admit a moved load balancer.
        let strands =
            nlb.moves() && blocked.iter().any(|port| self.entry(&Key::listener(port)).is_some());
        if !blocked.is_empty() && (is_adopting || serves_nothing || strands) {
            self.draft.roll_back(start);
            self.kept.clear();
            return Ok(None);
        }
        self.kept.extend(blocked.iter().map(Key::listener));
        self.keep_serving(|port| blocked.contains(&port))?;
        self.admit(&nlb, spec, &blocked)?;
        if self.adoption.is_none() {
            self.retire(&nlb)?;
        }
        self.finish_load_balancer(&nlb, spec);
        Ok(Some(nlb))
    }

    /// The record says "settled" only while nothing is left undone, so that a restarted controller
    /// knows which Services to take first.
    fn note_settled(&mut self, id: &ServiceId, served: Option<(&Nlb, &Spec)>) {
        let subject = self.subject();
        let waits = self.draft.section.findings.iter().any(|it| it.code == Code::Waiting);
        let whole = served.filter(|_| !self.draft.is_blocked() && !waits);
        let after = whole.map(|(_, spec)| applied(spec));
        let reshapes = |step: &Step| step.is_pending() && !step.is_membership();
        let unsettled = after.is_none() || self.draft.steps().any(reshapes);
        if unsettled && self.record.applied.is_some() {
            self.draft.begin_with(&subject, Edit::Applied(None));
        }
        let Some((nlb, _)) = whole else { return };

        let cluster = self.neighbours.record(&Owner::Cluster);
        let pin = cluster.and_then(|record| record.resources.get(&pin_key(id)));
        // Targets that lbctl does not know or has not claimed may need what is pinned.
        let doubts = |it: &Finding| {
            it.resource.kind == Kind::TargetGroup
                && matches!(it.code, Code::TargetsUnknown | Code::ForeignMembers)
        };
        let pin = pin.filter(|_| !self.draft.section.findings.iter().any(doubts));
        if let Some(pin) = pin.filter(|pin| pin.id.as_ref() == Some(&nlb.held.id)) {
            let step = self.draft.end_with(Verb::Record, &subject, "is lbctl's again");
            let step = step.on_behalf_of(Owner::Cluster).emits(signal::closing(&pin.node_rules));
            step.result(Edit::drop(&pin_key(id))).add();
        }
        if unsettled || self.record.applied != after {
            self.draft
                .end_with(Verb::Record, &subject, "is settled")
                .result(Edit::Applied(after))
                .add();
        }
    }
}
