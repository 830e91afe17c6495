//! Plans a load balancer's reserved capacity, and the call that sets its security groups.

use std::collections::BTreeSet;

use crate::{
    aws::{
        context::Context,
        model::{Barrier, Draft, LoadBalancer, SecurityGroupId, Switch, Write},
    },
    engine::{
        ManagedResource, Output, Verb, merge,
        merge::{Decision, FieldValues},
    },
    model::{Field, FieldKind},
};

const CAPACITY: &str = "capacity";
const PRIVATE_LINK_RULES: &str = "private-link-rules";

/// The write of one setting, by its name.
pub type SettingWrite = Decision<&'static str>;

pub fn diff_capacity(
    context: &Context<'_>,
    managed: &ManagedResource,
    units: Option<u32>,
    output: &mut Output,
) -> Vec<SettingWrite> {
    if units.is_none() && !managed.entry.claims.contains_key(&Field::setting(CAPACITY)) {
        return Vec::new();
    }
    let observed = if managed.is_new() { 0 } else { context.observed.capacity(&managed.arn()) };
    let field = [(CAPACITY, FieldValues::new(units, observed).with_default(0))];
    output.accept(managed, context.merge(managed, |merge| merge.fields(FieldKind::Setting, field)))
}

pub fn set_capacity(
    context: &Context<'_>,
    managed: &ManagedResource,
    writes: &[SettingWrite],
    draft: &mut Draft,
) {
    if let Some(step) = draft.update(managed, writes) {
        // AWS refuses a change while an earlier reservation is pending.
        step.timeout(context.provisioning_timeout())
            .call(Write::SetCapacity {
                load_balancer: managed.arn(),
                units: merge::value_after(writes, &CAPACITY, 0),
            })
            .add();
    }
}

fn private_link_rules(load_balancer: &LoadBalancer) -> Switch {
    load_balancer.private_link_rules.unwrap_or(Switch::On)
}

/// Merges whether its security groups' rules apply to PrivateLink traffic.
pub fn diff_private_link_rules(
    context: &Context<'_>,
    managed: &ManagedResource,
    observed: &LoadBalancer,
    desired: Option<Switch>,
    output: &mut Output,
) -> Vec<SettingWrite> {
    let field = [(
        PRIVATE_LINK_RULES,
        FieldValues::new(desired, private_link_rules(observed)).with_default(Switch::On),
    )];
    output.accept(managed, context.merge(managed, |merge| merge.fields(FieldKind::Setting, field)))
}

/// One call sets the security groups and their PrivateLink setting. Other security groups are attached
/// only once they admit the Service's clients, and its targets admit them.
pub fn set_security_groups(
    context: &Context<'_>,
    managed: &ManagedResource,
    observed: &LoadBalancer,
    ids: &BTreeSet<SecurityGroupId>,
    membership: &[Decision<SecurityGroupId>],
    setting: &[SettingWrite],
    draft: &mut Draft,
) {
    if membership.is_empty() && setting.is_empty() {
        return;
    }
    let reason =
        if setting.is_empty() { merge::reason(membership) } else { merge::reason(setting) };
    let mut step = draft
        .step_on(Verb::Update, managed, reason)
        .writing(&managed.key, membership)
        .writing(&managed.key, setting);
    for write in membership {
        step = if write.removes() {
            step.completes([Barrier::SecurityGroupDetached(write.key.clone())])
        } else {
            step.awaits([Barrier::SecurityGroupCreated(write.key.clone())])
        };
    }
    if !membership.is_empty() {
        let owner = context.owner();
        step = step
            .awaits([
                Barrier::TargetsReachable(owner.clone()),
                Barrier::IngressUpdated(owner.clone()),
            ])
            .completes([Barrier::LoadBalancerMoved(owner.clone())]);
    }
    let private_link_rules =
        Some(merge::value_after(setting, &PRIVATE_LINK_RULES, private_link_rules(observed)));
    step.call(Write::SetSecurityGroups {
        load_balancer: managed.arn(),
        security_groups: ids.clone(),
        private_link_rules,
    })
    .add();
}

/// Puts back the settings that lbctl made on a shared load balancer.
pub fn restore(
    context: &Context<'_>,
    managed: &ManagedResource,
    observed: &LoadBalancer,
    draft: &mut Draft,
) {
    let capacity = diff_capacity(context, managed, None, &mut draft.output);
    let private_link_rules =
        diff_private_link_rules(context, managed, observed, None, &mut draft.output);
    draft.record_claims();
    set_capacity(context, managed, &capacity, draft);
    set_security_groups(
        context,
        managed,
        observed,
        &observed.security_groups,
        &[],
        &private_link_rules,
        draft,
    );
}
