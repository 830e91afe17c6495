"""Tags, through ELB and through the Tagging API."""

import time

from moto.core import DEFAULT_ACCOUNT_ID as ACCOUNT

from nlb.store import Row, Store, pairs, require


class Tags(Store):
    def add_tags(self, p: Row) -> Row:
        require(len(p["ResourceArns"]) == 1, "ValidationError", "Only one resource can be tagged at a time")
        arn = p["ResourceArns"][0]
        self._any(arn)
        require(p.get("Tags"), "ValidationError", "Tags must be specified")
        new = self._checked_tags(p["Tags"], self.tags.get(arn, {}))
        self.tags.setdefault(arn, {}).update(new)
        return {}

    def remove_tags(self, p: Row) -> Row:
        require(
            not any(key.startswith("aws:") for key in p["TagKeys"]),
            "InvalidConfigurationRequest",
            "aws: tags are reserved",
        )
        for arn in p["ResourceArns"]:
            self._any(arn)
            for key in p["TagKeys"]:
                self.tags.get(arn, {}).pop(key, None)
        return {}

    def describe_tags(self, p: Row) -> Row:
        require(
            1 <= len(p.get("ResourceArns", [])) <= 20, "ValidationError", "1 to 20 resources can be described at a time"
        )
        for arn in p["ResourceArns"]:
            self._any(arn)
        cutoff = time.monotonic() - self.settings["new_tags_lag_s"]
        shown = {arn: self.tags.get(arn, {}) if self.born.get(arn, 0) <= cutoff else {} for arn in p["ResourceArns"]}
        return {"TagDescriptions": [{"ResourceArn": arn, "Tags": pairs(shown[arn])} for arn in p["ResourceArns"]]}

    def get_resources(self, p: Row) -> Row:
        """The Tagging API: blind to the never-tagged, late for the new, and still listing the deleted."""
        cutoff = time.monotonic() - self.settings["tag_lag_s"]
        rows = {arn: tags for arn, tags in self.tags.items() if self.born[arn] <= cutoff}
        ec2_kinds = {
            "sg": "security-group",
            "subnet": "subnet",
            "vpc": "vpc",
            "eipalloc": "elastic-ip",
            "i": "instance",
        }
        for id_, tags in self._ec2.tags.items():
            if tags and (what := ec2_kinds.get(id_.split("-")[0])):
                rows[f"arn:aws:ec2:{self.region}:{ACCOUNT}:{what}/{id_}"] = tags

        def wanted(arn: str, tags: dict[str, str]) -> bool:
            type_ = f"{arn.split(':')[2]}:{arn.split(':', 5)[5]}"
            return (
                any(type_.startswith(f) for f in p.get("ResourceTypeFilters") or [""])
                and arn in (p.get("ResourceARNList") or [arn])
                and all(
                    f["Key"] in tags and tags[f["Key"]] in (f.get("Values") or [tags[f["Key"]]])
                    for f in p.get("TagFilters", [])
                )
            )

        found = [{"ResourceARN": arn, "Tags": pairs(tags)} for arn, tags in rows.items() if wanted(arn, tags)]
        start = int(p.get("PaginationToken") or 0)
        end = start + min(p.get("ResourcesPerPage", 100), 100, self.settings["page_size"])
        return {"ResourceTagMappingList": found[start:end], "PaginationToken": str(end) if end < len(found) else ""}
