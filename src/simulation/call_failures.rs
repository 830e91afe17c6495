//! Decides what becomes of each call of one run.

use std::mem::{Discriminant, discriminant};

use fastrand::Rng;

use super::history::CallFailure;
use crate::{aws::model::Write, cloud::ErrorKind};

#[derive(Debug, Clone, Copy)]
pub enum CallResult {
    Lands,
    LandsUnheard,
    Fails(ErrorKind),
}

pub struct CallFailures {
    planned: Option<CallFailure>,
    order: Rng,
    pub reads: u32,
    pub writes: u32,
    /// Nothing that a crashed process goes on to do has any effect.
    crashed: bool,
    denied: Option<Option<Discriminant<Write>>>,
}

impl CallFailures {
    pub fn new(planned: Option<CallFailure>, order: u64) -> Self {
        let order = Rng::with_seed(order);
        Self { planned, order, reads: 0, writes: 0, crashed: false, denied: None }
    }

    /// How many turns a write is under way. Now and then one is overtaken by a chain of others.
    pub fn delay(&mut self) -> u8 {
        if self.order.u8(..6) == 0 { self.order.u8(..24) } else { self.order.u8(..2) }
    }

    pub fn of_read(&mut self) -> Result<(), ErrorKind> {
        let now = self.reads;
        self.reads += 1;
        match self.planned {
            Some(CallFailure::BrokenRead(at)) if at == now => Err(ErrorKind::Unsure),
            Some(CallFailure::ThrottledRead(at)) if at == now => Err(ErrorKind::Throttled),
            Some(CallFailure::DeniedRead(at)) if at == now => Err(ErrorKind::Denied),
            _ => Ok(()),
        }
    }

    /// Of a write to the cloud, or with `None` to the ledger.
    pub fn of_write(&mut self, write: Option<&Write>) -> CallResult {
        let (now, kind) = (self.writes, write.map(discriminant));
        self.writes += 1;
        match self.planned {
            _ if self.crashed => CallResult::Fails(ErrorKind::Unsure),
            _ if self.denied == Some(kind) => CallResult::Fails(ErrorKind::Denied),
            Some(CallFailure::CrashBefore(at)) if at == now => {
                self.crashed = true;
                CallResult::Fails(ErrorKind::Unsure)
            }
            Some(
                CallFailure::CrashAfter(at) | CallFailure::StaleReads { crash_after: Some(at) },
            ) if at == now => {
                self.crashed = true;
                CallResult::LandsUnheard
            }
            Some(CallFailure::LostReply(at)) if at == now => CallResult::LandsUnheard,
            Some(CallFailure::LostRequest(at)) if at == now => CallResult::Fails(ErrorKind::Unsure),
            Some(CallFailure::Throttled(at)) if at == now => {
                CallResult::Fails(ErrorKind::Throttled)
            }
            Some(CallFailure::Denied(at)) if at == now => {
                self.denied = Some(kind);
                CallResult::Fails(ErrorKind::Denied)
            }
            _ => CallResult::Lands,
        }
    }

    pub fn has_crashed(&self) -> bool {
        self.crashed
    }

    pub fn reads_are_stale(&self) -> bool {
        matches!(self.planned, Some(CallFailure::StaleReads { .. }))
    }
}
