//! Defines the result of `lbctl status` for one Service. Its JSON form is part of the interface.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use strum::Display;

use super::{Cause, Effect, StatusInputs};
use crate::{
    aws::model::{
        Health, HealthCheck, LoadBalancer, LoadBalancerState, Protocol, Scheme, SecurityGroupId,
        Target,
    },
    cloud::CloudError,
    k8s::{objects::Service, workloads::Workloads},
    model::{Resource, ServiceId},
};

/// Whether traffic gets through. The worst comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Display)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Down,
    /// The listeners or the targets could not be read, or the Service is not on a Network Load Balancer.
    Unknown,
    Degraded,
    Serving,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Diagnosis {
    pub service: ServiceId,
    pub status: Verdict,
    pub controller: Option<String>,
    /// The Service has one of lbctl's classes, but lbctl does not manage it.
    #[serde(skip)]
    pub awaits_lbctl: bool,
    pub load_balancer: Option<LoadBalancerStatus>,
    pub ports: Vec<PortStatus>,
    /// These are sorted by their effect, with the worst first.
    pub findings: Vec<Fault>,
    pub rollout: Vec<RolloutCheck>,
    pub not_checked: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct LoadBalancerStatus {
    #[serde(flatten)]
    pub resource: Resource,
    pub dns_name: String,
    pub scheme: Scheme,
    pub state: LoadBalancerState,
    pub zones: Vec<String>,
    pub security_groups: BTreeSet<SecurityGroupId>,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct PortStatus {
    pub port: u16,
    pub status: Verdict,
    /// This is absent if the port has no listener.
    pub protocol: Option<Protocol>,
    /// The load balancer's security groups admit these clients.
    pub clients: Vec<String>,
    pub target_groups: Vec<TargetGroupStatus>,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct TargetGroupStatus {
    #[serde(flatten)]
    pub resource: Resource,
    /// Its targets come from this Service. This is absent for someone else's target group.
    pub service: Option<ServiceId>,
    pub weight: u16,
    /// Its tag asks for this percentage of the listener's new connections.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traffic_percent: Option<u16>,
    /// lbctl registers this Service's targets in it. The Service may be in another cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fed_by: Option<String>,
    pub cross_zone: bool,
    pub preserves_client_ip: bool,
    pub proxy_protocol: bool,
    pub health_check: HealthCheck,
    pub targets: Vec<TargetStatus>,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct TargetStatus {
    pub target: Target,
    pub health: Health,
    pub reason: Option<String>,
    pub zone: Option<String>,
    pub pod: Option<String>,
    pub node: Option<String>,
    /// This is false for a target that is not meant to be healthy, such as a node without a pod.
    pub expected: bool,
}

/// A cause that was found or is suspected, with its fix.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Fault {
    pub cause: Cause,
    pub effect: Effect,
    pub ports: BTreeSet<u16>,
    pub resource: Resource,
    pub message: String,
    pub fix: String,
    /// These commands make the fix. There are none if it needs a decision.
    pub commands: Vec<String>,
}

/// One condition for a rollout that loses no connection.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct RolloutCheck {
    pub check: &'static str,
    pub safe: bool,
    pub message: String,
}

impl LoadBalancerStatus {
    pub(super) fn new(resource: Resource, load_balancer: &LoadBalancer) -> Self {
        let LoadBalancer { dns_name, scheme, state, zones, security_groups, .. } =
            load_balancer.clone();
        Self {
            resource,
            dns_name,
            scheme,
            state,
            zones: zones.into_keys().collect(),
            security_groups,
        }
    }
}

impl Fault {
    pub(super) fn new(
        cause: Cause,
        effect: Effect,
        resource: Resource,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            cause,
            effect,
            ports: BTreeSet::new(),
            resource,
            message: message.into(),
            fix: fix.into(),
            commands: Vec::new(),
        }
    }

    pub(super) fn with_commands(self, commands: impl IntoIterator<Item = String>) -> Self {
        Self { commands: commands.into_iter().collect(), ..self }
    }
}

impl PortStatus {
    pub fn target_groups_of(
        &self,
        service: &ServiceId,
    ) -> impl Iterator<Item = &TargetGroupStatus> {
        self.target_groups
            .iter()
            .filter(move |target_group| target_group.service.as_ref() == Some(service))
    }

    /// Returns the percentage of the port's new connections that a weight gets.
    pub fn share(&self, weight: u16) -> f64 {
        let total: u32 =
            self.target_groups.iter().map(|target_group| u32::from(target_group.weight)).sum();
        100.0 * f64::from(weight) / f64::from(total.max(1))
    }

    /// Returns the percentage of the port's new connections that a Service has by `lbctl.io/traffic-percent`.
    pub fn share_of(&self, service: &ServiceId) -> f64 {
        let joined = self.target_groups_of(service).filter(|own| own.traffic_percent.is_some());
        self.share(joined.map(|own| own.weight).sum())
    }
}

impl Diagnosis {
    pub(super) fn new(inputs: StatusInputs<'_>, service: &Service) -> Self {
        Self {
            service: service.id.clone(),
            status: Verdict::Unknown,
            controller: inputs.controller_of(service),
            awaits_lbctl: inputs.awaits_lbctl(service),
            load_balancer: None,
            ports: Vec::new(),
            findings: Vec::new(),
            rollout: Vec::new(),
            not_checked: Vec::new(),
        }
    }

    /// Adds a port. A finding that an earlier port has too is listed once.
    pub(super) fn add_port(
        &mut self,
        mut port: PortStatus,
        findings: impl IntoIterator<Item = Fault>,
    ) {
        for finding in findings {
            port.status = port.status.min(match finding.effect {
                Effect::Stops => Verdict::Down,
                Effect::Degrades => Verdict::Degraded,
                Effect::Warning | Effect::Suspicion => Verdict::Serving,
            });
            match self
                .findings
                .iter_mut()
                .find(|known| Fault { ports: BTreeSet::new(), ..(*known).clone() } == finding)
            {
                Some(known) => known.ports.extend([port.port]),
                None => self.findings.push(Fault { ports: [port.port].into(), ..finding }),
            }
        }
        self.ports.push(port);
    }

    pub(super) fn conclude(&mut self) {
        self.findings.sort_by_key(|finding| (finding.effect, finding.cause));
        self.status = self.ports.iter().map(|port| port.status).min().unwrap_or(Verdict::Unknown);
    }

    /// Returns whether nothing but failed health checks speaks against the traffic.
    pub fn only_fails_health_checks(&self) -> bool {
        self.findings
            .iter()
            .filter(|finding| finding.effect == Effect::Stops)
            .all(|finding| finding.cause == Cause::UnhealthyTargets)
    }

    pub fn faults(&self) -> impl Iterator<Item = &Fault> {
        self.findings.iter().filter(|finding| finding.effect.is_fault())
    }

    /// Returns the targets of the Service's own target groups. Each target group counts once.
    pub fn targets(&self) -> impl Iterator<Item = &TargetStatus> {
        let own = self
            .ports
            .iter()
            .flat_map(|port| &port.target_groups)
            .filter(|group| group.service.is_some());
        BTreeMap::from_iter(own.map(|group| (&group.resource.id, group)))
            .into_values()
            .flat_map(|group| &group.targets)
    }

    /// Returns whether some listener gives one of the Service's own target groups a weight.
    pub fn has_share_of_traffic(&self) -> bool {
        let mut target_groups = self.ports.iter().flat_map(|port| &port.target_groups);
        target_groups.any(|target_group| target_group.service.is_some() && target_group.weight > 0)
    }

    /// Returns how many targets are healthy, and how many should be.
    pub fn healthy_targets(&self) -> (usize, usize) {
        let expected = || self.targets().filter(|target| target.expected);
        (expected().filter(|target| target.health == Health::Healthy).count(), expected().count())
    }
}

/// Says what could not be checked, because a read was denied.
pub(super) fn not_checked(denials: &[CloudError], workloads: &Workloads) -> Vec<String> {
    let actions = BTreeSet::from_iter(denials.iter().map(|denial| denial.action.as_str()));
    let in_aws = actions.into_iter().map(|action| {
        let what = match action.rsplit(':').next().unwrap_or_default() {
            "DescribeNetworkAcls" => "Network ACLs",
            "DescribeRouteTables" => "Routes to the internet",
            "DescribeSecurityGroups" => "Security groups",
            "DescribeNetworkInterfaces" => "The targets' security groups",
            "DescribeSubnets" => "Zones, routes, network ACLs and the targets' security groups",
            "GetManagedPrefixListEntries" => "The addresses in prefix lists",
            "DescribeVpcEndpointServiceConfigurations" => "PrivateLink endpoint services",
            "DescribeTags" | "GetResources" => "Tags, which say what created each resource,",
            "DescribeListeners" => "Listeners",
            "DescribeRules" => "Listener rules",
            "DescribeListenerCertificates" => "Certificates",
            "DescribeTargetGroups" | "DescribeTargetHealth" => "Targets",
            _ => "Attributes, such as cross-zone load balancing and client IP preservation,",
        };
        format!("{what} were not checked, because {action} was denied.")
    });
    in_aws
        .chain(workloads.forbidden.iter().map(|kind| {
            format!("{kind} were not checked, because the cluster forbids listing them.")
        }))
        .collect()
}
