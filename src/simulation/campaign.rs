//! Plays many histories, and shrinks a failing history to the events that it needs in order to
//! fail.

use std::{
    collections::BTreeMap,
    num::NonZero,
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

use parking_lot::Mutex;

use super::{
    generate::generate,
    history::{Command, Event, History, Run},
    play::play,
};

/// The totals from playing a range of seeds.
#[derive(Debug, Default)]
pub struct Tally {
    pub events: usize,
    pub checked: usize,
    /// These are the seeds that failed, by the rule that they broke.
    pub failed: BTreeMap<&'static str, Vec<u64>>,
}

/// Plays the history of each seed, on all available cores.
pub fn campaign(seeds: Range<u64>) -> Tally {
    let (next, tally) = (AtomicU64::new(seeds.start), Mutex::new(Tally::default()));
    let work = || {
        while let Some(seed) = Some(next.fetch_add(1, Relaxed)).filter(|seed| seeds.contains(seed))
        {
            let history = generate(seed);
            let played = play(&history, false);
            let mut tally = tally.lock();
            tally.events += history.events.len();
            tally.checked += played.writes.len();
            if let Some(violation) = played.violation {
                tally.failed.entry(violation.rule).or_default().push(seed);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            scope.spawn(work);
        }
    });
    let mut tally = tally.into_inner();
    tally.failed.values_mut().for_each(|seeds| seeds.sort_unstable());
    tally
}

/// Returns a history that breaks the same rule and that cannot be simplified further.
pub fn shrink(mut history: History) -> History {
    let broken = |history: &History| play(history, false).violation.map(|violation| violation.rule);
    let Some(rule) = broken(&history) else { return history };
    while let Some(simpler) =
        simpler(&history).into_iter().find(|candidate| broken(candidate) == Some(rule))
    {
        history = simpler;
    }
    history
}

fn simpler(history: &History) -> Vec<History> {
    let with = |range: Range<usize>, event: Option<Event>| {
        let mut history = history.clone();
        history.events.splice(range, event);
        history
    };
    let count = history.events.len();
    let mut simpler =
        vec![with(count / 2..count, None), History { slow: false, ..history.clone() }];
    simpler.extend((0..count).rev().map(|index| with(index..index + 1, None)));
    for (index, event) in history.events.iter().enumerate() {
        let Event::Run(run) = *event else { continue };
        let plain = Command::Apply { force: false, no_tags: false };
        let runs = [Run { call_failure: None, ..run }, Run { command: plain, ..run }];
        simpler.extend(runs.map(|run| with(index..index + 1, Some(Event::Run(run)))));
    }
    simpler.retain(|other| other != history);
    simpler
}

/// Returns the history's events and its result as text. With `in_full`, the text also has each plan
/// and each write.
pub fn describe_history(history: &History, in_full: bool) -> String {
    let played = play(history, true);
    let lines = played.trace.into_iter().filter(|line| in_full || !line.starts_with(' '));
    let ending =
        played.violation.map_or("every promise held".to_owned(), |violation| violation.to_string());
    let pace = if history.slow { "AWS is slow" } else { "AWS is prompt" };
    [pace.to_owned()].into_iter().chain(lines).chain([ending]).collect::<Vec<_>>().join("\n")
}
