//! Records which node rules a target group needs. A rule is recorded once the cluster has authorized
//! it.

use std::collections::{BTreeMap, BTreeSet};

use super::{merged, source_ranges};
use crate::{
    aws::{
        context::{Context, PlanResult},
        model::{Barrier, Draft, NodeRule, Rule},
        resources::security_group::rules,
    },
    engine::{ManagedResource, StepId, Verb},
    ledger::{Edit, Entry, Record, TargetGroupRole, Unused},
    model::Key,
};

pub type NodeRules = BTreeSet<NodeRule>;

/// The node rules of each of a Service's target groups, as the diffs so far leave them.
#[derive(Clone)]
pub struct ServiceNodeRules(BTreeMap<Key, (Option<TargetGroupRole>, NodeRules)>);

impl ServiceNodeRules {
    pub fn of(record: &Record) -> Self {
        let with_rules = record.resources.iter().filter(|(_, entry)| !entry.node_rules.is_empty());
        Self(
            with_rules
                .map(|(key, entry)| (key.clone(), (entry.role.clone(), entry.node_rules.clone())))
                .collect(),
        )
    }

    pub fn set(&mut self, target_group: &ManagedResource, node_rules: &NodeRules) {
        self.0.insert(
            target_group.key.clone(),
            (target_group.entry.role.clone(), node_rules.clone()),
        );
    }

    fn all(&self) -> impl Iterator<Item = &NodeRule> {
        self.0.values().flat_map(|(_, node_rules)| node_rules)
    }

    /// Leaves out the rules of one target group, and of any that it replaces.
    pub fn except_for<'s>(&'s self, target_group: &'s Entry) -> impl Iterator<Item = &'s NodeRule> {
        let route = |role: &'s Option<TargetGroupRole>| {
            role.as_ref()
                .map(|role| (role.listener, &role.target_source.service, role.target_source.port))
        };
        let others =
            self.0.values().filter(move |(role, _)| route(role) != route(&target_group.role));
        others.flat_map(|(_, node_rules)| node_rules)
    }
}

/// Node rules that a target group needs, and that its entry or their security group lacks.
pub struct Addition {
    /// The entry has these rules afterwards.
    recorded: NodeRules,
    authorized: Vec<Barrier>,
}

/// Returns whether a security group lacks a rule that will go on admitting this traffic.
pub fn is_missing(
    context: &Context<'_>,
    NodeRule { security_group: id, rule: needed, .. }: &NodeRule,
) -> bool {
    // A rule of the cluster's for another peer is revoked once that peer is not needed.
    let lasts = |rule: &Rule| rule.peer == needed.peer || !context.ledger.cluster_claims(id, rule);
    let security_group = context.observed.security_group(id);
    security_group.is_some_and(|security_group| {
        !security_group.ingress.keys().any(|rule| rule.covers(needed) && lasts(rule))
    })
}

/// Returns what has to be added for a target group to have the `wanted` rules.
pub fn addition(
    context: &Context<'_>,
    target_group: &ManagedResource,
    wanted: &NodeRules,
    own: &ServiceNodeRules,
) -> PlanResult<Option<Addition>> {
    let new: Vec<&NodeRule> = wanted.difference(&target_group.entry.node_rules).collect();
    let missing: Vec<&NodeRule> =
        wanted.iter().filter(|node_rule| is_missing(context, node_rule)).collect();
    context.observed.require_complete()?;
    if new.is_empty() && (missing.is_empty() || !context.config.capabilities.node_rules) {
        return Ok(None);
    }
    new.iter().try_for_each(|node_rule| source_ranges::check_undoes_none(context, node_rule))?;
    let ids = BTreeSet::from_iter(new.iter().map(|node_rule| &node_rule.security_group));
    for security_group in context.observed.security_groups(ids) {
        let is_here = |node_rule: &&NodeRule| node_rule.security_group == security_group.id;
        if missing.iter().any(is_here) {
            let more =
                own.all().chain(wanted).filter(is_here).map(|node_rule| node_rule.rule.clone());
            let desired = merged::desired(context, security_group, more);
            rules::check_quota(
                context,
                &context.security_group_resource(security_group),
                &security_group.ingress,
                &desired,
            )?;
        }
    }
    let barrier = |node_rule: &NodeRule| {
        Barrier::NodeRulesAuthorized(node_rule.security_group.clone(), node_rule.rule.peer.clone())
    };
    Ok(Some(Addition {
        recorded: wanted | &target_group.entry.node_rules,
        authorized: missing.into_iter().map(barrier).collect(),
    }))
}

/// Adds the step after which the target group's targets can be reached.
pub fn add(
    context: &Context<'_>,
    target_group: &ManagedResource,
    addition: &Addition,
    draft: &mut Draft,
) -> StepId {
    draft
        .step_on(Verb::Record, target_group, "can be reached")
        .awaits(addition.authorized.clone())
        .completes([Barrier::TargetsReachable(context.owner().clone())])
        .result(Edit::NodeRules(target_group.key.clone(), addition.recorded.clone()))
        .add()
}

/// Records that these rules are needed again, if the entry was about to give some of them up.
pub fn mark_in_use(
    target_group: &ManagedResource,
    needed: &NodeRules,
    draft: &mut Draft,
) -> Option<StepId> {
    let ManagedResource { key, entry, resource, .. } = target_group;
    let edits: Vec<_> = needed
        .iter()
        .filter(|node_rule| entry.is_giving_up(node_rule))
        .map(|node_rule| Edit::UnusedSince(key.clone(), Unused::NodeRule(node_rule.clone()), None))
        .collect();
    (!edits.is_empty()).then(|| {
        draft.step(Verb::Record, resource, "needs its node rules again").results(edits).add()
    })
}
