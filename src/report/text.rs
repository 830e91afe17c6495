//! A plan for a terminal.

use anstyle::Style;

use super::{
    CONTROLLER_ACTS, NEXT_APPLY, described,
    digest::{Digest, Group},
    fields,
    fields::{Fields, Marked, SIDES, Sign},
    folded, hazard,
    names::{Names, Shown},
    next_apply_warning, owner, place,
    style::{BOLD, CYAN, DIM, GREEN, PLAIN, RED, YELLOW, hanging, paint, visible},
};
use crate::{
    engine::{Advice, Verb},
    model::{Change, Finding, Severity},
    reconcile::Plan,
};

/// Values that would make a comparison wider than this go one under the other.
const WIDTH: usize = 100;
const INDENT: &str = "      ";

pub fn plan(plan: &Plan) -> String {
    let mut blocks = Vec::from_iter(place(&plan.scope).map(|it| paint(DIM, format!("For {it}"))));
    blocks.extend(body(plan));
    if let Some(next) = &plan.next_apply {
        blocks.push(paint(BOLD, format!("{NEXT_APPLY}:")));
        blocks.extend(body(next));
        blocks.extend(next.has_changes().then(|| CONTROLLER_ACTS.to_owned()));
        blocks.extend(next_apply_warning(plan).map(|warning| paint(RED.bold(), warning)));
    }
    blocks.join("\n\n") + "\n"
}

fn body(plan: &Plan) -> Vec<String> {
    let names = Names::of(plan);
    let Digest { groups, quiet, summary } = Digest::of(plan, &names);
    let mut blocks = Vec::new();
    blocks.extend(groups.iter().flat_map(group).map(|lines| lines.join("\n")));
    if !quiet.is_empty() {
        blocks.push(format!("Up to date: {}", folded(quiet.iter())));
    }
    blocks.push(paint(BOLD, summary));
    blocks
}

/// Blocks of lines, to be parted by blank ones.
fn group(group: &Group<'_>) -> Vec<Vec<String>> {
    let load_balancer =
        group.load_balancer().map(|load_balancer| format!(" on {}", described(load_balancer)));
    let mut heading =
        vec![paint(BOLD, group.title()) + &visible(&load_balancer.unwrap_or_default())];
    heading.extend(group.reading().map(|reading| paint(DIM, format!("  {reading}"))));
    let steps = group.steps().flat_map(|one| step(&one, group.maker(one.step))).collect();
    let findings = group.findings().map(finding);
    let blocks = [heading, steps].into_iter().chain(findings).chain(group.advice().map(advice));
    blocks.filter(|block| !block.is_empty()).collect()
}

fn step(shown: &Shown<'_>, maker: Option<String>) -> Vec<String> {
    let (step, reason) = (shown.step, &shown.step.reason);
    let (mark, colour) = match step.verb {
        _ if step.withheld.is_some() => ('x', DIM),
        Verb::Adopt => ('>', CYAN),
        Verb::Create => ('+', GREEN),
        Verb::FixTags | Verb::Update | Verb::Replace => ('~', YELLOW),
        Verb::Delete => ('-', RED),
        Verb::Release => ('<', CYAN),
        Verb::Wait | Verb::Record => ('.', DIM),
    };
    let verb = paint(colour.bold(), format!("{mark} {}", step.verb));
    let mut line = format!("  {verb} {}", paint(BOLD, &step.resource));
    if !reason.is_empty() {
        line += &format!(": {}", visible(reason));
    }
    line.extend(maker.map(|maker| paint(DIM, format!("; {maker}"))));
    line.extend(hazard(step).map(|hazard| paint(RED.bold(), format!("  [{hazard}]"))));
    line.extend(step.withheld.iter().map(|why| paint(YELLOW, format!("  [withheld: {why}]"))));

    let Fields { lines, compared } = Fields::of(shown);
    let lines = lines.into_iter().map(|(sign, text)| {
        let colour = match sign {
            _ if step.withheld.is_some() => DIM,
            Sign::Add | Sign::PutBack => GREEN,
            Sign::Remove => RED,
            Sign::Keep | Sign::Forget => DIM,
        };
        format!("{INDENT}{} {}{}", paint(colour, sign.mark()), visible(&text), sign.remark())
    });
    [line].into_iter().chain(lines).chain(comparison(&compared)).collect()
}

pub fn finding(finding: &Finding) -> Vec<String> {
    let colour = match finding.severity {
        Severity::Blocker => RED,
        Severity::Warning => YELLOW,
        Severity::Note => CYAN,
    };
    let grade = paint(colour.bold(), format!("{}[{}]", finding.severity, finding.code));
    let mut lines = vec![
        format!("  {grade} {}", paint(BOLD, &finding.resource)),
        format!("{INDENT}{}", visible(&finding.message)),
    ];
    lines.extend(comparison(finding.change.as_deref().as_slice()));
    let labelled =
        |label: &str, text: &str| format!("{INDENT}{} {}", paint(DIM, label), visible(text));
    lines.extend(owner(finding).map(|owner| labelled("owner:", &owner)));
    lines.extend(finding.remedy.iter().map(|remedy| labelled("way out:", remedy)));
    lines
}

fn advice(advice: &Advice) -> Vec<String> {
    let title = format!(
        "  {} {}",
        paint(CYAN.bold(), "advice:"),
        hanging(&advice.title, "  advice: ".len())
    );
    let text = advice.text.lines().map(|line| format!("{INDENT}{}", visible(line)));
    [title, String::new()].into_iter().chain(text.map(|line| line.trim_end().to_owned())).collect()
}

/// A value as it is printed, with a caret under each character that the other value lacks.
struct Cell {
    painted: String,
    carets: String,
}

impl Cell {
    fn new(style: Style, pieces: &Marked<'_>) -> Self {
        let mut cell = Self { painted: String::new(), carets: String::new() };
        for run in pieces.chunk_by(|a, b| a.0 == b.0) {
            let differs = run.iter().any(|piece| piece.0);
            let text: String = run.iter().map(|piece| visible(piece.1)).collect();
            cell.carets.extend(text.chars().map(|_| if differs { '^' } else { ' ' }));
            cell.painted += &paint(if differs { style.bold().underline() } else { style }, text);
        }
        cell
    }

    fn plain(style: Style, text: &str) -> Self {
        Self::new(style, &vec![(false, text)])
    }

    fn width(&self) -> usize {
        self.carets.len()
    }
}

/// The field's name, then its three sides.
type Row = [Cell; 4];

fn row(change: &Change) -> Row {
    let [last, observed, desired] = fields::sides(change).map(|side| fields::side(change, side));
    let [old, new] = match (&change.observed, &change.desired) {
        (Some(_), Some(_)) => fields::marked(&observed, &desired),
        _ => [vec![(false, &*observed)], vec![(false, &*desired)]],
    };
    let name = Cell::plain(PLAIN, &fields::name(&change.field));
    [name, Cell::plain(PLAIN, &last), Cell::new(RED, &old), Cell::new(GREEN, &new)]
}

fn comparison(changes: &[&Change]) -> Vec<String> {
    let fits = |row: &Row| {
        let cells = row.iter().map(|cell| cell.width().max("last-applied".len()) + 2);
        INDENT.len() + cells.sum::<usize>() <= WIDTH
    };
    let (narrow, wide): (Vec<_>, Vec<_>) = changes.iter().map(|change| row(change)).partition(fits);
    side_by_side(narrow).into_iter().chain(wide.iter().flat_map(stacked)).collect()
}

fn side_by_side(mut rows: Vec<Row>) -> Vec<String> {
    if rows.is_empty() {
        return Vec::new();
    }
    let [last, observed, desired] = SIDES;
    rows.insert(0, ["field", last, observed, desired].map(|title| Cell::plain(DIM, title)));
    let mut widths = [0; 4];
    for row in &rows {
        widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.width().max(*width));
    }
    let line = |row: &Row| {
        let padded = row.iter().zip(widths);
        let cells = padded.map(|(cell, to)| cell.painted.clone() + &" ".repeat(to - cell.width()));
        format!("{INDENT}{}", cells.collect::<Vec<_>>().join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

fn stacked([name, sides @ ..]: &Row) -> Vec<String> {
    let side = |label: &str, text: &str| {
        format!("{INDENT}  {}  {text}", paint(DIM, format!("{label:12}")))
    };
    let mut lines = vec![format!("{INDENT}{}", name.painted)];
    lines.extend(SIDES.iter().zip(sides).map(|(label, cell)| side(label, &cell.painted)));
    let [_, _, desired] = sides;
    let carets = Some(desired.carets.trim_end()).filter(|carets| !carets.is_empty());
    lines.extend(carets.map(|carets| side("", carets)));
    lines
}
