//! The rules in nodes' and pods' security groups. They belong to the cluster, so that they have one
//! writer, and stay for as long as any Service needs them.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use super::{RemovalHold, unrecorded_targets::Revocation};
use crate::{
    aws::{
        model::{Peer, Rule, SecurityGroup, SecurityGroupId, Write},
        observe::NotRead,
        plan::{Held, Planner, signal},
    },
    config::SecurityGroups,
    engine::{
        StepId, Verb, is_placeholder,
        merge::{Cause, Decision, Merge},
    },
    ledger::{Claim, Edit},
    model::{Change, Field, FieldKind, Key, Kind, Owner, tags::OwnerTags},
};

/// How LBC describes its node rules, which it revokes once no binding needs them.
const LBC_DESCRIPTION: &str = "elbv2.k8s.aws/targetGroupBinding=shared";
/// How the in-tree provider's descriptions begin.
const IN_TREE_DESCRIPTION: &str = "kubernetes.io/rule/nlb/";

fn is_controllers(description: &str) -> bool {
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

/// Rules that name a group become one range for each protocol and span, so that any number of Services
/// fit the quota. Only load balancers have that group. A range of addresses gets no such leeway.
fn into_ranges(rules: impl IntoIterator<Item = Rule>, settings: &SecurityGroups) -> BTreeSet<Rule> {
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

fn by_peer(decisions: Vec<Decision<Rule>>) -> BTreeMap<Peer, Vec<Decision<Rule>>> {
    let mut batches = BTreeMap::<_, Vec<_>>::new();
    for decision in decisions {
        batches.entry(decision.key.peer.clone()).or_default().push(decision);
    }
    batches
}

impl Planner<'_> {
    pub(in crate::aws::plan) fn cluster_claims(
        &self,
        security_group: &SecurityGroupId,
        rule: &Rule,
    ) -> bool {
        let record = self.neighbours.record(&Owner::Cluster);
        let entry =
            record.and_then(|it| it.resources.get(&Key::new(Kind::SecurityGroup, security_group)));
        entry.is_some_and(|entry| entry.claims.contains_key(&Field::new(FieldKind::Rule, rule)))
    }

    pub(in crate::aws::plan) fn merge_into_ranges(
        &self,
        rules: impl IntoIterator<Item = Rule>,
    ) -> BTreeSet<Rule> {
        into_ranges(rules, &self.config.security_groups)
    }

    /// The rules that lbctl wants in a node group, if `more` are needed too. Someone else's rule
    /// will do, unless its writer may take it away at any time.
    pub(in crate::aws::plan) fn node_rules(
        &self,
        security_group: &SecurityGroup,
        more: impl Iterator<Item = Rule>,
    ) -> BTreeSet<Rule> {
        let lasts = |description: &str| {
            let is_other_ledgers = OwnerTags::from_description(description).is_some()
                && !self.is_our_description(description);
            !is_other_ledgers && !is_controllers(description)
        };
        let foreign: Vec<&Rule> = security_group
            .ingress
            .iter()
            .filter(|(rule, text)| lasts(text) && !self.cluster_claims(&security_group.id, rule))
            .map(|it| it.0)
            .collect();
        let spans = mergeable_spans(&self.config.security_groups.protected_ports);
        let needed =
            self.neighbours.demand.rules(&security_group.id, &spans).into_iter().chain(more);
        let mut rules = self.merge_into_ranges(needed);
        rules.retain(|rule| !foreign.iter().any(|wide| wide.covers(rule)));
        rules
    }

    /// `backend` is the backend group if it is to be deleted. Unless it `tidies`, it only adds.
    pub(super) fn sync_node_rules(
        &mut self,
        backend: Option<SecurityGroupId>,
        tidies: bool,
        hold: Option<&RemovalHold>,
    ) -> Result<(), NotRead> {
        let deleted = self.neighbours.deleted.iter().filter(|id| id.starts_with("sg-"));
        let doomed: BTreeSet<SecurityGroupId> =
            deleted.map(|id| id.as_str().into()).chain(backend).collect();
        let recorded = self
            .entries(Kind::SecurityGroup)
            .filter(|(key, entry)| entry.id.as_deref() == Some(&key.name));
        let mut ids: BTreeSet<SecurityGroupId> =
            recorded.map(|(key, _)| (*key.name).into()).collect();
        ids.extend(self.neighbours.demand.security_groups().cloned());
        ids.extend(
            self.neighbours.passing.iter().map(|node_rule| node_rule.security_group.clone()),
        );
        ids.extend(
            doomed
                .iter()
                .flat_map(|id| self.seen.security_groups_naming(id))
                .map(|security_group| security_group.id.clone()),
        );
        let security_groups: Vec<_> =
            ids.iter().map(|id| (id, self.seen.security_group(id))).collect();
        self.seen.require_complete()?;
        for (id, security_group) in security_groups {
            let held = self.guest_in(id);
            match security_group {
                Some(security_group) => {
                    self.sync_node_group(held, security_group, &doomed, tidies, hold)
                }
                None if hold.is_none() && self.entry(&held.key).is_some() => {
                    let step = self.draft.step(Verb::Record, &held.resource, "is gone");
                    step.result(Edit::drop(&held.key)).emits(signal::tidied()).add();
                }
                None => {}
            }
        }
        self.seen.require_complete()
    }

    fn sync_node_group(
        &mut self,
        mut held: Held,
        security_group: &SecurityGroup,
        doomed: &BTreeSet<SecurityGroupId>,
        tidies: bool,
        hold: Option<&RemovalHold>,
    ) {
        let mut desired = self.node_rules(security_group, std::iter::empty());
        // A rule cannot name a group that is gone, and trying would fail for all its neighbours.
        desired.retain(|rule| {
            rule.peer.security_group().is_none_or(|id| self.is_or_will_be_there(id))
        });
        // The ledger that wrote a rule may have been lost, but a group cannot go while one names it.

        for (rule, _) in security_group.ingress.iter().filter(|(rule, text)| {
            self.is_clusters_description(text)
                && rule.peer.security_group().is_some_and(|it| doomed.contains(it))
        }) {
            held.entry.claims.entry(Field::new(FieldKind::Rule, rule)).or_default();
        }
        let taken = self.rules_to_take_over(security_group, &desired);
        let passing = self.passing_rules(security_group, &desired);
        let mut merged = Merge::new(&held.entry).set(
            FieldKind::Rule,
            desired.iter().chain(&passing),
            security_group.ingress.keys(),
        );
        merged.writes.extend(passing.into_iter().map(|rule| Decision {
            change: Change::removing(Field::new(FieldKind::Rule, &rule), ""),
            key: rule,
            cause: Cause::Unset,
            claim: None,
        }));
        merged.writes.retain(|decision| tidies || !decision.removes());
        self.keep_confirmed_repairs(&security_group.id, &mut merged.writes);
        let first = self.draft.next();
        if self.entry(&held.key).is_none() {
            if merged.writes.is_empty() && taken.is_empty() {
                return;
            }
            let step = self.draft.step(Verb::Record, &held.resource, "gets node rules");
            held.ready = Some(step.result(Edit::put(&held.key, held.entry.clone())).add());
        }
        let writes = self.draft.settle_after(held.ready, &held.resource, &held.key, merged);
        let (gone, new): (Vec<_>, Vec<_>) = writes.into_iter().partition(Decision::removes);
        self.take_over_rules(&held, taken);
        let (gone, held_back) =
            self.withhold_revocations(&held, security_group, &desired, gone, doomed, hold);

        // One call for each peer, so that one Service's bad rule fails no other's.
        let mut authorized = Vec::new();
        for (peer, batch) in by_peer(new) {
            let made = peer.security_group().into_iter().flat_map(signal::made);
            let step = self
                .authorize(&held, &batch)
                .map(|it| it.awaits(made).emits(signal::opened(&security_group.id, &peer)).add());
            authorized.extend(step.map(|step| (peer, step)));
        }
        for (peer, batch) in by_peer(gone) {
            let replaces = |rule: &&Rule| {
                batch
                    .iter()
                    .any(|old| old.key.peer.covers(&rule.peer) || rule.peer.covers(&old.key.peer))
            };
            let relying_on: Vec<Rule> = desired.iter().filter(replaces).cloned().collect();
            let before = authorized
                .iter()
                .filter(|(it, _)| *it == peer || relying_on.iter().any(|rule| rule.peer == *it));
            let before: Vec<StepId> = before.map(|(_, step)| *step).collect();
            let revoked = peer.security_group().into_iter().flat_map(signal::revoked);
            self.revoke(&held, &batch, relying_on).map(|step| {
                step.after(before)
                    .awaits(signal::closed(&security_group.id, &peer))
                    .emits(revoked)
                    .emits(signal::shut(&security_group.id, &peer))
                    .emits(signal::tidied())
                    .add()
            });
        }
        if tidies && desired.is_empty() && !held_back && self.config.capabilities.node_rules {
            self.forget(&held, first).emits(signal::tidied()).add();
        }
    }

    /// A record can be older than the revocation of its rule. So a rule for addresses is put back only
    /// if a Service of this plan waits for it, or if it replaces another.
    fn keep_confirmed_repairs(
        &self,
        security_group: &SecurityGroupId,
        writes: &mut Vec<Decision<Rule>>,
    ) {
        let removed: Vec<Peer> = writes
            .iter()
            .filter(|write| write.removes())
            .map(|write| write.key.peer.clone())
            .collect();
        writes.retain(|write| {
            let peer = &write.key.peer;
            let [opened] = signal::opened(security_group, peer);
            write.cause != Cause::Drift
                || peer.security_group().is_some()
                || self.neighbours.awaited.contains(&opened)
                || removed.iter().any(|old| old.covers(peer) || peer.covers(old))
        });
    }

    /// Drafts as withheld the removal of each rule that a record out of this plan's reach may need.
    /// Returns the other removals, and whether any was withheld.
    fn withhold_revocations(
        &mut self,
        held: &Held,
        security_group: &SecurityGroup,
        desired: &BTreeSet<Rule>,
        removals: Vec<Decision<Rule>>,
        doomed: &BTreeSet<SecurityGroupId>,
        hold: Option<&RemovalHold>,
    ) -> (Vec<Decision<Rule>>, bool) {
        let (id, mut allowed, mut withheld) = (held.security_group(), Vec::new(), Vec::new());
        let kept = Vec::from_iter(desired);
        let is_foreign = |rule: &&Rule| !self.cluster_claims(&id, rule);
        let foreign: Vec<_> = security_group.ingress.keys().filter(is_foreign).collect();
        for removal in removals {
            // No load balancer has a security group that is being deleted, so nobody needs its rules.
            let is_useless =
                removal.key.peer.security_group().is_some_and(|peer| doomed.contains(peer));
            let mut own_hold = self
                .neighbours
                .other_ledger_needing(&id, &removal.key)
                .cloned()
                .map(RemovalHold::OtherLedger);
            let is_live = security_group.ingress.contains_key(&removal.key);
            if is_live && !is_useless && hold.is_none() && own_hold.is_none() {
                let revocation = Revocation {
                    security_group,
                    rule: &removal.key,
                    kept: &kept,
                    foreign: &foreign,
                };
                own_hold = self.unrecorded_user(&revocation).map(|target_group| {
                    RemovalHold::UnrecordedTargets(target_group.arn.name().to_owned())
                });
            }
            match hold.or(own_hold.as_ref()) {
                Some(hold) if !is_useless => {
                    self.draft.find(hold.finding(&held.resource));
                    withheld.push(removal);
                }
                _ => allowed.push(removal),
            }
        }
        let any_withheld = !withheld.is_empty();
        for (peer, batch) in by_peer(withheld) {
            if let Some(step) = self.revoke(held, &batch, []) {
                step.emits(signal::shut(&id, &peer)).withheld("another record may need it").add();
            }
        }
        (allowed, any_withheld)
    }

    /// Rules to add and, later in the same plan, to take away again.
    fn passing_rules(&self, security_group: &SecurityGroup, desired: &BTreeSet<Rule>) -> Vec<Rule> {
        let passing = self
            .neighbours
            .passing
            .iter()
            .filter(|it| it.security_group == security_group.id)
            .map(|it| &it.rule);
        let is_met = |rule: &Rule| {
            desired
                .iter()
                .chain(security_group.ingress.keys())
                .any(|it| it.peer == rule.peer && it.spans(rule))
        };
        BTreeSet::from_iter(passing.filter(|rule| !is_met(rule)).cloned()).into_iter().collect()
    }

    fn is_or_will_be_there(&self, security_group: &SecurityGroupId) -> bool {
        is_placeholder(security_group) || self.seen.security_group(security_group).is_some()
    }

    /// Rules that the old controller would revoke, and that cannot be added a second time.
    fn rules_to_take_over(
        &self,
        security_group: &SecurityGroup,
        desired: &BTreeSet<Rule>,
    ) -> Vec<Rule> {
        let takes_over = self.inputs.takes_over();

        desired
            .iter()
            .filter(|rule| {
                takes_over && security_group.ingress.get(rule).is_some_and(|it| is_controllers(it))
            })
            .cloned()
            .collect()
    }

    fn take_over_rules(&mut self, held: &Held, rules: Vec<Rule>) {
        if rules.is_empty() {
            return;
        }
        let fields: Vec<Field> =
            rules.iter().map(|rule| Field::new(FieldKind::Rule, rule)).collect();
        let write = Write::Redescribe {
            security_group: held.security_group(),
            rules: self.described(rules),
        };
        let mut step = self
            .draft
            .step(Verb::Update, &held.resource, "its node rules become lbctl's")
            .after(held.ready);
        for field in fields {
            step =
                step.changes([Change::between(field.clone(), "another controller's", "lbctl's")]);
            step = step.intent(Edit::Claim(held.key.clone(), field, Some(Claim::default())));
        }
        step.act(write).add();
    }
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
    fn only_rules_that_name_a_group_merge_into_ranges() {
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
