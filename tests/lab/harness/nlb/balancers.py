"""Load balancers, and the interfaces and addresses that they hold."""

import ipaddress
import time
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

from moto.ec2.utils import random_private_ip

from nlb.listeners import Listeners
from nlb.store import NAME, Row, pairs, require

LOG_BUCKET, SECONDARY_IPS = "access_logs.s3.bucket", "secondary_ips.auto_assigned.per_subnet"


class Balancers(Listeners):
    def _zones(self, p: Row, scheme: str, own: Collection[str] = ()) -> list[Row]:
        zones = []
        for m in p.get("SubnetMappings") or [{"SubnetId": s} for s in p.get("Subnets", [])]:
            subnet = self._subnet(m["SubnetId"])
            require(subnet, "SubnetNotFound", f"The subnet ID '{m['SubnetId']}' is not valid")
            require(
                subnet.availability_zone[:-1] == self.region,
                "InvalidSubnet",
                "A Network Load Balancer cannot use a subnet in a Local Zone",
            )
            address = {
                key: m[key]
                for key in ("AllocationId", "PrivateIPv4Address", "IPv6Address", "SourceNatIpv6Prefix")
                if key in m
            }
            if "AllocationId" in m:
                eip = self._eip(m["AllocationId"])
                require(eip, "AllocationIdNotFound", "The allocation ID does not exist")
                require(
                    scheme == "internet-facing",
                    "InvalidConfigurationRequest",
                    "Elastic IPs need an internet-facing scheme",
                )
                require(
                    not eip.association_id or m["AllocationId"] in own,
                    "ResourceInUse",
                    "The allocation IDs are not available for use",
                )
                address["IpAddress"] = eip.public_ip
            if "PrivateIPv4Address" in m:
                inside = ipaddress.ip_address(m["PrivateIPv4Address"]) in ipaddress.ip_network(subnet.cidr_block)
                require(
                    scheme == "internal" and inside,
                    "InvalidConfigurationRequest",
                    "A private address needs an internal scheme and must lie in its subnet",
                )
            zones.append(
                {
                    "ZoneName": subnet.availability_zone,
                    "SubnetId": subnet.id,
                    "LoadBalancerAddresses": [address] if address else [],
                }
            )
        require(zones, "ValidationError", "At least one subnet must be specified")
        require(
            len({z["ZoneName"] for z in zones}) == len(zones),
            "InvalidConfigurationRequest",
            "Only one subnet for each Availability Zone",
        )
        return sorted(zones, key=lambda z: z["ZoneName"])

    def _subnet(self, id_: str) -> Any:
        return next((zone[id_] for zone in self._ec2.subnets.values() if id_ in zone), None)

    def _eip(self, allocation: str) -> Any:
        return next((a for a in self._ec2.addresses if a.allocation_id == allocation), None)

    def _plug(self, arn: str, zone: Row) -> None:
        # moto picks an address at random, and does not look whether another interface has it.
        taken = {eni.private_ip_address for eni in self._ec2.enis.values()}
        while (free := random_private_ip(self._subnet(zone["SubnetId"]).cidr_block)) in taken:
            pass
        eni = self._ec2.create_network_interface(
            zone["SubnetId"], free, description="ELB " + arn.split("loadbalancer/")[1]
        )
        self.interfaces[arn, zone["SubnetId"]] = eni
        for address in zone["LoadBalancerAddresses"]:
            if "AllocationId" in address:
                self._ec2.associate_address(eni=eni, allocation_id=address["AllocationId"])

    def _unplug(self, lb: Row, zone: Row) -> None:
        eni = self.interfaces.pop((lb["LoadBalancerArn"], zone["SubnetId"]))
        self.releases.append((time.monotonic() + self.settings["release_s"], eni, lb.get("SecurityGroups") or []))

    def _tick(self) -> None:
        """Frees the interfaces, and so the EIPs and security groups, of deleted load balancers."""
        for due in [r for r in self.releases if r[0] <= time.monotonic()]:
            self.releases.remove(due)
            for eip in [a for a in self._ec2.addresses if a.eni is due[1]]:
                self._ec2.disassociate_address(association_id=eip.association_id)
            self._ec2.enis.pop(due[1].id, None)

    def _holds_group(self, group: str) -> bool:
        held = [lb.get("SecurityGroups") or [] for lb in self.live["loadbalancer"].values()]
        held += [r[2] for r in self.releases]
        held += [groups for until, groups in self.replaced_groups if time.monotonic() < until]
        return any(group in groups for groups in held)

    def _checked_groups(self, groups: list[str]) -> list[str]:
        require(len(groups) <= 5, "InvalidConfigurationRequest", "At most 5 security groups")
        require(
            all(map(self._ec2.get_security_group_from_id, groups)),
            "InvalidSecurityGroup",
            "One or more security groups are invalid",
        )
        return sorted(groups)

    def _shown_balancer(self, lb: Row) -> Row:
        shown = {**lb, "State": {"Code": "active" if self._is_active(lb["LoadBalancerArn"]) else "provisioning"}}
        if self.settings["contrary"]:
            shown["AvailabilityZones"] = [self._with_private_address(lb, zone) for zone in lb["AvailabilityZones"]]
        return shown

    def _with_private_address(self, lb: Row, zone: Row) -> Row:
        chosen = self.interfaces[lb["LoadBalancerArn"], zone["SubnetId"]].private_ip_address
        asked: Row = next(iter(zone["LoadBalancerAddresses"]), {})
        return {**zone, "LoadBalancerAddresses": [{"PrivateIPv4Address": chosen, **asked}]}

    def _is_active(self, arn: str) -> bool:
        since = self.born[arn] + self.settings["provision_s"]
        return time.monotonic() >= max(since, self.busy_until.get((arn, "subnets"), 0))

    def create_load_balancer(self, p: Row) -> Row:
        name, scheme = p["Name"], p.get("Scheme", "internet-facing")
        require(
            NAME.fullmatch(name) and not name.startswith("internal-"),
            "ValidationError",
            f"The load balancer name '{name}' is not valid",
        )
        tags = self._checked_tags(p.get("Tags"))
        wanted = {
            "Type": p.get("Type", "application"),
            "Scheme": scheme,
            "IpAddressType": p.get("IpAddressType", "ipv4"),
            "SecurityGroups": self._checked_groups(p.get("SecurityGroups", [])) or None,
        }
        if lb := self._named("loadbalancer", name):
            subnets = {m["SubnetId"] for m in p.get("SubnetMappings", [])} | set(p.get("Subnets", []))
            same = all(lb[k] == v for k, v in wanted.items()) and subnets == {
                z["SubnetId"] for z in lb["AvailabilityZones"]
            }
            require(
                same,
                "DuplicateLoadBalancerName",
                f"A load balancer with the same name '{name}' exists, but with different settings",
            )
            return {"LoadBalancers": [self._shown_balancer(lb)]}
        zones = self._zones(p, scheme)
        arn = self._arn(f"loadbalancer/{'net' if wanted['Type'] == 'network' else 'app'}/{name}")
        lb = {
            **wanted,
            "LoadBalancerArn": arn,
            "LoadBalancerName": name,
            "DNSName": f"{name}-{arn[-16:]}.elb.{self.region}.amazonaws.com",
            "CanonicalHostedZoneId": "Z26RNL4JYFTOTI",
            "CreatedTime": datetime.now(UTC),
            "VpcId": self._ec2.get_subnet(zones[0]["SubnetId"]).vpc_id,
            "AvailabilityZones": zones,
            "EnablePrefixForIpv6SourceNat": p.get("EnablePrefixForIpv6SourceNat", "off"),
        }
        attributes = {
            "access_logs.s3.enabled": "false",
            "access_logs.s3.bucket": "",
            "access_logs.s3.prefix": "",
            "deletion_protection.enabled": "false",
            "dns_record.client_routing_policy": "any_availability_zone",
            "ipv6.deny_all_igw_traffic": str(scheme == "internal").lower(),
            "load_balancing.cross_zone.enabled": "false",
            "secondary_ips.auto_assigned.per_subnet": "0",
            "zonal_shift.config.enabled": "false",
        }
        self._store(arn, lb, attributes, tags)
        for zone in zones:
            self._plug(arn, zone)
        return {"LoadBalancers": [self._shown_balancer(lb)]}

    def describe_load_balancers(self, p: Row) -> Row:
        found = self._select("loadbalancer", p.get("LoadBalancerArns", []), p.get("Names", []))
        return self._page("LoadBalancers", [self._shown_balancer(lb) for lb in found], p)

    def delete_load_balancer(self, p: Row) -> Row:
        arn = p["LoadBalancerArn"]
        if lb := self.live["loadbalancer"].get(arn):
            protected = self.attributes[arn]["deletion_protection.enabled"] == "true"
            require(
                not protected,
                "OperationNotPermitted",
                f"Load balancer '{arn}' cannot be deleted because deletion protection is enabled",
            )
            serving = any(arn in c.network_load_balancer_arns for c in self._ec2.configurations.values())
            require(
                not serving,
                "ResourceInUse",
                f"Load balancer '{arn}' cannot be deleted because it is currently associated with another service",
            )
            for listener in self._listeners(arn):
                self.delete_listener(listener)
            for zone in lb["AvailabilityZones"]:
                self._unplug(lb, zone)
            del self.live["loadbalancer"][arn]
        return {}

    def set_security_groups(self, p: Row) -> Row:
        lb = self._get("loadbalancer", p["LoadBalancerArn"])
        require(
            lb["SecurityGroups"],
            "InvalidConfigurationRequest",
            "Security groups cannot be set on a Network Load Balancer created without any",
        )
        require(p.get("SecurityGroups"), "ValidationError", "A security group must be specified")
        old, lb["SecurityGroups"] = lb["SecurityGroups"], self._checked_groups(p["SecurityGroups"])
        self.replaced_groups.append((time.monotonic() + self.settings["lag_s"], old))
        flag = "EnforceSecurityGroupInboundRulesOnPrivateLinkTraffic"
        if flag in p:
            lb[flag] = p[flag]
        return {"SecurityGroupIds": lb["SecurityGroups"], flag: lb.get(flag)}

    def set_subnets(self, p: Row) -> Row:
        lb = self._get("loadbalancer", p["LoadBalancerArn"])
        old = {z["ZoneName"]: z for z in lb["AvailabilityZones"]}
        own = [a.get("AllocationId") for z in old.values() for a in z["LoadBalancerAddresses"]]
        new = {z["ZoneName"]: z for z in self._zones(p, lb["Scheme"], own)}
        to_dualstack = lb["IpAddressType"] == "ipv4" and p.get("IpAddressType") == "dualstack"
        for name in old.keys() & new.keys():
            asked = dict(next(iter(new[name]["LoadBalancerAddresses"]), {}))
            ipv6 = asked.pop("IPv6Address", None) if to_dualstack else None
            held = self._with_private_address(lb, old[name])["LoadBalancerAddresses"][0]
            kept = old[name]["SubnetId"] == new[name]["SubnetId"] and asked.items() <= held.items()
            require(kept, "InvalidConfigurationRequest", f"The subnet and address in {name} cannot be changed in place")
            if ipv6:
                before: Row = next(iter(old[name]["LoadBalancerAddresses"]), {})
                old[name] = {**old[name], "LoadBalancerAddresses": [{**before, "IPv6Address": ipv6}]}
        for name in old.keys() - new.keys():
            self._unplug(lb, old[name])
            if self.settings["contrary"]:
                self.busy_until[lb["LoadBalancerArn"], "subnets"] = time.monotonic() + self.settings["provision_s"]
        if self.settings["contrary"]:
            lb["EnablePrefixForIpv6SourceNat"] = "off"
        for name in new.keys() - old.keys():
            self._plug(lb["LoadBalancerArn"], new[name])
        lb["AvailabilityZones"] = [old.get(name, zone) for name, zone in new.items()]
        lb.update({k: p[k] for k in ("IpAddressType", "EnablePrefixForIpv6SourceNat") if k in p})
        return {"AvailabilityZones": lb["AvailabilityZones"], "IpAddressType": lb["IpAddressType"]}

    def set_ip_address_type(self, p: Row) -> Row:
        self._get("loadbalancer", p["LoadBalancerArn"])["IpAddressType"] = p["IpAddressType"]
        return {"IpAddressType": p["IpAddressType"]}

    def describe_load_balancer_attributes(self, p: Row) -> Row:
        return {
            "Attributes": pairs(self.attributes[self._get("loadbalancer", p["LoadBalancerArn"])["LoadBalancerArn"]])
        }

    def modify_load_balancer_attributes(self, p: Row) -> Row:
        arn = self._get("loadbalancer", p["LoadBalancerArn"])["LoadBalancerArn"]
        asked = {a["Key"]: a.get("Value") or "" for a in p.get("Attributes", [])}
        before, after = self.attributes[arn], self.attributes[arn] | asked
        require(asked.get(LOG_BUCKET) != "", "ValidationError", f"The value of '{LOG_BUCKET}' cannot be empty")
        require(
            after[LOG_BUCKET] or after["access_logs.s3.enabled"] != "true",
            "ValidationError",
            "Access logs need a bucket",
        )
        require(
            after[SECONDARY_IPS] >= before[SECONDARY_IPS],
            "InvalidConfigurationRequest",
            "The number of secondary IP addresses cannot be decreased",
        )
        return self._modify_attributes(arn, p)

    def describe_capacity_reservation(self, p: Row) -> Row:
        lb = self._get("loadbalancer", p["LoadBalancerArn"])
        return {
            "DecreaseRequestsRemaining": 2,
            "MinimumLoadBalancerCapacity": lb.get("Capacity"),
            "CapacityReservationState": [],
        }

    def modify_capacity_reservation(self, p: Row) -> Row:
        arn = p["LoadBalancerArn"]
        lb = self._get("loadbalancer", arn)
        require(self._is_active(arn), "InvalidConfigurationRequest", "The load balancer is not active")
        require(
            time.monotonic() >= self.busy_until.get((arn, "capacity"), 0),
            "CapacityReservationPending",
            "There is a pending capacity reservation",
        )
        self.busy_until[arn, "capacity"] = time.monotonic() + self.settings["capacity_s"]
        lb["Capacity"] = p.get("MinimumLoadBalancerCapacity")
        return self.describe_capacity_reservation(p)
