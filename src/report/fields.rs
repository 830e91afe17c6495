//! Sorts a step's fields by how they are best shown, and finds what changed inside a value.

use std::collections::BTreeMap;

use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::{FOLD_AT, counted, folded, names::Shown};
use crate::{
    engine::Verb,
    model::{Change, Field, FieldKind, join, printable::one_line, tags},
};

pub const SIDES: [&str; 3] = ["last-applied", "observed", "desired"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sign {
    Add,
    /// lbctl had added it before.
    PutBack,
    /// It is already as wanted.
    Keep,
    Remove,
    /// It stays, or is gone already, and lbctl stops answering for it.
    Forget,
}

impl Sign {
    fn of(change: &Change, verb: Verb) -> Option<Self> {
        let member = is_member(change);
        let [last, observed, desired] = sides(change);
        let untouched = last.is_none() || last == observed;
        match (observed, desired) {
            (None, Some(_)) if last.is_none() => Some(Self::Add),
            (None, Some(_)) if member => Some(Self::PutBack),
            (Some(_), Some(_)) if observed == desired => Some(Self::Keep),
            (None, None) => Some(Self::Forget),
            (Some(_), None) if untouched && verb == Verb::Record => Some(Self::Forget),
            (Some(_), None) if untouched => Some(Self::Remove),
            _ => None,
        }
    }

    pub fn mark(self) -> char {
        match self {
            Self::Add | Self::PutBack => '+',
            Self::Keep => '=',
            Self::Remove => '-',
            Self::Forget => '.',
        }
    }

    pub fn remark(self) -> &'static str {
        match self {
            Self::PutBack => " (removed by someone else)",
            Self::Forget => " (forgotten)",
            Self::Add | Self::Keep | Self::Remove => "",
        }
    }
}

pub struct Fields<'a> {
    /// What one value, or none, describes in full.
    pub lines: Vec<(Sign, String)>,
    /// What has sides that differ.
    pub compared: Vec<&'a Change>,
}

impl<'a> Fields<'a> {
    pub fn of(Shown { step, changes, .. }: &'a Shown<'_>) -> Self {
        let mut fields = Self { lines: Vec::new(), compared: Vec::new() };
        let mut members: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        let mut ownership_tags = Vec::new();
        for change in changes {
            match Sign::of(change, step.verb) {
                Some(Sign::Add)
                    if step.implied.contains(change) && is_ownership_tag(&change.field) =>
                {
                    ownership_tags.push(format!(
                        "{}={}",
                        change.field.name,
                        shown(change.desired.as_deref())
                    ));
                }
                Some(sign) if is_member(change) && change.field.kind != FieldKind::Tag => {
                    members.entry((change.field.kind, sign)).or_default().push(&change.field.name);
                }
                Some(sign) => {
                    let value = sides(change).into_iter().flatten().last();
                    fields
                        .lines
                        .push((sign, format!("{} = {}", name(&change.field), shown(value))));
                }
                None => fields.compared.push(change),
            }
        }
        if !ownership_tags.is_empty() {
            fields.lines.push((Sign::Add, format!("tags {}", join(ownership_tags))));
        }
        for ((kind, sign), names) in members {
            fields.lines.extend(list(kind, &names).into_iter().map(|line| (sign, line)));
        }
        fields
    }
}

/// Every new resource gets much the same ownership tags, so they share a line.
fn is_ownership_tag(field: &Field) -> bool {
    field.kind == FieldKind::Tag && tags::is_reserved(&field.name)
}

/// Targets share a line. Rules and certificates are long, and each is worth reading.
fn list(kind: FieldKind, names: &[&str]) -> Vec<String> {
    let noun = match kind {
        // The default certificate is a setting, and is often in this list too.
        FieldKind::Certificate => "SNI certificate".to_owned(),
        _ => kind.into_str().replace('-', " "),
    };
    if kind == FieldKind::Target && names.len() > 1 {
        return vec![format!("{}: {}", counted(names.len(), &noun), folded(names.iter()))];
    }
    let kept = if names.len() > 2 * FOLD_AT { 2 * FOLD_AT - 2 } else { names.len() };
    let rest = Some(names.len() - kept).filter(|rest| *rest > 0);
    let lines = names.iter().take(kept).map(|name| format!("{noun} {name}"));
    lines.chain(rest.map(|rest| format!("{rest} more {noun}s"))).collect()
}

pub fn sides(change: &Change) -> [Option<&str>; 3] {
    [&change.last_applied, &change.observed, &change.desired].map(Option::as_deref)
}

fn is_member(change: &Change) -> bool {
    change.field.kind.has_members() && sides(change).into_iter().flatten().all(str::is_empty)
}

pub fn name(field: &Field) -> String {
    match field.kind {
        FieldKind::Setting => one_line(&field.name),
        _ => one_line(&field.to_string()),
    }
}

/// One side of a field, as it reads in a comparison.
pub fn side(change: &Change, value: Option<&str>) -> String {
    match value {
        Some("") if is_member(change) => "present".to_owned(),
        value => shown(value),
    }
}

fn shown(value: Option<&str>) -> String {
    match value {
        None => "(none)".to_owned(),
        Some("") => "\"\"".to_owned(),
        Some(value) => one_line(value),
    }
}

/// A value in pieces, each with whether the other value lacks it.
pub type Marked<'a> = Vec<(bool, &'a str)>;

/// Marks the words in which two values differ, unless they share too little for that to help.
pub fn marked<'a>(old: &'a str, new: &'a str) -> [Marked<'a>; 2] {
    /// Diffing is quadratic at worst.
    const MOST_WORDS: usize = 400;

    let whole = [vec![(false, old)], vec![(false, new)]];
    let (old_words, new_words) = (words(old), words(new));
    if old_words.len() + new_words.len() > MOST_WORDS {
        return whole;
    }
    let mut pieces = [Vec::new(), Vec::new()];
    for operation in capture_diff_slices(Algorithm::Myers, &old_words, &new_words) {
        let (tag, in_old, in_new) = operation.as_tag_tuple();
        let runs = [old_words.get(in_old), new_words.get(in_new)];
        for (side, run) in pieces.iter_mut().zip(runs) {
            side.extend(run.into_iter().flatten().map(|word| (tag != DiffTag::Equal, *word)));
        }
    }
    let [old_pieces, _] = &pieces;
    let common: usize = old_pieces.iter().filter(|piece| !piece.0).map(|piece| piece.1.len()).sum();
    if 3 * common < old.len().min(new.len()) || common == 0 { whole } else { pieces }
}

/// Runs of letters and digits, and each other character by itself.
fn words(text: &str) -> Vec<&str> {
    let pieces = text.split_inclusive(|character: char| !character.is_alphanumeric());
    let parted = pieces.flat_map(|piece| {
        let word = piece.trim_end_matches(|character: char| !character.is_alphanumeric());
        <[&str; 2]>::from(piece.split_at(word.len()))
    });
    parted.filter(|word| !word.is_empty()).collect()
}
