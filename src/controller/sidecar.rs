//! Beside another controller: says why its Services are stuck, and mends the tags of nodes.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{publish::Notice, stance::Stance, term::Term, work::execute};
use crate::{
    apply::Outcome,
    cloud::{CloudError, Priority},
    model::{
        Code, Goal, Holder, Kind, ServiceId,
        objects::{Service, ServiceType},
    },
    plan::{Plan, Verb},
    service::{Driver, driver},
};

const TICK: Duration = Duration::from_secs(5);
/// The findings that stop the other controllers too.
const CAUSES: [Code; 5] =
    [Code::NameTaken, Code::NoConsent, Code::TagFault, Code::SeveralNodeGroups, Code::Address];

/// A Service of another controller's that looks stuck.
struct Case {
    service: Arc<Service>,
    due: Instant,
    told: Vec<Notice>,
}

pub async fn run(term: Arc<Term>) {
    let settings = &term.controller.settings;
    if !(settings.explain || settings.fix_node_tags) {
        return;
    }
    let mut cases = HashMap::new();
    loop {
        Priority::Drift.scope(round(&term, &mut cases)).await;
        if term.stop.run_until_cancelled(tokio::time::sleep(TICK)).await.is_none() {
            return;
        }
    }
}

async fn round(term: &Term, cases: &mut HashMap<ServiceId, Case>) {
    let now = Instant::now();
    // A new Service gets one tick in which its own controller can serve it.
    let opened = |service| Case { service, due: now + TICK, told: Vec::new() };
    let current = stuck(term).into_iter().map(|service| {
        let case = cases.remove(&service.id).filter(|case| case.service == service);
        (service.id.clone(), case.unwrap_or_else(|| opened(service)))
    });
    *cases = current.collect();
    for (id, case) in cases.iter_mut().filter(|(_, case)| case.due <= now) {
        case.due = now + term.controller.settings.drift_interval;
        let notices = examine(term, &case.service).await.unwrap_or_else(|error| {
            tracing::warn!(service = %id, "cannot tell why it is stuck: {error}");
            Vec::new()
        });
        let fresh = notices.iter().filter(|notice| !case.told.contains(notice));
        term.board.announce(id, fresh.cloned().collect());
        case.told = notices;
    }
}

fn stuck(term: &Term) -> Vec<Arc<Service>> {
    let store = term.store();
    let stuck = store.services().filter(|seen| {
        let service = &seen.service;
        let suspect = match driver(service, &term.controller.config) {
            Some(Driver::InTree) => {
                service.published.is_none() || service.load_balancer_ip.is_some()
            }
            Some(Driver::Lbc) => service.published.is_none(),
            Some(Driver::EksAutoMode) | None => false,
        };
        let wanted = service.kind == ServiceType::LoadBalancer && !service.deleting;
        suspect && wanted && term.stance_if(&service.id, Some(seen)) == Stance::Ignore
    });
    stuck.map(|seen| seen.service.clone()).collect()
}

async fn examine(term: &Term, service: &Service) -> Result<Vec<Notice>, CloudError> {
    let settings = &term.controller.settings;
    let mut request = term.request([(service.id.clone(), Goal::Serve)]);
    // As if from a file: the plan is of the Service, and not of who drives it.
    request.objects.live = false;
    request.options.fix_tags = settings.fix_node_tags;
    let _lane = term.slow_lane.lock().await;
    let planning = async { term.controller.provider.plan(&request, &term.records()).await };
    let Some(plan) = term.stop.run_until_cancelled(planning).await.transpose()? else {
        return Ok(Vec::new());
    };
    let mut notices = Vec::new();
    if settings.explain {
        let causes = plan.findings().filter(|finding| CAUSES.contains(&finding.code));
        notices.extend(causes.map(Notice::of_finding).chain(refused_address(term, service)));
    }
    notices.extend(mend_tags(term, plan).await);
    Ok(notices)
}

fn refused_address(term: &Term, service: &Service) -> Option<Notice> {
    let address = service.load_balancer_ip.as_ref()?;
    let message = format!(
        "The cloud provider refuses spec.loadBalancerIP ({address}), and stops updating targets. \
         Way out: remove the field, or hand the Service to lbctl, which honours it: \
         `lbctl adopt --take-over --service {} --nlb NAME`",
        service.id
    );
    let in_tree = driver(service, &term.controller.config) == Some(Driver::InTree);
    in_tree.then(|| Notice::warning("LoadBalancerIP", message))
}

/// Runs the plan's repairs of node groups, and no other step of it.
async fn mend_tags(term: &Term, mut plan: Plan) -> Vec<Notice> {
    let Some(lock) = term.lock() else { return Vec::new() };
    plan.steps.retain(|step| {
        let repair = step.verb == Verb::FixTags && step.resource.kind == Kind::SecurityGroup;
        repair && step.holder == Holder::Cluster && step.after.is_empty()
    });
    let outcomes = execute(term, lock, &mut plan, true).await.unwrap_or_default();
    let told = plan.steps.iter().zip(outcomes).filter_map(|(step, outcome)| match outcome {
        Outcome::Done => {
            Some(Notice::normal("NodeTagsFixed", format!("{}: {}", step.resource, step.reason)))
        }
        Outcome::Failed(failure) => Some(Notice::warning("NodeTagsNotFixed", failure.to_string())),
        Outcome::Deferred(_) | Outcome::Skipped => None,
    });
    told.collect()
}
