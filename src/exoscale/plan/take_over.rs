//! Taking a Service from Exoscale's cloud controller without its teardown, and giving it back.
//!
//! The cloud controller serves every LoadBalancer Service without a class, and knows its load
//! balancer by the id annotation alone. If it sees the Service leave with that annotation, it
//! deletes the listeners; if it sees the annotation go while the Service is still its own, it
//! creates another load balancer. So both go in one patch, and the annotation never comes back.

use super::{Case, agenda::Order, seats::listener_of};
use crate::{
    config::CLASS,
    exoscale::dialect::{EXTERNAL, ID, NAME, POOL},
    model::{
        Change, Code, Edit, Entry, Field, Finding, Objects, Record, Resource, ServiceId,
        exoscale::Balancer,
        handover::{Handover, Hop, KubeWrite, Passage, Stage},
        objects::{Service, ServiceType},
    },
    plan::{Advice, Draft, Impact, Verb, patch},
    service::{CLOUD_FINALIZER, keys},
};

pub fn is_driven(service: &Service, objects: &Objects) -> bool {
    let claimed = service.kind == ServiceType::LoadBalancer && service.class.is_none();
    let held = service.finalizers.iter().any(|finalizer| finalizer == CLOUD_FINALIZER);
    objects.live && (held || (claimed && !service.deleting))
}

/// Whether a take-over left it a NodePort. Only the record then knows what it must get back.
pub fn is_parked(service: &Service, record: Option<&Record>) -> bool {
    let handover = record.and_then(|record| record.handover.as_deref());
    service.kind != ServiceType::LoadBalancer
        && matches!(handover, Some(Handover::Taking { passage, .. }) if passage.uid == service.uid)
}

pub fn still_driven(service: &ServiceId, record: Option<&Record>) -> Finding {
    let known = record.and_then(super::balancer_id).unwrap_or("ID|NAME");
    let command = format!("`lbctl adopt --nlb {known} --service {service} --take-over`");
    let (message, remedy) = if record.is_some_and(Record::is_changing_hands) {
        ("its take-over was cut short", format!("finish it with {command}"))
    } else {
        let again = format!("if it has no load balancer, create it again with the class {CLASS}");
        ("Exoscale's cloud controller drives it", format!("{command}; or, {again}"))
    };
    Finding::blocker(Code::OtherController, &Resource::service(service), message, remedy)
}

/// The passage that is under way, or else a new one if the cloud controller drives the Service.
pub fn passage(service: &Service, record: Option<&Record>, driven: bool) -> Option<Passage> {
    match record.and_then(|record| record.handover.as_deref()) {
        Some(Handover::Taking { passage, .. }) if passage.uid == service.uid => {
            Some(passage.clone())
        }
        _ => driven.then(|| {
            let mut passage = Passage {
                uid: service.uid.clone(),
                finalizer: Some(CLOUD_FINALIZER.to_owned()),
                hop: Some(Hop::new(service, CLASS)),
                ..Passage::default()
            };
            passage.meanwhile.put(&ID.key(), None::<&str>);
            passage.finally.put(&ID.key(), None::<&str>);
            passage
        }),
    }
}

/// The Service as it will arrive, but still with the id that `--nlb` has to agree with.
pub fn arrival(service: &Service, passage: &Passage) -> Service {
    let mut arrived = passage.at(service, Stage::Arrived);
    let id = service.annotations.get_key_value(&ID.key());
    arrived.annotations.extend(id.map(|(key, id)| (key.clone(), id.clone())));
    arrived
}

/// Follows the adoption, so that the ledger has the load balancer before the Service forgets it.
pub(super) fn steps(case: Case<'_>, order: &Order<'_>, draft: &mut Draft) {
    let of = Resource::service(case.service);
    let found = draft.section.balancer.as_ref().and_then(|balancer| balancer.id.as_deref());
    let (Some(passage), Some(found)) =
        (&order.passage, found.and_then(|id| case.estate.balancer(id)))
    else {
        if case.record.handover.is_some() && !draft.is_blocked() {
            let why = "is not the Service whose take-over was cut short";
            draft.step(Verb::Adopt, &of, why).result(Edit::Handover(None)).add();
        }
        return;
    };
    let mut passage = Box::new(passage.clone());
    // Without the id, an external load balancer needs another annotation that names it.
    if order.intent.external && order.intent.name.as_ref() != Some(&found.name) {
        passage.finally.put(&keys::LOAD_BALANCER.to_string(), Some(&found.id));
    }
    draft.section.advice.extend(manifest_change(&passage));

    let service = case.service.clone();
    let taking =
        Handover::Taking { passage: (*passage).clone(), bindings: [].into(), rules_claimed: None };
    draft.end_with(Verb::Record, &of, "sets out").result(Edit::Handover(Some(taking.into()))).add();
    let annotated =
        case.request.objects.services.get(&service).and_then(|one| one.annotations.get(&ID.key()));
    let move_to = |to| KubeWrite::Move {
        service: service.clone(),
        passage: passage.clone(),
        to,
        address: found.ip.clone(),
    };
    draft
        .end_with(Verb::Adopt, &of, "it is a NodePort until the cloud controller has let go")
        .changes(annotated.map(|id| Change::removing(Field::setting(&ID.key()), id)))
        .changes([Change::adding(Field::setting("loadBalancerClass"), CLASS)])
        .impact(Impact::Disruptive)
        .act(move_to(Stage::Parked))
        .add();
    draft
        .end_with(Verb::Record, &of, "arrives")
        .act(move_to(Stage::Arrived))
        .result(Edit::Handover(None))
        .add();
}

fn manifest_change(passage: &Passage) -> Option<Advice> {
    let set = passage.finally.set.iter().map(|(key, value)| (key.clone(), Some(value.as_str())));
    let annotations = [(ID.key(), None)].into_iter().chain(set);
    patch::advice(patch::FOLLOW, annotations, &[("loadBalancerClass", CLASS)])
}

/// What the cloud controller must be told so that it finds the load balancer and leaves it as it is.
pub(super) fn hand_back(case: Case<'_>, found: &Balancer, entry: &Entry) -> Option<Advice> {
    let held = case.listener_entries().filter_map(|(key, entry)| listener_of(found, key, entry));
    let held: Vec<_> = held.collect();
    let is_shared = !entry.ownership.is_owned() || held.len() < found.listeners.len();
    let annotations = [
        (ID, Some(&*found.id)),
        (NAME, Some(&found.name)),
        (POOL, Some(&held.first()?.instance_pool.id)),
        (EXTERNAL, is_shared.then_some("true")),
    ];
    let set = annotations.into_iter().filter(|(_, value)| value.is_some());
    let title = "To give it to the cloud controller, set these, make the Service a NodePort, then a \
                 LoadBalancer without a class.\nIt resets the listener settings that the Service \
                 does not state";
    patch::advice(title, set.map(|(annotation, value)| (annotation.key(), value)), &[])
}
