//! Writes the address of a load balancer into its Service's status.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{self as core, LoadBalancerIngress, PortStatus};
use kube::{Api, api::Patch};
use serde_json::json;

use super::{Cluster, ClusterError, patch_params, timed};
use crate::k8s::objects::Service;

/// Returns the entry of `status.loadBalancer.ingress` for a DNS name or an IP address. `fixed_ip` is
/// published beside a DNS name.
pub fn ingress(service: &Service, address: &str, fixed_ip: Option<String>) -> LoadBalancerIngress {
    let ports = service.ports.iter().map(|port| PortStatus {
        port: port.port.into(),
        protocol: port.transport.to_string(),
        error: None,
    });
    let ports = Some(ports.collect());
    if address.parse::<IpAddr>().is_ok() {
        let (ip, ip_mode) = (Some(address.into()), Some("VIP".into()));
        return LoadBalancerIngress { hostname: None, ip, ip_mode, ports };
    }
    // In any other mode, kube-proxy would answer for the address itself. Traffic would then skip
    // TLS and proxy protocol.
    let ip_mode = fixed_ip.as_ref().map(|_| "Proxy".into());
    LoadBalancerIngress { hostname: Some(address.to_lowercase()), ip: fixed_ip, ip_mode, ports }
}

impl Cluster {
    /// Publishes the address, or removes the published one. It is not an error if the Service is gone.
    pub async fn publish_address(
        &self,
        service: &Service,
        address: Option<&str>,
    ) -> Result<(), ClusterError> {
        let entries = address.map(|address| [ingress(service, address, None)]);
        let patch = Patch::Merge(
            json!({"metadata": {"uid": service.uid}, "status": {"loadBalancer": {"ingress": entries}}}),
        );
        let api = Api::<core::Service>::namespaced(self.client(), &service.id.namespace);
        let action = format!("write the status of Service {}", service.id);
        match timed(action, api.patch_status(&service.id.name, &patch_params(), &patch)).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }
}
