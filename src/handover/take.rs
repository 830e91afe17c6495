//! `adopt --take-over`: makes LBC or the in-tree provider let go, without its teardown.
//!
//! The adoption comes first, with node rules that the other controller will not revoke. Then the
//! Service leaves that controller, its bindings go, and it arrives at lbctl.

use std::collections::BTreeSet;

use super::{Desk, manifest, passage, refuse, subject};
use crate::{
    model::{
        Adoption, Change, Code, Edit, Facet, Field, Finding, Goal, Kind, Record, Resource,
        ServiceId, Tags,
        aws::{Site, Taggable, TargetType, Write},
        handover::{Handover, KubeWrite, Passage, Stage},
        objects::{Binding, Service, ServiceType},
        tags::{LBC_CLUSTER, LBC_RESOURCE, LBC_STACK},
    },
    plan::{Action, Advice, Draft, Plan, Step, Verb, Withholding},
    service::{driver, keys},
};

/// How long LBC goes by what it last read of a security group, in seconds.
const RULES_CACHED: i64 = 10 * 60;

impl Desk<'_> {
    /// The Service as a take-over leaves it, which is what the provider must plan for.
    pub(super) fn as_arrived(self, id: &ServiceId, goal: &Goal) -> Option<Service> {
        let takes_over = matches!(goal, Goal::Adopt(Adoption { take_over: true, .. }));
        let service = self.live(id).filter(|_| takes_over && self.aws.is_some())?;
        Some(self.way_in(service).at(service, Stage::Arrived))
    }

    fn way_in(self, service: &Service) -> Passage {
        if let Some(Handover::Taking { passage, .. }) = self.handover(&service.id)
            && let Some(passage) = passage::resumed(passage, service)
        {
            return passage;
        }
        let mut passage = passage::to_lbctl(service, driver(service, self.config), self.config);
        let key = keys::TARGET_TYPE.to_string();
        // Without nodePorts, only pods can be what its binding registers.
        if service.kind == ServiceType::ClusterIp && !service.annotations.contains_key(&key) {
            passage.finally.put(&key, Some(TargetType::Ip));
        }
        passage
    }

    /// `record` is as the adoption leaves it.
    pub(super) fn take_over(self, id: &ServiceId, record: &Record, site: &Site, plan: &mut Plan) {
        let Some(service) = self.live(id) else {
            let given = self.request.objects.services.get(id);
            if let Some(driver) = given.and_then(|service| driver(service, self.config)) {
                let message = format!("it asks for {driver}, and a file cannot make that let go");
                let remedy = format!("name it in the cluster, with --service {id} and no -f");
                refuse(
                    plan,
                    id,
                    [Finding::blocker(Code::OtherController, &subject(id), message, remedy)],
                );
            }
            return;
        };
        let bindings = self.request.objects.bindings.iter();
        let bound: Vec<_> = bindings.filter(|it| is_held(it, record)).collect();
        let objections = self.objections(service, site, &bound, plan);
        if !objections.is_empty() {
            return refuse(plan, id, objections);
        }

        let mut passage = self.way_in(service);
        let references = [keys::LOAD_BALANCER.to_string(), keys::LOAD_BALANCER_TAGS.to_string()];
        if !references.iter().any(|key| service.annotations.contains_key(key)) {
            passage.finally.put(&references[0], Some(site.arn().name()));
        }
        let (mut bindings, mut rules_claimed) = match self.handover(id) {
            Some(Handover::Taking { bindings, rules_claimed, .. }) => {
                (bindings.clone(), *rules_claimed)
            }
            _ => (BTreeSet::new(), None),
        };
        bindings.extend(bound.iter().map(|it| format!("{}/{}", it.service.namespace, it.name)));
        let redescribes =
            |step: &Step| matches!(step.action, Some(Action::Aws(Write::Redescribe { .. })));
        if !bindings.is_empty() && plan.steps.iter().any(redescribes) {
            rules_claimed = Some(self.request.now);
        }
        let taking = Handover::Taking {
            passage: passage.clone(),
            bindings: bindings.clone(),
            rules_claimed,
        };
        let mut first = Draft::new(id.into());
        first
            .step(Verb::Record, &subject(id), "sets out")
            .result(Edit::Handover(Some(taking.into())))
            .add();
        plan.prepend(first);

        let mut draft = Draft::new(id.into());
        self.move_in(service, &passage, &bindings, site, &mut draft);
        self.untrack(id, record, site, &mut draft);
        draft
            .end_with(Verb::Record, &subject(id), "has arrived")
            .result(Edit::Handover(None))
            .add();
        let why = "LBC may still take the node rules for its own, and would revoke them";
        if let Some(waiting) = rules_claimed.and_then(|at| self.waiting(id, at + RULES_CACHED, why))
        {
            draft.find(waiting);
            draft.withhold(|_| Some(("it is too early".to_owned(), Withholding::WithDependents)));
        }
        plan.append(draft);
    }

    fn move_in(
        self,
        service: &Service,
        passage: &Passage,
        bindings: &BTreeSet<String>,
        site: &Site,
        draft: &mut Draft,
    ) {
        let of = subject(&service.id);
        let travel = |to| KubeWrite::Move {
            service: service.id.clone(),
            passage: passage.clone().into(),
            to,
            address: Some(site.balancer.it.dns_name.clone()),
        };
        let [away, arrived] = [Stage::Away, Stage::Arrived].map(|stage| passage.at(service, stage));
        if let Some(finalizer) = &passage.finalizer {
            let hops = away.class != service.class;
            let reason = if hops { manifest::HOPS } else { "its controller lets go" };
            let step = draft.end_with(Verb::Adopt, &of, reason).disruptive(hops);
            step.changes(manifest::differences(service, &away)).act(travel(Stage::Away)).add();
            let (finalizer, seconds) = (finalizer.clone(), self.config.timeouts.handover);
            let reason = format!("until {finalizer} has stayed off for {seconds} s");
            let keep_off = KubeWrite::KeepOff { service: service.id.clone(), finalizer, seconds };
            draft.end_with(Verb::Wait, &of, &reason).act(keep_off).add();
        }
        for (namespace, name) in bindings.iter().filter_map(|binding| binding.split_once('/')) {
            let binding = Resource::new(Kind::TargetGroupBinding, format!("{namespace}/{name}"));
            let unbind = KubeWrite::Unbind { namespace: namespace.into(), name: name.into() };
            let reason = "it is removed, and its targets stay";
            draft.end_with(Verb::Adopt, &binding, reason).act(unbind).add();
        }
        let from = if passage.finalizer.is_some() { &away } else { service };
        let step = draft.end_with(Verb::Adopt, &of, "it is lbctl's");
        step.changes(manifest::differences(from, &arrived)).act(travel(Stage::Arrived)).add();

        draft.section.advice.extend(manifest::advice(passage, service));
        if passage.finalizer.is_none() && !bindings.is_empty() {
            draft.section.advice.push(Advice {
                title: "Remove these TargetGroupBindings from the manifests too, or LBC takes the targets back".to_owned(),
                language: "text".to_owned(),
                text: bindings.iter().map(|binding| format!("{binding}\n")).collect(),
            });
        }
    }

    /// With LBC's tags on, a later Service of this name would reuse or delete the resources.
    fn untrack(self, id: &ServiceId, record: &Record, site: &Site, draft: &mut Draft) {
        let owned = super::owned_ids(record);
        for (part, tags) in site.parts().filter(|(_, tags)| self.is_tracked_for(id, tags)) {
            let resource = self.name(site, &part, tags);
            if record.no_tags || !self.config.capabilities.tags {
                let message =
                    format!("it keeps LBC's tags, so a later {id} of LBC's could delete it");
                let remedy = format!("remove {LBC_STACK} once the take-over is done");
                draft.find(Finding::warning(Code::TagFault, &resource, message, remedy));
                continue;
            }
            // That is all that tells a frontend group, in which lbctl opens new ports.
            let is_door = matches!(part, Taggable::Group(_)) && !owned.contains(part.id());
            let keys = [LBC_CLUSTER, LBC_STACK, LBC_RESOURCE];
            untag(&resource, part, tags, if is_door { &keys[..2] } else { &keys }, draft);
        }
    }
}

pub(super) fn untag(of: &Resource, from: Taggable, tags: &Tags, keys: &[&str], draft: &mut Draft) {
    let gone = || tags.iter().filter(|(key, _)| keys.contains(&key.as_str()));
    let changes = gone().map(|(key, value)| Change::removing(Field::new(Facet::Tag, key), value));
    let keys = gone().map(|(key, _)| key.clone()).collect();
    let step = draft.end_with(Verb::FixTags, of, "so that LBC does not take it for its own");
    step.changes(changes).act(Write::RemoveTags { from, keys }).add();
}

fn is_held(binding: &Binding, record: &Record) -> bool {
    let groups = record.resources.iter().filter(|(key, _)| key.kind == Kind::TargetGroup);
    groups.filter_map(|(_, entry)| entry.id.as_deref()).any(|id| binding.names(&id.into()))
}
