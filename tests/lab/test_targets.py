"""One bad target, or a full quota, keeps no other target from coming or going."""

import json

import pytest

from controller import until
from environment import (
    actions,
    create,
    dump,
    ec2,
    endpoint_slice,
    kube,
    path_of,
    pod_objects,
    service,
    settings,
    take_calls,
)
from replicas import becomes, events, published, targets

IP = {"nlb-target-type": "ip"}


def apply(lbctl, cluster, web, pods=(), nodes=None, status=0):
    file = lbctl.manifests(web, endpoint_slice(web, pods), *(nodes or cluster.nodes()))
    return lbctl("apply", "-f", file, "--yes", status=status)


def registered():
    return {it["Target"]["Id"] for group in dump()["TargetGroups"] for it in group["Targets"]}


def confirmed_claims(lbctl):
    record = json.loads((lbctl.dir / ".lbctl/records/shop.web.json").read_text())
    return {
        field
        for entry in record["record"]["resources"].values()
        for field, claim in entry.get("claims", {}).items()
        if ":8080" in field and not claim.get("pending")
    }


def forwarding_to_canary():
    legs = [{"serviceName": "canary", "servicePort": 80, "weight": 1}]
    action = {"type": "forward", "forwardConfig": {"baseServiceWeight": 1, "targetGroups": legs}}
    return service(annotations=IP | {"service.beta.kubernetes.io/actions.TCP-80": json.dumps(action)})


def rules_in(security_group):
    (found,) = ec2.describe_security_groups(GroupIds=[security_group])["SecurityGroups"]
    return [rule["FromPort"] for rule in found["IpPermissions"]]


def test_a_stopped_instance_is_named_and_the_others_come_and_go(lbctl, cluster):
    stopped, *running = (instance["InstanceId"] for instance in cluster.instances)
    ec2.stop_instances(InstanceIds=[stopped])
    assert f"{stopped}:30080 could not be registered" in apply(lbctl, cluster, service(), status=1).stderr
    assert registered() == set(running) and dump()["LoadBalancers"][0]["Listeners"]
    apply(lbctl, cluster, service(), nodes=cluster.nodes()[:2], status=1)
    assert registered() == {running[0]}


def test_the_controller_publishes_a_service_whose_stopped_instance_is_refused(deployment, live):
    stopped, *running = (instance["InstanceId"] for instance in live.instances)
    ec2.stop_instances(InstanceIds=[stopped])
    deployment.start()
    web = service()
    create(web)
    becomes(web)
    assert published(web, "load-balancer") and targets(web) == set(running)
    until(lambda: stopped in json.dumps(events(web)), "an Event names the instance")


def test_at_the_quota_old_targets_leave_and_new_ones_take_their_places(lbctl, cluster):
    settings(target_quota=3)
    web, pods = service(annotations=IP), cluster.pod_addresses(8)
    apply(lbctl, cluster, web, pods[:6])
    apply(lbctl, cluster, web, pods[2:], status=None)
    apply(lbctl, cluster, web, pods[2:])
    assert registered() == {address for address, _ in pods[2:]}


def test_targets_that_landed_keep_their_claims_when_a_later_call_fails(lbctl, cluster):
    settings(target_quota=125)
    web, pods = service(annotations=IP), cluster.pod_addresses(260)
    apply(lbctl, cluster, web, pods[:1])
    assert "could not be registered" in apply(lbctl, cluster, web, pods, status=1).stderr
    assert len(confirmed_claims(lbctl)) == len(registered()) == 250


def test_a_full_zone_keeps_no_target_out_of_the_other_zones(lbctl, cluster):
    settings(target_quota=10)
    web, pods = service(annotations=IP), cluster.pod_addresses(3 * 15)
    crowded, others = [pod for pod in pods if pod[1] == 0], [pod for pod in pods[:9] if pod[1] != 0]
    apply(lbctl, cluster, web, crowded[:1])
    assert "could not be registered" in apply(lbctl, cluster, web, crowded + others, status=1).stderr
    assert {address for address, _ in others} < registered()
    assert len(confirmed_claims(lbctl)) == len(registered()) == 10 + len(others)


def test_zones_that_stay_within_the_quota_share_their_calls(lbctl, cluster):
    web, pods = service(annotations=IP, ports=(80, 443)), cluster.pod_addresses(403)
    apply(lbctl, cluster, web, pods[:3])
    take_calls()
    apply(lbctl, cluster, web, pods)
    assert actions(take_calls()).count("RegisterTargets") == 2 * 2


def test_the_quota_with_cross_zone_is_counted_before_writing(lbctl, cluster):
    web = service(annotations=IP | {"attributes": "load_balancing.cross_zone.enabled=true"}, ports=(80, 443))
    file = lbctl.manifests(web, endpoint_slice(web, cluster.pod_addresses(251)), *cluster.nodes())
    assert "502 targets with cross-zone load balancing" in lbctl("plan", "-f", file).stdout


def test_an_address_in_the_vpcs_range_and_in_none_of_its_subnets_comes_and_goes(deployment, live):
    web, pods = service(annotations=IP), [*live.pod_addresses(3), ("10.0.250.1", 0)]
    deployment.start()
    create(endpoint_slice(web, pods), web)
    becomes(web)
    assert "10.0.250.1" in targets(web)
    fewer = endpoint_slice(web, pods[:3])
    kube("PATCH", path_of(fewer), fewer)
    until(lambda: "10.0.250.1" not in targets(web), "it is deregistered", seconds=10)


def test_the_nodes_of_eks_auto_mode_get_their_rule(lbctl, cluster):
    settings(managed_instances=[instance["InstanceId"] for instance in cluster.instances])
    apply(lbctl, cluster, service(annotations=IP), cluster.pod_addresses(2))
    assert rules_in(cluster.node_group) == [8080]


@pytest.mark.parametrize("front_end", ["controller", "apply"])
def test_a_pods_own_security_group_admits_the_load_balancer(deployment, live, lbctl, front_end):
    web, pods, own = service(annotations=IP), [("10.0.50.5", 0)], live.group("pods")
    ec2.create_network_interface(SubnetId=live.private[0], PrivateIpAddress="10.0.50.5", Groups=[own])
    create(*pod_objects(web, pods), endpoint_slice(web, pods), web)
    if front_end == "apply":
        lbctl("apply", "--service", "shop/web", "--yes")
    else:
        deployment.start()
        becomes(web)
    assert rules_in(own) == [8080]


def test_targets_go_a_minute_after_the_last_slice_or_the_backend_service(deployment, live):
    pods = live.pod_addresses(3)
    canary = service("canary", type="ClusterIP", loadBalancerClass=None, ports=[{"name": "p80", "port": 80}])
    web = forwarding_to_canary()
    api = service("api", annotations=IP, ports=(81,))
    create(canary, endpoint_slice(canary, pods[:1]), web, endpoint_slice(web, pods[1:2]))
    create(api, endpoint_slice(api, pods[2:]))
    deployment.start()
    becomes(web), becomes(api)
    for deleted in (canary, endpoint_slice(api, [])):
        kube("DELETE", path_of(deleted))
    becomes(web, "NotFound")
    assert len(registered()) == 3
    until(lambda: registered() == {pods[1][0]}, "their targets go", seconds=90, every=2)


def test_a_command_waits_a_minute_before_it_deregisters_the_targets_of_a_deleted_backend(lbctl, live):
    pods = live.pod_addresses(2)
    canary = service("canary", type="ClusterIP", loadBalancerClass=None, ports=[{"name": "p80", "port": 80}])
    web = forwarding_to_canary()
    create(canary, endpoint_slice(canary, pods[:1]), web, endpoint_slice(web, pods[1:]))
    lbctl("apply", "--service", "shop/web", "--yes")
    kube("DELETE", path_of(canary))
    assert "Waiting up to 60 s" in lbctl("apply", "--service", "shop/web", "--yes", status=3).stderr
    assert registered() == {pods[1][0]}


def test_old_targets_go_on_serving_while_aws_refuses_all_the_new_ones(lbctl, cluster):
    lbctl.config("timeouts.health = 1")
    apply(lbctl, cluster, service(), nodes=cluster.nodes()[:1])
    ec2.stop_instances(InstanceIds=[cluster.instances[1]["InstanceId"]])
    apply(lbctl, cluster, service(), nodes=cluster.nodes()[1:2], status=1)
    assert registered() == {cluster.instances[0]["InstanceId"]}
