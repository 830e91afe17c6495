use super::fixture::{Fixture, changes};
use crate::{
    engine::{Goal, Impact, Verb},
    model::Kind,
};

const NODES: &str = "eks-cluster-sg";
const NOTHING: [&str; 0] = [];
const START: i64 = 10_000;

/// The listener has just been pointed at a second target group.
fn repointed() -> Fixture {
    let mut fixture = Fixture::new("");
    fixture.annotate("ssl-cert", "arn:aws:acm:eu-west-1:111122223333:certificate/one");
    fixture.annotate("target-group-attributes", "deregistration_delay.timeout_seconds=40");
    fixture.converge();
    fixture.annotate("backend-protocol", "ssl");
    assert_eq!(fixture.reconcile_at(START).last().unwrap(), "replace listener");
    fixture
}

fn target_counts(fixture: &Fixture) -> Vec<usize> {
    let target_groups = fixture.account.inventory().target_groups.into_values();
    let mut counts: Vec<_> = target_groups.map(|target_group| target_group.targets.len()).collect();
    counts.sort_unstable();
    counts
}

/// The pods have just moved from port 8080 to 9080.
fn moved_to_another_port() -> Fixture {
    let mut fixture = Fixture::serving();
    fixture.port_offset = 9000;
    fixture.reconcile_at(START);
    fixture
}

fn node_ports(fixture: &Fixture) -> Vec<String> {
    fixture
        .rules(NODES)
        .iter()
        .filter_map(|rule| Some(rule.split(' ').nth(1)?.to_owned()))
        .collect()
}

#[test]
fn a_replaced_target_group_outlasts_the_propagation_and_then_its_deregistration_delay() {
    let mut fixture = repointed();
    assert_eq!(fixture.reconcile_at(START + 180), NOTHING);
    assert_eq!(target_counts(&fixture), [1, 1]);
    assert_eq!(fixture.reconcile_at(START + 200), ["update target group"]);
    assert_eq!(fixture.reconcile_at(START + 240), NOTHING);
    assert_eq!(target_counts(&fixture), [0, 1]);
    assert_eq!(fixture.reconcile_at(START + 241), ["delete target group"]);
    assert_eq!(changes(&fixture.plan(Goal::Serve)), NOTHING);
}

#[test]
fn it_is_disruptive_to_drain_a_target_group_that_another_listener_uses() {
    let mut fixture = repointed();
    assert_eq!(fixture.impacts_on_targets(Goal::Serve), [Impact::Harmless]);

    let (_, forward) = fixture.forward();
    fixture.change_account(|account| {
        let old = account.target_groups.keys().find(|name| !forward.contains_key(*name)).unwrap();
        let listeners = &mut account.load_balancers.values_mut().next().unwrap().listeners;
        let mut other = listeners[&80].clone();
        other.arn = format!("{}0", other.arn).into();
        other.forward = [(old.clone(), 1)].into();
        listeners.insert(81, other);
    });
    assert_eq!(fixture.impacts_on_targets(Goal::Serve), [Impact::Disruptive]);
}

#[test]
fn a_target_group_that_is_used_again_gets_the_whole_wait_the_next_time() {
    let mut fixture = repointed();
    fixture.annotate("backend-protocol", "tcp");
    fixture.reconcile_at(START + 100);
    fixture.annotate("backend-protocol", "ssl");
    assert_eq!(fixture.reconcile_at(START + 200), ["replace listener"]);
    assert_eq!(fixture.reconcile_at(START + 380), NOTHING);
    assert_eq!(target_counts(&fixture), [1, 1]);
}

#[test]
fn a_draining_target_group_gets_no_target_back_while_the_service_is_blocked() {
    let mut fixture = repointed();
    fixture.reconcile_at(START + 200);
    fixture.annotate("healthcheck-interval", "soon");
    fixture.reconcile_at(START + 210);
    assert_eq!(target_counts(&fixture), [0, 1]);
}

#[test]
fn removing_the_service_skips_both_waits() {
    let mut fixture = repointed();
    fixture.now += 60;
    let plan = fixture.apply(Goal::Destroy);
    assert!(plan.steps.iter().all(|step| step.verb != Verb::Wait));
    assert_eq!((target_counts(&fixture), node_ports(&fixture)), (vec![], vec![]));
}

#[test]
fn the_rule_for_an_old_port_outlasts_the_propagation() {
    let mut fixture = moved_to_another_port();
    assert_eq!(fixture.reconcile_at(START + 180), NOTHING);
    assert_eq!(node_ports(&fixture), ["8080", "9080"]);
    assert_eq!(fixture.reconcile_at(START + 181), ["update security group"]);
    assert_eq!(node_ports(&fixture), ["9080"]);
}

#[test]
fn a_rule_that_is_needed_again_gets_the_whole_wait_the_next_time() {
    let mut fixture = moved_to_another_port();
    fixture.port_offset = 8000;
    fixture.reconcile_at(START + 100);
    fixture.port_offset = 9000;
    fixture.reconcile_at(START + 200);
    assert_eq!(fixture.reconcile_at(START + 380), NOTHING);
    assert_eq!(node_ports(&fixture), ["8080", "9080"]);
}

#[test]
fn the_plan_of_another_service_leaves_the_rules_of_one_that_drains_as_they_are() {
    let fixture = moved_to_another_port();
    assert_eq!(changes(&fixture.plan_for("other", Goal::Destroy)), NOTHING);
}

#[test]
fn narrower_source_ranges_do_not_wait() {
    let mut fixture = Fixture::new("");
    fixture.annotate("disable-nlb-sg", "true");
    fixture.annotate("target-group-attributes", "preserve_client_ip.enabled=true");
    fixture.source_ranges = vec!["198.51.100.0/24"];
    fixture.converge();
    fixture.source_ranges = vec!["198.51.100.0/28"];
    let plan = fixture.converge();
    assert!(plan.steps.iter().all(|step| step.resource.kind != Kind::Rule));
    assert!(fixture.rules(NODES).iter().all(|rule| !rule.ends_with("100.0/24")));
}
