//! Bad input gets a message that says where, exit status 1, and no write.

use std::fs;

use crate::harness::{EDGE, Sandbox, Service};

fn deployed() -> Sandbox {
    let sandbox = Sandbox::new(EDGE);
    sandbox.deploy(&[&Service::new("web")]);
    sandbox
}

#[track_caller]
fn refused(sandbox: &Sandbox, line: &str, complaint: &str) {
    let run = sandbox.run(line).exits(1).says(complaint);
    assert_eq!(run.stdout, "");
    // With --yes the lock comes first, so an empty ledger may be left.
    let state = sandbox.rehearsal().unwrap_or_else(|| sandbox.path(".lbctl"));
    let records = fs::read_dir(state.join("records")).map_or(0, Iterator::count);
    assert!(records == 0 && !state.join("snapshot.toml").exists(), "{run}");
}

#[test]
fn files_that_are_broken_or_missing() {
    for (file, text, complaint) in [
        ("app.yaml", "kind: Service\nmetadata:\n  name: a\n bad: [\n", "app.yaml:4:"),
        ("lbctl.toml", "version = 1\nclsuter = \"prod\"", "lbctl.toml:2: unknown key `clsuter`"),
        ("snapshot.toml", "version = 1\naccount = 7\n", "snapshot.toml:2:"),
    ] {
        let sandbox = deployed();
        sandbox.write(file, text);
        refused(&sandbox, "apply --yes", complaint);
    }
    for flag in ["-f", "--config", "--snapshot", ""] {
        refused(&deployed(), &format!("apply --yes {flag} absent"), "absent: cannot be read");
    }
}

#[test]
fn an_arn_that_cannot_be_adopted() {
    for (place, resource, complaint) in [
        ("eu-west-1:111122223333", "loadbalancer/app/edge/1", "an Application, Gateway or Classic"),
        ("eu-west-1:111122223333", "targetgroup/web/1", "names a target group"),
        ("eu-west-1:111122223333", "loadbalancer/net/edge", "names no load balancer"),
        ("us-east-2:111122223333", "loadbalancer/net/edge/1", "is in region us-east-2"),
        ("eu-west-1:444455556666", "loadbalancer/net/edge/1", "is in account 444455556666"),
    ] {
        let line = format!("adopt --yes --nlb arn:aws:elasticloadbalancing:{place}:{resource}");
        refused(&deployed(), &line, complaint);
    }
}

#[test]
fn input_that_names_no_service_or_the_wrong_one() {
    let sandbox = deployed();
    refused(&sandbox, "plan --service shop/wbe", "did you mean shop/web?");
    refused(&sandbox, "plan -A", "cannot find the cluster");
    sandbox.deploy(&[&Service::new("web"), &Service::new("api")]);
    refused(&sandbox, "adopt --nlb edge -f app.yaml", "the input has 2: shop/api, shop/web");
    sandbox.write("lbctl.toml", "");
    refused(&sandbox, "plan", "no Service was named");
    refused(&sandbox, "apply --yes -f app.yaml", "pass --cluster NAME");
}

#[test]
fn no_region_or_no_credentials() {
    let sandbox = deployed();
    sandbox.write("lbctl.toml", "cluster = \"prod\"");
    refused(&sandbox, "plan -f app.yaml", "no AWS region is set");
    refused(&sandbox, "plan -f app.yaml --region eu-west-1", "credentials");
}

#[test]
fn a_corrupt_ledger() {
    let sandbox = deployed();
    sandbox.converge();
    let before = sandbox.account();
    for record in fs::read_dir(sandbox.rehearsal().unwrap().join("records")).unwrap() {
        fs::write(record.unwrap().path(), "{\n  \"version\": 1,\n").unwrap();
    }
    for line in ["plan", "apply --yes", "apply --destroy --yes", "release --yes"] {
        sandbox.run(line).exits(1).says(".json:3: the ledger is corrupt");
    }
    assert_eq!(sandbox.account(), before);
}

#[test]
fn a_snapshot_replaces_only_another() {
    let sandbox = deployed();
    for file in ["app.yaml", "lbctl.toml"] {
        let before = sandbox.read(file);
        refused(&sandbox, &format!("snapshot --out {file}"), "exists and is not a snapshot");
        assert_eq!(sandbox.read(file), before);
    }
    sandbox.run("snapshot --out copy.toml").exits(0);
    sandbox.run("snapshot --out copy.toml").exits(0);
    refused(&sandbox, "snapshot --out absent/copy.toml", "there is no such directory");
}

#[test]
fn flags_that_are_nearly_right() {
    let sandbox = deployed();
    refused(&sandbox, "apply --dry-run=client", "`lbctl plan` shows");
    refused(&sandbox, "plan --ledger-namespace A_B", "lower-case letters");
    for line in ["plan -A", "apply -A --yes", "release -A --yes"] {
        refused(&sandbox, line, "with -f");
    }
    refused(&sandbox, "sweep --delete --yes", "--cluster-gone");
    sandbox.run("adopt --nlb edge --from-service a/b --dry-run").prints("has no record of a/b");
}

#[test]
fn a_ledger_that_lacks_the_service_says_so() {
    for line in ["plan --destroy", "release --dry-run"] {
        deployed().run(line).exits(0).prints("this ledger has no record of it").omits("Up to date");
    }
}

#[test]
fn guard_does_not_take_the_ledger_of_a_failed_apply_for_the_real_one() {
    let sandbox = deployed();
    sandbox.write("lbctl.toml", "cluster = \"prod\"");
    refused(&sandbox, "apply --yes -f app.yaml", "no AWS region is set");
    sandbox.write(
        "plan.json",
        r#"{"format_version": "1.2", "planned_values": {}, "resource_changes": []}"#,
    );
    refused(&sandbox, "guard plan.json", "cannot find the cluster");
    sandbox.run("guard plan.json --state .lbctl").exits(0).prints("0 Services");
}

#[test]
fn discover_without_a_cluster_name_reads_no_ledger() {
    let sandbox = deployed();
    sandbox.converge();
    fs::write(sandbox.rehearsal().unwrap().join("records/shop.web.json"), "{").unwrap();
    sandbox.write("lbctl.toml", "snapshot = \"snapshot.toml\"");
    sandbox.run("discover").exits(0).prints("edge");
}

#[test]
fn guard_says_how_to_convert_a_binary_plan() {
    let sandbox = Sandbox::new("");
    std::fs::write(sandbox.path("saved.tfplan"), b"PK\x03\x04\x14\x00\x08\x00\xec\xfd").unwrap();
    refused(&sandbox, "guard saved.tfplan", "terraform show -json FILE");
    sandbox.run("guard missing.json").exits(1).says("missing.json").omits("terraform show");
}
