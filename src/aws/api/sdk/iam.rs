//! Builds the least-privilege IAM policy for what lbctl is allowed to do. docs/iam.md explains each
//! statement.

use serde::Serialize;
use serde_json::{Value, json};

use super::action::{Action, Api, Purpose};
use crate::{config::Config, model::tags};

const ANYTHING: &[&str] = &["*"];
/// These patterns leave out Application and Gateway Load Balancers.
const NETWORK_ELB: &[&str] = &[
    "arn:*:elasticloadbalancing:*:*:loadbalancer/net/*",
    "arn:*:elasticloadbalancing:*:*:listener/net/*",
    "arn:*:elasticloadbalancing:*:*:targetgroup/*",
];
const SECURITY_GROUPS: &[&str] = &["arn:*:ec2:*:*:security-group/*"];
const VPCS: &[&str] = &["arn:*:ec2:*:*:vpc/*"];

/// lbctl never calls these actions. ELB calls them with lbctl's permissions when it
/// creates a load balancer or registers targets.
const CHECKED_BY_ELB: &[&str] = &[
    "ec2:DescribeAccountAttributes",
    "ec2:DescribeInstances",
    "ec2:DescribeInternetGateways",
    "ec2:DescribeVpcPeeringConnections",
    "ec2:GetSecurityGroupsForVpc",
];

/// An IAM policy document.
#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Policy {
    version: &'static str,
    statement: Vec<Statement>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Statement {
    sid: &'static str,
    effect: &'static str,
    action: Vec<&'static str>,
    resource: &'static [&'static str],
    #[serde(skip_serializing_if = "Option::is_none")]
    condition: Option<Value>,
}

impl Policy {
    /// Returns a policy that is enough to plan, and that allows no change.
    pub fn read_only() -> Self {
        let reads = [Api::Elb, Api::Ec2, Api::Tagging].map(|api| actions(api, Purpose::Read));
        Self { version: "2012-10-17", statement: vec![allow("Read", reads.concat(), ANYTHING)] }
    }

    /// Returns the policy for the capabilities that the configuration enables.
    pub fn new(config: &Config) -> Self {
        let (mut policy, can) = (Self::read_only(), config.capabilities);
        // A shared or adopted resource may have none of lbctl's tags, so no tag can limit these.
        let configure = allow("Configure", actions(Api::Elb, Purpose::Configure), NETWORK_ELB);
        let checks = allow("ChecksByElb", CHECKED_BY_ELB.to_vec(), ANYTHING);
        policy.statement.extend([configure, checks, rules(config)]);
        if can.tags {
            policy.statement.push(writes("Tag", Purpose::Tag));
        }
        if can.create {
            policy.statement.extend(creating(&config.cluster));
        }
        if can.create && !can.tags {
            policy.statement.extend(tagging_at_creation());
        }
        if can.delete {
            // Any cluster's tag is enough, since a resource's last user deletes it, whoever made
            // it.
            let owned =
                json!({ "Null": { format!("aws:ResourceTag/{}", tags::CLUSTER): "false" } });
            policy.statement.push(writes("DeleteWhatLbctlOwns", Purpose::Delete).when(owned));
        }
        policy
    }
}

impl Statement {
    fn when(self, condition: Value) -> Self {
        Self { condition: Some(condition), ..self }
    }
}

fn allow(sid: &'static str, action: Vec<&'static str>, resource: &'static [&str]) -> Statement {
    Statement { sid, effect: "Allow", action, resource, condition: None }
}

fn actions(api: Api, purpose: Purpose) -> Vec<&'static str> {
    let chosen =
        Action::ALL.iter().filter(|action| action.api() == api && action.purpose() == purpose);
    chosen.map(|action| action.as_str()).collect()
}

/// Allows the ELB and EC2 actions for a purpose, on every kind of resource that lbctl writes.
fn writes(sid: &'static str, purpose: Purpose) -> Statement {
    const WRITABLE: &[&str] = &[NETWORK_ELB[0], NETWORK_ELB[1], NETWORK_ELB[2], SECURITY_GROUPS[0]];
    allow(sid, [actions(Api::Elb, purpose), actions(Api::Ec2, purpose)].concat(), WRITABLE)
}

/// Allows changes to security group rules. Even without node rules, lbctl writes to the security
/// groups of load balancers, whether it owns them or not.
fn rules(config: &Config) -> Statement {
    let statement = allow("Rules", actions(Api::Ec2, Purpose::Rules), SECURITY_GROUPS);
    if config.capabilities.node_rules || config.cluster.is_empty() {
        return statement;
    }
    let node_tag = format!("aws:ResourceTag/{}", tags::kubernetes_cluster(&config.cluster));
    statement.when(json!({ "Null": { node_tag: "true" } }))
}

fn creating(cluster: &str) -> [Statement; 3] {
    let key = format!("aws:RequestTag/{}", tags::CLUSTER);
    let tagged = match cluster {
        "" => json!({ "Null": { key: "false" } }),
        _ => json!({ "StringEquals": { key: cluster } }),
    };
    let elb =
        json!({ "StringEquals": { "iam:AWSServiceName": "elasticloadbalancing.amazonaws.com" } });
    [
        writes("CreateTagged", Purpose::Create).when(tagged),
        allow("CreateGroupsInVpcs", actions(Api::Ec2, Purpose::Create), VPCS),
        allow("FirstLoadBalancer", vec!["iam:CreateServiceLinkedRole"], ANYTHING).when(elb),
    ]
}

/// Allows tags in a Create call, which AWS counts as a second action.
fn tagging_at_creation() -> [Statement; 2] {
    let during_create = |api, key: &str| {
        let creates = actions(api, Purpose::Create);
        let names: Vec<_> = creates.iter().filter_map(|action| action.split(':').nth(1)).collect();
        json!({ "StringEquals": { key: names } })
    };
    [
        allow("TagNewElbResources", vec![Action::AddTags.as_str()], NETWORK_ELB)
            .when(during_create(Api::Elb, "elasticloadbalancing:CreateAction")),
        allow("TagNewGroups", vec![Action::CreateTags.as_str()], SECURITY_GROUPS)
            .when(during_create(Api::Ec2, "ec2:CreateAction")),
    ]
}
