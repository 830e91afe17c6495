//! Puts the ids of new resources where a plan could only name them.
//!
//! Only fields that hold an id are looked at. Text that a user wrote, such as a health check's
//! path, is therefore never taken for a placeholder.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;

use super::Failure;
use crate::{
    aws::model::{Condition, ListenerSettings, NodeRule, Peer, Rule, Rules, Taggable},
    engine::{Action, Step, address_placeholder, is_placeholder, placeholder},
    ledger::{Edit, Entry},
    model::{Field, FieldKind},
};

/// The ids and addresses of what a run has created so far, by their placeholders.
#[derive(Default)]
pub struct Placeholders(Mutex<HashMap<String, String>>);

impl Placeholders {
    pub fn learn(&self, step: &Step, id: String, address: Option<String>) {
        let Some(key) = &step.makes else { return };
        let mut known = self.0.lock();
        known.insert(placeholder(&step.owner, key), id);
        known.extend(address.map(|address| (address_placeholder(&step.owner, key), address)));
    }

    /// Returns a copy of the action that has real ids in place of its placeholders.
    pub fn fill_action(&self, action: &Action) -> Result<Action, Failure> {
        let mut action = action.clone();
        self.fill(|filler| filler.action(&mut action))?;
        Ok(action)
    }

    /// Returns a copy of the edits that has real ids in place of their placeholders.
    pub fn fill_edits(&self, edits: &[Edit]) -> Result<Vec<Edit>, Failure> {
        let mut edits = edits.to_vec();
        self.fill(|filler| edits.iter_mut().for_each(|edit| filler.edit(edit)))?;
        Ok(edits)
    }

    fn fill(&self, visit: impl FnOnce(&mut Filler<'_>)) -> Result<(), Failure> {
        let mut filler = Filler { known: &self.0.lock(), unknown: None };
        visit(&mut filler);
        match filler.unknown {
            Some(name) => Err(Failure::Unresolved(format!("no earlier step made {name}"))),
            None => Ok(()),
        }
    }
}

/// Visits every id in an action or an edit.
struct Filler<'a> {
    known: &'a HashMap<String, String>,
    /// A placeholder that was found and that no step has given an id.
    unknown: Option<String>,
}

impl Filler<'_> {
    fn id<Id: std::ops::Deref<Target = str> + From<String>>(&mut self, id: &mut Id) {
        if !is_placeholder(id) {
            return;
        }
        match self.known.get(&**id) {
            Some(real) => *id = real.clone().into(),
            None => self.unknown = Some(id.to_string()),
        }
    }

    /// Rebuilds a set or a map, whose order can change with the ids in its keys.
    fn each<Items>(&mut self, items: &mut Items, visit: impl Fn(&mut Self, &mut Items::Item))
    where
        Items: Default + IntoIterator + FromIterator<Items::Item>,
    {
        let filled = std::mem::take(items).into_iter().map(|mut item| {
            visit(self, &mut item);
            item
        });
        *items = filled.collect();
    }

    fn action(&mut self, action: &mut Action) {
        match action {
            Action::Aws(write) => self.aws_write(write),
            Action::AwsWait(
                Condition::Active(arn)
                | Condition::Drained(arn)
                | Condition::Healthy { target_group: arn, .. },
            ) => self.id(arn),
            Action::Exoscale(write) => self.exoscale_write(write),
            // A hand-over moves a Service whose load balancer exists already.
            Action::Kube(_) => {}
        }
    }

    fn aws_write(&mut self, write: &mut crate::aws::model::Write) {
        use crate::aws::model::Write;
        match write {
            Write::CreateLoadBalancer(new) => self.each(&mut new.security_groups, Self::id),
            Write::CreateTargetGroup { .. } | Write::CreateSecurityGroup { .. } => {}
            Write::SetSecurityGroups { load_balancer, security_groups, .. } => {
                self.id(load_balancer);
                self.each(security_groups, Self::id);
            }
            Write::CreateListener { load_balancer: arn, settings, .. }
            | Write::ModifyListener { listener: arn, settings } => {
                self.id(arn);
                self.listener_settings(settings);
            }
            Write::SetSubnets { load_balancer: arn, .. }
            | Write::SetAddressType { load_balancer: arn, .. }
            | Write::SetCapacity { load_balancer: arn, .. }
            | Write::AddCertificate { listener: arn, .. }
            | Write::RemoveCertificate { listener: arn, .. }
            | Write::SetHealthCheck { target_group: arn, .. }
            | Write::Register { target_group: arn, .. }
            | Write::Deregister { target_group: arn, .. }
            | Write::SetAttributes { of: arn, .. }
            | Write::Delete(arn) => self.id(arn),
            Write::AddTags { to: resource, .. } | Write::RemoveTags { from: resource, .. } => {
                match resource {
                    Taggable::Elb(arn) => self.id(arn),
                    Taggable::SecurityGroup(id) => self.id(id),
                }
            }
            Write::Authorize { security_group, rules }
            | Write::Redescribe { security_group, rules } => {
                self.id(security_group);
                self.rules(rules);
            }
            Write::Revoke { security_group, rules, relying_on } => {
                self.id(security_group);
                self.rules(rules);
                self.rules(relying_on);
            }
            Write::DeleteSecurityGroup(id) => self.id(id),
        }
    }

    fn exoscale_write(&mut self, write: &mut crate::exoscale::model::Write) {
        use crate::exoscale::model::Write;
        match write {
            Write::CreateLoadBalancer(_) => {}
            Write::UpdateLoadBalancer { load_balancer, .. }
            | Write::DeleteLoadBalancer(load_balancer)
            | Write::AddListener { load_balancer, .. } => self.id(load_balancer),
            Write::UpdateListener { load_balancer, listener, .. }
            | Write::DeleteListener { load_balancer, listener } => {
                self.id(load_balancer);
                self.id(listener);
            }
        }
    }

    fn listener_settings(&mut self, settings: &mut ListenerSettings) {
        self.each(&mut settings.forward, |filler, (target_group, _)| filler.id(target_group));
    }

    fn rules(&mut self, rules: &mut Rules) {
        self.each(rules, |filler, (rule, _)| filler.rule(rule));
    }

    fn rule(&mut self, rule: &mut Rule) {
        if let Peer::SecurityGroup(id) = &mut rule.peer {
            self.id(id);
        }
    }

    fn edit(&mut self, edit: &mut Edit) {
        match edit {
            Edit::Entry(_, Some(entry)) => self.entry(entry),
            Edit::Identify(_, id) | Edit::Address(Some(id)) => self.id(id),
            Edit::Claim(_, field, _) => self.field(field),
            Edit::NodeRules(_, node_rules) => self.node_rules(node_rules),
            Edit::Entry(_, None)
            | Edit::Address(None)
            | Edit::Seen(_)
            | Edit::Ownership(..)
            | Edit::TargetGroupRole(..)
            | Edit::Ledger(_)
            | Edit::Location(_)
            | Edit::NoTags(_)
            | Edit::Applied(_)
            | Edit::Handover(_)
            | Edit::Close => {}
        }
    }

    fn entry(&mut self, entry: &mut Entry) {
        if let Some(id) = &mut entry.id {
            self.id(id);
        }
        self.node_rules(&mut entry.node_rules);
        self.each(&mut entry.claims, |filler, (field, _)| filler.field(field));
    }

    fn node_rules(&mut self, node_rules: &mut BTreeSet<NodeRule>) {
        self.each(node_rules, |filler, node_rule| filler.rule(&mut node_rule.rule));
    }

    fn field(&mut self, field: &mut Field) {
        if field.kind == FieldKind::SecurityGroup {
            self.id(&mut field.name);
        } else if field.kind == FieldKind::Rule
            && let Ok(mut rule) = field.name.parse()
        {
            self.rule(&mut rule);
            *field = Field::new(FieldKind::Rule, rule);
        }
    }
}
