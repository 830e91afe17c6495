//! What a plan and its outcomes mean for each Service in it. No I/O.

use super::problem::Problem;
use crate::{
    apply::Outcome,
    controller::{
        publish::{Notice, Verdict},
        schedule::{Ending, Trouble},
    },
    model::{Code, Finding, Holder, ServiceId, Severity},
    plan::{Plan, Step, Verb},
    report::folded,
};

/// How a job went for one Service.
#[derive(Debug)]
pub struct Report {
    pub service: ServiceId,
    pub ending: Ending,
    /// Absent where the job learned nothing about the Service as a whole.
    pub verdict: Option<Verdict>,
    /// What happened, as opposed to how things stand.
    pub notices: Vec<Notice>,
}

impl Report {
    pub fn quiet(service: &ServiceId, ending: Ending) -> Self {
        Self { service: service.clone(), ending, verdict: None, notices: Vec::new() }
    }

    pub fn failed(service: &ServiceId, problem: &Problem, targets: bool) -> Self {
        let Problem { trouble, reason, subject, message } = problem;
        let notice = Notice::warning(reason, message).known_by(subject);
        let verdict = Verdict::not_ready(reason, message).with([notice]);
        Self::judged(service, Ending::Troubled { trouble: *trouble, targets }, verdict)
    }

    fn judged(service: &ServiceId, ending: Ending, verdict: Verdict) -> Self {
        Self { verdict: Some(verdict), ..Self::quiet(service, ending) }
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
    pub fn has_work(&self, holder: impl Into<Holder>) -> bool {
        self.steps(holder).any(|(step, _)| step.withheld.is_none())
    }

    pub fn of_serving(&self, service: &ServiceId, asked_ip: Option<&str>) -> Report {
        self.setback(service).unwrap_or_else(|| {
            let unmet = self.grave(service).any(|finding| finding.code == Code::Address);
            let warning = self.grave(service).next().map(Notice::of_finding);
            let message =
                warning.map_or("The load balancer is as the Service asks.".into(), |it| it.message);
            let verdict = Verdict::serving(message, asked_ip.filter(|_| !unmet));
            Report::judged(service, Ending::Done, verdict.with(self.notices(service)))
        })
    }

    /// A shortcut sees a part of the Service, so only its failures are a verdict.
    pub fn of_shortcut(&self, service: &ServiceId) -> Report {
        let mut report = self.failed(service, service).unwrap_or_else(|| {
            let ending = if self.wait(service).is_some() { Ending::Waiting } else { Ending::Done };
            Report::quiet(service, ending)
        });
        let applied = self.summary(service, |outcome| outcome == Some(&Outcome::Done), false);
        report.notices.extend(applied.map(|steps| Notice::normal("Applied", steps)));
        report
    }

    pub fn of_dry_run(&self, service: &ServiceId) -> Report {
        let pending = self.summary(service, |_| true, true);
        let pending = pending.map(|steps| Notice::normal("DryRun", format!("would {steps}")));
        let verdict = self.of_serving(service, None).verdict;
        Report {
            verdict: verdict.map(|it| it.with(pending)),
            ..Report::quiet(service, Ending::Done)
        }
    }

    /// Whatever keeps the Service from its goal.
    pub fn setback(&self, service: &ServiceId) -> Option<Report> {
        let shared = || {
            self.failed(service, Holder::Cluster).or_else(|| self.blocked(service, Holder::Cluster))
        };
        // Nothing tells which Service of a batch a shared step is for, but planning each alone does.
        let suspected =
            |report| if self.alone { report } else { Report::quiet(service, Ending::Suspected) };
        let mut report = self
            .failed(service, service)
            .or_else(|| self.blocked(service, service))
            .or_else(|| shared().map(suspected))
            .or_else(|| self.waiting(service))?;
        report.verdict = report.verdict.map(|verdict| verdict.with(self.notices(service)));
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
        let steps = self.steps(service).chain(self.steps(Holder::Cluster));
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

    fn steps(&self, holder: impl Into<Holder>) -> impl Iterator<Item = (&Step, Option<&Outcome>)> {
        let holder = holder.into();
        let steps = self.plan.steps.iter().enumerate().filter(move |(_, it)| it.holder == holder);
        steps.map(|(place, step)| (step, self.outcomes.get(place)))
    }

    fn findings(&self, holder: impl Into<Holder>) -> impl Iterator<Item = &Finding> {
        self.plan.sections.get(&holder.into()).into_iter().flat_map(|section| &section.findings)
    }

    fn grave(&self, holder: impl Into<Holder>) -> impl Iterator<Item = &Finding> {
        self.findings(holder).filter(|finding| finding.severity > Severity::Note)
    }

    fn notices(&self, service: &ServiceId) -> impl Iterator<Item = Notice> {
        self.grave(service).chain(self.grave(Holder::Cluster)).map(Notice::of_finding)
    }

    fn failed(&self, service: &ServiceId, holder: impl Into<Holder>) -> Option<Report> {
        let failures = self.steps(holder).filter_map(|(step, outcome)| match outcome? {
            Outcome::Failed(failure) => Some((step, failure)),
            _ => None,
        });
        let failures: Vec<_> = failures.collect();
        // Targets choose the back-off, so that they never wait out that of a denied tag.
        let of_targets = failures.iter().find(|(step, _)| step.is_membership());
        let (step, failure) = of_targets.or(failures.first())?;
        Some(Report::failed(service, &Problem::of_step(step, failure), of_targets.is_some()))
    }

    fn blocked(&self, service: &ServiceId, holder: impl Into<Holder>) -> Option<Report> {
        let notice = Notice::of_finding(self.findings(holder).find(|finding| finding.blocks())?);
        let ending = Ending::Troubled { trouble: Trouble::Blocked, targets: false };
        Some(Report::judged(service, ending, Verdict::not_ready(&notice.reason, &notice.message)))
    }

    fn wait(&self, service: &ServiceId) -> Option<String> {
        let mut steps = self.steps(service).chain(self.steps(Holder::Cluster));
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
        deferred.or_else(|| lagging().map(|it| Notice::of_finding(it).message)).or_else(behind)
    }

    fn waiting(&self, service: &ServiceId) -> Option<Report> {
        Some(Report::judged(service, Ending::Waiting, Verdict::waiting(self.wait(service)?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cloud::{CloudError, Fault},
        controller::testing::{plan, step, web},
        model::{Change, Facet, Field, Resource},
    };

    fn failure(fault: Fault, message: &str) -> Outcome {
        Outcome::Failed(CloudError::new(fault, "elasticloadbalancing:AddTags", message).into())
    }

    fn ending(plan: &Plan, outcomes: &[Outcome], alone: bool) -> Ending {
        Run { plan, outcomes, alone }.of_serving(&web(), None).ending
    }

    #[test]
    fn one_services_failure_is_not_anothers() {
        let both = plan([step("api"), step("web")]);
        assert_eq!(
            ending(&both, &[failure(Fault::Denied, ""), Outcome::Done], false),
            Ending::Done
        );
        let denied = Ending::Troubled { trouble: Trouble::Denied, targets: false };
        assert_eq!(ending(&both, &[Outcome::Done, failure(Fault::Denied, "")], false), denied);
    }

    #[test]
    fn a_shared_step_is_blamed_on_a_service_only_when_it_is_planned_alone() {
        let shared = plan([Step { holder: Holder::Cluster, ..step("nodes") }, step("web")]);
        let outcomes = [failure(Fault::Refused, ""), Outcome::Skipped];
        assert_eq!(ending(&shared, &outcomes, false), Ending::Suspected);
        let refused = Ending::Troubled { trouble: Trouble::Blocked, targets: false };
        assert_eq!(ending(&shared, &outcomes, true), refused);
    }

    #[test]
    fn targets_that_failed_do_not_rest_as_long_as_a_denial_beside_them() {
        let changes = vec![Change::adding(Field::new(Facet::Target, "10.0.0.1:80"), "")];
        let both = plan([step("web"), Step { changes, ..step("web") }]);
        let outcomes = [failure(Fault::Denied, ""), failure(Fault::Unsure, "")];
        let passing = Ending::Troubled { trouble: Trouble::Passing, targets: true };
        assert_eq!(ending(&both, &outcomes, true), passing);
    }

    #[test]
    fn a_step_that_did_not_run_is_never_taken_for_done() {
        for outcome in [Outcome::Deferred("draining".into()), Outcome::Skipped] {
            assert_eq!(ending(&plan([step("web")]), &[outcome], true), Ending::Waiting);
        }
    }

    #[test]
    fn a_denial_is_the_same_notice_whatever_its_request_id() {
        let notices = |message| {
            let run = Run {
                plan: &plan([step("web")]),
                outcomes: &[failure(Fault::Denied, message)],
                alone: true,
            };
            run.of_serving(&web(), None).verdict.unwrap().notices
        };
        assert_eq!(notices("request 1")[0].identity(), notices("request 2")[0].identity());
        assert!(notices("")[0].message.contains("elasticloadbalancing:AddTags"));
    }

    #[test]
    fn an_address_that_cannot_be_met_is_not_published() {
        let mut plan = plan([step("web")]);
        let fixed_ip = |plan: &Plan| {
            let run = Run { plan, outcomes: &[Outcome::Done], alone: true };
            run.of_serving(&web(), Some("198.51.100.1")).verdict.unwrap().fixed_ip
        };
        assert_eq!(fixed_ip(&plan).as_deref(), Some("198.51.100.1"));
        let finding = Finding::warning(Code::Address, &Resource::service(&web()), "no", "fix");
        plan.sections.values_mut().for_each(|section| section.findings.push(finding.clone()));
        assert_eq!(fixed_ip(&plan), None);
    }
}
