//! Shows the progress of an apply on standard error.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};

use super::terminal;
use crate::{
    engine::apply::{Event, Outcome},
    reconcile::{Plan, Step},
    report::style::{DIM, GREEN, RED, YELLOW, paint, visible},
};

/// A display with a line for each step that ends or has to wait. A terminal also gets a bar.
pub struct Progress<'a> {
    plan: &'a Plan,
    /// This says for each step whether its "waiting" line has been printed.
    waited: Vec<AtomicBool>,
    bar: ProgressBar,
}

impl<'a> Progress<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let pending = plan.steps.iter().filter(|step| step.is_pending()).count();
        let style = ProgressStyle::with_template("{spinner} {pos}/{len} {elapsed} {wide_msg}");
        let bar = ProgressBar::new(pending as u64)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        if pending > 0 {
            terminal::note("");
            // The last thing that the plan showed was the next apply, which does not run now.
            if plan.next_apply.is_some() {
                terminal::note("Applying only the adoption:");
            }
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        Self { plan, waited: plan.steps.iter().map(|_| AtomicBool::new(false)).collect(), bar }
    }

    /// Shows an event of the step at `index` in the plan.
    pub fn observe(&self, index: usize, event: Event<'_>) {
        let Some((step, waited)) = self.plan.steps.get(index).zip(self.waited.get(index)) else {
            return;
        };
        let (style, word, remark) = match event {
            Event::Ended(Outcome::Failed(failure)) => {
                (RED.bold(), "failed", Some(failure.to_string()))
            }
            _ if !step.is_pending() => return,
            Event::Started => return self.bar.set_message(title(step)),
            Event::Waiting(why) => {
                self.bar.set_message(format!("{}: {}", title(step), visible(why)));
                if waited.swap(true, Ordering::Relaxed) {
                    return;
                }
                (YELLOW, "waiting", Some(why.to_owned()))
            }
            Event::Ended(Outcome::Done) => (GREEN, "done", None),
            Event::Ended(Outcome::Deferred(_)) => return,
            Event::Ended(Outcome::Skipped) => (DIM, "stopped", None),
        };
        self.bar.inc(u64::from(matches!(event, Event::Ended(_))));
        let remark = remark.map(|remark| format!(": {}", visible(&remark))).unwrap_or_default();
        let line = format!("  {} {}{remark}", paint(style, format!("{word:7}")), title(step));
        self.bar.suspend(|| terminal::note(line));
    }

    pub fn finish(&self) {
        self.bar.finish_and_clear();
    }
}

/// Returns the words that name a step in progress lines and errors.
pub fn title(step: &Step) -> String {
    visible(&format!("{}: {} {}", step.owner, step.verb.word(), step.resource))
}
