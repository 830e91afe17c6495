use super::fixture::{EDGE, Fixture, adopt_edge, blockers, waits_for};
use crate::{
    engine::{Goal, Impact},
    model::{Code, Kind},
};

#[test]
fn the_last_serving_target_stays_until_a_new_one_is_healthy() {
    let mut fixture = Fixture::serving();
    fixture.pods = vec!["10.0.12.21"];
    let plan = fixture.converge();
    assert!(waits_for(
        &plan,
        (Kind::TargetGroup, "deregisters"),
        (Kind::TargetGroup, "until enough new targets are healthy")
    ));
    assert_eq!(fixture.targets(), ["10.0.12.21:8080"]);
}

#[test]
fn only_the_services_own_targets_leave_a_shared_target_group() {
    let fixture = Fixture::on_edge();
    fixture.apply(Goal::Destroy);
    assert_eq!(fixture.targets(), ["10.0.11.99:8080"]);
}

#[test]
fn it_is_disruptive_to_take_the_last_targets_from_a_listener_that_stays() {
    let impacts = |fixture: &Fixture| fixture.impacts_on_targets(Goal::Destroy);
    assert_eq!(impacts(&Fixture::on_edge()), [Impact::Harmless]);

    let mut alone = Fixture::new(&EDGE.replace(r#", "10.0.11.99:8080""#, ""));
    alone.apply(adopt_edge());
    alone.converge();
    assert_eq!(impacts(&alone), [Impact::Disruptive]);

    alone.change_account(|account| {
        let mut other = account.target_groups["web"].clone();
        other.arn = other.arn.replace("/web/", "/other/").into();
        account.target_groups.insert("other".into(), other);
        let listener = account.load_balancers.get_mut("edge").unwrap().listeners.get_mut(&80);
        listener.unwrap().forward = [("web".into(), 0), ("other".into(), 1)].into();
    });
    assert_eq!(impacts(&alone), [Impact::Harmless]);
}

#[test]
fn they_follow_the_endpoints_while_the_service_cannot_be_read() {
    let mut fixture = Fixture::serving();
    fixture.annotate("healthcheck-interval", "soon");
    fixture.pods = vec!["10.0.11.21", "10.0.12.21"];
    assert_eq!(blockers(&fixture.apply(Goal::Serve)), [Code::InvalidService]);
    assert_eq!(fixture.targets(), ["10.0.11.21:8080", "10.0.12.21:8080"]);
}

#[test]
fn none_joins_an_empty_target_group_while_a_blocker_keeps_a_setting_from_taking_effect() {
    let mut fixture = Fixture::serving();
    fixture.pods.clear();
    fixture.converge();
    fixture.annotate("scheme", "internet-facing");
    fixture.pods = vec!["10.0.11.21"];
    assert_eq!(blockers(&fixture.apply(Goal::Serve)), [Code::NeedsReplacement]);
    assert_eq!(fixture.targets(), [""; 0]);
}
