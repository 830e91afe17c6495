//! How long a Service rests after each kind of trouble.

use std::time::Duration;

/// Why a Service is not as it asks, by what it takes to get better.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorClass {
    /// No answer, or a view that was out of date. It passes by itself.
    Transient,
    /// The account's rate limit is used up.
    Throttled,
    /// A finding or a refusal. Someone has to change the Service or the cloud.
    Blocked,
    /// A permission is missing.
    Denied,
}

impl ErrorClass {
    /// The rest after this many failures in a row. It doubles, up to a limit.
    pub fn rest(self, failures: u32) -> Duration {
        let (first, longest): (u64, u64) = match self {
            Self::Transient => (1, 120),
            Self::Throttled => (10, 300),
            Self::Blocked => (15, 300),
            Self::Denied => (300, 1800),
        };
        let doublings = 2u64.saturating_pow(failures.saturating_sub(1));
        Duration::from_secs(first.saturating_mul(doublings).min(longest))
    }

    /// The rest before new endpoints are tried. It stays short, since stale targets drop traffic.
    pub fn rest_for_targets(self, failures: u32) -> Duration {
        match self {
            Self::Denied => Duration::from_secs(60),
            _ => Self::Transient.rest(failures).min(Duration::from_secs(30)),
        }
    }

    /// Whether it says nothing about any one Service of a batch.
    pub fn is_general(self) -> bool {
        matches!(self, Self::Transient | Self::Throttled)
    }
}

/// The pause before another look at something that the cloud has been doing for this long.
pub fn pause_after(waited: Duration) -> Duration {
    (waited / 4).clamp(Duration::from_secs(2), Duration::from_secs(20))
}
