//! Keeps track of which pods are ip targets of lbctl's. It goes by the Services alone, because only
//! the leader has the ledger.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tokio::sync::watch;

use crate::{
    aws::{model::TargetType, spec},
    config::{Config, ProviderKind},
    controller::store::{POD_SOURCES, Selector, Update, WatchedService, Watches},
    k8s::{Cluster, objects::Objects},
    ledger::Record,
    model::ServiceId,
    reconcile::ReconcileAction,
};

/// What the webhook keeps of one Service.
struct KnownService {
    selector: Selector,
    /// The pods of these Services, of the same namespace, are its ip targets.
    pod_sources: BTreeSet<String>,
}

#[derive(Default)]
struct KnownServices {
    is_listed: bool,
    by_id: BTreeMap<ServiceId, KnownService>,
}

/// A view of the cluster's Services that a watch keeps up to date.
pub struct Services(watch::Receiver<KnownServices>);

impl Services {
    pub fn watch(cluster: &Cluster, config: Arc<Config>, namespaces: &[String]) -> Self {
        let (sender, receiver) = watch::channel(KnownServices::default());
        let mut watches = Watches::of_services(cluster, namespaces);
        tokio::spawn(async move {
            while let Some(update) = watches.next_listed().await {
                sender.send_modify(|known| known.apply(update, &config));
            }
            sender.send_modify(|known| known.is_listed = true);
            while let Some(update) = watches.next().await {
                sender.send_modify(|known| known.apply(update, &config));
            }
        });
        Self(receiver)
    }

    /// Returns whether a pod with these labels will be an ip target. It waits for the first listing.
    pub async fn is_ip_target(&self, namespace: &str, labels: &BTreeMap<String, String>) -> bool {
        let mut receiver = self.0.clone();
        let listed = receiver.wait_for(|known| known.is_listed).await;
        listed.is_ok_and(|known| known.is_ip_target(namespace, labels))
    }
}

impl KnownServices {
    fn apply(&mut self, update: Update, config: &Config) {
        let Update::Service(name, watched) = update else { return };
        let Ok(id) = name.parse() else { return };
        match watched {
            Some(watched) => {
                let pod_sources = pod_sources(&watched, config);
                self.by_id.insert(id, KnownService { selector: watched.selector, pod_sources });
            }
            None => drop(self.by_id.remove(&id)),
        }
    }

    fn is_ip_target(&self, namespace: &str, labels: &BTreeMap<String, String>) -> bool {
        let from = self.by_id.range(ServiceId::new(namespace, "")..);
        from.take_while(|(id, _)| &*id.namespace == namespace)
            .flat_map(|(_, service)| &service.pod_sources)
            .filter_map(|name| self.by_id.get(&ServiceId::new(namespace, name)))
            .any(|source| source.selector.matches(labels))
    }
}

/// The leader publishes a Service's pod sources. Until it has, the Service's annotations tell.
fn pod_sources(watched: &WatchedService, config: &Config) -> BTreeSet<String> {
    let (service, claimed) = (&watched.service, watched.claimed());
    let is_recorded = claimed.claimed_by == Some(&config.ledger_namespace);
    let action =
        ReconcileAction::of(Some(claimed), is_recorded.then(Record::default).as_ref(), config);
    let is_ours = matches!(action, ReconcileAction::Serve | ReconcileAction::Paused);
    if !is_ours || config.provider != ProviderKind::Aws {
        return BTreeSet::new();
    }
    let published =
        watched.status_annotations.get(POD_SOURCES).into_iter().flat_map(|names| names.split(','));
    let objects =
        Objects { services: [(service.id.clone(), service.clone())].into(), ..Objects::default() };
    let asks_for_pods = spec::read(service, &objects, config).spec.is_some_and(|spec| {
        let mut backends = spec.ports.values().flat_map(|listener| listener.backends());
        backends.any(|backend| backend.target_source.target_type == TargetType::Ip)
    });
    published.chain(asks_for_pods.then_some(&*service.id.name)).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        controller::{store::CLAIMED_BY, testing::watched},
        k8s::metadata,
    };

    const TARGET_TYPE: &str = "service.beta.kubernetes.io/aws-load-balancer-nlb-target-type";

    /// The Service `web` has these annotations and this class. `canary` is a plain Service.
    fn is_target(annotations: Value, class: Value, app: &str) -> bool {
        let web = json!({
            "metadata": {"annotations": annotations},
            "spec": {"selector": {"app": "web"}, "loadBalancerClass": class},
        });
        let canary = json!({
            "metadata": {"name": "canary"},
            "spec": {"selector": {"app": "canary"}, "type": "ClusterIP", "loadBalancerClass": null},
        });
        let mut known = KnownServices::default();
        for service in [web, canary].map(watched) {
            let name = service.service.id.to_string().into();
            known.apply(Update::Service(name, Some(service)), &Config::default());
        }
        let labels = [("app".to_owned(), app.to_owned())].into();
        assert!(!known.is_ip_target("other", &labels));
        known.is_ip_target("shop", &labels)
    }

    #[test]
    fn only_the_pods_of_a_served_service_with_ip_targets_are_targets() {
        let ours = || json!(crate::config::CLASS);
        assert!(is_target(json!({TARGET_TYPE: "ip"}), ours(), "web"));
        assert!(!is_target(json!({TARGET_TYPE: "ip"}), ours(), "canary"));
        assert!(!is_target(json!({TARGET_TYPE: "instance"}), ours(), "web"));
        assert!(!is_target(json!({TARGET_TYPE: "ip"}), json!("service.k8s.aws/nlb"), "web"));
        assert!(!is_target(json!({TARGET_TYPE: "ip", metadata::MANAGED: "false"}), ours(), "web"));
    }

    #[test]
    fn what_the_leader_published_counts_for_an_adopted_service_and_its_forward_action() {
        let published = |ledger| json!({CLAIMED_BY: ledger, POD_SOURCES: "canary,web"});
        assert!(is_target(published("lbctl"), Value::Null, "web"));
        assert!(is_target(published("lbctl"), Value::Null, "canary"));
        assert!(!is_target(published("other"), Value::Null, "web"));
    }
}
