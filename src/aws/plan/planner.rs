//! The state that all parts of one holder's planning share.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    sync::LazyLock,
};

use super::{Inputs, Neighbours};
use crate::{
    aws::{
        model::{Arn, ArnKind, SecurityGroup, SecurityGroupId, VpcId},
        observe,
        observe::{NotRead, Observed},
    },
    config::Config,
    engine::{Adoption, Consent, Draft, Request, StepId, Timeout, merge::Merge},
    ledger::{Entry, Record},
    model::{Finding, Key, Kind, Owner, Resource, Tags, tags::OwnerTags},
};

static NO_RECORD: LazyLock<Record> = LazyLock::new(Record::default);

/// Why a part of a plan cannot be made.
#[derive(Debug)]
pub enum Halt {
    NotRead,
    Blocked(Box<Finding>),
}

pub type Planned<T = ()> = Result<T, Halt>;

impl From<NotRead> for Halt {
    fn from(_: NotRead) -> Self {
        Self::NotRead
    }
}

impl From<Finding> for Halt {
    fn from(finding: Finding) -> Self {
        Self::Blocked(Box::new(finding))
    }
}

/// A resource that is in the record, or will be once `ready` has run.
#[derive(Debug, Clone)]
pub struct Held {
    pub key: Key,
    pub resource: Resource,
    /// A placeholder, if it is new.
    pub id: String,
    pub entry: Entry,
    pub ready: Option<StepId>,
    /// This plan creates it, so there is nothing to observe.
    pub is_new: bool,
}

impl Held {
    /// An existing resource whose entry is in the record already.
    pub fn recorded(key: &Key, entry: &Entry, resource: Resource) -> Self {
        let id = resource.id.clone().unwrap_or_default();
        Self { key: key.clone(), resource, id, entry: entry.clone(), ready: None, is_new: false }
    }

    pub fn arn(&self) -> Arn {
        self.id.as_str().into()
    }

    pub fn security_group(&self) -> SecurityGroupId {
        self.id.as_str().into()
    }
}

/// What a listener forwards to once a step has changed or deleted it.
#[derive(Debug, Clone)]
pub struct Repointed {
    pub by: StepId,
    pub to: BTreeSet<Arn>,
}

pub struct Planner<'a> {
    pub inputs: &'a Inputs<'a>,
    pub request: &'a Request,
    pub config: &'a Config,
    pub seen: &'a Observed,
    pub neighbours: &'a Neighbours,
    /// As it is in the ledger, or as an earlier draft of this plan leaves it.
    pub record: &'a Record,
    pub mark: OwnerTags,
    pub adoption: Option<&'a Adoption>,
    pub draft: Draft,
    /// The entries that stay in use. The others are retired.
    pub kept: BTreeSet<Key>,
    /// By port.
    pub repointed: BTreeMap<u16, Repointed>,
    /// Where the backend group must be created, if it must.
    pub backend_vpc: Option<VpcId>,
}

impl<'a> Planner<'a> {
    pub fn new(
        inputs: &'a Inputs<'a>,
        seen: &'a Observed,
        neighbours: &'a Neighbours,
        owner: Owner,
    ) -> Self {
        let Inputs { request, records, config, .. } = *inputs;
        let (cluster, ledger) = (config.cluster.clone(), records.ledger.clone());
        Self {
            inputs,
            request,
            config,
            seen,
            neighbours,
            record: neighbours.record(&owner).unwrap_or(&NO_RECORD),
            adoption: None,
            draft: Draft::new(owner.clone()),
            mark: OwnerTags { cluster, owner, ledger },
            kept: BTreeSet::new(),
            repointed: BTreeMap::new(),
            backend_vpc: None,
        }
    }

    /// Drafts a part of the plan whole or not at all. A blocker is reported, and gives `None`.
    pub fn attempt<T>(
        &mut self,
        part: impl FnOnce(&mut Self) -> Planned<T>,
    ) -> Result<Option<T>, NotRead> {
        let before = (self.draft.next(), self.kept.clone(), self.repointed.clone());
        match self.seen.independently(|| part(self)) {
            Ok(done) => Ok(Some(done)),
            Err(Halt::NotRead) => Err(NotRead),
            Err(Halt::Blocked(finding)) => {
                self.draft.roll_back(before.0);
                (self.kept, self.repointed) = (before.1, before.2);
                self.draft.find(*finding);
                Ok(None)
            }
        }
    }

    /// Runs `with` on the merge for one resource.
    pub fn merge<T>(&self, held: &Held, with: impl FnOnce(Merge<'_>) -> T) -> T {
        let others: Vec<&Entry> = self.others_at(&held.id).map(|(_, entry)| entry).collect();
        let force = self.request.options.force_conflicts;
        // Ports are not shared, so only a load balancer's own fields can have several claimants.
        let others_unknown = !self.inputs.records.unreadable.is_empty()
            && held.key.kind == Kind::LoadBalancer
            && !held.entry.ownership.is_owned();
        with(Merge { entry: &held.entry, others: &others, others_unknown, force })
    }

    /// Other Services' entries for a resource, by its id or handle.
    pub fn others_at(
        &self,
        handle: &str,
    ) -> impl Iterator<Item = (&'a Owner, &'a Entry)> + use<'a> {
        self.neighbours.entries_for(handle, &self.mark.owner)
    }

    pub fn entry(&self, key: &Key) -> Option<&'a Entry> {
        self.record.resources.get(key)
    }

    pub fn entries(&self, kind: Kind) -> impl Iterator<Item = (&'a Key, &'a Entry)> + use<'a> {
        self.record.resources.iter().filter(move |(key, _)| key.kind == kind)
    }

    /// The entry for an existing resource, under whatever key.
    pub fn entry_with_id(&self, id: &str) -> Option<&'a Entry> {
        self.record.resources.values().find(|entry| entry.id.as_deref() == Some(id))
    }

    /// Whether a person stands behind this plan, and not only tags and settings.
    pub fn has_operator(&self) -> bool {
        self.adoption.is_some() || self.request.options.consent == Consent::Operator
    }

    pub fn takes_over(&self) -> bool {
        self.adoption.is_some_and(|adoption| adoption.take_over)
    }

    /// The Service itself, for what is about no resource in particular.
    pub fn subject(&self) -> Resource {
        Resource::new(Kind::Service, &self.mark.owner)
    }

    pub fn named(&self, kind: Kind, name: impl Display, id: &str, tags: &Tags) -> Resource {
        let maker = observe::maker(id, tags, &self.request.makers, self.config);
        Resource::existing(kind, name, id, maker)
    }

    /// A load balancer or target group that was seen to exist.
    pub fn name_of(&self, kind: Kind, arn: &Arn) -> Resource {
        self.named(kind, arn.name(), arn, self.seen.tags(arn))
    }

    pub fn name_of_security_group(&self, security_group: &SecurityGroup) -> Resource {
        self.named(
            Kind::SecurityGroup,
            &security_group.id,
            &security_group.id,
            &security_group.tags,
        )
    }

    /// Returns whether AWS can be asked about an ARN that a Service gives. It refuses a whole call,
    /// other Services' questions included, for one that is malformed or from elsewhere.
    pub fn can_look_up(&self, arn: &Arn, kinds: &[ArnKind]) -> bool {
        arn.kind().is_some_and(|kind| kinds.contains(&kind))
            && arn.bytes().all(|byte| byte.is_ascii_alphanumeric() || b":/-".contains(&byte))
            && arn.location() == self.inputs.location
    }

    /// The command that adopts a load balancer for this Service.
    pub fn adopt_command(&self, load_balancer: &str) -> String {
        format!("`lbctl adopt --nlb {load_balancer} --service {}`", self.mark.owner)
    }

    /// For what waits on a load balancer to come or go.
    pub fn provisioning(&self) -> Timeout {
        Timeout::FailAfter { seconds: self.config.timeouts.provision }
    }
}
