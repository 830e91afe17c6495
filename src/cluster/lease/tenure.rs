//! A Lease in hand: renewing it, and knowing when it can no longer be relied on.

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
    terms::{self, Bid},
};

/// Also how soon the holder learns that a command wants the Lease.
const RENEW_EVERY: Duration = Duration::from_millis(1500);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

/// A time on both clocks, because the monotonic one stands still while a laptop sleeps.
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
struct Standing {
    /// When the last renewal that succeeded was sent.
    renewed: Moment,
    wanted: bool,
}

/// Dropping it stops the renewals, and leaves the Lease to expire.
pub struct Tenure {
    lease: Lease,
    bid: Bid,
    /// Closed once renewals have ended.
    standing: watch::Receiver<Standing>,
    renewals: AbortHandle,
}

impl Tenure {
    pub(super) fn begin(lease: Lease, bid: Bid, renewed: Moment) -> Self {
        let (sender, standing) = watch::channel(Standing { renewed, wanted: false });
        let renewals = tokio::spawn(renew(lease.clone(), bid.clone(), sender)).abort_handle();
        Self { lease, bid, standing, renewals }
    }

    /// Whether a write may start. It reads the clock itself, so it is right after a freeze too.
    pub fn is_safe(&self) -> bool {
        self.standing.has_changed().is_ok()
            && !time_left(&self.bid, &self.standing.borrow()).is_zero()
    }

    /// Returns once no write may start.
    pub async fn lapsed(&self) {
        let _ = self.standing.clone().wait_for(|_| false).await;
    }

    #[cfg(test)]
    pub fn is_wanted(&self) -> bool {
        self.standing.borrow().wanted
    }

    /// Returns once a command asks for the Lease.
    pub async fn wanted(&self) {
        let lapsed = self.standing.clone().wait_for(|standing| standing.wanted).await.is_err();
        if lapsed {
            pending::<()>().await;
        }
    }

    /// A Lease that has lapsed is left to expire: calls that were cut short may yet land.
    pub async fn release(&self) {
        let safe = self.is_safe();
        self.renewals.abort();
        self.lapsed().await;
        let release = timeout(RELEASE_TIMEOUT, self.lease.amend(|lease| self.bid.release(lease)));
        if safe && !matches!(release.await, Ok(Ok(_))) {
            tracing::warn!("could not release {}; it will expire", self.lease.title);
        }
    }
}

impl Drop for Tenure {
    fn drop(&mut self) {
        self.renewals.abort();
    }
}

fn time_left(bid: &Bid, standing: &Standing) -> Duration {
    (bid.claimant.lease / 2).saturating_sub(standing.renewed.elapsed())
}

async fn renew(lease: Lease, bid: Bid, standing: watch::Sender<Standing>) {
    let left = || time_left(&bid, &standing.borrow());
    loop {
        sleep(RENEW_EVERY.min(bid.claimant.lease / 10).min(left())).await;
        if left().is_zero() {
            return tracing::warn!("could not renew {} in time", lease.title);
        }
        let sent = Moment::now();
        // One call that hangs must leave time for another.
        let limit = left().min(bid.claimant.lease / 4);
        match timeout(limit, lease.amend(|object| bid.renew(object))).await {
            Ok(Ok(Some(object))) => {
                standing
                    .send_replace(Standing { renewed: sent, wanted: terms::is_wanted(&object) });
            }
            Ok(Ok(None)) => return tracing::warn!("{} was taken or deleted", lease.title),
            Ok(Err(error)) => tracing::warn!("{error}"),
            Err(_) => tracing::warn!("renewing {} timed out", lease.title),
        }
    }
}
