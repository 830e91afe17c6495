//! Decides which Services are lbctl's, and what the controller is to do about each.

use std::collections::BTreeSet;

use crate::{
    config::Config,
    engine::Goal,
    k8s::{
        metadata,
        objects::{Objects, Service, ServiceType},
    },
    ledger::{Record, Records},
    model::ServiceId,
};

/// A Service, with the annotations that the controller wrote when it added its finalizer.
#[derive(Debug, Clone, Copy)]
pub struct ClaimedService<'a> {
    pub service: &'a Service,
    /// This is the class that the Service had when it was claimed. It is empty for no class.
    pub claimed_class: Option<&'a str>,
    /// This is the ledger namespace of the installation that claimed the Service.
    pub claimed_by: Option<&'a str>,
}

impl ClaimedService<'_> {
    /// Returns whether another installation of lbctl has claimed the Service.
    pub fn is_other_installations(&self, config: &Config) -> bool {
        self.claimed_by.is_some_and(|namespace| namespace != config.ledger_namespace)
    }
}

fn has_class_of_lbctl(service: &Service, config: &Config) -> bool {
    service.kind == ServiceType::LoadBalancer && config.has_class_of(service)
}

/// Returns the Services that `-A` selects: those that ask for lbctl, and those in the ledger.
pub fn services_of_lbctl(
    objects: &Objects,
    records: &Records,
    config: &Config,
) -> BTreeSet<ServiceId> {
    let asking = objects
        .services
        .values()
        .filter(|service| has_class_of_lbctl(service, config) && !metadata::is_unmanaged(service));
    asking.map(|service| &service.id).chain(records.all_services()).cloned().collect()
}

/// The action that the controller takes for a Service.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReconcileAction {
    Ignore,
    Paused,
    Serve,
    Destroy,
    Release,
    /// The Service has no record, so only the finalizer has to be removed.
    RemoveFinalizer,
}

impl ReconcileAction {
    /// Chooses the action for a Service. `claimed` is absent if the Service is not in the cluster.
    pub fn of(
        claimed: Option<ClaimedService<'_>>,
        record: Option<&Record>,
        config: &Config,
    ) -> Self {
        let is_recorded = record.is_some();
        // Only a command finishes a handover. Until then the Service may be in any state.
        if let Some(record) = record.filter(|record| record.has_unfinished_handover()) {
            let is_served = |ClaimedService { service, .. }: ClaimedService<'_>| {
                record
                    .handover
                    .as_ref()
                    .is_some_and(|handover| handover.is_served_by_lbctl(service))
                    && !(service.deleting
                        || metadata::is_paused(service)
                        || metadata::is_unmanaged(service))
            };
            return if claimed.is_some_and(is_served) { Self::Serve } else { Self::Ignore };
        }
        let Some(claimed @ ClaimedService { service, claimed_class, .. }) = claimed else {
            return if is_recorded { Self::Destroy } else { Self::Ignore };
        };
        let has_class = has_class_of_lbctl(service, config);
        let has_other_finalizer =
            metadata::has_finalizer(service) && claimed.is_other_installations(config);
        let has_our_finalizer = metadata::has_finalizer(service) && !has_other_finalizer;
        let has_changed_class = claimed_class
            .is_some_and(|class| class != service.class.as_deref().unwrap_or_default());
        if !(is_recorded || has_our_finalizer || (has_class && !has_other_finalizer)) {
            Self::Ignore
        } else if metadata::is_paused(service) {
            Self::Paused
        } else if metadata::is_unmanaged(service) {
            match (is_recorded, has_our_finalizer) {
                (true, _) => Self::Release,
                (false, true) => Self::RemoveFinalizer,
                (false, false) => Self::Ignore,
            }
        } else if service.deleting {
            if is_recorded || has_our_finalizer { Self::Destroy } else { Self::Ignore }
        } else if has_class {
            Self::Serve
        } else if has_our_finalizer
            && (service.kind != ServiceType::LoadBalancer || has_changed_class)
        {
            // Only the finalizer shows that the Service was once served as a LoadBalancer. A
            // Service without it has not stopped being one, so it is not destroyed.
            Self::Destroy
        } else if is_recorded {
            Self::Serve
        } else {
            Self::RemoveFinalizer
        }
    }

    /// Returns the goal to plan for, or `None` if the action needs no plan.
    pub fn goal(self) -> Option<Goal> {
        match self {
            Self::Serve => Some(Goal::Serve),
            Self::Destroy => Some(Goal::Destroy),
            Self::Release => Some(Goal::Release(None)),
            Self::Ignore | Self::Paused | Self::RemoveFinalizer => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{ReconcileAction::*, *};
    use crate::{config::CLASS, k8s::convert};

    const CLAIMED_CLASS: &str = "claimed-class";
    const CLAIMED_BY: &str = "claimed-by";

    /// Returns the action without a record, and then with one. The Service has lbctl's class unless
    /// `spec` says otherwise.
    fn actions(metadata: Value, spec: Value) -> [ReconcileAction; 2] {
        let mut object = json!({"metadata": metadata, "spec": {"type": "LoadBalancer", "loadBalancerClass": CLASS}});
        object["spec"].as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        let service = &convert::service(&serde_json::from_value(object.clone()).unwrap());
        let [claimed_class, claimed_by] =
            [CLAIMED_CLASS, CLAIMED_BY].map(|key| object["metadata"]["annotations"][key].as_str());
        let claimed = ClaimedService { service, claimed_class, claimed_by };
        [None, Some(&Record::default())]
            .map(|record| ReconcileAction::of(Some(claimed), record, &Config::default()))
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
        assert_eq!(actions(claimed("", "lbctl"), classless), [RemoveFinalizer, Serve]);
        let changing_class = json!({"type": "NodePort", "loadBalancerClass": null});
        assert_eq!(actions(json!({}), changing_class), [Ignore, Serve]);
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
        assert_eq!(deleting(metadata::MANAGED, "False"), [RemoveFinalizer, Release]);
    }
}
