//! Turns a plan and its outcomes into a report for each Service. It does no I/O.

use super::error::ClassifiedError;
use crate::{
    controller::{
        schedule::{ErrorClass, ReconcileResult},
        status::{ServiceEvent, ServiceStatus},
    },
    engine::{
        Verb,
        apply::{Clock, Failure, Outcome, SystemClock},
    },
    model::{Code, Finding, Owner, ServiceId, Severity},
    reconcile::{Plan, Step},
    report::abbreviated_list,
};

/// A refused target is tried again later, and new endpoints do not wait for that.
const RETRY_REFUSED_TARGETS: ReconcileResult =
    ReconcileResult::Failed { error_class: ErrorClass::Blocked, targets_failed: false };

/// The result of a job for one Service, with the status and Events to publish.
#[derive(Debug)]
pub struct Report {
    pub service: ServiceId,
    pub result: ReconcileResult,
    /// This is absent if the job learned nothing about the Service as a whole.
    pub status: Option<ServiceStatus>,
    /// These Events say what the job did. Events about the Service's current state are in `status`.
    pub events: Vec<ServiceEvent>,
}

impl Report {
    pub fn without_status(service: &ServiceId, result: ReconcileResult) -> Self {
        Self { service: service.clone(), result, status: None, events: Vec::new() }
    }

    /// Returns the report of an error. `targets_failed` says that the targets were not updated
    /// either.
    pub fn failed(service: &ServiceId, error: &ClassifiedError, targets_failed: bool) -> Self {
        let ClassifiedError { error_class, reason, subject, message } = error;
        let event = ServiceEvent::warning(reason, message).identified_by(subject);
        let status = ServiceStatus::not_ready(reason, message).with([event]);
        Self::with_status(
            service,
            ReconcileResult::Failed { error_class: *error_class, targets_failed },
            status,
        )
    }

    fn with_status(service: &ServiceId, result: ReconcileResult, status: ServiceStatus) -> Self {
        Self { status: Some(status), ..Self::without_status(service, result) }
    }
}

/// A plan with the outcomes of its steps.
pub struct PlanRun<'a> {
    pub plan: &'a Plan,
    /// This is empty if the plan was not applied.
    pub outcomes: &'a [Outcome],
    /// This is true if the plan covers one Service. A failure of the cluster's steps then counts as
    /// that Service's failure.
    pub alone: bool,
}

impl PlanRun<'_> {
    /// Returns whether an apply would write to the cloud or the ledger for this owner.
    pub fn has_work(&self, owner: impl Into<Owner>) -> bool {
        self.steps(owner).any(|(step, _)| step.withheld.is_none())
    }

    /// Reports on a Service that is to be served. `asked_ip` is its `loadBalancerIP`.
    pub fn of_serving(&self, service: &ServiceId, asked_ip: Option<&str>) -> Report {
        let unmet = self.unmet_goal(service);
        // Rules that wait for their last connections do not keep the Service from being as it asks.
        let unused_rules_wait = unmet.as_ref().map(|report| report.result).filter(|result| {
            matches!(result, ReconcileResult::Waiting | ReconcileResult::WaitingFor(_))
                && self.waits_only_for_unused_rules(service)
        });
        unmet.filter(|_| unused_rules_wait.is_none()).unwrap_or_else(|| {
            let is_address_unmet =
                self.warnings_and_blockers(service).any(|finding| finding.code == Code::Address);
            let refusal = self.refused_targets(service);
            let result =
                if refusal.is_some() { RETRY_REFUSED_TARGETS } else { ReconcileResult::Done };
            let result = unused_rules_wait.unwrap_or(result);
            let warning = refusal.or_else(|| {
                self.warnings_and_blockers(service).next().map(ServiceEvent::of_finding)
            });
            let message = warning
                .map_or("The load balancer matches the Service.".into(), |event| event.message);
            let status =
                ServiceStatus::serving(message, if is_address_unmet { None } else { asked_ip });
            Report::with_status(service, result, status.with(self.events(service)))
        })
    }

    /// Reports on a shortcut. A shortcut covers only a part of the Service, so it sets the status
    /// only if it fails.
    pub fn of_shortcut(&self, service: &ServiceId) -> Report {
        let mut report = self.failed(service, service).unwrap_or_else(|| {
            let result = if self.wait_reason(service).is_some() {
                ReconcileResult::Waiting
            } else if self.refused_targets(service).is_some() {
                RETRY_REFUSED_TARGETS
            } else {
                ReconcileResult::Done
            };
            Report::without_status(service, result)
        });
        let applied = self.summary(service, |outcome| outcome == Some(&Outcome::Done), false);
        report.events.extend(self.refused_targets(service));
        report.events.extend(applied.map(|steps| ServiceEvent::normal("Applied", steps)));
        report
    }

    /// Reports on a dry run, with an Event that lists the steps that would run.
    pub fn of_dry_run(&self, service: &ServiceId) -> Report {
        let pending = self.summary(service, |_| true, true);
        let pending = pending.map(|steps| ServiceEvent::normal("DryRun", format!("would {steps}")));
        let status = self.of_serving(service, None).status;
        Report {
            status: status.map(|status| status.with(pending)),
            ..Report::without_status(service, ReconcileResult::Done)
        }
    }

    /// Reports the failure, blocker or wait that keeps the Service from its goal, if there is one.
    pub fn unmet_goal(&self, service: &ServiceId) -> Option<Report> {
        let shared = || {
            self.failed(service, Owner::Cluster).or_else(|| self.blocked(service, Owner::Cluster))
        };
        // A batch does not show which Service needs a step of the cluster. Planning each Service
        // alone does.
        let unless_in_batch = |report| {
            if self.alone {
                report
            } else {
                Report::without_status(service, ReconcileResult::BatchFailed)
            }
        };
        let mut report = self
            .failed(service, service)
            .or_else(|| self.blocked(service, service))
            .or_else(|| shared().map(unless_in_batch))
            .or_else(|| self.waiting(service))?;
        report.status = report.status.map(|status| status.with(self.events(service)));
        Some(report)
    }

    /// Lists in one line the steps whose outcome passes `test`. Changes of targets are usually too
    /// many to list, so they are left out unless `with_targets` is set.
    pub fn summary(
        &self,
        service: &ServiceId,
        test: impl Fn(Option<&Outcome>) -> bool,
        with_targets: bool,
    ) -> Option<String> {
        let is_listed = |step: &Step| {
            step.is_pending()
                && step.verb != Verb::Wait
                && (with_targets || !step.only_syncs_targets())
        };
        let steps = self.steps(service).chain(self.steps(Owner::Cluster));
        let steps = steps.filter(|(step, outcome)| is_listed(step) && test(*outcome));
        let mut lines: Vec<_> =
            steps.map(|(step, _)| format!("{} {}", step.verb.word(), step.resource)).collect();
        lines.dedup();
        (!lines.is_empty()).then(|| abbreviated_list(lines.iter()))
    }

    /// Explains why a Service that is being destroyed or released still has a record.
    pub fn explain_remaining_record(&self, service: &ServiceId) -> String {
        let mut steps = self.steps(service);
        let withheld = steps.find_map(|(step, _)| Some((step, step.withheld.as_ref()?)));
        match withheld {
            Some((step, why)) => {
                format!("{} {} is withheld: {why}", step.verb.word(), step.resource)
            }
            None => {
                format!(
                    "Some resources are not removed yet. `lbctl plan --destroy --service \
                     {service}` lists them."
                )
            }
        }
    }

    fn steps(&self, owner: impl Into<Owner>) -> impl Iterator<Item = (&Step, Option<&Outcome>)> {
        let owner = owner.into();
        let steps = self.plan.steps.iter().enumerate().filter(move |(_, step)| step.owner == owner);
        steps.map(|(index, step)| (step, self.outcomes.get(index)))
    }

    fn findings(&self, owner: impl Into<Owner>) -> impl Iterator<Item = &Finding> {
        self.plan.sections.get(&owner.into()).into_iter().flat_map(|section| &section.findings)
    }

    fn warnings_and_blockers(&self, owner: impl Into<Owner>) -> impl Iterator<Item = &Finding> {
        self.findings(owner).filter(|finding| finding.severity > Severity::Note)
    }

    fn events(&self, service: &ServiceId) -> impl Iterator<Item = ServiceEvent> {
        self.warnings_and_blockers(service)
            .chain(self.warnings_and_blockers(Owner::Cluster))
            .map(ServiceEvent::of_finding)
            .chain(self.refused_targets(service))
    }

    /// Returns the warning for targets that the cloud refused. The Service serves without them.
    fn refused_targets(&self, service: &ServiceId) -> Option<ServiceEvent> {
        self.steps(service).find_map(|(step, outcome)| match outcome? {
            Outcome::Failed(Failure::SomeTargets(error)) => {
                let message = format!("{}: {}", step.resource, error.message);
                Some(
                    ServiceEvent::warning("TargetsRefused", &message)
                        .identified_by(&step.resource.name),
                )
            }
            _ => None,
        })
    }

    fn failed(&self, service: &ServiceId, owner: impl Into<Owner>) -> Option<Report> {
        let failures = self.steps(owner).filter_map(|(step, outcome)| match outcome? {
            Outcome::Failed(Failure::SomeTargets(_)) => None,
            Outcome::Failed(failure) => Some((step, failure)),
            _ => None,
        });
        let failures: Vec<_> = failures.collect();
        // A failure of targets decides the back-off. Targets then never wait for the longer
        // back-off of another error, such as a denied tag.
        let of_targets = failures.iter().find(|(step, _)| step.only_syncs_targets());
        let (step, failure) = of_targets.or(failures.first())?;
        Some(Report::failed(
            service,
            &ClassifiedError::of_step(step, failure),
            of_targets.is_some(),
        ))
    }

    fn blocked(&self, service: &ServiceId, owner: impl Into<Owner>) -> Option<Report> {
        let event =
            ServiceEvent::of_finding(self.findings(owner).find(|finding| finding.blocks())?);
        let result =
            ReconcileResult::Failed { error_class: ErrorClass::Blocked, targets_failed: false };
        Some(Report::with_status(
            service,
            result,
            ServiceStatus::not_ready(&event.reason, &event.message),
        ))
    }

    fn wait_reason(&self, service: &ServiceId) -> Option<String> {
        let mut steps = self.steps(service).chain(self.steps(Owner::Cluster));
        let deferred = steps.find_map(|(step, outcome)| match outcome? {
            Outcome::Deferred(why) => Some(format!("{}: {why}", step.resource)),
            _ => None,
        });
        let lagging = || self.findings(service).find(|finding| finding.code == Code::Waiting);
        let skipped = || {
            let mut steps = self.steps(service).filter(|(step, _)| step.withheld.is_none());
            let (step, _) = steps.find(|(_, outcome)| *outcome == Some(&Outcome::Skipped))?;
            Some(format!("{}: waits for a step of another Service", step.resource))
        };
        deferred
            .or_else(|| lagging().map(|finding| ServiceEvent::of_finding(finding).message))
            .or_else(skipped)
    }

    fn deferred(&self, service: &ServiceId) -> impl Iterator<Item = &Step> {
        let steps = self.steps(service).chain(self.steps(Owner::Cluster));
        steps
            .filter(|(_, outcome)| matches!(outcome, Some(Outcome::Deferred(_))))
            .map(|(step, _)| step)
    }

    fn waits_only_for_unused_rules(&self, service: &ServiceId) -> bool {
        self.deferred(service).next().is_some()
            && self.deferred(service).all(Step::waits_for_unused_rules)
    }

    fn waiting(&self, service: &ServiceId) -> Option<Report> {
        let status = ServiceStatus::waiting(self.wait_reason(service)?);
        let delays: Option<Vec<_>> = self.deferred(service).map(|step| step.delay).collect();
        let time_left =
            delays.into_iter().flatten().map(|delay| delay.time_left(SystemClock.now())).min();
        let result = time_left.map_or(ReconcileResult::Waiting, ReconcileResult::WaitingFor);
        Some(Report::with_status(service, result, status))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cloud::{CloudError, ErrorKind},
        controller::testing::web,
        model::{Change, Field, FieldKind, Resource},
        reconcile::testing::{plan, step},
    };

    fn failure(kind: ErrorKind, message: &str) -> Outcome {
        Outcome::Failed(CloudError::new(kind, "elasticloadbalancing:AddTags", message).into())
    }

    fn result_of_web(plan: &Plan, outcomes: &[Outcome], alone: bool) -> ReconcileResult {
        PlanRun { plan, outcomes, alone }.of_serving(&web(), None).result
    }

    #[test]
    fn one_services_failure_is_not_anothers() {
        let both = plan([step("api"), step("web")]);
        assert_eq!(
            result_of_web(&both, &[failure(ErrorKind::Denied, ""), Outcome::Done], false),
            ReconcileResult::Done
        );
        let denied =
            ReconcileResult::Failed { error_class: ErrorClass::Denied, targets_failed: false };
        assert_eq!(
            result_of_web(&both, &[Outcome::Done, failure(ErrorKind::Denied, "")], false),
            denied
        );
    }

    #[test]
    fn a_shared_step_is_blamed_on_a_service_only_when_it_is_planned_alone() {
        let shared = plan([Step { owner: Owner::Cluster, ..step("nodes") }, step("web")]);
        let outcomes = [failure(ErrorKind::Refused, ""), Outcome::Skipped];
        assert_eq!(result_of_web(&shared, &outcomes, false), ReconcileResult::BatchFailed);
        let refused =
            ReconcileResult::Failed { error_class: ErrorClass::Blocked, targets_failed: false };
        assert_eq!(result_of_web(&shared, &outcomes, true), refused);
    }

    #[test]
    fn targets_that_failed_do_not_back_off_as_long_as_a_denial_beside_them() {
        let changes = vec![Change::adding(Field::new(FieldKind::Target, "10.0.0.1:80"), "")];
        let both = plan([step("web"), Step { changes, ..step("web") }]);
        let outcomes = [failure(ErrorKind::Denied, ""), failure(ErrorKind::OutcomeUnknown, "")];
        let transient =
            ReconcileResult::Failed { error_class: ErrorClass::Unanswered, targets_failed: true };
        assert_eq!(result_of_web(&both, &outcomes, true), transient);
    }

    #[test]
    fn a_step_that_did_not_run_is_never_taken_for_done() {
        for outcome in [Outcome::Deferred("draining".into()), Outcome::Skipped] {
            assert_eq!(
                result_of_web(&plan([step("web")]), &[outcome], true),
                ReconcileResult::Waiting
            );
        }
    }

    #[test]
    fn a_service_is_ready_while_only_its_unused_rules_wait() {
        let is_ready = |kind| {
            let delay = Some(crate::engine::Delay::new(180, None, 0));
            let resource = Resource::new(kind, "old");
            let plan = plan([Step { verb: Verb::Wait, resource, delay, ..step("web") }]);
            let outcomes = [Outcome::Deferred("for 180 s".into())];
            let report =
                PlanRun { plan: &plan, outcomes: &outcomes, alone: true }.of_serving(&web(), None);
            assert_eq!(
                report.result,
                ReconcileResult::WaitingFor(std::time::Duration::from_secs(181))
            );
            report.status.unwrap().condition.is_true
        };
        assert!(is_ready(crate::model::Kind::Rule) && !is_ready(crate::model::Kind::TargetGroup));
    }

    #[test]
    fn a_denial_is_the_same_event_whatever_its_request_id() {
        let events = |message| {
            let run = PlanRun {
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
            let run = PlanRun { plan, outcomes: &[Outcome::Done], alone: true };
            run.of_serving(&web(), Some("198.51.100.1")).status.unwrap().fixed_ip
        };
        assert_eq!(fixed_ip(&plan).as_deref(), Some("198.51.100.1"));
        let finding = Finding::warning(Code::Address, &Resource::service(&web()), "no", "fix");
        plan.sections.values_mut().for_each(|section| section.findings.push(finding.clone()));
        assert_eq!(fixed_ip(&plan), None);
    }
}
