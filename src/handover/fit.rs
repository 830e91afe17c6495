//! The annotations with which a Service asks for exactly what a load balancer already is.

use std::collections::BTreeSet;

use crate::{
    config::Config,
    model::{
        Finding, Objects,
        aws::{
            Alpn, Backend, Described, HealthProtocol, Intent, Listener, PROXY_PROTOCOL, Port,
            Protocol, Site, TargetGroup,
        },
        handover::Annotations,
        objects::Service,
    },
    service::{self, keys},
};

/// One annotation changes the defaults of others: the target type those of the health check,
/// whose protocol decides whether it has a path.
const ROUNDS: usize = 3;

pub struct Fit {
    pub annotations: Annotations,
    /// What the Service asks for with them.
    pub intent: Intent,
    /// Annotations that hold for every port, where the ports differ.
    pub misfits: BTreeSet<String>,
}

/// A port of the Service, and what serves it today.
pub struct Lane<'a> {
    pub port: &'a Port,
    pub backend: &'a Backend,
    pub listener: &'a Listener,
    pub group: &'a Described<TargetGroup>,
}

/// Leaves out ports without a listener, and listeners with several target groups.
pub fn lanes<'a>(intent: &'a Intent, site: &'a Site) -> Vec<Lane<'a>> {
    let lane = |(number, port): (&u16, &'a Port)| {
        let listener = &site.listeners.get(number)?.it;
        Some(Lane {
            port,
            backend: port.backends().next()?,
            listener,
            group: site.group_behind(listener)?,
        })
    };
    intent.ports.iter().filter_map(lane).collect()
}

/// Fails with the blockers of a Service that cannot be read.
pub fn fit(
    service: &Service,
    site: &Site,
    objects: &Objects,
    config: &Config,
) -> Result<Fit, Vec<Finding>> {
    let (mut service, mut annotations) = (service.clone(), Annotations::default());
    let mut round = 0;
    loop {
        let mut reading = service::read(&service, objects, config);
        reading.findings.retain(Finding::blocks);
        let intent = reading.intent.ok_or(reading.findings)?;
        let Restating { more, misfits } = Restating::of(&intent, site);
        if round == ROUNDS {
            return Ok(Fit { annotations, intent, misfits });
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
struct Restating {
    more: Annotations,
    misfits: BTreeSet<String>,
}

impl Restating {
    fn of(intent: &Intent, site: &Site) -> Self {
        let (mut all, lanes) = (Self::default(), lanes(intent, site));
        let balancer = &site.balancer.it;
        all.state(keys::SCHEME, [(intent.scheme.stated, balancer.scheme)]);
        all.state(
            keys::ADDRESS_TYPE,
            [(Some(intent.address_type.or_default()), balancer.address_type)],
        );
        all.state(
            keys::TARGET_TYPE,
            lanes.iter().map(|Lane { backend, group, .. }| {
                (
                    backend.target_type_stated.then_some(backend.feed.target_type),
                    group.it.shape.target_type,
                )
            }),
        );
        all.health(&lanes);
        all.proxy_protocol(&lanes);
        let secure = || {
            lanes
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
            |it: &Lane<'_>| matches!(it.port.protocol, Protocol::TcpUdp | Protocol::TcpQuic);
        if lanes.iter().any(is_both) {
            all.more.put(&keys::TCP_UDP.to_string(), Some(true));
        }
        all
    }

    fn health(&mut self, lanes: &[Lane<'_>]) {
        let sides = || {
            lanes
                .iter()
                .map(|it| (&it.backend.health, &it.backend.default_health, &it.group.it.health))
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

    fn proxy_protocol(&mut self, lanes: &[Lane<'_>]) {
        let differs = |it: &Lane<'_>| {
            it.backend.attributes.get(PROXY_PROTOCOL) != it.group.attributes.get(PROXY_PROTOCOL)
        };
        if lanes.iter().any(differs) {
            let on = lanes.iter().filter(|it| it.group.is_on(PROXY_PROTOCOL));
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
            self.misfits.insert(key.to_string());
        }
    }
}
