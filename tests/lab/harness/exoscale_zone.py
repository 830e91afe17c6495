"""What an Exoscale zone holds, and the rules that its OpenAPI description cannot state.

Each public method is the operation of that name. A write returns the id of its load balancer.
"""

import itertools
import uuid
from typing import Any

Row = dict[str, Any]


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message


def is_label_value(value: str) -> bool:
    return all(c.isalnum() or c in "*+!-_?" for c in value) and not value[:1].isdigit() and len(value) <= 128


class Zone:
    def __init__(self) -> None:
        self.balancers: dict[str, Row] = {}
        self.pools: dict[str, Row] = {}
        self.instances: list[Row] = []
        self.sks_clusters: list[Row] = []
        self.addresses = (f"198.51.100.{n}" for n in itertools.count(1))

    def new_id(self) -> str:
        return str(uuid.uuid4())

    def find(self, rows: dict[str, Row], id: str) -> Row:
        if id not in rows:
            raise Refusal(404, "Resource not found")
        return rows[id]

    def add_cluster(self, name: str) -> tuple[str, list[Row]]:
        """An SKS cluster with one nodepool of two instances. Returns its instance pool and its Nodes."""
        pool = self.new_id()
        self.pools[pool] = {"id": pool, "name": f"nodepool-{name}"}
        self.sks_clusters.append({"name": name, "nodepools": [{"name": "workers", "instance-pool": {"id": pool}}]})
        ids = [self.new_id(), self.new_id()]
        self.instances += [{"id": id, "manager": {"id": pool, "type": "instance-pool"}} for id in ids]
        node = {"apiVersion": "v1", "kind": "Node"}
        return pool, [
            {**node, "metadata": {"name": f"{name}-{id[:5]}"}, "status": {"nodeInfo": {"systemUUID": id}}} for id in ids
        ]

    def list_instance_pools(self) -> Row:
        return {"instance-pools": list(self.pools.values())}

    def list_instances(self) -> Row:
        return {"instances": self.instances}

    def list_sks_clusters(self) -> Row:
        return {"sks-clusters": self.sks_clusters}

    def list_load_balancers(self) -> Row:
        return {"load-balancers": list(self.balancers.values())}

    def get_load_balancer(self, id: str) -> Row:
        return self.find(self.balancers, id)

    def create_load_balancer(self, body: Row) -> str:
        id = self.new_id()
        self._check_balancer(id, body)
        self.balancers[id] = {"id": id, "state": "running", "ip": next(self.addresses), "services": [], **body}
        return id

    def update_load_balancer(self, id: str, body: Row) -> str:
        self._check_balancer(id, body)
        self.get_load_balancer(id).update({key: value for key, value in body.items() if value})
        return id

    def reset_load_balancer_field(self, id: str, field: str) -> str:
        self.get_load_balancer(id).pop(field, None)
        return id

    def delete_load_balancer(self, id: str) -> str:
        return self.balancers.pop(self.get_load_balancer(id)["id"])["id"]

    def get_load_balancer_service(self, id: str, service: str) -> Row:
        return self.find({row["id"]: row for row in self.get_load_balancer(id)["services"]}, service)

    def add_service_to_load_balancer(self, id: str, body: Row) -> str:
        self.find(self.pools, body["instance-pool"]["id"])
        service = self._checked_service(id, {"id": self.new_id(), "state": "running", **body})
        self.get_load_balancer(id)["services"].append(service)
        return id

    def update_load_balancer_service(self, id: str, service: str, body: Row) -> str:
        row = self.get_load_balancer_service(id, service)
        row.update(self._checked_service(id, {**row, **{key: value for key, value in body.items() if value}}))
        return id

    def reset_load_balancer_service_field(self, id: str, service: str, field: str) -> str:
        self.get_load_balancer_service(id, service).pop(field, None)
        return id

    def delete_load_balancer_service(self, id: str, service: str) -> str:
        self.get_load_balancer(id)["services"].remove(self.get_load_balancer_service(id, service))
        return id

    def _check_balancer(self, id: str, body: Row) -> None:
        if any(other["name"] == body.get("name") and other["id"] != id for other in self.balancers.values()):
            raise Refusal(409, "Load Balancer name is already in use")
        if not all(map(is_label_value, body.get("labels", {}).values())):
            raise Refusal(400, "Invalid label value")

    def _checked_service(self, id: str, service: Row) -> Row:
        check = {"interval": 10, "timeout": 2, **service["healthcheck"]}
        if check["timeout"] > check["interval"]:
            raise Refusal(400, "The timeout exceeds the interval")
        others = [other for other in self.get_load_balancer(id)["services"] if other["id"] != service["id"]]
        if any((other["port"], other["protocol"]) == (service["port"], service["protocol"]) for other in others):
            raise Refusal(409, "Port is already in use")
        return {**service, "healthcheck": check}
