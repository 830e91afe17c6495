"""The time and memory of `lbctl plan` over a snapshot, where the lab would be too slow.

Usage: scripts/lab python bench/plan.py SERVICES... It runs $LBCTL and prints JSON.
Each size is planned twice: with nothing built, and after an apply, when the plan is empty.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from estate import Row, endpoint_slice
from workload import app

RUNS = 3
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


def lay_out(directory: Path, count: int) -> None:
    addresses = [f"10.0.{n // 250}.{n % 250 + 1}" for n in range(3 * count)]
    subnets = [SUBNET.format(zone=zone, n=n) for n, zone in enumerate("abc")]
    interfaces = [INTERFACE.format(n=n, addresses=json.dumps(addresses[n : n + 30])) for n in range(0, 3 * count, 30)]
    (directory / "estate.toml").write_text("".join([NETWORK, *subnets, *interfaces]))
    (directory / "lbctl.toml").write_text('cluster = "prod"\nsnapshot = "estate.toml"\nfiles = ["services.yaml"]\n')
    with (directory / "services.yaml").open("w") as file:
        for n in range(count):
            objects = [app(n), endpoint_slice(app(n), [(address, 0) for address in addresses[3 * n : 3 * n + 3]])]
            yaml.dump_all(objects, file, Dumper=yaml.CSafeDumper, explicit_start=True)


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


def plan(directory: Path, status: int) -> Row:
    runs = [run(directory, "plan", "--detailed-exitcode", status=status) for _ in range(RUNS)]
    return min(runs, key=lambda figures: figures["seconds"])


def measure(count: int) -> Row:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        lay_out(directory, count)
        return {
            "plan, nothing built": plan(directory, status=2),
            "apply": run(directory, "apply", "--yes"),
            "plan, all built": plan(directory, status=0),
        }


if __name__ == "__main__":
    print(json.dumps({count: measure(int(count)) for count in sys.argv[1:]}, indent=1))
