"""The targets of target groups, and their health."""

import ipaddress
import time
from collections import Counter

from moto.elbv2.exceptions import ELBClientError as Refusal

from nlb.store import Registration, Row, Store, require

REASONS = {"initial": "Elb.InitialHealthChecking", "unhealthy": "Target.FailedHealthChecks"}


class Targets(Store):
    def _zone(self, group: Row, target: Row) -> str | None:
        """Returns the target's Availability Zone, or None for an address in none of the VPC's subnets."""
        if group["TargetType"] == "instance":
            instance = self._ec2.get_instance_by_id(target["Id"])
            return instance and instance.placement.availability_zone
        if group["TargetType"] != "ip":
            return None
        address = ipaddress.ip_address(target["Id"])
        for zone, subnets in self._ec2.subnets.items():
            for subnet in (subnet for subnet in subnets.values() if subnet.vpc_id == group["VpcId"]):
                ipv6 = [block["ipv6CidrBlock"] for block in subnet.ipv6_cidr_block_associations.values()]
                if any(address in ipaddress.ip_network(block) for block in [subnet.cidr_block, *ipv6]):
                    return zone
        return None

    def _check_quotas(self, arn: str, new: dict[tuple[str, int], str | None]) -> None:
        def registered(target_group: str) -> dict[tuple[str, int], str | None]:
            held = {key: t["zone"] for key, t in self.targets[target_group].items() if "left" not in t}
            return held | new if target_group == arn else held

        quota = self.settings["target_quota"]
        require(len(registered(arn)) <= 2 * quota, "TooManyTargets", "The target group has too many targets")
        if arn in self.attached:
            lb = self.attached[arn][0]
            zones = Counter(
                z for group, link in self.attached.items() if link[0] == lb for z in registered(group).values()
            )
            cross_zone = self.attributes[lb]["load_balancing.cross_zone.enabled"] == "true"
            fits = zones.total() <= (quota if cross_zone else 6 * quota) and all(
                zones[z] <= quota for z in new.values() if z
            )
            require(fits, "TooManyTargets", "The load balancer has too many targets")

    def _check_target(self, group: Row, target: Row) -> None:
        if group["TargetType"] == "instance":
            instance = self._ec2.get_instance_by_id(target["Id"])
            require(
                instance and instance.state == "running",
                "InvalidTarget",
                f"The following targets are not in a running state and cannot be registered: '{target['Id']}'",
            )
        elif group["TargetType"] == "ip":
            try:
                address = ipaddress.ip_address(target["Id"])
            except ValueError:
                raise Refusal("ValidationError", f"The IP address '{target['Id']}' is not valid") from None
            require(
                f"ipv{address.version}" == group["IpAddressType"],
                "ValidationError",
                "The address is of the wrong IP version",
            )
            self._check_zone(group, target)
        require(
            bool(target.get("QuicServerId")) == ("QUIC" in group["Protocol"]),
            "ValidationError",
            "A server id is required for QUIC targets, and is not allowed for others",
        )

    def _check_zone(self, group: Row, target: Row) -> None:
        if group["TargetType"] == "ip" and ":" not in target["Id"]:
            require(
                self._zone(group, target) or target.get("AvailabilityZone"),
                "ValidationError",
                f"The Availability Zone is required for IP address '{target['Id']}' because it is not in the VPC",
            )

    def register_targets(self, p: Row) -> Row:
        group = self._get("targetgroup", p["TargetGroupArn"])
        require(p.get("Targets"), "ValidationError", "Targets must be specified")
        for target in p["Targets"]:
            self._check_target(group, target)
        held = self.targets[p["TargetGroupArn"]]
        new = {(t["Id"], t.get("Port", group["Port"])): t for t in p["Targets"]}
        zones = {key: self._zone(group, target) for key, target in new.items()}
        self._check_quotas(p["TargetGroupArn"], zones)
        for key, target in new.items():
            if key not in held or "left" in held[key]:
                held[key] = {"Target": {**target, "Port": key[1]}, "zone": zones[key], "joined": time.monotonic()}
        return {}

    def deregister_targets(self, p: Row) -> Row:
        group = self._get("targetgroup", p["TargetGroupArn"])
        require(p.get("Targets"), "ValidationError", "Targets must be specified")
        held = [
            self.targets[p["TargetGroupArn"]].get((t["Id"], t.get("Port", group["Port"])), {}) for t in p["Targets"]
        ]
        for asked, target in zip(p["Targets"], held, strict=True):
            self._check_zone(group, asked)
            require(
                not target or asked.get("QuicServerId") == target["Target"].get("QuicServerId"),
                "InvalidTarget",
                f"The target '{asked['Id']}' is not registered with this server id",
            )
        for target in held:
            target.setdefault("left", time.monotonic())
        return {}

    def _registration(self, arn: str, target: Row) -> Registration:
        return arn, target["Target"]["Id"], target["Target"]["Port"], max(target["joined"], self.attached[arn][1])

    def _drain_seconds(self, arn: str) -> float:
        if self.probed is None:
            return self.settings["drain_s"]
        return int(self.attributes[arn]["deregistration_delay.timeout_seconds"])

    def _state(self, arn: str, target: Row) -> str:
        """Returns the state of a target that is in use."""
        registration = self._registration(arn, target)
        if self.probed is not None:
            return self.probed.get(registration, "initial")
        if time.monotonic() - registration[3] < self.settings["health_s"]:
            return "initial"
        return "unhealthy" if target["Target"]["Id"] in self.settings["unhealthy"] else "healthy"

    def _health(self, arn: str, target: Row) -> Row | None:
        if "left" in target:
            if time.monotonic() - target["left"] >= self._drain_seconds(arn) or (
                self.settings["contrary"] and arn not in self.attached
            ):
                return None
            state = "unhealthy.draining" if self.settings["contrary"] else "draining"
            return {"State": state, "Reason": "Target.DeregistrationInProgress"}
        if arn not in self.attached:
            return {"State": "unused", "Reason": "Target.NotInUse"}
        enabled = [zone["ZoneName"] for zone in self.live["loadbalancer"][self.attached[arn][0]]["AvailabilityZones"]]
        if target["zone"] not in (None, *enabled):
            return {"State": "unused", "Reason": "Target.NotInUse"}
        state = self._state(arn, target)
        return {"State": state, "Reason": REASONS.get(state)}

    def describe_target_health(self, p: Row) -> Row:
        group = self._get("targetgroup", p["TargetGroupArn"])
        arn = p["TargetGroupArn"]
        rows = {
            key: {"Target": t["Target"], "TargetHealth": health}
            for key, t in self.targets[arn].items()
            if (health := self._health(arn, t))
        }
        absent = {"State": "unused", "Reason": "Target.NotRegistered"}
        asked = [
            rows.get((t["Id"], t.get("Port", group["Port"])), {"Target": t, "TargetHealth": absent})
            for t in p.get("Targets", [])
        ]
        return {"TargetHealthDescriptions": asked or list(rows.values())}
