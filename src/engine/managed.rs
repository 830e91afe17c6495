//! Describes a resource that a Service manages, together with its entry in the ledger.

use super::{Placeholder, ResourceId};
use crate::{
    ledger::Entry,
    model::{Key, Owner, Resource},
};

/// A resource that lbctl owns or shares, as the first pass of planning found it.
#[derive(Debug, Clone)]
pub struct ManagedResource {
    pub key: Key,
    /// This is how plans and findings name it.
    pub resource: Resource,
    pub id: ResourceId,
    /// The record has this entry before any step changes the resource.
    pub entry: Entry,
    /// This is present if the plan gives lbctl a say over the resource that it did not have.
    pub adoption: Option<AdoptionKind>,
}

/// How an existing resource comes to be managed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AdoptionKind {
    /// An operator, a tag or a setting has consented.
    Consented,
    /// The ledger has lost it, and its tags say that it is this Service's.
    Recovered,
    /// Another ledger managed it until now.
    Transferred,
}

impl ManagedResource {
    /// Returns an existing resource that needs no adoption. `resource` must have its id.
    pub fn existing(key: &Key, entry: Entry, resource: Resource) -> Self {
        let id = ResourceId::Existing(resource.id.clone().unwrap_or_default());
        Self { key: key.clone(), resource, id, entry, adoption: None }
    }

    /// Returns a resource that the plan creates.
    pub fn planned(owner: &Owner, key: Key, entry: Entry, resource: Resource) -> Self {
        let id = ResourceId::Planned(Placeholder::for_id(owner, &key));
        Self { key, resource, id, entry, adoption: None }
    }

    /// Returns whether the plan creates it, in which case there is nothing to observe.
    pub fn is_new(&self) -> bool {
        self.id.existing().is_none()
    }

    pub fn is_owned(&self) -> bool {
        self.entry.ownership.is_owned()
    }

    pub fn is_created(&self) -> bool {
        self.entry.ownership.is_created()
    }
}
