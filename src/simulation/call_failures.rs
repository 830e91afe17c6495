//! Decides whether each call of one run succeeds or fails.

use std::mem::{Discriminant, discriminant};

use fastrand::Rng;

use super::history::CallFailure;
use crate::{aws::model::Write, cloud::ErrorKind};

/// The result that the simulation gives to one write.
#[derive(Debug, Clone, Copy)]
pub enum CallResult {
    Succeeds,
    /// The write takes effect, but its caller gets an error.
    ReplyLost,
    Fails(ErrorKind),
}

/// The state that decides which calls of one run fail, and in which order its writes take effect.
pub struct CallFailures {
    planned: Option<CallFailure>,
    order: Rng,
    pub reads: u32,
    pub writes: u32,
    /// After a crash, no later write of the process has any effect.
    crashed: bool,
    /// This is the kind of write that is now denied. The inner `None` stands for ledger writes.
    denied: Option<Option<Discriminant<Write>>>,
}

impl CallFailures {
    pub fn new(planned: Option<CallFailure>, order: u64) -> Self {
        let order = Rng::with_seed(order);
        Self { planned, order, reads: 0, writes: 0, crashed: false, denied: None }
    }

    /// Returns how many times a write yields before it takes effect. A few writes get a long delay,
    /// so that a chain of other writes can overtake them.
    pub fn delay(&mut self) -> u8 {
        if self.order.u8(..6) == 0 { self.order.u8(..24) } else { self.order.u8(..2) }
    }

    /// Counts a read, and returns its error if the read is planned to fail.
    pub fn next_read(&mut self) -> Result<(), ErrorKind> {
        let now = self.reads;
        self.reads += 1;
        match self.planned {
            Some(CallFailure::BrokenRead(at)) if at == now => Err(ErrorKind::OutcomeUnknown),
            Some(CallFailure::ThrottledRead(at)) if at == now => Err(ErrorKind::Throttled),
            Some(CallFailure::DeniedRead(at)) if at == now => Err(ErrorKind::Denied),
            _ => Ok(()),
        }
    }

    /// Counts a write, and returns its result. The argument is `None` for a write to the ledger.
    pub fn next_write(&mut self, write: Option<&Write>) -> CallResult {
        let (now, kind) = (self.writes, write.map(discriminant));
        self.writes += 1;
        match self.planned {
            _ if self.crashed => CallResult::Fails(ErrorKind::OutcomeUnknown),
            _ if self.denied == Some(kind) => CallResult::Fails(ErrorKind::Denied),
            Some(CallFailure::CrashBefore(at)) if at == now => {
                self.crashed = true;
                CallResult::Fails(ErrorKind::OutcomeUnknown)
            }
            Some(
                CallFailure::CrashAfter(at) | CallFailure::StaleReads { crash_after: Some(at) },
            ) if at == now => {
                self.crashed = true;
                CallResult::ReplyLost
            }
            Some(CallFailure::LostReply(at)) if at == now => CallResult::ReplyLost,
            Some(CallFailure::LostRequest(at)) if at == now => {
                CallResult::Fails(ErrorKind::OutcomeUnknown)
            }
            Some(CallFailure::Throttled(at)) if at == now => {
                CallResult::Fails(ErrorKind::Throttled)
            }
            Some(CallFailure::Denied(at)) if at == now => {
                self.denied = Some(kind);
                CallResult::Fails(ErrorKind::Denied)
            }
            _ => CallResult::Succeeds,
        }
    }

    pub fn has_crashed(&self) -> bool {
        self.crashed
    }

    pub fn reads_are_stale(&self) -> bool {
        matches!(self.planned, Some(CallFailure::StaleReads { .. }))
    }
}
