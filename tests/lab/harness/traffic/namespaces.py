"""Network namespaces for nodes and pods.

The lab's own namespace is the VPC's router, and holds the control plane, the load balancers and the clients.
A node is linked to the router, and a pod to its node. No namespace has a route out of the lab.
"""

import os
import subprocess
from dataclasses import dataclass

assert "LAB_TRAFFIC" in os.environ, "this changes the network, so it runs only under scripts/lab --traffic"

# scripts/lab gives the router these two addresses.
ROUTER = "10.0.255.1"
CLIENT = "192.0.2.10"


@dataclass(frozen=True)
class Namespace:
    """The namespace, and its link in the parent namespace, are both named after its address."""

    address: str
    parent: "Namespace | None" = None

    def command(self, *words: str) -> list[str]:
        """Returns the command that runs a program in this namespace."""
        return ["nsenter", f"--net=/run/netns/{self.address}", *words]

    def ip(self, *commands: str) -> None:
        prefix = self.command() if self.parent else []
        subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)

    def add_child(self, address: str) -> "Namespace":
        child = Namespace(address, self)
        VPC.ip(f"netns add {address}")
        self.ip(
            f"link add name {address} up type veth peer name eth0 netns {address}",
            f"route add {address}/32 dev {address} src {self.address}",
        )
        child.ip(
            "link set lo up",
            "link set eth0 up",
            f"address add {address}/32 dev eth0",
            f"route add default via {self.address} dev eth0 onlink",
        )
        if self.parent:
            self.parent.ip(f"route add {address}/32 via {self.address} dev {self.address} onlink")
        else:
            subprocess.run(child.command("sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward"), check=True)
        return child

    def delete(self) -> None:
        assert self.parent
        self.parent.ip(f"link delete {self.address}")
        if self.parent.parent:
            self.parent.parent.ip(f"route delete {self.address}/32")
        VPC.ip(f"netns delete {self.address}")


VPC = Namespace(ROUTER)
