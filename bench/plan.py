"""The time and memory of `lbctl plan` over a snapshot, where the lab would be too slow.

Usage: scripts/lab python bench/plan.py SERVICES... It runs $LBCTL and prints JSON.
Each size is planned with nothing built, with all built, when the plan is empty, to be destroyed, and
with a load balancer to adopt from Terraform for each Service. `release` and `discover` are timed too.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from estate import Row, endpoint_slice
from workload import Figures, app, report

RUNS = 3
ALLOW_LIST = {
    "service.beta.kubernetes.io/load-balancer-source-ranges": "10.8.0.0/16,10.9.0.0/16",
    "service.beta.kubernetes.io/aws-load-balancer-target-group-attributes": "preserve_client_ip.enabled=true",
}
NETWORK = """
version = 1
account = "123456789012"
region = "us-east-1"
vpcs.vpc-1 = { cidrs = ["10.0.0.0/8"] }
security-groups.sg-node = { name = "node", vpc = "vpc-1", tags = { "kubernetes.io/cluster/prod" = "owned" } }
"""
SUBNET = """
[subnets.subnet-{zone}]
vpc = "vpc-1"
zone = "us-east-1{zone}"
cidr = "10.{n}.0.0/16"
free-addresses = 60000
tags = {{ "kubernetes.io/role/internal-elb" = "1" }}
"""
INTERFACE = """
[interfaces.eni-{n}]
vpc = "vpc-1"
addresses = {addresses}
groups = ["sg-node"]
"""
BALANCER = """
[load-balancers.edge-{n}]
arn = "{arn}"
scheme = "internal"
vpc = "vpc-1"
zones.us-east-1a = {{ subnet = "subnet-a" }}
tags = {{ "elbv2.k8s.aws/cluster" = "prod", "service.k8s.aws/stack" = "shop/app-{n}" }}
"""


def addresses(numbers: range) -> list[str]:
    return [f"10.0.{n // 250}.{n % 250 + 1}" for n in numbers]


def pods(service: int) -> list[str]:
    return addresses(range(3 * service, 3 * service + 3))


def lay_out(directory: Path, count: int) -> None:
    subnets = [SUBNET.format(zone=zone, n=n) for n, zone in enumerate("abc")]
    firsts = range(0, 3 * count, 30)
    interfaces = [INTERFACE.format(n=n, addresses=json.dumps(addresses(range(n, n + 30)))) for n in firsts]
    (directory / "estate.toml").write_text("".join([NETWORK, *subnets, *interfaces]))
    (directory / "lbctl.toml").write_text('cluster = "prod"\nsnapshot = "estate.toml"\n')
    write_services(directory / "first.yaml", 1, {})
    write_services(directory / "services.yaml", count, {})


def write_services(path: Path, count: int, annotations: dict[str, str]) -> None:
    objects = []
    for n in range(count):
        service = app(n)
        service["metadata"]["annotations"] |= annotations
        objects += [service, endpoint_slice(app(n), [(ip, 0) for ip in pods(n)])]
    path.write_text(yaml.dump_all(objects, Dumper=yaml.CSafeDumper))


def build(directory: Path, count: int) -> None:
    """Applies the first Service and copies it, since a rehearsed apply saves the whole estate at each write."""
    run(directory, "apply", "-f", "first.yaml", "--yes")
    (state,) = directory.glob(".lbctl/rehearsals/*")
    record = (state / "records/shop.app-0.json").read_text()
    group = json.loads(record)["record"]["resources"]["security-group/frontend"]["id"]
    tables = (state / "snapshot.toml").read_text().split("\n\n")
    own = "\n\n".join(it for it in tables if re.match(rf"\[(load-balancers|target-groups|security-groups.{group})", it))

    def copy(text: str, n: int) -> str:
        swaps = {"app-0": f"app-{n}", "app0": f"app{n}", group: f"sg-{n:017x}"}
        swaps |= {f"{old}:": f"{new}:" for old, new in zip(pods(0), pods(n), strict=True)}
        return re.sub("|".join(map(re.escape, swaps)), lambda found: swaps[found[0]], text)

    with (state / "snapshot.toml").open("a") as estate:
        for n in range(1, count):
            estate.write(f"\n{copy(own, n)}\n")
            (state / f"records/shop.app-{n}.json").write_text(copy(record, n))


def terraform(directory: Path, count: int) -> None:
    """Gives each Service a load balancer that is tagged for it. A changed estate has a new, empty ledger."""
    prefix = "arn:aws:elasticloadbalancing:us-east-1:123456789012:loadbalancer/net"
    arns = [f"{prefix}/edge-{n}/{n:016x}" for n in range(count)]
    with (directory / "estate.toml").open("a") as estate:
        estate.writelines(BALANCER.format(n=n, arn=arn) for n, arn in enumerate(arns))
    instances = [{"index_key": n, "attributes": {"arn": arn}} for n, arn in enumerate(arns)]
    resource = {"mode": "managed", "type": "aws_lb", "name": "edge", "instances": instances}
    (directory / "state.json").write_text(json.dumps({"version": 4, "resources": [resource]}))


def run(directory: Path, *args: str, status: int = 0) -> Row:
    since, quiet = time.monotonic(), subprocess.DEVNULL
    process = subprocess.Popen([os.environ["LBCTL"], "-C", directory, *args], stdout=quiet, stderr=quiet)
    _, ended, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(ended)
    assert process.returncode == status, f"lbctl {args} exited with {process.returncode}"
    return {
        "seconds": round(time.monotonic() - since, 2),
        "CPU seconds": round(usage.ru_utime + usage.ru_stime, 2),
        "peak MiB": round(usage.ru_maxrss / 1024),
    }


def best(directory: Path, *args: str, status: int = 0) -> Row:
    runs = [run(directory, *args, status=status) for _ in range(RUNS)]
    return min(runs, key=lambda figures: figures["CPU seconds"])


def measure(count: int) -> Figures:
    plan = ("plan", "-f", "services.yaml", "--detailed-exitcode")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        lay_out(directory, count)
        yield f"{count}: plan, nothing built", best(directory, *plan, status=2)
        build(directory, count)
        yield f"{count}: plan, all built", best(directory, *plan)
        yield f"{count}: plan, all to destroy", best(directory, *plan, "--destroy", status=2)
        yield f"{count}: release", best(directory, "release", "-f", "services.yaml", "--dry-run")
        yield f"{count}: discover", best(directory, "discover")
        terraform(directory, count)
        adopt = (*plan, "--terraform-state", "state.json")
        yield f"{count}: plan, all to adopt", best(directory, *adopt, status=2)
        write_services(directory / "services.yaml", count, ALLOW_LIST)
        yield f"{count}: plan, all to adopt, with source ranges", best(directory, *adopt, status=2)


if __name__ == "__main__":
    for size in sys.argv[1:]:
        report(measure(int(size)))
