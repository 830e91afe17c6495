"""Target groups, with their health checks and attributes."""

import re

from nlb.store import NAME, Row, Store, pairs, require

HEALTH_RANGES = {
    "HealthCheckIntervalSeconds": (5, 300),
    "HealthCheckTimeoutSeconds": (2, 120),
    "HealthyThresholdCount": (2, 10),
    "UnhealthyThresholdCount": (2, 10),
}
HEALTH_FIELDS = [*HEALTH_RANGES, "HealthCheckProtocol", "HealthCheckPort", "HealthCheckPath", "Matcher"]


class Groups(Store):
    @staticmethod
    def _health_check(current: Row, p: Row) -> Row:
        check = {**current, **{k: p[k] for k in HEALTH_FIELDS if p.get(k) not in (None, {})}}
        for key, (low, high) in HEALTH_RANGES.items():
            require(low <= check[key] <= high, "ValidationError", f"{key} must be {low} to {high}")
        require(
            check["HealthCheckTimeoutSeconds"] <= check["HealthCheckIntervalSeconds"],
            "ValidationError",
            "Health check timeout must not exceed the interval",
        )
        require(
            check["HealthCheckProtocol"] in ("TCP", "HTTP", "HTTPS"),
            "ValidationError",
            "Health check protocol must be TCP, HTTP or HTTPS",
        )
        require(
            re.fullmatch(r"traffic-port|[1-9]\d{0,4}", check["HealthCheckPort"]),
            "ValidationError",
            "Health check port is not valid",
        )
        if check["HealthCheckProtocol"] == "TCP":
            require(
                not p.get("HealthCheckPath") and not p.get("Matcher"),
                "InvalidConfigurationRequest",
                "TCP health checks take no path or matcher",
            )
            return {**check, "HealthCheckPath": None, "Matcher": None}
        return {
            **check,
            "HealthCheckPath": check.get("HealthCheckPath") or "/",
            "Matcher": check.get("Matcher") or {"HttpCode": "200-399"},
        }

    def _shown_group(self, group: Row) -> Row:
        link = self.attached.get(group["TargetGroupArn"])
        return {**group, "LoadBalancerArns": [link[0]] if link else []}

    def create_target_group(self, p: Row) -> Row:
        name, protocol = p["Name"], p.get("Protocol")
        require(NAME.fullmatch(name), "ValidationError", f"The target group name '{name}' is not valid")
        require(
            protocol and 1 <= p.get("Port", 0) <= 65535, "ValidationError", "A protocol and a port must be specified"
        )
        require(p.get("VpcId") in self._ec2.vpcs, "ValidationError", "The VPC ID is not found")
        tags = self._checked_tags(p.get("Tags"))
        timeout = 6 if p.get("HealthCheckProtocol") == "HTTP" else 10
        defaults = dict(zip(HEALTH_FIELDS, (30, timeout, 5, 2, "TCP", "traffic-port", None, None), strict=True))
        wanted = {
            **self._health_check(defaults, p),
            **{key: p[key] for key in ("Protocol", "Port", "VpcId")},
            "TargetType": p.get("TargetType", "instance"),
            "IpAddressType": p.get("IpAddressType", "ipv4"),
        }
        if group := self._named("targetgroup", name):
            same = all(group[k] == v for k, v in wanted.items())
            require(
                same,
                "DuplicateTargetGroupName",
                f"A target group with the same name '{name}' exists, but with different settings",
            )
            return {"TargetGroups": [self._shown_group(group)]}
        arn, udp = self._arn(f"targetgroup/{name}"), protocol not in ("TCP", "TLS")
        attributes = {
            "deregistration_delay.timeout_seconds": "300",
            "deregistration_delay.connection_termination.enabled": str(udp).lower(),
            "load_balancing.cross_zone.enabled": "use_load_balancer_configuration",
            "preserve_client_ip.enabled": str(udp or wanted["TargetType"] != "ip").lower(),
            "proxy_protocol_v2.enabled": "false",
            "stickiness.enabled": "false",
            "stickiness.type": "source_ip",
            "target_group_health.dns_failover.minimum_healthy_targets.count": "1",
            "target_group_health.dns_failover.minimum_healthy_targets.percentage": "off",
            "target_group_health.unhealthy_state_routing.minimum_healthy_targets.count": "1",
            "target_group_health.unhealthy_state_routing.minimum_healthy_targets.percentage": "off",
            "target_health_state.unhealthy.connection_termination.enabled": str(not udp).lower(),
            "target_health_state.unhealthy.draining_interval_seconds": "0",
        }
        group = {**wanted, "TargetGroupArn": arn, "TargetGroupName": name, "HealthCheckEnabled": True}
        self._store(arn, group, attributes, tags)
        self.targets[arn] = {}
        return {"TargetGroups": [self._shown_group(group)]}

    def describe_target_groups(self, p: Row) -> Row:
        found = [
            self._shown_group(g) for g in self._select("targetgroup", p.get("TargetGroupArns", []), p.get("Names", []))
        ]
        if arn := p.get("LoadBalancerArn"):
            self._get("loadbalancer", arn)
            found = [g for g in found if arn in g["LoadBalancerArns"]]
        return self._page("TargetGroups", found, p)

    def modify_target_group(self, p: Row) -> Row:
        group = self._get("targetgroup", p["TargetGroupArn"])
        group.update(self._health_check(group, p))
        return {"TargetGroups": [self._shown_group(group)]}

    def delete_target_group(self, p: Row) -> Row:
        require(
            p["TargetGroupArn"] not in self.attached,
            "ResourceInUse",
            "Target group is currently in use by a listener or a rule",
        )
        self.live["targetgroup"].pop(p["TargetGroupArn"], None)
        return {}

    def describe_target_group_attributes(self, p: Row) -> Row:
        return {"Attributes": pairs(self.attributes[self._get("targetgroup", p["TargetGroupArn"])["TargetGroupArn"]])}

    def modify_target_group_attributes(self, p: Row) -> Row:
        group = self._get("targetgroup", p["TargetGroupArn"])
        off = {"Key": "preserve_client_ip.enabled", "Value": "false"} in p.get("Attributes", [])
        require(
            not off or group["Protocol"] in ("TCP", "TLS"),
            "InvalidConfigurationRequest",
            "Client IP preservation cannot be disabled for this protocol",
        )
        return self._modify_attributes(group["TargetGroupArn"], p)
