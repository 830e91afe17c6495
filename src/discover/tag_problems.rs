//! Finds tags that mislead controllers and teardown tools, and plans the steps that repair them.

use std::collections::{BTreeMap, BTreeSet};

use super::ListingInputs;
use crate::{
    aws::{
        AwsProvider, Reader, iac,
        model::{Draft, LoadBalancer, Plan, SecurityGroup, Taggable, Write},
        observe::Observed,
    },
    cloud::CloudError,
    engine::{PlanInputs, Verb, Withholding},
    model::{
        Change, Code, Field, FieldKind, Finding, Kind, Maker, Owner, Resource, Tags, join, tags,
        tags::{LBC_INGRESS_RESOURCE, LBC_INGRESS_STACK, OWNED, SHARED},
    },
};

/// A misleading tag on a resource, with the way to repair it.
pub struct TagProblem {
    pub finding: Finding,
    /// This is the cluster whose `--fix-tags` repairs the problem. It is absent if no tag names
    /// one.
    cluster: Option<String>,
    /// This is absent if the planner has to choose the repair.
    repair: Option<Repair>,
}

struct Repair {
    reason: &'static str,
    changes: Vec<Change>,
    write: Write,
}

impl TagProblem {
    fn new(
        code: Code,
        resource: &Resource,
        message: String,
        cluster: Option<&str>,
        repair: Option<Repair>,
    ) -> Self {
        let remedy = match cluster {
            Some(cluster) => format!("`lbctl discover --cluster {cluster} --fix-tags`"),
            None => "remove those tags where they are set".to_owned(),
        };
        Self {
            finding: Finding::warning(code, resource, message, remedy),
            cluster: cluster.map(str::to_owned),
            repair,
        }
    }
}

/// Plans `discover --fix-tags`. The plan repairs the tags of the nodes' security groups, and those
/// of `problems` that belong to this cluster.
pub async fn plan_repairs(
    provider: &AwsProvider,
    inputs: PlanInputs<'_>,
    problems: Vec<TagProblem>,
) -> Result<Plan, CloudError> {
    let mut plan = Reader::new(provider).plan(inputs).await?;
    let mut draft = Draft::new(Owner::Cluster);
    for TagProblem { finding, cluster, repair } in problems {
        if cluster.as_ref() == Some(&inputs.config.cluster)
            && let Some(Repair { reason, changes, write }) = repair
        {
            draft.step(Verb::FixTags, &finding.resource, reason).changes(changes).call(write).add();
        }
    }
    if !inputs.config.capabilities.tags {
        draft.withhold(|_| Some(("capabilities.tags is off".to_owned(), Withholding::Alone)));
    }
    plan.append(draft);
    iac::advise(&mut plan, inputs.records, &inputs.request.makers);
    Ok(plan)
}

impl ListingInputs<'_> {
    pub(super) fn tag_problems(
        &self,
        load_balancers: &[&LoadBalancer],
        security_groups: &[&SecurityGroup],
        observed: &Observed,
    ) -> Vec<TagProblem> {
        let mut problems = Vec::new();
        for LoadBalancer { arn, .. } in load_balancers {
            let (taggable, tags) = (Taggable::Elb(arn.clone()), observed.tags(arn));
            let resource = self.resource(Kind::LoadBalancer, arn.name(), arn, tags);
            problems.extend(tagged_for_ingress(&resource, &taggable, tags));
            problems.extend(falsely_owned(&resource, &taggable, tags));
        }
        // Only the security groups of load balancers are checked. On a node's security group
        // `owned` is usual, since that security group should be deleted with the cluster.
        let on_load_balancers: BTreeSet<_> = load_balancers
            .iter()
            .flat_map(|load_balancer| &load_balancer.security_groups)
            .collect();
        for security_group in security_groups
            .iter()
            .filter(|security_group| on_load_balancers.contains(&security_group.id))
        {
            let taggable = Taggable::SecurityGroup(security_group.id.clone());
            problems.extend(falsely_owned(
                &self.security_group_resource(security_group),
                &taggable,
                &security_group.tags,
            ));
        }
        let mut by_cluster = BTreeMap::<_, Vec<_>>::new();
        for security_group in security_groups {
            tags::clusters(&security_group.tags)
                .for_each(|cluster| by_cluster.entry(cluster).or_default().push(*security_group));
        }
        for (cluster, tagged) in by_cluster.into_iter().filter(|(_, tagged)| tagged.len() > 1) {
            problems.extend(self.several_tagged_on_a_node(cluster, &tagged, observed));
        }
        problems
    }

    /// Returns one problem for each set of several cluster-tagged security groups that some node
    /// has.
    fn several_tagged_on_a_node(
        &self,
        cluster: &str,
        tagged: &[&SecurityGroup],
        observed: &Observed,
    ) -> Vec<TagProblem> {
        let interfaces =
            tagged.iter().flat_map(|security_group| observed.interfaces_in(&security_group.id));
        let mut sets = BTreeMap::<Vec<_>, BTreeSet<_>>::new();
        for interface in interfaces {
            let Some(instance) = &interface.instance else { continue };
            let set = tagged
                .iter()
                .map(|security_group| &security_group.id)
                .filter(|id| interface.security_groups.contains(*id));
            sets.entry(set.collect()).or_default().insert(instance);
        }
        let problems = sets.iter().filter(|(set, _)| set.len() > 1).filter_map(|(set, nodes)| {
            let security_group =
                tagged.iter().find(|security_group| set.last() == Some(&&security_group.id))?;
            let message = format!(
                "{} are all tagged {} on {}{}, but LBC and the in-tree provider need exactly one \
                 tagged security group",
                join(set),
                tags::kubernetes_cluster(cluster),
                nodes.first()?,
                if nodes.len() > 1 {
                    format!(" and {} more", nodes.len() - 1)
                } else {
                    String::new()
                },
            );
            Some(TagProblem::new(
                Code::SeveralNodeGroups,
                &self.security_group_resource(security_group),
                message,
                Some(cluster),
                None,
            ))
        });
        problems.collect()
    }
}

/// Returns a problem if the resource has the tags that LBC uses for Ingresses.
fn tagged_for_ingress(resource: &Resource, taggable: &Taggable, tags: &Tags) -> Option<TagProblem> {
    let ingress_tags = || {
        [LBC_INGRESS_STACK, LBC_INGRESS_RESOURCE]
            .into_iter()
            .filter_map(|key| tags.get_key_value(key))
    };
    ingress_tags().next()?;
    let repair = Repair {
        reason: "these tags are for Ingresses",
        changes: ingress_tags()
            .map(|(key, value)| Change::removing(Field::new(FieldKind::Tag, key), value))
            .collect(),
        write: Write::RemoveTags {
            from: taggable.clone(),
            keys: ingress_tags().map(|(key, _)| key.clone()).collect(),
        },
    };
    let message = format!(
        "it has tags that are for Ingresses and have no effect on a Service: {}",
        join(ingress_tags().map(|(key, _)| key))
    );
    let cluster =
        tags.get(tags::LBC_CLUSTER).map(String::as_str).or_else(|| tags::clusters(tags).next());
    Some(TagProblem::new(Code::TagFault, resource, message, cluster, Some(repair)))
}

/// Returns a problem for each cluster whose tag says `owned` on a resource that another tool made.
fn falsely_owned(resource: &Resource, taggable: &Taggable, tags: &Tags) -> Vec<TagProblem> {
    let is_theirs =
        |maker: &&Maker| !matches!(maker, Maker::Lbctl { .. }) && !tags.contains_key(tags::CLUSTER);
    let Some(maker) = resource.maker.as_ref().filter(is_theirs) else { return Vec::new() };
    let problem = |cluster| {
        let key = Some(tags::kubernetes_cluster(cluster)).filter(|key| tags[key] == OWNED)?;
        let message = format!(
            "{maker} created it, but it is tagged {key}={OWNED}, so it would be deleted with the \
             cluster"
        );
        let repair = Repair {
            reason: "so that deleting the cluster does not delete it",
            changes: vec![Change::between(Field::new(FieldKind::Tag, &key), OWNED, SHARED)],
            write: Write::AddTags { to: taggable.clone(), tags: [(key, SHARED.to_owned())].into() },
        };
        Some(TagProblem::new(Code::TagFault, resource, message, Some(cluster), Some(repair)))
    };
    tags::clusters(tags).filter_map(problem).collect()
}
