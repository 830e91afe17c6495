//! Builds the migrations that move a Service from or to one of the other controllers on AWS.

use crate::{
    aws::{
        model::{DELETION_PROTECTION, Dialect},
        spec::{LBC_FINALIZER, OtherController, keys},
    },
    config::Config,
    k8s::{
        metadata,
        metadata::CLOUD_FINALIZER,
        migration::{Annotations, ClassChange, ServiceMigration},
        objects::{Service, ServiceType},
    },
};

/// LBC and the in-tree provider both ignore a Service whose type annotation has this value, as long
/// as the Service has no target type annotation.
const EXTERNAL: &str = "external";

/// Returns the migration from the other controller to lbctl. If there is no other controller, only
/// a TargetGroupBinding connects the Service to the load balancer.
pub fn to_lbctl(
    service: &Service,
    other_controller: Option<OtherController>,
    config: &Config,
) -> ServiceMigration {
    let is_load_balancer = service.kind == ServiceType::LoadBalancer;
    let has_lbctl_class = is_load_balancer && config.has_class_of(service);
    let changes_class = !has_lbctl_class && (other_controller.is_some() || !is_load_balancer);
    let mut migration = ServiceMigration {
        uid: service.uid.clone(),
        class_change: changes_class
            .then(|| ClassChange::new(service, config.class_after_take_over())),
        ..ServiceMigration::default()
    };
    match other_controller {
        Some(OtherController::Lbc) => {
            migration.finalizer = Some(LBC_FINALIZER.to_owned());
            hide_from_controllers(&mut migration, service);
            // If LBC adds its finalizer again, deletion protection stops the teardown that would
            // follow.
            let key = keys::ATTRIBUTES.to_string();
            let stated = service
                .annotations
                .get(&key)
                .map(|attributes| attributes.trim().trim_end_matches(','));
            let stated = stated
                .filter(|attributes| !attributes.is_empty())
                .map(|attributes| format!("{attributes},"));
            let guarded = format!("{}{DELETION_PROTECTION}=true", stated.unwrap_or_default());
            migration.set_temporarily(service, &key, Some(&guarded));
        }
        Some(OtherController::InTree) => {
            migration.finalizer = Some(CLOUD_FINALIZER.to_owned());
            hide_from_controllers(&mut migration, service);
            // This annotation is permanent. The in-tree provider may process the Service late, and
            // it would delete everything if the type were `nlb` again.
            migration.final_annotations.put(&keys::TYPE.to_string(), Some(EXTERNAL));
            migration.final_annotations.put(&keys::DIALECT.to_string(), Some(Dialect::InTree));
        }
        Some(OtherController::EksAutoMode) | None => {}
    }
    migration
}

/// Returns the migration from lbctl to LBC. `stated` holds the annotations that keep LBC from
/// changing the existing resources.
pub fn to_lbc(service: &Service, stated: &Annotations, config: &Config) -> ServiceMigration {
    let class = &config.lbc.class;
    let mut migration = ServiceMigration {
        uid: service.uid.clone(),
        finalizer: Some(metadata::FINALIZER.to_owned()),
        class_change: service
            .class
            .as_ref()
            .is_some_and(|current| current != class)
            .then(|| ClassChange::new(service, class)),
        ..ServiceMigration::default()
    };
    hide_from_controllers(&mut migration, service);
    let is_claimed =
        service.annotations.get(&keys::TYPE.to_string()).is_some_and(|value| value == "nlb-ip");
    if service.class.is_none() && !is_claimed {
        migration.final_annotations.put(&keys::TYPE.to_string(), Some(EXTERNAL));
    }
    migration.final_annotations.extend(stated);
    migration
}

/// Sets interim annotations that make the other controllers ignore the Service. The Service has no
/// source ranges while it is a NodePort, so a controller that claimed it would admit every client.
fn hide_from_controllers(migration: &mut ServiceMigration, service: &Service) {
    migration.set_temporarily(service, &keys::TYPE.to_string(), Some(EXTERNAL));
    migration.set_temporarily(service, &keys::TARGET_TYPE.to_string(), None);
}
