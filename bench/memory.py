"""The controller's peak memory in a large cluster, and its calls for a burst of endpoint changes.

Usage: scripts/lab --kube python bench/memory.py. It runs $LBCTL and prints JSON.
50 Services have 1,000 endpoints each, beside 5,000 ClusterIP Services with three each.
"""

import os
import time
from collections.abc import Iterator
from itertools import islice, product

from controller import Lbctl, furnish
from environment import Cluster, Pod, Row, create, ec2, endpoint_slice, kube, path_of, service, settings
from workload import Figures, app, report, tally

BALANCED, ENDPOINTS, BYSTANDERS, BURST = 50, 1000, 5000, 500
IN_A_SLICE, ON_AN_INTERFACE = 100, 50


def pod_subnet(cluster: Cluster, zone: int) -> str:
    """Adds a subnet for pods in a secondary range of the VPC, as the VPC CNI's custom networking uses."""
    addresses = f"100.{64 + zone}.0.0/16"
    ec2.associate_vpc_cidr_block(VpcId=cluster.vpc, CidrBlock=addresses)
    made = ec2.create_subnet(VpcId=cluster.vpc, CidrBlock=addresses, AvailabilityZone=f"us-east-1{'abc'[zone]}")
    return made["Subnet"]["SubnetId"]


def pods(cluster: Cluster) -> Iterator[Pod]:
    """Yields 250 pods for each zone in turn. Their addresses are on interfaces in the nodes' security group."""
    subnets = [pod_subnet(cluster, zone) for zone in range(3)]
    for block, zone in product(range(1, 255), range(3)):
        for first in range(1, 251, ON_AN_INTERFACE):
            addresses = [f"100.{64 + zone}.{block}.{first + n}" for n in range(ON_AN_INTERFACE)]
            made = ec2.create_network_interface(
                SubnetId=subnets[zone], PrivateIpAddress=addresses[0], Groups=[cluster.node_group]
            )
            eni = made["NetworkInterface"]["NetworkInterfaceId"]
            ec2.assign_private_ip_addresses(NetworkInterfaceId=eni, PrivateIpAddresses=addresses[1:])
            yield from ((address, zone) for address in addresses)


def slice_of(owner: Row, number: int, members: list[Pod]) -> Row:
    made = endpoint_slice(owner, members)
    made["metadata"]["name"] = f"{owner['metadata']['name']}-{number}"
    return made


def fill(supply: Iterator[Pod]) -> None:
    for n in range(BYSTANDERS):
        inner = service(f"inner-{n}", type="ClusterIP", loadBalancerClass=None, ports=[{"port": 80}])
        create(inner, endpoint_slice(inner, [(f"10.1.{n // 50}.{n % 50 * 3 + k + 1}", k) for k in range(3)]))
    for n in range(BALANCED):
        wide = app(n)
        del wide["spec"]["ports"][1]
        create(wide, *(slice_of(wide, k, list(islice(supply, IN_A_SLICE))) for k in range(ENDPOINTS // IN_A_SLICE)))


def burst(controller: Lbctl, supply: Iterator[Pod]) -> Row:
    """A Service of three pods gains one endpoint at a time, as fast as the API server takes the changes."""
    growing = app(BALANCED)
    empty = [slice_of(growing, k, []) for k in range(BURST // IN_A_SLICE)]
    create(*empty, slice_of(growing, len(empty), list(islice(supply, 3))), growing)
    arrivals = list(islice(supply, BURST))
    controller.calls_until_quiet(quiet=15)
    since = time.time()
    for n in range(BURST):
        number = n // IN_A_SLICE
        changed = slice_of(growing, number, arrivals[number * IN_A_SLICE : n + 1])
        kube("PUT", path_of(changed), changed)
    lasted = round(time.time() - since, 1)
    calls = controller.calls_until_quiet()
    assert registered(calls) == 2 * BURST, "not every endpoint became a target of both ports"
    return {**tally(calls), "seconds of changes": lasted}


def registered(calls: list[Row]) -> int:
    sent = [call["params"] for call in calls if call["action"] == "RegisterTargets" and not call["error"]]
    return sum(key.endswith(".Id") for params in sent for key in params)


def measure() -> Figures:
    cluster = Cluster()
    furnish(cluster)
    supply, controller = pods(cluster), Lbctl(cluster)
    fill(supply)
    settings(latency_s=0.05)
    try:
        os.environ["LBCTL_RATE"] = "1000"
        calls = controller.start().calls_until_quiet(quiet=30, patience=120)
        assert registered(calls) == BALANCED * ENDPOINTS, "not every endpoint became a target"
        yield "from start-up until all is created", {**controller.usage(), **tally(calls)}
        controller.stop()
        os.environ["LBCTL_RATE"] = "1"
        calls = controller.start().calls_until_quiet(quiet=30, patience=120)
        yield "from a restart until all is checked", {**controller.usage(), **tally(calls)}
        yield f"a burst of {BURST} changes", burst(controller, supply)
    finally:
        controller.stop()


if __name__ == "__main__":
    report(measure())
