//! The security group that every load balancer of lbctl's has, and that node rules name.

use crate::{
    aws::{
        model::{Peer, SecurityGroupId, VpcId},
        plan::{Held, Planned, Planner, holding::unseen, signal},
    },
    engine::placeholder,
    model::{Change, Code, Field, Finding, Key, Kind, Owner, Resource, Tags},
};

fn key() -> Key {
    Key::new(Kind::SecurityGroup, "backend")
}

impl Planner<'_> {
    /// For a Service. If there is none yet, the cluster's plan creates it.
    pub(in crate::aws::plan) fn backend_security_group(
        &mut self,
        vpc: &VpcId,
    ) -> Planned<SecurityGroupId> {
        let found = match &self.config.security_groups.backend {
            Some(id) => Some(self.seen.security_group(id).ok_or_else(|| {
                let remedy = "correct security-groups.backend in lbctl.toml";
                Finding::blocker(
                    Code::NotFound,
                    &Resource::new(Kind::SecurityGroup, id),
                    "there is none",
                    remedy,
                )
            })?),
            None => {
                let entry =
                    self.neighbours.record(&Owner::Cluster).and_then(|it| it.resources.get(&key()));
                let recorded = entry
                    .and_then(|entry| entry.id.as_deref())
                    .and_then(|id| self.seen.security_group(&id.into()));
                self.seen.require_complete()?;
                self.backend_vpc = Some(vpc.clone());
                recorded.or_else(|| self.namesake(&Owner::Cluster, vpc))
            }
        };
        match found {
            None => Ok(placeholder(&Owner::Cluster, &key()).into()),
            Some(security_group) if security_group.vpc == *vpc => Ok(security_group.id.clone()),
            Some(security_group) => {
                let (message, remedy) = (
                    "the cluster's backend group is in another VPC",
                    "use subnets of the cluster's VPC",
                );
                let blocker = Finding::blocker(
                    Code::Unusable,
                    &self.name_of_security_group(security_group),
                    message,
                    remedy,
                );
                Err(blocker
                    .about(Change::between(Field::setting("vpc"), &security_group.vpc, vpc))
                    .into())
            }
        }
    }

    /// A Service that goes waits for this, since after the last one no run would come to delete it.
    pub(in crate::aws::plan) fn unconfirmed_backend(&self) -> Option<Finding> {
        let entry = self.neighbours.record(&Owner::Cluster)?.resources.get(&key())?;
        let is_unseen =
            self.may_be_unseen(entry) && self.seen.security_groups_named(&entry.name).is_empty();
        is_unseen.then(|| unseen(&key(), entry))
    }

    /// Holds it for as long as it is needed. Returns it if it is to be deleted.
    pub(super) fn keep_backend(&mut self, may_remove: bool) -> Planned<Option<Held>> {
        let (entry, neighbours) = (self.entry(&key()), self.neighbours);
        let mut found = entry.and_then(|entry| self.find_group(entry));
        self.seen.require_complete()?;
        let vpc =
            neighbours.backend_vpc.as_ref().or(found.map(|security_group| &security_group.vpc));
        found = found.or_else(|| self.namesake(&Owner::Cluster, vpc?));
        let id = found.map_or_else(
            || placeholder(&Owner::Cluster, &key()).into(),
            |security_group| security_group.id.clone(),
        );
        if let Some(vpc) = vpc.filter(|_| {
            neighbours.is_attached(&id)
                || neighbours.demand.has_peer(&Peer::SecurityGroup(id.clone()))
        }) {
            self.own_group(key(), vpc, &Tags::new())?;
            return Ok(None);
        }
        let Some(entry) = entry.filter(|_| may_remove && !neighbours.deleted.contains(&*id)) else {
            return Ok(None);
        };
        let Some(security_group) = found else {
            if !self.may_be_unseen(entry) {
                self.drop_entry(&key(), entry).add();
            }
            return Ok(None);
        };
        let held = Held::recorded(&key(), entry, self.name_of_security_group(security_group));
        if !self.confirms_delete(&held, &security_group.tags) {
            let message = "no load balancer needs it, but its tags do not say that lbctl may delete it, so it stays";
            let remedy = "if nobody needs it, delete it yourself";
            self.draft.find(Finding::warning(Code::StaleRecord, &held.resource, message, remedy));
            self.drop_entry(&key(), entry).add();
            return Ok(None);
        }
        if !self.is_attached_elsewhere(&security_group.id, None)
            && self.held_by_rule(security_group).is_none()
        {
            return Ok(Some(held));
        }
        let first = self.draft.next();
        self.orphan(&held, &security_group.tags);
        self.forget(&held, first).emits(signal::tidied()).add();
        Ok(None)
    }
}
