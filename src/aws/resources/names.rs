//! Generates the names of what lbctl creates. They must never change: a run that was cut off finds its
//! resources by them.

use serde::Serialize;

use crate::{
    ledger::TargetGroupRole,
    model::{Owner, ServiceId, digest},
};

/// Returns `k8s-NAMESPACE-SERVICE-HASH`, which fits ELB's 32 characters.
fn generated(service: &ServiceId, identity: &impl Serialize) -> String {
    let short = |part: &str| part.chars().filter(char::is_ascii_alphanumeric).take(8).collect();
    let (namespace, name): (String, String) = (short(&service.namespace), short(&service.name));
    format!("k8s-{namespace}-{name}-{:.10}", digest(identity))
}

pub fn load_balancer(cluster: &str, service: &ServiceId) -> String {
    generated(service, &(cluster, service))
}

/// Returns the name to use where another cluster has taken the one that the Service asks for.
pub fn suffixed(name: &str, cluster: &str) -> String {
    format!("{}-{:.6}", format!("{name:.25}").trim_end_matches('-'), digest(&cluster))
}

/// Returns what the in-tree provider calls a Service's load balancer.
pub fn in_tree(uid: &str) -> String {
    format!("a{:.31}", uid.replace('-', ""))
}

/// The name depends on all that a target group cannot change, so an old and a new one can coexist.
pub fn target_group(
    cluster: &str,
    owner: &Owner,
    load_balancer: &str,
    role: &TargetGroupRole,
) -> String {
    let TargetGroupRole { listener, protocol, target_source } = role;
    let source = (
        &target_source.service,
        target_source.port,
        target_source.target_type,
        target_source.family,
    );
    generated(&target_source.service, &(cluster, owner, load_balancer, listener, protocol, source))
}

/// Returns the name of a Service's frontend security group, or of the cluster's backend one.
pub fn security_group(cluster: &str, owner: &Owner) -> String {
    match owner {
        Owner::Service(service) => load_balancer(cluster, service),
        Owner::Cluster => format!("lbctl-backend-{:.10}", digest(&cluster)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_fit_and_tell_clusters_apart() {
        let service = ServiceId::new("a-very-long-namespace", "an-even-longer-service");
        let (blue, green) = (load_balancer("blue", &service), load_balancer("green", &service));
        assert!(blue.starts_with("k8s-averylon-anevenlo-") && blue.len() == 32, "{blue}");
        assert_ne!(blue, green);
        let long = suffixed("abcdefghijklmnopqrstuvwx-yz01234", "blue");
        assert!(long.len() <= 32 && !long.contains("--"), "{long}");
    }
}
