//! `release --to lbc`: has LBC find the load balancer, and leave it as it is.
//!
//! LBC finds resources by tags that it caches, so the tags go on well before the Service moves.
//! lbctl's own release comes last, since the record is what a run that was cut short goes by.

use super::{Desk, fit, hazards::Review, manifest, passage, refuse, subject, take};
use crate::{
    cloud::Result,
    iac::declarable,
    model::{
        Change, Code, Edit, Facet, Field, Finding, Goal, Record, Request, ServiceId, Tags,
        aws::{Intent, Site, Taggable, Write},
        handover::{Annotations, Handover, KubeWrite, Passage, Stage},
        objects::Service,
        tags::{self, LBC_CLUSTER, LBC_RESOURCE, LBC_STACK},
    },
    plan::{Draft, Plan, Verb},
    service::keys,
};

/// How long LBC goes by what it last read of a resource's tags, in seconds, and a minute more.
const TAGS_CACHED: i64 = 21 * 60;

impl Desk<'_> {
    pub(super) async fn give_to_lbc(
        self,
        id: &ServiceId,
        record: &Record,
        site: &Site,
        plan: &mut Plan,
    ) -> Result<()> {
        let Some(service) = self.live(id).filter(|service| !service.deleting) else {
            let message = "only a Service in a cluster can be given to LBC";
            let remedy = format!("name it there, with --service {id} and no -f");
            refuse(
                plan,
                id,
                [Finding::blocker(Code::UnsafeHandOver, &subject(id), message, remedy)],
            );
            return Ok(());
        };
        let mut draft = Draft::new(id.into());
        let under_way = match self.handover(id) {
            Some(Handover::Giving { passage }) => passage::resumed(passage, service),
            _ => None,
        };
        let passage = match under_way {
            Some(passage) => passage,
            None => {
                let (passage, findings) = self.way_out(service, record, site).await?;
                draft.section.findings = findings;
                let Some(passage) = passage.filter(|_| !draft.is_blocked()) else {
                    refuse(plan, id, draft.section.findings);
                    return Ok(());
                };
                let since = self.offer(id, site, &mut draft);
                let why = "LBC may not see its tags yet, and would build a second load balancer";
                if let Some(waiting) = self.waiting(id, since + TAGS_CACHED, why) {
                    refuse(plan, id, [waiting]);
                    plan.prepend(draft);
                    return Ok(());
                }
                passage
            }
        };
        move_out(service, passage, site, &mut draft);
        plan.prepend(draft);
        Ok(())
    }

    /// The passage, if the Service can be read as LBC would, and all that speaks against it.
    async fn way_out(
        self,
        service: &Service,
        record: &Record,
        site: &Site,
    ) -> Result<(Option<Passage>, Vec<Finding>)> {
        let goals = [(service.id.clone(), Goal::Serve)].into();
        let serving =
            self.provider.plan(&Request { goals, ..self.request.clone() }, self.records).await?;
        let mut stated = Annotations::default();
        for key in service.annotations.keys().filter(|key| key.starts_with(keys::OURS)) {
            stated.put(key, None::<&str>);
        }
        let theirs = passage::to_lbc(service, &stated, self.config).at(service, Stage::Arrived);
        let fit = match fit::fit(&theirs, site, &self.request.objects, self.config) {
            Ok(fit) => fit,
            Err(blockers) => return Ok((None, blockers)),
        };
        stated.extend(&fit.annotations);
        stated.extend(&for_lbc_alone(service, &fit.intent, site));
        let findings = Review { desk: self, service, record, site, fit: &fit }.findings(&serving);
        Ok((Some(passage::to_lbc(service, &stated, self.config)), findings))
    }

    /// Tags the resources as LBC's, and returns since when they all have been.
    fn offer(self, id: &ServiceId, site: &Site, draft: &mut Draft) -> i64 {
        let tracking = |resource: String| -> Tags {
            let pairs = [
                (LBC_CLUSTER, self.config.cluster.clone()),
                (LBC_STACK, id.to_string()),
                (LBC_RESOURCE, resource),
            ];
            pairs.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
        };
        let groups = site.listeners.iter().filter_map(|(port, listener)| {
            let group = site.group_behind(&listener.it)?;
            Some((&group.it.arn, &group.tags, tracking(format!("{id}:{port}"))))
        });
        let balancer = (site.arn(), &site.balancer.tags, tracking("LoadBalancer".to_owned()));
        let mut missing: Vec<_> = [balancer].into_iter().chain(groups).collect();
        missing.retain_mut(|(_, has, wanted)| {
            wanted.retain(|key, value| has.get(key) != Some(value));
            !wanted.is_empty()
        });
        let since = match self.handover(id) {
            Some(Handover::Offered { since }) if missing.is_empty() => *since,
            _ => self.request.now,
        };
        let offered = Edit::Handover(Some(Handover::Offered { since }.into()));
        draft.step(Verb::Record, &subject(id), "is on offer").result(offered).add();
        for (arn, has, tags) in missing {
            let to = Taggable::Elb(arn.clone());
            let changes = tags.iter().map(|(key, value)| Change {
                observed: has.get(key).cloned(),
                ..Change::adding(Field::new(Facet::Tag, key), value)
            });
            let step =
                draft.end_with(Verb::FixTags, &self.name(site, &to, has), "so that LBC finds it");
            step.changes(changes).act(Write::AddTags { to, tags }).add();
        }
        // LBC deletes a security group that has its tags and that it did not expect.
        for group in site.security_groups.values().filter(|it| self.is_tracked_for(id, &it.tags)) {
            let part = Taggable::Group(group.id.clone());
            take::untag(
                &self.name(site, &part, &group.tags),
                part,
                &group.tags,
                &[LBC_STACK],
                draft,
            );
        }
        since
    }
}

/// What lbctl leaves alone by itself, and LBC only if it is told.
fn for_lbc_alone(service: &Service, intent: &Intent, site: &Site) -> Annotations {
    let mut all = Annotations::default();
    let mut put = |key: &dyn ToString, value: Option<String>| all.put(&key.to_string(), value);
    // With groups of its own LBC would swap them in before it opens the nodes to them.
    if let Some(groups) = fit::listed(&site.balancer.it.security_groups) {
        put(&keys::SECURITY_GROUPS, Some(groups));
        put(&keys::MANAGE_RULES, Some(intent.security.node_rules.to_string()));
    }
    let is_users = |(key, _): &(&String, &String)| !tags::is_reserved(key);
    let kept = Vec::from_iter(declarable(&site.balancer.tags).filter(is_users));
    if kept.iter().any(|(key, value)| intent.tags.get(*key) != Some(value)) {
        let escaped =
            |text: &str| text.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        let pairs = kept.iter().map(|(key, value)| format!("{}={}", escaped(key), escaped(value)));
        put(&keys::TAGS, fit::listed(pairs));
    }
    if service.annotations.get(&keys::TLS_PORTS.to_string()).is_some_and(|it| it.contains('*')) {
        let secure = intent.ports.iter().filter(|(_, port)| port.tls.is_some());
        put(&keys::TLS_PORTS, fit::listed(secure.map(|(number, _)| number)));
    }
    all
}

fn move_out(service: &Service, passage: Passage, site: &Site, draft: &mut Draft) {
    let (of, arrived) = (subject(&service.id), passage.at(service, Stage::Arrived));
    draft.section.advice.extend(manifest::advice(&passage, service));
    let giving = Handover::Giving { passage: passage.clone() };
    draft.end_with(Verb::Record, &of, "sets out").result(Edit::Handover(Some(giving.into()))).add();
    let hops = arrived.class != service.class;
    let write = KubeWrite::Move {
        service: service.id.clone(),
        passage: passage.into(),
        to: Stage::Arrived,
        address: Some(site.balancer.it.dns_name.clone()),
    };
    let step =
        draft.end_with(Verb::Release, &of, if hops { manifest::HOPS } else { "it is LBC's" });
    step.disruptive(hops).changes(manifest::differences(service, &arrived)).act(write).add();
}
