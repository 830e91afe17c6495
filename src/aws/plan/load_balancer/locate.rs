//! Which load balancer answers to a Service: by the ledger, a reference, tags, then names.

use crate::{
    aws::{
        model::{ArnKind, LoadBalancer, Reference, Spec},
        plan::{Planned, Planner, names, neighbours::name_handle},
    },
    k8s::objects::Service,
    ledger::Entry,
    model::{Change, Code, Field, Finding, Kind, Resource, ServiceId, join, tags},
};

pub enum Located<'a> {
    Found(&'a LoadBalancer),
    Absent { name: String },
}

impl<'a> Planner<'a> {
    pub(super) fn locate(&mut self, service: &Service, spec: &Spec) -> Planned<Located<'a>> {
        let referenced = self.referenced(spec)?;
        if let Some(entry) = self.record.load_balancer()
            && let Some(located) = self.recorded_load_balancer(entry, referenced)?
        {
            return Ok(located);
        }
        if let Some(load_balancer) = referenced {
            return Ok(Located::Found(load_balancer));
        }
        let generated = |cluster: &String| names::load_balancer(cluster, &service.id);
        let suffixed = |cluster: &String| Some(names::suffixed(spec.name.as_ref()?, cluster));
        // The Tagging API lags, so each name that lbctl or a controller would give is tried too.
        let names = self.config.cluster_names().map(generated);
        let names = names.chain(self.config.cluster_names().filter_map(suffixed));
        let names =
            names.chain(spec.name.clone()).chain(service.uid.as_deref().map(names::in_tree));
        let named = names.filter_map(|name| self.seen.load_balancer_named(&name));
        // Under a name that it no longer states, only its frontend group betrays it.
        let frontend = self.seen.security_groups_named(&generated(&self.config.cluster));
        let unrecorded = frontend.iter().filter(|_| self.record.is_empty());
        let named = named.chain(
            unrecorded.flat_map(|security_group| self.seen.load_balancers_with(&security_group.id)),
        );
        let mut found = self.seen.load_balancers_assigned(&service.id);
        found
            .extend(named.filter(|it| self.is_assigned(tags::assignment(self.seen.tags(&it.arn)))));
        self.seen.require_complete()?;
        found.sort_by_key(|load_balancer| &load_balancer.arn);
        found.dedup();
        if !found.is_empty() {
            return self.only(&found, "tagged for this Service").map(Located::Found);
        }
        if let Some(load_balancer) = self.by_address(service, spec)? {
            return Ok(Located::Found(load_balancer));
        }
        let located = self.by_name(service, spec)?;
        if matches!(located, Located::Absent { .. }) {
            self.check_published(service)?;
        }
        Ok(located)
    }

    /// What `--nlb` or the Service's reference names. If both are there they must agree.
    fn referenced(&self, spec: &Spec) -> Planned<Option<&'a LoadBalancer>> {
        let given = self.adoption.map(|adoption| match &adoption.load_balancer {
            arn if arn.starts_with("arn:") => Reference::Arn(arn.as_str().into()),
            name => Reference::Name(name.clone()),
        });
        let resolve = |it: Option<&Reference>| it.map(|it| self.resolve(it)).transpose();
        match (resolve(given.as_ref())?, resolve(spec.reference.as_ref())?) {
            (Some(given), Some(stated)) if given.arn != stated.arn => {
                let message = "--nlb names another load balancer than the Service does";
                Err(self
                    .other_reference(message, given.arn.name(), stated, "make them agree")
                    .into())
            }
            (given, stated) => Ok(given.or(stated)),
        }
    }

    fn resolve(&self, reference: &Reference) -> Planned<&'a LoadBalancer> {
        let recorded = self.record.load_balancer().and_then(|entry| self.find_load_balancer(entry));
        self.seen.require_complete()?;
        let (found, what) = match reference {
            Reference::Arn(arn)
                if !self.can_look_up(
                    arn,
                    &[ArnKind::NetworkLoadBalancer, ArnKind::OtherLoadBalancer],
                ) =>
            {
                (Vec::new(), arn.to_string())
            }
            Reference::Arn(arn) => (Vec::from_iter(self.seen.load_balancer(arn)), arn.to_string()),
            Reference::Name(name) => {
                (Vec::from_iter(self.seen.load_balancer_named(name)), name.clone())
            }
            Reference::Tags(wanted) => {
                let same = recorded.filter(|it| tags::include(self.seen.tags(&it.arn), wanted));
                self.seen.require_complete()?;
                let found =
                    same.map_or_else(|| self.seen.load_balancers_tagged(wanted), |it| vec![it]);
                (found, format!("tagged {}", tags::describe(wanted)))
            }
        };
        self.seen.require_complete()?;
        if !found.is_empty() {
            return self.only(&found, &what);
        }
        if let Some(entry) = self
            .record
            .load_balancer()
            .filter(|it| recorded.is_none() && !it.ownership.is_created())
        {
            return Err(vanished(entry).into());
        }
        let remedy =
            "correct the reference, account or region; `lbctl discover` lists what is there";
        let resource = Resource::new(Kind::LoadBalancer, what);
        Err(Finding::blocker(Code::NotFound, &resource, "there is none", remedy).into())
    }

    fn only(&self, found: &[&'a LoadBalancer], what: &str) -> Planned<&'a LoadBalancer> {
        if let [only] = found {
            return Ok(only);
        }
        let message = format!(
            "several load balancers are {what}: {}",
            join(found.iter().map(|it| it.arn.name()))
        );
        let remedy = "name one in the annotation lbctl.io/load-balancer";
        Err(Finding::blocker(Code::Ambiguous, &self.subject(), message, remedy).into())
    }

    /// `None` means that the entry is of a create that came to nothing, and so says nothing.
    fn recorded_load_balancer(
        &self,
        entry: &Entry,
        referenced: Option<&'a LoadBalancer>,
    ) -> Planned<Option<Located<'a>>> {
        let found = self.find_load_balancer(entry);
        self.seen.require_complete()?;
        let may_exist = entry.id.is_some() || self.may_be_unseen(entry);
        match (found, referenced) {
            (Some(found), None) => Ok(Some(Located::Found(found))),
            (Some(found), Some(other)) if found.arn == other.arn => Ok(Some(Located::Found(found))),
            (None, _) if !entry.ownership.is_created() => Err(vanished(entry).into()),
            (None, _) if !may_exist => Ok(None),
            (None, None) => {
                let taken = self.seen.load_balancer_named(&entry.name);
                self.seen.require_complete()?;
                Ok(taken.is_none().then(|| Located::Absent { name: entry.name.clone() }))
            }
            (_, Some(other)) => {
                let message = "the ledger has another load balancer for it, and lbctl never moves a Service by itself";
                let remedy = "undo the edit; or end the old one first, with `lbctl release` or `lbctl apply --destroy`";
                Err(self.other_reference(message, &entry.name, other, remedy).into())
            }
        }
    }

    fn other_reference(
        &self,
        message: &str,
        had: &str,
        named: &LoadBalancer,
        remedy: &str,
    ) -> Finding {
        let change = Change::between(Field::setting("load-balancer"), had, named.arn.name());
        Finding::blocker(Code::ReferenceChanged, &self.subject(), message, remedy).about(change)
    }

    /// Whether the cluster and Service that some tags name are these.
    pub(in crate::aws::plan) fn is_assigned(&self, assignment: Option<(&str, ServiceId)>) -> bool {
        assignment.is_some_and(|(cluster, to)| {
            self.config.is_cluster(cluster) && self.mark.owner.service() == Some(&to)
        })
    }

    /// A name or address proposes adoption only of what is this cluster's and no other Service's.
    fn is_on_offer(&self, load_balancer: &LoadBalancer) -> bool {
        let tags = self.seen.tags(&load_balancer.arn);
        let for_lbc = tags.get(tags::LBC_CLUSTER).is_some_and(|name| self.config.is_cluster(name));
        let is_free = (for_lbc || self.has_cluster_tag(tags))
            && self.others_at(&load_balancer.arn).next().is_none();
        tags::assignment(tags).is_none() && (is_free || self.is_allowed(load_balancer))
    }

    fn by_address(&self, service: &Service, spec: &Spec) -> Planned<Option<&'a LoadBalancer>> {
        let Some(address) = spec.placement.load_balancer_ip else { return Ok(None) };
        let owner = self.seen.load_balancer_at(address);
        let Some(owner) = owner else { return Ok(self.seen.require_complete().map(|()| None)?) };
        if self.is_on_offer(owner) {
            return Ok(Some(owner));
        }
        let message = format!("it has {address}, the loadBalancerIP of {}", service.id);
        let remedy =
            format!("ask for another address, or use it: {}", self.adopt_command(owner.arn.name()));
        Err(Finding::blocker(
            Code::Address,
            &self.name_of(Kind::LoadBalancer, &owner.arn),
            message,
            remedy,
        )
        .into())
    }

    fn by_name(&mut self, service: &Service, spec: &Spec) -> Planned<Located<'a>> {
        let cluster = &self.config.cluster;
        let mut name =
            spec.name.clone().unwrap_or_else(|| names::load_balancer(cluster, &service.id));
        if let Some(owner) = self.seen.load_balancer_named(&name) {
            let resource = self.name_of(Kind::LoadBalancer, &owner.arn);
            let assignment = tags::assignment(self.seen.tags(&owner.arn));
            match assignment.filter(|(other, _)| !self.config.is_cluster(other)) {
                None if self.is_on_offer(owner) => return Ok(Located::Found(owner)),
                None => {}
                Some((other, theirs)) => {
                    let remedy =
                        format!("to share that one instead: {}", self.adopt_command(&name));
                    name = names::suffixed(&name, cluster);
                    let message =
                        format!("cluster {other} has it for {theirs}, so this one is {name}");
                    self.draft.find(Finding::warning(Code::NameTaken, &resource, message, remedy));
                }
            }
        }
        let taken = self
            .seen
            .load_balancer_named(&name)
            .map(|it| self.name_of(Kind::LoadBalancer, &it.arn));
        self.seen.require_complete()?;
        let message = match (self.others_at(&name_handle(&name)).next(), &taken) {
            (Some((owner, _)), _) => format!("{owner} has a load balancer of this name"),
            (None, Some(_)) => {
                "it has the name, and is not tagged as free for this cluster".to_owned()
            }
            (None, None) => return Ok(Located::Absent { name }),
        };
        let remedy = format!("choose another name, or use that one: {}", self.adopt_command(&name));
        let resource = taken.unwrap_or_else(|| Resource::new(Kind::LoadBalancer, &name));
        Err(Finding::blocker(Code::NameTaken, &resource, message, remedy).into())
    }

    /// A Service whose status has an address is reached there today, perhaps by a Classic ELB.
    fn check_published(&mut self, service: &Service) -> Planned {
        let Some(address) = service.published.as_ref().filter(|_| self.record.is_empty()) else {
            return Ok(());
        };
        let message = format!(
            "it is at {address} today, which is no Network Load Balancer tagged for it; a new one \
             has another DNS name, and the old one stays"
        );
        let remedy = "adopt the old one if it is a Network Load Balancer; if not, `lbctl apply \
                      --service` creates the new one, and the old one is yours to delete";
        if !self.has_operator() {
            return Err(
                Finding::blocker(Code::AddressChanges, &self.subject(), message, remedy).into()
            );
        }
        self.draft.find(Finding::warning(Code::AddressChanges, &self.subject(), message, remedy));
        Ok(())
    }
}

fn vanished(entry: &Entry) -> Finding {
    let message = "it was adopted and is gone; a new one would have other addresses";
    let remedy = "forget it with `lbctl release`, then adopt another or let lbctl create one";
    let resource =
        Resource { id: entry.id.clone(), ..Resource::new(Kind::LoadBalancer, &entry.name) };
    Finding::blocker(Code::Vanished, &resource, message, remedy)
}
