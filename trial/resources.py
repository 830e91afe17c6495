"""Creates and deletes the trial's resources. Every name starts with the trial's random id."""

import time
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from .account import DENIED, Account, Row, Undecided, code_of, say

TAG = "lbctl-trial"
PORT = 80
# One probe needs a target group more than a default action holds. Another deletes the last one.
TARGET_GROUPS = 7
# AWS wants eight free addresses for a new load balancer. The first two load balancers and the
# network interface use three more.
FREE_ADDRESSES = 11
UNPROTECTED = {"Key": "deletion_protection.enabled", "Value": "false"}
KINDS_IN_ORDER_OF_DELETION = ("load balancer", "target group", "network interface", "security group")


def choose_subnets(account: Account, vpc: str, named: list[str]) -> list[Row]:
    """Returns one or two subnets in different Availability Zones. It prefers those with the most free addresses."""
    account.ec2.describe_vpcs(VpcIds=[vpc])
    zones = account.ec2.describe_availability_zones()["AvailabilityZones"]
    ordinary = {zone["ZoneName"] for zone in zones if zone["ZoneType"] == "availability-zone"}
    pages = account.ec2.get_paginator("describe_subnets").paginate(Filters=[{"Name": "vpc-id", "Values": [vpc]}])
    usable = [
        subnet
        for subnet in pages.search("Subnets")
        if subnet["AvailabilityZone"] in ordinary
        and subnet["AvailableIpAddressCount"] >= FREE_ADDRESSES
        and not subnet.get("OutpostArn")
        and (not named or subnet["SubnetId"] in named)
    ]
    by_zone: dict[str, Row] = {}
    for subnet in sorted(usable, key=lambda subnet: -subnet["AvailableIpAddressCount"]):
        by_zone.setdefault(subnet["AvailabilityZone"], subnet)
    if not by_zone or len(by_zone) < len(set(named)):
        raise Undecided(
            f"The trial needs subnets of {vpc} that are in different Availability Zones "
            f"and have {FREE_ADDRESSES} free IPv4 addresses each. Name one or two such subnets with --subnet."
        )
    return list(by_zone.values())[:2]


def forward(weights: dict[str, int]) -> list[Row]:
    groups = [{"TargetGroupArn": arn, "Weight": weight} for arn, weight in weights.items()]
    return [{"Type": "forward", "ForwardConfig": {"TargetGroups": groups}}]


class Resources:
    """An internal load balancer that admits no client, and a target address that no host has."""

    def __init__(self, account: Account, name: str, subnets: list[Row]) -> None:
        self.account, self.name, self.subnets = account, name, subnets
        self.tags = [{"Key": TAG, "Value": name}]
        self.created: dict[str, str] = {}  # The kind of each resource, by its id.
        self.target_groups: list[str] = []
        self.tags_shown: list[bool] = []  # For each new resource, whether its first read had its tags.
        self.release_seconds: float | None = None
        self.security_group = self.load_balancer = self.listener = ""
        self.target: Row = {}

    def create(self) -> None:
        account, ec2, subnet = self.account, self.account.ec2, self.subnets[0]
        self.security_group = ec2.create_security_group(
            GroupName=self.name,
            Description=self.name,
            VpcId=subnet["VpcId"],
            TagSpecifications=[{"ResourceType": "security-group", "Tags": self.tags}],
        )["GroupId"]
        self.created[self.security_group] = "security group"
        account.wait_until("the security group shows", self.read_security_group)

        # The interface reserves the target's address, so that health checks reach none of the VPC's hosts.
        interface = ec2.create_network_interface(
            SubnetId=subnet["SubnetId"],
            Description=self.name,
            Groups=[self.security_group],
            TagSpecifications=[{"ResourceType": "network-interface", "Tags": self.tags}],
        )["NetworkInterface"]
        self.created[interface["NetworkInterfaceId"]] = "network interface"
        self.target = {"Id": interface["PrivateIpAddress"], "Port": PORT}

        self.load_balancer = self.create_load_balancer()
        self._read_first_tags(self.load_balancer)
        for index in range(TARGET_GROUPS):
            self.target_groups.append(self.create_target_group(index))
            self._read_first_tags(self.target_groups[-1])
        say("The trial waits until the load balancer is active.")
        self.wait_until_active()
        self.listener = self.create_listener(self.target_groups[0])

    def create_load_balancer(self) -> str:
        arn = self.account.elb.create_load_balancer(
            Name=self.name,
            Type="network",
            Scheme="internal",
            Subnets=[self.subnets[0]["SubnetId"]],
            SecurityGroups=[self.security_group],
            Tags=self.tags,
        )["LoadBalancers"][0]["LoadBalancerArn"]
        self.created[arn] = "load balancer"
        return arn

    def create_target_group(self, index: int) -> str:
        arn = self.account.elb.create_target_group(
            Name=f"{self.name}-{index}",
            Protocol="TCP",
            Port=PORT,
            VpcId=self.subnets[0]["VpcId"],
            TargetType="ip",
            HealthCheckIntervalSeconds=10,
            HealthCheckTimeoutSeconds=5,
            Tags=self.tags,
        )["TargetGroups"][0]["TargetGroupArn"]
        self.created[arn] = "target group"
        return arn

    def create_listener(self, target_group: str) -> str:
        return self.account.elb.create_listener(
            LoadBalancerArn=self.load_balancer,
            Protocol="TCP",
            Port=PORT,
            DefaultActions=[{"Type": "forward", "TargetGroupArn": target_group}],
        )["Listeners"][0]["ListenerArn"]

    def _read_first_tags(self, arn: str) -> None:
        def read() -> bool:
            self.tags_shown.append(TAG in self.read_tags(arn))
            return True

        self.account.wait_until("a new resource shows", read)

    def read_tags(self, arn: str) -> dict[str, str]:
        described = self.account.elb.describe_tags(ResourceArns=[arn])["TagDescriptions"]
        return {tag["Key"]: tag.get("Value", "") for each in described for tag in each.get("Tags", [])}

    def read_security_group(self) -> Row:
        return self.account.ec2.describe_security_groups(GroupIds=[self.security_group])["SecurityGroups"][0]

    def read_load_balancer(self) -> Row:
        return self.account.elb.describe_load_balancers(LoadBalancerArns=[self.load_balancer])["LoadBalancers"][0]

    def read_health(self, target_group: str) -> Row:
        reply = self.account.elb.describe_target_health(TargetGroupArn=target_group, Targets=[self.target])
        return reply["TargetHealthDescriptions"][0]["TargetHealth"]

    def is_active(self) -> bool:
        return self.read_load_balancer()["State"]["Code"] == "active"

    def wait_until_active(self) -> None:
        self.account.wait_until("the load balancer is active", self.is_active)

    def set_weights(self, weights: dict[str, int]) -> None:
        self.account.elb.modify_listener(ListenerArn=self.listener, DefaultActions=forward(weights))

    def set_subnets(self, count: int, **settings: str) -> None:
        ids = [subnet["SubnetId"] for subnet in self.subnets[:count]]
        self.account.elb.set_subnets(LoadBalancerArn=self.load_balancer, Subnets=ids, **settings)

    def find(self) -> tuple[dict[str, str], dict[str, str]]:
        """Returns the kind of each resource of the trial, by id. It also returns a message for each failed search."""
        ec2, elb = self.account.ec2, self.account.elb

        def named_like(field: str) -> Row:
            return {"Filters": [{"Name": field, "Values": [f"{self.name}*"]}]}

        searches: list[tuple[str, Any, str, Row, str]] = [
            (
                "load balancer",
                elb,
                "describe_load_balancers",
                {},
                "LoadBalancers[].[LoadBalancerName, LoadBalancerArn]",
            ),
            ("target group", elb, "describe_target_groups", {}, "TargetGroups[].[TargetGroupName, TargetGroupArn]"),
            (
                "network interface",
                ec2,
                "describe_network_interfaces",
                named_like("description"),
                "NetworkInterfaces[].[Description, NetworkInterfaceId]",
            ),
            (
                "security group",
                ec2,
                "describe_security_groups",
                named_like("group-name"),
                "SecurityGroups[].[GroupName, GroupId]",
            ),
        ]
        found, failures = {}, {}
        for kind, client, call, query, names_and_ids in searches:
            try:
                # The trial's security group must be deleted first, because one of its rules refers to the
                # contract suite's security group. Sorting by name gives that order.
                for name, id_ in sorted(client.get_paginator(call).paginate(**query).search(names_and_ids)):
                    if name == self.name or name.startswith(f"{self.name}-"):
                        found[id_] = kind
            except (BotoCoreError, ClientError) as error:
                failures[kind] = f"The search for a {kind} failed with {code_of(error)}."
        return found, failures

    def delete(self) -> list[str]:
        """Deletes every resource of the trial, and returns a sentence about each one that may remain."""
        self.account.may_stop = False
        # The search finds the contract suite's resources, and what a create made although its reply was lost.
        found, failures = self.find()
        kinds, problems = found | self.created, list(failures.values())
        load_balancer_may_remain = "load balancer" in failures
        started = time.monotonic()
        for id_ in sorted(kinds, key=lambda id_: KINDS_IN_ORDER_OF_DELETION.index(kinds[id_])):
            kind = kinds[id_]
            if kind == "network interface" and load_balancer_may_remain:
                problems.append(f"The {kind} {id_} remains, so that no host gets the address of a registered target.")
            # Whatever remains can keep the later resources in use, so the trial then tries each only once.
            elif error := self._delete(kind, id_, 0 if problems else self.account.timeout):
                problems.append(f"The {kind} {id_} remains, because its delete failed with {error}.")
                load_balancer_may_remain |= kind == "load balancer"
            elif id_ == self.security_group and self.load_balancer:
                self.release_seconds = time.monotonic() - started
        if problems:
            return problems
        found, failures = self.find()
        late = [
            f"The {kind} {id_} remains, because AWS showed it late." for id_, kind in found.items() if id_ not in kinds
        ]
        return [*failures.values(), *late]

    def _delete_load_balancer(self, **query: str) -> None:
        """Deletes a load balancer, even one whose deletion protection the contract suite has switched on."""
        elb = self.account.elb
        try:
            elb.delete_load_balancer(**query)
        except ClientError as error:
            if code_of(error) != "OperationNotPermitted":
                raise
            elb.modify_load_balancer_attributes(**query, Attributes=[UNPROTECTED])
            elb.delete_load_balancer(**query)

    def _delete(self, kind: str, id_: str, patience: float) -> str | None:
        """Repeats a delete while the resource is in use. Returns the last error's code if it never succeeds."""
        ec2, elb = self.account.ec2, self.account.elb
        call, parameter = {
            "load balancer": (self._delete_load_balancer, "LoadBalancerArn"),
            "target group": (elb.delete_target_group, "TargetGroupArn"),
            "network interface": (ec2.delete_network_interface, "NetworkInterfaceId"),
            "security group": (ec2.delete_security_group, "GroupId"),
        }[kind]
        started = time.monotonic()
        while True:
            try:
                call(**{parameter: id_})
                return None
            except (BotoCoreError, ClientError) as error:
                code, waited = code_of(error), time.monotonic() - started
            # AWS may not know a resource that it has just created, so one such answer does not prove it gone.
            if code.endswith("NotFound"):
                if waited >= self.account.watch:
                    return None
            elif code in DENIED or waited >= patience:
                return code
            time.sleep(self.account.interval)
