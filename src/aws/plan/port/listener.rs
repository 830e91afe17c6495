//! A listener's own settings and certificates.

use std::collections::{BTreeMap, BTreeSet};

use super::Leg;
use crate::{
    aws::{
        model::{Alpn, Arn, Listener, ListenerSettings, ListenerSpec, Protocol, Spec, Tls, Write},
        plan::{
            Held, Planned, Planner, holding::new_entry, load_balancer::Nlb, planner::Repointed,
            signal, written_fields,
        },
    },
    config::DEFAULT_SSL_POLICY,
    engine::{
        StepId, Verb, conflict, merge,
        merge::{Decision, Merged, Sides, outcome},
    },
    model::{Change, FieldKind, Key, Kind, Resource, Severity, join},
};

pub const FORWARD: &str = "forward";
const PROTOCOL: &str = "protocol";
const CERTIFICATE: &str = "certificate";
const POLICY: &str = "ssl-policy";
const ALPN: &str = "alpn";
const STICKY: &str = "sticky";

pub type Setting = Decision<&'static str>;

/// By name, since a group that is yet to be created has no ARN: `web`, or `blue=90, green=10`.
pub fn forward_text<'n>(target_groups: impl IntoIterator<Item = (&'n str, u16)>) -> String {
    let target_groups: BTreeMap<_, _> = target_groups.into_iter().collect();
    match target_groups.len() {
        1 => join(target_groups.keys()),
        _ => join(target_groups.iter().map(|(name, weight)| format!("{name}={weight}"))),
    }
}

/// Reads what [`forward_text`] wrote.
pub fn forwarded(text: &str) -> impl Iterator<Item = (&str, u16)> {
    let parts = text.split(", ").map(|part| part.split_once('=').unwrap_or((part, "1")));
    parts.filter_map(|(name, weight)| Some((name, weight.parse().ok()?)))
}

fn wanted_forward(legs: &[Leg]) -> String {
    forward_text(legs.iter().map(|leg| (&*leg.name, leg.weight)))
}

/// Each setting's sides. Without a wish, nothing is desired. What a plain listener lacks is empty.
fn sides(
    now: &ListenerSettings,
    forward: String,
    wish: Option<(&ListenerSpec, &[Leg])>,
) -> [(&'static str, Sides); 6] {
    let (port, has) = (wish.map(|it| it.0), now.tls.as_ref());
    let tls = port.and_then(|port| port.tls.as_ref());
    // Giving up TLS takes these with it, and their prior values have to be remembered.
    let drops_tls = port.is_some() && tls.is_none() && has.is_some();
    let policy = tls.and_then(|it| it.policy.stated.clone()).or(drops_tls.then(String::new));
    let alpn = tls.and_then(|it| it.alpn).or(drops_tls.then_some(Alpn::None));
    let certificate = port.map(|_| tls.map_or("", |it| &it.certificate));
    [
        (PROTOCOL, Sides::new(port.map(|port| port.protocol), now.protocol)),
        (CERTIFICATE, Sides::new(certificate, has.map_or("", |it| &it.certificate)).or_back_to("")),
        (
            POLICY,
            Sides::new(policy.as_deref(), has.map_or("", |it| &it.policy))
                .or_back_to(tls.map_or("", |it| &it.policy.default)),
        ),
        (ALPN, Sides::new(alpn, has.map_or(Alpn::None, |it| it.alpn)).or_back_to(Alpn::None)),
        (
            STICKY,
            Sides::new(port.map(|it| it.sticky).filter(|it| *it), now.sticky).or_back_to(false),
        ),
        (FORWARD, Sides::new(wish.map(|it| wanted_forward(it.1)), forward)),
    ]
}

/// The settings once the decisions are written, but for where it forwards to.
fn decided(now: &ListenerSettings, writes: &[Setting], default_policy: &str) -> ListenerSettings {
    let protocol = outcome(writes, &PROTOCOL, now.protocol);
    let has = now.tls.as_ref();
    let policy = outcome(writes, &POLICY, has.map_or(String::new(), |it| it.policy.clone()));
    let tls = (protocol == Protocol::Tls).then(|| Tls {
        certificate: outcome(
            writes,
            &CERTIFICATE,
            has.map_or(String::new(), |it| it.certificate.to_string()),
        )
        .into(),
        policy: if policy.is_empty() { default_policy.to_owned() } else { policy },
        alpn: outcome(writes, &ALPN, has.map_or(Alpn::None, |it| it.alpn)),
    });
    ListenerSettings {
        protocol,
        forward: now.forward.clone(),
        sticky: outcome(writes, &STICKY, now.sticky),
        tls,
    }
}

fn differences(before: &ListenerSettings, after: &ListenerSettings) -> Vec<Change> {
    written_fields::changes(
        &written_fields::of_listener(before),
        written_fields::of_listener(after),
    )
}

fn forward_to(legs: &[Leg]) -> BTreeMap<Arn, u16> {
    legs.iter().map(|leg| (leg.arn.clone(), leg.weight)).collect()
}

impl Planner<'_> {
    pub(super) fn create_listener(
        &mut self,
        nlb: &Nlb,
        spec: &Spec,
        port: u16,
        wish: &ListenerSpec,
        legs: &[Leg],
    ) -> Held {
        let tls = wish.tls.as_ref().map(|tls| Tls {
            certificate: tls.certificate.clone(),
            policy: tls.policy.or_default(),
            alpn: tls.alpn.unwrap_or(Alpn::None),
        });
        let settings = ListenerSettings {
            protocol: wish.protocol,
            forward: forward_to(legs),
            sticky: wish.sticky,
            tls,
        };
        let (key, mut entry) = (Key::listener(port), new_entry(&nlb.held.entry.name));
        let fields = sides(&settings, wanted_forward(legs), Some((wish, legs)));
        let claims = merge::Merge::new(&entry).fields(FieldKind::Setting, fields).notes;
        let shown: Vec<_> =
            claims.iter().map(|it| Change { observed: None, ..it.change.clone() }).collect();
        entry.claims.extend(claims.into_iter().filter_map(|it| Some((it.change.field, it.claim?))));

        let tags = self.first_tags(&key, entry.ownership, &spec.tags);
        let fields = written_fields::of_new_listener(&settings, &tags);
        let write = Write::CreateListener { load_balancer: nlb.held.arn(), port, settings, tags };
        let (admitted, moved) =
            (signal::admitted(&self.mark.owner), signal::moved(&self.mark.owner));
        let held =
            self.create(key, Resource::new(Kind::Listener, port), entry, write, fields, |step| {
                let step = step
                    .after(nlb.held.ready)
                    .after(nlb.readdressed)
                    .awaits(admitted)
                    .awaits(moved);
                step.after(legs.iter().flat_map(|leg| leg.ready.clone())).changes(shown)
            });
        let (_, certificates) =
            self.merge_certificates(&held, wish.tls.as_ref().map(|tls| &tls.sni), None, None);
        self.write_certificates(&held, &certificates, None);
        held
    }

    fn merge_settings(
        &self,
        held: &Held,
        listener: &Listener,
        wish: Option<(&ListenerSpec, &[Leg])>,
    ) -> Merged<&'static str> {
        let now = &listener.settings;
        let forward = forward_text(now.forward.iter().map(|(arn, weight)| (arn.name(), *weight)));
        // The only other claimant is a Service that gave the port up.
        merge::Merge::new(&held.entry)
            .forced(self.request.options.force_conflicts)
            .fields(FieldKind::Setting, sides(now, forward, wish))
    }

    pub(super) fn sync_listener(
        &mut self,
        nlb: &Nlb,
        held: &Held,
        listener: &Listener,
        wish: &ListenerSpec,
        legs: &[Leg],
    ) -> Planned {
        let mut merged = self.merge_settings(held, listener, Some((wish, legs)));
        if let Some(at) =
            merged.conflicts.iter().position(|it| ![ALPN, STICKY].contains(&&*it.field.name))
        {
            return Err(conflict(
                &held.resource,
                merged.conflicts.swap_remove(at),
                Severity::Blocker,
            )
            .into());
        }
        let writes = self.draft.settle_after(held.ready, &held.resource, &held.key, merged);
        let (now, tls) = (&listener.settings, wish.tls.as_ref());
        let mut settings =
            decided(now, &writes, tls.map_or(DEFAULT_SSL_POLICY, |it| &it.policy.default));
        settings.forward = forward_to(legs);

        // LBC lists the default certificate too. On someone else's listener that would be a change.
        let is_needed = |arn: &&Arn| {
            held.entry.ownership.is_created() || tls.is_some_and(|it| it.certificate != **arn)
        };
        let sni: Option<BTreeSet<Arn>> =
            tls.map(|tls| tls.sni.iter().filter(is_needed).cloned().collect());
        let (first, later) =
            self.merge_certificates(held, sni.as_ref(), now.tls.as_ref(), settings.tls.as_ref());
        let mut after = self.write_certificates(held, &first, None);

        let repoints = writes.iter().find(|write| write.key == FORWARD);
        let mut cuts = settings.protocol != now.protocol;
        if let Some(forward) = repoints {
            let prepared = self.prepare_swap(nlb, held, listener, legs, forward)?;
            cuts |= prepared.cuts;
            after.extend(prepared.steps);
        }
        let modified = (!writes.is_empty()).then(|| {
            let (owner, to) = (self.mark.owner.clone(), settings.forward.keys().cloned().collect());
            let verb = if repoints.is_some() { Verb::Replace } else { Verb::Update };
            let step = self
                .draft
                .step(verb, &held.resource, merge::reason(&writes))
                .after(held.ready)
                .after(after);
            let step = step
                .disruptive(cuts)
                .writing(&held.key, &writes)
                .implying(differences(now, &settings));
            // TLS comes before new clients are let in. Any other change comes after old ones are out.
            let is_apart =
                repoints.is_none() || legs.iter().all(|leg| !now.forward.contains_key(&leg.arn));
            let step = match now.tls.is_none() && tls.is_some() && is_apart {
                true => step.emits(signal::secured(&owner, listener.port)),
                false => step.awaits(signal::admitted(&owner)),
            };
            let by = step.act(Write::ModifyListener { listener: held.arn(), settings }).add();
            self.repointed.insert(listener.port, Repointed { by, to });
            by
        });
        self.write_certificates(held, &later, modified);
        Ok(())
    }

    /// Takes back what lbctl set on a listener that stays, once the Service's targets have left.
    pub(in crate::aws::plan) fn restore_listener(&mut self, held: &Held, listener: &Listener) {
        let mut writes = self.merge_settings(held, listener, None).writes;
        let mut settings = decided(&listener.settings, &writes, DEFAULT_SSL_POLICY);
        if let Some(prior) =
            writes.iter().find(|it| it.key == FORWARD).and_then(|it| it.change.desired.as_ref())
        {
            let target_group = |(name, weight)| {
                let target_group = self
                    .seen
                    .target_group_named(name)
                    .filter(|it| !self.neighbours.deleted.contains(&*it.arn))?;
                Some((target_group.arn.clone(), weight))
            };
            settings.forward =
                forwarded(prior).map(target_group).collect::<Option<_>>().unwrap_or_default();
        }
        let fits = |arn| {
            self.seen
                .target_group(arn)
                .is_some_and(|it| settings.protocol.forwards_to(it.shape.protocol))
        };
        let is_whole = settings.tls.as_ref().is_none_or(|tls| !tls.certificate.is_empty());
        if settings.forward.is_empty() || !settings.forward.keys().all(fits) || !is_whole {
            // What it was cannot be put back, so it stays as it is.
            writes.clear();
            settings = listener.settings.clone();
        }
        let (first, later) = self.merge_certificates(
            held,
            None,
            listener.settings.tls.as_ref(),
            settings.tls.as_ref(),
        );
        let after = self.write_certificates(held, &first, None);
        let restored = (!writes.is_empty()).then(|| {
            let (emptied, to) = (
                signal::emptied(&self.mark.owner, listener.port),
                settings.forward.keys().cloned().collect(),
            );
            let step = self
                .draft
                .step(Verb::Update, &held.resource, "back to what it was")
                .after(after)
                .awaits(emptied);
            let by = step
                .writing(&held.key, &writes)
                .implying(differences(&listener.settings, &settings))
                .act(Write::ModifyListener { listener: held.arn(), settings })
                .add();
            self.repointed.insert(listener.port, Repointed { by, to });
            by
        });
        self.write_certificates(held, &later, restored);
    }

    /// The changes to the SNI list that come before the listener's own, and those that come after.
    /// Only a TLS listener has a list, and its default certificate cannot leave it.
    fn merge_certificates(
        &mut self,
        held: &Held,
        desired: Option<&BTreeSet<Arn>>,
        from: Option<&Tls>,
        to: Option<&Tls>,
    ) -> (Vec<Decision<Arn>>, Vec<Decision<Arn>>) {
        let desired = || desired.into_iter().flatten();
        let has_opinion = desired().next().is_some()
            || held.entry.claimed(FieldKind::Certificate).next().is_some();
        let observed = from.filter(|_| has_opinion).map(|_| self.seen.certificates(&held.arn()));
        let is_stuck = |arn: &Arn| {
            to.or(from).is_some_and(|it| it.certificate == *arn) && !desired().any(|it| it == arn)
        };
        let observed = observed.into_iter().flatten().filter(|arn| !is_stuck(arn));
        let merged =
            merge::Merge::new(&held.entry).set(FieldKind::Certificate, desired(), observed);
        let writes = self.draft.settle_after(held.ready, &held.resource, &held.key, merged);
        writes.into_iter().partition(|it| from.is_some() && (to.is_none() || !it.removes()))
    }

    /// AWS takes one certificate in a call.
    fn write_certificates(
        &mut self,
        held: &Held,
        decisions: &[Decision<Arn>],
        after: Option<StepId>,
    ) -> Vec<StepId> {
        let step = |one: &[Decision<Arn>]| {
            let (listener, certificate) = (held.arn(), one[0].key.clone());
            let write = match one[0].removes() {
                true => Write::RemoveCertificate { listener, certificate },
                false => Write::AddCertificate { listener, certificate },
            };
            let step = self.draft.step(Verb::Update, &held.resource, merge::reason(one));
            step.after(held.ready).after(after).writing(&held.key, one).act(write).add()
        };
        decisions.chunks(1).map(step).collect()
    }
}
