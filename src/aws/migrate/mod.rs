//! Moves a live load balancer between owners: other controllers, Terraform and CloudFormation.
//!
//! A provider plans what lbctl holds. This wraps that plan in the steps that make the other owner
//! let go or take up, and in the text that its operator needs.

mod generate_manifest;
mod give;
mod hazards;
mod infer_annotations;
mod let_go;
mod manifest;
mod migration;
mod objections;
mod take;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

pub use generate_manifest::generate_manifest;

use super::{
    api::AwsApi,
    iac,
    iac::{cloudformation, terraform},
    model::{Arn, ArnKind, LoadBalancerDetails, Taggable},
    observe,
    spec::{OtherController, other_controller},
};
use crate::{
    cloud::Result,
    config::Config,
    engine::{Action, Adoption, Draft, Goal, Plan, Request, Successor, Verb, provider::Provider},
    k8s::{migration::Handover, objects::Service},
    ledger::{Edit, Record, Records},
    model::{Code, Finding, Kind, Owner, Resource, ServiceId, Tags, tags},
};

/// What a hand-over is planned from.
#[derive(Clone, Copy)]
pub struct Desk<'a> {
    pub provider: &'a dyn Provider,
    /// Absent for another cloud than AWS, whose provider plans its own take-over.
    pub aws: Option<&'a dyn AwsApi>,
    pub config: &'a Config,
    pub request: &'a Request,
    pub records: &'a Records,
}

impl Desk<'_> {
    pub async fn plan(self) -> Result<Plan> {
        let mut asked = self.request.clone();
        let mut stranded = Vec::new();
        for (id, goal) in &self.request.goals {
            if let Some(finding) = self.cut_short(id, goal) {
                asked.goals.remove(id);
                stranded.push(with_finding(id, finding));
            } else if let Some(arrived) = self.as_arrived(id, goal) {
                asked.objects.services.insert(id.clone(), arrived.into());
            }
        }
        let mut plan = self.provider.plan(&asked, self.records).await?;
        stranded.into_iter().for_each(|draft| plan.append(draft));
        for (id, goal) in &asked.goals {
            match goal {
                Goal::Adopt(adoption) => self.adopt(id, adoption, &mut plan).await?,
                Goal::Release(to) => self.release(id, *to, &mut plan).await?,
                Goal::Serve | Goal::Destroy => self.forget_stale(id, goal, &mut plan),
            }
        }
        iac::advise(&mut plan, self.records, &self.request.makers);
        Ok(plan)
    }

    async fn adopt(self, id: &ServiceId, adoption: &Adoption, plan: &mut Plan) -> Result<()> {
        let after = plan.simulate(self.records);
        let Some(record) = after.of(id).filter(|_| !plan.blocks(&id.into())) else { return Ok(()) };
        let needs_details = adoption.take_over || adoption.owned.is_some();
        if let Some(details) = if needs_details { self.details(record).await? } else { None } {
            if adoption.take_over {
                self.take_over(id, record, &details, plan);
            }
            // A take-over that is refused leaves lbctl owning nothing.
            if adoption.owned.is_some() && !plan.blocks(&id.into()) {
                plan.append(self.dispossess(id, record, &details));
            }
        }
        self.welcome_back(id, plan);
        Ok(())
    }

    /// Tells the tools that made what lbctl owns from now on to forget it.
    fn dispossess(self, id: &ServiceId, record: &Record, details: &LoadBalancerDetails) -> Draft {
        let (taken, makers) = (owned_ids(record), &self.request.makers);
        let parts = details.parts().filter(|(part, _)| taken.contains(part.id()));
        let made_by = parts.filter_map(|(part, tags)| self.name(details, &part, tags).maker);
        let mut draft = Draft::new(id.into());
        draft.section.advice.extend(terraform::removal::advice(details, &taken, makers));
        draft.section.advice.extend(cloudformation::source::retaining(&Vec::from_iter(made_by)));
        draft
    }

    async fn release(self, id: &ServiceId, to: Option<Successor>, plan: &mut Plan) -> Result<()> {
        if plan.blocks(&id.into()) {
            return Ok(());
        }
        let Some(to) = to else {
            self.let_go(id, plan);
            return Ok(());
        };
        let record = self.records.of(id);
        let other_controller =
            self.live(id).and_then(|service| other_controller(service, self.config));
        if to == Successor::Lbc
            && record.is_none()
            && other_controller == Some(OtherController::Lbc)
        {
            return Ok(());
        }
        let details = if let Some(record) = record { self.details(record).await? } else { None };
        let Some((record, mut details)) = record.zip(details) else {
            let message = format!("lbctl holds no load balancer for it to hand to {to}");
            let remedy = "adopt one first; `lbctl release` without --to forgets what is left";
            refuse(plan, id, [Finding::blocker(Code::NotFound, &subject(id), message, remedy)]);
            return Ok(());
        };
        for step in plan.steps.iter().filter(|step| step.is_pending()) {
            if let Some(Action::Aws(write)) = &step.action {
                details.simulate(write);
            }
        }
        // What Terraform still holds needs no import.
        let mut released = owned_ids(record);
        released.retain(|id| to != Successor::Terraform || !self.request.makers.contains_key(id));
        let mut draft = Draft::new(id.into());
        match to {
            Successor::Lbc => return self.give_to_lbc(id, record, &details, plan).await,
            _ if released.is_empty() => {
                let message =
                    "nothing needs an import: lbctl owns none of it, or the state has it all";
                draft.find(Finding::note(Code::ForeignMembers, &subject(id), message));
            }
            Successor::Terraform => {
                draft.section.advice.push(terraform::import::advice(&details, &released));
            }
            Successor::CloudFormation => {
                draft.section.advice.extend(cloudformation::template::advice(&details, &released));
            }
        }
        plan.append(draft);
        self.let_go(id, plan);
        Ok(())
    }

    /// Only the command that began a hand-over may act on a Service that has set out.
    fn cut_short(self, id: &ServiceId, goal: &Goal) -> Option<Finding> {
        let (record, service) =
            (self.records.of(id)?, self.live(id).filter(|_| self.aws.is_some())?);
        let (migration, command) = match (record.handover.as_deref()?, goal) {
            (Handover::Taking { .. }, Goal::Adopt(Adoption { take_over: true, .. }))
            | (Handover::Giving { .. }, Goal::Release(Some(Successor::Lbc)))
            | (Handover::Offered { .. }, _) => return None,
            // Until the Service has been touched, a take-over can be called off.
            (Handover::Taking { migration, .. }, Goal::Release(None))
                if !migration.is_under_way(service) =>
            {
                return None;
            }
            (Handover::Taking { migration, .. }, _) => {
                let load_balancer = record.load_balancer().map_or("NAME", |entry| &entry.name);
                (migration, format!("adopt --nlb {load_balancer} --service {id} --take-over"))
            }
            (Handover::Giving { migration }, _) => {
                (migration, format!("release --service {id} --to lbc"))
            }
        };
        let (message, remedy) =
            ("its hand-over is unfinished", format!("finish it with `lbctl {command}`"));
        let finding = Finding::blocker(Code::OtherController, &subject(id), message, remedy);
        (migration.uid == service.uid).then_some(finding)
    }

    /// A hand-over ends with the Service that set out on it.
    fn forget_stale(self, id: &ServiceId, goal: &Goal, plan: &mut Plan) {
        let has_unfinished_handover =
            self.records.of(id).is_some_and(Record::has_unfinished_handover);
        if has_unfinished_handover && self.aws.is_some() && *goal == Goal::Serve {
            let mut draft = Draft::new(id.into());
            let why = "is not the Service whose hand-over was cut short";
            draft.step(Verb::Adopt, &subject(id), why).result(Edit::Handover(None)).add();
            plan.append(draft);
        }
    }

    /// The Service, if it was read from a cluster.
    fn live(&self, id: &ServiceId) -> Option<&Service> {
        let objects = &self.request.objects;
        objects.services.get(id).map(|it| &**it).filter(|it| objects.live && it.uid.is_some())
    }

    fn handover(&self, id: &ServiceId) -> Option<&Handover> {
        self.records.of(id)?.handover.as_deref()
    }

    /// The wait is too long to hold the ledger's lock for, so it falls between two runs.
    fn waiting(self, id: &ServiceId, until: i64, why: &str) -> Option<Finding> {
        let left = until - self.request.now;
        let remedy = format!(
            "run this command again in {} min; or restart LBC, and run it with --no-wait",
            (left + 59) / 60
        );
        let waits = left > 0 && !self.request.options.no_wait;
        waits.then(|| Finding::blocker(Code::Waiting, &subject(id), why, remedy))
    }

    /// Whether LBC would take a resource with these tags for the Service's.
    fn is_tracked_for(self, id: &ServiceId, tags: &Tags) -> bool {
        let assigned =
            tags::controller_assignment(tags).filter(|_| tags.contains_key(tags::LBC_STACK));
        assigned.is_some_and(|(cluster, to)| self.config.is_cluster(cluster) && to == *id)
    }

    fn name(self, details: &LoadBalancerDetails, part: &Taggable, tags: &Tags) -> Resource {
        let listener = details.listeners.values().find(|it| *it.it.arn == *part.id());
        let (kind, name) = match (part, listener) {
            (_, Some(listener)) => (Kind::Listener, listener.it.port.to_string()),
            (Taggable::SecurityGroup(id), _) => (Kind::SecurityGroup, id.to_string()),
            (Taggable::Elb(arn), _) if arn.kind() == Some(ArnKind::TargetGroup) => {
                (Kind::TargetGroup, arn.name().to_owned())
            }
            (Taggable::Elb(arn), _) => (Kind::LoadBalancer, arn.name().to_owned()),
        };
        let maker = observe::maker(part.id(), tags, &self.request.makers, self.config);
        Resource::existing(kind, name, part.id(), maker)
    }

    async fn details(self, record: &Record) -> Result<Option<LoadBalancerDetails>> {
        let arn = record.load_balancer().and_then(|entry| entry.id.as_deref()).map(Arn::from);
        let Some((cloud, arn)) = self.aws.zip(arn) else { return Ok(None) };
        let read = |observed: &observe::Observed| {
            Ok(observed.load_balancer(&arn).map(|it| observed.details(it)))
        };
        observe::observe(cloud, self.config, read).await
    }
}

fn subject(id: &ServiceId) -> Resource {
    Resource::service(id)
}

fn owned_ids(record: &Record) -> BTreeSet<String> {
    let owned = record.resources.values().filter(|entry| entry.ownership.is_owned());
    owned.filter_map(|entry| entry.id.clone()).collect()
}

fn with_finding(id: &ServiceId, finding: Finding) -> Draft {
    let mut draft = Draft::new(id.into());
    draft.find(finding);
    draft
}

/// A hand-over is all or nothing.
fn refuse(plan: &mut Plan, id: &ServiceId, blockers: impl IntoIterator<Item = Finding>) {
    plan.withhold(&Owner::from(id), "the hand-over is blocked");
    blockers.into_iter().for_each(|finding| plan.append(with_finding(id, finding)));
}
