//! The security group that every load balancer of lbctl's has, and that node rules name.

use crate::{
    model::{
        Change, Code, Field, Finding, Holder, Key, Kind, Resource, Tags,
        aws::{GroupId, Peer, VpcId},
    },
    plan::{
        aws::{Held, Planned, Planner, holding::unseen, signal},
        placeholder,
    },
};

fn key() -> Key {
    Key::new(Kind::SecurityGroup, "backend")
}

impl Planner<'_> {
    /// For a Service. If there is none yet, the cluster's plan creates it.
    pub(in crate::plan::aws) fn backend_group(&mut self, vpc: &VpcId) -> Planned<GroupId> {
        let found = match &self.config.security_groups.backend {
            Some(id) => Some(self.seen.group(id).ok_or_else(|| {
                let remedy = "correct security-groups.backend in lbctl.toml";
                Finding::blocker(
                    Code::NotFound,
                    &Resource::new(Kind::SecurityGroup, id),
                    "there is none",
                    remedy,
                )
            })?),
            None => {
                let entry = self
                    .neighbours
                    .record(&Holder::Cluster)
                    .and_then(|it| it.resources.get(&key()));
                let recorded = entry
                    .and_then(|entry| entry.id.as_deref())
                    .and_then(|id| self.seen.group(&id.into()));
                self.seen.so_far()?;
                self.backend_vpc = Some(vpc.clone());
                recorded.or_else(|| self.namesake(&Holder::Cluster, vpc))
            }
        };
        match found {
            None => Ok(placeholder(&Holder::Cluster, &key()).into()),
            Some(group) if group.vpc == *vpc => Ok(group.id.clone()),
            Some(group) => {
                let (message, remedy) = (
                    "the cluster's backend group is in another VPC",
                    "use subnets of the cluster's VPC",
                );
                let blocker =
                    Finding::blocker(Code::Unusable, &self.name_of_group(group), message, remedy);
                Err(blocker.about(Change::between(Field::setting("vpc"), &group.vpc, vpc)).into())
            }
        }
    }

    /// A Service that goes waits for this, since after the last one no run would come to delete it.
    pub(in crate::plan::aws) fn unconfirmed_backend(&self) -> Option<Finding> {
        let entry = self.neighbours.record(&Holder::Cluster)?.resources.get(&key())?;
        let is_unseen = self.may_be_unseen(entry) && self.seen.groups_named(&entry.name).is_empty();
        is_unseen.then(|| unseen(&key(), entry))
    }

    /// Holds it for as long as it is needed. Returns it if it is to be deleted.
    pub(super) fn keep_backend(&mut self, may_remove: bool) -> Planned<Option<Held>> {
        let (entry, neighbours) = (self.entry(&key()), self.neighbours);
        let mut found = entry.and_then(|entry| self.find_group(entry));
        self.seen.so_far()?;
        let vpc = neighbours.backend_vpc.as_ref().or(found.map(|group| &group.vpc));
        found = found.or_else(|| self.namesake(&Holder::Cluster, vpc?));
        let id = found
            .map_or_else(|| placeholder(&Holder::Cluster, &key()).into(), |group| group.id.clone());
        if let Some(vpc) = vpc.filter(|_| {
            neighbours.is_attached(&id) || neighbours.demand.has_peer(&Peer::Group(id.clone()))
        }) {
            self.own_group(key(), vpc, &Tags::new())?;
            return Ok(None);
        }
        let Some(entry) = entry.filter(|_| may_remove && !neighbours.deleted.contains(&*id)) else {
            return Ok(None);
        };
        let Some(group) = found else {
            if !self.may_be_unseen(entry) {
                self.drop_entry(&key(), entry).add();
            }
            return Ok(None);
        };
        let held = Held::recorded(&key(), entry, self.name_of_group(group));
        if !self.confirms_delete(&held, &group.tags) {
            let message = "no load balancer needs it, but its tags do not say that lbctl may delete it, so it stays";
            let remedy = "if nobody needs it, delete it yourself";
            self.draft.find(Finding::warning(Code::StaleRecord, &held.resource, message, remedy));
            self.drop_entry(&key(), entry).add();
            return Ok(None);
        }
        if !self.is_attached_elsewhere(&group.id, None) && self.held_by_rule(group).is_none() {
            return Ok(Some(held));
        }
        let first = self.draft.next();
        self.orphan(&held, &group.tags);
        self.forget(&held, first).emits(signal::tidied()).add();
        Ok(None)
    }
}
