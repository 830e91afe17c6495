"""What LBC and the in-tree provider leave in a cluster, and how LBC would answer a change to it."""

from dataclasses import dataclass, field

import yaml

from controller import furnish, until
from estate import PREFIX, Cluster, Row, create, ec2, endpoint_slice, kube, kubectl, path_of, pod_objects, service
from premade import Premade, premade
from recordings import RECORDINGS, Ids, fill, restore, surroundings
from replicas import current, is_gone

LBC_CLASS, LBC_FINALIZER = "service.k8s.aws/nlb", "service.k8s.aws/resources"
BINDING_FINALIZER = "elbv2.k8s.aws/resources"
CLOUD_FINALIZER = "service.kubernetes.io/load-balancer-cleanup"
BINDINGS = "/apis/elbv2.k8s.aws/v1beta1/targetgroupbindings"


def install_bindings() -> None:
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "elbv2.k8s.aws",
        "scope": "Namespaced",
        "names": {"plural": "targetgroupbindings", "kind": "TargetGroupBinding"},
        "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}],
    }
    name = {"name": "targetgroupbindings.elbv2.k8s.aws"}
    create(
        {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": name, "spec": spec}
    )
    kubectl("wait", "--for", "condition=Established", f"crd/{name['name']}")
    until(lambda: "items" in kube("GET", BINDINGS, tolerate=[429]), "bindings are served")


def bindings() -> list[Row]:
    return list(kube("GET", BINDINGS)["items"])


def binding(name: str, feeder: Row, group: str, **spec: object) -> Row:
    """One that a person wrote, and LBC has seen."""
    return {
        "apiVersion": "elbv2.k8s.aws/v1beta1",
        "kind": "TargetGroupBinding",
        "metadata": {"name": name, "namespace": "shop", "finalizers": [BINDING_FINALIZER]},
        "spec": {"serviceRef": {"name": feeder["metadata"]["name"]}, "targetGroupARN": group, **spec},
    }


def publish(thing: Row, hostname: str) -> None:
    kube("PATCH", path_of(thing) + "/status", {"status": {"loadBalancer": {"ingress": [{"hostname": hostname}]}}})


def hostname(thing: Row) -> str | None:
    return next((it["hostname"] for it in current(thing)["status"]["loadBalancer"].get("ingress", [])), None)


@dataclass
class Recorded:
    """A recording, put back into AWS and the API server. `react` plays the LBC that is still running."""

    ids: Ids
    service: Row
    bindings: list[Row]
    pods: list[Row]
    # How often LBC will put each finalizer back, by the object's path.
    grip: dict[str, int] = field(default_factory=dict)
    harm: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"shop/{self.service['metadata']['name']}"

    def react(self) -> None:
        for thing in [self.service, *self.bindings]:
            if not is_gone(thing):
                self._reconcile(current(thing))

    def _reconcile(self, thing: Row) -> None:
        meta, path = thing["metadata"], path_of(thing)
        finalizer = LBC_FINALIZER if thing["kind"] == "Service" else BINDING_FINALIZER
        held = meta.get("finalizers", [])
        if finalizer not in held and self.grip.get(path):
            self.grip[path] -= 1
            kube("PATCH", path, {"metadata": {"finalizers": (held := [*held, finalizer])}})
        if thing["kind"] != "Service":
            self.harm += [f"deregistered the targets of {path}"] * ("deletionTimestamp" in meta)
        elif is_claimed(thing):
            self.harm += ["opened the load balancer to all"] * (thing["spec"]["type"] != "LoadBalancer")
        elif finalizer in held and "deletion_protection.enabled=true" not in note(thing, "attributes"):
            self.harm.append("deleted everything")


def note(thing: Row, name: str) -> str:
    return str(thing["metadata"].get("annotations", {}).get(PREFIX + name, ""))


def is_claimed(thing: Row) -> bool:
    """By LBC."""
    if klass := thing["spec"].get("loadBalancerClass"):
        return bool(klass == LBC_CLASS)
    kind = note(thing, "type")
    return kind == "nlb-ip" or (kind == "external" and note(thing, "nlb-target-type") in ("ip", "instance"))


def recorded(name: str, gated: bool = False) -> Recorded:
    """With `gated`, its pods wait at the readiness gate of its first binding."""
    cluster, pods, ids = surroundings()
    furnish(cluster)
    install_bindings()
    recording = yaml.safe_load((RECORDINGS / f"{name}.yaml").read_text())
    restore(recording["aws"], ids)
    web, bound = fill(recording["service"], ids), fill(recording["bindings"], ids)
    del web["status"], web["spec"]["clusterIP"], web["spec"]["clusterIPs"]
    running = pod_objects(web, pods)
    for pod in running if gated else []:
        pod["spec"]["readinessGates"] = [
            {"conditionType": f"target-health.elbv2.k8s.aws/{bound[0]['metadata']['name']}"}
        ]
    create(web, endpoint_slice(web, pods), *running, *bound)
    publish(web, ids["nlb-hostname"])
    return Recorded(ids, web, bound, running)


def in_tree(cluster: Cluster) -> tuple[Row, Premade]:
    """The Service shop/web and what the in-tree provider makes for it, as its source code has it."""
    web = service("web", {"type": "nlb"}, loadBalancerClass=None)
    web["metadata"]["finalizers"] = [CLOUD_FINALIZER]
    create(web)
    name = "a" + current(web)["metadata"]["uid"].replace("-", "")[:31]
    labels = {cluster.tag: "owned", "kubernetes.io/service-name": "shop/web"}
    nlb = premade(cluster, name, labels)
    nlb.listen(80, [it["InstanceId"] for it in cluster.instances], "instance", labels=labels)
    anyone = [{"CidrIp": "0.0.0.0/0", "Description": f"kubernetes.io/rule/nlb/client={name}"}]
    rule = {"IpProtocol": "tcp", "FromPort": 30080, "ToPort": 30080, "IpRanges": anyone}
    ec2.authorize_security_group_ingress(GroupId=cluster.node_group, IpPermissions=[rule])
    publish(web, nlb.hostname)
    return web, nlb
