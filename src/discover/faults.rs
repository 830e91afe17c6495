//! Tags that mislead controllers and teardown tools, and the steps that mend them.

use std::collections::{BTreeMap, BTreeSet};

use super::ListingInputs;
use crate::{
    aws::{
        AwsProvider, iac,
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

pub struct TagProblem {
    pub finding: Finding,
    /// The cluster whose `--fix-tags` mends it. Absent where no tag names one.
    cluster: Option<String>,
    /// Absent where the planner has the choice to make.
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
        of: &Resource,
        message: String,
        cluster: Option<&str>,
        repair: Option<Repair>,
    ) -> Self {
        let remedy = match cluster {
            Some(cluster) => format!("`lbctl discover --cluster {cluster} --fix-tags`"),
            None => "remove those tags where they are set".to_owned(),
        };
        Self {
            finding: Finding::warning(code, of, message, remedy),
            cluster: cluster.map(str::to_owned),
            repair,
        }
    }
}

/// Plans `discover --fix-tags`: the tags of the nodes' security groups, and this cluster's `problems`.
pub async fn plan_repairs(
    provider: &AwsProvider,
    inputs: PlanInputs<'_>,
    problems: Vec<TagProblem>,
) -> Result<Plan, CloudError> {
    let mut plan = provider.plan(inputs).await?;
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
    pub(super) fn faults(
        &self,
        load_balancers: &[&LoadBalancer],
        security_groups: &[&SecurityGroup],
        observed: &Observed,
    ) -> Vec<TagProblem> {
        let mut faults = Vec::new();
        for LoadBalancer { arn, .. } in load_balancers {
            let (part, tags) = (Taggable::Elb(arn.clone()), observed.tags(arn));
            let of = self.name(Kind::LoadBalancer, arn.name(), arn, tags);
            faults.extend(wrong_family(&of, &part, tags));
            faults.extend(falsely_owned(&of, &part, tags));
        }
        // On a node's group `owned` is usual, and the group should go with the cluster.
        let fronts: BTreeSet<_> =
            load_balancers.iter().flat_map(|it| &it.security_groups).collect();
        for security_group in security_groups.iter().filter(|it| fronts.contains(&it.id)) {
            let part = Taggable::SecurityGroup(security_group.id.clone());
            faults.extend(falsely_owned(
                &self.name_of_security_group(security_group),
                &part,
                &security_group.tags,
            ));
        }
        let mut by_cluster = BTreeMap::<_, Vec<_>>::new();
        for security_group in security_groups {
            tags::clusters(&security_group.tags)
                .for_each(|it| by_cluster.entry(it).or_default().push(*security_group));
        }
        for (cluster, tagged) in by_cluster.into_iter().filter(|(_, tagged)| tagged.len() > 1) {
            faults.extend(self.crowded(cluster, &tagged, observed));
        }
        faults
    }

    /// One fault for each set of tagged groups that some node has.
    fn crowded(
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
        let faults = sets.iter().filter(|(set, _)| set.len() > 1).filter_map(|(set, nodes)| {
            let security_group =
                tagged.iter().find(|security_group| set.last() == Some(&&security_group.id))?;
            let message = format!(
                "{} are all tagged {} on {}{}, where LBC and the cloud provider demand one",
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
                &self.name_of_security_group(security_group),
                message,
                Some(cluster),
                None,
            ))
        });
        faults.collect()
    }
}

fn wrong_family(of: &Resource, part: &Taggable, tags: &Tags) -> Option<TagProblem> {
    let wrong = || {
        [LBC_INGRESS_STACK, LBC_INGRESS_RESOURCE]
            .into_iter()
            .filter_map(|key| tags.get_key_value(key))
    };
    wrong().next()?;
    let repair = Repair {
        reason: "these tags are for Ingresses",
        changes: wrong()
            .map(|(key, value)| Change::removing(Field::new(FieldKind::Tag, key), value))
            .collect(),
        write: Write::RemoveTags {
            from: part.clone(),
            keys: wrong().map(|(key, _)| key.clone()).collect(),
        },
    };
    let message = format!(
        "it is tagged {}, the family for Ingresses, which means nothing to a Service",
        join(wrong().map(|(key, _)| key))
    );
    let cluster =
        tags.get(tags::LBC_CLUSTER).map(String::as_str).or_else(|| tags::clusters(tags).next());
    Some(TagProblem::new(Code::TagFault, of, message, cluster, Some(repair)))
}

fn falsely_owned(of: &Resource, part: &Taggable, tags: &Tags) -> Vec<TagProblem> {
    let is_theirs =
        |maker: &&Maker| !matches!(maker, Maker::Lbctl { .. }) && !tags.contains_key(tags::CLUSTER);
    let Some(maker) = of.maker.as_ref().filter(is_theirs) else { return Vec::new() };
    let fault = |cluster| {
        let key = Some(tags::kubernetes_cluster(cluster)).filter(|key| tags[key] == OWNED)?;
        let message = format!("{maker} made it, but {key}={OWNED} has it deleted with the cluster");
        let repair = Repair {
            reason: "so that it outlives the cluster",
            changes: vec![Change::between(Field::new(FieldKind::Tag, &key), OWNED, SHARED)],
            write: Write::AddTags { to: part.clone(), tags: [(key, SHARED.to_owned())].into() },
        };
        Some(TagProblem::new(Code::TagFault, of, message, Some(cluster), Some(repair)))
    };
    tags::clusters(tags).filter_map(fault).collect()
}
