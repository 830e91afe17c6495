//! `release --to lbc`: has LBC find the load balancer, and leave it as it is.
//!
//! LBC finds resources by tags that it caches, so the tags go on well before the Service moves.
//! lbctl's own release comes last, since the record is what a run that was cut short goes by.

use super::{hazards::LbcCheck, infer_annotations, migration, parts, take};
use crate::{
    aws::{
        AwsProvider,
        iac::declarable,
        model::{Draft, LoadBalancerDetails, Plan, Spec, Taggable, Write},
        spec::keys,
    },
    cloud::Result,
    engine::{Goal, PlanInputs, Request, Verb, manifest},
    k8s::{
        migration::{Annotations, Handover, KubeWrite, Phase, ServiceMigration},
        objects::Service,
    },
    ledger::{Edit, Record},
    model::{
        Change, Code, Field, FieldKind, Finding, Resource, ServiceId, Tags, tags,
        tags::{LBC_CLUSTER, LBC_RESOURCE, LBC_STACK},
    },
};

/// How long LBC goes by what it last read of a resource's tags, in seconds, and a minute more.
const TAGS_CACHED: i64 = 21 * 60;

pub(super) async fn give_to_lbc(
    provider: &AwsProvider,
    inputs: PlanInputs<'_>,
    id: &ServiceId,
    record: &Record,
    details: &LoadBalancerDetails,
    plan: &mut Plan,
) -> Result<()> {
    let Some(service) = inputs.request.objects.live_service(id).filter(|service| !service.deleting)
    else {
        let message = "only a Service in a cluster can be given to LBC";
        let remedy = format!("name it there, with --service {id} and no -f");
        parts::refuse(
            plan,
            id,
            [Finding::blocker(Code::UnsafeHandOver, &Resource::service(id), message, remedy)],
        );
        return Ok(());
    };
    let mut draft = Draft::new(id.into());
    let under_way = match parts::recorded_handover(inputs, id) {
        Some(Handover::Giving { migration }) => migration::resumed(migration, service),
        _ => None,
    };
    let migration = match under_way {
        Some(migration) => migration,
        None => {
            let (migration, findings) =
                check_migration(provider, inputs, service, record, details).await?;
            draft.output.section.findings = findings;
            let Some(migration) = migration.filter(|_| !draft.is_blocked()) else {
                parts::refuse(plan, id, draft.output.section.findings);
                return Ok(());
            };
            let since = tag_for_lbc(inputs, id, details, &mut draft);
            let why = "LBC may not see its tags yet, and would build a second load balancer";
            if let Some(waiting) = parts::wait_for_lbc(inputs.request, id, since + TAGS_CACHED, why)
            {
                parts::refuse(plan, id, [waiting]);
                plan.prepend(draft);
                return Ok(());
            }
            migration
        }
    };
    move_to_lbc(service, migration, details, &mut draft);
    plan.prepend(draft);
    Ok(())
}

/// The passage, if the Service can be read as LBC would, and all that speaks against it.
async fn check_migration(
    provider: &AwsProvider,
    inputs: PlanInputs<'_>,
    service: &Service,
    record: &Record,
    details: &LoadBalancerDetails,
) -> Result<(Option<ServiceMigration>, Vec<Finding>)> {
    let goals = [(service.id.clone(), Goal::Serve)].into();
    let request = Request { goals, ..inputs.request.clone() };
    let serving = provider.plan(PlanInputs { request: &request, ..inputs }).await?;
    let mut stated = Annotations::default();
    for key in service.annotations.keys().filter(|key| key.starts_with(keys::OURS)) {
        stated.put(key, None::<&str>);
    }
    let theirs = migration::to_lbc(service, &stated, inputs.config).at(service, Phase::Final);
    let inferred = match infer_annotations::infer_annotations(
        &theirs,
        details,
        &inputs.request.objects,
        inputs.config,
    ) {
        Ok(inferred) => inferred,
        Err(blockers) => return Ok((None, blockers)),
    };
    stated.extend(&inferred.annotations);
    stated.extend(&for_lbc_alone(service, &inferred.spec, details));
    let findings =
        LbcCheck { inputs, service, record, details, inferred: &inferred }.findings(&serving);
    Ok((Some(migration::to_lbc(service, &stated, inputs.config)), findings))
}

/// Tags the resources as LBC's, and returns since when they all have been.
fn tag_for_lbc(
    inputs: PlanInputs<'_>,
    id: &ServiceId,
    details: &LoadBalancerDetails,
    draft: &mut Draft,
) -> i64 {
    let tracking = |resource: String| -> Tags {
        let pairs = [
            (LBC_CLUSTER, inputs.config.cluster.clone()),
            (LBC_STACK, id.to_string()),
            (LBC_RESOURCE, resource),
        ];
        pairs.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    };
    let target_groups = details.listeners.iter().filter_map(|(port, listener)| {
        let target_group = details.target_group_behind(&listener.resource)?;
        Some((&target_group.resource.arn, &target_group.tags, tracking(format!("{id}:{port}"))))
    });
    let load_balancer =
        (details.arn(), &details.load_balancer.tags, tracking("LoadBalancer".to_owned()));
    let mut missing: Vec<_> = [load_balancer].into_iter().chain(target_groups).collect();
    missing.retain_mut(|(_, has, wanted)| {
        wanted.retain(|key, value| has.get(key) != Some(value));
        !wanted.is_empty()
    });
    let since = match parts::recorded_handover(inputs, id) {
        Some(Handover::Offered { since }) if missing.is_empty() => *since,
        _ => inputs.request.now,
    };
    let offered = Edit::Handover(Some(Handover::Offered { since }.into()));
    draft.step(Verb::Record, &Resource::service(id), "is on offer").result(offered).add();
    for (arn, has, tags) in missing {
        let to = Taggable::Elb(arn.clone());
        let changes = tags.iter().map(|(key, value)| Change {
            observed: has.get(key).cloned(),
            ..Change::adding(Field::new(FieldKind::Tag, key), value)
        });
        let step = draft.final_step(
            Verb::FixTags,
            &parts::resource(inputs, details, &to, has),
            "so that LBC finds it",
        );
        step.changes(changes).call(Write::AddTags { to, tags }).add();
    }
    // LBC deletes a security group that has its tags and that it did not expect.
    for security_group in details
        .security_groups
        .values()
        .filter(|it| parts::has_lbc_tags(inputs.config, id, &it.tags))
    {
        let part = Taggable::SecurityGroup(security_group.id.clone());
        take::untag(
            &parts::resource(inputs, details, &part, &security_group.tags),
            part,
            &security_group.tags,
            &[LBC_STACK],
            draft,
        );
    }
    since
}

/// What lbctl leaves alone by itself, and LBC only if it is told.
fn for_lbc_alone(service: &Service, spec: &Spec, details: &LoadBalancerDetails) -> Annotations {
    let mut all = Annotations::default();
    let mut put = |key: &dyn ToString, value: Option<String>| all.put(&key.to_string(), value);
    // With groups of its own LBC would swap them in before it opens the nodes to them.
    if let Some(security_groups) =
        infer_annotations::listed(&details.load_balancer.resource.security_groups)
    {
        put(&keys::SECURITY_GROUPS, Some(security_groups));
        put(&keys::MANAGE_RULES, Some(spec.security.node_rules.to_string()));
    }
    let is_users = |(key, _): &(&String, &String)| !tags::is_reserved(key);
    let kept = Vec::from_iter(declarable(&details.load_balancer.tags).filter(is_users));
    if kept.iter().any(|(key, value)| spec.tags.get(*key) != Some(value)) {
        let escaped =
            |text: &str| text.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        let pairs = kept.iter().map(|(key, value)| format!("{}={}", escaped(key), escaped(value)));
        put(&keys::TAGS, infer_annotations::listed(pairs));
    }
    if service.annotations.get(&keys::TLS_PORTS.to_string()).is_some_and(|it| it.contains('*')) {
        let secure = spec.ports.iter().filter(|(_, port)| port.tls.is_some());
        put(&keys::TLS_PORTS, infer_annotations::listed(secure.map(|(number, _)| number)));
    }
    all
}

fn move_to_lbc(
    service: &Service,
    migration: ServiceMigration,
    details: &LoadBalancerDetails,
    draft: &mut Draft,
) {
    let (of, arrived) = (Resource::service(&service.id), migration.at(service, Phase::Final));
    draft.output.section.advice.extend(manifest::advice(&migration, service));
    let giving = Handover::Giving { migration: migration.clone() };
    draft
        .final_step(Verb::Record, &of, "sets out")
        .result(Edit::Handover(Some(giving.into())))
        .add();
    let changes_class = arrived.class != service.class;
    let write = KubeWrite::Move {
        service: service.id.clone(),
        migration: migration.into(),
        to: Phase::Final,
        address: Some(details.load_balancer.resource.dns_name.clone()),
    };
    let step = draft.final_step(
        Verb::Release,
        &of,
        if changes_class { manifest::CLASS_CHANGE_REASON } else { "it is LBC's" },
    );
    step.disruptive(changes_class)
        .changes(manifest::differences(service, &arrived))
        .call_kubernetes(write)
        .add();
}
