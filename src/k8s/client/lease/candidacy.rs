//! Interprets a Lease object, and decides what each candidate may do with it. This file does no
//! I/O.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp,
};
use kube::ResourceExt;

use super::{Candidate, Role};

/// This annotation names a command that waits for the Lease.
const WANTED_BY: &str = "lbctl.io/wanted-by";
/// This annotation names the replica that released the Lease for a command. That replica has its
/// state loaded already, so it gets the Lease back.
const LENT_BY: &str = "lbctl.io/lent-by";
/// A free Lease is reserved this long for the command or replica that an annotation names. The
/// reservation ends because that process may have died.
const RESERVATION: Duration = Duration::from_secs(6);

/// The next thing that a candidate does to get the Lease.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LeaseAction {
    Take,
    Ask,
    Wait,
}

/// One attempt by a candidate to hold the Lease.
#[derive(Debug, Clone)]
pub struct Candidacy {
    pub candidate: Candidate,
}

/// The holder's identity and renewal time, which keep changing while the holder is alive. The time
/// is never compared with a local clock.
pub type LeaseRenewal = (Option<String>, Option<MicroTime>);

pub fn renewal(lease: &Lease) -> LeaseRenewal {
    let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.clone());
    (identity(lease).map(Into::into), renewed)
}

fn identity(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

/// Returns the name of the candidate that holds the Lease.
pub fn holder(lease: &Lease) -> Option<&str> {
    identity(lease).map(|identity| identity.rsplit_once('_').map_or(identity, |(name, _)| name))
}

/// Returns whether a command has asked for the Lease.
pub fn is_wanted(lease: &Lease) -> bool {
    lease.annotations().contains_key(WANTED_BY)
}

impl Candidacy {
    pub fn new(candidate: &Candidate) -> Self {
        Self { candidate: candidate.clone() }
    }

    /// Returns whether this candidate released the Lease for a command, and is to get it back.
    pub fn has_lent(&self, lease: &Lease) -> bool {
        lease.annotations().get(LENT_BY) == Some(&self.candidate.name)
    }

    pub fn holds(&self, lease: &Lease) -> bool {
        identity(lease) == Some(&self.candidate.identity)
    }

    /// Decides what the candidate does next. `unchanged_for` is how long the [`LeaseRenewal`] has
    /// stayed the same, on this machine's monotonic clock.
    pub fn next_action(&self, lease: &Lease, unchanged_for: Duration) -> LeaseAction {
        let free_after = self.expires_after(lease);
        match self.candidate.role {
            // The reply to a take was lost, or this candidate could not renew and nobody took over.
            _ if self.holds(lease) => LeaseAction::Take,
            Role::Command { .. } if unchanged_for >= free_after => LeaseAction::Take,
            Role::Command { .. } if !is_wanted(lease) => LeaseAction::Ask,
            Role::Controller if unchanged_for >= free_after + self.reservation_delay(lease) => {
                LeaseAction::Take
            }
            _ => LeaseAction::Wait,
        }
    }

    /// Returns how long the Lease must go without a renewal before it is free. The holder's own
    /// lease duration counts, because the holder times its last write by that duration.
    fn expires_after(&self, lease: &Lease) -> Duration {
        if identity(lease).is_none() {
            return Duration::ZERO;
        }
        let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds);
        seconds
            .and_then(|seconds| seconds.try_into().ok())
            .map_or(self.candidate.lease, Duration::from_secs)
    }

    /// Returns how much longer a controller waits because the Lease is reserved for someone else.
    fn reservation_delay(&self, lease: &Lease) -> Duration {
        let lender = lease.annotations().get(LENT_BY);
        let reserved = is_wanted(lease) || lender.is_some_and(|name| *name != self.candidate.name);
        if reserved { RESERVATION } else { Duration::ZERO }
    }

    pub fn take(&self, lease: &mut Lease) {
        lease.annotations_mut().remove(WANTED_BY);
        if self.candidate.role == Role::Controller {
            lease.annotations_mut().remove(LENT_BY);
        }
        let spec = lease.spec.get_or_insert_default();
        spec.holder_identity = Some(self.candidate.identity.clone());
        spec.lease_duration_seconds = self.candidate.lease.as_secs().try_into().ok();
        spec.lease_transitions =
            Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        spec.acquire_time = Some(MicroTime(Timestamp::now()));
        spec.renew_time.clone_from(&spec.acquire_time);
    }

    /// Records on the Lease that this candidate wants it.
    pub fn ask(&self, lease: &mut Lease) {
        lease.annotations_mut().insert(WANTED_BY.into(), self.candidate.name.clone());
    }

    // Each edit below returns whether it applies to the Lease in its current state.

    /// Removes this candidate's request for the Lease.
    pub fn withdraw(&self, lease: &mut Lease) -> bool {
        lease.annotations_mut().remove(WANTED_BY).is_some_and(|name| name == self.candidate.name)
    }

    pub fn renew(&self, lease: &mut Lease) -> bool {
        lease.spec.get_or_insert_default().renew_time = Some(MicroTime(Timestamp::now()));
        self.holds(lease)
    }

    pub fn release(&self, lease: &mut Lease) -> bool {
        let held = self.holds(lease);
        if self.candidate.role == Role::Controller && is_wanted(lease) {
            lease.annotations_mut().insert(LENT_BY.into(), self.candidate.name.clone());
        }
        lease.spec.get_or_insert_default().holder_identity = None;
        held
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Duration = Duration::ZERO;

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    fn replica(name: &str) -> Candidacy {
        Candidacy::new(&Candidate::controller(name))
    }

    fn command(name: &str) -> Candidacy {
        Candidacy::new(&Candidate::command(name, NOW))
    }

    fn held_by(candidacy: &Candidacy) -> Lease {
        let mut lease = Lease::default();
        candidacy.take(&mut lease);
        lease
    }

    #[test]
    fn a_holder_that_stops_renewing_gets_its_own_lease_duration_whatever_its_clock_says() {
        let mut lease =
            held_by(&Candidacy::new(&Candidate::controller("a").with_lease(seconds(60))));
        lease.spec.as_mut().unwrap().renew_time = Some(MicroTime(Timestamp::UNIX_EPOCH));
        assert_eq!(replica("b").next_action(&lease, seconds(59)), LeaseAction::Wait);
        assert_eq!(replica("b").next_action(&lease, seconds(60)), LeaseAction::Take);
        assert_eq!(command("apply").next_action(&lease, seconds(59)), LeaseAction::Ask);
        assert_eq!(command("apply").next_action(&lease, seconds(60)), LeaseAction::Take);
    }

    #[test]
    fn a_restarted_replica_waits_for_its_predecessor() {
        let first = replica("a");
        let lease = held_by(&first);
        assert_eq!(holder(&lease), Some("a"));
        assert_eq!(first.next_action(&lease, NOW), LeaseAction::Take);
        assert_eq!(replica("a").next_action(&lease, NOW), LeaseAction::Wait);
    }

    #[test]
    fn the_lease_goes_to_the_command_and_back_to_the_replica_that_lent_it() {
        let (leader, apply) = (replica("a"), command("apply"));
        let mut lease = held_by(&leader);
        apply.ask(&mut lease);
        assert_eq!(command("adopt").next_action(&lease, NOW), LeaseAction::Wait);

        assert!(leader.release(&mut lease));
        assert_eq!(replica("a").next_action(&lease, NOW), LeaseAction::Wait);
        assert_eq!(apply.next_action(&lease, NOW), LeaseAction::Take);

        apply.take(&mut lease);
        assert!(apply.release(&mut lease));
        assert_eq!(replica("b").next_action(&lease, NOW), LeaseAction::Wait);
        assert_eq!(replica("a").next_action(&lease, NOW), LeaseAction::Take);
    }

    #[test]
    fn a_command_that_died_asking_holds_nobody_up_for_long() {
        let leader = replica("a");
        let mut lease = held_by(&leader);
        command("apply").ask(&mut lease);
        leader.release(&mut lease);
        assert_eq!(replica("b").next_action(&lease, RESERVATION), LeaseAction::Take);
        replica("b").take(&mut lease);
        assert!(lease.annotations().is_empty());
    }

    #[test]
    fn nobody_renews_releases_or_withdraws_for_another() {
        let mut lease = held_by(&replica("a"));
        command("apply").ask(&mut lease);
        assert!(!replica("b").renew(&mut lease.clone()));
        assert!(!replica("b").release(&mut lease.clone()));
        assert!(!command("adopt").withdraw(&mut lease));
    }
}
