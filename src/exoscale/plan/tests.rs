use super::rig::{POOL_A, POOL_B, Rig, adopt, blockers, deeds};
use crate::{
    exoscale::testing::{HTTP, objects, service},
    model::{
        Code, Consent, Goal, Key, OnDelete, Record, Successor,
        exoscale::State,
        handover::{Handover, Passage},
    },
    plan::{Impact, Plan},
};

const HTTPS: &str = "ports: [{port: 443, nodePort: 30443}]";
const ON_EDGE: &str = "lbctl.io/load-balancer: edge";

fn rig(edge: &[(u16, &str)], annotations: &[&str], spec: &str) -> Rig {
    let mut rig = Rig::new(edge);
    rig.deploy(&[service("web", annotations, spec)]);
    rig
}

#[track_caller]
fn assert_refused(plan: &Plan, code: Code) {
    assert_eq!((blockers(plan), deeds(plan)), (vec![code], vec![]));
}

fn remedy(plan: &Plan) -> &str {
    plan.findings().find_map(|finding| finding.remedy.as_deref()).unwrap()
}

#[tokio::test]
async fn the_holder_of_a_name_is_told_by_its_pools() {
    let plan = async |edge| rig(edge, &["name: edge"], HTTP).plan(Goal::Serve).await;
    let elsewhere = deeds(&plan(&[(80, POOL_B)]).await);
    assert!(elsewhere[0].starts_with("create load balancer edge-"), "{elsewhere:?}");
    let serving = plan(&[(80, POOL_A)]).await;
    assert_eq!(deeds(&serving), ["adopt load balancer edge", "adopt listener 80/tcp"]);
    assert_refused(&plan(&[(443, POOL_A)]).await, Code::NameTaken);
    assert_refused(&plan(&[]).await, Code::NameTaken);
}

#[tokio::test]
async fn a_suffix_stays_when_the_name_comes_free() {
    let rig = rig(&[(80, POOL_B)], &["name: edge"], HTTP);
    rig.converge().await;
    rig.meddle(|all| drop(all.remove(0)));
    assert_eq!(rig.plan(Goal::Serve).await.steps, []);
}

#[tokio::test]
async fn two_services_cannot_both_have_a_name_or_a_port() {
    let mut rig = Rig::new(&[]);
    for (annotation, code) in [("name: new", Code::NameTaken), (ON_EDGE, Code::PortHeld)] {
        let other = "ports: [{port: 80, nodePort: 31080}]";
        rig.deploy(&[service("a", &[annotation], HTTP), service("b", &[annotation], other)]);
        let plan = rig.plan(Goal::Serve).await;
        assert_eq!(blockers(&plan), [code]);
        assert_eq!(deeds(&plan).iter().filter(|deed| deed.contains("listener")).count(), 1);
    }
}

#[tokio::test]
async fn an_adopted_listener_is_changed_only_by_force_and_gets_its_value_back() {
    let mut rig = rig(&[(80, POOL_A)], &["service-strategy: maglev-hash"], HTTP);
    let before = rig.balancers();
    rig.apply(adopt("edge", None)).await;
    let plan = rig.apply(Goal::Serve).await;
    assert!(plan.findings().any(|finding| finding.code == Code::Conflict));
    assert_eq!(rig.balancers(), before);

    rig.options.force_conflicts = true;
    rig.converge().await;
    let mut forced = before.clone();
    forced[0].listeners[0].settings.strategy = "maglev-hash".into();
    assert_eq!(rig.balancers(), forced);
    rig.apply(Goal::Destroy).await;
    assert_eq!(rig.balancers(), before);
}

#[tokio::test]
async fn a_port_that_forwards_elsewhere_blocks_the_whole_adoption() {
    let goal = || adopt("edge", None);
    assert_refused(&rig(&[(80, POOL_B)], &[], HTTP).plan(goal()).await, Code::PortHeld);
    let other_node_port = rig(&[(80, POOL_A)], &[], "ports: [{port: 80, nodePort: 31000}]");
    assert_refused(&other_node_port.plan(goal()).await, Code::Conflict);
}

#[tokio::test]
async fn an_owned_adoption_adds_only_labels_and_its_fate_decides_the_destroy() {
    for (fate, stays) in [(OnDelete::Retain, true), (OnDelete::Delete, false)] {
        let rig = rig(&[(80, POOL_A)], &[], HTTP);
        let before = rig.balancers();
        rig.apply(adopt("edge", Some(fate))).await;
        rig.converge().await;
        let now = &rig.balancers()[0];
        assert_eq!(now.listeners, before[0].listeners);
        assert_eq!((&*now.labels["team"], &*now.labels["lbctl-cluster"]), ("net", "prod"));
        let labelled = rig.balancers();
        rig.apply(Goal::Destroy).await;
        assert_eq!(rig.balancers(), if stays { labelled } else { Vec::new() });
    }
}

#[tokio::test]
async fn a_tenant_takes_no_balancer_listener_or_pool_without_consent() {
    let pool = format!("service-instancepool-id: {POOL_B}");
    for annotation in [ON_EDGE, &pool] {
        let mut rig = rig(&[], &[annotation], HTTP);
        rig.options.consent = Consent::Standing;
        assert_refused(&rig.plan(Goal::Serve).await, Code::NoConsent);
    }
    let mut rig = rig(&[(80, POOL_A)], &[ON_EDGE], HTTP);
    rig.options.consent = Consent::Standing;
    rig.config.allow.insert("edge".into(), vec!["shop".into()]);
    assert_refused(&rig.plan(Goal::Serve).await, Code::NoConsent);
    rig.deploy(&[service("web", &[ON_EDGE], HTTPS)]);
    assert_eq!(deeds(&rig.converge().await).last().unwrap(), "create listener 443/tcp");
}

#[tokio::test]
async fn a_label_allows_only_the_namespace_that_it_names() {
    let mut rig = rig(&[], &[ON_EDGE], HTTP);
    rig.options.consent = Consent::Standing;
    for (value, refusals) in [("prod+git", &[Code::NoConsent][..]), ("dev*prod+shop", &[])] {
        rig.meddle(|all| drop(all[0].labels.insert("lbctl-allow".into(), value.into())));
        assert_eq!(blockers(&rig.plan(Goal::Serve).await), refusals);
    }
}

#[tokio::test]
async fn drift_is_mended_and_a_setting_that_is_no_longer_stated_returns_to_its_default() {
    let mut rig = rig(&[], &["service-strategy: maglev-hash", "description: Ours"], HTTP);
    rig.converge().await;
    rig.meddle(|all| {
        all[1].listeners[0].settings.strategy = "source-hash".into();
        all[1].listeners[0].settings.healthcheck.retries = 7;
    });
    let now = |rig: &Rig| {
        let mut ours = rig.balancers().remove(1);
        let settings = ours.listeners.remove(0).settings;
        format!("{:?} {} {}", ours.description, settings.strategy, settings.healthcheck.retries)
    };
    rig.converge().await;
    assert_eq!(now(&rig), "\"Ours\" maglev-hash 7");
    rig.deploy(&[service("web", &[], HTTP)]);
    rig.converge().await;
    assert_eq!(now(&rig), "\"\" round-robin 7");
}

#[tokio::test]
async fn a_new_port_opens_before_the_old_one_closes_and_a_new_pool_is_marked_disruptive() {
    let mut rig = rig(&[], &[], HTTP);
    rig.converge().await;
    rig.deploy(&[service("web", &[], HTTPS)]);
    assert_eq!(deeds(&rig.converge().await), ["create listener 443/tcp", "delete listener 80/tcp"]);

    rig.objects = objects(&[service("web", &[], HTTPS)], &["node-b"]);
    let plan = rig.converge().await;
    assert_eq!(deeds(&plan), ["replace listener 443/tcp", "create listener 443/tcp"]);
    assert!(plan.steps.iter().any(|step| step.impact == Impact::Disruptive));
    assert_eq!(&*rig.balancers()[1].listeners[0].instance_pool.id, POOL_B);
}

#[tokio::test]
async fn not_knowing_removes_and_changes_nothing() {
    let mut rig = rig(&[], &[], HTTP);
    rig.converge().await;
    let web = |annotations, spec| [service("web", annotations, spec)];
    let unknowns = [
        objects(&web(&[], HTTP), &[]),
        objects(&web(&[], HTTP), &["node-a", "node-b"]),
        objects(&web(&[], "ports: [{port: 80}]"), &["node-a"]),
        objects(&web(&[], "ports: [{port: 443}]"), &["node-a"]),
        objects(&web(&["service-strategy: random"], HTTPS), &["node-a"]),
    ];
    for unknown in unknowns {
        rig.objects = unknown;
        assert_eq!(deeds(&rig.plan(Goal::Serve).await), [""; 0]);
    }
}

#[tokio::test]
async fn nothing_is_created_for_source_ranges_or_for_nodes_in_two_pools() {
    let mut rig = rig(&[], &[], &format!("{HTTP}, loadBalancerSourceRanges: [10.0.0.0/8]"));
    assert_refused(&rig.plan(Goal::Serve).await, Code::SourceRanges);
    rig.objects = objects(&[service("web", &[], HTTP)], &["node-a", "node-b"]);
    assert_refused(&rig.plan(Goal::Serve).await, Code::Ambiguous);
}

#[tokio::test]
async fn a_lost_ledger_blocks_until_adopt_recovers_ownership_from_the_labels() {
    let first = rig(&[], &["name: shop"], HTTP);
    let before = first.balancers();
    first.converge().await;
    let mut second = first.neighbour("prod");
    second.objects = first.objects.clone();
    assert_refused(&second.apply(Goal::Serve).await, Code::OtherLedger);
    second.apply(adopt("shop", None)).await;
    second.converge().await;

    let transferred = second.balancers();
    first.apply(Goal::Destroy).await;
    assert_eq!(second.balancers(), transferred);
    second.apply(Goal::Destroy).await;
    assert_eq!(second.balancers(), before);
}

#[tokio::test]
async fn a_balancer_outlives_its_owner_until_its_last_user_leaves() {
    let owner = rig(&[], &["name: shop"], HTTP);
    let before = owner.balancers();
    owner.converge().await;
    let mut guest = owner.neighbour("staging");
    guest.objects =
        objects(&[service("web", &["lbctl.io/load-balancer: shop"], HTTPS)], &["node-b"]);
    guest.converge().await;

    assert_eq!(owner.apply(Goal::Destroy).await.balancers_deleted(), 0);
    assert_eq!(guest.plan(Goal::Serve).await.steps, []);
    guest.apply(Goal::Destroy).await;
    assert_eq!(guest.balancers(), before);
}

#[tokio::test]
async fn an_adopted_balancer_that_vanished_is_not_made_again() {
    let rig = rig(&[(80, POOL_A)], &[], HTTP);
    rig.apply(adopt("edge", None)).await;
    rig.meddle(Vec::clear);
    assert_refused(&rig.plan(Goal::Serve).await, Code::Vanished);
}

#[tokio::test]
async fn what_was_deleted_by_hand_just_after_its_create_is_forgotten_at_once() {
    let rig = rig(&[], &[], HTTP);
    rig.converge().await;
    rig.meddle(Vec::clear);
    assert_eq!(rig.apply(Goal::Destroy).await.findings().count(), 0);
    assert_eq!(rig.plan(Goal::Destroy).await.steps, []);
}

#[tokio::test]
async fn release_takes_off_the_labels_and_nothing_else() {
    let rig = rig(&[], &[], HTTP);
    rig.converge().await;
    let mut expected = rig.balancers();
    expected[1].labels.clear();
    rig.apply(Goal::Release(None)).await;
    assert_eq!(rig.balancers(), expected);
    assert_eq!(rig.plan(Goal::Destroy).await.steps, []);
}

#[tokio::test]
async fn in_the_wrong_zone_nothing_is_made_again_or_forgotten() {
    for annotations in [&[][..], &[ON_EDGE]] {
        let mut rig = rig(&[], annotations, HTTP);
        rig.converge().await;
        rig.stray_into("de-fra-1");
        for goal in [Goal::Serve, Goal::Destroy, Goal::Release(None), adopt("edge", None)] {
            let plan = rig.plan(goal).await;
            assert_eq!((blockers(&plan), plan.steps.len()), (vec![Code::Unusable], 0));
            assert!(remedy(&plan).starts_with("pass --region ch-gva-2;"));
        }
    }
}

#[tokio::test]
async fn a_record_without_a_zone_gains_it_with_no_change() {
    let rig = rig(&[], &[], HTTP);
    rig.converge().await;
    let unzoned = |record: &mut Record| record.resources.values_mut().for_each(|it| it.zone = None);
    let plan = rig.plan_as_if(Goal::Serve, unzoned).await;
    assert_eq!((blockers(&plan), deeds(&plan)), (vec![], vec![]));
    let mut record = Record::default();
    plan.steps.iter().for_each(|step| step.foresee(&mut record));
    assert_eq!(record.resources[&Key::balancer()].zone.as_deref(), Some("ch-gva-2"));
}

#[tokio::test]
async fn under_the_wrong_cluster_name_a_destroy_forgets_nothing() {
    let mut rig = rig(&[], &[], HTTP);
    rig.converge().await;
    rig.config.cluster = "prd".into();
    let plan = rig.plan(Goal::Destroy).await;
    assert_eq!((blockers(&plan), plan.steps.len()), (vec![Code::Unusable], 0));
    assert!(remedy(&plan).starts_with("pass --cluster prod;"));
    rig.config.former_clusters.push("prod".into());
    assert_eq!(rig.plan(Goal::Destroy).await.balancers_deleted(), 1);
}

#[tokio::test]
async fn a_capability_that_is_off_blocks_what_cannot_do_without_it() {
    let mut rig = rig(&[], &[], HTTP);
    rig.config.capabilities.create = false;
    assert_refused(&rig.plan(Goal::Serve).await, Code::SwitchedOff);
    rig.config.capabilities.create = true;
    rig.converge().await;
    (rig.config.capabilities.delete, rig.config.capabilities.tags) = (false, false);
    assert_refused(&rig.plan(Goal::Destroy).await, Code::SwitchedOff);
    assert_eq!(blockers(&rig.plan(Goal::Release(None)).await), [Code::SwitchedOff]);
}

#[tokio::test]
async fn with_tags_off_an_adoption_warns_and_goes_on_without_labels() {
    let mut rig = rig(&[(80, POOL_A)], &[], HTTP);
    rig.config.capabilities.tags = false;
    let before = rig.balancers();
    let plan = rig.apply(adopt("edge", Some(OnDelete::Retain))).await;
    let findings: Vec<_> = plan.findings().map(|it| (it.code, it.blocks())).collect();
    assert_eq!(findings, [(Code::SwitchedOff, false)]);
    assert_eq!(deeds(&plan), ["adopt load balancer edge", "adopt listener 80/tcp"]);
    assert_eq!(rig.balancers(), before);
}

#[tokio::test]
async fn a_balancer_whose_create_lost_its_reply_is_not_left_behind_for_another() {
    let mut rig = rig(&[], &[], HTTP);
    rig.converge().await;
    rig.deploy(&[service("web", &[ON_EDGE], HTTP)]);
    let unanswered =
        |record: &mut Record| record.resources.values_mut().for_each(|it| it.id = None);
    let plan = rig.plan_as_if(Goal::Serve, unanswered).await;
    assert_refused(&plan, Code::ReferenceChanged);
    assert!(remedy(&plan).contains("`lbctl release`"));
}

#[tokio::test]
async fn a_balancer_that_is_being_deleted_blocks_its_adoption() {
    let rig = rig(&[(80, POOL_A)], &[], HTTP);
    rig.meddle(|all| all[0].state = State::Deleting);
    assert_refused(&rig.plan(adopt("edge", None)).await, Code::Waiting);
}

#[tokio::test]
async fn a_service_is_neither_released_nor_destroyed_halfway_through_its_take_over() {
    let mut rig = rig(&[(80, POOL_A)], &[], HTTP);
    rig.apply(adopt("edge", Some(OnDelete::Delete))).await;
    let set_out = |record: &mut Record| {
        let (passage, bindings) = (Passage::default(), [].into());
        record.handover = Some(Handover::Taking { passage, bindings, rules_claimed: None }.into());
    };
    assert_eq!(blockers(&rig.plan_as_if(Goal::Release(None), set_out).await), []);
    rig.deploy(&[service("web", &[], HTTP).replace("LoadBalancer", "NodePort")]);
    for goal in [Goal::Release(None), Goal::Destroy] {
        assert_refused(&rig.plan_as_if(goal, set_out).await, Code::OtherController);
    }
}

#[tokio::test]
async fn an_empty_value_in_a_reference_by_labels_stands_for_any() {
    let rig = rig(&[], &["lbctl.io/load-balancer-tags: team="], HTTP);
    assert_eq!(deeds(&rig.plan(Goal::Serve).await)[0], "adopt load balancer edge");
}

#[tokio::test]
async fn release_to_a_successor_is_refused_with_its_own_way_out() {
    let plan = rig(&[], &[], HTTP).plan(Goal::Release(Some(Successor::Terraform))).await;
    assert_eq!(remedy(&plan), "run `lbctl release` without it");
}
