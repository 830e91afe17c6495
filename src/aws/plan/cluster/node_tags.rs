//! `--fix-tags`: leaves one group with the cluster's tag on each node, as other controllers demand.

use std::collections::BTreeSet;

use super::node_groups::is_eks_own;
use crate::{
    aws::{
        model::{SecurityGroup, SecurityGroupId, Taggable, Write},
        observe::NotRead,
        plan::{Planner, tagging::tag},
    },
    engine::Verb,
    ledger::{Claim, Edit, Entry, Ownership},
    model::{Change, Code, Finding, Key, Kind},
};

impl<'a> Planner<'a> {
    pub(super) fn fix_node_tags(&mut self) -> Result<(), NotRead> {
        let tagged =
            self.seen.security_groups_tagged(&[(self.cluster_tag(), BTreeSet::new())].into());
        let interfaces = tagged
            .iter()
            .filter(|_| tagged.len() > 1)
            .flat_map(|it| self.seen.interfaces_in(&it.id));
        let sets: BTreeSet<&BTreeSet<SecurityGroupId>> =
            interfaces.map(|interface| &interface.security_groups).collect();
        let tagged_in = |set: &&BTreeSet<SecurityGroupId>| {
            tagged.iter().copied().filter(|it| set.contains(&it.id)).collect()
        };
        let sets: Vec<Vec<&SecurityGroup>> = sets.iter().map(tagged_in).collect();

        // A group keeps its tag if any interface at all depends on it.
        let keeper = |set: &Vec<&'a SecurityGroup>| {
            set.iter()
                .copied()
                .find(|it| is_eks_own(it))
                .or(self.choose(set.clone()).map(|it| it.0))
        };
        let keepers: BTreeSet<&SecurityGroupId> =
            sets.iter().filter_map(keeper).map(|security_group| &security_group.id).collect();
        self.seen.require_complete()?;
        for security_group in tagged.iter().filter(|security_group| {
            sets.iter().any(|set| set.len() > 1 && set.contains(security_group))
        }) {
            let stays = |it: &&SecurityGroup| keepers.contains(&it.id) || is_eks_own(it);
            if !stays(security_group) {
                self.untag(security_group);
            } else if !is_eks_own(security_group)
                && sets.iter().any(|set| {
                    set.contains(security_group) && set.iter().copied().filter(stays).count() > 1
                })
            {
                let message = "it keeps the cluster's tag beside another group, since some node would have none without it";
                let remedy =
                    "give those nodes the other tagged group too, then run --fix-tags again";
                self.draft.find(Finding::warning(
                    Code::SeveralNodeGroups,
                    &self.name_of_security_group(security_group),
                    message,
                    remedy,
                ));
            }
        }
        Ok(())
    }

    fn untag(&mut self, security_group: &SecurityGroup) {
        let (name, of) = (self.cluster_tag(), self.name_of_security_group(security_group));
        let value = security_group.tags.get(&name).cloned().unwrap_or_default();
        // The claim's prior value is the record of what was removed.
        let mut entry =
            Entry::new(&*security_group.id, Some(&security_group.id), Ownership::Shared);
        entry.claims.insert(tag(&name), Claim::new("", Some(value.clone())));
        let key = Key::new(Kind::SecurityGroup, format!("{}/tags", security_group.id));
        let step = self.draft.step(Verb::FixTags, &of, "a node has another group with this tag");
        let step =
            step.intent(Edit::put(&key, entry)).changes([Change::removing(tag(&name), value)]);
        step.act(Write::RemoveTags {
            from: Taggable::SecurityGroup(security_group.id.clone()),
            keys: [name].into(),
        })
        .add();
    }
}
