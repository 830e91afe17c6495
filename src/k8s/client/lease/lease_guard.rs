//! Renews a Lease that this process holds, and tells when the process can no longer rely on it.

use std::{
    future::pending,
    time::{Duration, Instant, SystemTime},
};

use tokio::{
    sync::watch,
    task::AbortHandle,
    time::{sleep, timeout},
};

use super::{
    Lease,
    candidacy::{Candidacy, is_wanted},
};

/// The holder renews the Lease at least this often. A renewal is also when the holder learns that a
/// command wants the Lease.
const RENEW_EVERY: Duration = Duration::from_millis(1500);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

/// A time on both the monotonic clock and the wall clock. The monotonic clock alone is not enough,
/// because it stops while a laptop sleeps.
#[derive(Debug, Clone, Copy)]
pub(super) struct Moment(Instant, SystemTime);

impl Moment {
    pub(super) fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    fn elapsed(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}

#[derive(Debug)]
struct LeaseState {
    /// The last successful renewal was sent at this time.
    renewed: Moment,
    wanted: bool,
}

/// A Lease that this process holds and renews in the background. Dropping the guard stops the
/// renewals and leaves the Lease to expire.
pub struct LeaseGuard {
    lease: Lease,
    candidacy: Candidacy,
    /// This channel closes when the renewals end.
    state: watch::Receiver<LeaseState>,
    renewals: AbortHandle,
}

impl LeaseGuard {
    pub(super) fn begin(lease: Lease, candidacy: Candidacy, renewed: Moment) -> Self {
        let (sender, state) = watch::channel(LeaseState { renewed, wanted: false });
        let renewals = tokio::spawn(renew(lease.clone(), candidacy.clone(), sender)).abort_handle();
        Self { lease, candidacy, state, renewals }
    }

    /// Returns whether a write may start. This reads the clock itself, so the answer is correct
    /// even after the process was suspended.
    pub fn is_safe(&self) -> bool {
        self.state.has_changed().is_ok()
            && !time_left(&self.candidacy, &self.state.borrow()).is_zero()
    }

    /// Returns once no write may start.
    pub async fn lapsed(&self) {
        let _ = self.state.clone().wait_for(|_| false).await;
    }

    #[cfg(test)]
    pub fn is_wanted(&self) -> bool {
        self.state.borrow().wanted
    }

    /// Returns once a command asks for the Lease.
    pub async fn wanted(&self) {
        let lapsed = self.state.clone().wait_for(|state| state.wanted).await.is_err();
        if lapsed {
            pending::<()>().await;
        }
    }

    /// Releases the Lease. A Lease that has lapsed is left to expire instead, because calls that
    /// were cancelled may still take effect.
    pub async fn release(&self) {
        let safe = self.is_safe();
        self.renewals.abort();
        self.lapsed().await;
        let release =
            timeout(RELEASE_TIMEOUT, self.lease.update(|lease| self.candidacy.release(lease)));
        if safe && !matches!(release.await, Ok(Ok(_))) {
            tracing::warn!("could not release {}; it will expire", self.lease.title);
        }
    }
}

impl Drop for LeaseGuard {
    fn drop(&mut self) {
        self.renewals.abort();
    }
}

fn time_left(candidacy: &Candidacy, state: &LeaseState) -> Duration {
    (candidacy.candidate.lease / 2).saturating_sub(state.renewed.elapsed())
}

async fn renew(lease: Lease, candidacy: Candidacy, state: watch::Sender<LeaseState>) {
    let left = || time_left(&candidacy, &state.borrow());
    loop {
        sleep(RENEW_EVERY.min(candidacy.candidate.lease / 10).min(left())).await;
        if left().is_zero() {
            return tracing::warn!("could not renew {} in time", lease.title);
        }
        let sent = Moment::now();
        // One call that hangs must leave time for another.
        let limit = left().min(candidacy.candidate.lease / 4);
        match timeout(limit, lease.update(|object| candidacy.renew(object))).await {
            Ok(Ok(Some(object))) => {
                state.send_replace(LeaseState { renewed: sent, wanted: is_wanted(&object) });
            }
            Ok(Ok(None)) => return tracing::warn!("{} was taken or deleted", lease.title),
            Ok(Err(error)) => tracing::warn!("{error}"),
            Err(_) => tracing::warn!("renewing {} timed out", lease.title),
        }
    }
}
