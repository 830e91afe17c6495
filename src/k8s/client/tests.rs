//! Tests how objects are read from a real API server.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        core::v1::{Pod, Service},
        discovery::v1::EndpointSlice,
    },
};
use kube::api::PostParams;
use serde::Serialize;
use serde_json::{Value, json};

use super::*;
use crate::{k8s::convert, model::ServiceId};

async fn create<K>(cluster: &Cluster, namespace: &str, object: Value)
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    K: Clone + Debug + Serialize + DeserializeOwned,
{
    let object: K = serde_json::from_value(object).unwrap();
    let api = Api::namespaced(cluster.client(), namespace);
    api.create(&PostParams::default(), &object).await.unwrap();
}

fn slice(service: &str, ready: bool) -> Value {
    json!({
        "metadata": {"generateName": "slice-", "labels": {convert::SERVICE_NAME_LABEL: service}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": ["10.0.0.1"], "conditions": {"ready": ready}}],
    })
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn every_page_of_the_wanted_services_slices_is_read() {
    let (cluster, namespace) = lab::cluster().await;
    let service = json!({"metadata": {"name": "web"}, "spec": {"ports": [{"port": 80}]}});
    create::<Service>(&cluster, &namespace, service).await;
    let owners = (0..=PAGE_SIZE).map(|_| "web").chain(["other"]);
    let add = |owner| create::<EndpointSlice>(&cluster, &namespace, slice(owner, true));
    stream::iter(owners).for_each_concurrent(16, add).await;

    let web = ServiceId::new(&namespace, "web");
    let absent = (0..20).map(|n| ServiceId::new(&namespace, &format!("absent-{n}")));
    for wanted in [BTreeSet::from([web.clone()]), absent.chain([web.clone()]).collect()] {
        let mut objects = cluster.services().await.unwrap();
        cluster.add_backends(&mut objects, &wanted).await.unwrap();
        assert!(objects.live && objects.services.contains_key(&web));
        assert_eq!(objects.slices.keys().collect::<Vec<_>>(), [&web]);
        assert_eq!(objects.slices[&web].len(), PAGE_SIZE as usize + 1);
    }
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn pods_are_read_only_where_one_may_await_the_gate() {
    let (cluster, namespace) = lab::cluster().await;
    let pod = json!({"metadata": {"name": "gated"}, "spec": {
        "containers": [{"name": "app", "image": "app"}],
        "readinessGates": [{"conditionType": convert::READINESS_GATE}],
    }});
    create::<Pod>(&cluster, &namespace, pod).await;
    let wanted = BTreeSet::from([ServiceId::new(&namespace, "web")]);
    for (ready, pods) in [(true, 0), (false, 1)] {
        create::<EndpointSlice>(&cluster, &namespace, slice("web", ready)).await;
        let mut objects = cluster.services().await.unwrap();
        cluster.add_backends(&mut objects, &wanted).await.unwrap();
        assert_eq!(objects.pods.len(), pods);
    }
}
