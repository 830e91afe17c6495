// A CDK app around one NLB. Constructs that are no part of the NLB have names that start with "Other".

import { App, Fn, Stack, Tags } from "aws-cdk-lib";
import * as acm from "aws-cdk-lib/aws-certificatemanager";
import * as ec2 from "aws-cdk-lib/aws-ec2";
import * as elb from "aws-cdk-lib/aws-elasticloadbalancingv2";
import * as route53 from "aws-cdk-lib/aws-route53";
import { LoadBalancerTarget } from "aws-cdk-lib/aws-route53-targets";

/** Builds the app, and returns the stack that has the NLB. `arn` is that of the deployed NLB. */
export function build(app: App, arn: string): Stack {
  Tags.of(app).add("kubernetes.io/cluster/prod", "owned");
  const network = new Stack(app, "Network");
  const vpc = new ec2.Vpc(network, "OtherVpc", { natGateways: 1, restrictDefaultSecurityGroup: false });
  const front = new ec2.SecurityGroup(network, "Front", { vpc, allowAllOutbound: false, disableInlineRules: true });
  const nodes = new ec2.SecurityGroup(network, "OtherNodes", { vpc });
  front.addIngressRule(ec2.Peer.ipv4("198.51.100.0/24"), ec2.Port.tcp(443));
  front.connections.allowTo(nodes, ec2.Port.tcp(8080));

  const address = new ec2.CfnEIP(network, "Address");
  const nlb = new elb.NetworkLoadBalancer(network, "Edge", {
    vpc,
    internetFacing: true,
    securityGroups: [front],
    subnetMappings: [{ subnet: vpc.publicSubnets[0], allocationId: address.attrAllocationId }],
  });
  Tags.of(nlb).add("ingress.k8s.aws/stack", "shop/web");
  const web = new elb.NetworkTargetGroup(network, "Web", { vpc, port: 8080, targetType: elb.TargetType.IP });
  const certificate = (name: string) => new acm.Certificate(network, name, { domainName: `${name}.example.com` });
  nlb.addListener("Plain", { port: 80, defaultTargetGroups: [web] });
  nlb
    .addListener("Tls", { port: 443, certificates: [certificate("Shop")], defaultTargetGroups: [web] })
    .addCertificates("Sni", [certificate("Blog")]);

  const otherNlb = new elb.NetworkLoadBalancer(network, "OtherNlb", { vpc });
  otherNlb.addListener("Plain", { port: 80 }).addTargets("Mail", { port: 8080 });

  const access = new Stack(app, "Access");
  new ec2.VpcEndpointService(access, "PrivateLink", { vpcEndpointServiceLoadBalancers: [nlb] });
  const zone = new route53.PublicHostedZone(access, "OtherZone", { zoneName: "example.com" });
  const alias = (name: string, to: elb.NetworkLoadBalancer) =>
    new route53.ARecord(access, name, {
      zone,
      recordName: name,
      target: route53.RecordTarget.fromAlias(new LoadBalancerTarget(to)),
    });
  alias("Alias", nlb);
  alias("OtherAlias", otherNlb);

  // This listener refers to the NLB by its ARN alone.
  const admin = new elb.CfnTargetGroup(access, "Admin", { vpcId: Fn.importValue("Vpc"), port: 9000, protocol: "TCP" });
  new elb.CfnListener(access, "AdminListener", {
    loadBalancerArn: arn,
    port: 9000,
    protocol: "TCP",
    defaultActions: [{ type: "forward", targetGroupArn: admin.ref }],
  });
  return network;
}
