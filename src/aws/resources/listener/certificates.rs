//! Plans the list of certificates that a TLS listener offers by SNI.

use std::{borrow::Cow, collections::BTreeSet};

use crate::{
    aws::{
        context::Context,
        model::{Arn, Draft, Tls, TlsSpec, Write},
        resources::resolved::ListenerUpdate,
    },
    engine::{
        ManagedResource, Output, StepId,
        merge::{Decision, Merge},
    },
    model::{Field, FieldKind},
};

/// The certificates that join or leave the list. Only a TLS listener has a list, and its default
/// certificate cannot leave it. So some writes come before the listener's own, and the rest after it.
pub struct CertificatesDiff {
    before_listener: Vec<Decision<Arn>>,
    after_listener: Vec<Decision<Arn>>,
    /// This certificate stops being the default, and leaves the list although lbctl did not put it there.
    pub replaced_default: Option<Arn>,
}

/// `before` and `after` are the listener's TLS settings today and once the plan is applied.
pub fn diff(
    context: &Context<'_>,
    managed: &ManagedResource,
    spec: Option<&TlsSpec>,
    before: Option<&Tls>,
    after: Option<&Tls>,
    output: &mut Output,
) -> CertificatesDiff {
    let mut desired = BTreeSet::new();
    if let Some(TlsSpec { sni, certificate, .. }) = spec {
        // LBC lists the default certificate too. On someone else's listener that would be a change.
        desired.extend(sni.iter().filter(|arn| managed.is_created() || *arn != certificate));
    }
    let changes_default =
        before.zip(after).is_some_and(|(before, after)| before.certificate != after.certificate);
    let has_opinion = changes_default
        || !desired.is_empty()
        || managed.entry.claimed(FieldKind::Certificate).next().is_some();
    let listed =
        (has_opinion && before.is_some()).then(|| context.observed.certificates(&managed.arn()));
    let cannot_leave = |arn: &Arn| {
        after.or(before).is_some_and(|tls| tls.certificate == *arn) && !desired.contains(arn)
    };
    let observed = listed.into_iter().flatten().filter(|arn| !cannot_leave(arn));
    let observed: Vec<&Arn> = observed.collect();
    // Other controllers list the default certificate too. On an owned listener it goes with its role.
    let replaced_default = before.map(|tls| &tls.certificate).filter(|old| {
        managed.is_owned() && spec.is_some() && observed.contains(old) && !desired.contains(old)
    });
    let mut entry = Cow::Borrowed(&managed.entry);
    if let Some(old) = replaced_default {
        entry.to_mut().claims.entry(Field::new(FieldKind::Certificate, old)).or_default();
    }
    let merged = Merge::new(&entry).set(FieldKind::Certificate, desired.iter().copied(), observed);
    let comes_first =
        |write: &Decision<Arn>| before.is_some() && (after.is_none() || !write.removes());
    let (before_listener, after_listener) =
        output.accept(managed, merged).into_iter().partition(comes_first);
    CertificatesDiff {
        before_listener,
        after_listener,
        replaced_default: replaced_default.cloned(),
    }
}

/// Adds the steps for the certificates around those that `listener_steps` adds for the listener itself.
/// That function is given the steps which it has to run after.
pub fn around(
    managed: &ManagedResource,
    diff: &CertificatesDiff,
    draft: &mut Draft,
    listener_steps: impl FnOnce(Vec<StepId>, &mut Draft) -> Option<ListenerUpdate>,
) -> Option<ListenerUpdate> {
    let first = steps(managed, &diff.before_listener, draft);
    let update = listener_steps(first, draft);
    draft.running_after(update.as_ref().map(|update| update.step), |draft| {
        steps(managed, &diff.after_listener, draft)
    });
    update
}

/// AWS takes one certificate in a call.
fn steps(managed: &ManagedResource, writes: &[Decision<Arn>], draft: &mut Draft) -> Vec<StepId> {
    let step = |write: &Decision<Arn>| {
        let (listener, certificate) = (managed.arn(), write.key.clone());
        let call = if write.removes() {
            Write::RemoveCertificate { listener, certificate }
        } else {
            Write::AddCertificate { listener, certificate }
        };
        Some(draft.update(managed, std::slice::from_ref(write))?.call(call).add())
    };
    writes.iter().filter_map(step).collect()
}
