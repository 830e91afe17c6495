"""Judges a call by an IAM policy: its action, every resource that it touches, and the conditions on tags.

It knows the Allow statements and the operators that `lbctl iam-policy` writes, and fails on any other.
"""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from moto.core import DEFAULT_ACCOUNT_ID as ACCOUNT

from nlb import Elb
from nlb.store import Row

Context = dict[str, str]
Question = tuple[str, str, Context]  # action, resource, condition keys

SUBJECTS = ("LoadBalancerArn", "ListenerArn", "TargetGroupArn", "ResourceArns.member.1")
# ELB makes these EC2 calls with the caller's permissions. Its guide lists them under "API permissions".
DEPENDENT_ACTIONS = {
    "CreateLoadBalancer": [
        "DescribeAccountAttributes",
        "DescribeAddresses",
        "DescribeInternetGateways",
        "DescribeSecurityGroups",
        "DescribeSubnets",
        "DescribeVpcs",
    ],
    "CreateTargetGroup": ["DescribeInternetGateways", "DescribeVpcs"],
    "RegisterTargets": [
        "DescribeInstances",
        "DescribeInternetGateways",
        "DescribeSubnets",
        "DescribeVpcPeeringConnections",
        "DescribeVpcs",
    ],
    "SetIpAddressType": ["DescribeSubnets"],
    "SetSubnets": ["DescribeSubnets"],
}


def permits(policy: Row | None, call: Row, elb: Elb) -> bool:
    return policy is None or all(
        any(allows(statement, *question) for statement in policy["Statement"]) for question in questions(call, elb)
    )


def allows(statement: Row, action: str, resource: str, context: Context) -> bool:
    assert statement["Effect"] == "Allow"
    tests = [(operator, *test) for operator, each in statement.get("Condition", {}).items() for test in each.items()]
    return (
        action in statement["Action"]
        and any(fnmatchcase(resource, pattern) for pattern in statement["Resource"])
        and all(holds(operator, context.get(key), wanted) for operator, key, wanted in tests)
    )


def holds(operator: str, value: str | None, wanted: str | list[str]) -> bool:
    if operator == "Null":
        return (value is None) == (wanted == "true")
    assert operator == "StringEquals"
    return value in ([wanted] if isinstance(wanted, str) else wanted)


def questions(call: Row, elb: Elb) -> Iterator[Question]:
    """All that AWS asks of a policy for one call."""
    action = f"{call['service']}:{call['action']}"
    if not call["write"]:
        yield action, "*", {}
    elif call["service"] == "ec2":
        yield from ec2_questions(action, call, elb)
    else:
        yield from elb_questions(action, call, elb)


def elb_questions(action: str, call: Row, elb: Elb) -> Iterator[Question]:
    p, prefix = call["params"], f"arn:aws:elasticloadbalancing:{call['region']}:{ACCOUNT}:"
    subject = next((p[key] for key in SUBJECTS if key in p), "")
    made = {
        "CreateLoadBalancer": f"{prefix}loadbalancer/net/{p.get('Name')}/*",
        "CreateTargetGroup": f"{prefix}targetgroup/{p.get('Name')}/*",
        "CreateListener": subject.replace(":loadbalancer/", ":listener/") + "/*",
    }.get(call["action"])
    asked = request_tags(p)
    exists = any(subject in resources for resources in elb.live.values())
    yield action, subject or made or "", asked | resource_tags(elb.tags.get(subject, {}) if exists else {})
    for dependent in DEPENDENT_ACTIONS.get(call["action"], []):
        yield f"ec2:{dependent}", "*", {}
    if made and asked:
        yield "elasticloadbalancing:AddTags", made, asked | {"elasticloadbalancing:CreateAction": call["action"]}


def ec2_questions(action: str, call: Row, elb: Elb) -> Iterator[Question]:
    p, prefix = call["params"], f"arn:aws:ec2:{call['region']}:{ACCOUNT}:"
    group, asked = p.get("GroupId") or p.get("ResourceId.1") or "*", request_tags(p)
    yield action, f"{prefix}security-group/{group}", asked | resource_tags(elb._ec2.tags.get(group, {}))
    if call["action"] == "CreateSecurityGroup":
        yield action, f"{prefix}vpc/{p['VpcId']}", {}
        if asked:
            yield "ec2:CreateTags", f"{prefix}security-group/*", asked | {"ec2:CreateAction": call["action"]}


def request_tags(params: dict[str, str]) -> Context:
    stems = [stem[1] for name in params if (stem := re.fullmatch(r"(.*Tag.*\.\d+\.)Key", name))]
    return {f"aws:RequestTag/{params[stem + 'Key']}": params.get(stem + "Value", "") for stem in stems}


def resource_tags(tags: dict[str, str]) -> Context:
    return {f"aws:ResourceTag/{key}": value for key, value in tags.items()}
