//! Decides when a Service without EndpointSlices counts as having no endpoints.

use std::{collections::BTreeMap, time::Instant};

use crate::{k8s::objects::MISSING_SLICES_TIMEOUT, model::ServiceId};

#[derive(Clone, Copy, PartialEq)]
enum Absence {
    Since(Instant),
    TimedOut,
}

/// The target sources that have no EndpointSlice, or that have been deleted.
#[derive(Default)]
pub struct MissingSlices(BTreeMap<ServiceId, Absence>);

impl MissingSlices {
    /// `missing` are all that lack their slices now. Returns those that have just timed out.
    pub fn update(
        &mut self,
        missing: impl IntoIterator<Item = ServiceId>,
        now: Instant,
    ) -> Vec<ServiceId> {
        let (before, mut timed_out) = (std::mem::take(&mut self.0), Vec::new());
        for service in missing {
            let absence = match before.get(&service) {
                Some(Absence::Since(since)) if now - *since >= MISSING_SLICES_TIMEOUT => {
                    timed_out.push(service.clone());
                    Absence::TimedOut
                }
                Some(absence) => *absence,
                None => Absence::Since(now),
            };
            self.0.insert(service, absence);
        }
        timed_out
    }

    /// Starts the wait again, because the Service or one of its slices has come or gone.
    pub fn restart(&mut self, service: &ServiceId) {
        self.0.remove(service);
    }

    /// Starts every wait again, because slices may have come without being seen.
    pub fn restart_all(&mut self) {
        self.0.clear();
    }

    pub fn has_timed_out(&self, service: &ServiceId) -> bool {
        self.0.get(service) == Some(&Absence::TimedOut)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_service_times_out_once_after_a_minute_and_a_restored_one_waits_again() {
        let (web, start) = (ServiceId::new("shop", "web"), Instant::now());
        let mut missing = MissingSlices::default();
        let after = |missing: &mut MissingSlices, seconds| {
            missing.update([web.clone()], start + Duration::from_secs(seconds)).len()
        };
        assert_eq!([0, 59, 60, 61].map(|seconds| after(&mut missing, seconds)), [0, 0, 1, 0]);
        assert!(missing.has_timed_out(&web));

        missing.restart(&web);
        assert!(!missing.has_timed_out(&web));
        assert_eq!([70, 129, 130].map(|seconds| after(&mut missing, seconds)), [0, 0, 1]);
    }
}
