//! Checks runs that start in the wrong place: in a copy of the cluster, or in another region.
//!
//! Their plans are checked and never applied, so the history goes on as if they had not happened.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use futures::executor::block_on;

use super::{
    cluster::Cluster,
    history::Churn,
    network::{Backend, ServiceRef},
    workload::Phase,
    world::{
        World,
        checks::{CheckResult, ensure},
    },
};
use crate::{
    aws,
    aws::{
        api::{Inventory, Snapshot},
        model::Write,
    },
    cloud::CloudError,
    engine::{Consent, Goal, Options, Request},
    model::{Makers, ServiceId},
    reconcile::{Caller, Plan, Provider, Reconciler},
};

impl World {
    /// Plans as the controller of a cluster that has a copy of the records, and pods of its own.
    pub fn run_in_clone(&self, service_ref: ServiceRef, is_format_1: bool) -> CheckResult {
        let mut clone = self.clusters[service_ref.cluster].clone();
        clone.records.ledger = "clone".into();
        if is_format_1 {
            clone.downgrade_records();
        }
        let Some(workload) = clone.workloads.get_mut(&service_ref.service) else { return Ok(()) };
        workload.churn(Churn::Roll);
        let goal = if workload.phase == Phase::Deleting { Goal::Destroy } else { Goal::Serve };
        let own_pods = workload.selected().clone();
        if clone.records.of(&service_ref.id()).is_none() {
            return Ok(());
        }
        let plan = self
            .plan_in(&clone, self.inventory.clone(), service_ref.id(), goal, Consent::Unattended)
            .unwrap();
        for step in plan.steps.iter().filter(|step| step.is_pending()) {
            let is_own_pod = |target| {
                Backend::at(target)
                    .and_then(|backend| backend.pod)
                    .is_none_or(|pod| own_pods.contains(&pod))
            };
            // Nothing distinguishes a copy of an untagged record of format 1 from the original.
            let is_allowed = is_format_1
                && step.aws_write().is_none_or(|write| {
                    if let Write::Deregister { targets, .. } = write {
                        targets.iter().all(|registration| is_own_pod(&registration.target))
                    } else {
                        !matches!(write, Write::Delete(_))
                    }
                });
            ensure(is_allowed, "a copied record is not acted on", || format!("{step:?}"))?;
        }
        Ok(())
    }

    /// Plans `apply --destroy` of the Service in a region that holds nothing.
    pub fn run_in_other_region(&self, service_ref: ServiceRef, is_format_1: bool) -> CheckResult {
        let mut cluster = self.clusters[service_ref.cluster].clone();
        let has_arn = |id: &str| id.starts_with("arn:");
        let mut entries =
            cluster.records.by_owner.values().flat_map(|record| record.resources.values());
        // Only an ARN can tell the region of a ledger of format 1.
        if is_format_1 && entries.any(|entry| entry.id.as_deref().is_some_and(has_arn)) {
            cluster.downgrade_records();
        }
        let text = format!(
            "version = 1\naccount = \"{}\"\nregion = \"us-west-2\"",
            self.inventory.account
        );
        let empty = Inventory::parse(&text, Path::new("empty.toml")).unwrap();
        let Ok(plan) =
            self.plan_in(&cluster, empty, service_ref.id(), Goal::Destroy, Consent::Operator)
        else {
            return Ok(());
        };
        let erases = |owner| {
            cluster.records.by_owner.get(owner).is_some_and(|record| !record.resources.is_empty())
        };
        let erasing = plan.steps.iter().find(|step| erases(&step.owner));
        ensure(erasing.is_none(), "a run in another region leaves the ledger alone", || {
            format!("{erasing:?}")
        })
    }

    /// Plans for the cluster against the inventory. It tries the controller's shortcut first.
    fn plan_in(
        &self,
        cluster: &Cluster,
        inventory: Inventory,
        service: ServiceId,
        goal: Goal,
        consent: Consent,
    ) -> Result<Plan, CloudError> {
        let provider = Provider::Aws(aws::AwsProvider::new(Arc::new(Snapshot::new(inventory))));
        let reconciler = Reconciler::new(provider, cluster.config.clone());
        let request = Request {
            goals: BTreeMap::from([(service.clone(), goal)]),
            objects: cluster.objects(),
            options: Options { consent, ..Options::default() },
            makers: Makers::new(),
            now: self.lag.now,
        };
        block_on(async {
            match reconciler.plan_shortcut(&service, &request, &cluster.records).await? {
                Some(plan) => Ok(plan),
                None => reconciler.plan(&request, &cluster.records, Caller::Controller).await,
            }
        })
    }
}
