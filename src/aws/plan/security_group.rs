//! What frontend, backend and node groups have in common: holding them, and writing their rules.

use std::collections::BTreeSet;

use super::{
    Held, Planned, Planner,
    holding::{Marked, new_entry},
    names, signal, written_fields,
};
use crate::{
    aws::model::{Peer, Rule, Rules, SecurityGroup, SecurityGroupId, VpcId, Write},
    engine::{Builder, Verb, merge, merge::Decision, placeholder},
    ledger::{Claim, OnDelete, Ownership},
    model::{Code, Field, FieldKind, Finding, Key, Kind, Owner, Resource, Tags, tags::OwnerTags},
};

static NO_RULES: Rules = Rules::new();

impl<'a> Planner<'a> {
    /// The group that has the name of a holder's own, whoever's it is.
    pub(super) fn namesake(&self, owner: &Owner, vpc: &VpcId) -> Option<&'a SecurityGroup> {
        let names =
            self.config.cluster_names().map(|cluster| names::security_group(cluster, owner));
        let named: Vec<_> = names.flat_map(|name| self.seen.security_groups_named(&name)).collect();
        named.into_iter().find(|security_group| security_group.vpc == *vpc)
    }

    /// Finds or creates the Service's frontend group, or the cluster's backend group.
    pub(super) fn own_group(&mut self, key: Key, vpc: &VpcId, asked: &Tags) -> Planned<Held> {
        let recorded = self.entry(&key).and_then(|entry| self.find_group(entry));
        if let Some(security_group) = recorded {
            return self.hold_group(key, security_group, asked);
        }
        let found = self.namesake(&self.mark.owner, vpc);
        self.seen.require_complete()?;
        if let Some(security_group) = found {
            if matches!(self.marked(&security_group.tags), Marked::Not | Marked::Theirs(_)) {
                let message = format!(
                    "it has the name that lbctl gives its own group, {}",
                    security_group.name
                );
                let remedy = "delete it, or adopt the load balancer that uses it";
                return Err(Finding::blocker(
                    Code::NameTaken,
                    &self.name_of_security_group(security_group),
                    message,
                    remedy,
                )
                .into());
            }
            return self.hold_group(key, security_group, asked);
        }
        let name = names::security_group(&self.config.cluster, &self.mark.owner);
        let (entry, resource) = (new_entry(&name), Resource::new(Kind::SecurityGroup, &name));
        let description = match &self.mark.owner {
            Owner::Service(service) => format!("Clients of the load balancer of {service}"),
            Owner::Cluster => "What nodes and pods admit load balancers by".to_owned(),
        };
        let tags = self.first_tags(&key, entry.ownership, asked);
        let fields = written_fields::of_new_security_group(&description, vpc, &tags);
        let write = Write::CreateSecurityGroup { name, description, vpc: vpc.clone(), tags };
        let made = signal::made(&placeholder(&self.mark.owner, &key).into());
        let held = self.create(key, resource, entry, write, fields, |step| step.emits(made));
        self.sync_tags(&held, asked, asked);
        Ok(held)
    }

    pub(super) fn hold_group(
        &mut self,
        key: Key,
        security_group: &SecurityGroup,
        asked: &Tags,
    ) -> Planned<Held> {
        let resource = self.name_of_security_group(security_group);
        let ownership = match self.mark.owner {
            // Every ledger of a cluster needs the one backend group, so none can keep it to itself.
            Owner::Cluster => Ownership::Created(OnDelete::Delete),
            Owner::Service(_) => self.ownership(&key, &resource, &security_group.tags)?,
        };
        let mut entry = self.entry_for(&key, &resource, ownership);
        if self.entry(&key).is_none() {
            // Left unclaimed, an old rule could never be narrowed again.
            let is_ours = |text: &str| {
                OwnerTags::from_description(text).is_some_and(|it| self.is_of_owner(&it))
            };
            let ours =
                security_group.ingress.iter().filter(|(_, description)| is_ours(description));
            entry.claims.extend(
                ours.map(|(rule, _)| (Field::new(FieldKind::Rule, rule), Claim::default())),
            );
        }
        let held = self.hold(key, resource, entry, &security_group.tags);
        self.sync_tags(&held, &security_group.tags, asked);
        Ok(held)
    }

    /// Someone else's group, in which lbctl may write rules. Its entry may be yet to record.
    pub(super) fn guest_in(&self, id: &SecurityGroupId) -> Held {
        let key = Key::new(Kind::SecurityGroup, id);
        let unknown = || Resource::existing(Kind::SecurityGroup, id, id, None);
        let resource = self
            .seen
            .security_group(id)
            .map_or_else(unknown, |security_group| self.name_of_security_group(security_group));
        Held::recorded(&key, &self.entry_for(&key, &resource, Ownership::Shared), resource)
    }

    pub(super) fn ingress(&self, held: &Held) -> &'a Rules {
        let security_group =
            (!held.is_new).then(|| self.seen.security_group(&held.security_group())).flatten();
        security_group.map_or(&NO_RULES, |security_group| &security_group.ingress)
    }

    /// Whether this ledger wrote the rule, for whichever of its holders.
    pub(super) fn is_our_description(&self, description: &str) -> bool {
        let mark = OwnerTags::from_description(description);
        mark.is_some_and(|mark| {
            self.config.is_cluster(&mark.cluster) && mark.ledger == self.mark.ledger
        })
    }

    /// Whether this cluster's lbctl wrote it, by whichever ledger.
    pub(super) fn is_clusters_description(&self, description: &str) -> bool {
        OwnerTags::from_description(description)
            .is_some_and(|mark| self.config.is_cluster(&mark.cluster))
    }

    pub(super) fn described(&self, rules: impl IntoIterator<Item = Rule>) -> Rules {
        let description = self.mark.to_description();
        rules.into_iter().map(|rule| (rule, description.clone())).collect()
    }

    pub(super) fn authorize(&mut self, held: &Held, new: &[Decision<Rule>]) -> Option<Builder<'_>> {
        let rules = self.described(new.iter().map(|decision| decision.key.clone()));
        self.write_rules(
            held,
            new,
            Write::Authorize { security_group: held.security_group(), rules },
        )
    }

    pub(super) fn revoke(
        &mut self,
        held: &Held,
        gone: &[Decision<Rule>],
        relying_on: impl IntoIterator<Item = Rule>,
    ) -> Option<Builder<'_>> {
        let rules = self.described(gone.iter().map(|decision| decision.key.clone()));
        let write = Write::Revoke {
            security_group: held.security_group(),
            rules,
            relying_on: self.described(relying_on),
        };
        self.write_rules(held, gone, write)
    }

    fn write_rules(
        &mut self,
        held: &Held,
        decisions: &[Decision<Rule>],
        write: Write,
    ) -> Option<Builder<'_>> {
        (!decisions.is_empty()).then(|| {
            let step = self.draft.step(Verb::Update, &held.resource, merge::reason(decisions));
            step.after(held.ready).writing(&held.key, decisions).act(write)
        })
    }

    /// Returns how much a rule counts against a security group's quota for IPv6, or for IPv4.
    pub(super) fn rule_weight(&self, rule: &Rule, ipv6: bool) -> u32 {
        match &rule.peer {
            Peer::Cidr(_) => u32::from(rule.peer.is_ipv6() == ipv6),
            Peer::SecurityGroup(_) => 1,
            Peer::PrefixList(_) if ipv6 => 0,
            Peer::PrefixList(list) => self.seen.prefix_list_weight(list).unwrap_or(1),
        }
    }

    /// Old and new rules stand side by side for a moment, so both count.
    pub(super) fn check_quota(
        &self,
        of: &Resource,
        observed: &Rules,
        desired: &BTreeSet<Rule>,
    ) -> Planned {
        let new: Vec<&Rule> = desired.iter().filter(|rule| !observed.contains_key(rule)).collect();
        let quota = self.config.security_groups.rule_quota;
        for ipv6 in [false, true].into_iter().filter(|_| !new.is_empty()) {
            let weight = |rule: &Rule| self.rule_weight(rule, ipv6);
            let has: u32 = observed.keys().map(weight).sum();
            let adds: u32 = new.iter().copied().map(weight).sum();
            if adds > 0 && has + adds > quota {
                let message = format!(
                    "it has {has} inbound rules and would need {adds} more, past the quota of {quota}"
                );
                let remedy = "use fewer ports or source ranges; or have AWS raise the quota, and set \
                              security-groups.rule-quota in lbctl.toml";
                return Err(Finding::blocker(Code::Quota, of, message, remedy).into());
            }
        }
        Ok(())
    }
}
