//! Keeps the controller from taking up again a Service that was released, and undoes that.

use super::{Desk, manifest, subject};
use crate::{
    model::{
        ServiceId,
        handover::{KubeWrite, Passage, Stage},
        marks::{self, FINALIZER, MANAGED},
        objects::Service,
    },
    plan::{Draft, Plan, Verb},
};

impl Desk<'_> {
    pub(super) fn let_go(self, id: &ServiceId, plan: &mut Plan) {
        let Some(service) = self.live(id) else { return };
        let classes = &self.config.controller.classes;
        let is_classed = service.class.iter().any(|class| classes.contains(class));
        if is_classed && !marks::is_unmanaged(service) {
            let passage = Passage::annotating(service, MANAGED, Some("false"));
            plan.prepend(edit(
                service,
                passage,
                Verb::Release,
                "so that the controller leaves it alone",
            ));
        }
        // Last, since a Service that is gone and still recorded would be destroyed.
        if service.finalizers.iter().any(|finalizer| finalizer == FINALIZER) {
            let (uid, finalizer) = (service.uid.clone(), Some(FINALIZER.to_owned()));
            let passage = Passage { uid, finalizer, ..Passage::default() };
            plan.append(edit(
                service,
                passage,
                Verb::Release,
                "nothing holds up its deletion any more",
            ));
        }
    }

    pub(super) fn welcome_back(self, id: &ServiceId, plan: &mut Plan) {
        let service =
            self.live(id).filter(|it| marks::is_unmanaged(it) && !plan.blocks(&id.into()));
        if let Some(service) = service {
            let passage = Passage::annotating(service, MANAGED, None);
            plan.append(edit(
                service,
                passage,
                Verb::Adopt,
                "or the controller would release it again",
            ));
        }
    }
}

fn edit(service: &Service, passage: Passage, verb: Verb, reason: &str) -> Draft {
    let mut draft = Draft::new((&service.id).into());
    let arrived = passage.at(service, Stage::Arrived);
    draft.section.advice.extend(manifest::advice(&passage, service));
    let write = KubeWrite::Move {
        service: service.id.clone(),
        passage: passage.into(),
        to: Stage::Arrived,
        address: None,
    };
    let step = draft.step(verb, &subject(&service.id), reason);
    step.changes(manifest::differences(service, &arrived)).act(write).add();
    draft
}
