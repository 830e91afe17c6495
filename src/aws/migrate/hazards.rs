//! What LBC would replace, delete or stop doing if it got a load balancer.

use std::collections::BTreeSet;

use super::{
    infer_annotations::{InferredAnnotations, PortMapping, mappings},
    parts,
};
use crate::{
    aws::{
        model::{Arn, LoadBalancerDetails, Plan, Taggable},
        spec::keys,
    },
    engine::{PlanInputs, Verb},
    k8s::{
        metadata::short,
        objects::{Family, Service},
    },
    ledger::Record,
    model::{Change, Code, Field, FieldKind, Finding, Resource, Severity, Tags, join, tags},
};

pub struct LbcCheck<'a> {
    pub inputs: PlanInputs<'a>,
    pub service: &'a Service,
    pub record: &'a Record,
    pub details: &'a LoadBalancerDetails,
    pub inferred: &'a InferredAnnotations,
}

fn blocker(of: &Resource, message: impl Into<String>, remedy: &str) -> Finding {
    Finding::blocker(Code::UnsafeHandOver, of, message, remedy)
}

fn warning(of: &Resource, message: impl Into<String>, remedy: &str) -> Finding {
    Finding { severity: Severity::Warning, ..blocker(of, message, remedy) }
}

impl LbcCheck<'_> {
    /// `serving` is what lbctl would do for the Service now.
    pub fn findings(&self, serving: &Plan) -> Vec<Finding> {
        let mut all = Vec::new();
        self.check_service(serving, &mut all);
        self.check_load_balancer(&mut all);
        let mut used = BTreeSet::new();
        for mapping in mappings(&self.inferred.spec, self.details) {
            let of = self.name(&mapping.target_group.resource.arn, &mapping.target_group.tags);
            if !used.insert(&mapping.target_group.resource.arn) {
                let message = "two ports use it, and LBC would replace it on one";
                all.push(blocker(&of, message, "give each port a target group of its own"));
            }
            self.check_shape(&mapping, &of, &mut all);
            self.check_members(&mapping, &of, &mut all);
            self.check_certificates(&mapping, &mut all);
        }
        all
    }

    fn name(&self, arn: &Arn, tags: &Tags) -> Resource {
        parts::resource(self.inputs, self.details, &Taggable::Elb(arn.clone()), tags)
    }

    fn check_service(&self, serving: &Plan, all: &mut Vec<Finding>) {
        let (of, config) = (Resource::service(&self.service.id), self.inputs.config);
        if config.controller.classes.contains(&config.lbc.class) {
            let message = format!("lbctl serves LBC's class {} too", config.lbc.class);
            all.push(blocker(&of, message, "take it out of controller.classes in lbctl.toml"));
        }
        if !config.capabilities.tags {
            let message = "LBC finds resources by their tags, and capabilities.tags is off";
            all.push(blocker(&of, message, "switch it on in lbctl.toml for this command"));
        }
        let rebuilds = |verb| matches!(verb, Verb::Create | Verb::Replace | Verb::Delete);
        if serving.is_blocked() || serving.steps.iter().any(|it| it.is_shown() && rebuilds(it.verb))
        {
            let message =
                "it differs from its load balancer, which LBC would rebuild without asking";
            all.push(blocker(&of, message, "see `lbctl plan`, and apply first"));
        }
        for key in &self.inferred.differing {
            let message =
                format!("its ports differ in {}, and LBC would make them alike", short(key));
            let remedy = "make them alike first, or split the Service";
            let is_check = key.contains("healthcheck");
            let replaces = *key == keys::TARGET_TYPE.to_string()
                || (is_check && !config.lbc.advanced_health_checks);
            all.push(if replaces {
                blocker(&of, message, remedy)
            } else {
                warning(&of, message, remedy)
            });
        }
    }

    fn check_load_balancer(&self, all: &mut Vec<Finding>) {
        let (PlanInputs { records, config, .. }, details) = (self.inputs, self.details);
        let of = self.name(details.arn(), &details.load_balancer.tags);
        let shares = |id: &&_| {
            let load_balancer = records.of(id).and_then(Record::load_balancer);
            **id != self.service.id && load_balancer.is_some_and(|it| it.id == of.id)
        };
        let clusters =
            tags::clusters(&details.load_balancer.tags).filter(|it| !config.is_cluster(it));
        let others = records.services().filter(shares).map(ToString::to_string);
        let others = join(others.chain(clusters.map(|it| format!("cluster {it}"))));
        if !others.is_empty() {
            let message = format!("{others} uses it too, and LBC shares with nobody");
            all.push(blocker(&of, message, "have the others leave it first"));
        }
        for (port, listener) in &details.listeners {
            let of = self.name(&listener.resource.arn, &listener.tags);
            if !self.inferred.spec.ports.contains_key(port) {
                let message = "it is on no port of the Service, so LBC would delete it";
                all.push(blocker(
                    &of,
                    message,
                    "add the port to the Service, or delete the listener",
                ));
            } else if details.target_group_behind(&listener.resource).is_none() {
                let message = "it forwards to several target groups, which LBC would replace";
                all.push(blocker(&of, message, "forward to one for the hand-over"));
            }
        }
        if self.record.load_balancer().is_some_and(|entry| !entry.ownership.is_deletable()) {
            let message = "lbctl would have kept it, and LBC deletes it with the Service";
            let remedy = "put deletion_protection.enabled=true in aws-load-balancer-attributes";
            all.push(warning(&of, message, remedy));
        }
        if !details.security_groups.is_empty() {
            let message = "it keeps its security groups, whose rules will follow neither the \
                           Service's ports nor its source ranges";
            let remedy = "edit them by hand; or later remove aws-load-balancer-security-groups, \
                          and LBC puts its own in their place";
            all.push(warning(&of, message, remedy));
        }
    }

    fn check_shape(&self, mapping: &PortMapping<'_>, of: &Resource, all: &mut Vec<Finding>) {
        let (shape, has_ipv6) =
            (&mapping.target_group.resource.shape, self.service.families.contains(&Family::Ipv6));
        let family = if has_ipv6 { Family::Ipv6 } else { Family::Ipv4 };
        let fields = [
            ("protocol", shape.protocol.into_str(), mapping.backend.protocol.into_str()),
            ("ip-family", shape.family.into_str(), family.into_str()),
        ];
        for (name, is, wanted) in fields.into_iter().filter(|(_, is, wanted)| is != wanted) {
            let message = format!("LBC would want another {name}, which only a new one can have");
            let finding = blocker(of, message, "make the Service agree with it");
            all.push(finding.about(Change::between(Field::setting(name), is, wanted)));
        }
    }

    fn check_certificates(&self, mapping: &PortMapping<'_>, all: &mut Vec<Finding>) {
        let Some((asked, is)) =
            mapping.port.tls.as_ref().zip(mapping.listener.settings.tls.as_ref())
        else {
            return;
        };
        let listed = self.details.certificates.get(&mapping.listener.port).into_iter().flatten();
        let is_lost = |arn: &&Arn| {
            !asked.sni.contains(*arn) && ![&asked.certificate, &is.certificate].contains(arn)
        };
        let lost = join(listed.filter(is_lost));
        let listener = self.details.listeners.get(&mapping.listener.port);
        if let Some(listener) = listener.filter(|_| !lost.is_empty()) {
            let message = format!("LBC would remove {lost}, which the Service does not list");
            let remedy = "add each to aws-load-balancer-ssl-cert, or take it off the listener";
            all.push(blocker(&self.name(&listener.resource.arn, &listener.tags), message, remedy));
        }
    }

    fn check_members(&self, mapping: &PortMapping<'_>, of: &Resource, all: &mut Vec<Finding>) {
        let arn = &mapping.target_group.resource.arn;
        let entry = self.record.resources.values().find(|entry| entry.id == of.id);
        let is_ours = |field: &Field| entry.is_some_and(|it| it.claims.contains_key(field));
        let targets = self.details.targets.get(arn).into_iter().flat_map(|targets| targets.keys());
        let foreign = join(targets.filter(|it| !is_ours(&Field::new(FieldKind::Target, it))));
        if !foreign.is_empty() && !mapping.backend.multi_cluster {
            let message =
                format!("LBC would deregister {foreign}, which the Service did not register");
            let remedy =
                "deregister them, or set aws-load-balancer-multi-cluster-target-group: \"true\"";
            all.push(blocker(of, message, remedy));
        }
        for binding in self.inputs.request.objects.bindings.iter().filter(|it| arn.is_named_by(it))
        {
            let message =
                format!("TargetGroupBinding {} feeds it, and would fight LBC's own", binding.name);
            all.push(blocker(of, message, "remove it with `lbctl adopt --take-over` first"));
        }
        let is_lost = |key: &&String| {
            !tags::is_reserved(key) && !self.details.load_balancer.tags.contains_key(*key)
        };
        let lost = join(mapping.target_group.tags.keys().filter(is_lost));
        if !lost.is_empty() {
            let remedy = "list them in LBC's --external-managed-tags";
            all.push(warning(of, format!("LBC will strip its tags {lost}"), remedy));
        }
    }
}
