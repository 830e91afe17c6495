//! `--fix-tags`: leaves one group with the cluster's tag on each node, as other controllers demand.

use std::collections::BTreeSet;

use super::node_groups::is_eks_own;
use crate::{
    discover::Unread,
    model::{
        Change, Claim, Code, Edit, Entry, Finding, Key, Kind, Ownership,
        aws::{GroupId, SecurityGroup, Taggable, Write},
    },
    plan::{
        Verb,
        aws::{Planner, tagging::tag},
    },
};

impl<'a> Planner<'a> {
    pub(super) fn fix_node_tags(&mut self) -> Result<(), Unread> {
        let tagged = self.seen.groups_tagged(&[(self.cluster_tag(), BTreeSet::new())].into());
        let interfaces = tagged
            .iter()
            .filter(|_| tagged.len() > 1)
            .flat_map(|it| self.seen.interfaces_in(&it.id));
        let sets: BTreeSet<&BTreeSet<GroupId>> =
            interfaces.map(|interface| &interface.groups).collect();
        let tagged_in = |set: &&BTreeSet<GroupId>| {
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
        let keepers: BTreeSet<&GroupId> =
            sets.iter().filter_map(keeper).map(|group| &group.id).collect();
        self.seen.so_far()?;
        for group in tagged
            .iter()
            .filter(|group| sets.iter().any(|set| set.len() > 1 && set.contains(group)))
        {
            let stays = |it: &&SecurityGroup| keepers.contains(&it.id) || is_eks_own(it);
            if !stays(group) {
                self.untag(group);
            } else if !is_eks_own(group)
                && sets
                    .iter()
                    .any(|set| set.contains(group) && set.iter().copied().filter(stays).count() > 1)
            {
                let message = "it keeps the cluster's tag beside another group, since some node would have none without it";
                let remedy =
                    "give those nodes the other tagged group too, then run --fix-tags again";
                self.draft.find(Finding::warning(
                    Code::SeveralNodeGroups,
                    &self.name_of_group(group),
                    message,
                    remedy,
                ));
            }
        }
        Ok(())
    }

    fn untag(&mut self, group: &SecurityGroup) {
        let (name, of) = (self.cluster_tag(), self.name_of_group(group));
        let value = group.tags.get(&name).cloned().unwrap_or_default();
        // The claim's prior value is the record of what was removed.
        let mut entry = Entry::new(&*group.id, Some(&group.id), Ownership::Shared);
        entry.claims.insert(tag(&name), Claim::new("", Some(value.clone())));
        let key = Key::new(Kind::SecurityGroup, format!("{}/tags", group.id));
        let step = self.draft.step(Verb::FixTags, &of, "a node has another group with this tag");
        let step =
            step.intent(Edit::put(&key, entry)).changes([Change::removing(tag(&name), value)]);
        step.act(Write::RemoveTags {
            from: Taggable::Group(group.id.clone()),
            keys: [name].into(),
        })
        .add();
    }
}
