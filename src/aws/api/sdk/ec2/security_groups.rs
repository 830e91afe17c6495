//! Reads and writes security groups and their rules. No read here is ever answered from a cache.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_ec2::types as sdk;
use futures::future::try_join_all;
use ipnet::IpNet;

use super::{PAGE, VALUES_IN_A_CALL, decode, filter, filters};
use crate::{
    aws::{
        api::{
            TagFilter, Written, matches_filter,
            sdk::{
                action::Action,
                client::{Client, Page},
                tagging,
            },
        },
        model::{IpProtocol, Peer, Rule, Rules, SecurityGroup, SecurityGroupId, VpcId},
    },
    cloud::{ErrorKind, Result},
    model::Tags,
};

type SecurityGroups = BTreeMap<SecurityGroupId, SecurityGroup>;

impl Client {
    pub async fn all_security_groups(&self) -> Result<SecurityGroups> {
        self.security_groups_matching_any([Vec::new()]).await
    }

    pub async fn security_groups_with_ids(
        &self,
        ids: Vec<SecurityGroupId>,
    ) -> Result<SecurityGroups> {
        self.security_groups_matching_any(separate_queries(filters("group-id", &ids))).await
    }

    pub async fn security_groups_with_names(
        &self,
        names: Vec<String>,
    ) -> Result<BTreeMap<String, Vec<SecurityGroup>>> {
        let found = self
            .security_groups_matching_any(separate_queries(filters("group-name", &names)))
            .await?;
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for security_group in found.into_values() {
            by_name.entry(security_group.name.clone()).or_default().push(security_group);
        }
        Ok(by_name)
    }

    pub async fn security_groups_tagged(&self, tags: &TagFilter) -> Result<SecurityGroups> {
        let tag_filter = |(key, values): (&String, &BTreeSet<String>)| {
            if values.is_empty() {
                filter("tag-key", [key])
            } else {
                filter(&format!("tag:{key}"), values)
            }
        };
        let parts = tagging::split(tags, VALUES_IN_A_CALL / tags.len().max(1));
        let queries: Vec<_> =
            parts.iter().map(|part| part.iter().map(tag_filter).collect()).collect();
        let mut found = self.security_groups_matching_any(queries).await?;
        // EC2 treats `*` and `?` in a value as wildcards.
        found.retain(|_, security_group| matches_filter(tags, &security_group.tags));
        Ok(found)
    }

    /// Returns the security groups with an ingress or egress rule that names one of these.
    pub async fn security_groups_naming(&self, ids: &[SecurityGroupId]) -> Result<SecurityGroups> {
        let mut either = filters("ip-permission.group-id", ids);
        either.extend(filters("egress.ip-permission.group-id", ids));
        self.security_groups_matching_any(separate_queries(either)).await
    }

    async fn security_groups_matching_any(
        &self,
        queries: impl Into<Vec<Vec<sdk::Filter>>>,
    ) -> Result<SecurityGroups> {
        let each = queries.into().into_iter().map(|query| self.security_groups_matching(query));
        let found = try_join_all(each).await?.into_iter().flatten();
        Ok(found.map(|security_group| (security_group.id.clone(), security_group)).collect())
    }

    async fn security_groups_matching(
        &self,
        query: Vec<sdk::Filter>,
    ) -> Result<Vec<SecurityGroup>> {
        let action = Action::DescribeSecurityGroups;
        let request = (self.sdk().await?.ec2.describe_security_groups())
            .set_filters(Some(query).filter(|query| !query.is_empty()))
            .max_results(PAGE);
        let send = |token| request.clone().set_next_token(token).send();
        self.list(action, send, |answer| {
            let rows = answer.security_groups().iter().map(|row| {
                let name = row.group_id().unwrap_or("a security group");
                decode::security_group(row).ok_or_else(|| action.unreadable(name))
            });
            Page::new(rows, answer.next_token())
        })
        .await
    }

    pub async fn create_security_group(
        &self,
        name: &str,
        description: &str,
        vpc: &VpcId,
        tags: &Tags,
    ) -> Result<Written> {
        let action = Action::CreateSecurityGroup;
        let tagged = sdk::TagSpecification::builder()
            .resource_type(sdk::ResourceType::SecurityGroup)
            .set_tags(Some(encode_tags(tags)));
        let request = (self.sdk().await?.ec2.create_security_group())
            .group_name(name)
            .description(description)
            .vpc_id(&**vpc)
            .set_tag_specifications((!tags.is_empty()).then(|| vec![tagged.build()]));
        let answer = self.send(action, || request.clone().send()).await?;
        answer
            .group_id()
            .map(|id| Written::SecurityGroup(id.into()))
            .ok_or_else(|| action.unreadable(name))
    }

    pub async fn delete_security_group(&self, security_group: &SecurityGroupId) -> Result<Written> {
        let request = self.sdk().await?.ec2.delete_security_group().group_id(&**security_group);
        self.change(Action::DeleteSecurityGroup, || request.clone().send()).await
    }

    pub async fn authorize(
        &self,
        security_group: &SecurityGroupId,
        rules: &Rules,
    ) -> Result<Written> {
        let request = (self.sdk().await?.ec2.authorize_security_group_ingress())
            .group_id(&**security_group)
            .set_ip_permissions(Some(permissions_with_descriptions(rules)));
        self.change(Action::AuthorizeSecurityGroupIngress, || request.clone().send()).await
    }

    /// Changes the descriptions of existing ingress rules.
    pub async fn redescribe(
        &self,
        security_group: &SecurityGroupId,
        rules: &Rules,
    ) -> Result<Written> {
        let action = Action::UpdateSecurityGroupRuleDescriptionsIngress;
        let request = (self.sdk().await?.ec2.update_security_group_rule_descriptions_ingress())
            .group_id(&**security_group)
            .set_ip_permissions(Some(permissions_with_descriptions(rules)));
        self.change(action, || request.clone().send()).await
    }

    pub async fn revoke(&self, security_group: &SecurityGroupId, rules: &Rules) -> Result<Written> {
        let action = Action::RevokeSecurityGroupIngress;
        let request = (self.sdk().await?.ec2.revoke_security_group_ingress())
            .group_id(&**security_group)
            .set_ip_permissions(Some(rules.keys().map(|rule| permission(rule, None)).collect()));
        // In a default VPC, EC2 reports an absent rule inside a successful response.
        match self.send(action, || request.clone().send()).await?.unknown_ip_permissions() {
            [] => Ok(Written::Nothing),
            _ => Err(action
                .error(ErrorKind::NotFound, format!("{security_group} lacks one of the rules"))),
        }
    }

    pub async fn tag_security_group(
        &self,
        security_group: &SecurityGroupId,
        tags: &Tags,
    ) -> Result<Written> {
        let request = self.sdk().await?.ec2.create_tags().resources(&**security_group);
        let request = request.set_tags(Some(encode_tags(tags)));
        self.change(Action::CreateTags, || request.clone().send()).await
    }

    pub async fn untag_security_group(
        &self,
        security_group: &SecurityGroupId,
        keys: &BTreeSet<String>,
    ) -> Result<Written> {
        let tags = keys.iter().map(|key| sdk::Tag::builder().key(key).build());
        let request = self.sdk().await?.ec2.delete_tags().resources(&**security_group);
        let request = request.set_tags(Some(tags.collect()));
        self.change(Action::DeleteTags, || request.clone().send()).await
    }
}

/// Returns a separate query for each filter.
fn separate_queries(filters: Vec<sdk::Filter>) -> Vec<Vec<sdk::Filter>> {
    filters.into_iter().map(|filter| vec![filter]).collect()
}

fn encode_tags(tags: &Tags) -> Vec<sdk::Tag> {
    tags.iter().map(|(key, value)| sdk::Tag::builder().key(key).value(value).build()).collect()
}

fn permissions_with_descriptions(rules: &Rules) -> Vec<sdk::IpPermission> {
    let non_empty = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    rules.iter().map(|(rule, text)| permission(rule, non_empty(text))).collect()
}

fn permission(rule: &Rule, description: Option<String>) -> sdk::IpPermission {
    let row = sdk::IpPermission::builder();
    let row = match rule.protocol {
        IpProtocol::All => row.ip_protocol("-1"),
        IpProtocol::Other(number) => row.ip_protocol(number.to_string()),
        protocol => row.ip_protocol(protocol.to_string()).from_port(rule.from).to_port(rule.to),
    };
    let peer = rule.peer.to_string();
    let row = match rule.peer {
        Peer::Cidr(IpNet::V4(_)) => row
            .ip_ranges(sdk::IpRange::builder().cidr_ip(peer).set_description(description).build()),
        Peer::Cidr(IpNet::V6(_)) => row.ipv6_ranges(
            sdk::Ipv6Range::builder().cidr_ipv6(peer).set_description(description).build(),
        ),
        Peer::SecurityGroup(_) => row.user_id_group_pairs(
            sdk::UserIdGroupPair::builder().group_id(peer).set_description(description).build(),
        ),
        Peer::PrefixList(_) => row.prefix_list_ids(
            sdk::PrefixListId::builder().prefix_list_id(peer).set_description(description).build(),
        ),
    };
    row.build()
}
