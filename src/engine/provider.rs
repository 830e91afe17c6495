//! A cloud as the front ends see it: discovery, planning and the performing of steps.

use std::{collections::BTreeSet, net::IpAddr};

use async_trait::async_trait;

use super::{Plan, Request, apply::Performer};
use crate::{
    cloud::CloudError,
    k8s::Objects,
    ledger::{Record, Records},
    model::ServiceId,
};

#[async_trait]
pub trait Provider: Performer {
    /// Observes and plans. It writes nothing, and makes no call unless some Service needs one.
    async fn plan(&self, request: &Request, records: &Records) -> Result<Plan, CloudError>;

    /// Whether the Service or its targets differ from what was last applied. It makes no call.
    fn staleness(&self, service: &ServiceId, objects: &Objects, records: &Records) -> Staleness;

    /// Whether its targets may differ from those last applied, whatever else does. It makes no call.
    fn targets_lag(&self, service: &ServiceId, objects: &Objects, records: &Records) -> bool {
        self.staleness(service, objects, records) != Staleness::Current
    }

    /// Plans a change of targets or attributes from the ledger, reading only what it changes.
    /// The plan is self-contained. `None` means that only a full plan will do.
    async fn plan_shortcut(
        &self,
        _service: &ServiceId,
        _request: &Request,
        _records: &Records,
    ) -> Result<Option<Plan>, CloudError> {
        Ok(None)
    }

    /// The pod addresses that are healthy in every group of the record in which they are targets.
    async fn healthy_addresses(&self, _record: &Record) -> Result<BTreeSet<IpAddr>, CloudError> {
        Ok(BTreeSet::new())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Staleness {
    /// Only drift could make a difference.
    Current,
    /// Its targets changed, and nothing else.
    Targets,
    /// It is new, edited, or was left unfinished.
    Edited,
}
