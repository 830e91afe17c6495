//! Tags: those that say who owns a resource, and those that the Service asks for.

use std::collections::BTreeSet;

use super::{Held, Planner, holding::ledger_field};
use crate::{
    aws::model::{Taggable, Write},
    engine::{
        StepId, Verb, merge,
        merge::{Decision, Merged, Sides},
    },
    ledger::{Edit, Entry, Ownership},
    model::{
        Change, Code, Field, FieldKind, Finding, Key, Kind, Tags, tags,
        tags::{OWNED, SHARED},
    },
};

const OUTLIVES: &str = "so that it outlives the cluster";

impl Planner<'_> {
    pub(super) fn cluster_tag(&self) -> String {
        tags::kubernetes_cluster(&self.config.cluster)
    }

    /// Whether it has the cluster's tag, with any value and by any of the cluster's names.
    pub(super) fn has_cluster_tag(&self, tags: &Tags) -> bool {
        self.config.cluster_names().any(|name| tags.contains_key(&tags::kubernetes_cluster(name)))
    }

    /// `shared` in place of each `owned`, by any of the cluster's names. Teardown tools delete what
    /// says `owned`.
    fn outliving(&self, observed: &Tags) -> Tags {
        let keys = self.config.cluster_names().map(|name| tags::kubernetes_cluster(name));
        keys.filter(|key| observed.get(key).is_some_and(|it| it == OWNED))
            .map(|key| (key, SHARED.to_owned()))
            .collect()
    }

    pub(super) fn let_outlive(&mut self, held: &Held, observed: &Tags) -> Option<StepId> {
        self.set_tags(held, observed, self.outliving(observed), OUTLIVES)
    }

    /// The tags that say that a resource is lbctl's.
    fn identity(&self, key: &Key, ownership: Ownership) -> Tags {
        let mut identity = self.mark.to_tags();
        identity.insert(tags::RESOURCE.to_owned(), key.to_string());
        if let Ownership::Adopted(fate) = ownership {
            identity.insert(tags::ADOPTED.to_owned(), fate.to_string());
        }
        // On a security group, it would make other controllers take it for a node's.
        if matches!(key.kind, Kind::LoadBalancer | Kind::TargetGroup) {
            let value = if ownership.is_deletable() { OWNED } else { SHARED };
            identity.insert(self.cluster_tag(), value.to_owned());
        }
        identity
    }

    /// All the tags of a resource that is being created.
    pub(super) fn first_tags(&self, key: &Key, ownership: Ownership, asked: &Tags) -> Tags {
        asked.clone().into_iter().chain(self.identity(key, ownership)).collect()
    }

    pub(super) fn leaves_untagged(&self, held: &Held) -> bool {
        !held.entry.ownership.is_created() && (self.record.no_tags || self.request.options.no_tags)
    }

    /// Of a load balancer, listener or target group.
    pub(super) fn sync_elb_tags(&mut self, held: &Held, asked: &Tags) {
        self.sync_tags(held, if held.is_new { asked } else { self.seen.tags(&held.arn()) }, asked);
    }

    pub(super) fn sync_tags(&mut self, held: &Held, observed: &Tags, asked: &Tags) {
        if self.leaves_untagged(held) {
            return self.take_tags_back(held, observed);
        }
        let mut desired = asked.clone();
        if held.entry.ownership.is_owned() {
            if !held.is_new {
                self.sync_identity(held, observed);
            }
        } else if held.key.kind != Kind::LoadBalancer {
            desired.clear();
        } else if !self.is_owned_next_door(held, observed) {
            let corrected = held
                .entry
                .claimed(FieldKind::Tag)
                .map(|(key, _)| key.to_owned())
                .filter(|key| is_cluster_tag(key));
            desired
                .extend(corrected.chain([self.cluster_tag()]).map(|key| (key, SHARED.to_owned())));
            desired.extend(self.outliving(observed));
        } else if self.is_owner_untagging(held) {
            let message =
                "the Service that owns it is removing its tags, so this Service has yet to tag it";
            self.draft.find(Finding::warning(
                Code::Waiting,
                &held.resource,
                message,
                "apply again afterwards",
            ));
        }
        self.merge_tags(held, &desired, observed);
    }

    /// Under `--no-tags`, removes what an earlier adoption with tags wrote.
    fn take_tags_back(&mut self, held: &Held, observed: &Tags) {
        let mut held = held.clone();
        if held.entry.ownership.is_owned() && self.is_ours(observed) {
            // The value of the cluster's tag follows from the ownership, so its claim only says who added it.
            let (key, field) = (self.cluster_tag(), tag(&self.cluster_tag()));
            let claim = held.entry.claims.get_mut(&field).filter(|claim| claim.prior.is_none());
            match claim.zip(observed.get(&key)) {
                Some((claim, value)) => claim.value.clone_from(value),
                None => held.ready = self.let_outlive(&held, observed).or(held.ready),
            }
            let first = self.draft.next();
            self.restore_tags(&held, observed);
            let restored = self.draft.since(first);
            let step = self.draft.step(Verb::Record, &held.resource, "has its other tags back");
            held.ready = Some(step.after(held.ready).after(restored).add());
            self.remove_tags(
                &held,
                observed,
                tags::OWNERSHIP.map(str::to_owned),
                "it is to have no tags of lbctl's",
            );
        } else {
            self.restore_tags(&held, observed);
        }
    }

    /// Whether another Service of this cluster owns it, and so answers for the cluster's tag.
    fn is_owned_next_door(&self, held: &Held, observed: &Tags) -> bool {
        let tags_it = |(owner, entry): (_, &Entry)| {
            entry.ownership.is_owned()
                && self.neighbours.record(owner).is_some_and(|it| !it.no_tags)
        };
        let is_own = held.entry.ownership.is_owned() && self.is_ours(observed);
        let names_cluster =
            observed.get(tags::CLUSTER).is_some_and(|name| self.config.is_cluster(name));
        (names_cluster && !is_own) || self.others_at(&held.id).any(tags_it)
    }

    /// Returns whether the Service that owns it has been told to keep no tags there.
    fn is_owner_untagging(&self, held: &Held) -> bool {
        self.config.capabilities.tags
            && self.others_at(&held.id).any(|(owner, entry)| {
                matches!(entry.ownership, Ownership::Adopted(_))
                    && self.neighbours.record(owner).is_some_and(|record| record.no_tags)
            })
    }

    /// Takes back the tags that lbctl put on someone else's resource.
    pub(super) fn restore_tags(&mut self, held: &Held, observed: &Tags) {
        self.merge_tags(held, &Tags::new(), observed);
    }

    fn merge_tags(&mut self, held: &Held, desired: &Tags, observed: &Tags) {
        let cluster_tag = self.cluster_tag();
        let shared = !held.entry.ownership.is_owned() || self.leaves_untagged(held);
        let claimed = held.entry.claimed(FieldKind::Tag).map(|(key, _)| key);
        // On an owned resource, a claim on the ledger's tag only says that the tags are yet to be written.
        let claimed =
            claimed.filter(|key| !(held.entry.ownership.is_owned() && *key == tags::LEDGER));
        let keys: BTreeSet<&str> = desired.keys().map(String::as_str).chain(claimed).collect();
        let mut merged = Merged::default();
        for key in keys.into_iter().filter(|key| shared || !tags::is_reserved(key)) {
            let is_passed_on = key == cluster_tag && self.is_owned_next_door(held, observed);
            let (desired, observed) =
                (desired.get(key).cloned(), observed.get(key).filter(|_| !is_passed_on).cloned());
            // An `owned` is corrected without being asked.
            let corrects = is_cluster_tag(key) && !held.entry.claims.contains_key(&tag(key));
            let field = [(key.to_owned(), Sides { desired, observed, default: None })];
            merged = merged.and(self.merge(held, |merge| {
                merge.forced(merge.force || corrects).fields(FieldKind::Tag, field)
            }));
        }
        let writes = self.draft.settle_after(held.ready, &held.resource, &held.key, merged);
        let (gone, set): (Vec<_>, Vec<_>) = writes.into_iter().partition(Decision::removes);
        let values = set.iter().filter_map(|it| Some((it.key.clone(), it.change.desired.clone()?)));
        let add = Write::AddTags { to: taggable(held), tags: values.collect() };
        let keys = gone.iter().map(|decision| decision.key.clone()).collect();
        let remove = Write::RemoveTags { from: taggable(held), keys };
        for (decisions, write) in
            [(set, add), (gone, remove)].into_iter().filter(|it| !it.0.is_empty())
        {
            let marks =
                |it: &Decision<String>| is_cluster_tag(&it.key) && it.change.last_applied.is_none();
            let reason = match decisions.iter().all(marks) {
                true => OUTLIVES.to_owned(),
                false => merge::reason(&decisions),
            };
            let step = self.draft.step(Verb::FixTags, &held.resource, reason).after(held.ready);
            step.writing(&held.key, &decisions).act(write).add();
        }
    }

    /// Ownership tags follow from the entry, so they need no claims.
    fn sync_identity(&mut self, held: &Held, observed: &Tags) {
        let identity = self.identity(&held.key, held.entry.ownership);
        let set = self.set_tags(held, observed, identity, "so that its tags say whose it is");
        let former = self.config.former_clusters.iter().map(|name| tags::kubernetes_cluster(name));
        self.remove_tags(
            held,
            observed,
            former.chain([tags::ORPHANED.to_owned()]),
            "no longer true",
        );
        if held.entry.claims.contains_key(&ledger_field()) && self.config.capabilities.tags {
            let step = self.draft.step(Verb::Record, &held.resource, "is transferred");
            let transferred = Edit::Claim(held.key.clone(), ledger_field(), None);
            step.after(set.or(held.ready)).result(transferred).add();
        }
    }

    /// Writes those of the tags that are not so already.
    fn set_tags(
        &mut self,
        held: &Held,
        observed: &Tags,
        mut tags: Tags,
        reason: &str,
    ) -> Option<StepId> {
        tags.retain(|key, value| observed.get(key) != Some(value));
        let change = |(key, value): (&String, &String)| Change {
            observed: observed.get(key).cloned(),
            ..Change::adding(tag(key), value)
        };
        let changes: Vec<_> = tags.iter().map(change).collect();
        (!tags.is_empty()).then(|| {
            let step = self.draft.step(Verb::FixTags, &held.resource, reason).after(held.ready);
            step.changes(changes).act(Write::AddTags { to: taggable(held), tags }).add()
        })
    }

    /// Removes those of the keys that are there.
    pub(super) fn remove_tags(
        &mut self,
        held: &Held,
        observed: &Tags,
        keys: impl IntoIterator<Item = String>,
        reason: &str,
    ) {
        let keys: BTreeSet<_> = keys.into_iter().filter(|key| observed.contains_key(key)).collect();
        let changes: Vec<_> =
            keys.iter().map(|key| Change::removing(tag(key), &observed[key])).collect();
        if !keys.is_empty() {
            let step = self.draft.step(Verb::FixTags, &held.resource, reason).after(held.ready);
            step.changes(changes).act(Write::RemoveTags { from: taggable(held), keys }).add();
        }
    }

    /// Marks what would be deleted if nobody else were using it. Its last user deletes it.
    pub(super) fn orphan(&mut self, held: &Held, observed: &Tags) {
        let mut marks = self.identity(&held.key, held.entry.ownership);
        marks.insert(tags::ORPHANED.to_owned(), true.to_string());
        marks.entry(self.cluster_tag()).and_modify(|value| SHARED.clone_into(value));
        marks.extend(self.outliving(observed));
        if !self.leaves_untagged(held) || self.is_ours(observed) {
            let reason = "still in use; its last user, or `lbctl sweep`, deletes it";
            self.set_tags(held, observed, marks, reason);
        }
    }

    /// Whether lbctl created it, and left it only because it was in use.
    pub(super) fn is_orphan(&self, id: &str, tags: &Tags) -> bool {
        let marked = tags.contains_key(tags::ORPHANED) || self.neighbours.orphaned.contains(id);
        marked && tags.contains_key(tags::CLUSTER) && !tags.contains_key(tags::ADOPTED)
    }
}

fn is_cluster_tag(key: &str) -> bool {
    key.starts_with(tags::KUBERNETES_CLUSTER_PREFIX)
}

pub fn tag(key: &str) -> Field {
    Field::new(FieldKind::Tag, key)
}

fn taggable(held: &Held) -> Taggable {
    match held.key.kind {
        Kind::SecurityGroup => Taggable::SecurityGroup(held.security_group()),
        _ => Taggable::Elb(held.arn()),
    }
}
