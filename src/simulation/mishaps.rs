//! Decides what becomes of each call of one run.

use std::mem::{Discriminant, discriminant};

use fastrand::Rng;

use super::history::Mishap;
use crate::{cloud::Fault, model::aws::Write};

#[derive(Debug, Clone, Copy)]
pub enum Fate {
    Lands,
    LandsUnheard,
    Fails(Fault),
}

pub struct Mishaps {
    planned: Option<Mishap>,
    order: Rng,
    pub reads: u32,
    pub writes: u32,
    /// Nothing that a crashed process goes on to do has any effect.
    crashed: bool,
    denied: Option<Option<Discriminant<Write>>>,
}

impl Mishaps {
    pub fn new(planned: Option<Mishap>, order: u64) -> Self {
        let order = Rng::with_seed(order);
        Self { planned, order, reads: 0, writes: 0, crashed: false, denied: None }
    }

    /// How many turns a write is under way. Now and then one is overtaken by a chain of others.
    pub fn delay(&mut self) -> u8 {
        if self.order.u8(..6) == 0 { self.order.u8(..24) } else { self.order.u8(..2) }
    }

    pub fn of_read(&mut self) -> Result<(), Fault> {
        let now = self.reads;
        self.reads += 1;
        match self.planned {
            Some(Mishap::BrokenRead(at)) if at == now => Err(Fault::Unsure),
            Some(Mishap::ThrottledRead(at)) if at == now => Err(Fault::Throttled),
            Some(Mishap::DeniedRead(at)) if at == now => Err(Fault::Denied),
            _ => Ok(()),
        }
    }

    /// Of a write to the cloud, or with `None` to the ledger.
    pub fn of_write(&mut self, write: Option<&Write>) -> Fate {
        let (now, kind) = (self.writes, write.map(discriminant));
        self.writes += 1;
        match self.planned {
            _ if self.crashed => Fate::Fails(Fault::Unsure),
            _ if self.denied == Some(kind) => Fate::Fails(Fault::Denied),
            Some(Mishap::CrashBefore(at)) if at == now => {
                self.crashed = true;
                Fate::Fails(Fault::Unsure)
            }
            Some(Mishap::CrashAfter(at) | Mishap::StaleReads { crash_after: Some(at) })
                if at == now =>
            {
                self.crashed = true;
                Fate::LandsUnheard
            }
            Some(Mishap::LostReply(at)) if at == now => Fate::LandsUnheard,
            Some(Mishap::LostRequest(at)) if at == now => Fate::Fails(Fault::Unsure),
            Some(Mishap::Throttled(at)) if at == now => Fate::Fails(Fault::Throttled),
            Some(Mishap::Denied(at)) if at == now => {
                self.denied = Some(kind);
                Fate::Fails(Fault::Denied)
            }
            _ => Fate::Lands,
        }
    }

    pub fn has_crashed(&self) -> bool {
        self.crashed
    }

    pub fn reads_are_stale(&self) -> bool {
        matches!(self.planned, Some(Mishap::StaleReads { .. }))
    }
}
