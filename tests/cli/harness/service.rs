//! Manifests for the cluster of `network.toml`.

use serde_json::{Value, json};

const PREFIX: &str = "service.beta.kubernetes.io/aws-load-balancer-";

#[derive(Clone)]
pub struct Service {
    pub object: Value,
    pods: Vec<String>,
}

impl Service {
    /// `shop/NAME`, of lbctl's class, with port 80 and a pod on each node as its ip targets.
    pub fn new(name: &str) -> Self {
        let object = json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": { "name": name, "namespace": "shop" },
            "spec": { "type": "LoadBalancer", "loadBalancerClass": "lbctl.io/nlb" },
        });
        let service = Self { object, pods: Vec::new() }.annotated("nlb-target-type", "ip");
        service.ports(&[80]).pods(&["10.0.11.21", "10.0.12.21"])
    }

    /// A key without a slash gets AWS's prefix.
    pub fn annotated(mut self, key: &str, value: &str) -> Self {
        let key = if key.contains('/') { key.to_owned() } else { format!("{PREFIX}{key}") };
        self.object["metadata"]["annotations"][key] = value.into();
        self
    }

    /// Port N has the target port 8000 + N and the node port 30000 + N.
    pub fn ports(mut self, ports: &[u16]) -> Self {
        let port = |n: &u16| json!({ "name": format!("p{n}"), "port": n, "targetPort": 8000 + n, "nodePort": 30000 + n });
        self.object["spec"]["ports"] = ports.iter().map(port).collect();
        self
    }

    /// The nodes have the addresses .21 to .24 of 10.0.11.0/24 and 10.0.12.0/24 for pods.
    pub fn pods(self, addresses: &[&str]) -> Self {
        Self { pods: addresses.iter().map(ToString::to_string).collect(), ..self }
    }

    fn slice(&self) -> Value {
        let Value::String(name) = &self.object["metadata"]["name"] else {
            panic!("it has no name")
        };
        let port = |port: &Value| json!({ "name": port["name"], "port": port["targetPort"] });
        let endpoint = |address: &String| {
            let node = if address.starts_with("10.0.11.") { "node-a" } else { "node-b" };
            json!({ "addresses": [address], "conditions": { "ready": true }, "nodeName": node })
        };
        json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {
                "name": format!("{name}-1"),
                "namespace": self.object["metadata"]["namespace"],
                "labels": { "kubernetes.io/service-name": name },
            },
            "addressType": "IPv4",
            "ports": Value::from_iter(self.object["spec"]["ports"].as_array().unwrap().iter().map(port)),
            "endpoints": Value::from_iter(self.pods.iter().map(endpoint)),
        })
    }
}

fn node(zone: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": { "name": format!("node-{zone}") },
        "spec": { "providerID": format!("aws:///eu-west-1{zone}/i-0{zone}") },
        "status": { "conditions": [{ "type": "Ready", "status": "True" }] },
    })
}

pub fn manifests(services: &[&Service]) -> String {
    let objects = services.iter().flat_map(|service| [service.object.clone(), service.slice()]);
    objects.chain(["a", "b"].map(node)).map(|object| format!("---\n{object:#}\n")).collect()
}
