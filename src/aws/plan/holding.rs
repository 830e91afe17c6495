//! How a resource gets into a record: by adoption, by recovery from its tags, or by creation.

use super::{
    Held, Planned, Planner, tag_evidence::TagEvidence, tagging::tag, written_fields,
    written_fields::Fields,
};
use crate::{
    aws::model::Write,
    engine::{Builder, Verb, placeholder},
    ledger::{Claim, Edit, Entry, OnDelete, Ownership},
    model::{
        Change, Code, Field, FieldKind, Finding, Key, Kind, Resource, Tags, tags, tags::OwnerTags,
    },
};

/// How long AWS may take to show what it has created, in seconds.
const UNSEEN: i64 = 30;

/// What a resource's lbctl tags say to one holder.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Marked {
    Not,
    Ours(Ownership),
    /// For this cluster and holder, by another ledger.
    OtherLedger(Ownership, OwnerTags),
    Theirs(OwnerTags),
}

pub fn ledger_field() -> Field {
    Field::new(FieldKind::Tag, tags::LEDGER)
}

impl Planner<'_> {
    pub(super) fn marked(&self, tags: &Tags) -> Marked {
        let Some(mark) = OwnerTags::from_tags(tags) else { return Marked::Not };
        let ownership = match tags.get(tags::ADOPTED) {
            Some(fate) => Ownership::Adopted(fate.parse().unwrap_or(OnDelete::Retain)),
            None => Ownership::Created(OnDelete::Delete),
        };
        if !self.is_of_owner(&mark) {
            Marked::Theirs(mark)
        } else if mark.ledger == self.mark.ledger {
            Marked::Ours(ownership)
        } else {
            Marked::OtherLedger(ownership, mark)
        }
    }

    /// Whether it names this cluster and holder, by whichever ledger.
    pub(super) fn is_of_owner(&self, mark: &OwnerTags) -> bool {
        self.config.is_cluster(&mark.cluster) && mark.owner == self.mark.owner
    }

    pub(super) fn is_another_clusters(&self, tags: &Tags) -> bool {
        tags.get(tags::CLUSTER).is_some_and(|it| !self.config.is_cluster(it))
    }

    pub(super) fn is_ours(&self, tags: &Tags) -> bool {
        matches!(self.marked(tags), Marked::Ours(_))
    }

    /// The ownership that its tags give back. Only `adopt` takes it from another ledger.
    pub(super) fn ownership_by_tags(
        &self,
        key: &Key,
        of: &Resource,
        tags: &Tags,
    ) -> Planned<Option<Ownership>> {
        let transferring = |entry: &Entry| entry.claims.contains_key(&ledger_field());
        match self.marked(tags) {
            Marked::Not | Marked::Theirs(_) => Ok(None),
            Marked::Ours(ownership) => Ok(Some(ownership)),
            Marked::OtherLedger(ownership, _)
                if self.adoption.is_some() || self.entry(key).is_some_and(transferring) =>
            {
                Ok(Some(ownership))
            }
            Marked::OtherLedger(_, mark) => {
                let message = "another ledger manages it for this Service: a second state \
                               directory, a rebuilt cluster, or one that was lost";
                let load_balancer = self.draft.section.load_balancer.as_ref().unwrap_or(of);
                let command = self.adopt_command(&load_balancer.name);
                let remedy = format!("use that ledger, or transfer it to this one with {command}");
                let change = Change::between(ledger_field(), mark.ledger, &self.mark.ledger);
                Err(Finding::blocker(Code::OtherLedger, of, message, remedy).about(change).into())
            }
        }
    }

    /// Two clusters can both be told to own one resource. It is the one's whose tags it has.
    pub(super) fn still(&self, ownership: Ownership, tags: &Tags) -> Ownership {
        if self.is_another_clusters(tags) && !ownership.is_created() {
            Ownership::Shared
        } else {
            ownership
        }
    }

    /// Returns the recorded ownership, unless the tags show that an adopted resource has been
    /// retained since. Only an operator can make it deletable again.
    fn confirmed_ownership(&self, key: &Key, entry: &Entry, tags: &Tags) -> Ownership {
        let is_retained = || {
            !entry.claims.contains_key(&ledger_field())
                && !self.cannot_tag(entry.ownership)
                && self.tag_evidence(key, entry.ownership, tags) == TagEvidence::Retained
        };
        match self.still(entry.ownership, tags) {
            Ownership::Adopted(OnDelete::Delete) if is_retained() => {
                Ownership::Adopted(OnDelete::Retain)
            }
            ownership => ownership,
        }
    }

    /// The ownership of an existing resource, by the record, its tags and `--owned`.
    pub(super) fn ownership(&self, key: &Key, of: &Resource, tags: &Tags) -> Planned<Ownership> {
        let by_tags = self.ownership_by_tags(key, of, tags)?;
        let recorded = self.entry(key).filter(|entry| entry.id == of.id);
        let had = recorded.map(|entry| self.confirmed_ownership(key, entry, tags)).or(by_tags);
        let given = self.adoption.and_then(|adoption| adoption.owned);
        Ok(match (had, given, self.marked(tags)) {
            (Some(created @ Ownership::Created(_)), ..) => created,
            (had, None, _) | (had, _, Marked::Theirs(_)) => had.unwrap_or(Ownership::Shared),
            (_, Some(fate), _) => Ownership::Adopted(fate),
        })
    }

    /// A draft of the entry for an existing resource: the recorded one, or a new one.
    pub(super) fn entry_for(&self, key: &Key, of: &Resource, ownership: Ownership) -> Entry {
        let same = |entry: &&Entry| {
            entry.id == of.id || (entry.ownership.is_created() && ownership.is_created())
        };
        let new = || Entry::new(&of.name, None, ownership);
        let entry = self.entry(key).filter(same).cloned().unwrap_or_else(new);
        Entry { id: of.id.clone(), ownership, ..entry }
    }

    /// Holds an existing resource under this entry, with a step if the record has another.
    pub(super) fn hold(
        &mut self,
        key: Key,
        resource: Resource,
        mut entry: Entry,
        tags: &Tags,
    ) -> Held {
        let marked = self.marked(tags);
        let is_taken_now =
            self.adoption.is_some() || self.entry(&key).is_none_or(|was| was.id != entry.id);
        let tags_lag = is_taken_now
            && !self.cannot_tag(entry.ownership)
            && match self.tag_evidence(&key, entry.ownership, tags) {
                TagEvidence::Deletable => false,
                TagEvidence::Retained => entry.ownership == Ownership::Adopted(OnDelete::Delete),
                TagEvidence::NeverTagged
                | TagEvidence::Released
                | TagEvidence::Missing
                | TagEvidence::OtherOwner(_) => true,
            };
        if (tags_lag || matches!(marked, Marked::OtherLedger(..))) && entry.ownership.is_owned() {
            // Until the tags are rewritten, this claim says that the record is newer than they are.
            let claim = Claim { pending: true, ..Claim::new(&*self.mark.ledger, None) };
            entry.claims.insert(ledger_field(), claim);
        }
        let is_elb = matches!(key.kind, Kind::LoadBalancer | Kind::TargetGroup);
        if tags_lag && is_elb && entry.ownership.is_owned() && !self.has_cluster_tag(tags) {
            // The claim lets a later `--no-tags` tell that lbctl added the cluster's tag.
            entry
                .claims
                .entry(tag(&self.cluster_tag()))
                .or_insert_with(|| Claim::new(tags::SHARED, None));
        }
        let was = self.entry(&key);
        let ready = (was != Some(&entry)).then(|| {
            let (verb, reason) = match (was, marked) {
                (_, Marked::OtherLedger(..)) => (Verb::Adopt, "transferred from another ledger"),
                (Some(was), _) if is_bookkeeping(was, &entry) => (Verb::Record, "is there"),
                (None, Marked::Ours(_)) => (Verb::Adopt, "recovered from its tags"),
                _ => (Verb::Adopt, adopted_as(entry.ownership)),
            };
            self.draft.step(verb, &resource, reason).result(Edit::put(&key, entry.clone())).add()
        });
        self.kept.insert(key.clone());
        Held { ready, ..Held::recorded(&key, &entry, resource) }
    }

    /// Drafts a create. `fields` are all that the write sets. `finish` gives the step those that the
    /// Service asked for, and what it runs after.
    pub(super) fn create(
        &mut self,
        key: Key,
        resource: Resource,
        mut entry: Entry,
        write: Write,
        fields: Fields,
        finish: impl FnOnce(Builder<'_>) -> Builder<'_>,
    ) -> Held {
        let was = self.entry(&key);
        let reason = match was.map(|was| &was.id) {
            None => "the Service needs it",
            Some(None) => "an earlier attempt was cut off",
            Some(Some(_)) => "drift: it is gone",
        };
        // It may only be out of sight. Then AWS returns it, with all that lbctl put in it.
        if let Some(was) = was.filter(|was| was.ownership.is_created()) {
            let members = was.claims.iter().filter(|(field, _)| field.kind.has_members());
            entry.claims.extend(members.map(|(field, claim)| (field.clone(), claim.clone())));
            entry.node_rules.clone_from(&was.node_rules);
        }
        let step = self
            .draft
            .step(Verb::Create, &resource, reason)
            .implying(written_fields::changes(&Fields::new(), fields));
        let ready = Some(finish(step.creating(&key, entry.clone()).act(write)).add());
        self.kept.insert(key.clone());
        Held { id: placeholder(&self.mark.owner, &key), key, resource, entry, ready, is_new: true }
    }

    /// Whether its create was sent so lately that it may exist without being seen.
    pub(super) fn may_be_unseen(&self, entry: &Entry) -> bool {
        entry.sent.is_some_and(|sent| self.request.now - sent < UNSEEN)
    }
}

/// What has been observed of it will not hold once the plan is applied.
pub fn being_left(of: &Resource) -> Finding {
    let message = "another Service gives it up in this plan";
    Finding::blocker(Code::Waiting, of, message, "apply again afterwards")
}

pub fn unseen(key: &Key, entry: &Entry) -> Finding {
    let message = "its create was sent a moment ago, and it may exist without being seen";
    let of = Resource::new(key.kind, entry.title(key));
    Finding::warning(Code::Waiting, &of, message, "run again in half a minute")
}

/// The entry of a resource that is about to be created.
pub fn new_entry(name: &str) -> Entry {
    Entry::new(name, None, Ownership::Created(OnDelete::Delete))
}

/// Whether the new entry gives lbctl no more say than the old one did.
fn is_bookkeeping(was: &Entry, entry: &Entry) -> bool {
    let both_created = was.ownership.is_created() && entry.ownership.is_created();
    let same_say = both_created || (was.ownership == entry.ownership && was.id == entry.id);
    same_say && was.moved_to == entry.moved_to && was.claims == entry.claims
}

fn adopted_as(ownership: Ownership) -> &'static str {
    match ownership {
        Ownership::Shared => "as shared; lbctl manages only what it adds",
        Ownership::Adopted(OnDelete::Retain) => "as owned; kept when the Service goes",
        _ => "as owned; deleted when the Service goes",
    }
}
