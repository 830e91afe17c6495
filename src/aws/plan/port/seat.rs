//! Whose a port is, and whether this Service may have it.

use super::listener::{FORWARD, forward_text};
use crate::{
    aws::{
        model::Listener,
        plan::{
            Held, Planned, Planner,
            holding::{Marked, being_left},
            load_balancer::Nlb,
            neighbours::port_handle,
        },
    },
    engine::Verb,
    ledger::{Claim, Edit, Entry, Ownership},
    model::{Change, Code, Field, Finding, Key, Kind, Owner, Resource, tags},
};

pub enum Seat<'a> {
    /// There is no listener, and the Service may make one.
    Free,
    Taken(Box<Held>, &'a Listener),
    /// It went to another Service.
    Moved,
}

impl<'a> Planner<'a> {
    /// Whether `adopt` is asked to bring back a port that went to another Service.
    pub(in crate::aws::plan) fn is_taking_back(&self, port: u16) -> bool {
        let owner = self.record.load_balancer().and_then(|it| self.port_owner(&it.name, port));
        self.adoption.is_some_and(|adoption| {
            owner.is_none_or(|(owner, _)| owner.service() == adoption.from_service.as_ref())
        })
    }

    /// The other Service that has the port, unless it has passed it on to this one.
    fn port_owner(&self, load_balancer: &str, port: u16) -> Option<(&'a Owner, &'a Entry)> {
        self.others_at(&port_handle(load_balancer, port))
            .find(|(_, entry)| entry.moved_to.is_none())
    }

    /// The entry of the Service that this port comes from.
    pub(super) fn giver(&self, nlb: &Nlb, port: u16) -> Option<(&'a Owner, &'a Entry)> {
        let asked = self.adoption.and_then(|adoption| adoption.from_service.as_ref());
        self.others_at(&port_handle(&nlb.held.entry.name, port)).find(|(owner, entry)| match &entry
            .moved_to
        {
            Some(to) => self.mark.owner.service() == Some(to),
            None => asked.is_some() && owner.service() == asked,
        })
    }

    pub(super) fn seat(&mut self, nlb: &Nlb, port: u16) -> Planned<Seat<'a>> {
        let (key, load_balancer) = (Key::listener(port), &nlb.held.entry.name);
        let listener = self.listeners(nlb).iter().find(|listener| listener.port == port);
        let tags = listener.map(|listener| self.seen.tags(&listener.arn));
        for arn in listener.iter().flat_map(|listener| listener.settings.forward.keys()) {
            self.seen.target_group(arn).map(|target_group| self.seen.tags(&target_group.arn));
        }
        self.seen.require_complete()?;
        let resource = match listener.zip(tags) {
            Some((listener, tags)) => self.named(Kind::Listener, port, &listener.arn, tags),
            None => Resource::new(Kind::Listener, port),
        };
        let recorded = self.entry(&key);
        if let Some(to) =
            recorded.and_then(|it| it.moved_to.as_ref()).filter(|_| !self.is_taking_back(port))
        {
            let back = format!(
                "`lbctl adopt --nlb {load_balancer} --service {} --from-service {to}`",
                self.mark.owner
            );
            let remedy = format!("remove the port or the Service; or take it back with {back}");
            self.draft.find(Finding::warning(
                Code::PortMoved,
                &resource,
                format!("it went to {to}"),
                remedy,
            ));
            self.kept.insert(key);
            return Ok(Seat::Moved);
        }
        if resource.id.as_ref().is_some_and(|id| self.neighbours.deleted.contains(id)) {
            return Err(being_left(&resource).into());
        }
        let giver = self.giver(nlb, port);
        if let Some((owner, _)) = self
            .port_owner(load_balancer, port)
            .filter(|it| giver.is_none_or(|giver| giver.0 != it.0))
        {
            return Err(self.port_held(&resource, load_balancer, owner).into());
        }
        let (Some(listener), Some(tags)) = (listener, tags) else {
            return self.free_seat(nlb, &resource, recorded).map(|()| Seat::Free);
        };
        let is_recorded =
            recorded.is_some_and(|entry| entry.id == resource.id && entry.moved_to.is_none());
        let entry = match giver.filter(|(_, entry)| !is_recorded && entry.id == resource.id) {
            Some((giver, entry)) => self.inherit(&key, &resource, listener, giver, entry),
            None => {
                if !is_recorded {
                    self.check_may_adopt(nlb, listener, &resource)?;
                }
                let entry = self.entry_for(&key, &resource, self.ownership(&key, &resource, tags)?);
                Entry { name: load_balancer.clone(), moved_to: None, ..entry }
            }
        };
        Ok(Seat::Taken(Box::new(self.hold(key, resource, entry, tags)), listener))
    }

    fn free_seat(&self, nlb: &Nlb, resource: &Resource, recorded: Option<&Entry>) -> Planned {
        if self.has_operator() || recorded.is_none_or(|entry| entry.ownership != Ownership::Shared)
        {
            return Ok(());
        }
        let message = format!(
            "it was shared on {} and is gone; its owner may be replacing it",
            nlb.held.entry.name
        );
        let remedy = format!(
            "have its owner restore it, or make one with `lbctl apply --service {}`",
            self.mark.owner
        );
        Err(Finding::blocker(Code::Vanished, resource, message, remedy).into())
    }

    /// An allowance covers free ports only: a listener that exists has an owner already.
    fn check_may_adopt(&self, nlb: &Nlb, listener: &Listener, resource: &Resource) -> Planned {
        let (tags, load_balancer) = (self.seen.tags(&listener.arn), &nlb.held.entry.name);
        let marked = self.marked(tags);
        if let Marked::Theirs(mark) = &marked
            && self.config.is_cluster(&mark.cluster)
            && !self.is_orphan(&listener.arn, tags)
            && self.adoption.is_none_or(|it| it.from_service.as_ref() != mark.owner.service())
        {
            return Err(self.port_held(resource, load_balancer, &mark.owner).into());
        }
        let comes_with = nlb.is_adopted_now
            && resource.maker.is_none()
            && tags::assignment(tags).is_none()
            && self.is_assigned(tags::controller_assignment(self.seen.tags(&nlb.now.arn)));
        if comes_with || self.is_assigned(tags::assignment(tags)) || self.has_operator() {
            return Ok(());
        }
        let message =
            format!("it exists on {load_balancer}, and only an operator can give it to a Service");
        let remedy = format!("use a free port, or run {}", self.adopt_command(load_balancer));
        Err(Finding::blocker(Code::NoConsent, resource, message, remedy).into())
    }

    fn port_held(&self, resource: &Resource, load_balancer: &str, owner: &Owner) -> Finding {
        let command = format!(
            "lbctl adopt --nlb {load_balancer} --service {} --from-service {owner}",
            self.mark.owner
        );
        let remedy = format!("use another port, or move this one with `{command}`");
        Finding::blocker(
            Code::PortHeld,
            resource,
            format!("{owner} holds this port of {load_balancer}"),
            remedy,
        )
    }

    /// The giver lets go first, so that at no moment do both act on the listener.
    fn inherit(
        &mut self,
        key: &Key,
        of: &Resource,
        listener: &Listener,
        giver: &Owner,
        theirs: &Entry,
    ) -> Entry {
        let taker = self.mark.owner.service().cloned();
        if theirs.moved_to != taker {
            let given = Entry { moved_to: taker, ..theirs.clone() };
            let step =
                self.draft.step(Verb::Record, of, "changes Service").on_behalf_of(giver.clone());
            let step =
                step.changes([Change::between(Field::setting("service"), giver, &self.mark.owner)]);
            step.results([Edit::put(key, given), Edit::Applied(None)]).add();
        }
        let mut entry = Entry { moved_to: None, ..theirs.clone() };
        let forward = forward_text(
            listener.settings.forward.iter().map(|(arn, weight)| (arn.name(), *weight)),
        );
        entry
            .claims
            .entry(Field::setting(FORWARD))
            .or_insert_with(|| Claim::new(&forward, Some(forward.clone())));
        entry
    }
}
