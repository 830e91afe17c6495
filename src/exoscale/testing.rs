//! Builds manifests for the tests of the spec reader and the planner.

use super::spec::PREFIX;
use crate::k8s::{Objects, manifest};

pub const HTTP: &str = "ports: [{port: 80, nodePort: 30080}]";

/// Returns the manifest of a Service in `shop`. An annotation's key without a `/` gets Exoscale's
/// prefix.
pub fn service(name: &str, annotations: &[&str], spec: &str) -> String {
    let line = |text: &&str| {
        let prefix = if text.split(':').next().unwrap().contains('/') { "" } else { PREFIX };
        format!("    {prefix}{text}\n")
    };
    let annotations: String = annotations.iter().map(line).collect();
    format!(
        "apiVersion: v1\nkind: Service\nmetadata:\n  name: {name}\n  namespace: shop\n  \
         annotations:\n{annotations}spec: {{type: LoadBalancer, {spec}}}"
    )
}

/// Parses the Services, and adds a Node for each instance.
pub fn objects(services: &[String], instances: &[&str]) -> Objects {
    let node = |id: &&str| {
        format!(
            "{{apiVersion: v1, kind: Node, metadata: {{name: {id}}}, \
             status: {{nodeInfo: {{systemUUID: {id}}}}}}}"
        )
    };
    let documents: Vec<_> = services.iter().cloned().chain(instances.iter().map(node)).collect();
    manifest::parse(&documents.join("\n---\n")).unwrap()
}
