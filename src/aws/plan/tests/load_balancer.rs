use super::fixture::{EDGE, Fixture, adopt_edge, blockers, changes, waits_for};
use crate::{
    engine::{Consent, Goal},
    model::{Code, Kind},
};

#[test]
fn it_is_created_after_its_security_groups_and_before_its_listener() {
    let plan = Fixture::new("").converge();
    assert!(waits_for(&plan, (Kind::LoadBalancer, "create"), (Kind::SecurityGroup, "create")));
    assert!(waits_for(&plan, (Kind::Listener, "create"), (Kind::LoadBalancer, "create")));
}

#[test]
fn an_adoption_records_every_resource_in_one_write_and_then_only_tags() {
    let plan = Fixture::new(EDGE).apply(adopt_edge());
    assert_eq!(
        changes(&plan),
        ["adopt load balancer", "adopt listener", "adopt target group", "fix-tags load balancer"]
    );
    let recorded =
        plan.steps[0].result.iter().filter_map(|edit| edit.key()).map(ToString::to_string);
    assert_eq!(Vec::from_iter(recorded), ["load-balancer", "listener/80", "target-group/web"]);
}

#[test]
fn a_reference_alone_is_no_consent() {
    let mut fixture = Fixture::new(EDGE);
    fixture.annotate("lbctl.io/load-balancer", "edge");
    fixture.options.consent = Consent::Unattended;
    let plan = fixture.plan(Goal::Serve);
    assert_eq!((blockers(&plan), plan.steps), (vec![Code::NoConsent], vec![]));
}

#[test]
fn another_scheme_blocks_and_removes_nothing_although_a_port_was_dropped() {
    let mut fixture = Fixture::serving();
    fixture.annotate("scheme", "internet-facing");
    fixture.ports = vec![81];
    let plan = fixture.plan(Goal::Serve);
    assert_eq!((blockers(&plan), changes(&plan)), (vec![Code::NeedsReplacement], vec![]));
}

#[test]
fn a_destroy_deletes_what_was_created_and_restores_what_was_shared() {
    let created = Fixture::serving();
    created.apply(Goal::Destroy);
    assert_eq!(created.account.inventory(), Fixture::new("").account.inventory());

    let shared = Fixture::on_edge();
    shared.apply(Goal::Destroy);
    assert_eq!(
        shared.account.inventory().load_balancers,
        Fixture::new(EDGE).account.inventory().load_balancers
    );
}

#[test]
fn deletion_protection_blocks_a_destroy_before_any_listener_goes() {
    let mut fixture = Fixture::new("");
    fixture.annotate("attributes", "deletion_protection.enabled=true");
    fixture.converge();
    let plan = fixture.plan(Goal::Destroy);
    assert_eq!((blockers(&plan), changes(&plan)), (vec![Code::DeletionProtection], vec![]));
}
