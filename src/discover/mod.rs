//! Lists every load balancer and cluster-tagged security group with its users, for `lbctl
//! discover`.

mod exoscale;
mod feeds;
mod generate_config;
mod tag_problems;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use feeds::Feeds;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};
pub use tag_problems::{TagProblem, plan_repairs};

use crate::{
    aws::{
        model::{Arn, ArnKind, LoadBalancer, SecurityGroup, SecurityGroupId, VpcId},
        observe,
        observe::Observed,
    },
    config::Config,
    k8s::Objects,
    ledger::{IdIndex, Records},
    model::{Kind, Makers, ParseError, Resource, ServiceId, Tags, tags, tags::OwnerTags},
};

/// Everything that `lbctl discover` prints.
pub struct Listing {
    pub load_balancers: Vec<Row>,
    pub security_groups: Vec<Row>,
    pub faults: Vec<TagProblem>,
}

/// One load balancer or security group in the listing.
#[derive(Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub resource: Resource,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vpc: Option<VpcId>,
    /// On Exoscale, these are the instance pools that the load balancer forwards to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<String>,
    /// This is a load balancer's DNS name or address, or a security group's own name.
    pub label: String,
    pub ownership: Relation,
    pub users: BTreeSet<User>,
}

/// The ownership that lbctl has of a resource, in any cluster.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
#[strum(parse_err_ty = ParseError, parse_err_fn = ParseError::not_one_of::<Relation>)]
pub enum Relation {
    Created,
    Adopted,
    Orphaned,
    Shared,
    Foreign,
}

/// The controller that manages a resource for one of its users.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
#[strum(parse_err_ty = ParseError, parse_err_fn = ParseError::not_one_of::<Controller>)]
pub enum Controller {
    Lbctl,
    Lbc,
    InTree,
    AutoMode,
    TargetGroupBinding,
}

/// A user of a resource. It is a Service, or a whole cluster if only the cluster's tag is there.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct User {
    cluster: String,
    service: Option<ServiceId>,
    controller: Option<Controller>,
}

impl User {
    fn from_tags(tags: &Tags) -> Option<Self> {
        let (cluster, service, controller) =
            match (OwnerTags::from_tags(tags), tags::controller_assignment(tags)) {
                _ if tags.contains_key(tags::ORPHANED) => return None,
                (Some(owner_tags), _) => {
                    (owner_tags.cluster, owner_tags.owner.service().cloned(), Controller::Lbctl)
                }
                (None, Some((cluster, service))) if !tags.contains_key(tags::LBC_STACK) => {
                    (cluster.to_owned(), Some(service), Controller::InTree)
                }
                (None, assigned) => (
                    tags.get(tags::LBC_CLUSTER)?.clone(),
                    assigned.map(|(_, service)| service),
                    Controller::Lbc,
                ),
            };
        Some(Self { cluster, service, controller: Some(controller) })
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cluster = Some(self.cluster.clone()).filter(|name| !name.is_empty());
        f.write_str(
            &Vec::from_iter(
                cluster.into_iter().chain(self.service.as_ref().map(ToString::to_string)),
            )
            .join("/"),
        )?;
        self.controller.iter().try_for_each(|controller| write!(f, " ({controller})"))
    }
}

/// What a listing needs besides the cloud's resources.
pub struct ListingInputs<'a> {
    config: &'a Config,
    makers: &'a Makers,
    /// This index of the ledger gives the users that left no tag.
    id_index: IdIndex<'a>,
    /// The ledger's Services need node rules in these security groups.
    with_node_rules: BTreeSet<&'a SecurityGroupId>,
    feeds: Feeds<'a>,
}

impl<'a> ListingInputs<'a> {
    pub fn new(
        config: &'a Config,
        makers: &'a Makers,
        records: &'a Records,
        objects: &'a Objects,
    ) -> Self {
        let entries = records.by_owner.values().flat_map(|record| record.resources.values());
        let node_rules = entries.flat_map(|entry| &entry.node_rules);
        Self {
            config,
            makers,
            id_index: records.by_id(),
            with_node_rules: node_rules.map(|node_rule| &node_rule.security_group).collect(),
            feeds: Feeds::new(objects),
        }
    }

    fn is_here(&self, vpc: &VpcId) -> bool {
        self.config.vpc.as_ref().is_none_or(|ours| ours == vpc)
    }

    /// Returns the Network Load Balancers in the order of their names.
    fn load_balancers<'o>(&self, observed: &'o Observed) -> Vec<&'o LoadBalancer> {
        let mut load_balancers = observed.all_load_balancers();
        load_balancers.retain(|load_balancer| {
            self.is_here(&load_balancer.vpc)
                && load_balancer.arn.kind() == Some(ArnKind::NetworkLoadBalancer)
        });
        load_balancers.sort_by_key(|load_balancer| load_balancer.arn.name());
        load_balancers
    }

    /// Lists the Network Load Balancers, the cluster-tagged security groups and their tag problems.
    pub fn list(&self, observed: &Observed) -> Listing {
        let load_balancers = self.load_balancers(observed);
        let mut security_groups = observed.all_security_groups();
        security_groups.retain(|security_group| {
            self.is_here(&security_group.vpc) && !users(&security_group.tags, []).is_empty()
        });
        security_groups.sort_by_key(|security_group| (&security_group.name, &security_group.id));
        let mut behind = BTreeMap::<_, Vec<_>>::new();
        if !load_balancers.is_empty() {
            for target_group in observed.all_target_groups() {
                behind
                    .entry(target_group.load_balancer.as_ref())
                    .or_default()
                    .push(&target_group.arn);
            }
        }
        let row = |load_balancer: &&LoadBalancer| {
            let target_groups = behind.get(&Some(&load_balancer.arn));
            self.load_balancer(load_balancer, target_groups.map_or(&[], Vec::as_slice), observed)
        };
        Listing {
            load_balancers: load_balancers.iter().map(row).collect(),
            security_groups: security_groups
                .iter()
                .map(|security_group| self.security_group(security_group))
                .collect(),
            faults: self.tag_problems(&load_balancers, &security_groups, observed),
        }
    }

    fn load_balancer(
        &self,
        load_balancer: &LoadBalancer,
        behind: &[&Arn],
        observed: &Observed,
    ) -> Row {
        let (arn, tags) = (&load_balancer.arn, observed.tags(&load_balancer.arn));
        let tagged =
            behind.iter().filter_map(|target_group| User::from_tags(observed.tags(target_group)));
        let mut known: Vec<_> = User::from_tags(tags)
            .into_iter()
            .chain(tagged)
            .chain(self.recorded_users(arn))
            .collect();
        for (service, controller) in self.feeds.of(load_balancer, behind, self.config) {
            let is_same_cluster = |user: &User| {
                self.config.cluster.is_empty() || self.config.is_cluster(&user.cluster)
            };
            let is_listed =
                |user: &User| is_same_cluster(user) && user.service.as_ref() == Some(&service);
            if controller == Some(Controller::TargetGroupBinding) || !known.iter().any(is_listed) {
                known.push(User {
                    cluster: self.config.cluster.clone(),
                    service: Some(service),
                    controller,
                });
            }
        }
        let users = users(tags, known);
        Row {
            resource: self.resource(Kind::LoadBalancer, arn.name(), arn, tags),
            vpc: Some(load_balancer.vpc.clone()),
            pools: Vec::new(),
            label: load_balancer.dns_name.clone(),
            ownership: relation(tags, &users),
            users,
        }
    }

    /// Returns the Services that the ledger records as users of a load balancer.
    fn recorded_users(&self, load_balancer: &str) -> impl Iterator<Item = User> {
        let services =
            self.id_index.of(load_balancer).iter().filter_map(|(owner, _)| owner.service());
        services.map(|id| User {
            cluster: self.config.cluster.clone(),
            service: Some(id.clone()),
            controller: Some(Controller::Lbctl),
        })
    }

    fn security_group(&self, security_group: &SecurityGroup) -> Row {
        let SecurityGroup { id, tags, .. } = security_group;
        // The cluster stands for its Services, since all of them may have rules in one security group.
        let cluster = self.with_node_rules.contains(id).then(|| User {
            cluster: self.config.cluster.clone(),
            service: None,
            controller: Some(Controller::Lbctl),
        });
        let users = users(tags, cluster);
        Row {
            resource: self.security_group_resource(security_group),
            vpc: Some(security_group.vpc.clone()),
            pools: Vec::new(),
            label: security_group.name.clone(),
            ownership: relation(tags, &users),
            users,
        }
    }

    fn resource(&self, kind: Kind, name: &str, id: &str, tags: &Tags) -> Resource {
        Resource::existing(kind, name, id, observe::maker(id, tags, self.makers, self.config))
    }

    fn security_group_resource(&self, security_group: &SecurityGroup) -> Resource {
        self.resource(
            Kind::SecurityGroup,
            &security_group.id,
            &security_group.id,
            &security_group.tags,
        )
    }
}

/// Returns the users that the tags name, together with `more`. A whole cluster is listed only if
/// none of its Services is.
fn users(tags: &Tags, more: impl IntoIterator<Item = User>) -> BTreeSet<User> {
    let mut users: Vec<_> = User::from_tags(tags).into_iter().chain(more).collect();
    let orphaned_by =
        if tags.contains_key(tags::ORPHANED) { tags.get(tags::CLUSTER) } else { None };
    let clusters = tags::clusters(tags)
        .filter(|cluster| orphaned_by.is_none_or(|orphaned_by| orphaned_by != cluster));
    users.extend(clusters.map(|cluster| User {
        cluster: cluster.to_owned(),
        service: None,
        controller: None,
    }));
    let detail = |user: &User| (user.service.is_some(), user.controller.is_some());
    let has_more_specific = |user: &User| {
        users.iter().any(|other| other.cluster == user.cluster && detail(other) > detail(user))
    };
    let redundant: Vec<_> = users.iter().map(has_more_specific).collect();
    users
        .into_iter()
        .zip(redundant)
        .filter(|(_, is_redundant)| !is_redundant)
        .map(|(user, _)| user)
        .collect()
}

fn relation(tags: &Tags, users: &BTreeSet<User>) -> Relation {
    match [tags::ORPHANED, tags::ADOPTED, tags::CLUSTER].map(|key| tags.contains_key(key)) {
        [true, ..] => Relation::Orphaned,
        [_, true, _] => Relation::Adopted,
        [.., true] => Relation::Created,
        _ if users.iter().any(|user| user.controller == Some(Controller::Lbctl)) => {
            Relation::Shared
        }
        _ => Relation::Foreign,
    }
}
