"""scripts/trial reports what the endpoint does, changes nothing else, and deletes what it created."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from environment import ec2, elb, settings, take_calls, writes

ROOT = Path(__file__).parents[2]
TRIAL = ROOT / "scripts/trial"
ID_KEYS = ("LoadBalancerArn", "TargetGroupArn", "GroupId", "NetworkInterfaceId")


@pytest.fixture(scope="module", autouse=True)
def built_contract_suite():
    """Builds the suite first, so that the time limits of the tests do not include a build."""
    subprocess.run(["cargo", "test", "--locked", "--lib", "--no-run"], cwd=ROOT, check=True)


@pytest.fixture
def start(cluster):
    """Starts a trial in a process group of its own, as a shell does."""
    started = []

    def start(*args, caller="lbctl"):
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            [TRIAL, "--watch=1", "--timeout=20", *args],
            env=os.environ | {"AWS_ACCESS_KEY_ID": caller},
            text=True,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            process_group=0,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with process:
            process.kill()


def finish(process, status, answer=""):
    table, progress = process.communicate(answer, timeout=180)
    assert process.returncode == status, table + progress
    return table, progress


def read_until(process, text):
    assert any(text in line for line in process.stderr), f"the trial never printed {text!r}"


def rows(table, result):
    return [line for line in table.splitlines() if line.startswith(result)]


def account():
    return (
        elb.describe_load_balancers()["LoadBalancers"],
        elb.describe_target_groups()["TargetGroups"],
        ec2.describe_security_groups()["SecurityGroups"],
        ec2.describe_network_interfaces()["NetworkInterfaces"],
    )


def documented_permissions():
    table = re.findall(r"^\| `([a-z0-9]+)` \| (.*) \|$", (ROOT / "docs/trial.md").read_text(), re.MULTILINE)
    return [f"{service}:{action}" for service, cell in table for action in re.findall(r"`([A-Z][^`]*)`", cell)]


def test_a_trial_confirms_the_labs_behaviour_and_leaves_other_resources_alone(cluster, start):
    elb.create_load_balancer(Name="edge", Type="network", Subnets=cluster.public)
    elb.create_target_group(Name="web", Protocol="TCP", Port=80, VpcId=cluster.vpc)
    before = account()
    settings(provision_s=1, release_s=1, drain_s=3, tag_lag_s=4, allow=documented_permissions())
    table, progress = finish(start("--vpc", cluster.vpc), 0, "yes\n")
    confirmed = rows(table, "confirmed")
    assert (len(confirmed), rows(table, "refuted")) == (28, []), table
    assert sum("contract suite" in row for row in confirmed) == 18
    assert progress.index("USD") < progress.index("Type yes")
    assert account() == before

    calls = [call for call in writes(take_calls()) if not call["error"]]

    def created(action, *keys):
        return len({tuple(call["params"][key] for key in keys) for call in calls if call["action"] == action})

    load_balancers = created("CreateLoadBalancer", "Name")
    listeners = created("CreateListener", "LoadBalancerArn", "Port")
    assert f"{load_balancers} internal Network Load Balancers with {listeners} listeners" in progress
    target_groups, security_groups = created("CreateTargetGroup", "Name"), created("CreateSecurityGroup", "GroupName")
    assert f"{target_groups} target groups, {security_groups} security groups" in progress

    others = [row for rows_of_a_kind in before for row in rows_of_a_kind]
    ids = {row[key] for row in others for key in ID_KEYS if key in row}
    assert [call for call in calls if any(id_ in str(call["params"]) for id_ in ids)] == []


def test_a_trial_refutes_each_reading_that_the_lab_reverses(cluster, start):
    delete = "elasticloadbalancing:DeleteTargetGroup"
    condition = {"Null": {"aws:ResourceTag/lbctl-trial": "false"}}
    statement = {"Effect": "Allow", "Action": [delete], "Resource": ["*"], "Condition": condition}
    # The lab ignores session policies. It applies this one to the role, and none to `admin`.
    settings(contrary=True, provision_s=1, new_tags_lag_s=1, drain_s=3, policy={"Statement": [statement]})
    role = "--role=arn:aws:iam::123456789012:role/trial"
    table, _ = finish(start("--vpc", cluster.vpc, role, "--yes", caller="admin"), 0)
    assert ["lbctl handles this" in row for row in rows(table, "refuted")] == [True] * 7, table


def test_the_contract_suite_goes_on_after_a_case_that_is_refuted_or_denied(cluster, start):
    before = account()
    settings(drain_s=3, deny=["*:SetSecurityGroups"])
    trial = start("--vpc", cluster.vpc, "--yes", "--subnet", cluster.private[0])
    read_until(trial, "Testing: Creating a target group again")
    # The case for tags expects only its own tags.
    (web,) = (row for row in elb.describe_target_groups()["TargetGroups"] if row["TargetGroupName"].endswith("-web"))
    elb.add_tags(ResourceArns=[web["TargetGroupArn"]], Tags=[{"Key": "unexpected", "Value": "1"}])
    table, progress = finish(trial, 3)
    (refuted,) = rows(table, "refuted")
    assert "Tags change key by key" in refuted and '"unexpected": "1"' in progress
    undecided = "".join(rows(table, "not probed"))
    assert "SetSecurityGroups is missing" in undecided and "the case needs two Availability Zones" in undecided
    assert any("in use or protected" in row for row in rows(table, "confirmed"))
    assert account() == before


@pytest.mark.parametrize(("number", "send"), [(signal.SIGTERM, os.kill), (signal.SIGINT, os.killpg)])
def test_a_signal_ends_the_contract_suite_and_deletes_its_resources(cluster, start, number, send):
    before = account()
    settings(drain_s=3, release_s=1)
    trial = start("--vpc", cluster.vpc, "--yes")
    read_until(trial, "Testing: Creating a target group again")
    send(trial.pid, number)
    table, _ = finish(trial, 128 + number)
    assert any("in use or protected" in row for row in rows(table, "not probed")), table
    assert account() == before


def test_a_clean_up_deletes_a_protected_load_balancer_of_the_suite_and_none_of_another_trial(cluster, start):
    def create(name):
        reply = elb.create_load_balancer(Name=name, Type="network", Subnets=cluster.public)
        return reply["LoadBalancers"][0]["LoadBalancerArn"]

    create("lbctl-trial-ba9876543210-edge")
    before = account()
    protected = [{"Key": "deletion_protection.enabled", "Value": "true"}]
    elb.modify_load_balancer_attributes(LoadBalancerArn=create("lbctl-trial-0123456789ab-edge"), Attributes=protected)
    finish(start("--clean-up", "lbctl-trial-0123456789ab", "--yes"), 0)
    assert account() == before


def test_without_a_yes_the_trial_writes_nothing(cluster, start):
    finish(start("--vpc", cluster.vpc), 1, "no\n")
    assert writes(take_calls()) == []


def test_ctrl_c_deletes_everything_and_a_second_one_does_not_stop_that(cluster, start):
    before = account()
    settings(health_s=60, release_s=1)
    trial = start("--vpc", cluster.vpc, "--yes")
    for text in ("at weight 0", "deletes its resources"):
        read_until(trial, text)
        os.killpg(trial.pid, signal.SIGINT)
    table, _ = finish(trial, 130)
    assert "The trial stopped before this probe ended" in table
    assert account() == before


def test_a_failed_clean_up_names_what_remains_and_the_command_that_deletes_it(cluster, start):
    before = account()
    settings(deny=["*:CreateListener", "*:DeleteLoadBalancer"])
    _, progress = finish(start("--vpc", cluster.vpc, "--yes"), 1)
    assert re.search(r"The load balancer \S+ remains", progress)
    assert re.search(r"The network interface \S+ remains, so that no host gets the address", progress)
    settings(deny=[])
    finish(start(*progress.split("run: scripts/trial")[-1].split(), "--yes"), 0)
    assert account() == before
