//! Destroying and releasing.

use super::{
    Context, Reservations, Unique, evidence, listener_entries, listeners::Revision, load_balancer,
    seats::listener_of, switches, take_over,
};
use crate::{
    engine::{Builder, Draft, Goal, Signal, StepId, Verb, merge::Merge},
    exoscale::{
        model::{Labels, Listener, LoadBalancer, SettingValues, State, Write, labels},
        spec,
    },
    ledger::{Edit, Entry, OnDelete, Ownership},
    model::{
        Change, Code, Field, FieldKind, Finding, Key, Kind, Resource, ServiceId, digest, join,
        tags, tags::OwnerTags,
    },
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
fn fate(
    context: Context<'_>,
    service: &ServiceId,
    entry: &Entry,
    on: Option<&LoadBalancer>,
) -> Fate {
    let objects = &context.request.objects;
    // A Service whose annotations cannot be read is blocked, so all that it has stays.
    let is_annotated = objects
        .services
        .get(service)
        .is_some_and(|service| spec::retains(service, objects) != Ok(false));
    let record = context.records.of(service).and_then(|record| record.load_balancer());
    let is_labelled = record.is_some_and(|entry| entry.ownership.is_deletable())
        && on.is_some_and(|load_balancer| evidence::is_labelled_retained(service, load_balancer));
    let retains = is_annotated || is_labelled;
    match entry.ownership {
        Ownership::Shared => Fate::Restore,
        ownership if ownership.is_deletable() && !retains => Fate::Delete,
        _ => Fate::Keep,
    }
}

pub(super) fn destroy(context: Context<'_>, reservations: &mut Reservations, draft: &mut Draft) {
    let found = open(context, draft);
    for (key, entry) in context.listener_entries() {
        let fate = fate(context, context.service, entry, found);
        let why = if fate == Fate::Delete { "its Service is going" } else { "it stays" };
        Leaving { on: found, key, entry, fate, why }.plan(context, &[], draft);
    }
    if let Some((found, entry)) = found.zip(context.record.load_balancer()) {
        leave_load_balancer(context, found, entry, reservations, draft);
    }
    close(context, draft);
}

pub(super) fn release(context: Context<'_>, draft: &mut Draft) {
    let found = open(context, draft);
    for (key, entry) in context.listener_entries() {
        let leaving = Leaving { on: found, key, entry, fate: Fate::Keep, why: "it keeps serving" };
        leaving.plan(context, &[], draft);
    }
    if let Some((found, entry)) = found.zip(context.record.load_balancer()) {
        let_go(context, found, entry, "it keeps serving", draft);
        draft.section.advice.extend(take_over::hand_back(context, found, entry));
    }
    close(context, draft);
}

/// The record's load balancer, if it exists and has not passed to another ledger.
fn open<'a>(context: Context<'a>, draft: &mut Draft) -> Option<&'a LoadBalancer> {
    let entry = context.record.load_balancer()?;
    let of = Resource { id: entry.id.clone(), ..Resource::new(Kind::LoadBalancer, &entry.name) };
    let found = context.recorded();
    draft.section.load_balancer = Some(found.map_or(of.clone(), |found| context.resource(found)));
    if context.request.options.detail {
        draft.section.basis.insert(of.to_string(), digest(&found));
    }
    let Some(found) = found.filter(|found| found.state != State::Deleting) else {
        forget(context, &of, &Key::load_balancer(), entry, "it does not exist", draft);
        return None;
    };
    let rival = context.rival(found);
    if let Some(rival) =
        rival.filter(|mark| entry.ownership.is_owned() || context.is_named_by(mark))
    {
        let message = format!("it has passed to the ledger {}, and is left alone", rival.ledger);
        draft.find(Finding::note(Code::OtherLedger, &of, message));
        return None;
    }
    Some(found)
}

fn close(context: Context<'_>, draft: &mut Draft) {
    let of = Resource::service(context.service);
    if context.record.applied.is_some() {
        draft.begin_with(&of, Edit::Applied(None));
    }
    let verb = if draft.steps().any(|step| step.is_shown()) { Verb::Record } else { Verb::Release };
    draft.end_with(verb, &of, "the ledger forgets it").result(Edit::Close).add();
    switches::apply(context.config.capabilities, draft);
}

/// Drops the entry of a resource that is not there, unless its create may still be on its way.
fn forget(
    context: Context<'_>,
    of: &Resource,
    key: &Key,
    entry: &Entry,
    why: &str,
    draft: &mut Draft,
) {
    if entry.id.is_none()
        && entry.sent.is_some_and(|sent| context.request.now.saturating_sub(sent) < IN_FLIGHT)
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
    pub on: Option<&'a LoadBalancer>,
    pub key: &'a Key,
    pub entry: &'a Entry,
    pub fate: Fate,
    pub why: &'a str,
}

impl Leaving<'_> {
    pub(super) fn plan(&self, context: Context<'_>, after: &[StepId], draft: &mut Draft) {
        let Self { key, entry, fate, why, .. } = *self;
        let Some((on, found)) = self.on.and_then(|on| Some((on, listener_of(on, key, entry)?)))
        else {
            let of = Resource::new(Kind::Listener, &key.name);
            return forget(context, &of, key, entry, "it does not exist", draft);
        };
        let (of, nothing) = (found.resource(), SettingValues::new());
        if fate == Fate::Restore {
            Revision { context, load_balancer: &on.id, found, entry }
                .plan(key, &nothing, &nothing, draft);
        }
        let step = if fate == Fate::Delete {
            let write =
                Write::DeleteListener { load_balancer: on.id.clone(), listener: found.id.clone() };
            draft.step(Verb::Delete, &of, why).act(write).emits([emptied(on)])
        } else {
            draft.end_with(Verb::Release, &of, why)
        };
        step.after(after.iter().copied()).result(Edit::drop(key)).add();
    }
}

fn emptied(load_balancer: &LoadBalancer) -> Signal {
    Signal(format!("{} has lost its listeners", load_balancer.id))
}

fn leave_load_balancer(
    context: Context<'_>,
    found: &LoadBalancer,
    entry: &Entry,
    reservations: &mut Reservations,
    draft: &mut Draft,
) {
    let (of, users) = (context.resource(found), users(context, found));
    let service = context.request.objects.services.get(context.service);
    let is_external = service.is_some_and(|service| spec::is_external(service));
    let fate = match fate(context, context.service, entry, Some(found)) {
        Fate::Delete if is_external => Fate::Keep,
        fate => fate,
    };
    // Its owner has gone, and left the deletion to whoever uses it last.
    let orphaned = fate == Fate::Restore && found.tags().contains_key(tags::ORPHANED);
    if (fate == Fate::Delete || orphaned)
        && users.is_empty()
        && reservations.reserve(Unique::Deletion(found.id.to_string()), context.service).is_ok()
    {
        let why = if orphaned {
            "its owner has gone, and this was its last user"
        } else {
            "its Service is going"
        };
        let step = draft.end_with(Verb::Delete, &of, why).awaits([emptied(found)]);
        step.act(Write::DeleteLoadBalancer(found.id.clone())).add();
        return;
    }
    match fate {
        Fate::Delete => orphan(context, found, &users, draft),
        Fate::Keep if is_external => {
            let_go(context, found, entry, "it is external, and stays", draft)
        }
        Fate::Keep => retain(context, found, draft),
        Fate::Restore => {
            load_balancer::restore(context, found, entry, draft);
            let_go(context, found, entry, "it is shared, and stays", draft);
        }
    }
}

/// The listeners and Services that will still be on a load balancer after this plan.
fn users(context: Context<'_>, load_balancer: &LoadBalancer) -> Vec<String> {
    let all = context.neighbours(load_balancer).chain([(context.service, context.record)]);
    let (going, staying): (Vec<_>, Vec<_>) =
        all.partition(|(service, _)| context.goal_of(service) == Some(&Goal::Destroy));
    let is_doomed = |listener: &Listener| {
        going.iter().any(|(service, record)| {
            listener_entries(record).any(|(key, entry)| {
                fate(context, service, entry, Some(load_balancer)) == Fate::Delete
                    && listener_of(load_balancer, key, entry) == Some(listener)
            })
        })
    };
    let left = load_balancer
        .listeners
        .iter()
        .filter(|one| one.state != State::Deleting && !is_doomed(one));
    let services = staying.iter().map(|(service, _)| Resource::service(service));
    left.map(Listener::resource).chain(services).map(|user| user.to_string()).collect()
}

fn orphan(context: Context<'_>, found: &LoadBalancer, users: &[String], draft: &mut Draft) {
    let of = context.resource(found);
    let message = format!("it stays for {}", join(users));
    let remedy = "lbctl deletes it with the last Service that uses it; otherwise delete it by hand";
    draft.find(Finding::warning(Code::InUse, &of, message, remedy));
    let step = draft.end_with(Verb::Release, &of, "others still use it");
    if context.record.no_tags || !context.config.capabilities.tags {
        step.add();
        return;
    }
    add_label(step, found, tags::ORPHANED, "true");
}

/// The labels stay, so that the same Service finds the load balancer again.
fn retain(context: Context<'_>, found: &LoadBalancer, draft: &mut Draft) {
    let step = draft.end_with(Verb::Release, &context.resource(found), "it is retained");
    let is_labelled = OwnerTags::from_tags(&found.tags()).is_some();
    if is_labelled
        && context.config.capabilities.tags
        && !evidence::is_labelled_retained(context.service, found)
    {
        add_label(step, found, tags::ON_DELETE, OnDelete::Retain.into_str());
    } else {
        step.add();
    }
}

fn add_label(step: Builder<'_>, found: &LoadBalancer, tag: &str, value: &str) {
    let key = labels::key(tag);
    let change = Change::adding(Field::new(FieldKind::Tag, &key), value);
    let (load_balancer, labels) = (found.id.clone(), [(key, Some(value.to_owned()))].into());
    let write = Write::UpdateLoadBalancer { load_balancer, name: None, description: None, labels };
    step.changes([change]).act(write).add();
}

/// Takes lbctl's own labels off. Those from `default-tags` are the user's, and stay.
fn let_go(context: Context<'_>, found: &LoadBalancer, entry: &Entry, why: &str, draft: &mut Draft) {
    let mut merged =
        Merge::new(entry).map(FieldKind::Tag, &Labels::new(), &found.labels, &Labels::new());
    merged.writes.retain(|write| labels::is_reserved(&write.key));
    let step = draft.end_with(Verb::Release, &context.resource(found), why);
    if merged.writes.is_empty() {
        step.add();
    } else {
        load_balancer::relabel(step, found, &merged.writes);
    }
}
