//! Which security group of a node or pod gets its rules.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use crate::{
    aws::{
        model::{
            Host, Interface, Member, SecurityGroup, SecurityGroupId, Selection, Target,
            TargetGroupShape, TargetType, VpcId,
        },
        observe::NotRead,
        plan::{Held, Planned, Planner},
        spec,
    },
    model::{Code, Finding, Kind, Resource, join, tags},
};

/// EKS puts this on the cluster security group that it makes.
const EKS_TAG: &str = "aws:eks:cluster-name";

pub fn is_eks_own(security_group: &SecurityGroup) -> bool {
    security_group.tags.contains_key(EKS_TAG) || security_group.name.starts_with("eks-cluster-sg-")
}

impl<'a> Planner<'a> {
    /// The network interface at which a target is reached.
    pub(in crate::aws::plan) fn interface(
        &self,
        target: &Target,
        member: &Member,
        vpc: Option<&VpcId>,
    ) -> Option<&'a Interface> {
        let address = match &target.host {
            Host::Instance(instance) => {
                return self
                    .seen
                    .interfaces_of(instance)
                    .iter()
                    .find(|it| it.primary)
                    .map(Arc::as_ref);
            }
            Host::Ip(address) => *address,
        };
        // Its node's interfaces come first: only they show addresses from delegated prefixes.
        let on_node = self.seen.independently(|| {
            let mut interfaces =
                member.instance.iter().flat_map(|instance| self.seen.interfaces_of(instance));
            Ok::<_, NotRead>(interfaces.find(|it| it.holds(address)))
        });
        let elsewhere = || {
            self.seen
                .interfaces_with(address)
                .iter()
                .find(|it| vpc.is_none_or(|vpc| it.vpc == *vpc))
        };
        on_node.ok()?.or_else(elsewhere).map(Arc::as_ref)
    }

    /// While some target's group is not known, those that were in use stay in use.
    pub(in crate::aws::plan) fn groups_of_targets(
        &mut self,
        held: &Held,
        shape: &TargetGroupShape,
        selection: Option<&Selection>,
    ) -> Planned<BTreeSet<SecurityGroupId>> {
        let wanted = selection.into_iter().flat_map(|selection| &selection.wanted);
        let interfaces: Vec<_> = wanted
            .map(|(target, member)| self.interface(target, member, Some(&shape.vpc)))
            .collect();
        if let Some(stray) = interfaces
            .iter()
            .flatten()
            .find(|it| it.vpc != shape.vpc && shape.target_type != TargetType::Ip)
        {
            let message = format!("it is in {}, and the nodes are in {}", shape.vpc, stray.vpc);
            let remedy = "use a load balancer in the nodes' VPC, or ip targets";
            return Err(Finding::blocker(Code::Unusable, &held.resource, message, remedy).into());
        }
        let sets: BTreeSet<_> = interfaces
            .iter()
            .flatten()
            .filter(|it| it.vpc == shape.vpc)
            .map(|it| &it.security_groups)
            .collect();
        let mut security_groups: BTreeSet<SecurityGroupId> = sets
            .into_iter()
            .filter_map(|set| {
                self.node_group(
                    set,
                    interfaces.iter().flatten().copied().filter(|it| it.security_groups == *set),
                )
            })
            .collect();
        if interfaces.is_empty() || interfaces.iter().any(Option::is_none) {
            let used = self.seen.security_groups(
                held.entry.node_rules.iter().map(|node_rule| &node_rule.security_group),
            );
            security_groups
                .extend(used.into_iter().map(|security_group| security_group.id.clone()));
        }
        Ok(security_groups)
    }

    fn node_group(
        &mut self,
        of_interface: &BTreeSet<SecurityGroupId>,
        interfaces: impl Iterator<Item = &'a Interface>,
    ) -> Option<SecurityGroupId> {
        let security_groups = self.seen.security_groups(of_interface);
        let tagged: Vec<_> =
            security_groups.iter().copied().filter(|it| self.has_cluster_tag(&it.tags)).collect();
        let is_known = |it: &&SecurityGroup| {
            self.config.security_groups.nodes.contains(&it.id)
                || self.neighbours.demand.has_group(&it.id)
        };
        // An endpoint can name any address, a database's too. So only a node's group needs no tag.
        let is_lone =
            security_groups.len() == 1 && tagged.is_empty() && self.has_node_among(interfaces);
        let candidates = security_groups
            .iter()
            .copied()
            .filter(|it| is_lone || is_known(it) || tagged.contains(it));
        let Some((chosen, why)) = self.choose(candidates.collect()) else {
            let of = Resource::new(Kind::SecurityGroup, join(of_interface));
            let message = format!(
                "none of a target's groups is tagged {}, so it gets no node rule",
                self.cluster_tag()
            );
            let remedy = "tag one of them, or name one in security-groups.nodes in lbctl.toml";
            self.draft.find(Finding::warning(Code::NoNodeGroup, &of, message, remedy));
            return None;
        };
        if tagged.len() > 1 {
            let ids = join(tagged.iter().map(|security_group| &security_group.id));
            let message = format!(
                "{ids} are on one node and all tagged {}; this one gets the rules: {why}",
                self.cluster_tag()
            );
            let remedy = "other controllers stop at this, and changing `owned` to `shared` does not help: \
                          --fix-tags removes the surplus tag";
            self.draft.find(Finding::warning(
                Code::SeveralNodeGroups,
                &self.name_of_security_group(chosen),
                message,
                remedy,
            ));
        }
        Some(chosen.id.clone())
    }

    /// The group that wins, and the first rule by which it does.
    pub(super) fn choose(
        &self,
        mut security_groups: Vec<&'a SecurityGroup>,
    ) -> Option<(&'a SecurityGroup, &'static str)> {
        type Score<'s> = &'s dyn Fn(&SecurityGroup) -> usize;
        let rules: [(Score<'_>, _); 4] = [
            (&|it| self.config.security_groups.nodes.contains(&it.id).into(), "it is configured"),
            (&|it| self.neighbours.demand.has_group(&it.id).into(), "it was used last"),
            (&|it| is_eks_own(it).into(), "it is EKS's own cluster group"),
            (&|it| self.nodes_in(&it.id), "it is on the most nodes"),
        ];
        let mut why = "it is the only one";
        for (score, reason) in rules {
            if security_groups.len() > 1 {
                security_groups.sort_by_cached_key(|security_group| {
                    (Reverse(score(security_group)), &security_group.id)
                });
                let best = score(security_groups[0]);
                security_groups.retain(|security_group| score(security_group) == best);
                why = if security_groups.len() == 1 { reason } else { "it has the lowest id" };
            }
        }
        security_groups.first().map(|security_group| (*security_group, why))
    }

    /// Returns whether nodes or pods, of this cluster or another, may rely on the security group.
    pub(in crate::aws::plan) fn is_node_group(&self, security_group: &SecurityGroup) -> bool {
        is_eks_own(security_group)
            || tags::clusters(&security_group.tags).next().is_some()
            || self.config.security_groups.nodes.contains(&security_group.id)
            || self.neighbours.demand.has_group(&security_group.id)
            || self
                .has_node_among(self.seen.interfaces_in(&security_group.id).iter().map(Arc::as_ref))
    }

    fn has_node_among(&self, mut interfaces: impl Iterator<Item = &'a Interface>) -> bool {
        let nodes: BTreeSet<_> =
            self.request.objects.nodes.values().filter_map(spec::instance).collect();
        interfaces.any(|interface| interface.instance.as_ref().is_some_and(|it| nodes.contains(it)))
    }

    fn nodes_in(&self, security_group: &SecurityGroupId) -> usize {
        let nodes = &self.request.objects.nodes;
        if nodes.is_empty() {
            return self
                .seen
                .interfaces_in(security_group)
                .iter()
                .filter(|interface| interface.primary)
                .count();
        }
        let instances = nodes.values().filter_map(spec::instance);
        instances
            .filter(|it| {
                self.seen
                    .interfaces_of(it)
                    .iter()
                    .any(|it| it.security_groups.contains(security_group))
            })
            .count()
    }
}
