//! Asks the API server whether the user may make every call of a handover and of its rollback.

use std::{collections::BTreeSet, fmt};

use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::{Api, api::PostParams};

use super::{binding::tracked_targets_name, blocker};
use crate::{
    k8s::{Cluster, ClusterError, binding::LBC_GROUP, client::timed, migration::KubeWrite},
    model::{Finding, ServiceId, join},
};

/// One verb on one kind of resource in a namespace.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission<'a> {
    namespace: &'a str,
    group: &'static str,
    /// A subresource follows its resource after a slash, as in a Role.
    resource: &'static str,
    verb: &'static str,
    name: Option<String>,
}

impl<'a> Permission<'a> {
    /// Returns the permission for all objects of a resource in the core API group.
    pub fn new(verb: &'static str, resource: &'static str, namespace: &'a str) -> Self {
        Self { namespace, group: "", resource, verb, name: None }
    }

    fn named(self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..self }
    }

    pub async fn is_granted(&self, cluster: &Cluster) -> Result<bool, ClusterError> {
        let (resource, subresource) = self.resource.split_once('/').unwrap_or((self.resource, ""));
        let attributes = ResourceAttributes {
            namespace: Some(self.namespace.to_owned()),
            group: Some(self.group.to_owned()),
            resource: Some(resource.to_owned()),
            subresource: Some(subresource.to_owned()),
            verb: Some(self.verb.to_owned()),
            name: self.name.clone(),
            ..ResourceAttributes::default()
        };
        let spec = SelfSubjectAccessReviewSpec {
            resource_attributes: Some(attributes),
            non_resource_attributes: None,
        };
        let review = SelfSubjectAccessReview { spec, ..SelfSubjectAccessReview::default() };
        let (api, params) = (Api::all(cluster.client()), PostParams::default());
        let answer = timed("review this user's permissions", api.create(&params, &review)).await?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }
}

impl fmt::Display for Permission<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} in {}", self.verb, self.resource, self.namespace)
    }
}

/// Returns a blocker that names every permission which the user lacks.
pub async fn check(
    cluster: &Cluster,
    service: &ServiceId,
    writes: &[&KubeWrite],
    ledger_namespace: &str,
) -> Result<Option<Finding>, ClusterError> {
    let for_ledger = ["create", "update", "delete"]
        .map(|verb| Permission::new(verb, "configmaps", ledger_namespace));
    let needed: BTreeSet<_> =
        writes.iter().flat_map(|write| needed_for(write)).chain(for_ledger).collect();
    let granted =
        try_join_all(needed.iter().map(|permission| permission.is_granted(cluster))).await?;
    let denied: Vec<_> = needed.iter().zip(granted).filter(|(_, is_granted)| !is_granted).collect();
    Ok((!denied.is_empty()).then(|| {
        let denied = join(denied.iter().map(|(permission, _)| permission));
        let remedy = "bind the ClusterRole in deploy/handover-rbac.yaml to this user, or use another context";
        blocker(service, format!("this Kubernetes user may not {denied}"), remedy)
    }))
}

fn needed_for(write: &KubeWrite) -> Vec<Permission<'_>> {
    match write {
        KubeWrite::Move { service, .. } | KubeWrite::KeepOff { service, .. } => {
            let calls = [("get", "services"), ("patch", "services"), ("patch", "services/status")];
            calls
                .map(|(verb, resource)| {
                    Permission::new(verb, resource, &service.namespace).named(&service.name)
                })
                .into()
        }
        KubeWrite::Unbind { namespace, name, .. } | KubeWrite::Rebind { namespace, name, .. } => {
            let on_bindings = |verb| Permission {
                group: LBC_GROUP,
                ..Permission::new(verb, "targetgroupbindings", namespace)
            };
            vec![
                on_bindings("get").named(name),
                on_bindings("patch").named(name),
                on_bindings("delete").named(name),
                on_bindings("create"),
                Permission::new("get", "configmaps", namespace).named(&tracked_targets_name(name)),
                Permission::new("list", "pods", namespace),
                Permission::new("patch", "pods/status", namespace),
            ]
        }
    }
}
