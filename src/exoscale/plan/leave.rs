//! Destroying and releasing.

use super::{
    Bookings, Case, Unique, balancer, evidence, listener_entries, listeners::Revision,
    seats::listener_of, switches, take_over,
};
use crate::{
    exoscale::dialect,
    model::{
        Change, Code, Edit, Entry, Facet, Field, Finding, Goal, Key, Kind, OnDelete, Ownership,
        Resource, ServiceId, digest,
        exoscale::{Balancer, Knobs, Labels, Listener, State, Write, labels},
        join,
        tags::{self, Mark},
    },
    plan::{Builder, Draft, Signal, StepId, Verb, merge::Merge},
};

/// How long a create whose outcome is not known may yet land, in seconds.
const IN_FLIGHT: i64 = 120;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Delete,
    /// What lbctl changed goes back to its prior value.
    Restore,
    Keep,
}

/// What becomes of a resource when this Service is destroyed.
fn fate(case: Case<'_>, service: &ServiceId, entry: &Entry, on: Option<&Balancer>) -> Fate {
    let objects = &case.request.objects;
    // A Service whose annotations cannot be read is blocked, so all that it has stays.
    let is_annotated = objects
        .services
        .get(service)
        .is_some_and(|service| dialect::retains(service, objects) != Ok(false));
    let record = case.records.of(service).and_then(|record| record.balancer());
    let is_labelled = record.is_some_and(|entry| entry.ownership.is_deletable())
        && on.is_some_and(|balancer| evidence::is_labelled_retained(service, balancer));
    let retains = is_annotated || is_labelled;
    match entry.ownership {
        Ownership::Shared => Fate::Restore,
        ownership if ownership.is_deletable() && !retains => Fate::Delete,
        _ => Fate::Keep,
    }
}

pub(super) fn destroy(case: Case<'_>, bookings: &mut Bookings, draft: &mut Draft) {
    let found = open(case, draft);
    for (key, entry) in case.listener_entries() {
        let fate = fate(case, case.service, entry, found);
        let why = if fate == Fate::Delete { "its Service is going" } else { "it stays" };
        Leaving { on: found, key, entry, fate, why }.plan(case, &[], draft);
    }
    if let Some((found, entry)) = found.zip(case.record.balancer()) {
        leave_balancer(case, found, entry, bookings, draft);
    }
    close(case, draft);
}

pub(super) fn release(case: Case<'_>, draft: &mut Draft) {
    let found = open(case, draft);
    for (key, entry) in case.listener_entries() {
        let leaving = Leaving { on: found, key, entry, fate: Fate::Keep, why: "it keeps serving" };
        leaving.plan(case, &[], draft);
    }
    if let Some((found, entry)) = found.zip(case.record.balancer()) {
        let_go(case, found, entry, "it keeps serving", draft);
        draft.section.advice.extend(take_over::hand_back(case, found, entry));
    }
    close(case, draft);
}

/// The record's load balancer, if it exists and has not passed to another ledger.
fn open<'a>(case: Case<'a>, draft: &mut Draft) -> Option<&'a Balancer> {
    let entry = case.record.balancer()?;
    let of = Resource { id: entry.id.clone(), ..Resource::new(Kind::LoadBalancer, &entry.name) };
    let found = case.recorded();
    draft.section.balancer = Some(found.map_or(of.clone(), |found| case.resource(found)));
    if case.request.options.detail {
        draft.section.basis.insert(of.to_string(), digest(&found));
    }
    let Some(found) = found.filter(|found| found.state != State::Deleting) else {
        forget(case, &of, &Key::balancer(), entry, "it does not exist", draft);
        return None;
    };
    let rival = case.rival(found);
    if let Some(rival) = rival.filter(|mark| entry.ownership.is_owned() || case.is_named_by(mark)) {
        let message = format!("it has passed to the ledger {}, and is left alone", rival.ledger);
        draft.find(Finding::note(Code::OtherLedger, &of, message));
        return None;
    }
    Some(found)
}

fn close(case: Case<'_>, draft: &mut Draft) {
    let of = Resource::service(case.service);
    if case.record.settled.is_some() {
        draft.begin_with(&of, Edit::Settled(None));
    }
    let verb = if draft.steps().any(|step| step.is_shown()) { Verb::Record } else { Verb::Release };
    draft.end_with(verb, &of, "the ledger forgets it").result(Edit::Close).add();
    switches::apply(case.config.capabilities, draft);
}

/// Drops the entry of a resource that is not there, unless its create may still be on its way.
fn forget(case: Case<'_>, of: &Resource, key: &Key, entry: &Entry, why: &str, draft: &mut Draft) {
    if entry.id.is_none()
        && entry.sent.is_some_and(|sent| case.request.now.saturating_sub(sent) < IN_FLIGHT)
    {
        let message = "lbctl has just asked for it, and it may yet appear";
        draft.find(Finding::warning(Code::Waiting, of, message, "run again in two minutes"));
        draft.step(Verb::Release, of, why).withheld("it may yet appear").add();
    } else {
        draft.step(Verb::Record, of, why).result(Edit::drop(key)).add();
    }
}

/// A listener that leaves a record.
pub struct Leaving<'a> {
    pub on: Option<&'a Balancer>,
    pub key: &'a Key,
    pub entry: &'a Entry,
    pub fate: Fate,
    pub why: &'a str,
}

impl Leaving<'_> {
    pub(super) fn plan(&self, case: Case<'_>, after: &[StepId], draft: &mut Draft) {
        let Self { key, entry, fate, why, .. } = *self;
        let Some((on, found)) = self.on.and_then(|on| Some((on, listener_of(on, key, entry)?)))
        else {
            let of = Resource::new(Kind::Listener, &key.name);
            return forget(case, &of, key, entry, "it does not exist", draft);
        };
        let (of, nothing) = (found.resource(), Knobs::new());
        if fate == Fate::Restore {
            Revision { case, balancer: &on.id, found, entry }.plan(key, &nothing, &nothing, draft);
        }
        let step = if fate == Fate::Delete {
            let write =
                Write::DeleteListener { balancer: on.id.clone(), listener: found.id.clone() };
            draft.step(Verb::Delete, &of, why).act(write).emits([emptied(on)])
        } else {
            draft.end_with(Verb::Release, &of, why)
        };
        step.after(after.iter().copied()).result(Edit::drop(key)).add();
    }
}

fn emptied(balancer: &Balancer) -> Signal {
    Signal(format!("{} has lost its listeners", balancer.id))
}

fn leave_balancer(
    case: Case<'_>,
    found: &Balancer,
    entry: &Entry,
    bookings: &mut Bookings,
    draft: &mut Draft,
) {
    let (of, users) = (case.resource(found), users(case, found));
    let service = case.request.objects.services.get(case.service);
    let is_external = service.is_some_and(|service| dialect::is_external(service));
    let fate = match fate(case, case.service, entry, Some(found)) {
        Fate::Delete if is_external => Fate::Keep,
        fate => fate,
    };
    // Its owner has gone, and left the deletion to whoever uses it last.
    let orphaned = fate == Fate::Restore && found.tags().contains_key(tags::ORPHANED);
    if (fate == Fate::Delete || orphaned)
        && users.is_empty()
        && bookings.book(Unique::Deletion(found.id.to_string()), case.service).is_ok()
    {
        let why = if orphaned {
            "its owner has gone, and this was its last user"
        } else {
            "its Service is going"
        };
        let step = draft.end_with(Verb::Delete, &of, why).awaits([emptied(found)]);
        step.act(Write::DeleteBalancer(found.id.clone())).add();
        return;
    }
    match fate {
        Fate::Delete => orphan(case, found, &users, draft),
        Fate::Keep if is_external => let_go(case, found, entry, "it is external, and stays", draft),
        Fate::Keep => retain(case, found, draft),
        Fate::Restore => {
            balancer::restore(case, found, entry, draft);
            let_go(case, found, entry, "it is shared, and stays", draft);
        }
    }
}

/// The listeners and Services that will still be on a load balancer after this plan.
fn users(case: Case<'_>, balancer: &Balancer) -> Vec<String> {
    let all = case.neighbours(balancer).chain([(case.service, case.record)]);
    let (going, staying): (Vec<_>, Vec<_>) =
        all.partition(|(service, _)| case.goal_of(service) == Some(&Goal::Destroy));
    let is_doomed = |listener: &Listener| {
        going.iter().any(|(service, record)| {
            listener_entries(record).any(|(key, entry)| {
                fate(case, service, entry, Some(balancer)) == Fate::Delete
                    && listener_of(balancer, key, entry) == Some(listener)
            })
        })
    };
    let left =
        balancer.listeners.iter().filter(|one| one.state != State::Deleting && !is_doomed(one));
    let services = staying.iter().map(|(service, _)| Resource::service(service));
    left.map(Listener::resource).chain(services).map(|user| user.to_string()).collect()
}

fn orphan(case: Case<'_>, found: &Balancer, users: &[String], draft: &mut Draft) {
    let of = case.resource(found);
    let message = format!("it stays for {}", join(users));
    let remedy = "lbctl deletes it with the last Service that uses it; otherwise delete it by hand";
    draft.find(Finding::warning(Code::InUse, &of, message, remedy));
    let step = draft.end_with(Verb::Release, &of, "others still use it");
    if case.record.no_tags || !case.config.capabilities.tags {
        step.add();
        return;
    }
    add_label(step, found, tags::ORPHANED, "true");
}

/// The labels stay, so that the same Service finds the load balancer again.
fn retain(case: Case<'_>, found: &Balancer, draft: &mut Draft) {
    let step = draft.end_with(Verb::Release, &case.resource(found), "it is retained");
    let is_labelled = Mark::from_tags(&found.tags()).is_some();
    if is_labelled
        && case.config.capabilities.tags
        && !evidence::is_labelled_retained(case.service, found)
    {
        add_label(step, found, tags::ON_DELETE, OnDelete::Retain.as_str());
    } else {
        step.add();
    }
}

fn add_label(step: Builder<'_>, found: &Balancer, tag: &str, value: &str) {
    let key = labels::key(tag);
    let change = Change::adding(Field::new(Facet::Tag, &key), value);
    let (balancer, labels) = (found.id.clone(), [(key, Some(value.to_owned()))].into());
    let write = Write::UpdateBalancer { balancer, name: None, description: None, labels };
    step.changes([change]).act(write).add();
}

/// Takes lbctl's own labels off. Those from `default-tags` are the user's, and stay.
fn let_go(case: Case<'_>, found: &Balancer, entry: &Entry, why: &str, draft: &mut Draft) {
    let mut merged =
        Merge::new(entry).map(Facet::Tag, &Labels::new(), &found.labels, &Labels::new());
    merged.writes.retain(|write| labels::is_reserved(&write.key));
    let step = draft.end_with(Verb::Release, &case.resource(found), why);
    if merged.writes.is_empty() {
        step.add();
    } else {
        balancer::relabel(step, found, &merged.writes);
    }
}
