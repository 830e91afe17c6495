//! Reads the health check that a Service asks for.

use super::Reader;
use crate::{
    aws::{
        model::{Dialect, HealthCheck, HealthCheckSpec, HealthPort, HealthProtocol, TargetType},
        spec::annotations::{Form, Key, keys},
    },
    k8s::objects::{Service, ServiceType},
};

const KUBE_PROXY_PORT: u16 = 10256;
const KUBE_PROXY_PATH: &str = "/healthz";

/// A target group's health check, as the Service states it and as it is by default.
pub(super) struct Health {
    pub stated: HealthCheckSpec,
    pub default: HealthCheck,
    /// This is true if the check goes to a nodePort that is not allocated yet.
    pub awaits_node_port: bool,
}

impl Reader<'_> {
    pub(super) fn health(&mut self, service: &Service, target_type: TargetType) -> Health {
        let local = service.local_traffic
            && service.kind == ServiceType::LoadBalancer
            && target_type == TargetType::Instance;
        let shared = self.has_shared_probe(local);
        let port = match self.unless_shared(&keys::HEALTH_PORT, shared) {
            Some(text) => Some(self.health_port(&text, service, target_type)),
            None => local.then_some(service.health_check_node_port.map(HealthPort::Fixed)),
        };
        let protocol = self.unless_shared(&keys::HEALTH_PROTOCOL, shared);
        let protocol = protocol.or(local.then_some(HealthProtocol::Http));
        let http = protocol.map_or(shared, |protocol| protocol != HealthProtocol::Tcp);
        let advanced = self.config.lbc.advanced_health_checks;
        let path = if http {
            self.unless_shared(&keys::HEALTH_PATH, shared)
        } else {
            self.peek(&keys::HEALTH_PATH)
        };
        let mut stated = HealthCheckSpec {
            protocol,
            port: port.flatten(),
            path,
            success_codes: self.get_or_peek(&keys::HEALTH_CODES, http && advanced),
            interval: self.get(&keys::HEALTH_INTERVAL),
            timeout: self.get_or_peek(&keys::HEALTH_TIMEOUT, advanced),
            healthy_threshold: self.get(&keys::HEALTHY_THRESHOLD),
            unhealthy_threshold: self.get(&keys::UNHEALTHY_THRESHOLD),
        };
        if !advanced {
            (stated.timeout, stated.success_codes) = (None, None);
        }
        let mut default = self.default_health(local, stated.protocol);
        if !http {
            self.drop_http(&mut stated);
        } else if local {
            stated.path.get_or_insert_with(|| KUBE_PROXY_PATH.to_owned());
        }
        self.fit_timeout(&stated, &mut default);
        Health { stated, default, awaits_node_port: port == Some(None) }
    }

    fn has_shared_probe(&self, local: bool) -> bool {
        self.dialect == Dialect::InTree && !local && self.config.in_tree.shared_health_probe
    }

    /// Returns the value of an annotation that the in-tree provider's shared probe overrides.
    fn unless_shared<F: Form>(&mut self, key: &Key<F>, shared: bool) -> Option<F::Value> {
        if !shared {
            return self.get(key);
        }
        if self.peek(key).is_some() {
            let why = "in-tree.shared-health-probe is on in lbctl.toml";
            self.ignore(key, why, "change that, or remove the annotation");
        }
        None
    }

    fn default_health(&self, local: bool, stated: Option<HealthProtocol>) -> HealthCheck {
        let in_tree = self.dialect == Dialect::InTree;
        let shared = self.has_shared_probe(local);
        let protocol = if local || shared { HealthProtocol::Http } else { HealthProtocol::Tcp };
        // The in-tree provider sends no timeout, and AWS's own is shorter for HTTP.
        let has_short_timeout =
            if in_tree { stated.unwrap_or(protocol) == HealthProtocol::Http } else { local };
        let threshold = if local { 2 } else { 3 };
        HealthCheck {
            protocol,
            port: if shared { HealthPort::Fixed(KUBE_PROXY_PORT) } else { HealthPort::Traffic },
            path: Some(if local || shared { KUBE_PROXY_PATH } else { "/" }.to_owned()),
            success_codes: Some("200-399".to_owned()),
            interval: if in_tree && !local { 30 } else { 10 },
            timeout: if has_short_timeout { 6 } else { 10 },
            healthy_threshold: threshold,
            unhealthy_threshold: threshold,
        }
    }

    /// Resolves the health check's port. It returns `None` for a nodePort that is not allocated
    /// yet, and for a value that it refuses.
    fn health_port(
        &mut self,
        text: &str,
        service: &Service,
        targets: TargetType,
    ) -> Option<HealthPort> {
        if let Ok(port) = text.parse() {
            return Some(port);
        }
        let what = match service.ports.iter().find(|port| port.name == text) {
            Some(port) if targets != TargetType::Ip => {
                return port.node_port.map(HealthPort::Fixed);
            }
            Some(port) if port.target_port.is_some() => {
                return port.target_port.map(HealthPort::Fixed);
            }
            Some(_) => format!("names {text:?}, whose targetPort is a name too"),
            None => {
                format!("is {text:?}, which is neither a port number nor a port of {}", service.id)
            }
        };
        self.refuse(keys::HEALTH_PORT, what, "write traffic-port, or a number from 1 to 65535");
        None
    }

    fn drop_http(&mut self, stated: &mut HealthCheckSpec) {
        let (why, remedy) =
            ("the check is TCP", "set aws-load-balancer-healthcheck-protocol: HTTP");
        if stated.path.take().is_some() {
            self.ignore(keys::HEALTH_PATH, why, remedy);
        }
        if stated.success_codes.take().is_some() {
            self.ignore(keys::HEALTH_CODES, why, remedy);
        }
    }

    /// Adjusts the default timeout or interval to the stated one, since AWS refuses a timeout above
    /// the interval.
    fn fit_timeout(&mut self, stated: &HealthCheckSpec, default: &mut HealthCheck) {
        match (stated.timeout, stated.interval) {
            (Some(timeout), Some(interval)) if timeout > interval => {
                let what = format!("is {timeout}, above the interval of {interval}");
                self.refuse(keys::HEALTH_TIMEOUT, what, "lower it, or raise the interval");
            }
            (Some(timeout), None) => default.interval = default.interval.max(timeout),
            (None, Some(interval)) => default.timeout = default.timeout.min(interval),
            _ => {}
        }
    }
}
