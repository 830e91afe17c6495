//! Merges the rules that all Services need into those that a node security group gets.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use crate::{
    aws::{
        context::Context,
        model::{Rule, SecurityGroup, SecurityGroupId},
        resources::security_group::rules,
    },
    config::SecurityGroups,
    model::tags::OwnerTags,
};

/// LBC gives its node rules this description, and revokes them once no binding needs them.
pub const LBC_DESCRIPTION: &str = "elbv2.k8s.aws/targetGroupBinding=shared";
/// The in-tree provider's descriptions begin with this.
const IN_TREE_DESCRIPTION: &str = "kubernetes.io/rule/nlb/";

/// The in-tree provider revokes a rule with this description once none of its own rules admits the peer.
pub const IN_TREE_MTU_DESCRIPTION: &str = "kubernetes.io/rule/nlb/mtu";

pub fn is_by_other_controller(description: &str) -> bool {
    description == LBC_DESCRIPTION || description.starts_with(IN_TREE_DESCRIPTION)
}

/// Divides all ports into the spans within which rules may merge. A protected port stands alone.
fn mergeable_spans(protected: &BTreeSet<u16>) -> Vec<RangeInclusive<i32>> {
    let (mut spans, mut start) = (Vec::new(), 0);
    for port in protected.iter().copied().map(i32::from) {
        spans.extend([start..=port - 1, port..=port]);
        start = port + 1;
    }
    spans.push(start..=u16::MAX.into());
    spans.retain(|span| !span.is_empty());
    spans
}

/// Merges the rules that name a security group into one port range for each protocol and span, so that
/// any number of Services fit the quota. That is safe because only load balancers have that security
/// group. Rules for addresses stay as they are.
pub fn into_ranges(
    rules: impl IntoIterator<Item = Rule>,
    settings: &SecurityGroups,
) -> BTreeSet<Rule> {
    let spans = mergeable_spans(&settings.protected_ports);
    let (mut ranges, mut exact) = (BTreeMap::new(), BTreeSet::new());
    for rule in rules {
        if rule.peer.security_group().is_none() {
            exact.insert(rule);
            continue;
        }
        let (span, from, to) = if settings.restrict_ports {
            (spans.partition_point(|span| *span.end() < rule.from), rule.from, rule.to)
        } else {
            (0, 0, u16::MAX.into())
        };
        let range = ranges.entry((rule.peer.clone(), rule.protocol, span)).or_insert(rule);
        (range.from, range.to) = (range.from.min(from), range.to.max(to));
    }
    exact.into_iter().chain(ranges.into_values()).collect()
}

/// Returns the rules that lbctl wants in a node security group, if the rules in `more` are needed too.
/// Someone else's rule will do, unless its writer may revoke it at any time.
pub fn desired(
    context: &Context<'_>,
    security_group: &SecurityGroup,
    more: impl IntoIterator<Item = Rule>,
) -> BTreeSet<Rule> {
    let is_lasting = |rule: &Rule, description: &str| {
        let is_other_ledgers = OwnerTags::from_description(description).is_some()
            && !rules::is_by_this_ledger(context, description);
        !is_other_ledgers
            && !is_by_other_controller(description)
            && !context.ledger.cluster_claims(&security_group.id, rule)
    };
    let foreign: Vec<_> = security_group
        .ingress
        .iter()
        .filter(|(rule, description)| is_lasting(rule, description))
        .collect();
    let settings = &context.config.security_groups;
    let needed = context
        .ledger
        .node_rules
        .rules(&security_group.id, &mergeable_spans(&settings.protected_ports));
    let mut desired = into_ranges(needed.into_iter().chain(more), settings);
    desired.retain(|rule| !foreign.iter().any(|(wider, _)| wider.covers(rule)));
    desired
}

/// Replaces a desired range by lbctl's rules within it, where those admit every port that is needed.
///
/// While a Service moves to another port, it has a rule for each of the two. Without this, the plan of
/// any other Service would merge them, and the Service's own plan would split them again.
pub fn keep_narrower_rules(
    context: &Context<'_>,
    security_group: &SecurityGroup,
    desired: &mut BTreeSet<Rule>,
) {
    let SecurityGroup { id, ingress, .. } = security_group;
    let is_new_range = |rule: &&Rule| rule.from < rule.to && !ingress.contains_key(rule);
    for range in Vec::from_iter(desired.iter().filter(is_new_range).cloned()) {
        let is_within = |rule: &&Rule| rule.peer == range.peer && range.spans(rule);
        let is_needed =
            |rule: &&Rule| context.ledger.node_rules.users_of(id, rule).next().is_some();
        let narrower: Vec<&Rule> = ingress
            .keys()
            .filter(is_within)
            .filter(is_needed)
            .filter(|rule| context.ledger.cluster_claims(id, rule))
            .collect();
        let is_admitted = |port| narrower.iter().any(|rule| (rule.from..=rule.to).contains(&port));
        if context.config.security_groups.restrict_ports
            && context.ledger.node_rules.ports_in(id, &range).all(is_admitted)
        {
            desired.remove(&range);
            desired.extend(narrower.into_iter().cloned());
        }
    }
}

/// Returns the rules that a node security group has after the plan, with lbctl's own first.
pub fn after_plan(context: &Context<'_>, id: &SecurityGroupId) -> Vec<Rule> {
    let Some(security_group) = context.observed.security_group(id) else { return Vec::new() };
    let observed = security_group.ingress.keys().cloned();
    if !context.config.capabilities.node_rules {
        return observed.collect();
    }
    let foreign = observed.filter(|rule| !context.ledger.cluster_claims(id, rule));
    desired(context, security_group, []).into_iter().chain(foreign).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(rules: &[&str], restrict_ports: bool) -> Vec<String> {
        let rules = rules.iter().map(|rule| rule.parse().unwrap());
        let settings = SecurityGroups { restrict_ports, ..SecurityGroups::default() };
        into_ranges(rules, &settings).iter().map(ToString::to_string).collect()
    }

    #[test]
    fn only_rules_that_name_a_security_group_merge_into_ranges() {
        let rules = [
            "tcp 80 sg-a",
            "tcp 2000 sg-a",
            "udp 53 sg-a",
            "tcp 81 10.0.0.0/8",
            "tcp 83 10.0.0.0/8",
        ];
        assert_eq!(
            merged(&rules, true),
            ["tcp 80-2000 sg-a", "tcp 81 10.0.0.0/8", "tcp 83 10.0.0.0/8", "udp 53 sg-a"]
        );
        assert_eq!(merged(&rules[..1], false), ["tcp 0-65535 sg-a"]);
    }

    #[test]
    fn no_range_spans_a_protected_port() {
        let rules = [21, 22, 23, 80, 443, 10251, 10254].map(|port| format!("tcp {port} sg-a"));
        assert_eq!(
            merged(&rules.each_ref().map(String::as_str), true),
            ["tcp 21 sg-a", "tcp 22 sg-a", "tcp 23-443 sg-a", "tcp 10251-10254 sg-a"]
        );
    }
}
