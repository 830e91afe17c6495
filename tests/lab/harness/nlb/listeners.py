"""Listeners and their certificates."""

import secrets
import time

from nlb.store import Row, Store, pairs, require

FORWARDS_TO = {
    "TCP": {"TCP", "TCP_UDP", "TCP_QUIC"},
    "TLS": {"TCP", "TLS"},
    "UDP": {"UDP", "TCP_UDP"},
    "TCP_UDP": {"TCP_UDP"},
    "QUIC": {"QUIC", "TCP_QUIC"},
    "TCP_QUIC": {"TCP_QUIC"},
}


def target_groups_of(actions: list[Row]) -> list[str]:
    return [g["TargetGroupArn"] for a in actions for g in a["ForwardConfig"]["TargetGroups"]]


class Listeners(Store):
    def _listeners(self, arn: str) -> list[Row]:
        return [listener for listener in self.live["listener"].values() if listener["LoadBalancerArn"] == arn]

    def _relink(self, arn: str) -> None:
        rules = [rule for listener in self._listeners(arn) for rule in self.describe_rules(listener)["Rules"]]
        used = {group for rule in rules for group in target_groups_of(rule["Actions"])}
        self.attached = {g: link for g, link in self.attached.items() if link[0] != arn or g in used}
        for group in used:
            self.attached.setdefault(group, (arn, time.monotonic()))

    def _checked_listener(self, current: Row, p: Row) -> Row:
        listener = {
            **current,
            **{
                k: p[k]
                for k in (
                    "Port",
                    "Protocol",
                    "SslPolicy",
                    "Certificates",
                    "AlpnPolicy",
                    "MutualAuthentication",
                    "DefaultActions",
                )
                if p.get(k)
            },
        }
        protocol, lb = listener["Protocol"], self.live["loadbalancer"][listener["LoadBalancerArn"]]
        require(
            protocol in FORWARDS_TO,
            "ValidationError",
            f"Listener protocol '{protocol}' must be one of {sorted(FORWARDS_TO)}",
        )
        require(
            "QUIC" not in protocol or not lb["SecurityGroups"],
            "InvalidConfigurationRequest",
            "QUIC needs a load balancer without security groups",
        )
        protocols = [
            protocol,
            *(s["Protocol"] for s in self._listeners(lb["LoadBalancerArn"]) if s["Port"] != listener["Port"]),
        ]
        require(
            not any("QUIC" in each for each in protocols) or sum(each not in ("TCP", "TLS") for each in protocols) == 1,
            "InvalidConfigurationRequest",
            "A QUIC listener cannot be beside another QUIC or UDP listener",
        )
        if protocol == "TLS":
            require(
                len(listener.get("Certificates") or []) == 1,
                "ValidationError",
                "Exactly one certificate must be specified for TLS listeners",
            )
            require(
                listener["Certificates"][0]["CertificateArn"].startswith("arn:"),
                "ValidationError",
                "Certificate ARN is not valid",
            )
            listener["SslPolicy"] = listener.get("SslPolicy") or "ELBSecurityPolicy-2016-08"
        else:
            require(
                not any(p.get(k) for k in ("Certificates", "SslPolicy", "AlpnPolicy", "MutualAuthentication")),
                "InvalidConfigurationRequest",
                "Only TLS listeners take a certificate, SSL policy or ALPN policy",
            )
            listener.update(Certificates=None, SslPolicy=None, AlpnPolicy=None, MutualAuthentication=None)
        listener["DefaultActions"] = self._checked_actions(listener.get("DefaultActions", []), protocol, lb)
        return listener

    def _checked_actions(self, actions: list[Row], protocol: str, lb: Row) -> list[Row]:
        require(
            len(actions) == 1 and actions[0]["Type"] == "forward",
            "InvalidLoadBalancerAction",
            "One forward action is required",
        )
        forward = actions[0].get("ForwardConfig") or {}
        groups = forward.get("TargetGroups") or [{"TargetGroupArn": actions[0].get("TargetGroupArn")}]
        require(len(groups) <= 5, "TooManyUniqueTargetGroupsPerLoadBalancer", "At most 5 target groups for each action")
        require(
            len(groups) == 1 or "QUIC" not in protocol,
            "InvalidConfigurationRequest",
            "A QUIC listener forwards to one target group",
        )
        sticky = (forward.get("TargetGroupStickinessConfig") or {}).get("Enabled")
        require(not sticky or protocol != "TLS", "InvalidConfigurationRequest", "A TLS listener has no stickiness")
        for entry in groups:
            group = self._get("targetgroup", entry["TargetGroupArn"])
            require(
                group["Protocol"] in FORWARDS_TO[protocol],
                "IncompatibleProtocols",
                "The listener and the target group have incompatible protocols",
            )
            require(
                group["VpcId"] == lb["VpcId"], "InvalidConfigurationRequest", "The target group is in a different VPC"
            )
            require(
                len(groups) == 1 or sticky or self.attributes[entry["TargetGroupArn"]]["stickiness.enabled"] != "true",
                "InvalidConfigurationRequest",
                "You must enable group stickiness on a rule if you enabled target stickiness on one of its target groups",
            )
            holder = self.attached.get(entry["TargetGroupArn"], (lb["LoadBalancerArn"],))[0]
            require(
                holder == lb["LoadBalancerArn"],
                "TargetGroupAssociationLimit",
                "A target group cannot be associated with more than one load balancer",
            )
        return [
            {
                "Type": "forward",
                "Order": actions[0].get("Order"),
                "TargetGroupArn": groups[0]["TargetGroupArn"] if len(groups) == 1 else None,
                "ForwardConfig": {
                    "TargetGroups": groups,
                    "TargetGroupStickinessConfig": forward.get("TargetGroupStickinessConfig") or {"Enabled": False},
                },
            }
        ]

    def create_listener(self, p: Row) -> Row:
        lb_arn = self._get("loadbalancer", p["LoadBalancerArn"])["LoadBalancerArn"]
        tags, siblings = self._checked_tags(p.get("Tags")), self._listeners(lb_arn)
        listener = self._checked_listener({"LoadBalancerArn": lb_arn}, p)
        if twin := next((s for s in siblings if s["Port"] == listener["Port"]), None):
            require(
                all(twin.get(k) == v for k, v in listener.items()),
                "DuplicateListener",
                "A listener already exists on this port for this load balancer",
            )
            return {"Listeners": [twin]}
        require(len(siblings) < 50, "TooManyListeners", "At most 50 listeners")
        arn = listener["ListenerArn"] = self._arn("listener/" + lb_arn.split("loadbalancer/")[1])
        self._store(arn, listener, {"tcp.idle_timeout.seconds": "350"}, tags)
        self.certificates[arn] = []
        self._relink(lb_arn)
        return {"Listeners": [listener]}

    def modify_listener(self, p: Row) -> Row:
        current = self._get("listener", p["ListenerArn"])
        listener = self._checked_listener(current, p)
        taken = any(
            s is not current and s["Port"] == listener["Port"] for s in self._listeners(current["LoadBalancerArn"])
        )
        require(not taken, "DuplicateListener", "A listener already exists on this port for this load balancer")
        current.update(listener)
        self._relink(current["LoadBalancerArn"])
        return {"Listeners": [current]}

    def delete_listener(self, p: Row) -> Row:
        listener = self._get("listener", p["ListenerArn"])
        del self.live["listener"][p["ListenerArn"]]
        self._relink(listener["LoadBalancerArn"])
        return {}

    def describe_listeners(self, p: Row) -> Row:
        if p.get("ListenerArns"):
            return self._page("Listeners", self._select("listener", p["ListenerArns"], []), p)
        return self._page(
            "Listeners", self._listeners(self._get("loadbalancer", p.get("LoadBalancerArn", ""))["LoadBalancerArn"]), p
        )

    def describe_rules(self, p: Row) -> Row:
        listener = self._get("listener", p.get("ListenerArn", ""))
        arn = p["ListenerArn"].replace(":listener/", ":listener-rule/") + "/default"
        default = {
            "RuleArn": arn,
            "Priority": "default",
            "IsDefault": True,
            "Conditions": [],
            "Actions": listener["DefaultActions"],
        }
        others = [rule for key, rule in self.rules.items() if key.startswith(arn.removesuffix("default"))]
        return {"Rules": [*others, default]}

    def create_rule(self, p: Row) -> Row:
        listener = self._get("listener", p["ListenerArn"])
        lb = self.live["loadbalancer"][listener["LoadBalancerArn"]]
        require(
            lb["IpAddressType"] == "dualstack", "InvalidConfigurationRequest", "Rules need a dualstack load balancer"
        )
        taken = [rule["Priority"] for rule in self.describe_rules(p)["Rules"]]
        require(str(p["Priority"]) not in taken, "PriorityInUse", "The priority is in use")
        arn = p["ListenerArn"].replace(":listener/", ":listener-rule/") + "/" + secrets.token_hex(8)
        self.rules[arn] = {
            "RuleArn": arn,
            "Priority": str(p["Priority"]),
            "IsDefault": False,
            "Conditions": p["Conditions"],
            "Actions": self._checked_actions(p["Actions"], listener["Protocol"], lb),
        }
        self._relink(lb["LoadBalancerArn"])
        return {"Rules": [self.rules[arn]]}

    def delete_rule(self, p: Row) -> Row:
        require(self.rules.pop(p["RuleArn"], None), "RuleNotFound", "One or more rules not found")
        self._relink(self._any(p["RuleArn"])["LoadBalancerArn"])
        return {}

    def _listener_with_attributes(self, arn: str) -> str:
        listener = self._get("listener", arn)
        require(listener["Protocol"] != "TLS", "ValidationError", "TLS listeners do not support listener attributes")
        return arn

    def describe_listener_attributes(self, p: Row) -> Row:
        return {"Attributes": pairs(self.attributes[self._listener_with_attributes(p["ListenerArn"])])}

    def modify_listener_attributes(self, p: Row) -> Row:
        return self._modify_attributes(self._listener_with_attributes(p["ListenerArn"]), p)

    def describe_listener_certificates(self, p: Row) -> Row:
        default = [{**c, "IsDefault": True} for c in self._get("listener", p["ListenerArn"]).get("Certificates") or []]
        return self._page(
            "Certificates",
            default + [{"CertificateArn": c, "IsDefault": False} for c in self.certificates[p["ListenerArn"]]],
            p,
        )

    def add_listener_certificates(self, p: Row) -> Row:
        require(
            self._get("listener", p["ListenerArn"])["Protocol"] == "TLS",
            "ValidationError",
            "Only TLS listeners take certificates",
        )
        require(len(p["Certificates"]) == 1, "ValidationError", "One certificate for each call")
        held, arn = self.certificates[p["ListenerArn"]], p["Certificates"][0]["CertificateArn"]
        if arn not in held:
            held.append(arn)
        return {"Certificates": p["Certificates"]}

    def remove_listener_certificates(self, p: Row) -> Row:
        default = self._get("listener", p["ListenerArn"]).get("Certificates") or []
        held, arn = self.certificates[p["ListenerArn"]], p["Certificates"][0]["CertificateArn"]
        require(
            arn in held or {"CertificateArn": arn} not in default,
            "OperationNotPermitted",
            "The default certificate cannot be removed",
        )
        if arn in held:
            held.remove(arn)
        return {}
