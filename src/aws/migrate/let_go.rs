//! Keeps the controller from taking up again a Service that was released, and undoes that.

use super::{Desk, manifest, subject};
use crate::{
    engine::{Draft, Plan, Verb},
    k8s::{
        metadata,
        metadata::{FINALIZER, MANAGED},
        migration::{KubeWrite, Phase, ServiceMigration},
        objects::Service,
    },
    model::ServiceId,
};

impl Desk<'_> {
    pub(super) fn let_go(self, id: &ServiceId, plan: &mut Plan) {
        let Some(service) = self.live(id) else { return };
        let classes = &self.config.controller.classes;
        let is_classed = service.class.iter().any(|class| classes.contains(class));
        if is_classed && !metadata::is_unmanaged(service) {
            let migration = ServiceMigration::annotating(service, MANAGED, Some("false"));
            plan.prepend(edit(
                service,
                migration,
                Verb::Release,
                "so that the controller leaves it alone",
            ));
        }
        // Last, since a Service that is gone and still recorded would be destroyed.
        if service.finalizers.iter().any(|finalizer| finalizer == FINALIZER) {
            let (uid, finalizer) = (service.uid.clone(), Some(FINALIZER.to_owned()));
            let migration = ServiceMigration { uid, finalizer, ..ServiceMigration::default() };
            plan.append(edit(
                service,
                migration,
                Verb::Release,
                "nothing holds up its deletion any more",
            ));
        }
    }

    pub(super) fn welcome_back(self, id: &ServiceId, plan: &mut Plan) {
        let service =
            self.live(id).filter(|it| metadata::is_unmanaged(it) && !plan.blocks(&id.into()));
        if let Some(service) = service {
            let migration = ServiceMigration::annotating(service, MANAGED, None);
            plan.append(edit(
                service,
                migration,
                Verb::Adopt,
                "or the controller would release it again",
            ));
        }
    }
}

fn edit(service: &Service, migration: ServiceMigration, verb: Verb, reason: &str) -> Draft {
    let mut draft = Draft::new((&service.id).into());
    let arrived = migration.at(service, Phase::Final);
    draft.section.advice.extend(manifest::advice(&migration, service));
    let write = KubeWrite::Move {
        service: service.id.clone(),
        migration: migration.into(),
        to: Phase::Final,
        address: None,
    };
    let step = draft.step(verb, &subject(&service.id), reason);
    step.changes(manifest::differences(service, &arrived)).act(write).add();
    draft
}
