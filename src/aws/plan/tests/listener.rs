use super::fixture::{EDGE, Fixture, adopt_edge, blockers, changes, waits_for};
use crate::{
    engine::Goal,
    model::{Code, Kind},
};

const CERTIFICATE: &str = "arn:aws:acm:eu-west-1:111122223333:certificate/one";

#[test]
fn it_is_deleted_before_its_target_group_when_its_port_is_dropped() {
    let mut fixture = Fixture::serving();
    fixture.ports = vec![81];
    let plan = fixture.converge();
    assert!(waits_for(&plan, (Kind::TargetGroup, "delete"), (Kind::Listener, "delete")));
}

#[test]
fn a_shared_one_stays_when_its_port_is_dropped() {
    let mut fixture = Fixture::on_edge();
    fixture.ports = vec![81];
    fixture.converge();
    assert!(fixture.account.inventory().load_balancers["edge"].listeners.keys().eq(&[80, 81]));
}

#[test]
fn a_conflict_on_one_port_leaves_that_port_as_it_is_and_serves_the_other() {
    let mut fixture = Fixture::on_edge();
    fixture.annotate("ssl-cert", CERTIFICATE);
    fixture.ports = vec![80, 443];
    let before = fixture.account.inventory();
    assert_eq!(blockers(&fixture.apply(Goal::Serve)), [Code::Conflict]);
    let after = fixture.account.inventory();
    assert_eq!(
        after.load_balancers["edge"].listeners[&80],
        before.load_balancers["edge"].listeners[&80]
    );
    assert_eq!(after.target_groups["web"], before.target_groups["web"]);
    assert!(after.load_balancers["edge"].listeners.contains_key(&443));
}

#[test]
fn a_conflict_on_one_port_blocks_a_whole_adoption() {
    let mut fixture = Fixture::new(EDGE);
    fixture.annotate("ssl-cert", CERTIFICATE);
    fixture.ports = vec![80, 443];
    let plan = fixture.plan(adopt_edge());
    assert_eq!((blockers(&plan), plan.steps), (vec![Code::Conflict], vec![]));
}

#[test]
fn a_forced_adoption_writes_nothing_and_lets_the_next_apply_take_the_field() {
    let mut fixture = Fixture::new(EDGE);
    fixture.annotate("ssl-cert", CERTIFICATE);
    fixture.options.force_conflicts = true;
    assert!(!changes(&fixture.apply(adopt_edge())).contains(&"update listener".to_owned()));
    fixture.options.force_conflicts = false;
    assert!(changes(&fixture.converge()).contains(&"update listener".to_owned()));
}
