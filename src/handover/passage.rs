//! The passages by which a Service leaves, or goes to, one of AWS's controllers.

use crate::{
    config::{CLASS, Config},
    model::{
        aws::{DELETION_PROTECTION, Dialect},
        handover::{Annotations, Hop, Passage},
        marks,
        objects::{Service, ServiceType},
    },
    service::{CLOUD_FINALIZER, Driver, LBC_FINALIZER, keys},
};

/// Without a target type beside it, this value of the type annotation keeps both controllers out.
const EXTERNAL: &str = "external";

/// From its driver. Without one, it is a Service that only a TargetGroupBinding connects.
pub fn to_lbctl(service: &Service, driver: Option<Driver>, config: &Config) -> Passage {
    let classes = &config.controller.classes;
    let is_balanced = service.kind == ServiceType::LoadBalancer;
    let is_classed = is_balanced && service.class.iter().any(|class| classes.contains(class));
    let class = classes.iter().find(|it| **it != config.lbc.class).or(classes.first());
    let hops = !is_classed && (driver.is_some() || !is_balanced);
    let mut passage = Passage {
        uid: service.uid.clone(),
        hop: hops.then(|| Hop::new(service, class.map_or(CLASS, |class| class))),
        ..Passage::default()
    };
    match driver {
        Some(Driver::Lbc) => {
            passage.finalizer = Some(LBC_FINALIZER.to_owned());
            unclaim(&mut passage, service);
            // Should LBC get its finalizer back on, this stops the teardown that would follow.
            let key = keys::ATTRIBUTES.to_string();
            let stated = service.annotations.get(&key).map(|it| it.trim().trim_end_matches(','));
            let stated = stated.filter(|it| !it.is_empty()).map(|it| format!("{it},"));
            let guarded = format!("{}{DELETION_PROTECTION}=true", stated.unwrap_or_default());
            passage.hold(service, &key, Some(&guarded));
        }
        Some(Driver::InTree) => {
            passage.finalizer = Some(CLOUD_FINALIZER.to_owned());
            unclaim(&mut passage, service);
            // For good: the provider may look late, and with `nlb` back it would delete everything.
            passage.finally.put(&keys::TYPE.to_string(), Some(EXTERNAL));
            passage.finally.put(&keys::DIALECT.to_string(), Some(Dialect::InTree));
        }
        Some(Driver::EksAutoMode) | None => {}
    }
    passage
}

/// `stated` holds the annotations that keep LBC from changing what it finds.
pub fn to_lbc(service: &Service, stated: &Annotations, config: &Config) -> Passage {
    let class = &config.lbc.class;
    let mut passage = Passage {
        uid: service.uid.clone(),
        finalizer: Some(marks::FINALIZER.to_owned()),
        hop: service.class.as_ref().filter(|it| *it != class).map(|_| Hop::new(service, class)),
        ..Passage::default()
    };
    unclaim(&mut passage, service);
    let is_claimed =
        service.annotations.get(&keys::TYPE.to_string()).is_some_and(|it| it == "nlb-ip");
    if service.class.is_none() && !is_claimed {
        passage.finally.put(&keys::TYPE.to_string(), Some(EXTERNAL));
    }
    passage.finally.extend(stated);
    passage
}

/// As a NodePort it has no source ranges, so a controller that claimed it would open it to all.
fn unclaim(passage: &mut Passage, service: &Service) {
    passage.hold(service, &keys::TYPE.to_string(), Some(EXTERNAL));
    passage.hold(service, &keys::TARGET_TYPE.to_string(), None);
}

/// A recorded passage, if it is this Service's. What a hop must give back is read afresh for as
/// long as the Service has not set out, since it may have been edited.
pub fn resumed(recorded: &Passage, service: &Service) -> Option<Passage> {
    let mut passage = Some(recorded.clone()).filter(|it| it.uid == service.uid)?;
    if service.kind == ServiceType::LoadBalancer {
        passage.hop = passage.hop.map(|hop| Hop::new(service, &hop.class));
    }
    Some(passage)
}
