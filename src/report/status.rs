//! Renders the results of `lbctl status` as text, Markdown or JSON.

use serde_json::json;

use super::{
    abbreviated_list, counted, describe_resource,
    markdown::{code, fence, prose},
    style::{BOLD, CYAN, DIM, GREEN, RED, YELLOW, paint, visible},
    table,
};
use crate::{
    aws::{
        model::{Health, HealthPort},
        status::{Diagnosis, Effect, Fault, PortStatus, TargetGroupStatus, Verdict},
    },
    model::join,
};

const VERSION: u32 = 1;
const SERVICE_COLUMNS: [&str; 6] =
    ["SERVICE", "STATUS", "HEALTHY", "PORTS", "LOAD BALANCER", "CAUSE"];
const TARGET_COLUMNS: [&str; 6] = ["TARGET", "HEALTH", "ZONE", "POD", "NODE", "REASON"];
/// A target group shows at most this many targets. Those that are not healthy come first.
const MOST_TARGETS: usize = 30;
const INDENT: &str = "      ";

pub fn json(diagnoses: &[Diagnosis]) -> serde_json::Result<String> {
    super::json::to_text(&json!({ "version": VERSION, "services": diagnoses }))
}

/// Renders one line for each Service.
pub fn text_table(diagnoses: &[Diagnosis]) -> String {
    table::lines(SERVICE_COLUMNS, diagnoses.iter().map(service_row)).join("\n") + "\n"
}

pub fn markdown_table(diagnoses: &[Diagnosis]) -> String {
    table::markdown(SERVICE_COLUMNS, diagnoses.iter().map(service_row)) + "\n"
}

fn service_row(diagnosis: &Diagnosis) -> [String; 6] {
    let (healthy, expected) = diagnosis.healthy_targets();
    let mut causes = Vec::from_iter(diagnosis.faults().map(|fault| fault.cause));
    causes.dedup();
    [
        diagnosis.service.to_string(),
        diagnosis.status.to_string(),
        format!("{healthy}/{expected}"),
        abbreviated_list(diagnosis.ports.iter().map(|port| port.port)).replace(", ", ","),
        diagnosis
            .load_balancer
            .as_ref()
            .map(|found| found.resource.name.clone())
            .unwrap_or_default(),
        join(causes),
    ]
}

/// Renders one Service's path, hop by hop.
pub fn text(diagnosis: &Diagnosis) -> String {
    let mut blocks = vec![
        load_balancer_lines(diagnosis)
            .iter()
            .enumerate()
            .map(
                |(index, line)| {
                    if index == 0 { paint(BOLD, line) } else { format!("  {}", visible(line)) }
                },
            )
            .collect(),
    ];
    for port in &diagnosis.ports {
        let mut lines = vec![paint(BOLD, describe_port(port))];
        for group in &port.target_groups {
            lines.extend(
                describe_target_group(group, port)
                    .iter()
                    .map(|line| format!("  {}", visible(line))),
            );
            let rows = target_rows(group);
            lines.extend(
                (!rows.is_empty())
                    .then(|| table::lines(TARGET_COLUMNS, rows))
                    .into_iter()
                    .flatten()
                    .map(|line| format!("    {line}")),
            );
        }
        blocks.push(lines);
    }
    blocks.extend(diagnosis.findings.iter().map(finding_lines));
    let checks = diagnosis.rollout.iter().map(|check| {
        format!(
            "  {} {}: {}",
            if check.safe { paint(GREEN, "ok    ") } else { paint(YELLOW, "unsafe") },
            check.check,
            visible(&check.message)
        )
    });
    blocks.push(
        describe_rollout(diagnosis)
            .map(|title| paint(BOLD, title))
            .into_iter()
            .chain(checks)
            .collect(),
    );
    blocks.push(diagnosis.not_checked.iter().map(|line| paint(DIM, line)).collect());
    let colour = match diagnosis.status {
        Verdict::Serving => GREEN,
        Verdict::Degraded | Verdict::Unknown => YELLOW,
        Verdict::Down => RED,
    };
    blocks.push(vec![paint(colour.bold(), conclusion(diagnosis))]);
    blocks
        .iter()
        .filter(|lines| !lines.is_empty())
        .map(|lines| lines.join("\n") + "\n")
        .collect::<Vec<_>>()
        .join("\n")
}

pub fn markdown(diagnosis: &Diagnosis) -> String {
    let lines = load_balancer_lines(diagnosis);
    let mut blocks = Vec::from_iter(
        lines
            .first()
            .map(|title| format!("### {}\n\n**{}**", prose(title), prose(&conclusion(diagnosis)))),
    );
    blocks.extend(lines.iter().skip(1).map(|line| prose(line)));
    for port in &diagnosis.ports {
        blocks.push(format!("#### {}", prose(&describe_port(port))));
        for group in &port.target_groups {
            blocks.push(prose(&describe_target_group(group, port).join(" ")));
            blocks.extend(
                (!group.targets.is_empty())
                    .then(|| table::markdown(TARGET_COLUMNS, target_rows(group))),
            );
        }
    }
    for Fault { cause, effect, resource, message, fix, commands, .. } in &diagnosis.findings {
        let owner = resource
            .maker
            .iter()
            .map(|maker| format!("\n  - Owner: {}", prose(&maker.to_string())))
            .collect::<String>();
        blocks.push(format!(
            "- **{effect}** `{cause}` on {} {}: {}{owner}\n  - Fix: {}",
            resource.kind.noun(),
            code(&resource.name),
            prose(message),
            prose(fix)
        ));
        let commands = Vec::from_iter(commands.iter().map(|command| visible(command))).join("\n");
        blocks.extend(
            (!commands.is_empty()).then(|| format!("{0}sh\n{commands}\n{0}", fence(&commands, 3))),
        );
    }
    blocks.extend(describe_rollout(diagnosis).map(|title| format!("#### {title}")));
    blocks.extend(diagnosis.rollout.iter().map(|check| {
        format!(
            "- **{}** {}: {}",
            if check.safe { "ok" } else { "unsafe" },
            check.check,
            prose(&check.message)
        )
    }));
    blocks.extend(diagnosis.not_checked.iter().map(|line| prose(line)));
    blocks.join("\n\n") + "\n"
}

fn load_balancer_lines(diagnosis: &Diagnosis) -> Vec<String> {
    let controller = match &diagnosis.controller {
        Some(_) if diagnosis.awaits_lbctl => ", which lbctl does not manage".to_owned(),
        Some(controller) => format!(", served by {controller}"),
        None => String::new(),
    };
    let mut lines = vec![format!("Service {}{controller}", diagnosis.service)];
    if let Some(found) = &diagnosis.load_balancer {
        let groups = if found.security_groups.is_empty() {
            "no security group".to_owned()
        } else {
            join(&found.security_groups)
        };
        lines.push(format!(
            "It is on {}, at {}.",
            describe_resource(&found.resource),
            found.dns_name
        ));
        lines.push(format!(
            "The load balancer is {} and {}, in {}, with {groups}.",
            found.scheme,
            found.state,
            join(&found.zones)
        ));
    }
    lines
}

fn describe_port(port: &PortStatus) -> String {
    let listener = match port.protocol {
        Some(protocol) if port.clients.is_empty() => {
            format!("{protocol} listener that allows no client")
        }
        Some(protocol) => {
            format!("{protocol} listener that allows {}", abbreviated_list(port.clients.iter()))
        }
        None if port.status == Verdict::Unknown => "listener not known".to_owned(),
        None => "no listener".to_owned(),
    };
    format!("Port {} ({}): {listener}", port.port, port.status)
}

fn describe_target_group(group: &TargetGroupStatus, port: &PortStatus) -> [String; 2] {
    let weight = if port.target_groups.len() > 1 {
        format!(" {:.1}% of new connections (weight {})", port.share(group.weight), group.weight)
    } else {
        String::new()
    };
    let targets = match &group.service {
        Some(service) => format!("{} for {service}", counted(group.targets.len(), "target")),
        None => counted(group.targets.len(), "target"),
    };
    let whose = match (&group.fed_by, group.traffic_percent) {
        (Some(owner), Some(percent)) => format!(" {owner} asks for {percent}%."),
        (Some(owner), None)
            if port.target_groups.iter().any(|other| other.traffic_percent.is_some()) =>
        {
            format!(" {owner} gets the rest.")
        }
        _ => String::new(),
    };
    let settings = [
        ("cross-zone", group.cross_zone),
        ("client IP preservation", group.preserves_client_ip),
        ("proxy protocol", group.proxy_protocol),
    ];
    let settings =
        join(settings.map(|(name, is_on)| format!("{name} {}", if is_on { "on" } else { "off" })));
    let check = &group.health_check;
    [
        format!(
            "It forwards{weight} to {}, which has {targets}.{whose}",
            describe_resource(&group.resource)
        ),
        format!(
            "The target group has {settings}. Its health check is {} on {}{}.",
            check.protocol,
            match check.port {
                HealthPort::Traffic => "the traffic port".to_owned(),
                HealthPort::Fixed(port) => format!("port {port}"),
            },
            check.path.iter().map(|path| format!(", for {path}")).collect::<String>()
        ),
    ]
}

fn target_rows(group: &TargetGroupStatus) -> Vec<[String; 6]> {
    let mut targets = Vec::from_iter(&group.targets);
    targets.sort_by_key(|target| (!target.expected, target.health == Health::Healthy));
    let rows = targets.iter().take(MOST_TARGETS).map(|target| {
        let [zone, pod, node, reason] = [&target.zone, &target.pod, &target.node, &target.reason]
            .map(|cell| cell.clone().unwrap_or_default());
        [target.target.to_string(), target.health.to_string(), zone, pod, node, reason]
    });
    let rest = targets.len().saturating_sub(MOST_TARGETS);
    let last = (rest > 0).then(|| {
        [
            format!("{rest} more"),
            String::new(),
            String::new(),
            String::new(),
            String::new(),
            "-o json lists them all".to_owned(),
        ]
    });
    rows.chain(last).collect()
}

fn finding_lines(
    Fault { cause, effect, resource, message, fix, commands, .. }: &Fault,
) -> Vec<String> {
    let colour = match effect {
        Effect::Stops => RED,
        Effect::Degrades | Effect::Warning => YELLOW,
        Effect::Suspicion => CYAN,
    };
    let labelled =
        |label: &str, text: &str| format!("{INDENT}{} {}", paint(DIM, label), visible(text));
    let mut lines = vec![
        format!(
            "  {} {}",
            paint(colour.bold(), format!("{effect}[{cause}]")),
            paint(BOLD, resource)
        ),
        format!("{INDENT}{}", visible(message)),
    ];
    match &resource.maker {
        Some(maker) => lines.push(labelled("owner:", &maker.to_string())),
        None if effect.is_fault() && resource.id.is_some() => lines
            .push(labelled("owner:", "unknown; pass --terraform-state if Terraform created it")),
        None => {}
    }
    lines.push(labelled("fix:", fix));
    lines.extend(commands.iter().map(|command| format!("{INDENT}  {}", visible(command))));
    lines
}

fn describe_rollout(diagnosis: &Diagnosis) -> Option<&'static str> {
    let is_safe = diagnosis.rollout.iter().all(|check| check.safe);
    (!diagnosis.rollout.is_empty()).then_some(if is_safe {
        "The next rollout is safe"
    } else {
        "The next rollout can lose connections"
    })
}

fn conclusion(diagnosis: &Diagnosis) -> String {
    let (healthy, expected) = diagnosis.healthy_targets();
    let faults = counted(diagnosis.faults().count(), "fault");
    match diagnosis.status {
        Verdict::Serving if !diagnosis.has_share_of_traffic() => {
            "No fault was found, but no listener sends traffic to the Service's targets.".to_owned()
        }
        Verdict::Serving => {
            format!("Traffic gets through. Healthy targets: {healthy} of {expected}.")
        }
        Verdict::Degraded => format!(
            "Traffic gets through in part, with {faults}. Healthy targets: {healthy} of {expected}."
        ),
        Verdict::Down if diagnosis.only_fails_health_checks() => {
            "No target is healthy. Traffic gets through only if the program works despite failing \
             its health check."
                .to_owned()
        }
        Verdict::Down => format!("Traffic does not get through, because of {faults}."),
        Verdict::Unknown => "It is not known whether traffic gets through.".to_owned(),
    }
}
