"""Checks that the lab refuses what AWS refuses."""

from botocore.exceptions import ClientError

from controller import furnish
from environment import client, create, dump, ec2, elb, kube, service, settings, tags, take_calls


def refused(code, call, **arguments):
    try:
        call(**arguments)
    except ClientError as error:
        assert error.response["Error"]["Code"] == code, error
    else:
        raise AssertionError(f"{call.__name__} was not refused with {code}")


def health(group):
    return [
        row["TargetHealth"]["State"]
        for row in elb.describe_target_health(TargetGroupArn=group)["TargetHealthDescriptions"]
    ]


def test_the_lab_refuses_what_aws_refuses(cluster):
    front, eip = cluster.group("front"), ec2.allocate_address()["AllocationId"]
    edge = dict(Name="edge", Type="network", SubnetMappings=[{"SubnetId": cluster.public[0], "AllocationId": eip}])
    arn = elb.create_load_balancer(**edge, Tags=tags({"a": "b"}))["LoadBalancers"][0]["LoadBalancerArn"]
    assert elb.create_load_balancer(**edge)["LoadBalancers"][0]["LoadBalancerArn"] == arn
    refused("DuplicateLoadBalancerName", elb.create_load_balancer, **edge, SecurityGroups=[front])
    refused("ResourceInUse", elb.create_load_balancer, **{**edge, "Name": "other"})
    refused("InvalidConfigurationRequest", elb.set_security_groups, LoadBalancerArn=arn, SecurityGroups=[front])
    refused("ValidationError", elb.add_tags, ResourceArns=[arn], Tags=tags({"a": "b,c"}))
    refused("LoadBalancerNotFound", elb.describe_tags, ResourceArns=[arn, arn + "0"])

    group = elb.create_target_group(Name="web", Protocol="TCP", Port=80, VpcId=cluster.vpc, TargetType="ip")[
        "TargetGroups"
    ][0]["TargetGroupArn"]
    address = cluster.pod_addresses(1)[0][0]
    assert (
        len(
            ec2.describe_network_interfaces(Filters=[{"Name": "addresses.private-ip-address", "Values": [address]}])[
                "NetworkInterfaces"
            ]
        )
        == 1
    )
    elb.register_targets(TargetGroupArn=group, Targets=[{"Id": address}])
    assert health(group) == ["unused"]
    forward = dict(LoadBalancerArn=arn, Port=80, DefaultActions=[{"Type": "forward", "TargetGroupArn": group}])
    refused("IncompatibleProtocols", elb.create_listener, **forward, Protocol="UDP")
    elb.create_listener(**forward, Protocol="TCP")
    assert health(group) == ["healthy"]
    refused("ResourceInUse", elb.delete_target_group, TargetGroupArn=group)

    rule = {"IpProtocol": "tcp", "FromPort": 80, "ToPort": 80}
    sources = {
        "IpRanges": [{"CidrIp": "198.51.100.7/24"}],
        "UserIdGroupPairs": [{"GroupId": front, "Description": "mine"}],
        "PrefixListIds": [{"PrefixListId": "pl-1", "Description": "x"}],
    }
    ec2.authorize_security_group_ingress(GroupId=cluster.node_group, IpPermissions=[{**rule, **sources}])
    shown = ec2.describe_security_groups(GroupIds=[cluster.node_group])["SecurityGroups"][0]["IpPermissions"][0]
    assert (
        shown["IpRanges"][0]["CidrIp"],
        shown["UserIdGroupPairs"][0]["Description"],
        shown["PrefixListIds"][0]["Description"],
    ) == ("198.51.100.0/24", "mine", "x")
    refused(
        "InvalidPermission.Duplicate",
        ec2.authorize_security_group_ingress,
        GroupId=cluster.node_group,
        IpPermissions=[{**rule, "UserIdGroupPairs": [{"GroupId": front}]}],
    )
    refused("DependencyViolation", ec2.delete_security_group, GroupId=front)
    ec2.revoke_security_group_ingress(
        GroupId=cluster.node_group, IpPermissions=[{**rule, "UserIdGroupPairs": [{"GroupId": front}]}]
    )
    ec2.delete_security_group(GroupId=front)

    link = ec2.create_vpc_endpoint_service_configuration(NetworkLoadBalancerArns=[arn])["ServiceConfiguration"][
        "ServiceId"
    ]
    refused("ResourceInUse", elb.delete_load_balancer, LoadBalancerArn=arn)
    ec2.delete_vpc_endpoint_service_configurations(ServiceIds=[link])
    elb.delete_load_balancer(LoadBalancerArn=arn)
    assert dump()["LoadBalancers"] == [] and not ec2.describe_addresses()["Addresses"][0].get("AssociationId")
    assert arn in str(client("resourcegroupstaggingapi").get_resources(TagFilters=[{"Key": "a"}]))

    settings(deny=["elasticloadbalancing:Describe*"], lose_reply_at_write=1)
    refused("AccessDenied", client("elbv2", "lbctl").describe_load_balancers)
    client("elbv2", "lbctl").create_load_balancer(**edge)
    assert [call["error"] for call in take_calls()] == ["AccessDenied", "InternalFailure", None] and len(
        dump()["LoadBalancers"]
    ) == 1


def test_an_interface_takes_no_address_from_outside_its_subnet(cluster):
    eni = ec2.create_network_interface(SubnetId=cluster.public[0])["NetworkInterface"]["NetworkInterfaceId"]
    assign = ec2.assign_private_ip_addresses
    refused("InvalidParameterValue", assign, NetworkInterfaceId=eni, PrivateIpAddresses=["10.0.16.5"])
    assigned = assign(NetworkInterfaceId=eni, PrivateIpAddresses=["10.0.15.5"])["AssignedPrivateIpAddresses"]
    assert {"PrivateIpAddress": "10.0.15.5"} in assigned


def test_tidying_leaves_the_api_server_ready_for_the_same_objects(cluster, bare_apiserver, tidy):
    held = service()
    held["metadata"]["finalizers"] = ["example.com/hold"]
    for _ in range(2):
        furnish(cluster)
        create(held)
        tidy.up()
        assert kube("GET", "/api/v1/nodes")["items"] == []
        assert [
            s["metadata"]["name"]
            for s in kube("GET", "/api/v1/services")["items"]
            if s["metadata"]["namespace"] == "shop"
        ] == []
