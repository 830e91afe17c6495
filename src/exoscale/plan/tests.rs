//! Tests the plans for Exoscale against an in-memory zone.

use super::fixture::{Fixture, POOL_A, POOL_B, action_log, adopt, blockers};
use crate::{
    engine::{Consent, Goal, Impact, Successor},
    exoscale::{
        model::{Plan, State},
        testing::{HTTP, objects, service},
    },
    k8s::migration::{Handover, ServiceMigration},
    ledger::{OnDelete, Record},
    model::{Code, Key},
};

const HTTPS: &str = "ports: [{port: 443, nodePort: 30443}]";
const ON_EDGE: &str = "lbctl.io/load-balancer: edge";

fn fixture(edge: &[(u16, &str)], annotations: &[&str], spec: &str) -> Fixture {
    let mut fixture = Fixture::new(edge);
    fixture.deploy(&[service("web", annotations, spec)]);
    fixture
}

#[track_caller]
fn assert_refused(plan: &Plan, code: Code) {
    assert_eq!((blockers(plan), action_log(plan)), (vec![code], vec![]));
}

fn remedy(plan: &Plan) -> &str {
    plan.findings().find_map(|finding| finding.remedy.as_deref()).unwrap()
}

#[tokio::test]
async fn the_owner_of_a_name_is_told_by_its_pools() {
    let plan = async |edge| fixture(edge, &["name: edge"], HTTP).plan(Goal::Serve).await;
    let elsewhere = action_log(&plan(&[(80, POOL_B)]).await);
    assert!(elsewhere[0].starts_with("create load balancer edge-"), "{elsewhere:?}");
    let serving = plan(&[(80, POOL_A)]).await;
    assert_eq!(action_log(&serving), ["adopt load balancer edge", "adopt listener 80/tcp"]);
    assert_refused(&plan(&[(443, POOL_A)]).await, Code::NameTaken);
    assert_refused(&plan(&[]).await, Code::NameTaken);
}

#[tokio::test]
async fn a_suffix_stays_when_the_name_comes_free() {
    let fixture = fixture(&[(80, POOL_B)], &["name: edge"], HTTP);
    fixture.converge().await;
    fixture.change_outside(|all| drop(all.remove(0)));
    assert_eq!(fixture.plan(Goal::Serve).await.steps, []);
}

#[tokio::test]
async fn two_services_cannot_both_have_a_name_or_a_port() {
    let mut fixture = Fixture::new(&[]);
    for (annotation, code) in [("name: new", Code::NameTaken), (ON_EDGE, Code::PortHeld)] {
        let other = "ports: [{port: 80, nodePort: 31080}]";
        fixture.deploy(&[service("a", &[annotation], HTTP), service("b", &[annotation], other)]);
        let plan = fixture.plan(Goal::Serve).await;
        assert_eq!(blockers(&plan), [code]);
        assert_eq!(
            action_log(&plan).iter().filter(|action| action.contains("listener")).count(),
            1
        );
    }
}

#[tokio::test]
async fn an_adopted_listener_is_changed_only_by_force_and_gets_its_value_back() {
    let mut fixture = fixture(&[(80, POOL_A)], &["service-strategy: maglev-hash"], HTTP);
    let before = fixture.load_balancers();
    fixture.apply(adopt("edge", None)).await;
    let plan = fixture.apply(Goal::Serve).await;
    assert!(plan.findings().any(|finding| finding.code == Code::Conflict));
    assert_eq!(fixture.load_balancers(), before);

    fixture.options.force_conflicts = true;
    fixture.converge().await;
    let mut forced = before.clone();
    forced[0].listeners[0].settings.strategy = "maglev-hash".into();
    assert_eq!(fixture.load_balancers(), forced);
    fixture.apply(Goal::Destroy).await;
    assert_eq!(fixture.load_balancers(), before);
}

#[tokio::test]
async fn a_port_that_forwards_elsewhere_blocks_the_whole_adoption() {
    let goal = || adopt("edge", None);
    assert_refused(&fixture(&[(80, POOL_B)], &[], HTTP).plan(goal()).await, Code::PortHeld);
    let other_node_port = fixture(&[(80, POOL_A)], &[], "ports: [{port: 80, nodePort: 31000}]");
    assert_refused(&other_node_port.plan(goal()).await, Code::Conflict);
}

#[tokio::test]
async fn an_owned_adoption_adds_only_labels_and_on_delete_decides_the_destroy() {
    for (on_delete, stays) in [(OnDelete::Retain, true), (OnDelete::Delete, false)] {
        let fixture = fixture(&[(80, POOL_A)], &[], HTTP);
        let before = fixture.load_balancers();
        fixture.apply(adopt("edge", Some(on_delete))).await;
        fixture.converge().await;
        let now = &fixture.load_balancers()[0];
        assert_eq!(now.listeners, before[0].listeners);
        assert_eq!((&*now.labels["team"], &*now.labels["lbctl-cluster"]), ("net", "prod"));
        let labelled = fixture.load_balancers();
        fixture.apply(Goal::Destroy).await;
        assert_eq!(fixture.load_balancers(), if stays { labelled } else { Vec::new() });
    }
}

#[tokio::test]
async fn a_tenant_takes_no_load_balancer_listener_or_pool_without_consent() {
    let pool = format!("service-instancepool-id: {POOL_B}");
    for annotation in [ON_EDGE, &pool] {
        let mut fixture = fixture(&[], &[annotation], HTTP);
        fixture.options.consent = Consent::Unattended;
        assert_refused(&fixture.plan(Goal::Serve).await, Code::NoConsent);
    }
    let mut fixture = fixture(&[(80, POOL_A)], &[ON_EDGE], HTTP);
    fixture.options.consent = Consent::Unattended;
    fixture.config.allow.insert("edge".into(), vec!["shop".into()]);
    assert_refused(&fixture.plan(Goal::Serve).await, Code::NoConsent);
    fixture.deploy(&[service("web", &[ON_EDGE], HTTPS)]);
    assert_eq!(action_log(&fixture.converge().await).last().unwrap(), "create listener 443/tcp");
}

#[tokio::test]
async fn a_label_allows_only_the_namespace_that_it_names() {
    let mut fixture = fixture(&[], &[ON_EDGE], HTTP);
    fixture.options.consent = Consent::Unattended;
    for (value, refusals) in [("prod+git", &[Code::NoConsent][..]), ("dev*prod+shop", &[])] {
        fixture
            .change_outside(|all| drop(all[0].labels.insert("lbctl-allow".into(), value.into())));
        assert_eq!(blockers(&fixture.plan(Goal::Serve).await), refusals);
    }
}

#[tokio::test]
async fn drift_is_repaired_and_a_setting_that_is_no_longer_stated_returns_to_its_default() {
    let mut fixture = fixture(&[], &["service-strategy: maglev-hash", "description: Ours"], HTTP);
    fixture.converge().await;
    fixture.change_outside(|all| {
        all[1].listeners[0].settings.strategy = "source-hash".into();
        all[1].listeners[0].settings.healthcheck.retries = 7;
    });
    let now = |fixture: &Fixture| {
        let mut ours = fixture.load_balancers().remove(1);
        let settings = ours.listeners.remove(0).settings;
        format!("{:?} {} {}", ours.description, settings.strategy, settings.healthcheck.retries)
    };
    fixture.converge().await;
    assert_eq!(now(&fixture), "\"Ours\" maglev-hash 7");
    fixture.deploy(&[service("web", &[], HTTP)]);
    fixture.converge().await;
    assert_eq!(now(&fixture), "\"\" round-robin 7");
}

#[tokio::test]
async fn a_new_port_opens_before_the_old_one_closes_and_a_new_pool_is_marked_disruptive() {
    let mut fixture = fixture(&[], &[], HTTP);
    fixture.converge().await;
    fixture.deploy(&[service("web", &[], HTTPS)]);
    assert_eq!(
        action_log(&fixture.converge().await),
        ["create listener 443/tcp", "delete listener 80/tcp"]
    );

    fixture.objects = objects(&[service("web", &[], HTTPS)], &["node-b"]);
    let plan = fixture.converge().await;
    assert_eq!(action_log(&plan), ["replace listener 443/tcp", "create listener 443/tcp"]);
    assert!(plan.steps.iter().any(|step| step.impact == Impact::Disruptive));
    assert_eq!(&*fixture.load_balancers()[1].listeners[0].instance_pool.id, POOL_B);
}

#[tokio::test]
async fn not_knowing_removes_and_changes_nothing() {
    let mut fixture = fixture(&[], &[], HTTP);
    fixture.converge().await;
    let web = |annotations, spec| [service("web", annotations, spec)];
    let unknowns = [
        objects(&web(&[], HTTP), &[]),
        objects(&web(&[], HTTP), &["node-a", "node-b"]),
        objects(&web(&[], "ports: [{port: 80}]"), &["node-a"]),
        objects(&web(&[], "ports: [{port: 443}]"), &["node-a"]),
        objects(&web(&["service-strategy: random"], HTTPS), &["node-a"]),
    ];
    for unknown in unknowns {
        fixture.objects = unknown;
        assert_eq!(action_log(&fixture.plan(Goal::Serve).await), [""; 0]);
    }
}

#[tokio::test]
async fn nothing_is_created_for_source_ranges_or_for_nodes_in_two_pools() {
    let mut fixture = fixture(&[], &[], &format!("{HTTP}, loadBalancerSourceRanges: [10.0.0.0/8]"));
    assert_refused(&fixture.plan(Goal::Serve).await, Code::SourceRanges);
    fixture.objects = objects(&[service("web", &[], HTTP)], &["node-a", "node-b"]);
    assert_refused(&fixture.plan(Goal::Serve).await, Code::Ambiguous);
}

#[tokio::test]
async fn a_lost_ledger_blocks_until_adopt_recovers_ownership_from_the_labels() {
    let first = fixture(&[], &["name: shop"], HTTP);
    let before = first.load_balancers();
    first.converge().await;
    let mut second = first.neighbour("prod");
    second.objects = first.objects.clone();
    assert_refused(&second.apply(Goal::Serve).await, Code::OtherLedger);
    second.apply(adopt("shop", None)).await;
    second.converge().await;

    let transferred = second.load_balancers();
    first.apply(Goal::Destroy).await;
    assert_eq!(second.load_balancers(), transferred);
    second.apply(Goal::Destroy).await;
    assert_eq!(second.load_balancers(), before);
}

#[tokio::test]
async fn a_load_balancer_outlives_its_owner_until_its_last_user_leaves() {
    let owner = fixture(&[], &["name: shop"], HTTP);
    let before = owner.load_balancers();
    owner.converge().await;
    let mut guest = owner.neighbour("staging");
    guest.objects =
        objects(&[service("web", &["lbctl.io/load-balancer: shop"], HTTPS)], &["node-b"]);
    guest.converge().await;

    assert_eq!(owner.apply(Goal::Destroy).await.load_balancers_deleted(), 0);
    assert_eq!(guest.plan(Goal::Serve).await.steps, []);
    guest.apply(Goal::Destroy).await;
    assert_eq!(guest.load_balancers(), before);
}

#[tokio::test]
async fn an_adopted_load_balancer_that_vanished_is_not_made_again() {
    let fixture = fixture(&[(80, POOL_A)], &[], HTTP);
    fixture.apply(adopt("edge", None)).await;
    fixture.change_outside(Vec::clear);
    assert_refused(&fixture.plan(Goal::Serve).await, Code::Vanished);
}

#[tokio::test]
async fn what_was_deleted_by_hand_just_after_its_create_is_forgotten_at_once() {
    let fixture = fixture(&[], &[], HTTP);
    fixture.converge().await;
    fixture.change_outside(Vec::clear);
    assert_eq!(fixture.apply(Goal::Destroy).await.findings().count(), 0);
    assert_eq!(fixture.plan(Goal::Destroy).await.steps, []);
}

#[tokio::test]
async fn release_takes_off_the_labels_and_nothing_else() {
    let fixture = fixture(&[], &[], HTTP);
    fixture.converge().await;
    let mut expected = fixture.load_balancers();
    expected[1].labels.clear();
    fixture.apply(Goal::Release(None)).await;
    assert_eq!(fixture.load_balancers(), expected);
    assert_eq!(fixture.plan(Goal::Destroy).await.steps, []);
}

#[tokio::test]
async fn in_the_wrong_zone_nothing_is_made_again_or_forgotten() {
    for annotations in [&[][..], &[ON_EDGE]] {
        let mut fixture = fixture(&[], annotations, HTTP);
        fixture.converge().await;
        fixture.switch_zone("de-fra-1");
        for goal in [Goal::Serve, Goal::Destroy, Goal::Release(None), adopt("edge", None)] {
            let plan = fixture.plan(goal).await;
            assert_eq!((blockers(&plan), plan.steps.len()), (vec![Code::Unusable], 0));
            assert!(remedy(&plan).starts_with("pass --region ch-gva-2;"));
        }
    }
}

#[tokio::test]
async fn a_record_without_a_zone_gains_it_with_no_change() {
    let fixture = fixture(&[], &[], HTTP);
    fixture.converge().await;
    let unzoned =
        |record: &mut Record| record.resources.values_mut().for_each(|entry| entry.zone = None);
    let plan = fixture.plan_as_if(Goal::Serve, unzoned).await;
    assert_eq!((blockers(&plan), action_log(&plan)), (vec![], vec![]));
    let mut record = Record::default();
    plan.steps.iter().for_each(|step| step.simulate(&mut record));
    assert_eq!(record.resources[&Key::load_balancer()].zone.as_deref(), Some("ch-gva-2"));
}

#[tokio::test]
async fn under_the_wrong_cluster_name_a_destroy_forgets_nothing() {
    let mut fixture = fixture(&[], &[], HTTP);
    fixture.converge().await;
    fixture.config.cluster = "prd".into();
    let plan = fixture.plan(Goal::Destroy).await;
    assert_eq!((blockers(&plan), plan.steps.len()), (vec![Code::Unusable], 0));
    assert!(remedy(&plan).starts_with("pass --cluster prod;"));
    fixture.config.former_clusters.push("prod".into());
    assert_eq!(fixture.plan(Goal::Destroy).await.load_balancers_deleted(), 1);
}

#[tokio::test]
async fn a_capability_that_is_off_blocks_what_cannot_do_without_it() {
    let mut fixture = fixture(&[], &[], HTTP);
    fixture.config.capabilities.create = false;
    assert_refused(&fixture.plan(Goal::Serve).await, Code::SwitchedOff);
    fixture.config.capabilities.create = true;
    fixture.converge().await;
    (fixture.config.capabilities.delete, fixture.config.capabilities.tags) = (false, false);
    assert_refused(&fixture.plan(Goal::Destroy).await, Code::SwitchedOff);
    assert_eq!(blockers(&fixture.plan(Goal::Release(None)).await), [Code::SwitchedOff]);
}

#[tokio::test]
async fn with_tags_off_an_adoption_warns_and_goes_on_without_labels() {
    let mut fixture = fixture(&[(80, POOL_A)], &[], HTTP);
    fixture.config.capabilities.tags = false;
    let before = fixture.load_balancers();
    let plan = fixture.apply(adopt("edge", Some(OnDelete::Retain))).await;
    let findings: Vec<_> =
        plan.findings().map(|finding| (finding.code, finding.blocks())).collect();
    assert_eq!(findings, [(Code::SwitchedOff, false)]);
    assert_eq!(action_log(&plan), ["adopt load balancer edge", "adopt listener 80/tcp"]);
    assert_eq!(fixture.load_balancers(), before);
}

#[tokio::test]
async fn a_load_balancer_whose_create_lost_its_reply_is_not_left_behind_for_another() {
    let mut fixture = fixture(&[], &[], HTTP);
    fixture.converge().await;
    fixture.deploy(&[service("web", &[ON_EDGE], HTTP)]);
    let unanswered =
        |record: &mut Record| record.resources.values_mut().for_each(|entry| entry.id = None);
    let plan = fixture.plan_as_if(Goal::Serve, unanswered).await;
    assert_refused(&plan, Code::ReferenceChanged);
    assert!(remedy(&plan).contains("`lbctl release`"));
}

#[tokio::test]
async fn a_load_balancer_that_is_being_deleted_blocks_its_adoption() {
    let fixture = fixture(&[(80, POOL_A)], &[], HTTP);
    fixture.change_outside(|all| all[0].state = State::Deleting);
    assert_refused(&fixture.plan(adopt("edge", None)).await, Code::Waiting);
}

#[tokio::test]
async fn a_service_is_neither_released_nor_destroyed_halfway_through_its_take_over() {
    let mut fixture = fixture(&[(80, POOL_A)], &[], HTTP);
    fixture.apply(adopt("edge", Some(OnDelete::Delete))).await;
    let begin_take_over = |record: &mut Record| {
        let (migration, bindings) = (ServiceMigration::default(), [].into());
        record.handover = Some(
            Handover::Taking { migration, bindings, rules_claimed: None, rollback: None }.into(),
        );
    };
    assert_eq!(blockers(&fixture.plan_as_if(Goal::Release(None), begin_take_over).await), []);
    fixture.deploy(&[service("web", &[], HTTP).replace("LoadBalancer", "NodePort")]);
    for goal in [Goal::Release(None), Goal::Destroy] {
        assert_refused(&fixture.plan_as_if(goal, begin_take_over).await, Code::OtherController);
    }
}

#[tokio::test]
async fn an_empty_value_in_a_reference_by_labels_stands_for_any() {
    let fixture = fixture(&[], &["lbctl.io/load-balancer-tags: team="], HTTP);
    assert_eq!(action_log(&fixture.plan(Goal::Serve).await)[0], "adopt load balancer edge");
}

#[tokio::test]
async fn release_to_a_successor_is_refused_with_its_own_way_out() {
    let plan = fixture(&[], &[], HTTP).plan(Goal::Release(Some(Successor::Terraform))).await;
    assert_eq!(remedy(&plan), "run `lbctl release` without it");
}

#[tokio::test]
async fn an_sks_cluster_is_found_by_its_name_or_its_id() {
    const ID: &str = "cccccccc-0000-4000-8000-000000000000";
    for (cluster, expected) in [("prod", vec![]), (ID, vec![]), ("gone", vec![Code::NotFound])] {
        let named = format!("sks-cluster-name: {cluster}");
        let fixture = fixture(&[], &[&named, "service-sks-nodepool-name: workers"], HTTP);
        fixture.add_sks_cluster(ID, "prod", POOL_A);
        fixture.add_sks_cluster("dddddddd-0000-4000-8000-000000000000", "staging", POOL_B);
        assert_eq!(blockers(&fixture.plan(Goal::Serve).await), expected, "{cluster}");
    }
}
