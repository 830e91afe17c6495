//! The steps that put a listener on each of a Service's ports.

use super::{
    Case,
    balancer::{born, reason},
    pools::Pools,
    seats::{Held, Seat, with_on_delete},
};
use crate::{
    model::{
        Change, Code, Edit, Entry, Facet, Field, Finding, Key, Kind, OnDelete, Ownership, Resource,
        Severity,
        exoscale::{
            BalancerId, Intent, Knob, Knobs, Listener, ListenerIntent, NewListener, PoolId,
            PoolRef, State, Write,
        },
    },
    plan::{
        Draft, Impact, StepId, Verb, conflict,
        merge::{self, Merge, Sides},
    },
};

/// The listeners of one Service on one load balancer, which may not exist yet.
pub struct Listeners<'a> {
    pub case: Case<'a>,
    pub intent: &'a Intent,
    pub pools: &'a Pools,
    pub balancer: BalancerId,
}

impl Listeners<'_> {
    /// Returns the step that creates a listener, if one does.
    pub fn plan(&self, seat: &Seat<'_>, draft: &mut Draft) -> Option<StepId> {
        let Some(held) = &seat.held else {
            return Some(self.create(seat.wanted, "the Service has this port", None, draft));
        };
        let Held { found, entry, tie } = held;
        if tie.is_adoption() {
            draft.step(Verb::Adopt, &found.resource(), reason(entry.ownership, *tie)).add();
        }
        let fault = if !self.pools.fits(&found.instance_pool.id) {
            Some("a listener's instance pool cannot be changed")
        } else {
            (found.state == State::Error).then_some("Exoscale reports it as failed")
        };
        match fault {
            Some(fault) if entry.ownership.is_owned() => {
                return Some(self.replace(seat.wanted, found, fault, draft));
            }
            Some(fault) => {
                let remedy = "have its owner mend it, or delete it so that lbctl makes a new one";
                draft.find(Finding::warning(Code::Failed, &found.resource(), fault, remedy));
            }
            None => {}
        }
        let desired = desired(seat.wanted, found, entry);
        let change = Revision { case: self.case, balancer: &self.balancer, found, entry };
        change.plan(&seat.wanted.port.key(), &desired, &seat.wanted.defaults, draft);
        None
    }

    /// The pool for a new listener, or why it cannot be created yet.
    pub fn pool_for(&self, wanted: &ListenerIntent, draft: &mut Draft) -> Result<&PoolId, &str> {
        if self.intent.restricted {
            return Err("it would be open to all");
        }
        let pool = self.pools.for_new.as_ref().map_err(|finding| {
            draft.find(finding.clone());
            "it has no instance pool"
        })?;
        if wanted.awaits_node_port {
            draft.find(Finding::warning(
                Code::TargetsUnknown,
                &Resource::service(self.case.service),
                "Kubernetes has yet to allocate its nodePorts",
                "state them in the manifest, or plan from the cluster with --service",
            ));
            return Err("its nodePort is not yet known");
        }
        Ok(pool)
    }

    fn create(
        &self,
        wanted: &ListenerIntent,
        why: &str,
        after: Option<StepId>,
        draft: &mut Draft,
    ) -> StepId {
        let pool = self.pool_for(wanted, draft);
        let step = draft.step(Verb::Create, &Resource::new(Kind::Listener, wanted.port), why);
        let pool = match pool {
            Ok(pool) => pool,
            Err(why) => return step.withheld(why).add(),
        };
        let settings = wanted.settings();
        let ownership = with_on_delete(Ownership::Created(OnDelete::Delete), self.intent);
        let stated = wanted.stated.iter().map(|(knob, value)| (knob.field(), &**value));
        let (entry, _) = born(&settings.name, ownership, stated);
        let shown = Knob::ALL.iter().filter(|knob| !matches!(knob, Knob::Port | Knob::Protocol));
        let shown = shown.map(|knob| (knob.field(), knob.get(&settings)));
        let shown = shown.filter(|(_, value)| !value.is_empty());
        let step = step
            .changes([Change::adding(pool_field(), self.case.estate.pool_name(pool))])
            .changes(shown.map(|(field, value)| Change::adding(field, value)));
        let listener = NewListener { settings, instance_pool: PoolRef { id: pool.clone() } };
        let write = Write::AddListener { balancer: self.balancer.clone(), listener };
        step.creating(&wanted.port.key(), entry).act(write).after(after).add()
    }

    /// A port holds one listener, so the old one has to go first.
    fn replace(
        &self,
        wanted: &ListenerIntent,
        old: &Listener,
        why: &str,
        draft: &mut Draft,
    ) -> StepId {
        let pool = self.pool_for(wanted, draft);
        let step = draft.step(Verb::Replace, &old.resource(), why).impact(Impact::Disruptive);
        let pool = match pool {
            Ok(pool) => pool,
            Err(why) => return step.withheld(why).add(),
        };
        let [from, to] = [&old.instance_pool.id, pool].map(|id| self.case.estate.pool_name(id));
        let write =
            Write::DeleteListener { balancer: self.balancer.clone(), listener: old.id.clone() };
        let step = step.changes((from != to).then(|| Change::between(pool_field(), from, to)));
        let removed = step.act(write).result(Edit::drop(&wanted.port.key())).add();
        self.create(wanted, "in place of the old one", Some(removed), draft)
    }
}

/// A health check on the nodePort must move with it, though the Service does not state it.
fn desired(wanted: &ListenerIntent, found: &Listener, entry: &Entry) -> Knobs {
    let follows = found.settings.healthcheck.port == found.settings.target_port
        || entry.ownership.is_created()
        || (entry.ownership.is_owned() && entry.claims.contains_key(&Knob::HealthPort.field()));
    let implied = wanted.defaults.get_key_value(&Knob::HealthPort).filter(|_| follows);
    implied.into_iter().chain(&wanted.stated).map(|(knob, value)| (*knob, value.clone())).collect()
}

/// A change to the settings of an existing listener.
pub struct Revision<'a> {
    pub case: Case<'a>,
    pub balancer: &'a BalancerId,
    pub found: &'a Listener,
    pub entry: &'a Entry,
}

impl Revision<'_> {
    /// With no defaults the Service is leaving, and every field that it took goes back.
    pub fn plan(
        &self,
        key: &Key,
        desired: &Knobs,
        defaults: &Knobs,
        draft: &mut Draft,
    ) -> Option<StepId> {
        let (of, observed) = (self.found.resource(), &self.found.settings);
        let sides = |knob: &Knob| Sides {
            desired: desired.get(knob).cloned(),
            observed: Some(knob.get(observed)),
            default: defaults.get(knob).cloned(),
        };
        // A nodePort that is not known yet is not one that is no longer wanted.
        let is_known = |knob: &&Knob| {
            !matches!(knob, Knob::TargetPort | Knob::HealthPort)
                || defaults.is_empty()
                || desired.contains_key(knob)
                || defaults.contains_key(knob)
        };
        let fields = Knob::ALL.iter().filter(is_known).map(|knob| (*knob, sides(knob)));
        let merge = Merge::new(self.entry).forced(self.case.request.options.force_conflicts);
        let mut merged = merge.fields(Facet::Setting, fields);

        let routes = |change: &mut Change| change.field.name.parse().is_ok_and(Knob::routes);
        let misrouted: Vec<_> = merged.conflicts.extract_if(.., routes).collect();
        let is_blocked = !misrouted.is_empty();
        for change in misrouted {
            draft.find(conflict(&of, change, Severity::Blocker));
        }
        let writes = draft.settle(&of, key, merged);
        if writes.is_empty() {
            return None;
        }
        let mut settings = observed.clone();
        for write in &writes {
            write.key.set(&mut settings, write.change.desired.as_deref().unwrap_or_default());
        }
        let (balancer, listener) = (self.balancer.clone(), self.found.id.clone());
        let step = draft
            .step(Verb::Update, &of, merge::reason(&writes))
            .disruptive(writes.iter().any(|write| write.key.routes()))
            .writing(key, &writes)
            .act(Write::UpdateListener { balancer, listener, settings });
        Some(if is_blocked { step.withheld("the listener is blocked") } else { step }.add())
    }
}

pub fn pool_field() -> Field {
    Field::setting("instance-pool")
}
