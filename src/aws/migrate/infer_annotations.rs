//! Infers the annotations with which a Service asks for exactly what a load balancer already has.

use std::collections::BTreeSet;

use crate::{
    aws::{
        model::{
            Alpn, Described, HealthProtocol, Listener, ListenerSpec, LoadBalancerDetails,
            PROXY_PROTOCOL, Protocol, Spec, TargetGroup, TargetGroupSpec,
        },
        spec,
        spec::keys,
    },
    config::Config,
    k8s::{Objects, migration::Annotations, objects::Service},
    model::Finding,
};

/// Inference runs this many times, because one annotation can change the defaults of others. The
/// target type sets the defaults of the health check. The health check's protocol decides whether
/// it has a path.
const ROUNDS: usize = 3;

/// The annotation changes that make a Service match a load balancer.
pub struct InferredAnnotations {
    pub annotations: Annotations,
    /// This is the Service's spec once it has those annotations.
    pub spec: Spec,
    /// These annotations apply to all ports at once, but the ports would need different values.
    pub differing: BTreeSet<String>,
}

/// A port of the Service, with the listener and target group that serve it now.
pub struct PortMapping<'a> {
    pub port: &'a ListenerSpec,
    pub backend: &'a TargetGroupSpec,
    pub listener: &'a Listener,
    pub target_group: &'a Described<TargetGroup>,
}

/// Pairs each port of the spec with its listener and target group. Ports without a listener are
/// left out, and so are listeners with several target groups.
pub fn mappings<'a>(spec: &'a Spec, details: &'a LoadBalancerDetails) -> Vec<PortMapping<'a>> {
    let mapping = |(number, port): (&u16, &'a ListenerSpec)| {
        let listener = &details.listeners.get(number)?.resource;
        Some(PortMapping {
            port,
            backend: port.backends().next()?,
            listener,
            target_group: details.target_group_behind(listener)?,
        })
    };
    spec.ports.iter().filter_map(mapping).collect()
}

/// Infers the annotations that make the Service match the load balancer. Fails with the blockers if
/// the Service cannot be read.
pub fn infer_annotations(
    service: &Service,
    details: &LoadBalancerDetails,
    objects: &Objects,
    config: &Config,
) -> Result<InferredAnnotations, Vec<Finding>> {
    let (mut service, mut annotations) = (service.clone(), Annotations::default());
    let mut round = 0;
    loop {
        let mut parsed = spec::read(&service, objects, config);
        parsed.findings.retain(Finding::blocks);
        let spec = parsed.spec.ok_or(parsed.findings)?;
        let Inference { additions, differing } = Inference::of(&spec, details);
        if round == ROUNDS {
            return Ok(InferredAnnotations { annotations, spec, differing });
        }
        additions.apply(&mut service.annotations);
        annotations.extend(&additions);
        round += 1;
    }
}

/// Joins items with commas, as an annotation lists them. Returns `None` if there are no items.
pub fn comma_separated(items: impl IntoIterator<Item = impl ToString>) -> Option<String> {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    (!items.is_empty()).then(|| items.join(","))
}

#[derive(Default)]
struct Inference {
    additions: Annotations,
    differing: BTreeSet<String>,
}

impl Inference {
    fn of(spec: &Spec, details: &LoadBalancerDetails) -> Self {
        let (mut inference, mappings) = (Self::default(), mappings(spec, details));
        let load_balancer = &details.load_balancer.resource;
        inference.infer(keys::SCHEME, [(spec.scheme.stated, load_balancer.scheme)]);
        inference.infer(
            keys::ADDRESS_TYPE,
            [(Some(spec.address_type.or_default()), load_balancer.address_type)],
        );
        inference.infer(
            keys::TARGET_TYPE,
            mappings.iter().map(|PortMapping { backend, target_group, .. }| {
                (
                    backend.target_type_stated.then_some(backend.target_source.target_type),
                    target_group.resource.shape.target_type,
                )
            }),
        );
        inference.health(&mappings);
        inference.proxy_protocol(&mappings);
        let tls_settings = || {
            mappings.iter().filter_map(|mapping| {
                mapping.port.tls.as_ref().zip(mapping.listener.settings.tls.as_ref())
            })
        };
        inference.infer(
            keys::TLS_POLICY,
            tls_settings().map(|(desired, observed)| {
                (Some(desired.policy.or_default()), observed.policy.clone())
            }),
        );
        inference.infer(
            keys::ALPN,
            tls_settings()
                .map(|(desired, observed)| (desired.alpn.or(Some(Alpn::None)), observed.alpn)),
        );
        let is_tcp_and_udp = |mapping: &PortMapping<'_>| {
            matches!(mapping.port.protocol, Protocol::TcpUdp | Protocol::TcpQuic)
        };
        if mappings.iter().any(is_tcp_and_udp) {
            inference.additions.put(&keys::TCP_UDP.to_string(), Some(true));
        }
        inference
    }

    fn health(&mut self, mappings: &[PortMapping<'_>]) {
        let health_checks = || {
            mappings.iter().map(|mapping| {
                (
                    &mapping.backend.health,
                    &mapping.backend.default_health,
                    &mapping.target_group.resource.health,
                )
            })
        };
        macro_rules! infer {
            ($($key:ident: $field:ident),+) => {$(
                let rows = health_checks().map(|(desired, default, observed)| (desired.$field.or(Some(default.$field)), observed.$field));
                self.infer(keys::$key, rows);
            )+};
        }
        infer!(HEALTH_PROTOCOL: protocol, HEALTH_PORT: port, HEALTH_INTERVAL: interval);
        infer!(HEALTHY_THRESHOLD: healthy_threshold, UNHEALTHY_THRESHOLD: unhealthy_threshold);
        // lbctl shortens its default timeout to fit a short interval, and LBC does not.
        let timeouts = health_checks().map(|(desired, default, observed)| {
            (
                desired.timeout.or(desired.interval.is_none().then_some(default.timeout)),
                observed.timeout,
            )
        });
        self.infer(keys::HEALTH_TIMEOUT, timeouts);
        let over_http = || {
            health_checks().filter(|(desired, default, _)| {
                desired.protocol.unwrap_or(default.protocol) != HealthProtocol::Tcp
            })
        };
        let paths = over_http().filter_map(|(desired, default, observed)| {
            Some((desired.path.as_ref().or(default.path.as_ref()), observed.path.as_ref()?))
        });
        self.infer(keys::HEALTH_PATH, paths);
        let codes = over_http().filter_map(|(desired, default, observed)| {
            Some((
                desired.success_codes.as_ref().or(default.success_codes.as_ref()),
                observed.success_codes.as_ref()?,
            ))
        });
        self.infer(keys::HEALTH_CODES, codes);
    }

    fn proxy_protocol(&mut self, mappings: &[PortMapping<'_>]) {
        let differs = |mapping: &PortMapping<'_>| {
            mapping.backend.attributes.get(PROXY_PROTOCOL)
                != mapping.target_group.attributes.get(PROXY_PROTOCOL)
        };
        if mappings.iter().any(differs) {
            let on = mappings.iter().filter(|mapping| mapping.target_group.is_on(PROXY_PROTOCOL));
            self.additions.put(&keys::PROXY_PROTOCOL.to_string(), None::<&str>);
            self.additions.put(
                &keys::PROXY_PORTS.to_string(),
                comma_separated(on.map(|mapping| mapping.listener.port)),
            );
        }
    }

    /// Sets the annotation to the observed value if the Service asks for another. Each row holds
    /// the desired and the observed value for one port. If the observed values disagree, the key is
    /// added to `differing` instead.
    fn infer<T: PartialEq + ToString>(
        &mut self,
        key: impl ToString,
        rows: impl IntoIterator<Item = (Option<T>, T)>,
    ) {
        let rows: Vec<_> = rows.into_iter().collect();
        let Some((_, value)) =
            rows.iter().find(|(desired, observed)| desired.as_ref() != Some(observed))
        else {
            return;
        };
        if rows.iter().all(|(_, observed)| observed == value) {
            self.additions.put(&key.to_string(), Some(value.to_string()));
        } else {
            self.differing.insert(key.to_string());
        }
    }
}
