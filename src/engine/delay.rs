//! Defines a wait by the clock. Its start is in the ledger, so it survives replanning and restarts.

use std::time::Duration;

/// A recorded start that is further in the future than this came from a wrong clock.
const MOST_CLOCK_SKEW: i64 = 60;

/// The time for which a step holds back the steps after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Delay {
    seconds: u64,
    /// This is in Unix seconds. If it is absent, the delay starts when its step runs.
    since: Option<i64>,
}

impl Delay {
    /// Returns the delay that began at the `recorded` time, or that has yet to begin.
    pub fn new(seconds: u64, recorded: Option<i64>, now: i64) -> Self {
        Self { seconds, since: recorded.filter(|since| *since <= now + MOST_CLOCK_SKEW) }
    }

    pub fn has_begun(self) -> bool {
        self.since.is_some()
    }

    pub fn time_left(self, now: i64) -> Duration {
        if self.seconds == 0 {
            return Duration::ZERO;
        }
        // The start was rounded down to a whole second, so one more second has to pass.
        let passed = self.since.map_or(0, |since| now.saturating_sub(since));
        Duration::from_secs(self.seconds.saturating_add(1).saturating_sub_signed(passed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds_left(seconds: u64, recorded: Option<i64>, now: i64) -> u64 {
        Delay::new(seconds, recorded, now).time_left(now).as_secs()
    }

    #[test]
    fn it_counts_from_the_recorded_start_and_never_ends_early() {
        assert_eq!(seconds_left(180, None, 1000), 181);
        assert_eq!(seconds_left(180, Some(1000), 1180), 1);
        assert_eq!(seconds_left(180, Some(1000), 5000), 0);
        assert_eq!(seconds_left(0, None, 1000), 0);
    }

    #[test]
    fn a_start_from_a_clock_that_is_far_ahead_is_ignored() {
        assert_eq!(seconds_left(180, Some(1010), 1000), 191);
        assert!(!Delay::new(180, Some(90_000), 1000).has_begun());
    }
}
