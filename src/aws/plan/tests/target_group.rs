use super::fixture::{EDGE, Fixture, adopt_edge, blockers, changes, waits_for};
use crate::{
    engine::Goal,
    model::{Code, Kind},
};

#[test]
fn a_health_check_changes_in_place() {
    let mut fixture = Fixture::serving();
    fixture.annotate("healthcheck-interval", "20");
    assert_eq!(changes(&fixture.converge()), ["update target group"]);
}

#[test]
fn a_new_one_gets_traffic_only_once_it_is_healthy_and_the_old_one_goes_last() {
    let mut fixture = Fixture::new("");
    fixture.annotate("ssl-cert", "arn:aws:acm:eu-west-1:111122223333:certificate/one");
    fixture.converge();
    fixture.annotate("nlb-target-type", "instance");
    assert_eq!(blockers(&fixture.plan(Goal::Serve)), [Code::TargetsUnknown]);

    fixture.annotate("nlb-target-type", "ip");
    fixture.annotate("backend-protocol", "ssl");
    let plan = fixture.converge();
    assert!(waits_for(&plan, (Kind::Listener, "replace"), (Kind::TargetGroup, "registers")));
    assert!(waits_for(&plan, (Kind::TargetGroup, "delete"), (Kind::Listener, "replace")));
}

#[test]
fn a_shared_one_of_another_target_type_blocks_an_adoption() {
    let mut fixture = Fixture::new(EDGE);
    fixture.annotate("nlb-target-type", "instance");
    assert_eq!(blockers(&fixture.plan(adopt_edge())), [Code::Conflict]);
}

#[test]
fn one_with_foreign_targets_is_orphaned_and_not_deleted() {
    let fixture = Fixture::serving();
    let theirs = Fixture::new(EDGE).account.inventory().target_groups["web"].targets.clone();
    fixture.account.edit(|account| {
        account
            .target_groups
            .values_mut()
            .for_each(|target_group| target_group.targets.clone_from(&theirs))
    });
    fixture.apply(Goal::Destroy);
    let target_group = fixture.account.inventory().target_groups.into_values().next().unwrap();
    assert!(target_group.tags.contains_key("lbctl.io/orphaned"));
    assert_eq!(target_group.targets.len(), 1);
}
