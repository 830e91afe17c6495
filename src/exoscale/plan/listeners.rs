//! The steps that put a listener on each of a Service's ports.

use strum::VariantArray;

use super::{
    Context,
    load_balancer::{born, reason},
    pools::Pools,
    seats::{Held, Seat, with_on_delete},
};
use crate::{
    engine::{
        Draft, Impact, StepId, Verb, conflict, merge,
        merge::{Merge, Sides},
    },
    exoscale::model::{
        Listener, ListenerSpec, LoadBalancerId, NewListener, PoolId, PoolRef, Setting,
        SettingValues, Spec, State, Write,
    },
    ledger::{Edit, Entry, OnDelete, Ownership},
    model::{Change, Code, Field, FieldKind, Finding, Key, Kind, Resource, Severity},
};

/// The listeners of one Service on one load balancer, which may not exist yet.
pub struct Listeners<'a> {
    pub context: Context<'a>,
    pub spec: &'a Spec,
    pub pools: &'a Pools,
    pub load_balancer: LoadBalancerId,
}

impl Listeners<'_> {
    /// Returns the step that creates a listener, if one does.
    pub fn plan(&self, seat: &Seat<'_>, draft: &mut Draft) -> Option<StepId> {
        let Some(held) = &seat.held else {
            return Some(self.create(seat.wanted, "the Service has this port", None, draft));
        };
        let Held { found, entry, origin } = held;
        if origin.is_adoption() {
            draft.step(Verb::Adopt, &found.resource(), reason(entry.ownership, *origin)).add();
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
        let change =
            Revision { context: self.context, load_balancer: &self.load_balancer, found, entry };
        change.plan(&seat.wanted.port.key(), &desired, &seat.wanted.defaults, draft);
        None
    }

    /// The pool for a new listener, or why it cannot be created yet.
    pub fn pool_for(&self, wanted: &ListenerSpec, draft: &mut Draft) -> Result<&PoolId, &str> {
        if self.spec.restricted {
            return Err("it would be open to all");
        }
        let pool = self.pools.for_new.as_ref().map_err(|finding| {
            draft.find(finding.clone());
            "it has no instance pool"
        })?;
        if wanted.awaits_node_port {
            draft.find(Finding::warning(
                Code::TargetsUnknown,
                &Resource::service(self.context.service),
                "Kubernetes has yet to allocate its nodePorts",
                "state them in the manifest, or plan from the cluster with --service",
            ));
            return Err("its nodePort is not yet known");
        }
        Ok(pool)
    }

    fn create(
        &self,
        wanted: &ListenerSpec,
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
        let ownership = with_on_delete(Ownership::Created(OnDelete::Delete), self.spec);
        let stated = wanted.stated.iter().map(|(setting, value)| (setting.field(), &**value));
        let (entry, _) = born(&settings.name, ownership, stated);
        let shown = Setting::VARIANTS
            .iter()
            .filter(|setting| !matches!(setting, Setting::Port | Setting::Protocol));
        let shown = shown.map(|setting| (setting.field(), setting.get(&settings)));
        let shown = shown.filter(|(_, value)| !value.is_empty());
        let step = step
            .changes([Change::adding(pool_field(), self.context.inventory.pool_name(pool))])
            .changes(shown.map(|(field, value)| Change::adding(field, value)));
        let listener = NewListener { settings, instance_pool: PoolRef { id: pool.clone() } };
        let write = Write::AddListener { load_balancer: self.load_balancer.clone(), listener };
        step.creating(&wanted.port.key(), entry).act(write).after(after).add()
    }

    /// A port holds one listener, so the old one has to go first.
    fn replace(
        &self,
        wanted: &ListenerSpec,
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
        let [from, to] =
            [&old.instance_pool.id, pool].map(|id| self.context.inventory.pool_name(id));
        let write = Write::DeleteListener {
            load_balancer: self.load_balancer.clone(),
            listener: old.id.clone(),
        };
        let step = step.changes((from != to).then(|| Change::between(pool_field(), from, to)));
        let removed = step.act(write).result(Edit::drop(&wanted.port.key())).add();
        self.create(wanted, "in place of the old one", Some(removed), draft)
    }
}

/// A health check on the nodePort must move with it, though the Service does not state it.
fn desired(wanted: &ListenerSpec, found: &Listener, entry: &Entry) -> SettingValues {
    let follows = found.settings.healthcheck.port == found.settings.target_port
        || entry.ownership.is_created()
        || (entry.ownership.is_owned() && entry.claims.contains_key(&Setting::HealthPort.field()));
    let implied = wanted.defaults.get_key_value(&Setting::HealthPort).filter(|_| follows);
    implied
        .into_iter()
        .chain(&wanted.stated)
        .map(|(setting, value)| (*setting, value.clone()))
        .collect()
}

/// A change to the settings of an existing listener.
pub struct Revision<'a> {
    pub context: Context<'a>,
    pub load_balancer: &'a LoadBalancerId,
    pub found: &'a Listener,
    pub entry: &'a Entry,
}

impl Revision<'_> {
    /// With no defaults the Service is leaving, and every field that it took goes back.
    pub fn plan(
        &self,
        key: &Key,
        desired: &SettingValues,
        defaults: &SettingValues,
        draft: &mut Draft,
    ) -> Option<StepId> {
        let (of, observed) = (self.found.resource(), &self.found.settings);
        let sides = |setting: &Setting| Sides {
            desired: desired.get(setting).cloned(),
            observed: Some(setting.get(observed)),
            default: defaults.get(setting).cloned(),
        };
        // A nodePort that is not known yet is not one that is no longer wanted.
        let is_known = |setting: &&Setting| {
            !matches!(setting, Setting::TargetPort | Setting::HealthPort)
                || defaults.is_empty()
                || desired.contains_key(setting)
                || defaults.contains_key(setting)
        };
        let fields =
            Setting::VARIANTS.iter().filter(is_known).map(|setting| (*setting, sides(setting)));
        let merge = Merge::new(self.entry).forced(self.context.request.options.force_conflicts);
        let mut merged = merge.fields(FieldKind::Setting, fields);

        let routes = |change: &mut Change| change.field.name.parse().is_ok_and(Setting::routes);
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
        let (load_balancer, listener) = (self.load_balancer.clone(), self.found.id.clone());
        let step = draft
            .step(Verb::Update, &of, merge::reason(&writes))
            .disruptive(writes.iter().any(|write| write.key.routes()))
            .writing(key, &writes)
            .act(Write::UpdateListener { load_balancer, listener, settings });
        Some(if is_blocked { step.withheld("the listener is blocked") } else { step }.add())
    }
}

pub fn pool_field() -> Field {
    Field::setting("instance-pool")
}
