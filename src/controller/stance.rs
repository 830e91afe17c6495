//! Whether a Service is the controller's, and what it is to do about it.

use super::store::{CLAIMED_BY, CLAIMED_CLASS, Seen};
use crate::{
    config::Config,
    model::{Goal, Record, marks, objects::ServiceType},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stance {
    Ignore,
    Paused,
    Serve,
    Destroy,
    Release,
    /// The ledger holds nothing of it, so only the finalizer has to go.
    LetGo,
}

impl Stance {
    pub fn of(seen: Option<&Seen>, record: Option<&Record>, config: &Config) -> Self {
        let recorded = record.is_some();
        // Only the command that began a hand-over finishes it, and the Service may be in any state.
        if record.is_some_and(Record::is_changing_hands) {
            return Self::Ignore;
        }
        let Some(seen) = seen else { return if recorded { Self::Destroy } else { Self::Ignore } };
        let service = &seen.service;
        let balanced = service.kind == ServiceType::LoadBalancer;
        let class = service.class.as_deref().unwrap_or_default();
        let classed = balanced && config.controller.classes.iter().any(|ours| ours == class);
        let taken = seen.has_finalizer() && is_anothers(seen, config);
        let held = seen.has_finalizer() && !taken;
        let reclassed = seen.notes.get(CLAIMED_CLASS).is_some_and(|claimed| claimed != class);

        if !(recorded || held || (classed && !taken)) {
            Self::Ignore
        } else if marks::is_paused(service) {
            Self::Paused
        } else if marks::is_unmanaged(service) {
            match (recorded, held) {
                (true, _) => Self::Release,
                (false, true) => Self::LetGo,
                (false, false) => Self::Ignore,
            }
        } else if service.deleting {
            if recorded || held { Self::Destroy } else { Self::Ignore }
        } else if classed {
            Self::Serve
        } else if held && (!balanced || reclassed) {
            // Without the finalizer it was never served as a LoadBalancer, and so has not left.
            Self::Destroy
        } else if recorded {
            Self::Serve
        } else {
            Self::LetGo
        }
    }

    pub fn goal(self) -> Option<Goal> {
        match self {
            Self::Serve => Some(Goal::Serve),
            Self::Destroy => Some(Goal::Destroy),
            Self::Release => Some(Goal::Release(None)),
            Self::Ignore | Self::Paused | Self::LetGo => None,
        }
    }
}

/// Whether an installation with another ledger has claimed the Service.
pub fn is_anothers(seen: &Seen, config: &Config) -> bool {
    seen.notes.get(CLAIMED_BY).is_some_and(|ledger| *ledger != config.ledger_namespace)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{Stance::*, *};
    use crate::{config::CLASS, controller::testing::seen};

    /// The stance without a record, and with one.
    fn stances(metadata: Value, spec: Value) -> [Stance; 2] {
        let seen = seen(json!({"metadata": metadata, "spec": spec}));
        [None, Some(&Record::default())].map(|it| Stance::of(Some(&seen), it, &Config::default()))
    }

    fn claimed(class: &str, ledger: &str) -> Value {
        json!({
            "finalizers": [marks::FINALIZER],
            "annotations": {CLAIMED_CLASS: class, CLAIMED_BY: ledger},
        })
    }

    fn cluster_ip() -> Value {
        json!({"type": "ClusterIP", "loadBalancerClass": null})
    }

    #[test]
    fn a_class_or_a_record_makes_a_service_ours() {
        assert_eq!(stances(json!({}), json!({})), [Serve, Serve]);
        assert_eq!(stances(json!({}), json!({"loadBalancerClass": null})), [Ignore, Serve]);
        let auto_mode = json!({"loadBalancerClass": "eks.amazonaws.com/nlb"});
        assert_eq!(stances(json!({}), auto_mode)[0], Ignore);
    }

    #[test]
    fn a_service_that_goes_or_changes_type_or_class_is_destroyed() {
        assert_eq!(Stance::of(None, Some(&Record::default()), &Config::default()), Destroy);
        let deleting = json!({"deletionTimestamp": "2026-01-01T00:00:00Z"});
        assert_eq!(stances(deleting, json!({})), [Ignore, Destroy]);
        assert_eq!(stances(claimed(CLASS, "lbctl"), cluster_ip()), [Destroy, Destroy]);
        let other = json!({"loadBalancerClass": "example.com/other"});
        assert_eq!(stances(claimed(CLASS, "lbctl"), other), [Destroy, Destroy]);
    }

    #[test]
    fn neither_a_lost_ledger_nor_a_take_over_cut_short_destroys() {
        let classless = json!({"loadBalancerClass": null});
        assert_eq!(stances(claimed("", "lbctl"), classless), [LetGo, Serve]);
        let mid_hop = json!({"type": "NodePort", "loadBalancerClass": null});
        assert_eq!(stances(json!({}), mid_hop), [Ignore, Serve]);
    }

    #[test]
    fn another_installations_finalizer_is_not_ours() {
        assert_eq!(stances(claimed("example.com/other", "other"), cluster_ip())[0], Ignore);
        assert_eq!(stances(claimed(CLASS, "other"), json!({})), [Ignore, Serve]);
    }

    #[test]
    fn pausing_and_opting_out_both_beat_deletion() {
        let deleting = |key: &str, value: &str| {
            let metadata = json!({
                "deletionTimestamp": "2026-01-01T00:00:00Z",
                "finalizers": [marks::FINALIZER],
                "annotations": {key: value},
            });
            stances(metadata, json!({}))
        };
        assert_eq!(deleting(marks::PAUSED, "true"), [Paused, Paused]);
        assert_eq!(deleting(marks::PAUSED, "yes"), [Paused, Paused]);
        assert_eq!(deleting(marks::PAUSED, "false"), [Destroy, Destroy]);
        assert_eq!(deleting(marks::MANAGED, "False"), [LetGo, Release]);
    }
}
