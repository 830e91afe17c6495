//! Takes the node rules that a target group no longer needs out of its entry. The cluster then revokes
//! those that no other entry has.

use super::{needed::NodeRulesDiff, recorded_needs::NodeRules, source_ranges};
use crate::{
    aws::{
        context::Context,
        model::{Barrier, Draft, NodeRule, Rule},
        resources::draining::{self, UnusedWait},
    },
    engine::{ManagedResource, StepId, Verb},
    ledger::{Edit, Unused},
    model::{Kind, Resource},
};

/// Gives the rules up without a wait. This is for a target group that has no traffic.
pub fn at_once(
    context: &Context<'_>,
    target_group: &ManagedResource,
    diff: &NodeRulesDiff,
    after: &[StepId],
    draft: &mut Draft,
) {
    keep_only(context, target_group, &all_rules(target_group, diff), &diff.lasting, after, draft);
}

/// Gives the rules up once no connection can need them. `has_draining` says that some target is
/// draining, or will be after the steps `after`.
pub fn once_drained(
    context: &Context<'_>,
    target_group: &ManagedResource,
    diff: &NodeRulesDiff,
    has_draining: bool,
    after: &[StepId],
    draft: &mut Draft,
) {
    let all = all_rules(target_group, diff);
    let drained: NodeRules = all
        .difference(&diff.lasting)
        .filter(|node_rule| {
            is_lbctls(context, node_rule) && !admits_too_many(context, diff, node_rule)
        })
        .cloned()
        .collect();
    let meanwhile = &drained | &diff.lasting;
    let mut last = after.to_vec();
    last.extend(keep_only(context, target_group, &all, &meanwhile, after, draft));
    let Some(first) = drained.first() else { return };
    let name = format!("for port {} in {}", first.rule.from, first.security_group);
    let shown_as = &Resource::new(Kind::Rule, name);
    let unused = drained.iter().cloned().map(Unused::NodeRule).collect();
    let wait = UnusedWait { managed: target_group, unused, shown_as, is_in_use: false };
    if let Some(step) = wait.for_propagation(context, draft) {
        let moved = Barrier::LoadBalancerMoved(context.owner().clone());
        last = vec![step.after(last).awaits([moved]).add()];
    }
    if has_draining {
        // Other pods may keep coming and going. The targets that needed the rules are gone in this time.
        let arn = target_group.arn();
        let seconds = draining::deregistration_delay(context, &arn);
        last = vec![draining::await_drained(&arn, shown_as, seconds, last, draft)];
    }
    keep_only(context, target_group, &meanwhile, &diff.lasting, &last, draft);
}

/// Returns the rules that the entry has while the plan is under way.
fn all_rules(target_group: &ManagedResource, diff: &NodeRulesDiff) -> NodeRules {
    &target_group.entry.node_rules | &diff.during_change
}

/// Returns whether the traffic rests on a rule that lbctl could revoke.
fn is_lbctls(
    context: &Context<'_>,
    NodeRule { security_group: id, rule: needed, .. }: &NodeRule,
) -> bool {
    let is_foreign = |rule: &Rule| rule.covers(needed) && !context.ledger.cluster_claims(id, rule);
    let is_own = |rule: &Rule| rule.covers(needed) && context.ledger.cluster_claims(id, rule);
    context.config.capabilities.node_rules
        && context.observed.security_group(id).is_some_and(|security_group| {
            let mut rules = security_group.ingress.keys();
            rules.clone().any(is_own) || !rules.any(is_foreign)
        })
}

/// Returns whether a rule admits clients that the Service's source ranges now shut out.
fn admits_too_many(context: &Context<'_>, diff: &NodeRulesDiff, node_rule: &NodeRule) -> bool {
    let ranges = diff.lasting.iter().filter(|lasting| lasting.restricts);
    let ranges = ranges.map(|lasting| lasting.rule.peer.clone()).collect();
    diff.enforces_source_ranges() && source_ranges::is_wider(context, &node_rule.rule.peer, &ranges)
}

/// Adds the step that leaves only the `kept` rules in the entry, if it has others.
fn keep_only(
    context: &Context<'_>,
    target_group: &ManagedResource,
    recorded: &NodeRules,
    kept: &NodeRules,
    after: &[StepId],
    draft: &mut Draft,
) -> Option<StepId> {
    let unused = Barrier::unused(recorded.difference(kept));
    (!unused.is_empty()).then(|| {
        draft
            .step(Verb::Record, &target_group.resource, "needs fewer node rules")
            .after(after.iter().copied())
            .awaits([Barrier::LoadBalancerMoved(context.owner().clone())])
            .completes(unused)
            .result(Edit::NodeRules(target_group.key.clone(), kept.clone()))
            .add()
    })
}
