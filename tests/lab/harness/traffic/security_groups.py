"""A copy of the emulator's security groups, and what their rules admit."""

from collections.abc import Collection
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network
from typing import Any


@dataclass(frozen=True)
class Peer:
    """One end of a connection, as a rule sees it."""

    address: str
    groups: Collection[str] = ()


@dataclass(frozen=True)
class Rule:
    protocol: str
    ports: range
    networks: list[IPv4Network]
    group: str | None

    def matches(self, peer: Peer, protocol: str, port: int) -> bool:
        if self.protocol != "-1" and (self.protocol != protocol or port not in self.ports):
            return False
        return self.group in peer.groups or any(IPv4Address(peer.address) in it for it in self.networks)


def read_rule(ec2: Any, rule: Any) -> Rule:
    blocks = [rule.ip_range["CidrIp"]] if "CidrIp" in rule.ip_range else []
    if prefix_list := ec2.managed_prefix_lists.get(getattr(rule, "prefix_list", {}).get("PrefixListId")):
        blocks += [entry["Cidr"] for entry in prefix_list.entries[prefix_list.version] if ":" not in entry["Cidr"]]
    return Rule(
        protocol={"6": "tcp", "17": "udp"}.get(rule.ip_protocol, rule.ip_protocol),
        ports=range(int(rule.from_port or 0), int(rule.to_port or 0) + 1),
        networks=[IPv4Network(block) for block in blocks],
        group=rule.source_group.get("GroupId"),
    )


class SecurityGroups:
    """The rules of every security group, and the groups of every private address, at one moment."""

    def __init__(self, ec2: Any) -> None:
        groups = [group for vpc in ec2.groups.values() for group in vpc.values()]
        self.inbound = {group.id: [read_rule(ec2, rule) for rule in group.ingress_rules] for group in groups}
        self.outbound = {group.id: [read_rule(ec2, rule) for rule in group.egress_rules] for group in groups}
        self.by_address = {
            address["PrivateIpAddress"]: [group.id for group in interface.group_set]
            for interface in ec2.enis.values()
            for address in interface.private_ip_addresses
        }

    def admit_client(self, own: Collection[str], client: str, protocol: str, port: int) -> bool:
        """`own` are the load balancer's security groups. Without any, it admits every client."""
        rules = (rule for group in own for rule in self.inbound.get(group, []))
        return not own or any(rule.matches(Peer(client), protocol, port) for rule in rules)

    def admit_to_target(self, source: Peer, address: str, protocol: str, port: int) -> bool:
        """The source has the load balancer's groups, even where it has the client's address."""
        target = Peer(address, self.by_address.get(address, []))
        outbound = (rule for group in source.groups for rule in self.outbound.get(group, []))
        inbound = (rule for group in target.groups for rule in self.inbound.get(group, []))
        may_leave = not source.groups or any(rule.matches(target, protocol, port) for rule in outbound)
        return may_leave and any(rule.matches(source, protocol, port) for rule in inbound)
