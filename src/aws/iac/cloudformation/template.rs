//! Writes a CloudFormation template, and the list of resources to import into its stack.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::{
    aws::{
        iac::declarable,
        model::{
            Alpn, Arn, Described, IdentityFilter, IpProtocol, Listener, ListenerRule,
            LoadBalancerDetails, MutualTls, Peer, Rules, SecurityGroup, TargetGroup, Zone,
            default_listener_attributes, default_load_balancer_attributes,
            default_target_group_attributes,
        },
    },
    engine::Advice,
    model::digest,
};

const LOAD_BALANCER: (&str, &str) =
    ("AWS::ElasticLoadBalancingV2::LoadBalancer", "LoadBalancerArn");
const LISTENER: (&str, &str) = ("AWS::ElasticLoadBalancingV2::Listener", "ListenerArn");
const LISTENER_RULE: (&str, &str) = ("AWS::ElasticLoadBalancingV2::ListenerRule", "RuleArn");
const TARGET_GROUP: (&str, &str) = ("AWS::ElasticLoadBalancingV2::TargetGroup", "TargetGroupArn");
const SECURITY_GROUP: (&str, &str) = ("AWS::EC2::SecurityGroup", "Id");

/// Returns the template and the list of resources to import. `released` holds the ids of those
/// resources. The template refers to every other resource by its literal id.
pub fn advice(details: &LoadBalancerDetails, released: &BTreeSet<String>) -> [Advice; 2] {
    let stack = Stack { details, names: logical_ids(details, released) };
    let mut all = vec![(&**details.arn(), LOAD_BALANCER, stack.load_balancer())];
    all.extend(
        details
            .listeners
            .values()
            .map(|listener| (&*listener.resource.arn, LISTENER, stack.listener(listener))),
    );
    all.extend(
        details
            .target_groups
            .iter()
            .map(|(arn, described)| (&**arn, TARGET_GROUP, target_group(described))),
    );
    all.extend(
        details
            .security_groups
            .values()
            .map(|described| (&*described.id, SECURITY_GROUP, security_group(described))),
    );

    for (port, listener) in &details.listeners {
        let rules = details.rules.get(port).into_iter().flatten();
        all.extend(
            rules.map(|rule| (&*rule.arn, LISTENER_RULE, stack.rule(&listener.resource, rule))),
        );
    }
    let (mut resources, mut imports) = (BTreeMap::new(), Vec::new());
    for (id, (kind, identifier), properties) in all {
        let Some(name) = stack.names.get(id) else { continue };
        // CloudFormation imports a resource only if it has a DeletionPolicy.
        let resource = json!({
            "Type": kind,
            "DeletionPolicy": "Retain",
            "UpdateReplacePolicy": "Retain",
            "Properties": without_empty_properties(properties),
        });
        resources.insert(name, resource);
        imports.push(json!({
            "ResourceType": kind,
            "LogicalResourceId": name,
            "ResourceIdentifier": { identifier: id },
        }));
    }
    let template = json!({ "AWSTemplateFormatVersion": "2010-09-09", "Resources": resources });
    let import = format!(
        "Save this as resources-to-import.json, run the following, and execute the change set:\n\
         aws cloudformation create-change-set --change-set-type IMPORT --change-set-name import \
         --stack-name lb-{} --template-body file://template.json \
         --resources-to-import file://resources-to-import.json",
        details.arn().name()
    );
    let save = "Save this as template.json. Targets and SNI certificates stay in place, but are \
                not in it, and nothing keeps the targets up to date";
    [(save.to_owned(), template), (import, imports.into())].map(|(title, value)| Advice {
        title,
        language: "json".to_owned(),
        text: format!("{value:#}\n"),
    })
}

fn logical_ids<'a>(
    details: &'a LoadBalancerDetails,
    released: &BTreeSet<String>,
) -> BTreeMap<&'a str, String> {
    let mut names = BTreeMap::from([(&**details.arn(), "LoadBalancer".to_owned())]);
    for (port, listener) in &details.listeners {
        names.insert(&listener.resource.arn, format!("Listener{port}"));
        for (arn, letter) in listener.resource.settings.forward.keys().zip('A'..) {
            names.entry(arn).or_insert_with(|| format!("TargetGroup{port}{letter}"));
        }
    }
    for id in details.security_groups.keys() {
        names.insert(id, format!("SecurityGroup{}", digest(id)));
    }
    names.retain(|id, _| released.contains(*id));
    // A rule with a condition that lbctl does not know is left out, and stays as it is in AWS.
    for (port, _) in
        details.listeners.iter().filter(|(_, listener)| released.contains(&*listener.resource.arn))
    {
        for rule in
            details.rules.get(port).into_iter().flatten().filter(|rule| rule.clients.is_some())
        {
            names.insert(&rule.arn, format!("Listener{port}Rule{}", rule.priority));
        }
    }
    names
}

struct Stack<'a> {
    details: &'a LoadBalancerDetails,
    /// This maps the AWS id of each resource in the template to its logical id.
    names: BTreeMap<&'a str, String>,
}

impl Stack<'_> {
    fn reference(&self, id: &str) -> Value {
        self.names.get(id).map_or_else(|| id.into(), |name| json!({ "Ref": name }))
    }

    fn load_balancer(&self) -> Value {
        let LoadBalancerDetails { load_balancer, capacity, .. } = self.details;
        let resource = &load_balancer.resource;
        let mapping = |zone: &Zone| {
            json!({
                "SubnetId": zone.subnet,
                "AllocationId": zone.allocation,
                "PrivateIPv4Address": zone.private_ipv4,
                "IPv6Address": zone.ipv6,
                "SourceNatIpv6Prefix": zone.source_nat_prefix,
            })
        };
        json!({
            "Name": resource.arn.name(),
            "Type": "network",
            "Scheme": resource.scheme,
            "IpAddressType": resource.address_type,
            "SubnetMappings": Vec::from_iter(resource.zones.values().map(mapping)),
            "SecurityGroups": Vec::from_iter(resource.security_groups.iter().map(|id| self.reference(id))),
            "EnforceSecurityGroupInboundRulesOnPrivateLinkTraffic": resource.private_link_rules,
            "EnablePrefixForIpv6SourceNat": resource.source_nat.then_some("on"),
            "MinimumLoadBalancerCapacity": (*capacity > 0).then(|| json!({ "CapacityUnits": capacity })),
            "LoadBalancerAttributes": pairs(&load_balancer.changed(&default_load_balancer_attributes(resource.scheme))),
            "Tags": pairs(declarable(&load_balancer.tags)),
        })
    }

    fn action(&self, forward: &BTreeMap<Arn, u16>, sticky: bool) -> Value {
        if let [only] = Vec::from_iter(forward.keys())[..] {
            return json!({ "Type": "forward", "TargetGroupArn": self.reference(only) });
        }
        let weighted = |(arn, weight): (&Arn, &u16)| json!({ "TargetGroupArn": self.reference(arn), "Weight": weight });
        json!({ "Type": "forward", "ForwardConfig": {
            "TargetGroups": Vec::from_iter(forward.iter().map(weighted)),
            "TargetGroupStickinessConfig": { "Enabled": sticky },
        }})
    }

    fn rule(&self, listener: &Listener, rule: &ListenerRule) -> Value {
        let condition =
            json!({ "Field": "source-ip", "SourceIpConfig": { "IpAddressType": rule.clients } });
        json!({
            "ListenerArn": self.reference(&listener.arn),
            "Priority": rule.priority,
            "Conditions": [condition],
            "Actions": [self.action(&rule.forward, rule.sticky)],
        })
    }

    fn listener(&self, listener: &Described<Listener>) -> Value {
        let Listener { port, settings, .. } = &listener.resource;
        let (tls, action) =
            (settings.tls.as_ref(), self.action(&settings.forward, settings.sticky));
        json!({
            "LoadBalancerArn": self.reference(self.details.arn()),
            "MutualAuthentication": settings.mutual_tls().map(mutual_authentication),
            "Port": port,
            "Protocol": settings.protocol,
            "DefaultActions": [action],
            "Certificates": tls.map(|tls| json!([{ "CertificateArn": tls.certificate }])),
            "SslPolicy": tls.map(|tls| &tls.policy),
            "AlpnPolicy": tls.filter(|tls| tls.alpn != Alpn::None).map(|tls| [tls.alpn]),
            "ListenerAttributes": pairs(&listener.changed(&default_listener_attributes())),
        })
    }
}

fn mutual_authentication(settings: &MutualTls) -> Value {
    let filter = |IdentityFilter { field, match_type, value, action }: &IdentityFilter| json!({ "Field": field, "MatchType": match_type, "Value": value, "Action": action });
    json!({
        "Mode": settings.mode,
        "TrustStoreArn": settings.trust_store,
        "IgnoreClientCertificateExpiry": settings.ignore_expiry,
        "AdvertiseTrustStoreCaNames": settings.advertise_ca_names,
        "ClientCertificateIdentityFilters": Vec::from_iter(settings.identity_filters.iter().map(filter)),
    })
}

fn target_group(target_group: &Described<TargetGroup>) -> Value {
    let TargetGroup { arn, shape, health, .. } = &target_group.resource;
    let defaults = default_target_group_attributes(shape.protocol, shape.target_type);
    json!({
        "Name": arn.name(),
        "VpcId": shape.vpc,
        "TargetType": shape.target_type,
        "IpAddressType": shape.family,
        "Protocol": shape.protocol,
        "Port": shape.port,
        "HealthCheckProtocol": health.protocol,
        "HealthCheckPort": health.port,
        "HealthCheckPath": health.path,
        "Matcher": health.success_codes.as_ref().map(|codes| json!({ "HttpCode": codes })),
        "HealthCheckIntervalSeconds": health.interval,
        "HealthCheckTimeoutSeconds": health.timeout,
        "HealthyThresholdCount": health.healthy_threshold,
        "UnhealthyThresholdCount": health.unhealthy_threshold,
        "TargetGroupAttributes": pairs(&target_group.changed(&defaults)),
        "Tags": pairs(declarable(&target_group.tags)),
    })
}

fn security_group(security_group: &SecurityGroup) -> Value {
    json!({
        "GroupName": security_group.name,
        "GroupDescription": security_group.description,
        "VpcId": security_group.vpc,
        "SecurityGroupIngress": rules(&security_group.ingress, "Source"),
        "SecurityGroupEgress": rules(&security_group.egress, "Destination"),
        "Tags": pairs(declarable(&security_group.tags)),
    })
}

fn rules(rules: &Rules, peer_prefix: &str) -> Value {
    let rules = rules.iter().map(|(rule, description)| {
        let peer = match &rule.peer {
            Peer::Cidr(cidr) if cidr.addr().is_ipv4() => "CidrIp".to_owned(),
            Peer::Cidr(_) => "CidrIpv6".to_owned(),
            Peer::SecurityGroup(_) => format!("{peer_prefix}SecurityGroupId"),
            Peer::PrefixList(_) => format!("{peer_prefix}PrefixListId"),
        };
        let has_ports = !matches!(rule.protocol, IpProtocol::All | IpProtocol::Other(_));
        json!({
            "IpProtocol": if rule.protocol == IpProtocol::All { "-1".into() } else { rule.protocol.to_string() },
            "FromPort": has_ports.then_some(rule.from),
            "ToPort": has_ports.then_some(rule.to),
            peer: rule.peer.to_string(),
            "Description": (!description.is_empty()).then_some(description),
        })
    });
    rules.collect()
}

fn pairs<'a>(pairs: impl IntoIterator<Item = (&'a String, &'a String)>) -> Value {
    pairs.into_iter().map(|(key, value)| json!({ "Key": key, "Value": value })).collect()
}

/// Removes the properties that are null or empty lists, at any depth.
fn without_empty_properties(value: Value) -> Value {
    let has_content = |value: &Value| !value.is_null() && *value != json!([]);
    match value {
        Value::Array(items) => items.into_iter().map(without_empty_properties).collect(),
        Value::Object(fields) => {
            let kept = fields.into_iter().filter(|(_, value)| has_content(value));
            kept.map(|(key, value)| (key, without_empty_properties(value))).collect()
        }
        other => other,
    }
}
