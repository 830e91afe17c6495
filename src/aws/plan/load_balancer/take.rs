//! Whether a Service may use an existing load balancer, and on what terms.

use crate::{
    aws::{
        model::{ArnKind, LoadBalancer, Spec},
        plan::{
            Held, Planned, Planner,
            holding::{Marked, being_left},
            names,
            tagging::tag,
        },
    },
    engine::Verb,
    k8s::objects::Service,
    ledger::{Edit, OnDelete, Ownership},
    model::{Change, Code, Field, Finding, Key, Kind, Resource, ServiceId, Tags, tags},
};

impl Planner<'_> {
    pub(super) fn take_load_balancer(
        &mut self,
        service: &Service,
        spec: &Spec,
        load_balancer: &LoadBalancer,
    ) -> Planned<Held> {
        let (key, tags) = (Key::load_balancer(), self.seen.tags(&load_balancer.arn));
        let resource = self.name_of(Kind::LoadBalancer, &load_balancer.arn);
        self.check_usable(load_balancer, &resource)?;
        self.seen.listeners(&load_balancer.arn);
        self.seen.security_groups(&load_balancer.security_groups);
        self.seen.require_complete()?;
        self.draft.section.load_balancer = Some(resource.clone());

        let is_recorded = self.record.load_balancer().is_some_and(|it| it.id == resource.id);
        let is_welcome = self.is_assigned(tags::assignment(tags)) || self.is_allowed(load_balancer);
        if !(is_recorded || is_welcome || self.has_operator()) {
            return Err(self.no_consent(&resource, &service.id).into());
        }
        if self.neighbours.left.contains(&*load_balancer.arn)
            && (!is_recorded || self.leans_on_tag(tags))
        {
            return Err(being_left(&resource).into());
        }
        let marked = self.marked(tags);
        if let (Marked::Theirs(mark), Some(_)) = (&marked, self.adoption.and_then(|it| it.owned)) {
            let message = format!("lbctl owns it for {} of cluster {}", mark.owner, mark.cluster);
            let remedy = "adopt it without --owned, or release it there first";
            return Err(Finding::blocker(Code::InUse, &resource, message, remedy).into());
        }
        let ownership = match (self.ownership(&key, &resource, tags)?, spec.on_delete) {
            (Ownership::Created(_), fate) => Ownership::Created(fate.unwrap_or(OnDelete::Delete)),
            // An annotation can spare what was adopted. Only an operator can doom it.
            (Ownership::Adopted(_), Some(OnDelete::Retain)) => Ownership::Adopted(OnDelete::Retain),
            (ownership, _) => ownership,
        };
        self.check_fixed_fields(spec, load_balancer, &resource, ownership)?;
        if matches!(marked, Marked::Ours(_) | Marked::OtherLedger(..))
            && self.record.load_balancer().is_none()
        {
            let message = "the ledger has no record of it, so its tags gave it back. Targets that \
                           match the Service are reclaimed; the values that fields had before \
                           lbctl set them are lost";
            self.draft.find(Finding::note(Code::Recovered, &resource, message));
        }
        self.check_tag_family(&resource, tags, &service.id);

        let entry = self.entry_for(&key, &resource, ownership);
        let held = self.hold(key, resource, entry, tags);
        if self.request.options.no_tags && !self.record.no_tags && !ownership.is_created() {
            let adopt =
                || self.draft.step(Verb::Adopt, &held.resource, "no more tags from now on").add();
            let step = held.ready.unwrap_or_else(adopt);
            self.draft.add_result(step, Edit::NoTags(true));
        }
        Ok(held)
    }

    /// Whether the cluster's tag is there only by another Service's doing, and may go with it.
    fn leans_on_tag(&self, tags: &Tags) -> bool {
        let field = tag(&self.cluster_tag());
        let is_unclaimed =
            self.record.load_balancer().is_some_and(|it| !it.claims.contains_key(&field));
        is_unclaimed
            && !self.record.no_tags
            && self.has_cluster_tag(tags)
            && !tags.contains_key(tags::CLUSTER)
    }

    fn check_usable(&self, load_balancer: &LoadBalancer, resource: &Resource) -> Planned {
        let refuse =
            |message: &str, remedy| Finding::blocker(Code::Unusable, resource, message, remedy);
        if load_balancer.arn.kind() != Some(ArnKind::NetworkLoadBalancer) {
            return Err(refuse("it is not a Network Load Balancer", "name another").into());
        }
        let Some(vpc) = self.config.vpc.as_ref().filter(|vpc| **vpc != load_balancer.vpc) else {
            return Ok(());
        };
        let blocker =
            refuse("it is in another VPC than the cluster", "name another, or correct --vpc");
        Err(blocker.about(Change::between(Field::setting("vpc"), &load_balancer.vpc, vpc)).into())
    }

    /// Whether its tag, or `lbctl.toml`, lets the Service use its free ports.
    pub(super) fn is_allowed(&self, load_balancer: &LoadBalancer) -> bool {
        let configured =
            [&*load_balancer.arn, load_balancer.arn.name()].map(|it| self.config.allow.get(it));
        let mut configured = configured.into_iter().flatten().flatten();
        self.tag_allows(self.seen.tags(&load_balancer.arn))
            || configured.any(|it| self.is_covered_by(&format!("{}/{it}", self.config.cluster)))
    }

    pub(in crate::aws::plan) fn tag_allows(&self, tags: &Tags) -> bool {
        tags.get(tags::ALLOW)
            .is_some_and(|it| it.split_whitespace().any(|it| self.is_covered_by(it)))
    }

    fn is_covered_by(&self, allowance: &str) -> bool {
        let covers =
            |service| self.config.cluster_names().any(|it| tags::allows(allowance, it, service));
        self.mark.owner.service().is_some_and(covers)
    }

    fn no_consent(&self, resource: &Resource, service: &ServiceId) -> Finding {
        let remedy = format!(
            "its owner can tag it {}={}/{}; or an operator can run {}",
            tags::ALLOW,
            self.config.cluster,
            service.namespace,
            self.adopt_command(&resource.name)
        );
        Finding::blocker(
            Code::NoConsent,
            resource,
            format!("nothing allows {service} to use it"),
            remedy,
        )
    }

    /// A load balancer keeps its scheme and name for life.
    fn check_fixed_fields(
        &mut self,
        spec: &Spec,
        load_balancer: &LoadBalancer,
        of: &Resource,
        ownership: Ownership,
    ) -> Planned {
        let remedy = "make the Service agree; or destroy or release it and apply again, which gives it a new DNS name";
        let message =
            |field| format!("its {field} cannot change, and lbctl never replaces a load balancer");
        if let Some(scheme) = spec.scheme.stated.filter(|scheme| *scheme != load_balancer.scheme) {
            let change = Change::between(Field::setting("scheme"), load_balancer.scheme, scheme);
            return Err(Finding::blocker(Code::NeedsReplacement, of, message("scheme"), remedy)
                .about(change)
                .into());
        }
        let answers_to = |name: &String| {
            *name == of.name
                || self.config.cluster_names().any(|it| names::suffixed(name, it) == of.name)
        };
        if let Some(name) =
            spec.name.as_ref().filter(|it| ownership.is_created() && !answers_to(it))
        {
            let change = Change::between(Field::setting("name"), &of.name, name);
            self.draft.find(
                Finding::warning(Code::NeedsReplacement, of, message("name"), remedy).about(change),
            );
        }
        Ok(())
    }

    fn check_tag_family(&mut self, resource: &Resource, tags: &Tags, service: &ServiceId) {
        if tags.contains_key(tags::LBC_INGRESS_STACK) && !tags.contains_key(tags::LBC_STACK) {
            let message = format!(
                "it is tagged {}, the family for Ingresses; a Service's is {}={service}",
                tags::LBC_INGRESS_STACK,
                tags::LBC_STACK
            );
            let remedy = "lbctl needs neither: remove the ingress.k8s.aws/ tags where they are set";
            self.draft.find(Finding::warning(Code::TagFault, resource, message, remedy));
        }
    }
}
