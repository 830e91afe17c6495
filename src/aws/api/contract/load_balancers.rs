//! Tests the contract for load balancers, listeners and target groups.

use std::{
    collections::{BTreeMap, BTreeSet},
    slice::from_ref,
};

use super::account::{POD, TestAccount, absent, filter, tags};
use crate::{
    aws::{
        api::Select,
        model::{
            AddressType, Alpn, Arn, DELETION_PROTECTION, Health, HealthCheck, HealthPort,
            HealthProtocol, ListenerSettings, LoadBalancer, NewLoadBalancer, Protocol,
            Registration, Rules, Scheme, SecurityGroupId, Subnet, Switch, Taggable, Target,
            TargetGroupShape, TargetType, Tls, Write, Zone, default_listener_attributes,
            default_load_balancer_attributes, default_target_group_attributes,
        },
    },
    cloud::ErrorKind::{Duplicate, InUse, NotFound, Refused},
    k8s::objects::Family,
};

pub const TCP_CHECK: HealthCheck = HealthCheck {
    protocol: HealthProtocol::Tcp,
    port: HealthPort::Traffic,
    path: None,
    success_codes: None,
    interval: 10,
    timeout: 10,
    healthy_threshold: 3,
    unhealthy_threshold: 3,
};

pub fn zones<const N: usize>(subnets: [&Subnet; N]) -> BTreeMap<String, Zone> {
    subnets.map(|subnet| (subnet.zone.clone(), Zone::new(subnet.id.clone()))).into()
}

fn certificate(name: &str) -> Arn {
    format!("arn:aws:acm:us-east-1:123456789012:certificate/{name}").into()
}

pub fn plain(protocol: Protocol, target_group: &Arn) -> ListenerSettings {
    ListenerSettings {
        order: None,
        protocol,
        forward: [(target_group.clone(), 1)].into(),
        sticky: false,
        tls: None,
    }
}

pub fn secure(alpn: Alpn, target_group: &Arn) -> ListenerSettings {
    let policy = "ELBSecurityPolicy-TLS13-1-2-2021-06".into();
    let tls = Tls { certificate: certificate("main"), policy, alpn, mutual_tls: None };
    ListenerSettings { tls: Some(tls), ..plain(Protocol::Tls, target_group) }
}

fn inside(target: &Target) -> Vec<Registration> {
    vec![Registration {
        target: target.clone(),
        outside_vpc: false,
        quic_server_id: None,
        zone: None,
    }]
}

impl TestAccount<'_> {
    pub async fn load_balancer(&self, arn: &Arn) -> LoadBalancer {
        self.cloud.load_balancers(Select::Arns(from_ref(arn))).await.unwrap().remove(0)
    }

    pub fn new_load_balancer(
        &self,
        name: &str,
        change: impl FnOnce(&mut NewLoadBalancer),
    ) -> Write {
        let mut new = NewLoadBalancer {
            name: name.into(),
            scheme: Scheme::InternetFacing,
            address_type: AddressType::Ipv4,
            zones: zones([&self.public[0]]),
            security_groups: BTreeSet::new(),
            source_nat: false,
            tags: tags([("team", name)]),
        };
        change(&mut new);
        Write::CreateLoadBalancer(new.into())
    }

    pub async fn load_balancers_are_made_once_and_found(&self, frontend: &SecurityGroupId) -> Arn {
        let cloud = self.cloud;
        let fixed = |new: &mut NewLoadBalancer| {
            new.zones
                .values_mut()
                .for_each(|zone| zone.allocation = Some(self.eip.allocation.clone()));
            new.security_groups.insert(frontend.clone());
        };
        let arn = self.create(self.new_load_balancer("edge", fixed)).await;
        assert_eq!(self.create(self.new_load_balancer("edge", fixed)).await, arn);
        self.refuses(Duplicate, self.new_load_balancer("edge", |_| ())).await;
        self.refuses(InUse, self.new_load_balancer("other", fixed)).await;
        self.refuses(Refused, self.new_load_balancer("internal-x", |_| ())).await;
        let lost = |new: &mut NewLoadBalancer| new.security_groups.extend(["sg-00000000".into()]);
        self.refuses(NotFound, self.new_load_balancer("other", lost)).await;

        let edge = self.load_balancer(&arn).await;
        assert!(edge.has_address(self.eip.ip.into()));
        assert!(cloud.addresses().await.unwrap()[0].held_by.is_some());
        assert_eq!(
            cloud.attributes(&arn).await.unwrap(),
            default_load_balancer_attributes(edge.scheme)
        );
        let many = Vec::from_iter((0..30).map(|n| format!("absent-{n}")).chain(["edge".into()]));
        let bare = self.create(self.new_load_balancer("bare", |_| ())).await;
        for select in [
            Select::Arns(&[absent(&arn), arn.clone(), arn.clone()]),
            Select::Names(&["absent".into(), "edge".into()]),
            Select::Names(&many),
        ] {
            assert_eq!(cloud.load_balancers(select).await.unwrap(), from_ref(&edge), "{select:?}");
        }
        assert_eq!(cloud.load_balancers(Select::Arns(&[])).await.unwrap(), []);
        assert_eq!(cloud.load_balancers(Select::All).await.unwrap().len(), 2);
        assert_eq!(
            cloud.search_by_tags(&filter("team", &["edge", "db"])).await.unwrap(),
            from_ref(&arn)
        );
        assert_eq!(cloud.search_by_tags(&filter("team", &[])).await.unwrap().len(), 2);

        let security_groups = [frontend.clone()].into();
        let late = Write::SetSecurityGroups {
            load_balancer: bare,
            security_groups,
            private_link_rules: None,
        };
        self.refuses(Refused, late).await;
        arn
    }

    pub async fn load_balancers_change_only_as_aws_allows(
        &self,
        arn: &Arn,
        frontend: &SecurityGroupId,
    ) {
        let set_subnets = |zones| Write::SetSubnets {
            load_balancer: arn.clone(),
            zones,
            source_nat: None,
            to_dualstack: false,
        };
        let set_security_groups = |security_groups, private_link_rules| Write::SetSecurityGroups {
            load_balancer: arn.clone(),
            security_groups,
            private_link_rules,
        };
        self.refuses(Refused, set_subnets(zones([&self.private[0]]))).await;
        self.refuses(Refused, set_security_groups(BTreeSet::new(), None)).await;

        let mut wanted = self.load_balancer(arn).await;
        wanted.zones.extend(zones([&self.public[1]]));
        wanted.private_link_rules = Some(Switch::Off);
        wanted.address_type = AddressType::Dualstack;
        self.write(set_subnets(wanted.zones.clone())).await;
        self.write(set_security_groups([frontend.clone()].into(), wanted.private_link_rules)).await;
        self.write(Write::SetAddressType { load_balancer: arn.clone(), to: wanted.address_type })
            .await;
        assert_eq!(self.load_balancer(arn).await, wanted);

        for units in [3000, 0] {
            self.write(Write::SetCapacity { load_balancer: arn.clone(), units }).await;
            assert_eq!(self.cloud.capacity(arn).await, Ok(units));
        }
    }

    pub async fn target_groups_are_made_once_and_found(&self) -> [Arn; 2] {
        let create = |name: &str, port| Write::CreateTargetGroup {
            name: name.into(),
            shape: TargetGroupShape {
                protocol: Protocol::Tcp,
                port,
                vpc: self.node.vpc.clone(),
                target_type: TargetType::Ip,
                family: Family::Ipv4,
            },
            health: TCP_CHECK,
            tags: tags([]),
        };
        let web = self.create(create("web", 8080)).await;
        assert_eq!(self.create(create("web", 8080)).await, web);
        self.refuses(Duplicate, create("web", 9090)).await;
        let spare = self.create(create("spare", 8080)).await;
        let defaults = default_target_group_attributes(Protocol::Tcp, TargetType::Ip);
        assert_eq!(self.cloud.attributes(&web).await.unwrap(), defaults);

        let set = |health| Write::SetHealthCheck { target_group: web.clone(), health };
        self.refuses(Refused, set(HealthCheck { timeout: 11, ..TCP_CHECK })).await;
        let http = HealthCheck {
            protocol: HealthProtocol::Http,
            port: HealthPort::Fixed(10256),
            path: Some("/healthz".into()),
            success_codes: Some("200".into()),
            ..TCP_CHECK
        };
        for (health, select) in [
            (http, Select::Arns(&[web.clone(), absent(&web)])),
            (TCP_CHECK, Select::Names(&["web".into(), "absent".into()])),
        ] {
            self.write(set(health.clone())).await;
            let found = self.cloud.target_groups(select).await.unwrap();
            let found = Vec::from_iter(found.iter().map(|target_group| {
                (&target_group.arn, &target_group.health, &target_group.load_balancer)
            }));
            assert_eq!(found, [(&web, &health, &None)]);
        }
        [web, spare]
    }

    pub async fn listeners_need_a_target_group_that_fits(
        &self,
        on: &Arn,
        web: &Arn,
        spare: &Arn,
    ) -> Arn {
        let cloud = self.cloud;
        let create = |load_balancer: &Arn, settings| Write::CreateListener {
            load_balancer: load_balancer.clone(),
            port: 443,
            settings,
            tags: tags([]),
        };
        let tcp = || plain(Protocol::Tcp, web);
        self.refuses(Refused, create(on, plain(Protocol::Udp, web))).await;
        self.refuses(NotFound, create(on, plain(Protocol::Tcp, &absent(web)))).await;
        let arn = self.create(create(on, tcp())).await;
        assert_eq!(self.create(create(on, tcp())).await, arn);
        self.refuses(Duplicate, create(on, plain(Protocol::Tcp, spare))).await;
        let bare = cloud.load_balancers(Select::Names(&["bare".into()])).await.unwrap().remove(0);
        self.refuses(Refused, create(&bare.arn, tcp())).await;
        assert_eq!(cloud.attributes(&arn).await.unwrap(), default_listener_attributes());
        let target_group =
            cloud.target_groups(Select::Arns(from_ref(web))).await.unwrap().remove(0);
        assert_eq!(target_group.load_balancer.as_ref(), Some(on));
        assert_eq!(cloud.listeners(&absent(on)).await.unwrap_err().kind, NotFound);

        let forward = [(web.clone(), 1), (spare.clone(), 0)].into();
        for settings in [
            secure(Alpn::Http2Preferred, web),
            ListenerSettings { forward, sticky: true, ..tcp() },
            secure(Alpn::Http2Only, web),
            secure(Alpn::None, web),
        ] {
            let listener = arn.clone();
            self.write(Write::ModifyListener { listener, settings: settings.clone() }).await;
            assert_eq!(cloud.listeners(on).await.unwrap()[0].settings, settings);
        }
        arn
    }

    pub async fn certificates_come_and_go(&self, on: &Arn) {
        let add =
            |name| Write::AddCertificate { listener: on.clone(), certificate: certificate(name) };
        let remove = |name| Write::RemoveCertificate {
            listener: on.clone(),
            certificate: certificate(name),
        };
        self.refuses(Refused, remove("main")).await;
        for write in [add("old"), add("new"), add("new"), add("other"), remove("old")] {
            self.write(write).await;
        }
        let left = ["new", "other"].map(certificate).into();
        assert_eq!(self.cloud.certificates(on).await, Ok(left));
    }

    pub async fn targets_come_and_go(&self, attached: &Arn, spare: &Arn) {
        let register = |target_group: &Arn, targets| Write::Register {
            target_group: target_group.clone(),
            targets,
        };
        let [pod, gone, far]: [Target; 3] =
            [POD, "10.0.49.2", "192.168.0.1"].map(|ip| format!("{ip}:8080").parse().unwrap());
        self.refuses(Refused, register(attached, [inside(&pod), inside(&far)].concat())).await;
        assert!(self.cloud.targets(attached).await.unwrap().is_empty());

        for (target_group, health) in [(attached, Health::Healthy), (spare, Health::Unused)] {
            let deregister =
                || Write::Deregister { target_group: target_group.clone(), targets: inside(&gone) };
            self.write(register(target_group, [inside(&pod), inside(&gone)].concat())).await;
            self.write(register(target_group, inside(&pod))).await;
            self.write(deregister()).await;
            self.write(deregister()).await;
            assert_eq!(self.cloud.targets(target_group).await, Ok([(pod.clone(), health)].into()));
        }
        let outside =
            Registration { target: far, outside_vpc: true, quic_server_id: None, zone: None };
        self.write(register(attached, vec![outside])).await;
        assert_eq!(self.cloud.targets(&absent(spare)).await.unwrap_err().kind, NotFound);
    }

    pub async fn tags_and_attributes_change_key_by_key(
        &self,
        arns: &[&Arn; 3],
        frontend: &SecurityGroupId,
    ) {
        let wanted = tags([("empty", ""), ("team", "core")]);
        let elb = arns.map(|arn| Taggable::Elb(arn.clone()));
        for subject in elb.iter().cloned().chain([Taggable::SecurityGroup(frontend.clone())]) {
            let remove = |keys| Write::RemoveTags { from: subject.clone(), keys };
            for tags in [tags([("old", "1")]), wanted.clone()] {
                self.write(Write::AddTags { to: subject.clone(), tags }).await;
            }
            self.write(remove(["old".into(), "never".into()].into())).await;
            self.write(remove(BTreeSet::new())).await;
        }
        for tags in [tags([("list", "a,b")]), tags([("aws:made-by", "me")])] {
            self.refuses(Refused, Write::AddTags { to: elb[0].clone(), tags }).await;
        }
        let asked = Vec::from_iter(arns.iter().flat_map(|&arn| [arn.clone(), absent(arn)]));
        let each = arns.map(|arn| (arn.clone(), wanted.clone()));
        assert_eq!(self.cloud.tags(&asked).await, Ok(each.into()));
        assert_eq!(self.security_group(frontend).await.tags, wanted);

        let changes =
            [(DELETION_PROTECTION, "true"), ("deregistration_delay.timeout_seconds", "5")];
        self.cloud.attributes(arns[1]).await.expect_err("a TLS listener has no attributes");
        for (arn, change) in [arns[0], arns[2]].into_iter().zip(changes) {
            let set = |attributes| Write::SetAttributes { of: arn.clone(), attributes };
            let mut wanted = self.cloud.attributes(arn).await.unwrap();
            self.refuses(Refused, set(tags([change, ("no.such.key", "1")]))).await;
            assert_eq!(self.cloud.attributes(arn).await.as_ref(), Ok(&wanted));
            self.write(set(tags([change]))).await;
            wanted.extend(tags([change]));
            assert_eq!(self.cloud.attributes(arn).await, Ok(wanted));
        }
    }

    pub async fn what_is_in_use_cannot_be_deleted(
        &self,
        load_balancer: &Arn,
        web: &Arn,
        frontend: &SecurityGroupId,
    ) {
        let delete = |arn: &Arn| Write::Delete(arn.clone());
        let delete_security_group = || Write::DeleteSecurityGroup(frontend.clone());
        self.refuses(InUse, delete(web)).await;
        self.refuses(Refused, delete(load_balancer)).await;
        let listener = self.cloud.listeners(load_balancer).await.unwrap().remove(0).arn;
        let attributes = tags([(DELETION_PROTECTION, "false")]);
        self.write(Write::SetAttributes { of: load_balancer.clone(), attributes }).await;
        for arn in [load_balancer, load_balancer, web, web] {
            self.write(delete(arn)).await;
        }
        self.refuses(NotFound, delete(&listener)).await;
        assert_eq!(self.cloud.addresses().await.unwrap(), from_ref(&self.eip));

        self.refuses(InUse, delete_security_group()).await;
        let (security_group, rules) = self.node_rule(frontend);
        self.write(Write::Revoke { security_group, rules, relying_on: Rules::new() }).await;
        self.write(delete_security_group()).await;
        self.refuses(NotFound, delete_security_group()).await;
    }
}
