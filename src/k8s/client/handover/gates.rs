//! Checks that a Service's new pods still get a readiness gate after a handover, and that somebody
//! passes it. Only ip targets have gates.

use k8s_openapi::api::{
    admissionregistration::v1::{MutatingWebhook, MutatingWebhookConfiguration},
    core::v1::{Namespace, Pod},
};
use kube::{
    Api, ResourceExt,
    api::ListParams,
    core::{Selector, SelectorExt},
};

use super::{blocker, service::ServiceClient, unless_forbidden, warning};
use crate::{
    k8s::{
        Cluster, ClusterError,
        client::{list, timed},
        convert::{self, READINESS_GATE},
        metadata::{INJECT_LABEL, LBC_INJECT_LABEL, WEBHOOK_PATH},
    },
    model::{Finding, ServiceId},
};

fn is_enabled(namespace: &Namespace, label: &str) -> bool {
    namespace.labels().get(label).is_some_and(|value| value == "enabled")
}

fn is_lbctls_for(webhook: &MutatingWebhook, namespace: &Namespace) -> bool {
    let config = &webhook.client_config;
    let address =
        config.service.as_ref().map_or(config.url.as_ref(), |service| service.path.as_ref());
    let selector = Selector::try_from(webhook.namespace_selector.clone().unwrap_or_default());
    address.is_some_and(|address| address.ends_with(WEBHOOK_PATH))
        && selector.is_ok_and(|selector| selector.matches(namespace.labels()))
}

fn unchecked(id: &ServiceId, call: &str) -> Finding {
    let message = format!(
        "this Kubernetes user may not {call}, so lbctl cannot tell whether new pods keep their readiness gate"
    );
    blocker(
        id,
        message,
        "bind the ClusterRole in deploy/handover-rbac.yaml to this user, or use another context",
    )
}

impl Cluster {
    /// Checks a take-over. LBC injects its gate only while the Service has a binding.
    pub async fn check_gates_under_lbctl(
        &self,
        id: &ServiceId,
    ) -> Result<Vec<Finding>, ClusterError> {
        let Some(namespace) = self.namespace_of(id).await? else {
            return Ok(vec![unchecked(id, "get namespaces")]);
        };
        if !is_enabled(&namespace, LBC_INJECT_LABEL) {
            return Ok(Vec::new());
        }
        let api = Api::<MutatingWebhookConfiguration>::all(self.client());
        let injects = |found: MutatingWebhookConfiguration| {
            found.webhooks?.iter().any(|webhook| is_lbctls_for(webhook, &namespace)).then_some(())
        };
        Ok(
            match unless_forbidden(
                list(&api, "MutatingWebhookConfigurations", ListParams::default(), injects).await,
            )? {
                None => vec![unchecked(id, "list mutatingwebhookconfigurations")],
                Some(found) if found.is_empty() => {
                    let message = "its new pods would lose the readiness gate that LBC injects, since lbctl's webhook is not installed for this namespace";
                    let remedy = format!(
                        "install lbctl's chart with its webhook; or declare the gate {READINESS_GATE} in the pods, \
                     and remove the namespace's label {LBC_INJECT_LABEL}"
                    );
                    vec![blocker(id, message, remedy)]
                }
                Some(_) => Vec::new(),
            },
        )
    }

    /// Checks a handover to LBC, after which lbctl neither injects nor passes a gate.
    pub async fn check_gates_under_lbc(
        &self,
        id: &ServiceId,
    ) -> Result<Vec<Finding>, ClusterError> {
        let Some(namespace) = self.namespace_of(id).await? else {
            return Ok(vec![unchecked(id, "get namespaces")]);
        };
        let mut findings = Vec::new();
        if is_enabled(&namespace, INJECT_LABEL) {
            if !is_enabled(&namespace, LBC_INJECT_LABEL) {
                let remedy = format!(
                    "label the namespace {LBC_INJECT_LABEL}=enabled, so that LBC injects its own"
                );
                findings.push(blocker(
                    id,
                    "its new pods would lose the readiness gate that lbctl injects",
                    remedy,
                ));
            }
            let message =
                "its new pods will lose the preStop sleep that lbctl injects, and LBC adds none";
            findings.push(warning(id, message, "put a preStop sleep in the pods' template"));
        }
        if let Some(pod) = self.pod_with_declared_gate(id).await? {
            let message = format!(
                "Pod {pod} declares the readiness gate {READINESS_GATE}, so under LBC no new pod would become ready"
            );
            findings.push(blocker(id, message, "take the gate out of the pods' template first"));
        }
        Ok(findings)
    }

    async fn namespace_of(&self, id: &ServiceId) -> Result<Option<Namespace>, ClusterError> {
        let api = Api::<Namespace>::all(self.client());
        unless_forbidden(
            timed(format!("read the namespace {}", id.namespace), api.get(&id.namespace)).await,
        )
    }

    async fn pod_with_declared_gate(&self, id: &ServiceId) -> Result<Option<String>, ClusterError> {
        let labels =
            ServiceClient::new(self, id).fetch().await?.and_then(|service| service.spec?.selector);
        let Some(labels) = labels.filter(|labels| !labels.is_empty()) else { return Ok(None) };
        let declares = |pod: Pod| {
            let is_declared =
                convert::readiness_gates(pod.spec.as_ref()?).any(|gate| gate == READINESS_GATE);
            (is_declared && pod.metadata.deletion_timestamp.is_none()).then(|| pod.name_any())
        };
        let params = ListParams::default().labels_from(&Selector::from_iter(labels));
        Ok(list(&Api::namespaced(self.client(), &id.namespace), "Pods", params, declares)
            .await?
            .pop())
    }
}
