//! `lbctl discover`: every load balancer and cluster-tagged security group, and whose it is.

mod exoscale;
mod faults;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::Serialize;

pub use faults::Fault;

use crate::{
    config::Config,
    discover::{self, Observed},
    model::{
        Holdings, Kind, Makers, Resource, ServiceId, Tags,
        aws::{Arn, ArnKind, Balancer, SecurityGroup, VpcId},
        keywords,
        tags::{self, Mark},
    },
};

pub struct Survey {
    pub balancers: Vec<Row>,
    pub groups: Vec<Row>,
    pub faults: Vec<Fault>,
}

#[derive(Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub resource: Resource,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vpc: Option<VpcId>,
    /// On Exoscale, the instance pools that it forwards to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<String>,
    /// A load balancer's DNS name or address, or a security group's own name.
    pub label: String,
    pub ownership: Tenure,
    pub users: BTreeSet<User>,
}

keywords! {
    /// What a resource is to lbctl, in any cluster.
    Tenure {
        Created = "created",
        Adopted = "adopted",
        Orphaned = "orphaned",
        Shared = "shared",
        Foreign = "foreign",
    }
}

keywords! {
    Controller {
        Lbctl = "lbctl",
        Lbc = "lbc",
        InTree = "in-tree",
    }
}

/// A Service or, where only the cluster's tag is there, a whole cluster.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct User {
    cluster: String,
    service: Option<ServiceId>,
    controller: Option<Controller>,
}

impl User {
    fn from_tags(tags: &Tags) -> Option<Self> {
        let (cluster, service, controller) =
            match (Mark::from_tags(tags), tags::controller_assignment(tags)) {
                _ if tags.contains_key(tags::ORPHANED) => return None,
                (Some(mark), _) => {
                    (mark.cluster, mark.holder.service().cloned(), Controller::Lbctl)
                }
                (None, Some((cluster, service))) if !tags.contains_key(tags::LBC_STACK) => {
                    (cluster.to_owned(), Some(service), Controller::InTree)
                }
                (None, assigned) => {
                    (tags.get(tags::LBC_CLUSTER)?.clone(), assigned.map(|it| it.1), Controller::Lbc)
                }
            };
        Some(Self { cluster, service, controller: Some(controller) })
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cluster)?;
        self.service.iter().try_for_each(|service| write!(f, "/{service}"))?;
        self.controller.iter().try_for_each(|controller| write!(f, " ({controller})"))
    }
}

pub struct Surveyor<'a> {
    pub config: &'a Config,
    pub makers: &'a Makers,
    /// Tells of the users that left no tag.
    pub holdings: Holdings<'a>,
}

impl Surveyor<'_> {
    pub fn survey(&self, seen: &Observed) -> Survey {
        let is_here = |vpc: &VpcId| self.config.vpc.as_ref().is_none_or(|ours| ours == vpc);
        let mut balancers = seen.all_balancers();
        balancers.retain(|it| is_here(&it.vpc) && it.arn.kind() == Some(ArnKind::NetworkBalancer));
        balancers.sort_by_key(|balancer| balancer.arn.name());
        let mut groups = seen.all_groups();
        groups.retain(|it| is_here(&it.vpc) && !users(&it.tags, []).is_empty());
        groups.sort_by_key(|group| (&group.name, &group.id));
        let mut behind = BTreeMap::<_, Vec<_>>::new();
        if !balancers.is_empty() {
            for group in seen.all_target_groups() {
                behind.entry(group.balancer.as_ref()).or_default().push(&group.arn);
            }
        }
        let row = |it: &&Balancer| {
            self.balancer(it, behind.get(&Some(&it.arn)).map_or(&[], Vec::as_slice), seen)
        };
        Survey {
            balancers: balancers.iter().map(row).collect(),
            groups: groups.iter().map(|group| self.group(group)).collect(),
            faults: self.faults(&balancers, &groups, seen),
        }
    }

    fn balancer(&self, balancer: &Balancer, behind: &[&Arn], seen: &Observed) -> Row {
        let (arn, tags) = (&balancer.arn, seen.tags(&balancer.arn));
        let tagged = behind.iter().filter_map(|group| User::from_tags(seen.tags(group)));
        let users = users(tags, tagged.chain(self.recorded(arn)));
        Row {
            resource: self.name(Kind::LoadBalancer, arn.name(), arn, tags),
            vpc: Some(balancer.vpc.clone()),
            pools: Vec::new(),
            label: balancer.dns_name.clone(),
            ownership: tenure(tags, &users),
            users,
        }
    }

    /// The Services that the ledger has on a load balancer.
    fn recorded(&self, balancer: &str) -> impl Iterator<Item = User> {
        let on_it = self.holdings.of(balancer).iter().filter_map(|(holder, _)| holder.service());
        on_it.map(|id| User {
            cluster: self.config.cluster.clone(),
            service: Some(id.clone()),
            controller: Some(Controller::Lbctl),
        })
    }

    fn group(&self, group: &SecurityGroup) -> Row {
        let users = users(&group.tags, []);
        Row {
            resource: self.name_of_group(group),
            vpc: Some(group.vpc.clone()),
            pools: Vec::new(),
            label: group.name.clone(),
            ownership: tenure(&group.tags, &users),
            users,
        }
    }

    fn name(&self, kind: Kind, name: &str, id: &str, tags: &Tags) -> Resource {
        Resource::existing(kind, name, id, discover::maker(id, tags, self.makers, self.config))
    }

    fn name_of_group(&self, group: &SecurityGroup) -> Resource {
        self.name(Kind::SecurityGroup, &group.id, &group.id, &group.tags)
    }
}

/// A whole cluster is listed only where none of its Services is.
fn users(tags: &Tags, more: impl IntoIterator<Item = User>) -> BTreeSet<User> {
    let mut users: Vec<_> = User::from_tags(tags).into_iter().chain(more).collect();
    let left = tags.get(tags::CLUSTER).filter(|_| tags.contains_key(tags::ORPHANED));
    let clusters = tags::clusters(tags).filter(|it| left.is_none_or(|left| left != it));
    users.extend(clusters.map(|it| User {
        cluster: it.to_owned(),
        service: None,
        controller: None,
    }));
    let detail = |user: &User| (user.service.is_some(), user.controller.is_some());
    let is_told_better = |user: &User| {
        users.iter().any(|it| it.cluster == user.cluster && detail(it) > detail(user))
    };
    let vague: Vec<_> = users.iter().map(is_told_better).collect();
    users.into_iter().zip(vague).filter(|(_, is_vague)| !is_vague).map(|(user, _)| user).collect()
}

fn tenure(tags: &Tags, users: &BTreeSet<User>) -> Tenure {
    match [tags::ORPHANED, tags::ADOPTED, tags::CLUSTER].map(|key| tags.contains_key(key)) {
        [true, ..] => Tenure::Orphaned,
        [_, true, _] => Tenure::Adopted,
        [.., true] => Tenure::Created,
        _ if users.iter().any(|user| user.controller == Some(Controller::Lbctl)) => Tenure::Shared,
        _ => Tenure::Foreign,
    }
}
