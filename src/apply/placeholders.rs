//! Puts the ids of new resources where a plan could only name them.
//!
//! Only fields that hold an id are looked at. Text that a user wrote, such as a health check's
//! path, is therefore never taken for a placeholder.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;

use super::Failure;
use crate::{
    model::{
        Edit, Entry, Facet, Field,
        aws::{self, Condition, ListenerSettings, Opening, Peer, Rule, Rules, Taggable},
        exoscale,
    },
    plan::{Action, Step, address_placeholder, is_placeholder, placeholder},
};

/// The ids and addresses of what a run has created so far, by their placeholders.
#[derive(Default)]
pub struct Placeholders(Mutex<HashMap<String, String>>);

impl Placeholders {
    pub fn learn(&self, step: &Step, id: String, address: Option<String>) {
        let Some(key) = &step.makes else { return };
        let mut known = self.0.lock();
        known.insert(placeholder(&step.holder, key), id);
        known.extend(address.map(|address| (address_placeholder(&step.holder, key), address)));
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
                | Condition::Healthy { group: arn, .. },
            ) => self.id(arn),
            Action::Exoscale(write) => self.exoscale_write(write),
            // A hand-over moves a Service whose load balancer exists already.
            Action::Kube(_) => {}
        }
    }

    fn aws_write(&mut self, write: &mut aws::Write) {
        use aws::Write;
        match write {
            Write::CreateBalancer(new) => self.each(&mut new.security_groups, Self::id),
            Write::CreateTargetGroup { .. } | Write::CreateGroup { .. } => {}
            Write::SetSecurityGroups { balancer, groups, .. } => {
                self.id(balancer);
                self.each(groups, Self::id);
            }
            Write::CreateListener { balancer: arn, settings, .. }
            | Write::ModifyListener { listener: arn, settings } => {
                self.id(arn);
                self.listener_settings(settings);
            }
            Write::SetSubnets { balancer: arn, .. }
            | Write::SetAddressType { balancer: arn, .. }
            | Write::SetCapacity { balancer: arn, .. }
            | Write::AddCertificate { listener: arn, .. }
            | Write::RemoveCertificate { listener: arn, .. }
            | Write::SetHealthCheck { group: arn, .. }
            | Write::Register { group: arn, .. }
            | Write::Deregister { group: arn, .. }
            | Write::SetAttributes { of: arn, .. }
            | Write::Delete(arn) => self.id(arn),
            Write::AddTags { to: resource, .. } | Write::RemoveTags { from: resource, .. } => {
                match resource {
                    Taggable::Elb(arn) => self.id(arn),
                    Taggable::Group(id) => self.id(id),
                }
            }
            Write::Authorize { group, rules } | Write::Redescribe { group, rules } => {
                self.id(group);
                self.rules(rules);
            }
            Write::Revoke { group, rules, relying_on } => {
                self.id(group);
                self.rules(rules);
                self.rules(relying_on);
            }
            Write::DeleteGroup(id) => self.id(id),
        }
    }

    fn exoscale_write(&mut self, write: &mut exoscale::Write) {
        use exoscale::Write;
        match write {
            Write::CreateBalancer(_) => {}
            Write::UpdateBalancer { balancer, .. }
            | Write::DeleteBalancer(balancer)
            | Write::AddListener { balancer, .. } => self.id(balancer),
            Write::UpdateListener { balancer, listener, .. }
            | Write::DeleteListener { balancer, listener } => {
                self.id(balancer);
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
        if let Peer::Group(id) = &mut rule.peer {
            self.id(id);
        }
    }

    fn edit(&mut self, edit: &mut Edit) {
        match edit {
            Edit::Entry(_, Some(entry)) => self.entry(entry),
            Edit::Identify(_, id) | Edit::Address(Some(id)) => self.id(id),
            Edit::Claim(_, field, _) => self.field(field),
            Edit::Openings(_, openings) => self.openings(openings),
            Edit::Entry(_, None)
            | Edit::Address(None)
            | Edit::Seen(_)
            | Edit::Ownership(..)
            | Edit::Backing(..)
            | Edit::Ledger(_)
            | Edit::Location(_)
            | Edit::NoTags(_)
            | Edit::Settled(_)
            | Edit::Handover(_)
            | Edit::Close => {}
        }
    }

    fn entry(&mut self, entry: &mut Entry) {
        if let Some(id) = &mut entry.id {
            self.id(id);
        }
        self.openings(&mut entry.openings);
        self.each(&mut entry.claims, |filler, (field, _)| filler.field(field));
    }

    fn openings(&mut self, openings: &mut BTreeSet<Opening>) {
        self.each(openings, |filler, opening| filler.rule(&mut opening.rule));
    }

    fn field(&mut self, field: &mut Field) {
        if field.facet == Facet::SecurityGroup {
            self.id(&mut field.name);
        } else if field.facet == Facet::Rule
            && let Ok(mut rule) = field.name.parse()
        {
            self.rule(&mut rule);
            *field = Field::new(Facet::Rule, rule);
        }
    }
}
