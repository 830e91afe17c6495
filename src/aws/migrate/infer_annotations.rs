//! The annotations with which a Service asks for exactly what a load balancer already is.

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

/// One annotation changes the defaults of others: the target type those of the health check,
/// whose protocol decides whether it has a path.
const ROUNDS: usize = 3;

pub struct InferredAnnotations {
    pub annotations: Annotations,
    /// What the Service asks for with them.
    pub spec: Spec,
    /// Annotations that hold for every port, where the ports differ.
    pub differing: BTreeSet<String>,
}

/// A port of the Service, and what serves it today.
pub struct PortMapping<'a> {
    pub port: &'a ListenerSpec,
    pub backend: &'a TargetGroupSpec,
    pub listener: &'a Listener,
    pub target_group: &'a Described<TargetGroup>,
}

/// Leaves out ports without a listener, and listeners with several target groups.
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

/// Fails with the blockers of a Service that cannot be read.
pub fn infer_annotations(
    service: &Service,
    details: &LoadBalancerDetails,
    objects: &Objects,
    config: &Config,
) -> Result<InferredAnnotations, Vec<Finding>> {
    let (mut service, mut annotations) = (service.clone(), Annotations::default());
    let mut round = 0;
    loop {
        let mut reading = spec::read(&service, objects, config);
        reading.findings.retain(Finding::blocks);
        let spec = reading.spec.ok_or(reading.findings)?;
        let Inference { more, differing } = Inference::of(&spec, details);
        if round == ROUNDS {
            return Ok(InferredAnnotations { annotations, spec, differing });
        }
        more.apply(&mut service.annotations);
        annotations.extend(&more);
        round += 1;
    }
}

/// A list as annotations write it.
pub fn listed(items: impl IntoIterator<Item = impl ToString>) -> Option<String> {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    (!items.is_empty()).then(|| items.join(","))
}

#[derive(Default)]
struct Inference {
    more: Annotations,
    differing: BTreeSet<String>,
}

impl Inference {
    fn of(spec: &Spec, details: &LoadBalancerDetails) -> Self {
        let (mut all, mappings) = (Self::default(), mappings(spec, details));
        let load_balancer = &details.load_balancer.resource;
        all.state(keys::SCHEME, [(spec.scheme.stated, load_balancer.scheme)]);
        all.state(
            keys::ADDRESS_TYPE,
            [(Some(spec.address_type.or_default()), load_balancer.address_type)],
        );
        all.state(
            keys::TARGET_TYPE,
            mappings.iter().map(|PortMapping { backend, target_group, .. }| {
                (
                    backend.target_type_stated.then_some(backend.target_source.target_type),
                    target_group.resource.shape.target_type,
                )
            }),
        );
        all.health(&mappings);
        all.proxy_protocol(&mappings);
        let secure = || {
            mappings
                .iter()
                .filter_map(|it| it.port.tls.as_ref().zip(it.listener.settings.tls.as_ref()))
        };
        all.state(
            keys::TLS_POLICY,
            secure().map(|(asked, is)| (Some(asked.policy.or_default()), is.policy.clone())),
        );
        all.state(
            keys::ALPN,
            secure().map(|(asked, is)| (asked.alpn.or(Some(Alpn::None)), is.alpn)),
        );
        let is_both =
            |it: &PortMapping<'_>| matches!(it.port.protocol, Protocol::TcpUdp | Protocol::TcpQuic);
        if mappings.iter().any(is_both) {
            all.more.put(&keys::TCP_UDP.to_string(), Some(true));
        }
        all
    }

    fn health(&mut self, mappings: &[PortMapping<'_>]) {
        let sides = || {
            mappings.iter().map(|it| {
                (&it.backend.health, &it.backend.default_health, &it.target_group.resource.health)
            })
        };
        macro_rules! state {
            ($($key:ident: $field:ident),+) => {$(
                let rows = sides().map(|(asked, default, is)| (asked.$field.or(Some(default.$field)), is.$field));
                self.state(keys::$key, rows);
            )+};
        }
        state!(HEALTH_PROTOCOL: protocol, HEALTH_PORT: port, HEALTH_INTERVAL: interval);
        state!(HEALTHY_THRESHOLD: healthy_threshold, UNHEALTHY_THRESHOLD: unhealthy_threshold);
        // lbctl's default timeout gives way to a short interval, and LBC's does not.
        let timeouts = sides().map(|(asked, default, is)| {
            (asked.timeout.or(asked.interval.is_none().then_some(default.timeout)), is.timeout)
        });
        self.state(keys::HEALTH_TIMEOUT, timeouts);
        let over_http = || {
            sides().filter(|(asked, default, _)| {
                asked.protocol.unwrap_or(default.protocol) != HealthProtocol::Tcp
            })
        };
        let paths = over_http().filter_map(|(asked, default, is)| {
            Some((asked.path.as_ref().or(default.path.as_ref()), is.path.as_ref()?))
        });
        self.state(keys::HEALTH_PATH, paths);
        let codes = over_http().filter_map(|(asked, default, is)| {
            Some((
                asked.success_codes.as_ref().or(default.success_codes.as_ref()),
                is.success_codes.as_ref()?,
            ))
        });
        self.state(keys::HEALTH_CODES, codes);
    }

    fn proxy_protocol(&mut self, mappings: &[PortMapping<'_>]) {
        let differs = |it: &PortMapping<'_>| {
            it.backend.attributes.get(PROXY_PROTOCOL)
                != it.target_group.attributes.get(PROXY_PROTOCOL)
        };
        if mappings.iter().any(differs) {
            let on = mappings.iter().filter(|it| it.target_group.is_on(PROXY_PROTOCOL));
            self.more.put(&keys::PROXY_PROTOCOL.to_string(), None::<&str>);
            self.more.put(&keys::PROXY_PORTS.to_string(), listed(on.map(|it| it.listener.port)));
        }
    }

    /// Each row has what the Service asks for on one port, and what is there.
    fn state<T: PartialEq + ToString>(
        &mut self,
        key: impl ToString,
        rows: impl IntoIterator<Item = (Option<T>, T)>,
    ) {
        let rows: Vec<_> = rows.into_iter().collect();
        let Some((_, value)) = rows.iter().find(|(asked, is)| asked.as_ref() != Some(is)) else {
            return;
        };
        if rows.iter().all(|(_, is)| is == value) {
            self.more.put(&key.to_string(), Some(value.to_string()));
        } else {
            self.differing.insert(key.to_string());
        }
    }
}
