//! Whether a Service may use an existing load balancer, and on what terms.

use crate::{
    model::{
        Change, Code, Edit, Field, Finding, Key, Kind, OnDelete, Ownership, Resource, ServiceId,
        Tags,
        aws::{ArnKind, Balancer, Intent},
        objects::Service,
        tags,
    },
    plan::{
        Verb,
        aws::{
            Held, Planned, Planner,
            holding::{Marked, being_left},
            names,
            tagging::tag,
        },
    },
};

impl Planner<'_> {
    pub(super) fn take_balancer(
        &mut self,
        service: &Service,
        intent: &Intent,
        balancer: &Balancer,
    ) -> Planned<Held> {
        let (key, tags) = (Key::balancer(), self.seen.tags(&balancer.arn));
        let resource = self.name_of(Kind::LoadBalancer, &balancer.arn);
        self.check_usable(balancer, &resource)?;
        self.seen.listeners(&balancer.arn);
        self.seen.groups(&balancer.security_groups);
        self.seen.so_far()?;
        self.draft.section.balancer = Some(resource.clone());

        let is_recorded = self.record.balancer().is_some_and(|it| it.id == resource.id);
        let is_welcome = self.is_assigned(tags::assignment(tags)) || self.is_allowed(balancer);
        if !(is_recorded || is_welcome || self.has_operator()) {
            return Err(self.no_consent(&resource, &service.id).into());
        }
        if self.neighbours.left.contains(&*balancer.arn)
            && (!is_recorded || self.leans_on_tag(tags))
        {
            return Err(being_left(&resource).into());
        }
        let marked = self.marked(tags);
        if let (Marked::Theirs(mark), Some(_)) = (&marked, self.adoption.and_then(|it| it.owned)) {
            let message = format!("lbctl owns it for {} of cluster {}", mark.holder, mark.cluster);
            let remedy = "adopt it without --owned, or release it there first";
            return Err(Finding::blocker(Code::InUse, &resource, message, remedy).into());
        }
        let ownership = match (self.ownership(&key, &resource, tags)?, intent.on_delete) {
            (Ownership::Created(_), fate) => Ownership::Created(fate.unwrap_or(OnDelete::Delete)),
            // An annotation can spare what was adopted. Only an operator can doom it.
            (Ownership::Adopted(_), Some(OnDelete::Retain)) => Ownership::Adopted(OnDelete::Retain),
            (ownership, _) => ownership,
        };
        self.check_fixed_fields(intent, balancer, &resource, ownership)?;
        if matches!(marked, Marked::Ours(_) | Marked::OtherLedger(..))
            && self.record.balancer().is_none()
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
        let is_unclaimed = self.record.balancer().is_some_and(|it| !it.claims.contains_key(&field));
        is_unclaimed
            && !self.record.no_tags
            && self.has_cluster_tag(tags)
            && !tags.contains_key(tags::CLUSTER)
    }

    fn check_usable(&self, balancer: &Balancer, resource: &Resource) -> Planned {
        let refuse =
            |message: &str, remedy| Finding::blocker(Code::Unusable, resource, message, remedy);
        if balancer.arn.kind() != Some(ArnKind::NetworkBalancer) {
            return Err(refuse("it is not a Network Load Balancer", "name another").into());
        }
        let Some(vpc) = self.config.vpc.as_ref().filter(|vpc| **vpc != balancer.vpc) else {
            return Ok(());
        };
        let blocker =
            refuse("it is in another VPC than the cluster", "name another, or correct --vpc");
        Err(blocker.about(Change::between(Field::setting("vpc"), &balancer.vpc, vpc)).into())
    }

    /// Whether its tag, or `lbctl.toml`, lets the Service use its free ports.
    pub(super) fn is_allowed(&self, balancer: &Balancer) -> bool {
        let configured = [&*balancer.arn, balancer.arn.name()].map(|it| self.config.allow.get(it));
        let mut configured = configured.into_iter().flatten().flatten();
        self.tag_allows(self.seen.tags(&balancer.arn))
            || configured.any(|it| self.is_covered_by(&format!("{}/{it}", self.config.cluster)))
    }

    pub(in crate::plan::aws) fn tag_allows(&self, tags: &Tags) -> bool {
        tags.get(tags::ALLOW)
            .is_some_and(|it| it.split_whitespace().any(|it| self.is_covered_by(it)))
    }

    fn is_covered_by(&self, allowance: &str) -> bool {
        let covers =
            |service| self.config.cluster_names().any(|it| tags::allows(allowance, it, service));
        self.mark.holder.service().is_some_and(covers)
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
        intent: &Intent,
        balancer: &Balancer,
        of: &Resource,
        ownership: Ownership,
    ) -> Planned {
        let remedy = "make the Service agree; or destroy or release it and apply again, which gives it a new DNS name";
        let message =
            |field| format!("its {field} cannot change, and lbctl never replaces a load balancer");
        if let Some(scheme) = intent.scheme.stated.filter(|scheme| *scheme != balancer.scheme) {
            let change = Change::between(Field::setting("scheme"), balancer.scheme, scheme);
            return Err(Finding::blocker(Code::NeedsReplacement, of, message("scheme"), remedy)
                .about(change)
                .into());
        }
        let answers_to = |name: &String| {
            *name == of.name
                || self.config.cluster_names().any(|it| names::suffixed(name, it) == of.name)
        };
        if let Some(name) =
            intent.name.as_ref().filter(|it| ownership.is_created() && !answers_to(it))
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
