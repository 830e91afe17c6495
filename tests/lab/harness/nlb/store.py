"""What a region holds, and the look-ups and checks that every action shares."""

import re
import secrets
import time
from collections.abc import Collection, Mapping
from typing import Any

from moto.core import DEFAULT_ACCOUNT_ID as ACCOUNT
from moto.ec2.models import ec2_backends
from moto.elbv2.exceptions import ELBClientError as Refusal

Row = dict[str, Any]
Registration = tuple[str, str, int, float]  # target group, target id, port, and since when the target is in use

NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9-]{0,30}[A-Za-z0-9])?")
TAG_TEXT = re.compile(r"[\w .:/=+\-@]*")
NOT_FOUND = {"loadbalancer": "LoadBalancer", "targetgroup": "TargetGroup", "listener": "Listener"}


def require(holds: object, code: str, message: str) -> None:
    if not holds:
        raise Refusal(code, message)


def pairs(mapping: dict[str, str]) -> list[Row]:
    return [{"Key": key, "Value": value} for key, value in mapping.items()]


def kind(arn: str) -> str:
    return arn.split(":", 5)[-1].split("/")[0]


class Store:
    def __init__(self, region: str, settings: Row, probed: Mapping[Registration, str] | None = None) -> None:
        self.region, self.settings = region, settings
        self.probed = probed  # the results of real health checks, which only the traffic lab has
        self.live: dict[str, dict[str, Row]] = {name: {} for name in NOT_FOUND}
        self.attributes: dict[str, dict[str, str]] = {}
        self.born: dict[str, float] = {}
        self.tags: dict[str, dict[str, str]] = {}  # outlives the resource, as the Tagging API's index does
        self.targets: dict[str, dict[tuple[str, int], Row]] = {}
        self.certificates: dict[str, list[str]] = {}
        self.interfaces: dict[tuple[str, str], Any] = {}
        self.attached: dict[str, tuple[str, float]] = {}  # target group -> (load balancer, since)
        self.releases: list[tuple[float, Any, list[str]]] = []  # when, interface, security groups
        self.replaced_groups: list[tuple[float, list[str]]] = []  # until when they are in use, security groups
        self.rules: dict[str, Row] = {}  # the rules of listeners, without the default rules
        self.busy_until: dict[tuple[str, str], float] = {}  # (load balancer, "subnets" or "capacity") -> when
        self.may_write_aws_tags = False

    @property
    def _ec2(self) -> Any:
        return ec2_backends[ACCOUNT][self.region]

    def _arn(self, path: str) -> str:
        return f"arn:aws:elasticloadbalancing:{self.region}:{ACCOUNT}:{path}/{secrets.token_hex(8)}"

    def _get(self, what: str, arn: str) -> Row:
        require(
            arn and arn.startswith("arn:") and kind(arn) == what,
            "ValidationError",
            f"'{arn}' is not a valid {what} ARN",
        )
        require(arn in self.live[what], f"{NOT_FOUND[what]}NotFound", f"One or more {what}s not found")
        return self.live[what][arn]

    def _any(self, arn: str) -> Row:
        if kind(arn) == "listener-rule":
            arn = arn.replace(":listener-rule/", ":listener/").rpartition("/")[0]
        return self._get(kind(arn) if kind(arn) in NOT_FOUND else "loadbalancer", arn)

    def _named(self, what: str, name: str) -> Row | None:
        return next((r for r in self.live[what].values() if r[f"{NOT_FOUND[what]}Name"] == name), None)

    def _select(self, what: str, arns: list[str], names: list[str]) -> list[Row]:
        require(len(arns) <= 20 and len(names) <= 20, "ValidationError", "At most 20 can be described at a time")
        found = [self._get(what, arn) for arn in arns] + [row for name in names if (row := self._named(what, name))]
        require(len(found) == len(arns) + len(names), f"{NOT_FOUND[what]}NotFound", f"One or more {what}s not found")
        return found or list(self.live[what].values())

    def _page(self, key: str, rows: list[Row], p: Row) -> Row:
        require(1 <= p.get("PageSize", 400) <= 400, "ValidationError", "PageSize must be 1 to 400")
        start = int(p.get("Marker") or 0)
        end = start + min(p.get("PageSize", 400), self.settings["page_size"])
        return {key: rows[start:end], "NextMarker": str(end) if end < len(rows) else None}

    def _checked_tags(self, tags: list[Row] | None, held: Collection[str] = ()) -> dict[str, str]:
        new = {tag["Key"]: tag.get("Value") or "" for tag in tags or []}
        require(len(new) == len(tags or []), "DuplicateTagKeys", "A tag key was given twice")
        for key, value in new.items():
            fits = 0 < len(key) <= 128 and len(value) <= 256 and TAG_TEXT.fullmatch(key + value)
            require(fits, "ValidationError", f"Tag '{key}' is too long or has a forbidden character")
            require(
                self.may_write_aws_tags or not key.startswith("aws:"),
                "InvalidConfigurationRequest",
                "aws: tags are reserved",
            )
        require(sum(not k.startswith("aws:") for k in {*new, *held}) <= 50, "TooManyTags", "At most 50 tags")
        return new

    def _store(self, arn: str, resource: Row, attributes: dict[str, str], tags: dict[str, str]) -> None:
        self.live[kind(arn)][arn] = resource
        self.attributes[arn], self.born[arn] = attributes, time.monotonic()
        if tags:
            self.tags[arn] = tags

    def _modify_attributes(self, arn: str, p: Row) -> Row:
        new = {a["Key"]: a.get("Value") or "" for a in p.get("Attributes", [])}
        for key, value in new.items():
            require(key in self.attributes[arn], "ValidationError", f"Attribute key '{key}' is not recognized")
            if key.endswith(".enabled") and value != "use_load_balancer_configuration":
                require(
                    value in ("true", "false"), "ValidationError", f"The value of '{key}' must be 'true' or 'false'"
                )
        self.attributes[arn].update(new)
        return {"Attributes": pairs(self.attributes[arn])}
