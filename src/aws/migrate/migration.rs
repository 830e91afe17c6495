//! The passages by which a Service leaves, or goes to, one of AWS's controllers.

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

/// Without a target type beside it, this value of the type annotation keeps both controllers out.
const EXTERNAL: &str = "external";

/// From its driver. Without one, it is a Service that only a TargetGroupBinding connects.
pub fn to_lbctl(
    service: &Service,
    other_controller: Option<OtherController>,
    config: &Config,
) -> ServiceMigration {
    let is_balanced = service.kind == ServiceType::LoadBalancer;
    let is_classed = is_balanced && config.has_class_of(service);
    let changes_class = !is_classed && (other_controller.is_some() || !is_balanced);
    let mut migration = ServiceMigration {
        uid: service.uid.clone(),
        class_change: changes_class
            .then(|| ClassChange::new(service, config.class_after_take_over())),
        ..ServiceMigration::default()
    };
    match other_controller {
        Some(OtherController::Lbc) => {
            migration.finalizer = Some(LBC_FINALIZER.to_owned());
            unclaim(&mut migration, service);
            // Should LBC get its finalizer back on, this stops the teardown that would follow.
            let key = keys::ATTRIBUTES.to_string();
            let stated = service.annotations.get(&key).map(|it| it.trim().trim_end_matches(','));
            let stated = stated.filter(|it| !it.is_empty()).map(|it| format!("{it},"));
            let guarded = format!("{}{DELETION_PROTECTION}=true", stated.unwrap_or_default());
            migration.hold(service, &key, Some(&guarded));
        }
        Some(OtherController::InTree) => {
            migration.finalizer = Some(CLOUD_FINALIZER.to_owned());
            unclaim(&mut migration, service);
            // For good: the provider may look late, and with `nlb` back it would delete everything.
            migration.final_annotations.put(&keys::TYPE.to_string(), Some(EXTERNAL));
            migration.final_annotations.put(&keys::DIALECT.to_string(), Some(Dialect::InTree));
        }
        Some(OtherController::EksAutoMode) | None => {}
    }
    migration
}

/// `stated` holds the annotations that keep LBC from changing what it finds.
pub fn to_lbc(service: &Service, stated: &Annotations, config: &Config) -> ServiceMigration {
    let class = &config.lbc.class;
    let mut migration = ServiceMigration {
        uid: service.uid.clone(),
        finalizer: Some(metadata::FINALIZER.to_owned()),
        class_change: service
            .class
            .as_ref()
            .filter(|it| *it != class)
            .map(|_| ClassChange::new(service, class)),
        ..ServiceMigration::default()
    };
    unclaim(&mut migration, service);
    let is_claimed =
        service.annotations.get(&keys::TYPE.to_string()).is_some_and(|it| it == "nlb-ip");
    if service.class.is_none() && !is_claimed {
        migration.final_annotations.put(&keys::TYPE.to_string(), Some(EXTERNAL));
    }
    migration.final_annotations.extend(stated);
    migration
}

/// As a NodePort it has no source ranges, so a controller that claimed it would open it to all.
fn unclaim(migration: &mut ServiceMigration, service: &Service) {
    migration.hold(service, &keys::TYPE.to_string(), Some(EXTERNAL));
    migration.hold(service, &keys::TARGET_TYPE.to_string(), None);
}

/// A recorded passage, if it is this Service's. What a hop must give back is read afresh for as
/// long as the Service has not set out, since it may have been edited.
pub fn resumed(recorded: &ServiceMigration, service: &Service) -> Option<ServiceMigration> {
    let mut migration = Some(recorded.clone()).filter(|it| it.uid == service.uid)?;
    if service.kind == ServiceType::LoadBalancer {
        migration.class_change = migration
            .class_change
            .map(|class_change| ClassChange::new(service, &class_change.class));
    }
    Some(migration)
}
