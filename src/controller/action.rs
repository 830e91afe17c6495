//! Whether a Service is the controller's, and what it is to do about it.

use super::store::{CLAIMED_BY, CLAIMED_CLASS, WatchedService};
use crate::{
    config::Config,
    engine::Goal,
    k8s::{metadata, objects::ServiceType},
    ledger::Record,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReconcileAction {
    Ignore,
    Paused,
    Serve,
    Destroy,
    Release,
    /// The ledger holds nothing of it, so only the finalizer has to go.
    LetGo,
}

impl ReconcileAction {
    pub fn of(watched: Option<&WatchedService>, record: Option<&Record>, config: &Config) -> Self {
        let recorded = record.is_some();
        // Only the command that began a hand-over finishes it, and the Service may be in any state.
        if record.is_some_and(Record::has_unfinished_handover) {
            return Self::Ignore;
        }
        let Some(watched) = watched else {
            return if recorded { Self::Destroy } else { Self::Ignore };
        };
        let service = &watched.service;
        let balanced = service.kind == ServiceType::LoadBalancer;
        let class = service.class.as_deref().unwrap_or_default();
        let classed = balanced && config.controller.classes.iter().any(|ours| ours == class);
        let taken = watched.has_finalizer() && is_anothers(watched, config);
        let held = watched.has_finalizer() && !taken;
        let reclassed = watched.notes.get(CLAIMED_CLASS).is_some_and(|claimed| claimed != class);

        if !(recorded || held || (classed && !taken)) {
            Self::Ignore
        } else if metadata::is_paused(service) {
            Self::Paused
        } else if metadata::is_unmanaged(service) {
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
pub fn is_anothers(watched: &WatchedService, config: &Config) -> bool {
    watched.notes.get(CLAIMED_BY).is_some_and(|ledger| *ledger != config.ledger_namespace)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{ReconcileAction::*, *};
    use crate::{config::CLASS, controller::testing::watched};

    /// The stance without a record, and with one.
    fn actions(metadata: Value, spec: Value) -> [ReconcileAction; 2] {
        let watched = watched(json!({"metadata": metadata, "spec": spec}));
        [None, Some(&Record::default())]
            .map(|it| ReconcileAction::of(Some(&watched), it, &Config::default()))
    }

    fn claimed(class: &str, ledger: &str) -> Value {
        json!({
            "finalizers": [metadata::FINALIZER],
            "annotations": {CLAIMED_CLASS: class, CLAIMED_BY: ledger},
        })
    }

    fn cluster_ip() -> Value {
        json!({"type": "ClusterIP", "loadBalancerClass": null})
    }

    #[test]
    fn a_class_or_a_record_makes_a_service_ours() {
        assert_eq!(actions(json!({}), json!({})), [Serve, Serve]);
        assert_eq!(actions(json!({}), json!({"loadBalancerClass": null})), [Ignore, Serve]);
        let auto_mode = json!({"loadBalancerClass": "eks.amazonaws.com/nlb"});
        assert_eq!(actions(json!({}), auto_mode)[0], Ignore);
    }

    #[test]
    fn a_service_that_goes_or_changes_type_or_class_is_destroyed() {
        assert_eq!(
            ReconcileAction::of(None, Some(&Record::default()), &Config::default()),
            Destroy
        );
        let deleting = json!({"deletionTimestamp": "2026-01-01T00:00:00Z"});
        assert_eq!(actions(deleting, json!({})), [Ignore, Destroy]);
        assert_eq!(actions(claimed(CLASS, "lbctl"), cluster_ip()), [Destroy, Destroy]);
        let other = json!({"loadBalancerClass": "example.com/other"});
        assert_eq!(actions(claimed(CLASS, "lbctl"), other), [Destroy, Destroy]);
    }

    #[test]
    fn neither_a_lost_ledger_nor_a_take_over_cut_short_destroys() {
        let classless = json!({"loadBalancerClass": null});
        assert_eq!(actions(claimed("", "lbctl"), classless), [LetGo, Serve]);
        let mid_hop = json!({"type": "NodePort", "loadBalancerClass": null});
        assert_eq!(actions(json!({}), mid_hop), [Ignore, Serve]);
    }

    #[test]
    fn another_installations_finalizer_is_not_ours() {
        assert_eq!(actions(claimed("example.com/other", "other"), cluster_ip())[0], Ignore);
        assert_eq!(actions(claimed(CLASS, "other"), json!({})), [Ignore, Serve]);
    }

    #[test]
    fn pausing_and_opting_out_both_beat_deletion() {
        let deleting = |key: &str, value: &str| {
            let metadata = json!({
                "deletionTimestamp": "2026-01-01T00:00:00Z",
                "finalizers": [metadata::FINALIZER],
                "annotations": {key: value},
            });
            actions(metadata, json!({}))
        };
        assert_eq!(deleting(metadata::PAUSED, "true"), [Paused, Paused]);
        assert_eq!(deleting(metadata::PAUSED, "yes"), [Paused, Paused]);
        assert_eq!(deleting(metadata::PAUSED, "false"), [Destroy, Destroy]);
        assert_eq!(deleting(metadata::MANAGED, "False"), [LetGo, Release]);
    }
}
