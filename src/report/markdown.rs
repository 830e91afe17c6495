//! A plan for a pull request. Whoever wrote a Service chose much of the text in it, so none of
//! that may become markup, a link or a mention.

use super::{
    CONTROLLER_ACTS, NEXT_APPLY, described,
    digest::{Digest, Group},
    fields,
    fields::{Fields, SIDES},
    folded, hazard,
    names::{Names, Shown},
    next_apply_warning, owner, place,
    style::visible,
};
use crate::{
    engine::Advice,
    model::{Change, Finding, join},
    reconcile::Plan,
};

pub fn plan(plan: &Plan) -> String {
    let mut blocks = body("lbctl", plan);
    if let Some(next) = &plan.next_apply {
        blocks.extend(body(NEXT_APPLY, next));
        blocks.extend(next.has_changes().then(|| CONTROLLER_ACTS.to_owned()));
        blocks.extend(next_apply_warning(plan).map(|warning| format!("**{}**", prose(&warning))));
    }
    blocks.join("\n\n") + "\n"
}

fn body(heading: &str, plan: &Plan) -> Vec<String> {
    let names = Names::of(plan);
    let Digest { groups, quiet, summary } = Digest::of(plan, &names);
    let mut blocks = vec![format!("### {heading}\n\n**{summary}**")];
    blocks.extend(place(&plan.scope).map(|place| format!("For {}.", prose(&place))));
    blocks.extend(groups.iter().flat_map(group));
    if !quiet.is_empty() {
        blocks.push(format!("Up to date: {}", folded(quiet.iter())));
    }
    blocks
}

fn group(group: &Group<'_>) -> Vec<String> {
    let mut blocks = vec![format!("#### {}", group.title())];
    blocks.extend(
        group
            .load_balancer()
            .map(|load_balancer| format!("On {}.", prose(&described(load_balancer)))),
    );
    blocks.extend(group.reading().map(prose));
    let rows: String = group.steps().map(|one| step(&one, group.maker(one.step))).collect();
    if !rows.is_empty() {
        blocks.push(format!("| Step | Resource | Why | Fields |\n|---|---|---|---|{rows}"));
    }
    blocks.extend(group.findings().map(finding));
    blocks.extend(group.advice().map(advice));
    blocks
}

fn step(shown: &Shown<'_>, maker: Option<String>) -> String {
    let (step, reason) = (shown.step, &shown.step.reason);
    let mut verb = match step.withheld {
        Some(_) => format!("~~{}~~", step.verb),
        None => step.verb.to_string(),
    };
    verb.extend(hazard(step).map(|hazard| format!("<br>**{hazard}**")));
    let mut resource = format!("{} {}", step.resource.kind.noun(), code(&step.resource.name));
    resource.extend(maker.map(|maker| format!("<br>{}", prose(&maker))));
    let mut why = prose(reason);
    why.extend(step.withheld.iter().map(|why| format!("<br>**withheld:** {}", prose(why))));

    let Fields { lines, compared } = Fields::of(shown);
    let lines =
        lines.iter().map(|(sign, text)| code(&format!("{} {text}", sign.mark())) + sign.remark());
    let fields: Vec<_> = lines.chain(compared.into_iter().map(comparison)).collect();
    let cells = [verb, resource, why, fields.join("<br>")].map(|cell| cell.replace('|', "\\|"));
    format!("\n| {} |", cells.join(" | "))
}

fn comparison(change: &Change) -> String {
    let sides = SIDES.iter().zip(fields::sides(change));
    let sides = sides.map(|(label, side)| format!("{label} {}", code(&fields::side(change, side))));
    format!("{}: {}", code(&fields::name(&change.field)), join(sides))
}

fn finding(finding: &Finding) -> String {
    let Finding { severity, code: name, resource, message, change, remedy } = finding;
    let (kind, resource) = (resource.kind.noun(), code(&resource.name));
    let mut lines =
        vec![format!("- **{severity}** `{name}` on {kind} {resource}: {}", prose(message))];
    lines.extend(change.as_deref().map(comparison));
    lines.extend(owner(finding).map(|owner| format!("Owner: {}", prose(&owner))));
    lines.extend(remedy.iter().map(|remedy| format!("Way out: {}", prose(remedy))));
    lines.join("\n  - ")
}

fn advice(Advice { title, language, text }: &Advice) -> String {
    let fence = fence(text, 3);
    let lines: Vec<_> = text.trim_end().lines().map(visible).collect();
    format!("Advice: {}\n\n{fence}{language}\n{}\n{fence}", prose(title), lines.join("\n"))
}

/// More backticks than the text has in a row.
fn fence(text: &str, least: usize) -> String {
    let longest = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(least.max(longest + 1))
}

fn code(text: &str) -> String {
    let fence = fence(text, 1);
    let space = if text.is_empty() || text.contains('`') { " " } else { "" };
    format!("{fence}{space}{}{space}{fence}", visible(text))
}

/// A sentence, in which only what stands between backticks is set as code.
fn prose(text: &str) -> String {
    let parts: Vec<_> = text.split('`').collect();
    if parts.len() % 2 == 0 || text.contains("``") {
        return escaped(text);
    }
    let set = |(index, part)| if index % 2 == 0 { escaped(part) } else { code(part) };
    parts.into_iter().enumerate().map(set).collect()
}

fn escaped(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in visible(&text.replace('\n', " ")).chars() {
        match character {
            '\\' | '`' | '*' | '_' | '[' | ']' | '~' | '$' => safe.extend(['\\', character]),
            '<' => safe += "&lt;",
            '>' => safe += "&gt;",
            '&' => safe += "&amp;",
            '|' => safe += "&#124;",
            // Forges find mentions and references after unescaping, so only a gap stops them.
            '@' | '#' => safe += &format!("{character}&#8203;"),
            _ => safe.push(character),
        }
    }
    safe.replace("://", ":&#8203;//").replace("www.", "www&#8203;.")
}
