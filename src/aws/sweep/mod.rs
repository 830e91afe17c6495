//! `lbctl sweep`: what is left of Services and clusters that are gone, told from tags alone.
//!
//! Tags do not say whose a target is. So a target group that may have a healthy one is taken to
//! be serving somebody, and stays, with all that it needs.

mod load_balancers;
mod security_groups;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use super::{
    model::VpcId,
    observe,
    observe::{NotRead, Observed},
};
use crate::{
    aws::{
        api::AwsApi,
        model::{Draft, Plan, StepBuilder},
    },
    cloud::CloudError,
    config::Config,
    engine::{Scope, Timeout, Verb},
    ledger::{IdIndex, Records},
    model::{
        Code, Finding, Kind, LedgerId, Makers, Owner, Resource, ServiceId, Tags, tags,
        tags::OwnerTags,
    },
};

/// Whose resources are left over.
pub enum Gone {
    Cluster,
    /// Every Service but these, as far as one of these ledgers managed it.
    Services {
        present: BTreeSet<ServiceId>,
        ledgers: BTreeSet<LedgerId>,
    },
}

pub struct Sweep<'a> {
    pub config: &'a Config,
    /// What is in here has a user, or is destroyed by its record.
    pub records: &'a Records,
    pub gone: &'a Gone,
    pub even_if_serving: bool,
}

impl Sweep<'_> {
    pub async fn plan(&self, api: &dyn AwsApi) -> Result<Plan, CloudError> {
        let mut drafts =
            observe::observe(api, self.config, |observed| self.drafts(observed)).await?;
        if !self.config.capabilities.delete {
            drafts.iter_mut().for_each(|draft| draft.withhold_all("capabilities.delete is off"));
        }
        let account = api.account().await?;
        let (cluster, ledger) = (self.config.cluster.clone(), self.records.ledger.clone());
        Ok(Plan::assemble(
            Scope { account: Some(account.id), region: Some(account.region), cluster, ledger },
            drafts,
        ))
    }

    fn drafts(&self, observed: &Observed) -> Result<Vec<Draft>, NotRead> {
        let mut sweeper = Sweeper {
            sweep: self,
            observed,
            id_index: self.records.by_id(),
            drafts: BTreeMap::new(),
            doomed: BTreeSet::new(),
        };
        sweeper.load_balancers();
        observed.require_complete()?;
        sweeper.security_groups();
        Ok(sweeper.drafts.into_values().collect())
    }

    fn is_gone(&self, owner: &Owner) -> bool {
        match (self.gone, owner.service()) {
            (Gone::Cluster, _) => true,
            (Gone::Services { present, .. }, Some(id)) => {
                !present.contains(id) && self.records.of(id).is_none()
            }
            (Gone::Services { .. }, None) => false,
        }
    }

    /// Only its name tells a cluster that is gone, and a namesake may live in another VPC.
    fn looks_in(&self, vpc: &VpcId) -> bool {
        !matches!(self.gone, Gone::Cluster) || self.config.vpc.as_ref().is_none_or(|it| it == vpc)
    }

    fn answers_for(&self, ledger: &LedgerId) -> bool {
        match self.gone {
            Gone::Cluster => true,
            Gone::Services { ledgers, .. } => ledgers.contains(ledger),
        }
    }
}

/// A resource that lbctl created for a holder that no longer needs it.
struct UnusedResource {
    owner: Owner,
    resource: Resource,
    /// Its holder left it behind because others were using it.
    is_orphan: bool,
}

struct Sweeper<'a> {
    sweep: &'a Sweep<'a>,
    observed: &'a Observed,
    id_index: IdIndex<'a>,
    drafts: BTreeMap<Owner, Draft>,
    /// The ids of what the steps so far delete.
    doomed: BTreeSet<String>,
}

impl Sweeper<'_> {
    /// What is left over but not lbctl's to delete is reported here, and gives `None`.
    fn leftover(
        &mut self,
        kind: Kind,
        name: &str,
        id: &str,
        tags: &Tags,
    ) -> Option<UnusedResource> {
        let config = self.sweep.config;
        let mark = OwnerTags::from_tags(tags);
        let (cluster, owner) = match &mark {
            Some(mark) => (&*mark.cluster, mark.owner.clone()),
            None => tags::controller_assignment(tags).map(|(it, to)| (it, Owner::from(&to)))?,
        };
        let is_orphan = tags.contains_key(tags::ORPHANED);
        let is_left = is_orphan || self.sweep.is_gone(&owner);
        if !config.is_cluster(cluster) || !is_left || !self.id_index.of(id).is_empty() {
            return None;
        }
        let maker = observe::maker(id, tags, &Makers::new(), config);
        let left = UnusedResource {
            owner,
            resource: Resource::existing(kind, name, id, maker),
            is_orphan,
        };
        let is_retained =
            tags.get(&tags::kubernetes_cluster(cluster)).is_some_and(|it| it == tags::SHARED);
        let by_hand = || "delete it by hand, or adopt it for a new Service".to_owned();
        let (code, why, remedy) = match mark {
            None => {
                (Code::OtherController, "its tags are another controller's".to_owned(), by_hand())
            }
            Some(_) if tags.contains_key(tags::ADOPTED) => {
                (Code::InUse, "lbctl only adopted it".to_owned(), by_hand())
            }
            Some(_) if is_orphan => return Some(left),
            Some(_) if is_retained => {
                (Code::InUse, "its Service asked to retain it".to_owned(), by_hand())
            }
            Some(OwnerTags { ledger, .. }) if !self.sweep.answers_for(&ledger) => {
                let why = format!("ledger {ledger} manages it, perhaps for a Service in a file");
                (
                    Code::OtherLedger,
                    why,
                    format!("if that ledger is lost, pass --lost-ledger {ledger}"),
                )
            }
            Some(_) => return Some(left),
        };
        // A listener goes with its load balancer, which is reported.
        if kind != Kind::Listener {
            self.spare(&left, code, &why, &remedy);
        }
        None
    }

    fn spare(&mut self, left: &UnusedResource, code: Code, why: &str, remedy: &str) {
        let message = format!("it is left over, and stays: {why}");
        self.draft(&left.owner).report(Finding::warning(code, &left.resource, message, remedy));
    }

    fn draft(&mut self, owner: &Owner) -> &mut Draft {
        self.drafts.entry(owner.clone()).or_insert_with(|| Draft::new(owner.clone()))
    }

    /// Starts the step that deletes it.
    fn delete(&mut self, left: &UnusedResource) -> StepBuilder<'_> {
        let reason = match self.sweep.gone {
            _ if left.is_orphan => "its last user has left",
            Gone::Cluster => "its cluster is gone",
            Gone::Services { .. } => "its Service is gone",
        };
        self.doomed.extend(left.resource.id.clone());
        // A deleted load balancer holds on to what it used for a while.
        let timeout = Timeout::FailAfter { seconds: self.sweep.config.timeouts.provision };
        self.draft(&left.owner).step(Verb::Delete, &left.resource, reason).timeout(timeout)
    }
}
