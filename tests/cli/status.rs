//! Tests `lbctl status` and `lbctl history` on snapshots. tests/lab/test_traffic_status.py breaks real connections.

use serde_json::{Value, json};

use crate::harness::{EDGE, Sandbox, Service};

/// A Service on `edge` that serves, until a case changes it.
struct Setup {
    account: Value,
    service: Service,
    more_objects: Vec<Value>,
    flags: &'static str,
}

impl Setup {
    fn edge(&mut self) -> &mut Value {
        &mut self.account["load-balancers"]["edge"]
    }

    fn web(&mut self) -> &mut Value {
        &mut self.account["target-groups"]["web"]
    }

    fn set_attribute(&mut self, key: &str) {
        self.web()["attributes"][key] = "true".into();
    }

    fn admit_at_nodes(&mut self, rule: &str) {
        self.account["security-groups"]["sg-nodes"]["ingress"] = json!({ rule: "" });
    }

    fn preserve_client_ip(&mut self) {
        self.set_attribute("preserve_client_ip.enabled");
        self.admit_at_nodes("all 0.0.0.0/0");
    }

    fn admit_at_edge(&mut self, rule: &str) {
        self.account["security-groups"]["sg-edge"] =
            json!({ "name": "edge", "vpc": "vpc-1", "ingress": { rule: "" } });
        self.edge()["security-groups"] = json!(["sg-edge"]);
    }

    fn fail_check(&mut self, protocol: &str, port: &str) {
        self.account["failing"] = json!(["10.0.11.21", "10.0.12.21", "i-0a", "i-0b"]);
        self.web()["health"] = json!({ "protocol": protocol, "port": port, "interval": 10, "timeout": 5, "healthy-threshold": 2, "unhealthy-threshold": 2 });
    }

    fn use_local_nodes(&mut self) {
        self.web()["target-type"] = "instance".into();
        self.web()["targets"] = json!(["i-0a:30080", "i-0b:30080"]);
        self.admit_at_nodes("all 0.0.0.0/0");
        self.service.object["spec"]["externalTrafficPolicy"] = "Local".into();
        self.service.object["spec"]["healthCheckNodePort"] = 31000.into();
    }

    fn use_pods(&mut self, addresses: &[&str]) {
        self.service = self.service.clone().pods(addresses);
        self.web()["targets"] = addresses.iter().map(|address| format!("{address}:8080")).collect();
    }

    fn add_pod(&mut self, spec: &Value) {
        self.service.object["spec"]["selector"] = json!({ "app": "web" });
        self.more_objects.push(json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "web-1", "namespace": "shop", "labels": { "app": "web" } }, "spec": spec }));
    }

    fn add_other_target_group(&mut self) {
        self.account["target-groups"]["other"] = json!({ "protocol": "TCP", "port": 9000, "vpc": "vpc-1", "target-type": "ip", "targets": ["10.0.11.24:9000"] });
    }
}

fn sandbox(change: impl FnOnce(&mut Setup)) -> (Sandbox, &'static str) {
    let sandbox = Sandbox::new(EDGE);
    let account = toml::from_str(&sandbox.read("snapshot.toml")).unwrap();
    let service = Service::new("web").annotated("lbctl.io/load-balancer", "edge");
    let mut setup = Setup { account, service, more_objects: Vec::new(), flags: "" };
    setup.account["version"] = 2.into();
    setup.use_pods(&["10.0.11.21", "10.0.12.21"]);
    setup.admit_at_nodes("tcp 8080 10.0.0.0/16");
    change(&mut setup);
    sandbox.write("snapshot.toml", &toml::to_string(&setup.account).unwrap());
    sandbox.deploy(&[&setup.service]);
    let more: String =
        setup.more_objects.iter().map(|object| format!("---\n{object:#}\n")).collect();
    sandbox.write("app.yaml", &(sandbox.read("app.yaml") + &more));
    (sandbox, setup.flags)
}

/// Checks that the change leads to exactly these findings, and to the exit status that goes with them.
#[track_caller]
fn expect(expected: &[&str], change: impl FnOnce(&mut Setup)) {
    let (sandbox, flags) = sandbox(change);
    let is_down = expected.iter().any(|finding| finding.starts_with("stops"));
    let report =
        sandbox.run(&format!("status -o json {flags}")).exits(if is_down { 3 } else { 0 }).json();
    let name =
        |finding: &Value| ["effect", "cause"].map(|key| finding[key].as_str().unwrap()).join(" ");
    assert_eq!(
        Vec::from_iter(report["services"][0]["findings"].as_array().unwrap().iter().map(name)),
        expected,
        "{report:#}"
    );
}

#[test]
fn what_serves_has_no_finding() {
    expect(&[], |_| ());
    expect(&[], |setup| {
        setup.use_local_nodes();
        setup.service = setup.service.clone().pods(&["10.0.11.21"]);
        setup.account["failing"] = json!(["i-0b"]);
        setup.edge()["zones"].as_object_mut().unwrap().remove("eu-west-1b");
    });
    expect(&[], |setup| {
        setup.admit_at_nodes("tcp 8080 pl-1");
        setup.account["prefix-list-entries"] = json!({ "pl-1": ["10.0.0.0/16"] });
    });
}

#[test]
fn causes_at_the_load_balancer() {
    expect(&["stops no-load-balancer"], |setup| setup.service = Service::new("web"));
    expect(&["stops load-balancer-not-active"], |setup| setup.edge()["state"] = "failed".into());
    expect(&["degrades unreachable"], |setup| {
        setup.account["subnets"]["subnet-public-a"]["public"] = false.into()
    });
    expect(&["stops unreachable"], |setup| {
        setup.edge()["scheme"] = "internal".into();
        setup.flags = "--from 203.0.113.7";
    });
    expect(&["stops ipv6-denied"], |setup| {
        setup.edge()["address-type"] = "dualstack".into();
        setup.edge()["attributes"] = json!({ "ipv6.deny_all_igw_traffic": "true" });
        setup.flags = "--from 2001:db8::/32";
    });
    expect(&["stops no-listener"], |setup| {
        setup.service.object["spec"]["ports"][0]["protocol"] = "UDP".into()
    });
    expect(&["degrades forwarded-elsewhere"], |setup| {
        setup.add_other_target_group();
        setup.edge()["address-type"] = "dualstack".into();
        setup.edge()["listeners"]["80"]["rules"] =
            json!({ "1": { "clients": "ipv6", "forward": { "other": 1 } } });
    });
    expect(&["stops client-not-admitted"], |setup| {
        setup.admit_at_edge("tcp 80 pl-1");
        setup.account["prefix-list-entries"] = json!({ "pl-1": ["198.51.100.0/24"] });
        setup.flags = "--from 203.0.113.7";
    });
    expect(&["suspicion private-link-rules"], |setup| {
        setup.admit_at_edge("tcp 80 198.51.100.0/24");
        setup.account["endpoint-services"] = json!({ "vpce-svc-1": ["edge"] });
    });
}

#[test]
fn causes_among_the_targets() {
    expect(&["warning zonal-shift"], |setup| setup.account["shifted"] = json!(["10.0.11.21:8080"]));
    expect(&["warning zone-out-of-dns"], |setup| {
        setup.add_other_target_group();
        setup.edge()["listeners"]["90"] = json!({ "protocol": "TCP", "forward": { "other": 1 } });
    });
    expect(&["stops targets-out-of-date"], |setup| {
        setup.use_local_nodes();
        setup.account["stopped"] = json!(["i-0a", "i-0b"]);
    });
    expect(&["stops pods-outside-vpc"], |setup| {
        setup.use_pods(&["192.168.0.7"]);
        setup.account["failing"] = json!(["192.168.0.7"]);
    });
    expect(&["stops client-address-outside-vpc"], |setup| {
        setup.use_pods(&["192.168.0.7"]);
        setup.preserve_client_ip();
    });
    expect(&["degrades target-quota"], |setup| {
        setup.add_other_target_group();
        setup.account["target-groups"]["other"]["targets"] =
            (1..500).map(|port| format!("10.0.11.24:{port}")).collect();
        setup.edge()["listeners"]["90"] = json!({ "protocol": "TCP", "forward": { "other": 1 } });
        setup.edge()["attributes"] = json!({ "load_balancing.cross_zone.enabled": "true" });
        setup.web()["targets"] = json!(["10.0.11.21:8080"]);
    });
    expect(&["suspicion other-targets"], |setup| {
        setup.web()["targets"].as_array_mut().unwrap().push("10.0.11.22:8080".into())
    });
}

#[test]
fn a_quic_target_must_have_its_pods_server_id() {
    let (sandbox, _) = sandbox(|setup| {
        setup.use_pods(&["10.0.11.21"]);
        setup.preserve_client_ip();
        setup.service.object["spec"]["ports"][0]["protocol"] = "UDP".into();
        setup.edge()["listeners"]["80"]["protocol"] = "QUIC".into();
        setup.web()["protocol"] = "QUIC".into();
        setup.web()["server-ids"] = json!({ "10.0.11.21:8080": "0x0000000000000001" });
        setup.add_pod(&json!({ "containers": [{ "name": "app", "env": [{ "name": "AWS_LBC_QUIC_SERVER_ID", "value": "AAAAAAAAAP8=" }] }] }));
        setup.more_objects[0]["metadata"]["annotations"] = json!({ "service.beta.kubernetes.io/aws-load-balancer-quic-enabled-containers": "app" });
    });
    let with_pod = sandbox.read("app.yaml").replace(
        "\"nodeName\"",
        "\"targetRef\": {\"kind\": \"Pod\", \"name\": \"web-1\"}, \"nodeName\"",
    );
    sandbox.write("app.yaml", &with_pod);
    sandbox.run("status").exits(3).prints("stops[quic-server-id]");
}

#[test]
fn a_failing_health_check_comes_with_what_may_cause_it() {
    const UNHEALTHY: &str = "stops unhealthy-targets";
    expect(&[UNHEALTHY, "suspicion health-check-host", "suspicion health-check-tls"], |setup| {
        setup.fail_check("HTTPS", "traffic-port")
    });
    expect(&[UNHEALTHY, "suspicion health-check-mismatch"], |setup| {
        setup.fail_check("TCP", "traffic-port");
        setup.add_pod(
            &json!({ "containers": [{ "name": "app", "ports": [{ "containerPort": 3000 }] }] }),
        );
    });
    expect(&["degrades unhealthy-targets", "suspicion udp-health-check"], |setup| {
        setup.fail_check("TCP", "traffic-port");
        setup.preserve_client_ip();
        setup.service.object["spec"]["ports"][0]["protocol"] = "UDP".into();
        setup.edge()["listeners"]["80"]["protocol"] = "UDP".into();
        setup.web()["protocol"] = "UDP".into();
    });
    expect(&["degrades unhealthy-targets", "suspicion kube-proxy-node-name"], |setup| {
        setup.use_local_nodes();
        setup.fail_check("HTTP", "31000");
    });
}

#[test]
fn what_reads_cannot_decide_is_only_suspected() {
    expect(&["suspicion proxy-protocol-mismatch", "suspicion proxy-protocol-bypassed"], |setup| {
        setup.set_attribute("proxy_protocol_v2.enabled");
        setup.service.object["status"] =
            json!({ "loadBalancer": { "ingress": [{ "ip": "198.51.100.1" }] } });
    });
    expect(&["suspicion hairpin", "suspicion connection-collisions"], |setup| {
        setup.preserve_client_ip();
        setup.edge()["scheme"] = "internal".into();
        setup.set_attribute("load_balancing.cross_zone.enabled");
    });
    expect(&["suspicion path-mtu-discovery"], |setup| {
        setup.preserve_client_ip();
        setup.admit_at_nodes("tcp 8080 0.0.0.0/0");
    });
    expect(&["suspicion tls-mismatch"], |setup| {
        setup.service.object["spec"]["ports"][0]["port"] = 443.into();
        setup.edge()["listeners"] =
            json!({ "443": { "protocol": "TCP", "forward": { "web": 1 } } });
    });
    expect(&["suspicion network-policy"], |setup| {
        setup.add_pod(&json!({ "containers": [{ "name": "app" }] }));
        setup.more_objects.push(json!({ "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": { "name": "deny", "namespace": "shop" }, "spec": { "podSelector": {} } }));
    });
}

#[test]
fn the_path_is_shown_hop_by_hop_with_the_fix_and_the_rollout() {
    let (sandbox, _) = sandbox(|setup| {
        setup.account["network-acls"]["acl-1"] = json!({
            "vpc": "vpc-1",
            "subnets": ["subnet-private-a", "subnet-private-b"],
            "inbound": { "90": { "deny": "tcp 8080 10.0.0.0/16" }, "100": { "allow": "all 0.0.0.0/0" } },
            "outbound": { "100": { "allow": "all 0.0.0.0/0" } },
        });
        setup.add_pod(&json!({ "containers": [{ "name": "app", "lifecycle": { "preStop": { "exec": { "command": ["sh", "-c", "sleep 200"] } } } }] }));
    });
    let parts = [
        "Port 80 (down)",
        "10.0.11.21:8080",
        "stops[network-acl]",
        "--ingress --rule-number 89",
        "unsafe readiness gate",
        "ok     preStop sleep",
        "unsafe grace period",
    ];
    sandbox.run("status").exits(3).prints_in_order(&parts);
    sandbox
        .run("status -A")
        .exits(3)
        .prints("shop/web  down    2/2      80     edge           network-acl");
    sandbox
        .run("status -o markdown")
        .exits(3)
        .prints("- **stops** `network-acl` on network ACL `acl-1`");
}

#[test]
fn a_denied_read_is_named_and_causes_no_fault() {
    let (sandbox, _) =
        sandbox(|setup| setup.account["denied"] = json!(["ec2:DescribeNetworkAcls"]));
    sandbox
        .run("status")
        .exits(0)
        .prints("Network ACLs were not checked, because ec2:DescribeNetworkAcls was denied.");
}

#[test]
fn a_plan_warns_of_an_empty_zone_on_a_shared_load_balancer_and_of_the_last_targets() {
    let sandbox = Sandbox::new(EDGE);
    let service = Service::new("api").annotated("lbctl.io/load-balancer", "edge").ports(&[90]);
    sandbox.deploy(&[&service]);
    sandbox.run("adopt --nlb edge --yes").exits(0);
    sandbox.converge().omits("zone-leaves-dns");
    sandbox.deploy(&[&service.clone().pods(&["10.0.11.21"])]);
    sandbox.run("plan").exits(0).prints("warning[zone-leaves-dns]").omits("last-healthy-targets");
    sandbox.deploy(&[&service.pods(&[])]);
    sandbox.run("plan").exits(0).prints("warning[last-healthy-targets]");
}

#[test]
fn the_history_has_who_changed_what_with_both_values() {
    let sandbox = Sandbox::new("");
    let with_delay = |seconds: u32| {
        Service::new("web").annotated(
            "target-group-attributes",
            &format!("deregistration_delay.timeout_seconds={seconds}"),
        )
    };
    sandbox.deploy(&[&with_delay(60)]);
    sandbox.converge();
    sandbox.deploy(&[&with_delay(90)]);
    sandbox.run("USER=deployer apply --yes").exits(0);
    let parts = [
        "create load balancer",
        "lbctl apply by deployer",
        "~ attribute deregistration_delay.timeout_seconds: \"60\" -> \"90\"",
    ];
    sandbox.run("history --service shop/web").exits(0).prints_in_order(&parts).omits("sg-nodes");
    sandbox.run("history").exits(0).prints("+ rule tcp 8080");
}

#[test]
fn the_history_uses_the_verbs_of_plans() {
    let sandbox = Sandbox::new("");
    sandbox.deploy(&[&Service::new("web").annotated("nlb-target-type", "instance")]);
    sandbox.converge();
    sandbox.deploy(&[&Service::new("web")]);
    sandbox.converge().prints("repoint listener 80");
    sandbox.run("history").exits(0).prints("repoint listener 80").omits("replace listener");
    sandbox.run("history -o json").exits(0).prints(r#""verb": "replace""#);
}

#[test]
fn a_service_at_zero_percent_is_not_said_to_get_traffic() {
    let (sandbox, _) = sandbox(|setup| {
        setup.service = setup.service.clone().annotated("lbctl.io/traffic-percent", "0");
        setup.add_other_target_group();
        setup.edge()["listeners"]["80"]["forward"] = json!({ "other": 1 });
    });
    sandbox.run("status").exits(0).prints("no listener sends traffic to the Service's targets");
}
