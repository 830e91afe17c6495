//! What a plan and its outcomes mean for each Service in it. No I/O.

use super::problem::Problem;
use crate::{
    controller::{
        schedule::{ErrorClass, ReconcileResult},
        status::{ServiceEvent, ServiceStatus},
    },
    engine::{Verb, apply::Outcome},
    model::{Code, Finding, Owner, ServiceId, Severity},
    reconcile::{Plan, Step},
    report::folded,
};

/// How a job went for one Service.
#[derive(Debug)]
pub struct Report {
    pub service: ServiceId,
    pub result: ReconcileResult,
    /// Absent where the job learned nothing about the Service as a whole.
    pub status: Option<ServiceStatus>,
    /// What happened, as opposed to how things stand.
    pub events: Vec<ServiceEvent>,
}

impl Report {
    pub fn quiet(service: &ServiceId, result: ReconcileResult) -> Self {
        Self { service: service.clone(), result, status: None, events: Vec::new() }
    }

    pub fn failed(service: &ServiceId, problem: &Problem, targets: bool) -> Self {
        let Problem { error_class, reason, subject, message } = problem;
        let event = ServiceEvent::warning(reason, message).known_by(subject);
        let status = ServiceStatus::not_ready(reason, message).with([event]);
        Self::judged(
            service,
            ReconcileResult::Failed { error_class: *error_class, targets },
            status,
        )
    }

    fn judged(service: &ServiceId, result: ReconcileResult, status: ServiceStatus) -> Self {
        Self { status: Some(status), ..Self::quiet(service, result) }
    }
}

pub struct Run<'a> {
    pub plan: &'a Plan,
    /// Empty for a plan that was not applied.
    pub outcomes: &'a [Outcome],
    /// Whether the plan is of one Service, which then answers for the cluster's steps too.
    pub alone: bool,
}

impl Run<'_> {
    /// Whether an apply would write to the cloud or the ledger for this holder.
    pub fn has_work(&self, owner: impl Into<Owner>) -> bool {
        self.steps(owner).any(|(step, _)| step.withheld.is_none())
    }

    pub fn of_serving(&self, service: &ServiceId, asked_ip: Option<&str>) -> Report {
        self.setback(service).unwrap_or_else(|| {
            let unmet = self.grave(service).any(|finding| finding.code == Code::Address);
            let warning = self.grave(service).next().map(ServiceEvent::of_finding);
            let message =
                warning.map_or("The load balancer is as the Service asks.".into(), |it| it.message);
            let status = ServiceStatus::serving(message, asked_ip.filter(|_| !unmet));
            Report::judged(service, ReconcileResult::Done, status.with(self.events(service)))
        })
    }

    /// A shortcut sees a part of the Service, so only its failures are a verdict.
    pub fn of_shortcut(&self, service: &ServiceId) -> Report {
        let mut report = self.failed(service, service).unwrap_or_else(|| {
            let result = if self.wait(service).is_some() {
                ReconcileResult::Waiting
            } else {
                ReconcileResult::Done
            };
            Report::quiet(service, result)
        });
        let applied = self.summary(service, |outcome| outcome == Some(&Outcome::Done), false);
        report.events.extend(applied.map(|steps| ServiceEvent::normal("Applied", steps)));
        report
    }

    pub fn of_dry_run(&self, service: &ServiceId) -> Report {
        let pending = self.summary(service, |_| true, true);
        let pending = pending.map(|steps| ServiceEvent::normal("DryRun", format!("would {steps}")));
        let status = self.of_serving(service, None).status;
        Report {
            status: status.map(|it| it.with(pending)),
            ..Report::quiet(service, ReconcileResult::Done)
        }
    }

    /// Whatever keeps the Service from its goal.
    pub fn setback(&self, service: &ServiceId) -> Option<Report> {
        let shared = || {
            self.failed(service, Owner::Cluster).or_else(|| self.blocked(service, Owner::Cluster))
        };
        // Nothing tells which Service of a batch a shared step is for, but planning each alone does.
        let suspected = |report| {
            if self.alone { report } else { Report::quiet(service, ReconcileResult::Suspected) }
        };
        let mut report = self
            .failed(service, service)
            .or_else(|| self.blocked(service, service))
            .or_else(|| shared().map(suspected))
            .or_else(|| self.waiting(service))?;
        report.status = report.status.map(|status| status.with(self.events(service)));
        Some(report)
    }

    /// The steps that pass the test, in a line. Changes of targets are too many to tell as a rule.
    pub fn summary(
        &self,
        service: &ServiceId,
        test: impl Fn(Option<&Outcome>) -> bool,
        with_targets: bool,
    ) -> Option<String> {
        let told = |step: &Step| {
            step.is_pending() && step.verb != Verb::Wait && (with_targets || !step.is_membership())
        };
        let steps = self.steps(service).chain(self.steps(Owner::Cluster));
        let steps = steps.filter(|(step, outcome)| told(step) && test(*outcome));
        let mut lines: Vec<_> =
            steps.map(|(it, _)| format!("{} {}", it.verb, it.resource)).collect();
        lines.dedup();
        (!lines.is_empty()).then(|| folded(lines.iter()))
    }

    /// Why the ledger still holds something of a Service that is going.
    pub fn leftover(&self, service: &ServiceId) -> String {
        let mut steps = self.steps(service);
        let withheld = steps.find_map(|(step, _)| Some((step, step.withheld.as_ref()?)));
        match withheld {
            Some((step, why)) => format!("{} {} is withheld: {why}", step.verb, step.resource),
            None => {
                format!("Something is left. `lbctl plan --destroy --service {service}` says what.")
            }
        }
    }

    fn steps(&self, owner: impl Into<Owner>) -> impl Iterator<Item = (&Step, Option<&Outcome>)> {
        let owner = owner.into();
        let steps = self.plan.steps.iter().enumerate().filter(move |(_, it)| it.owner == owner);
        steps.map(|(place, step)| (step, self.outcomes.get(place)))
    }

    fn findings(&self, owner: impl Into<Owner>) -> impl Iterator<Item = &Finding> {
        self.plan.sections.get(&owner.into()).into_iter().flat_map(|section| &section.findings)
    }

    fn grave(&self, owner: impl Into<Owner>) -> impl Iterator<Item = &Finding> {
        self.findings(owner).filter(|finding| finding.severity > Severity::Note)
    }

    fn events(&self, service: &ServiceId) -> impl Iterator<Item = ServiceEvent> {
        self.grave(service).chain(self.grave(Owner::Cluster)).map(ServiceEvent::of_finding)
    }

    fn failed(&self, service: &ServiceId, owner: impl Into<Owner>) -> Option<Report> {
        let failures = self.steps(owner).filter_map(|(step, outcome)| match outcome? {
            Outcome::Failed(failure) => Some((step, failure)),
            _ => None,
        });
        let failures: Vec<_> = failures.collect();
        // Targets choose the back-off, so that they never wait out that of a denied tag.
        let of_targets = failures.iter().find(|(step, _)| step.is_membership());
        let (step, failure) = of_targets.or(failures.first())?;
        Some(Report::failed(service, &Problem::of_step(step, failure), of_targets.is_some()))
    }

    fn blocked(&self, service: &ServiceId, owner: impl Into<Owner>) -> Option<Report> {
        let event =
            ServiceEvent::of_finding(self.findings(owner).find(|finding| finding.blocks())?);
        let result = ReconcileResult::Failed { error_class: ErrorClass::Blocked, targets: false };
        Some(Report::judged(
            service,
            result,
            ServiceStatus::not_ready(&event.reason, &event.message),
        ))
    }

    fn wait(&self, service: &ServiceId) -> Option<String> {
        let mut steps = self.steps(service).chain(self.steps(Owner::Cluster));
        let deferred = steps.find_map(|(step, outcome)| match outcome? {
            Outcome::Deferred(why) => Some(format!("{}: {why}", step.resource)),
            _ => None,
        });
        let lagging = || self.findings(service).find(|finding| finding.code == Code::Waiting);
        let behind = || {
            let mut steps = self.steps(service).filter(|(step, _)| step.withheld.is_none());
            let (step, _) = steps.find(|(_, outcome)| *outcome == Some(&Outcome::Skipped))?;
            Some(format!("{}: waits for a step of another Service", step.resource))
        };
        deferred
            .or_else(|| lagging().map(|it| ServiceEvent::of_finding(it).message))
            .or_else(behind)
    }

    fn waiting(&self, service: &ServiceId) -> Option<Report> {
        Some(Report::judged(
            service,
            ReconcileResult::Waiting,
            ServiceStatus::waiting(self.wait(service)?),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cloud::{CloudError, ErrorKind},
        controller::testing::{plan, step, web},
        model::{Change, Field, FieldKind, Resource},
    };

    fn failure(kind: ErrorKind, message: &str) -> Outcome {
        Outcome::Failed(CloudError::new(kind, "elasticloadbalancing:AddTags", message).into())
    }

    fn result(plan: &Plan, outcomes: &[Outcome], alone: bool) -> ReconcileResult {
        Run { plan, outcomes, alone }.of_serving(&web(), None).result
    }

    #[test]
    fn one_services_failure_is_not_anothers() {
        let both = plan([step("api"), step("web")]);
        assert_eq!(
            result(&both, &[failure(ErrorKind::Denied, ""), Outcome::Done], false),
            ReconcileResult::Done
        );
        let denied = ReconcileResult::Failed { error_class: ErrorClass::Denied, targets: false };
        assert_eq!(result(&both, &[Outcome::Done, failure(ErrorKind::Denied, "")], false), denied);
    }

    #[test]
    fn a_shared_step_is_blamed_on_a_service_only_when_it_is_planned_alone() {
        let shared = plan([Step { owner: Owner::Cluster, ..step("nodes") }, step("web")]);
        let outcomes = [failure(ErrorKind::Refused, ""), Outcome::Skipped];
        assert_eq!(result(&shared, &outcomes, false), ReconcileResult::Suspected);
        let refused = ReconcileResult::Failed { error_class: ErrorClass::Blocked, targets: false };
        assert_eq!(result(&shared, &outcomes, true), refused);
    }

    #[test]
    fn targets_that_failed_do_not_rest_as_long_as_a_denial_beside_them() {
        let changes = vec![Change::adding(Field::new(FieldKind::Target, "10.0.0.1:80"), "")];
        let both = plan([step("web"), Step { changes, ..step("web") }]);
        let outcomes = [failure(ErrorKind::Denied, ""), failure(ErrorKind::Unsure, "")];
        let transient =
            ReconcileResult::Failed { error_class: ErrorClass::Transient, targets: true };
        assert_eq!(result(&both, &outcomes, true), transient);
    }

    #[test]
    fn a_step_that_did_not_run_is_never_taken_for_done() {
        for outcome in [Outcome::Deferred("draining".into()), Outcome::Skipped] {
            assert_eq!(result(&plan([step("web")]), &[outcome], true), ReconcileResult::Waiting);
        }
    }

    #[test]
    fn a_denial_is_the_same_notice_whatever_its_request_id() {
        let events = |message| {
            let run = Run {
                plan: &plan([step("web")]),
                outcomes: &[failure(ErrorKind::Denied, message)],
                alone: true,
            };
            run.of_serving(&web(), None).status.unwrap().events
        };
        assert_eq!(events("request 1")[0].identity(), events("request 2")[0].identity());
        assert!(events("")[0].message.contains("elasticloadbalancing:AddTags"));
    }

    #[test]
    fn an_address_that_cannot_be_met_is_not_published() {
        let mut plan = plan([step("web")]);
        let fixed_ip = |plan: &Plan| {
            let run = Run { plan, outcomes: &[Outcome::Done], alone: true };
            run.of_serving(&web(), Some("198.51.100.1")).status.unwrap().fixed_ip
        };
        assert_eq!(fixed_ip(&plan).as_deref(), Some("198.51.100.1"));
        let finding = Finding::warning(Code::Address, &Resource::service(&web()), "no", "fix");
        plan.sections.values_mut().for_each(|section| section.findings.push(finding.clone()));
        assert_eq!(fixed_ip(&plan), None);
    }
}
