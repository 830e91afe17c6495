"""The commands against the lab's Exoscale API, with Services from files."""

import copy
import json

import pytest
from exoscale.api.exceptions import ExoscaleAPIAuthException, ExoscaleAPIClientException

from exoscale_api import KEY, SECRET, Fault
from exoscale_site import Site, existing_balancer, exoscale_service, official_client

NAME = "nginx-ingress-controller"
CREATE, ADD = "create-load-balancer", "add-service-to-load-balancer"


def ingress():
    return exoscale_service({"name": NAME}, ports=[80, 443])


def balancers(api):
    return copy.deepcopy(list(api.zone.balancers.values()))


def routes(balancer):
    return sorted((s["port"], s["target-port"], s["instance-pool"]["id"]) for s in balancer["services"])


def ingress_routes(site):
    return [(80, 30080, site.pool), (443, 30443, site.pool)]


def test_exoscales_own_client_works_against_the_server(exoscale, prod):
    client, made = official_client(exoscale), existing_balancer(exoscale, "edge", prod.pool, [80])
    assert client.list_load_balancers() == {"load-balancers": [made]}
    assert routes(made) == [(80, 30080, prod.pool)]
    client.wait(client.delete_load_balancer(id=made["id"])["id"])
    assert client.list_load_balancers() == {"load-balancers": []}


def test_the_server_objects_to_a_wrong_secret_and_to_what_the_description_forbids(exoscale):
    with pytest.raises(ExoscaleAPIAuthException):
        official_client(exoscale, "another").list_load_balancers()
    with pytest.raises(ExoscaleAPIClientException):
        official_client(exoscale).create_load_balancer(name="")
    exoscale.zone.instances.append({"colour": "red"})
    official_client(exoscale).list_instances()
    signature, request, reply = exoscale.violations
    assert "signature" in signature and "$.name" in request and "colour" in reply
    exoscale.violations.clear()


def test_two_clusters_apply_one_manifest_with_a_fixed_name(exoscale, prod, tmp_path):
    staging = Site(exoscale, "staging", tmp_path / "staging")
    for site in prod, staging:
        site.deploy(ingress())
    prod.converge()
    assert "warning[name-taken]" in staging.converge().stdout
    prod("plan", "--detailed-exitcode")
    first, second = balancers(exoscale)
    assert first["name"] == NAME and second["name"].startswith(f"{NAME}-")
    assert (routes(first), routes(second)) == (ingress_routes(prod), ingress_routes(staging))

    prod("apply", "--destroy", "--yes")
    assert balancers(exoscale) == [second]
    staging("plan", "--detailed-exitcode")


def test_the_cloud_controllers_balancer_in_another_cluster_is_left_alone(exoscale, prod):
    theirs = existing_balancer(exoscale, NAME, exoscale.zone.add_cluster("other")[0], [80, 443])
    prod.deploy(ingress())
    assert "forwards only to nodepool-other" in prod.converge().stdout
    assert routes(balancers(exoscale)[1]) == ingress_routes(prod)
    prod("apply", "--destroy", "--yes")
    assert balancers(exoscale) == [theirs]


@pytest.mark.parametrize("how", ["name", "id", "external"])
def test_a_shared_balancer_keeps_its_address_and_other_ports(exoscale, prod, how):
    edge = existing_balancer(exoscale, "edge", exoscale.zone.add_cluster("other")[0], [22, 5432])
    prod.deploy(exoscale_service({"name": "edge", "external": "true"} if how == "external" else {}))
    exoscale.calls.clear()
    prod("plan")
    if how != "external":
        prod("adopt", "--nlb", edge[how], "--yes")
    assert exoscale.writes() == []

    assert f"shop/web is at {edge['ip']}" in prod.converge().stdout
    [now] = balancers(exoscale)
    assert (80, 30080, prod.pool) in routes(now)
    assert {**now, "services": now["services"][:2]} == edge
    prod("apply", "--destroy", "--yes")
    assert balancers(exoscale) == [edge]


def test_every_kind_of_edit_reaches_the_api(exoscale, prod):
    pool = {"sks-cluster-name": "prod", "service-sks-nodepool-name": "WORKERS"}
    http = {"service-healthcheck-mode": "http", "service-healthcheck-uri": "/ready"}
    prod.deploy(exoscale_service({"name": "a", "description": "one", "service-description": "two", **pool, **http}))
    prod.converge()
    prod.deploy(exoscale_service({"name": "b", "service-strategy": "maglev-hash"}))
    prod.converge()
    prod("release", "--yes")
    [balancer] = balancers(exoscale)
    [listener] = balancer["services"]
    assert balancer["name"] == "b" and not {"description", "labels"} & balancer.keys()
    assert listener["strategy"] == "maglev-hash" and "description" not in listener
    assert listener["healthcheck"] == {"mode": "tcp", "port": 30080, "interval": 10, "timeout": 5, "retries": 1}


@pytest.mark.parametrize("operation", [CREATE, ADD])
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"state": "failure", "reason": "incorrect"}, "ended in failure (incorrect): injected fault"),
        ({"state": "failure", "reason": "partial", "lands": True}, "ended in failure (partial)"),
        ({"state": "timeout"}, "ended in timeout"),
        ({"state": "timeout", "lands": True}, "ended in timeout"),
        ({"state": "pending", "lands": True}, "is still pending after 1 s"),
        ({"status": 500, "lands": True}, "(HTTP 500)"),
        ({"status": 403}, "check the key's IAM role"),
        ({"status": 429, "times": 6}, "(HTTP 429), after 6 tries"),
    ],
    ids=lambda value: "-".join(map(str, value.values())) if isinstance(value, dict) else "",
)
def test_a_failed_write_is_explained_and_the_next_apply_converges(exoscale, prod, operation, fault, words):
    prod.deploy(exoscale_service(), config="timeouts.provision = 1")
    exoscale.faults.append(Fault(operation, **fault))
    error = prod("apply", "--yes", status=1).stderr
    assert operation in error and words in error

    prod.converge()
    assert [routes(balancer) for balancer in balancers(exoscale)] == [[(80, 30080, prod.pool)]]
    prod("apply", "--destroy", "--yes")
    assert balancers(exoscale) == []


def test_throttling_a_busy_balancer_and_a_failed_read_are_retried(exoscale, prod):
    prod.deploy(ingress())
    exoscale.faults += [
        Fault("list-load-balancers", status=429, times=2),
        Fault("list-instances", status=503),
        Fault(CREATE, status=429, times=2),
        Fault("get-operation", status=429),
        Fault(ADD, state="failure", reason="busy"),
    ]
    prod.converge()
    assert not any(fault.times for fault in exoscale.faults)
    assert [routes(balancer) for balancer in balancers(exoscale)] == [ingress_routes(prod)]


def test_a_destroy_finds_what_a_lost_reply_made_and_finishes_after_a_failed_delete(exoscale, prod):
    prod.deploy(ingress())
    exoscale.faults += [Fault(CREATE, state="timeout", lands=True), Fault("delete-load-balancer", state="timeout")]
    prod("apply", "--yes", status=1)
    prod("apply", "--destroy", "--yes", status=1)
    assert len(balancers(exoscale)) == 1
    prod("apply", "--destroy", "--yes")
    assert balancers(exoscale) == []


@pytest.mark.parametrize("listing", ["list-load-balancers", "list-instances"])
def test_a_denied_listing_changes_nothing(exoscale, prod, listing):
    prod.deploy(ingress())
    exoscale.faults.append(Fault(listing, status=403))
    error = prod("apply", "--yes", status=1).stderr
    assert f"the permission {listing} is missing" in error and "iam-policy" not in error
    assert exoscale.writes() == []
    prod.converge()


def test_a_snapshot_plans_as_the_api_does_without_calling_it(exoscale, prod):
    existing_balancer(exoscale, NAME, exoscale.zone.add_cluster("other")[0], [80])
    prod.deploy(ingress())
    live = prod("plan").stdout
    prod("snapshot", "--out", "zone.toml")
    exoscale.calls.clear()
    assert prod("plan", "--snapshot", "zone.toml").stdout == live
    assert exoscale.calls == []


def test_discover_names_the_clusters_and_services_behind_a_shared_balancer(exoscale, prod):
    edge = existing_balancer(exoscale, "edge", exoscale.zone.add_cluster("other")[0], [22])
    prod.deploy(exoscale_service({"id": edge["id"]}))
    prod.converge()
    [row] = prod("discover", "-o", "json").json["load-balancers"]
    assert (row["id"], row["label"], row["ownership"]) == (edge["id"], edge["ip"], "shared")
    assert [(user["cluster"], user["service"]) for user in row["users"]] == [("other", None), ("prod", "shop/web")]
    assert sorted(row["pools"]) == ["nodepool-other", "nodepool-prod"]


def test_a_cluster_ip_service_costs_no_call(exoscale, prod):
    prod.deploy(exoscale_service(type="ClusterIP", loadBalancerClass=None, ports=[{"port": 80}]))
    prod.converge()
    assert exoscale.calls == []


def test_the_key_can_come_from_a_file(exoscale, prod):
    (prod.runner.dir / "key.json").write_text(json.dumps({"api_key": KEY, "api_secret": SECRET}))
    env = {"EXOSCALE_API_KEY": "", "EXOSCALE_API_SECRET": "", "EXOSCALE_API_CREDENTIALS_FILE": "key.json"}
    prod("snapshot", env=env)
    assert ("list-load-balancers", 200) in exoscale.calls
