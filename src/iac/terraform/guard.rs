//! Judges a saved Terraform plan against the ledger.
//!
//! Like state, a plan holds secrets. Its values are compared and never shown.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use super::{arguments, canonical, state};
use crate::{
    model::{
        Code, Entry, Facet, Field, Finding, Holder, Kind, Maker, Records, Resource,
        aws::PROXY_PROTOCOL, join, tags,
    },
    source::{Fault, Source},
};

const WHAT_TO_GIVE: &str = "give the output of `terraform show -json FILE`, for a saved plan";

#[derive(Deserialize)]
pub struct SavedPlan {
    format_version: Option<String>,
    /// Only a plan has this, even an empty one.
    planned_values: Option<serde::de::IgnoredAny>,
    #[serde(default)]
    errored: bool,
    #[serde(default)]
    resource_changes: Vec<Planned>,
}

#[derive(Deserialize)]
struct Planned {
    address: String,
    mode: String,
    #[serde(rename = "type")]
    kind: String,
    change: Difference,
}

#[derive(Deserialize)]
struct Difference {
    actions: Vec<String>,
    #[serde(default)]
    before: Value,
    #[serde(default)]
    after: Value,
    #[serde(default)]
    replace_paths: Vec<Vec<Value>>,
}

/// A holder's stake in one resource.
struct Use<'a> {
    holder: &'a Holder,
    resource: Resource,
    /// Absent for a security group that only a node rule names.
    entry: Option<&'a Entry>,
}

impl SavedPlan {
    pub fn read(source: &Source) -> Result<Self, Fault> {
        let plan: Self = state::parse(source, WHAT_TO_GIVE)?;
        let is_known = plan.format_version.as_ref().is_some_and(|it| it.starts_with("1."));
        if !is_known || plan.planned_values.is_none() {
            return Err(source.fault(None, format!("this is no Terraform plan; {WHAT_TO_GIVE}")));
        }
        if plan.errored {
            return Err(source.fault(None, "Terraform could not finish this plan; mend that first"));
        }
        Ok(plan)
    }

    /// How many resources it would touch.
    pub fn size(&self) -> usize {
        self.managed().filter(|it| !it.change.does("no-op")).count()
    }

    /// A blocker for each thing of a Service's that it would delete, replace or revert.
    pub fn judge(&self, records: &Records) -> Vec<Finding> {
        self.managed().filter_map(|planned| planned.judge(records)).flatten().collect()
    }

    fn managed(&self) -> impl Iterator<Item = &Planned> {
        self.resource_changes.iter().filter(|planned| planned.mode == "managed")
    }
}

impl Planned {
    fn judge(&self, records: &Records) -> Option<Vec<Finding>> {
        let (id, member) = self.subject()?;
        let mut uses = uses(id, records);
        uses.retain(|it| member.as_ref().is_none_or(|field| it.claims(field)));
        let maker = Some(Maker::Terraform { address: self.address.clone() });
        let resource = Resource { maker, ..uses.first()?.resource.clone() };
        let users = join(uses.iter().map(Use::user).collect::<BTreeSet<_>>());
        if self.change.does("delete") {
            let what = member.map_or_else(|| "it".to_owned(), |field| format!("its {field}"));
            let (deed, remedy) = self.change.destruction();
            let message = format!("the plan would {deed} {what}, which {users} uses");
            return Some(vec![Finding::blocker(Code::InUse, &resource, message, remedy)]);
        }
        let reverted = uses.iter().flat_map(|it| it.reverted_by(&self.change));
        let finding = |field: String| {
            let message = format!("the plan would change its {field}, which {users} depends on");
            let remedy = "have Terraform ignore the field, as `lbctl plan --terraform-state` \
                          advises; or change the Service first";
            Finding::blocker(Code::Contested, &resource, message, remedy)
        };
        let reverted = reverted.collect::<BTreeSet<_>>().into_iter().map(finding);
        self.change.does("update").then(|| reverted.collect())
    }

    /// The id that the ledger would have, and the member if it is only a part of that resource.
    fn subject(&self) -> Option<(&str, Option<Field>)> {
        let before = &self.change.before;
        let text = |key| before.get(key)?.as_str();
        Some(match canonical(&self.kind).as_str() {
            "aws_lb" | "aws_lb_listener" | "aws_lb_target_group" => (text("arn")?, None),
            "aws_security_group" | "aws_default_security_group" => (text("id")?, None),
            "aws_lb_listener_certificate" => {
                let field = Field::new(Facet::Certificate, text("certificate_arn")?);
                (text("listener_arn")?, Some(field))
            }
            _ => return None,
        })
    }
}

impl Difference {
    fn does(&self, action: &str) -> bool {
        self.actions.iter().any(|it| it == action)
    }

    /// The deed, and the way out.
    fn destruction(&self) -> (&'static str, String) {
        if !self.does("create") {
            let remedy = "keep it in the code, or have Terraform forget it: `lbctl adopt --owned \
                          --terraform-state` prints the blocks";
            return ("delete", remedy.to_owned());
        }
        let causes = self.replace_paths.iter().filter_map(|path| path.first()?.as_str());
        match join(causes.collect::<BTreeSet<_>>()) {
            causes if causes.is_empty() => ("replace", "plan without -replace or taint".to_owned()),
            causes => ("replace", format!("undo the change to {causes}")),
        }
    }

    /// Whether the argument at this path gets another value. A nested block is a list of one.
    fn alters(&self, path: &str) -> bool {
        let pointer = format!("/{}", path.replace('.', "/0/"));
        let [before, after] = [&self.before, &self.after].map(|side| side.pointer(&pointer));
        before.is_some() && before != after
    }

    fn alters_tag(&self, key: &str) -> bool {
        // `tags_all` is absent where its value is not known yet.
        let map = if self.after["tags_all"].is_object() { "tags_all" } else { "tags" };
        let before = self.before[map].get(key);
        before.is_some() && before != self.after[map].get(key)
    }

    /// The provider lists rules in blocks that have one description each.
    fn drops_our_rule(&self) -> bool {
        let blocks = |side: &Value| side["ingress"].as_array().cloned().unwrap_or_default();
        let is_ours = |block: &&Value| {
            block["description"].as_str().and_then(tags::Mark::from_description).is_some()
        };
        let after = blocks(&self.after);
        blocks(&self.before).iter().filter(is_ours).any(|block| !after.contains(block))
    }
}

fn uses<'a>(id: &str, records: &'a Records) -> Vec<Use<'a>> {
    let mut uses = Vec::new();
    for (holder, record) in &records.held {
        for (key, entry) in &record.resources {
            if entry.id.as_deref() == Some(id) {
                let resource = Resource::existing(key.kind, entry.title(key), id, None);
                uses.push(Use { holder, resource, entry: Some(entry) });
            }
            let ends = entry.openings.iter().flat_map(|it| [Some(&it.group), it.rule.peer.group()]);
            if ends.flatten().any(|group| **group == *id) {
                let resource = Resource::existing(Kind::SecurityGroup, id, id, None);
                uses.push(Use { holder, resource, entry: None });
            }
        }
    }
    // The cluster's record also remembers load balancers that were released.
    uses.retain(|it| it.holder.service().is_some() || it.resource.kind == Kind::SecurityGroup);
    uses
}

impl Use<'_> {
    fn user(&self) -> String {
        self.holder.service().map_or_else(|| "the cluster".to_owned(), ToString::to_string)
    }

    fn claims(&self, field: &Field) -> bool {
        self.entry.is_some_and(|entry| entry.claims.contains_key(field))
    }

    /// What lbctl set, and what the Service implies, that a change would alter.
    fn reverted_by(&self, change: &Difference) -> Vec<String> {
        let Some(entry) = self.entry else { return Vec::new() };
        let kind = self.resource.kind;
        let identity = tags::OWNERSHIP.iter().filter(|_| entry.ownership.is_owned());
        let mut fields: Vec<_> = identity.map(|key| Field::new(Facet::Tag, key)).collect();
        fields.extend(entry.claims.keys().cloned());
        fields.push(Field::new(Facet::Attribute, PROXY_PROTOCOL));
        let is_altered = |field: &&Field| match field.facet {
            Facet::Tag => change.alters_tag(&field.name),
            Facet::Rule => change.drops_our_rule(),
            _ => arguments::for_field(kind, field).into_iter().any(|path| change.alters(path)),
        };
        let routing = ["port", "protocol", "default_action"].into_iter();
        let routing = routing.filter(|path| kind == Kind::Listener && change.alters(path));
        let altered = fields.iter().filter(is_altered).map(ToString::to_string);
        altered.chain(routing.map(str::to_owned)).collect()
    }
}
