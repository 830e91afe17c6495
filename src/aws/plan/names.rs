//! The names of what lbctl creates. They must never change: a run that was cut off finds its
//! resources by them.

use serde::Serialize;

use crate::{
    ledger::TargetGroupRole,
    model::{Owner, ServiceId, digest},
};

/// `k8s-NAMESPACE-SERVICE-HASH`, which fits ELB's 32 characters.
fn generated(service: &ServiceId, identity: &impl Serialize) -> String {
    let short = |part: &str| part.chars().filter(char::is_ascii_alphanumeric).take(8).collect();
    let (namespace, name): (String, String) = (short(&service.namespace), short(&service.name));
    format!("k8s-{namespace}-{name}-{:.10}", digest(identity))
}

pub fn load_balancer(cluster: &str, service: &ServiceId) -> String {
    generated(service, &(cluster, service))
}

/// For a name that another cluster has taken.
pub fn suffixed(name: &str, cluster: &str) -> String {
    format!("{}-{:.6}", format!("{name:.25}").trim_end_matches('-'), digest(&cluster))
}

/// What the in-tree provider calls a Service's load balancer.
pub fn in_tree(uid: &str) -> String {
    format!("a{:.31}", uid.replace('-', ""))
}

/// It holds all that a target group cannot change, so that old and new can stand side by side.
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

/// A Service's frontend group, or the cluster's backend group.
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
