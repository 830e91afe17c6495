//! A target group's health check.

use crate::{
    aws::{
        model::{
            HealthCheck, HealthCheckSpec, HealthPort, HealthProtocol, TargetGroup, TargetGroupSpec,
            Write,
        },
        plan::{Held, Planner, written_fields},
    },
    engine::{
        StepId, Verb, merge,
        merge::{Decision, Sides},
    },
    model::{Change, FieldKind},
};

/// A health check once some decisions have been written.
pub struct Outcome {
    pub health: HealthCheck,
    decisions: Vec<Decision<&'static str>>,
    /// Every field that differs from before. One decision can change others, as the protocol does the path.
    changes: Vec<Change>,
}

/// What AWS accepts: no path or codes for TCP, and a timeout within the interval.
fn valid(mut health: HealthCheck) -> HealthCheck {
    if health.protocol == HealthProtocol::Tcp {
        (health.path, health.success_codes) = (None, None);
    }
    health.timeout = health.timeout.min(health.interval);
    health
}

/// Of a new target group.
pub fn first(backend: &TargetGroupSpec) -> HealthCheck {
    let (wish, default) = (backend.health.clone(), backend.default_health.clone());
    valid(HealthCheck {
        protocol: wish.protocol.unwrap_or(default.protocol),
        port: wish.port.unwrap_or(default.port),
        path: wish.path.or(default.path),
        success_codes: wish.success_codes.or(default.success_codes),
        interval: wish.interval.unwrap_or(default.interval),
        timeout: wish.timeout.unwrap_or(default.timeout),
        healthy_threshold: wish.healthy_threshold.unwrap_or(default.healthy_threshold),
        unhealthy_threshold: wish.unhealthy_threshold.unwrap_or(default.unhealthy_threshold),
    })
}

pub fn describe(health: &HealthCheck) -> String {
    let HealthCheck { protocol, port, path, interval, .. } = health;
    format!(
        "{protocol} on {port}{} every {interval} s",
        path.as_ref().map_or(String::new(), |it| format!(" {it}"))
    )
}

impl Planner<'_> {
    pub(super) fn merge_health_of(
        &mut self,
        held: &Held,
        target_group: &TargetGroup,
        backend: &TargetGroupSpec,
    ) -> Outcome {
        let mut wish = backend.health.clone();
        // What the traffic policy implies for nodes would fail on the pods of an adopted group.
        let service = self.request.objects.services.get(&backend.target_source.service);
        let node_port = service.and_then(|it| it.health_check_node_port).map(HealthPort::Fixed);
        if target_group.shape.target_type != backend.target_source.target_type
            && wish.port.is_some()
            && wish.port == node_port
        {
            (wish.protocol, wish.port, wish.path) = (None, None, None);
        }
        self.merge_health(held, &target_group.health, &wish, &backend.default_health)
    }

    /// Takes back what lbctl set on someone else's group.
    pub(in crate::aws::plan) fn restore_health(
        &mut self,
        held: &Held,
        target_group: &TargetGroup,
        after: &[StepId],
    ) {
        let outcome = self.merge_health(
            held,
            &target_group.health,
            &HealthCheckSpec::default(),
            &target_group.health,
        );
        self.write_health(held, &outcome, after);
    }

    fn merge_health(
        &mut self,
        held: &Held,
        now: &HealthCheck,
        wish: &HealthCheckSpec,
        default: &HealthCheck,
    ) -> Outcome {
        let mut decisions = Vec::new();
        let mut decide = |name: &'static str, sides: Sides| {
            let merged =
                self.merge(held, |merge| merge.fields(FieldKind::HealthCheck, [(name, sides)]));
            let writes = self.draft.settle_after(held.ready, &held.resource, &held.key, merged);
            let value = writes.first().and_then(|write| write.change.desired.clone());
            decisions.extend(writes);
            value
        };
        macro_rules! field {
            ($name:literal, $field:ident, $wish:expr) => {
                decide($name, Sides::new($wish, now.$field).or_back_to(default.$field))
                    .and_then(|value| value.parse().ok())
                    .unwrap_or(now.$field)
            };
        }
        let mut health = HealthCheck {
            protocol: field!("protocol", protocol, wish.protocol),
            port: field!("port", port, wish.port),
            interval: field!("interval", interval, wish.interval),
            healthy_threshold: field!(
                "healthy-threshold",
                healthy_threshold,
                wish.healthy_threshold
            ),
            unhealthy_threshold: field!(
                "unhealthy-threshold",
                unhealthy_threshold,
                wish.unhealthy_threshold
            ),
            ..now.clone()
        };
        health.timeout = field!("timeout", timeout, wish.timeout.map(|it| it.min(health.interval)));
        let is_http = health.protocol != HealthProtocol::Tcp;
        let mut text =
            |name, wish: &Option<String>, now: &Option<String>, default: &Option<String>| {
                let (desired, observed) =
                    (wish.clone().filter(|_| is_http), now.clone().filter(|_| is_http));
                decide(name, Sides { desired, observed, default: default.clone() })
                    .or(now.clone())
                    .or(default.clone())
            };
        health.path = text("path", &wish.path, &now.path, &default.path);
        health.success_codes =
            text("success-codes", &wish.success_codes, &now.success_codes, &default.success_codes);
        let health = valid(health);
        let changes = written_fields::changes(
            &written_fields::of_health_check(now),
            written_fields::of_health_check(&health),
        );
        Outcome { health, decisions, changes }
    }

    pub(super) fn write_health(
        &mut self,
        held: &Held,
        outcome: &Outcome,
        after: &[StepId],
    ) -> Option<StepId> {
        let Outcome { health, decisions, changes } = outcome;
        (!decisions.is_empty()).then(|| {
            let step = self.draft.step(Verb::Update, &held.resource, merge::reason(decisions));
            let write = Write::SetHealthCheck { target_group: held.arn(), health: health.clone() };
            step.after(held.ready)
                .after(after.iter().copied())
                .writing(&held.key, decisions)
                .implying(changes.clone())
                .act(write)
                .add()
        })
    }
}
