//! Tests how the client is configured, and how objects are read from a real API server.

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

fn chosen_proxy(proxy_url: Option<&str>, server: &str, set: &[(&str, &str)]) -> Option<String> {
    let variables = |wanted: &str| {
        set.iter().find(|(name, _)| *name == wanted).map(|(_, value)| (*value).to_owned())
    };
    let proxy = kubeconfig::proxy(proxy_url, &server.parse().unwrap(), &variables).unwrap();
    proxy.map(|proxy| proxy.to_string())
}

#[test]
fn no_proxy_and_loopback_exempt_the_servers_that_kubectl_exempts() {
    for (server, no_proxy, direct) in [
        ("api.example.com", "", false),
        ("api.example.com", ",a b,.,", false),
        ("api.example.com", "other, EXAMPLE.com,", true),
        ("api.example.com", "ample.com", false),
        ("api.example.com", "*.example.com", true),
        ("api.example.com", ".example.com", true),
        ("example.com", ".example.com", false),
        ("example.com", "example.com:443", true),
        ("example.com:6443", "example.com:443", false),
        ("10.1.2.3", "other,*", true),
        ("10.1.2.3", "10.0.0.0/8", true),
        ("10.1.2.3", "10.1.2.3:443", true),
        ("10.1.2.3", "2.3", false),
        ("[fd00::1]", "fd00::/8", true),
        ("[fd00::1]", "fd00::1", true),
        ("[fd00::1]:6443", "[fd00::1]:6443", true),
        ("localhost:6443", "", true),
        ("127.0.0.2", "", true),
        ("[::1]", "", true),
    ] {
        let set = [("HTTPS_PROXY", "proxy:3128"), ("no_proxy", no_proxy)];
        let proxy = chosen_proxy(None, &format!("https://{server}"), &set);
        assert_eq!(proxy.is_none(), direct, "{server} with {no_proxy}");
    }
}

#[test]
fn proxy_url_comes_first_and_then_the_variable_for_the_scheme() {
    let set = [("HTTPS_PROXY", ""), ("https_proxy", "tls:1"), ("HTTP_PROXY", "http://plain:2")];
    assert_eq!(chosen_proxy(Some(""), "https://api", &set).unwrap(), "http://tls:1/");
    assert_eq!(chosen_proxy(None, "http://api", &set).unwrap(), "http://plain:2/");
    let own = chosen_proxy(Some("socks5://own"), "https://localhost", &[("NO_PROXY", "*")]);
    assert_eq!(own.unwrap(), "socks5://own:1080/");
}

#[test]
fn an_empty_kubeconfig_variable_means_the_default_file() {
    let paths = |list: &str| kubeconfig::paths(Some(list.into()), Some("/home".into()));
    assert_eq!(paths(""), [std::path::Path::new("/home/.kube/config")]);
    assert_eq!(paths(":a:"), [std::path::Path::new("a")]);
    assert!(paths(":").is_empty());
}

#[test]
fn a_named_context_selects_its_own_cluster_and_user() {
    let text = "
current-context: other
contexts: [{name: prod, context: {cluster: prod, user: me, namespace: shop}}]
clusters: [{name: prod, cluster: {server: 'https://prod', tls-server-name: api}}]
users: [{name: me, user: {exec: {command: login, provideClusterInfo: true}}}]
";
    let file = kube::config::Kubeconfig::from_yaml(text).unwrap();
    let select = |context: Option<&str>| kubeconfig::select(&file, context, &|_name| None);
    assert_eq!(select(None).unwrap_err(), "there is no context other");
    let config = select(Some("prod")).unwrap();
    assert_eq!(config.cluster_url.host(), Some("prod"));
    assert_eq!(config.default_namespace, "shop");
    assert_eq!(config.tls_server_name.as_deref(), Some("api"));
    assert!(config.auth_info.exec.unwrap().cluster.is_some());
}

#[test]
fn a_plugin_that_fails_to_renew_a_token_is_reported_without_its_stdout() {
    let out = Box::new(std::process::Output {
        status: Default::default(),
        stdout: b"secret".to_vec(),
        stderr: b"expired\n".to_vec(),
    });
    let fault = kube::client::AuthError::AuthExecRun { cmd: "aws".into(), out };
    let text = ClusterError::new("list Pods", kube::Error::Service(Box::new(fault))).to_string();
    assert!(text.contains("`aws` failed") && text.ends_with(": expired"), "{text}");
    assert!(!text.contains("secret"), "{text}");
}
