//! Keeps the rate of calls within AWS's token buckets, and lets the most urgent calls go first.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Mutex as Queue, MutexGuard as Turn},
    time::{Instant, sleep},
};

use super::action::{Action, Quota};
use crate::{cloud::Priority, config::Rate};

/// A process uses only half of a bucket, so that the next process finds the other half there.
const SHARE_OF_SIZE: f64 = 0.5;
/// lbctl stays below the refill rate, because calls reach AWS less evenly than they are sent.
const SHARE_OF_REFILL: f64 = 0.95;
/// Drift checks leave this part of lbctl's bucket for more urgent calls.
const RESERVE: f64 = 0.5;
/// Throttling halves the pace, but never to less than this.
const SLOWEST: f64 = 0.125;
/// The pace takes this long to recover from zero to its full value.
const RECOVERY: Duration = Duration::from_secs(60);
/// Calls that were in flight together are throttled together. So all throttling within this time
/// halves the pace only once.
const THROTTLE_WINDOW: Duration = Duration::from_secs(1);
/// A call that yielded to a more urgent one tries again after this long.
const YIELD_DELAY: Duration = Duration::from_millis(25);

/// A rate limiter that has a token bucket for each of AWS's.
pub struct Limiter {
    buckets: BTreeMap<Quota, Bucket>,
}

impl Limiter {
    pub fn new(rate: Rate) -> Self {
        let quotas = Action::ALL.iter().flat_map(|action| action.quotas());
        Self { buckets: quotas.map(|quota| (quota, Bucket::new(quota, rate))).collect() }
    }

    fn buckets(&self, action: Action) -> impl Iterator<Item = &Bucket> {
        action.quotas().filter_map(|quota| self.buckets.get(&quota))
    }

    /// Waits until the call may be sent.
    pub async fn admit(&self, action: Action) {
        // A call keeps its turn at one bucket while it waits at the next. Otherwise the calls
        // behind it would collect tokens too, and spend them all at once.
        let mut turns = Vec::new();
        for bucket in self.buckets(action) {
            turns.push(bucket.take(Priority::current()).await);
        }
    }

    /// Slows down after AWS throttled a call, which means that other tools use the same buckets.
    pub fn throttled(&self, action: Action) {
        self.buckets(action).for_each(|bucket| bucket.level.lock().slow_down(Instant::now()));
    }
}

struct Bucket {
    level: Mutex<Level>,
    /// Each priority has a fair queue. Only the call at the head of a queue checks the level.
    endpoints: Queue<()>,
    edits: Queue<()>,
    drift: Queue<()>,
}

impl Bucket {
    fn new(quota: Quota, rate: Rate) -> Self {
        Self {
            level: Mutex::new(Level::new(quota, rate, Instant::now())),
            endpoints: Queue::default(),
            edits: Queue::default(),
            drift: Queue::default(),
        }
    }

    async fn take(&self, priority: Priority) -> Turn<'_, ()> {
        let (queue, ahead, reserve): (_, &[_], _) = match priority {
            Priority::Endpoints => (&self.endpoints, &[], 0.0),
            Priority::Edit => (&self.edits, &[&self.endpoints], 0.0),
            Priority::Drift => (&self.drift, &[&self.endpoints, &self.edits], RESERVE),
        };
        let turn = queue.lock().await;
        loop {
            let wait = if ahead.iter().any(|queue| queue.try_lock().is_err()) {
                Some(YIELD_DELAY)
            } else {
                self.level.lock().take(reserve, Instant::now())
            };
            match wait {
                Some(wait) => sleep(wait).await,
                None => return turn,
            }
        }
    }
}

struct Level {
    size: f64,
    refill: f64,
    tokens: f64,
    /// This is the part of the refill rate that is in use. It is 1 unless AWS has throttled a call
    /// lately.
    pace: f64,
    at: Instant,
    slowed: Option<Instant>,
}

impl Level {
    fn new(quota: Quota, rate: Rate, now: Instant) -> Self {
        let (size, refill) = quota.limits();
        let size = (size * SHARE_OF_SIZE * rate.factor()).max(1.0);
        let refill = refill * SHARE_OF_REFILL * rate.factor();
        Self { size, refill, tokens: size, pace: 1.0, at: now, slowed: None }
    }

    fn catch_up(&mut self, now: Instant) {
        let elapsed = now - std::mem::replace(&mut self.at, now);
        self.tokens = self.size.min(self.tokens + elapsed.as_secs_f64() * self.refill * self.pace);
        self.pace = (self.pace + elapsed.div_duration_f64(RECOVERY)).min(1.0);
    }

    /// Takes a token from above the reserve, or returns how long it is until there is one.
    fn take(&mut self, reserve: f64, now: Instant) -> Option<Duration> {
        self.catch_up(now);
        let short = (1.0 + self.size * reserve).min(self.size) - self.tokens;
        if short > 0.0 {
            let wait = Duration::from_secs_f64(short / (self.refill * self.pace));
            return Some(wait.max(Duration::from_millis(1)));
        }
        self.tokens -= 1.0;
        None
    }

    fn slow_down(&mut self, now: Instant) {
        self.catch_up(now);
        self.tokens = 0.0;
        if self.slowed.is_none_or(|then| self.at - then >= THROTTLE_WINDOW) {
            self.pace = (self.pace / 2.0).max(SLOWEST);
            self.slowed = Some(self.at);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::{join, join_all};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Returns the times of the calls of a process that starts at `now` and always has work.
    fn calls(level: &mut Level, reserve: f64, mut now: Instant, until: Instant) -> Vec<Instant> {
        let mut times = Vec::new();
        while now <= until {
            match level.take(reserve, now) {
                Some(wait) => now += wait,
                None => times.push(now),
            }
        }
        times
    }

    #[test]
    fn a_restart_at_full_speed_stays_within_every_bucket() {
        let start = Instant::now();
        for quota in Action::ALL.iter().flat_map(|action| action.quotas()) {
            let run = |from| {
                calls(&mut Level::new(quota, Rate::default(), from), 0.0, from, from + SECOND * 20)
            };
            let times = [run(start), run(start + SECOND * 20)].concat();
            let (size, refill) = quota.limits();
            let (mut at_aws, mut then) = (size, start);
            for &now in &times {
                at_aws = size.min(at_aws + (now - then).as_secs_f64() * refill) - 1.0;
                then = now;
                assert!(at_aws >= 0.0, "{quota:?} ran dry");
            }
            assert!(times.len() as f64 >= 0.9 * refill * 40.0, "{quota:?} went unused");
        }
    }

    #[test]
    fn drift_leaves_a_burst_for_urgent_calls() {
        let (start, end) = (Instant::now(), Instant::now() + SECOND * 60);
        let mut level = Level::new(Quota::ElbAccount, Rate::default(), start);
        calls(&mut level, RESERVE, start, end);
        assert!(calls(&mut level, 0.0, end, end).len() >= 10);
    }

    #[test]
    fn throttling_halves_the_pace_once_and_it_recovers() {
        let start = Instant::now();
        let mut level = Level::new(Quota::ElbAccount, Rate::default(), start);
        (0..5).for_each(|_| level.slow_down(start));
        assert_eq!(calls(&mut level, 0.0, start, start + SECOND * 2).len(), 9);
        level.catch_up(start + RECOVERY);
        assert_eq!(level.pace, 1.0);
    }

    #[test]
    fn the_lowest_rate_still_admits_drift() {
        let start = Instant::now();
        let mut level = Level::new(Quota::ElbIntensive, "0.01".parse().unwrap(), start);
        assert_eq!(level.take(RESERVE, start), None);
    }

    #[tokio::test]
    async fn the_urgent_go_first_however_late_they_come() {
        use Priority::{Drift, Edit, Endpoints};
        let (limiter, order) = (Limiter::new(Rate::default()), Mutex::new(Vec::new()));
        limiter.throttled(Action::DescribeTags);
        let call = |priority: Priority| {
            priority.scope(async {
                limiter.admit(Action::DescribeTags).await;
                order.lock().push(Priority::current());
            })
        };
        join_all([Drift, Edit, Edit, Endpoints, Endpoints].map(call)).await;
        assert_eq!(*order.lock(), [Endpoints, Endpoints, Edit, Edit, Drift]);
    }

    #[tokio::test]
    async fn a_call_that_waits_for_its_own_bucket_holds_up_no_other() {
        let limiter = Limiter::new(Rate::default());
        limiter.buckets[&Quota::ElbIntensive].level.lock().tokens = -1e6;
        tokio::select! {
            biased;
            () = limiter.admit(Action::CreateLoadBalancer) => panic!("its bucket is empty"),
            _ = Priority::Drift.scope(join(
                limiter.admit(Action::DescribeTags),
                limiter.admit(Action::RegisterTargets),
            )) => {}
        }
    }
}
