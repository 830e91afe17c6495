//! Simulates one Kubernetes cluster and its ledger.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    network::{CLUSTERS, instance},
    workload::Workload,
};
use crate::{
    config::Config,
    k8s::{Objects, objects::Node},
    ledger::{Edit, Records},
    model::Owner,
};

/// A simulated cluster, with its nodes, its Services and its ledger.
#[derive(Clone)]
pub struct Cluster {
    /// These are the records as they were before each run so far.
    backups: Vec<Records>,
    pub config: Arc<Config>,
    pub records: Records,
    pub nodes: &'static [u8],
    /// The key is the Service's index in `SERVICES`.
    pub workloads: BTreeMap<usize, Workload>,
    number: usize,
}

impl Cluster {
    pub fn new(number: usize) -> Self {
        let name = CLUSTERS[number];
        let config =
            Config { cluster: name.into(), vpc: Some("vpc-1".into()), ..Config::default() };
        Self {
            config: Arc::new(config),
            records: Records::empty(format!("{name}-ledger").into()),
            backups: Vec::new(),
            nodes: &[0, 1],
            workloads: BTreeMap::new(),
            number,
        }
    }

    pub fn objects(&self) -> Objects {
        let nodes = self.nodes.iter().map(|&node| {
            let id = instance(self.number, node);
            let described = Node {
                provider_id: Some(format!("aws:///eu-west-1a/{id}")),
                system_uuid: None,
                labels: BTreeMap::new(),
                taints: Vec::new(),
                ready: Some(true),
                deleting: false,
            };
            (format!("node-{node}"), described)
        });
        let workloads = self.workloads.values();
        let known = workloads.clone().filter(|workload| workload.endpoints_known);
        Objects {
            live: true,
            services: workloads
                .map(|workload| (workload.service_ref.id(), Arc::new(workload.service())))
                .collect(),
            slices: known
                .map(|workload| (workload.service_ref.id(), vec![Arc::new(workload.slice())]))
                .collect(),
            nodes: Arc::new(nodes.collect()),
            ..Objects::default()
        }
    }

    /// Edits a record, and returns the edits that would undo that.
    pub fn record(&mut self, owner: &Owner, edits: Vec<Edit>) -> Vec<Edit> {
        let (record, undo) = self.records.edited(owner, edits);
        self.records.put(owner.clone(), record);
        undo
    }

    pub fn back_up_ledger(&mut self) {
        self.backups.push(self.records.clone());
    }

    /// Restores the records from before an earlier run. Returns whether there was such a run.
    pub fn restore_ledger(&mut self, runs_ago: usize) -> bool {
        let backup = self.backups.iter().rev().take(runs_ago).next_back();
        backup.map(|backup| self.records = backup.clone()).is_some()
    }

    /// Removes from each record the fields that format 1 did not have.
    pub fn downgrade_records(&mut self) {
        for record in self.records.by_owner.values_mut().map(Arc::make_mut) {
            (record.ledger, record.location) = (None, None);
        }
    }

    /// Empties the ledger. Deleting the ConfigMaps keeps the ledger's id. Rebuilding the cluster
    /// changes the id, and `id_too` simulates that.
    pub fn lose_ledger(&mut self, id_too: bool) {
        if id_too {
            self.backups.clear();
        }
        let old = self.records.ledger.clone();
        self.records = Records::empty(if id_too { format!("{old}-next").into() } else { old });
    }
}
