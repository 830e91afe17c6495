//! The main jobs from start to end, and the guards around them.

use serde_json::json;

use crate::harness::{EDGE, Sandbox, Service};

const CLUSTER_TAG: &str = "kubernetes.io/cluster/prod";

fn deployed(account: &str, service: &Service) -> Sandbox {
    let sandbox = Sandbox::new(account);
    sandbox.deploy(&[service]);
    sandbox
}

#[test]
fn commands_that_only_look_leave_no_file_behind() {
    let sandbox = deployed(EDGE, &Service::new("web"));
    sandbox.run("plan").exits(0).prints("create load balancer");
    sandbox.run("plan --detailed-exitcode").exits(2);
    sandbox.run("adopt --nlb edge --dry-run").exits(0).prints("adopt load balancer edge");
    sandbox.run("graph").exits(0);
    sandbox.run("snapshot").exits(0).prints("[load-balancers.edge]");
    assert!(!sandbox.path(".lbctl").exists());
}

#[test]
fn a_write_needs_a_terminal_or_yes() {
    let sandbox = deployed(EDGE, &Service::new("web"));
    for line in ["apply", "adopt --nlb edge"] {
        sandbox.pipe("", line).exits(1).prints("Plan:").says("pass --yes");
        assert!(!sandbox.path(".lbctl").exists());
    }
    sandbox.converge();
    sandbox.run("apply").exits(0).prints("No changes.");
    sandbox.run("release").exits(1).says("pass --yes");
}

#[test]
fn a_service_gets_a_whole_load_balancer_and_destroy_leaves_nothing() {
    let sandbox = deployed("", &Service::new("web").annotated("nlb-target-type", "instance"));
    let before = sandbox.account();
    sandbox.converge().says("done shop/web: create load balancer").prints("shop/web is at k8s-");
    sandbox.run("apply --destroy --yes").exits(0).prints("[cannot be undone]");
    assert_eq!(sandbox.account(), before);
    sandbox.run("plan --destroy --detailed-exitcode").exits(0);
}

#[test]
fn a_rehearsal_changes_neither_the_snapshot_nor_the_real_ledger() {
    let sandbox = deployed("", &Service::new("web"));
    let recording = sandbox.read("snapshot.toml");
    sandbox.converge().prints("on a copy of the snapshot");
    assert_eq!(sandbox.read("snapshot.toml"), recording);
    assert_eq!(sandbox.path(".lbctl").read_dir().unwrap().count(), 1);

    sandbox.write("snapshot.toml", &(recording + EDGE));
    sandbox.run("plan --detailed-exitcode").exits(2).omits("other-ledger");
}

#[test]
fn adoption_without_tags_writes_nothing_and_that_is_remembered() {
    let sandbox = deployed(EDGE, &Service::new("web").ports(&[80, 81]));
    let before = sandbox.account();
    let adopted = sandbox.run("adopt --nlb edge --no-tags --yes").exits(0);
    adopted.prints("What `lbctl apply` would do next").prints("create listener");
    assert_eq!(sandbox.account(), before);

    sandbox.converge();
    assert_eq!(sandbox.account()["load-balancers"]["edge"]["tags"], json!({ "team": "network" }));
    sandbox.run("apply --destroy --yes").exits(0);
    let mut expected = before;
    // Adoption claimed the target that was one of the Service's pods.
    expected["target-groups"]["web"]["targets"] = json!(["10.0.11.99:8080"]);
    assert_eq!(sandbox.account(), expected);
}

#[test]
fn adoption_tags_the_load_balancer_shared_and_corrects_owned() {
    for was in [None, Some("owned")] {
        let sandbox = deployed(EDGE, &Service::new("web"));
        was.inspect(|was| {
            sandbox.meddle(|account| {
                account["load-balancers"]["edge"]["tags"][CLUSTER_TAG] = json!(was)
            })
        });
        sandbox.run("adopt --nlb edge --yes").exits(0);
        assert_eq!(sandbox.account()["load-balancers"]["edge"]["tags"][CLUSTER_TAG], "shared");
    }
}

#[test]
fn release_leaves_everything_serving() {
    let sandbox = deployed(EDGE, &Service::new("web").ports(&[80, 81]));
    sandbox.run("adopt --nlb edge --yes").exits(0);
    sandbox.converge();
    let serving = || {
        let account = sandbox.account();
        let groups = account["target-groups"].as_object().unwrap().values();
        let targets: Vec<_> = groups.map(|group| &group["targets"]).collect();
        let rules = account["security-groups"]["sg-nodes"]["ingress"].as_object();
        let rules: Vec<_> = rules.into_iter().flat_map(|rules| rules.keys()).collect();
        json!([account["load-balancers"]["edge"]["listeners"]["81"]["forward"], targets, rules])
    };
    let before = serving();
    sandbox.run("release --yes").exits(0).prints("release load balancer edge");
    sandbox.run("apply --destroy --yes").exits(0).prints("No changes.");
    assert_eq!(serving(), before);
}

#[test]
fn a_service_that_is_merely_absent_is_never_destroyed() {
    let sandbox = Sandbox::new("");
    sandbox.deploy(&[&Service::new("web"), &Service::new("api")]);
    sandbox.converge();
    sandbox.deploy(&[&Service::new("web")]);
    sandbox.converge().prints("No changes.");
    sandbox.run("apply --destroy --service shop/api --yes").exits(0).prints("delete load balancer");
    assert_eq!(sandbox.account()["load-balancers"].as_object().unwrap().len(), 1);
}

#[test]
fn deleting_several_load_balancers_needs_max_deletes() {
    let sandbox = Sandbox::new("");
    sandbox.deploy(&[&Service::new("web"), &Service::new("api")]);
    sandbox.converge();
    let before = sandbox.account();
    sandbox.run("plan --destroy").exits(0).says("needs --max-deletes 2");
    sandbox.run("apply --destroy --yes").exits(1).says("pass --max-deletes 2");
    assert_eq!(sandbox.account(), before);
    sandbox.run("apply --destroy --yes --max-deletes 2").exits(0);
    assert!(sandbox.account().get("load-balancers").is_none());
}

#[test]
fn a_blocked_service_exits_with_3_and_holds_up_no_other() {
    let sandbox = Sandbox::new("");
    sandbox.deploy(&[&Service::new("web"), &Service::new("api").annotated("scheme", "sideways")]);
    sandbox
        .run("plan --detailed-exitcode")
        .exits(3)
        .prints("blocker[invalid-service]")
        .prints("app.yaml:");
    sandbox.run("apply --yes").exits(3).prints("The rest is held back by 1 blocker.");
    sandbox.run("plan --service shop/web --detailed-exitcode").exits(0);
}

#[test]
fn standard_output_holds_only_the_format_asked_for() {
    let sandbox = deployed("", &Service::new("web"));
    let json = sandbox.run("plan -o json").exits(0).json();
    assert_eq!(json["scope"]["account"], "111122223333");
    assert!(json["summary"]["pending"]["create"].as_u64().unwrap() >= 3, "{json}");
    for (line, start) in [
        ("plan -o markdown", "### lbctl"),
        ("graph", "service shop/web"),
        ("graph -o dot", "digraph"),
        ("graph -o mermaid", "flowchart"),
    ] {
        let run = sandbox.run(line).exits(0).omits("\x1b");
        assert!(run.stdout.starts_with(start) && run.stdout.contains("target group"), "{run}");
    }
    sandbox.run("CLICOLOR_FORCE=1 plan").prints("\x1b[32m");
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let sandbox = deployed("", &Service::new("web"));
    for (line, cluster) in
        [("plan", "prod"), ("LBCTL_CLUSTER=b plan", "b"), ("LBCTL_CLUSTER=b plan --cluster c", "c")]
    {
        assert_eq!(sandbox.run(&format!("{line} -o json")).json()["scope"]["cluster"], cluster);
    }
}

#[test]
fn graph_and_discover_print_a_legend_with_one_term_on_each_line() {
    let sandbox = Sandbox::copy_of("examples/terraform-nlb");
    for command in ["graph", "discover"] {
        sandbox.run(command).exits(0).says("the whole resource.\nshared: someone else");
    }
}

#[test]
fn adopt_without_terraforms_state_says_that_terraform_would_remove_the_tags() {
    let sandbox = deployed(EDGE, &Service::new("web"));
    sandbox.run("adopt --nlb edge --dry-run").exits(0).says("If Terraform manages");
    sandbox.run("adopt --nlb edge --dry-run --no-tags").exits(0).omits("If Terraform");
    sandbox.run("adopt --nlb edge --dry-run --owned").omits("If Terraform");
    sandbox
        .run("adopt --nlb edge --yes")
        .exits(0)
        .says("With its state in --terraform-state")
        .says("Applying only the adoption: done shop/web: adopt load balancer edge");
    sandbox.converge().omits("Terraform").omits("only the adoption");
}

#[test]
fn discover_lists_a_security_group_as_shared_while_it_has_node_rules() {
    let sandbox = deployed("", &Service::new("web"));
    let ownership = || {
        let listing = sandbox.run("discover -o json").exits(0).json();
        let mut rows = listing["security-groups"].as_array().unwrap().iter();
        rows.find(|row| row.to_string().contains("sg-nodes")).unwrap()["ownership"].clone()
    };
    assert_eq!(ownership(), "foreign");
    sandbox.converge();
    assert_eq!(ownership(), "shared");
    sandbox.run("apply --destroy --yes").exits(0);
    assert_eq!(ownership(), "foreign");
}
