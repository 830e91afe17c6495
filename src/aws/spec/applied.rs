//! Tells, with no call to AWS, whether a Service has changed since it was last applied in full.

use crate::{
    aws::model::{Destination, PRESERVE_CLIENT_IP, PROXY_PROTOCOL, Spec},
    k8s::objects::Objects,
    ledger::{AppliedDigest, Record, Records},
    model::{ServiceId, digest},
};

/// How a Service differs from what was last applied in full.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Difference {
    None,
    Targets,
    /// The attributes differ. The targets may differ too.
    Attributes,
    /// Something else differs, or the record does not tell.
    Other,
}

/// Returns the digests that a record keeps of what a Service asks for.
pub fn applied_digest(spec: &Spec) -> AppliedDigest {
    let mut shape = spec.clone();
    let mut attributes = vec![std::mem::take(&mut shape.attributes)];
    for listener in shape.ports.values_mut() {
        attributes.push(std::mem::take(&mut listener.attributes));
        for route in &mut listener.routes {
            let Destination::Backend(target_group) = &mut route.to else { continue };
            // These two attributes affect rules and blockers, so they stay in the `shape` digest.
            let is_plain =
                |key: &String, _: &mut String| key != PRESERVE_CLIENT_IP && key != PROXY_PROTOCOL;
            attributes.push(target_group.attributes.extract_if(.., is_plain).collect());
        }
    }
    AppliedDigest { shape: digest(&shape), attributes: digest(&attributes) }
}

/// Compares a Service with what its record says was last applied in full. `spec` is absent if the
/// Service cannot be read.
pub fn difference(
    id: &ServiceId,
    spec: Option<&Spec>,
    objects: &Objects,
    records: &Records,
) -> Difference {
    // No tag is read here, so only a record that names this ledger can be trusted.
    let record = records.of(id).filter(|record| record.ledger.as_ref() == Some(&records.ledger));
    let Some((record, spec)) = record.zip(spec) else { return Difference::Other };
    let current = applied_digest(spec);
    match &record.applied {
        Some(applied) if *applied == current && has_current_targets(record, objects) => {
            Difference::None
        }
        Some(applied) if *applied == current => Difference::Targets,
        Some(applied) if applied.shape == current.shape => Difference::Attributes,
        Some(_) | None => Difference::Other,
    }
}

/// Returns whether the record has every target that is wanted, and no other.
pub fn has_current_targets(record: &Record, objects: &Objects) -> bool {
    record.resources.values().filter(|entry| !entry.is_being_removed()).all(|entry| {
        let selection = entry
            .role
            .as_ref()
            .and_then(|role| super::select::select(&role.target_source, objects));
        selection.is_none_or(|selection| {
            !entry.has_pending_target() && entry.targets().iter().eq(selection.wanted.keys())
        })
    })
}
