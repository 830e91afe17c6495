//! The steps that create a load balancer, take one up, and keep its name and labels.

use super::{
    Context,
    locate::{free_name, suffixed},
    pools::Pools,
    seats::{Held, Origin, Seat, with_on_delete},
};
use crate::{
    engine::{
        Builder, Draft, StepId, Timeout, Verb, address_placeholder, merge,
        merge::{Decision, Merge, Merged, Sides},
    },
    exoscale::model::{Labels, LoadBalancer, NewLoadBalancer, Spec, Write, labels},
    ledger::{Claim, Edit, Entry, OnDelete, Ownership},
    model::{
        Change, Code, Field, FieldKind, Finding, Key, Kind, Resource, Severity, tags,
        tags::OwnerTags,
    },
};

const NAME: &str = "name";
const DESCRIPTION: &str = "description";

pub fn create(context: Context<'_>, spec: &Spec, name: &str, draft: &mut Draft) -> StepId {
    let (key, of) = (Key::load_balancer(), Resource::new(Kind::LoadBalancer, name));
    let ownership = with_on_delete(Ownership::Created(OnDelete::Delete), spec);
    let labels = wanted_labels(context, ownership, &of, draft);
    let stated =
        [(NAME, spec.name.as_ref().and(Some(name))), (DESCRIPTION, spec.description.as_deref())];
    let settings =
        stated.into_iter().filter_map(|(name, value)| Some((Field::setting(name), value?)));
    let fields = settings.chain(labels.iter().map(|(k, v)| (Field::new(FieldKind::Tag, k), &**v)));
    let (mut entry, mut changes) = born(name, ownership, fields);
    // A saved plan of version 1 did not have this label among its changes.
    let on_delete = Field::new(FieldKind::Tag, labels::key(tags::ON_DELETE));
    let implied: Vec<_> = changes.extract_if(.., |change| change.field == on_delete).collect();
    entry.zone = Some(context.inventory.zone.clone());
    let description = spec.description.clone().unwrap_or_default();
    let address = Edit::Address(Some(address_placeholder(&draft.owner, &key)));
    draft
        .step(Verb::Create, &of, "the Service has none")
        .changes(changes)
        .implying(implied)
        .creating(&key, entry)
        .act(Write::CreateLoadBalancer(NewLoadBalancer {
            name: name.to_owned(),
            description,
            labels,
        }))
        .result(address)
        .timeout(Timeout::FailAfter { seconds: context.config.timeouts.provision })
        .add()
}

/// The entry of a resource that is created with these fields, and how a plan shows them.
pub fn born<'a>(
    name: &str,
    ownership: Ownership,
    fields: impl Iterator<Item = (Field, &'a str)>,
) -> (Entry, Vec<Change>) {
    let (mut entry, mut changes) = (Entry::new(name, None, ownership), Vec::new());
    for (field, value) in fields {
        changes.push(Change::adding(field.clone(), value));
        entry.claims.insert(field, Claim::new(value, None));
    }
    (entry, changes)
}

fn wanted_labels(
    context: Context<'_>,
    ownership: Ownership,
    of: &Resource,
    draft: &mut Draft,
) -> Labels {
    let (cluster, ledger) = (context.config.cluster.clone(), context.records.ledger.clone());
    let mut tags = OwnerTags { cluster, owner: context.service.into(), ledger }.to_tags();
    match ownership {
        Ownership::Adopted(on_delete) => {
            drop(tags.insert(tags::ADOPTED.to_owned(), on_delete.to_string()))
        }
        Ownership::Created(retain @ OnDelete::Retain) => {
            drop(tags.insert(tags::ON_DELETE.to_owned(), retain.to_string()))
        }
        Ownership::Created(OnDelete::Delete) | Ownership::Shared => {}
    }
    let mut wanted = labels::from_tags(&tags);
    for (key, value) in &context.config.default_tags {
        if labels::is_value(value) && !labels::is_reserved(key) {
            wanted.insert(key.clone(), value.clone());
        } else {
            let message = format!("the default tag {key}={value} cannot be a label");
            let remedy = "use letters, digits and *+!-_? in the value, with no digit first, and a \
                          key that does not start with lbctl-";
            draft.find(Finding::warning(Code::IgnoredSetting, of, message, remedy));
        }
    }
    wanted
}

/// Brings the ledger and the labels into line. Every later step runs after the ledger's.
pub fn take_up(
    context: Context<'_>,
    held: &Held<'_, LoadBalancer>,
    seats: &[Seat<'_>],
    draft: &mut Draft,
) {
    let Held { found, entry, origin } = held;
    let (key, of) = (Key::load_balancer(), context.resource(found));
    let no_tags = context.record.no_tags
        || (context.request.options.no_tags && !entry.ownership.is_created());
    let wanted = match entry.ownership {
        Ownership::Shared => Labels::new(),
        Ownership::Adopted(_) if no_tags => Labels::new(),
        ownership => wanted_labels(context, ownership, &of, draft),
    };

    // One edit records the listeners too, so that no crash leaves an adoption half made.
    let listeners =
        seats.iter().filter_map(|seat| Some((seat.wanted.port.key(), seat.held.as_ref()?)));
    let entries = listeners.map(|(key, held)| (key, &held.entry)).chain([(key.clone(), entry)]);
    let changed = entries.filter(|(key, entry)| context.record.resources.get(key) != Some(entry));
    let mut edits: Vec<_> = changed.map(|(key, entry)| Edit::put(&key, entry.clone())).collect();
    edits.extend((context.record.address != found.ip).then(|| Edit::Address(found.ip.clone())));
    edits.extend((context.record.no_tags != no_tags).then_some(Edit::NoTags(no_tags)));
    let verb = if origin.is_adoption() || context.record.no_tags != no_tags {
        Verb::Adopt
    } else {
        Verb::Record
    };
    if !edits.is_empty() || origin.is_adoption() {
        let step = draft.step(verb, &of, reason(entry.ownership, *origin)).results(edits).add();
        draft.gate(step);
    }

    let merged = Merge::new(entry).map(FieldKind::Tag, &wanted, &found.labels, &Labels::new());
    let writes = draft.settle(&of, &key, merged);
    if !writes.is_empty() {
        let (verb, why) = match verb {
            Verb::Adopt if no_tags => (verb, "it is to have no labels of lbctl's".to_owned()),
            Verb::Adopt => (verb, "its labels say whose it is".to_owned()),
            _ => (Verb::Update, merge::reason(&writes)),
        };
        relabel(draft.step(verb, &of, why), found, &writes);
    }
}

pub fn reason(ownership: Ownership, origin: Origin) -> &'static str {
    match (ownership, origin) {
        (_, Origin::Recovered) => "its labels name this Service",
        (Ownership::Shared, _) => "as shared; what is there stays as it is",
        (Ownership::Created(OnDelete::Delete) | Ownership::Adopted(OnDelete::Delete), _) => {
            "as owned, to be deleted with the Service"
        }
        _ => "as owned, to be kept when the Service goes",
    }
}

pub fn relabel(step: Builder<'_>, on: &LoadBalancer, writes: &[Decision<String>]) {
    let labels = writes.iter().map(|write| (write.key.clone(), write.change.desired.clone()));
    let (load_balancer, labels) = (on.id.clone(), labels.collect());
    let write = Write::UpdateLoadBalancer { load_balancer, name: None, description: None, labels };
    step.writing(&Key::load_balancer(), writes).act(write).add();
}

pub fn update(
    context: Context<'_>,
    spec: &Spec,
    held: &Held<'_, LoadBalancer>,
    pools: &Pools,
    draft: &mut Draft,
) {
    let Held { found, entry, .. } = held;
    let name = match spec.name.as_ref().filter(|_| !spec.external) {
        None => None,
        // A suffix stays when the name comes free: nothing is gained by renaming.
        Some(name) if found.name == suffixed(context, name) => Some(found.name.clone()),
        Some(name) if found.name == *name || !entry.ownership.is_owned() => Some(name.clone()),
        Some(name) => Some(free_name(context, name, pools, draft).unwrap_or_else(|refusal| {
            draft.find(Finding { severity: Severity::Warning, ..refusal });
            found.name.clone()
        })),
    };
    let description = spec.description.as_ref().filter(|_| !spec.external);
    let fields = [
        (NAME, Sides::new(name.as_ref(), &found.name).or_back_to(&spec.default_name)),
        (DESCRIPTION, Sides::new(description, &found.description).or_back_to("")),
    ];
    write_settings(context, found, merged(context, found, entry, fields), draft);
}

/// Puts back the name and description of a shared load balancer.
pub fn restore(context: Context<'_>, found: &LoadBalancer, entry: &Entry, draft: &mut Draft) {
    let fields = [(NAME, &found.name), (DESCRIPTION, &found.description)];
    let fields = fields.map(|(name, observed)| (name, Sides::new(None, observed)));
    write_settings(context, found, merged(context, found, entry, fields), draft);
}

fn merged(
    context: Context<'_>,
    found: &LoadBalancer,
    entry: &Entry,
    fields: [(&'static str, Sides); 2],
) -> Merged<&'static str> {
    let others: Vec<_> =
        context.neighbours(found).filter_map(|(_, record)| record.load_balancer()).collect();
    let force = context.request.options.force_conflicts;
    let others_unknown = !context.records.unreadable.is_empty() && !entry.ownership.is_owned();
    Merge { entry, others: &others, others_unknown, force }.fields(FieldKind::Setting, fields)
}

fn write_settings(
    context: Context<'_>,
    found: &LoadBalancer,
    merged: Merged<&str>,
    draft: &mut Draft,
) {
    let (key, of) = (Key::load_balancer(), context.resource(found));
    let writes = draft.settle(&of, &key, merged);
    if writes.is_empty() {
        return;
    }
    let to = |name| writes.iter().find(|write| write.key == name)?.change.desired.clone();
    let (load_balancer, name, description) = (found.id.clone(), to(NAME), to(DESCRIPTION));
    let write =
        Write::UpdateLoadBalancer { load_balancer, name, description, labels: Default::default() };
    draft.step(Verb::Update, &of, merge::reason(&writes)).writing(&key, &writes).act(write).add();
}
