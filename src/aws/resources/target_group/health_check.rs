//! Plans a target group's health check.

use std::{fmt::Display, str::FromStr};

use crate::{
    aws::{
        context::Context,
        model::{
            Draft, HealthCheck, HealthCheckSpec, HealthPort, HealthProtocol, TargetGroupSpec, Write,
        },
        resources::{resolved::ResolvedTargetGroup, written_fields},
    },
    engine::{
        ManagedResource, Output, StepId,
        merge::{Decision, FieldValues, Merged},
    },
    model::{Change, FieldKind},
};

/// The fields of a health check that are to be written.
pub struct HealthCheckDiff {
    pub after: HealthCheck,
    writes: Vec<Decision<&'static str>>,
    /// These are all the fields that differ. One write can change others, as the protocol does the path.
    changes: Vec<Change>,
}

/// Returns what AWS accepts: no path or success codes for TCP, and a timeout within the interval.
fn valid(mut health: HealthCheck) -> HealthCheck {
    if health.protocol == HealthProtocol::Tcp {
        (health.path, health.success_codes) = (None, None);
    }
    health.timeout = health.timeout.min(health.interval);
    health
}

/// Returns the health check of a new target group.
pub fn for_new(spec: &TargetGroupSpec) -> HealthCheck {
    let (stated, default) = (spec.health.clone(), spec.default_health.clone());
    valid(HealthCheck {
        protocol: stated.protocol.unwrap_or(default.protocol),
        port: stated.port.unwrap_or(default.port),
        path: stated.path.or(default.path),
        success_codes: stated.success_codes.or(default.success_codes),
        interval: stated.interval.unwrap_or(default.interval),
        timeout: stated.timeout.unwrap_or(default.timeout),
        healthy_threshold: stated.healthy_threshold.unwrap_or(default.healthy_threshold),
        unhealthy_threshold: stated.unhealthy_threshold.unwrap_or(default.unhealthy_threshold),
    })
}

pub fn describe(
    HealthCheck { protocol, port, path, interval, .. }: &HealthCheck,
    awaits_port: bool,
) -> String {
    let port = if awaits_port {
        "its health check nodePort (not yet known)".to_owned()
    } else {
        port.to_string()
    };
    let path = path.as_ref().map_or(String::new(), |path| format!(" {path}"));
    format!("{protocol} on {port}{path} every {interval} s")
}

pub fn diff(
    context: &Context<'_>,
    resolved: &ResolvedTargetGroup<'_>,
    output: &mut Output,
) -> HealthCheckDiff {
    let ResolvedTargetGroup { spec, managed, before } = resolved;
    let mut stated = spec.health.clone();
    // What the traffic policy implies for nodes would fail on the pods of an adopted target group.
    let service = context.request.objects.services.get(&spec.target_source.service);
    let node_port =
        service.and_then(|service| service.health_check_node_port).map(HealthPort::Fixed);
    if before.shape.target_type != spec.target_source.target_type
        && stated.port.is_some()
        && stated.port == node_port
    {
        (stated.protocol, stated.port, stated.path) = (None, None, None);
    }
    merge(context, managed, &before.health, &stated, &spec.default_health, output)
}

/// Puts back what lbctl set on the health check of someone else's target group.
pub fn restore(
    context: &Context<'_>,
    managed: &ManagedResource,
    observed: &HealthCheck,
    draft: &mut Draft,
) {
    let diff =
        merge(context, managed, observed, &HealthCheckSpec::default(), observed, &mut draft.output);
    draft.record_claims();
    steps(managed, &diff, draft);
}

/// Merges one field at a time, because a field's value can depend on those before it.
struct FieldMerge<'m> {
    context: &'m Context<'m>,
    managed: &'m ManagedResource,
    merged: Merged<&'static str>,
}

impl FieldMerge<'_> {
    /// Returns the value that is to be written, if there is one.
    fn decide(&mut self, name: &'static str, values: FieldValues) -> Option<String> {
        let field = self
            .context
            .merge(self.managed, |merge| merge.fields(FieldKind::HealthCheck, [(name, values)]));
        let value = field.writes.first().and_then(|write| write.change.desired.clone());
        self.merged = std::mem::take(&mut self.merged).and(field);
        value
    }

    fn value<T: Copy + Display + FromStr>(
        &mut self,
        name: &'static str,
        stated: Option<T>,
        observed: T,
        default: T,
    ) -> T {
        let written = self.decide(name, FieldValues::new(stated, observed).with_default(default));
        written.and_then(|value| value.parse().ok()).unwrap_or(observed)
    }
}

fn merge(
    context: &Context<'_>,
    managed: &ManagedResource,
    observed: &HealthCheck,
    stated: &HealthCheckSpec,
    default: &HealthCheck,
    output: &mut Output,
) -> HealthCheckDiff {
    let mut fields = FieldMerge { context, managed, merged: Merged::default() };
    let protocol = fields.value("protocol", stated.protocol, observed.protocol, default.protocol);
    let port = fields.value("port", stated.port, observed.port, default.port);
    let interval = fields.value("interval", stated.interval, observed.interval, default.interval);
    let healthy_threshold = fields.value(
        "healthy-threshold",
        stated.healthy_threshold,
        observed.healthy_threshold,
        default.healthy_threshold,
    );
    let unhealthy_threshold = fields.value(
        "unhealthy-threshold",
        stated.unhealthy_threshold,
        observed.unhealthy_threshold,
        default.unhealthy_threshold,
    );
    let stated_timeout = stated.timeout.map(|timeout| timeout.min(interval));
    let timeout = fields.value("timeout", stated_timeout, observed.timeout, default.timeout);
    let mut http_field =
        |name, stated: &Option<String>, observed: &Option<String>, default: &Option<String>| {
            let mut values = FieldValues { default: default.clone(), ..FieldValues::default() };
            if protocol != HealthProtocol::Tcp {
                (values.desired, values.observed) = (stated.clone(), observed.clone());
            }
            fields.decide(name, values).or(observed.clone()).or(default.clone())
        };
    let path = http_field("path", &stated.path, &observed.path, &default.path);
    let success_codes = http_field(
        "success-codes",
        &stated.success_codes,
        &observed.success_codes,
        &default.success_codes,
    );
    let after = valid(HealthCheck {
        protocol,
        port,
        path,
        success_codes,
        interval,
        timeout,
        healthy_threshold,
        unhealthy_threshold,
    });
    let writes = output.accept(managed, fields.merged);
    let changes = if writes.is_empty() {
        Vec::new()
    } else {
        written_fields::changes(
            &written_fields::of_health_check(observed),
            written_fields::of_health_check(&after),
        )
    };
    HealthCheckDiff { after, writes, changes }
}

pub fn steps(
    managed: &ManagedResource,
    diff: &HealthCheckDiff,
    draft: &mut Draft,
) -> Option<StepId> {
    let step = draft.update(managed, &diff.writes)?.implying(diff.changes.clone());
    Some(
        step.call(Write::SetHealthCheck {
            target_group: managed.arn(),
            health: diff.after.clone(),
        })
        .add(),
    )
}
