"""The assumptions of docs/verification.md, each with its probe.

A probe returns whether the assumption held, and what it saw. It raises `Undecided` if it cannot tell.
A probe writes only to the trial's own resources.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from botocore.exceptions import ClientError

from .account import DENIED, Row, Undecided, code_of
from .resources import TAG, Resources

Outcome = tuple[bool, str]

INVALID = ("ValidationError", "InvalidConfigurationRequest")
DEREGISTERING = "Target.DeregistrationInProgress"
WRITES_TO_READ_BACK = 10
PROVISION_SECONDS = 600  # This is the default of lbctl's timeouts.provision.


@dataclass
class Assumption:
    text: str
    probe: Callable[[Resources], Outcome] | str  # Text is the reason why the trial has no probe.
    handled: bool = False  # This is true if lbctl works with either answer.


def refused(call: Callable[[], object], *codes: str) -> Outcome:
    """Expects one of these errors. Another error, such as a missing permission, decides nothing."""
    try:
        call()
    except ClientError as error:
        if code_of(error) not in codes:
            raise
        return True, f"AWS refused the call with {code_of(error)}."
    return False, "AWS accepted the call."


def register(made: Resources, target_group: str) -> None:
    made.account.elb.register_targets(TargetGroupArn=target_group, Targets=[made.target])
    made.account.wait_until(
        "the target shows", lambda: made.read_health(target_group).get("Reason") != "Target.NotRegistered"
    )


def state_after_deregistration(made: Resources, target_group: str) -> str | None:
    """Returns the state in which the target drains, or None if it is never seen to drain."""
    made.account.elb.deregister_targets(TargetGroupArn=target_group, Targets=[made.target])
    health: Row = {}

    def drains() -> bool:
        nonlocal health
        health = made.read_health(target_group)
        return health.get("Reason") == DEREGISTERING or health["State"].endswith("draining")

    return health["State"] if made.account.within(made.account.watch, drains) else None


def is_checked(made: Resources, target_group: str) -> bool:
    return made.read_health(target_group)["State"] in ("healthy", "unhealthy")


def require_two_subnets(made: Resources) -> None:
    if len(made.subnets) < 2:
        raise Undecided("The probe needs subnets in two Availability Zones.")
    made.wait_until_active()


def tags_show_at_once(made: Resources) -> Outcome:
    shown = made.tags_shown
    return all(shown), f"The first read had the tags for {sum(shown)} of {len(shown)} new resources."


def private_address_is_hidden(made: Resources) -> Outcome:
    zones = made.read_load_balancer()["AvailabilityZones"]
    shown = any(each.get("PrivateIPv4Address") for zone in zones for each in zone.get("LoadBalancerAddresses", []))
    return not shown, f"The internal load balancer shows {'a' if shown else 'no'} private address."


def weight_zero_is_checked(made: Resources) -> Outcome:
    serving, idle = made.target_groups[:2]
    made.set_weights({serving: 1, idle: 0})
    for target_group in (serving, idle):
        register(made, target_group)
    made.account.wait_until("AWS checks the target at weight 1", lambda: is_checked(made, serving))
    checked = made.account.within(made.account.timeout, lambda: is_checked(made, idle))
    return checked, f"The target at weight 0 is {made.read_health(idle)['State']}."


def deregistered_target_drains(made: Resources) -> Outcome:
    target_group = made.target_groups[0]
    register(made, target_group)
    made.account.wait_until("AWS checks the target", lambda: is_checked(made, target_group))
    before = made.read_health(target_group)["State"]
    if not (state := state_after_deregistration(made, target_group)):
        raise Undecided("The target was never seen to drain.")
    return state == "draining", f"The target went from {before} to {state}."


def unused_target_drains(made: Resources) -> Outcome:
    target_group = made.target_groups[-1]
    register(made, target_group)
    state = state_after_deregistration(made, target_group)
    return bool(state), f"The target showed as {state}." if state else "The target was never seen to drain."


def reads_show_writes(made: Resources) -> Outcome:
    elb, (first, second) = made.account.elb, made.target_groups[:2]
    fresh = 0
    for number in range(1, WRITES_TO_READ_BACK + 1):
        weights = {first: 100, second: number}
        made.set_weights(weights)
        action = elb.describe_listeners(ListenerArns=[made.listener])["Listeners"][0]["DefaultActions"][0]
        read = action.get("ForwardConfig", {}).get("TargetGroups", [])
        fresh += weights == {each["TargetGroupArn"]: each.get("Weight") for each in read}
        elb.add_tags(ResourceArns=[first], Tags=[{"Key": "write", "Value": str(number)}])
        fresh += made.read_tags(first).get("write") == str(number)
    reads = 2 * WRITES_TO_READ_BACK
    return fresh == reads, f"{fresh} of {reads} reads showed the write before them."


def action_holds_five(made: Resources) -> Outcome:
    def is_refused(count: int) -> bool:
        write = partial(made.set_weights, dict.fromkeys(made.target_groups[:count], 1))
        return refused(write, *INVALID, "TooManyUniqueTargetGroupsPerLoadBalancer", "TooManyActions")[0]

    if is_refused(5):
        return False, "AWS refused five target groups."
    if is_refused(6):
        return True, "AWS accepted five target groups and refused six."
    return False, "AWS accepted six target groups."


def source_nat_stays(made: Resources) -> Outcome:
    require_two_subnets(made)
    if not all(subnet.get("Ipv6CidrBlockAssociationSet") for subnet in made.subnets):
        raise Undecided("The probe needs two subnets with IPv6.")

    def is_on() -> bool:
        return made.read_load_balancer().get("EnablePrefixForIpv6SourceNat") == "on"

    made.set_subnets(1, IpAddressType="dualstack", EnablePrefixForIpv6SourceNat="on")
    made.account.wait_until("source NAT is on", lambda: is_on() and made.is_active())
    made.set_subnets(2)
    went_off = made.account.within(made.account.watch, lambda: not is_on())
    return not went_off, f"Source NAT {'went off' if went_off else 'stayed on'} when a subnet was added."


def stays_active(made: Resources) -> Outcome:
    require_two_subnets(made)
    made.set_subnets(2)
    made.account.wait_until("the second subnet shows", lambda: len(made.read_load_balancer()["AvailabilityZones"]) == 2)
    made.wait_until_active()
    made.set_subnets(1)
    left = made.account.within(made.account.watch, lambda: not made.is_active())
    made.wait_until_active()
    return not left, "The state changed." if left else f"The state was active for {made.account.watch:g} s."


def repeated_delete_is_allowed(role: str | None, made: Resources) -> Outcome:
    if not role:
        raise Undecided("The probe needs --role, and the trial creates no IAM role.")
    statement = {
        "Effect": "Allow",
        "Action": ["elasticloadbalancing:DeleteTargetGroup"],
        "Resource": ["*"],
        "Condition": {"StringEquals": {f"aws:ResourceTag/{TAG}": made.name}},
    }
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    keys = made.account.sts.assume_role(RoleArn=role, RoleSessionName=made.name, Policy=policy)["Credentials"]
    elb = made.account.client(
        "elbv2",
        aws_access_key_id=keys["AccessKeyId"],
        aws_secret_access_key=keys["SecretAccessKey"],
        aws_session_token=keys["SessionToken"],
    )
    delete = partial(elb.delete_target_group, TargetGroupArn=made.target_groups[-1])
    delete()
    del made.created[made.target_groups[-1]]
    if made.account.within(made.account.watch, lambda: refused(delete, *DENIED)[0]):
        return False, "AWS denied the repeated delete."
    return True, "AWS accepted the repeated delete."


def security_group_is_released(made: Resources) -> Outcome:
    if made.release_seconds is None:
        raise Undecided("The trial did not delete both a load balancer and its security group.")
    seconds = made.release_seconds
    return seconds <= PROVISION_SECONDS, f"AWS deleted the security group after {seconds:.0f} s."


def before_deletion(role: str | None) -> list[Assumption]:
    """Returns the assumptions in the order of their probes. The first probes need the resources as they were made."""
    return [
        Assumption("A new resource shows with its tags", tags_show_at_once, handled=True),
        Assumption("AWS does not report a private address that it chose", private_address_is_hidden, handled=True),
        Assumption("AWS checks the health of a target group at weight 0", weight_zero_is_checked),
        Assumption("A deregistered target shows as draining", deregistered_target_drains, handled=True),
        Assumption("A target drains in a target group that no listener uses", unused_target_drains, handled=True),
        Assumption("A read of a listener or a tag shows the latest write", reads_show_writes),
        Assumption("A default action holds five target groups", action_holds_five),
        Assumption("Source NAT stays on if a change of subnets omits the flag", source_nat_stays, handled=True),
        Assumption("A load balancer stays active when a subnet is removed", stays_active, handled=True),
        Assumption(
            "A policy with a tag condition allows a repeated delete",
            partial(repeated_delete_is_allowed, role),
            handled=True,
        ),
    ]


NEEDS_TRAFFIC = "This needs clients and servers, and the trial starts none."

AFTER_DELETION = [
    Assumption(
        f"A deleted load balancer frees its security group in {PROVISION_SECONDS} s", security_group_is_released
    ),
    Assumption("Open connections end at weight 0, and go on at weight 1", NEEDS_TRAFFIC),
    Assumption("An NLB does not fail over between weighted target groups", NEEDS_TRAFFIC),
    Assumption("A change of weights or targets acts within timeouts.propagation", NEEDS_TRAFFIC),
    Assumption("The causes that lbctl status reports stop traffic", NEEDS_TRAFFIC),
    Assumption(
        "A cross-zone target group without DNS failover takes no zone out of DNS",
        "This needs healthy targets and DNS queries, and the trial has neither.",
    ),
    Assumption("The policy from lbctl iam-policy allows what lbctl does", "The trial does not use that policy."),
    Assumption("CloudFormation writes change sets as lbctl guard reads them", "The trial creates no stack."),
    Assumption(
        "AWS passes the rest of the contract suite",
        "Those cases need more than the trial creates. docs/trial.md lists them.",
    ),
]
