//! Gives the executor the time, so that a rehearsal and the tests need not really wait.

use std::time::Duration;

use async_trait::async_trait;

#[async_trait]
pub trait Clock: Sync {
    /// Returns the current time in Unix seconds.
    fn now(&self) -> i64;

    async fn sleep(&self, duration: Duration);
}

/// The machine's own clock.
pub struct SystemClock;

#[async_trait]
impl Clock for SystemClock {
    fn now(&self) -> i64 {
        jiff::Timestamp::now().as_second()
    }

    async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }
}

/// A clock that always shows this time, and whose sleeps end at once. It suits a snapshot, where
/// every change takes effect immediately.
pub struct StoppedClock(pub i64);

#[async_trait]
impl Clock for StoppedClock {
    fn now(&self) -> i64 {
        self.0
    }

    async fn sleep(&self, _: Duration) {}
}
