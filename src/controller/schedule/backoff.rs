//! Computes how long a Service backs off after each class of error.

use std::time::Duration;

/// The class of an error, by what it takes for the error to end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorClass {
    /// AWS did not answer.
    Unanswered,
    /// What was read was out of date, or the API server did not answer. The error ends by itself.
    Transient,
    /// The account's rate limit is used up.
    Throttled,
    /// A finding blocks the Service, or a call was refused. Someone has to change the Service or
    /// the cloud.
    Blocked,
    /// A permission is missing.
    Denied,
}

impl ErrorClass {
    /// Returns the back-off after this many failures in a row. It doubles, up to a limit.
    pub fn back_off(self, failures: u32) -> Duration {
        let (first, longest): (u64, u64) = match self {
            Self::Unanswered | Self::Transient => (1, 120),
            Self::Throttled => (10, 300),
            Self::Blocked => (15, 300),
            Self::Denied => (300, 1800),
        };
        let doublings = 2u64.saturating_pow(failures.saturating_sub(1));
        Duration::from_secs(first.saturating_mul(doublings).min(longest))
    }

    /// Returns the back-off before new endpoints are tried. It stays short, because stale targets
    /// drop traffic.
    pub fn back_off_for_targets(self, failures: u32) -> Duration {
        match self {
            Self::Denied => Duration::from_secs(60),
            // An outage can end at any moment, and calls that get no answer use up no rate limit.
            Self::Unanswered => Duration::from_secs(1),
            _ => Self::Transient.back_off(failures).min(Duration::from_secs(30)),
        }
    }

    /// Returns whether the error is unrelated to any particular Service of a batch.
    pub fn is_unrelated_to_service(self) -> bool {
        matches!(self, Self::Unanswered | Self::Transient | Self::Throttled)
    }
}

/// Returns the pause before the next poll of an operation that has already taken `waited`.
pub fn poll_interval(waited: Duration) -> Duration {
    (waited / 4).clamp(Duration::from_secs(2), Duration::from_secs(20))
}
