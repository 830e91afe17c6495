//! Tests the rules of AWS that an emulator is most likely to leave out.

use super::{
    account::{POD, TestAccount, tags},
    load_balancers::{TCP_CHECK, plain, secure, zones},
};
use crate::{
    aws::model::{
        ACCESS_LOG_BUCKET, ACCESS_LOGS, AddressType, Alpn, Arn, CROSS_ZONE, Health,
        ListenerSettings, MutualTls, Protocol, Registration, SECONDARY_IPS, STICKINESS,
        TargetGroupShape, TargetType, Write,
    },
    cloud::ErrorKind::{InvalidTarget, Refused, TooManyTargets},
    k8s::objects::Family,
};

fn target(text: &str) -> Registration {
    Registration {
        target: text.parse().unwrap(),
        outside_vpc: false,
        quic_server_id: None,
        zone: None,
    }
}

fn register(target_group: &Arn, targets: impl IntoIterator<Item = Registration>) -> Write {
    Write::Register { target_group: target_group.clone(), targets: Vec::from_iter(targets) }
}

fn deregister(target_group: &Arn, target: Registration) -> Write {
    Write::Deregister { target_group: target_group.clone(), targets: vec![target] }
}

fn listener(load_balancer: &Arn, port: u16, settings: ListenerSettings) -> Write {
    Write::CreateListener { load_balancer: load_balancer.clone(), port, settings, tags: tags([]) }
}

fn set(of: &Arn, key: &str, value: &str) -> Write {
    Write::SetAttributes { of: of.clone(), attributes: tags([(key, value)]) }
}

impl TestAccount<'_> {
    pub async fn rules_that_emulators_tend_to_miss(&self) {
        // It is in the second zone alone, and the node and its pod are in the first.
        let in_second_zone =
            self.new_load_balancer("strict", |new| new.zones = zones([&self.public[1]]));
        let load_balancer = self.create(in_second_zone).await;
        self.some_attributes_cannot_be_undone(&load_balancer).await;
        self.quic_is_alone_and_needs_server_ids(&load_balancer).await;
        self.targets_are_refused_together(&load_balancer).await;
        self.a_sticky_target_group_needs_a_sticky_action(&load_balancer).await;
        self.mutual_tls_is_kept(&load_balancer).await;
        self.ipv6_addresses_come_only_with_dualstack().await;
    }

    async fn target_group(&self, name: &str, protocol: Protocol, target_type: TargetType) -> Arn {
        let shape = TargetGroupShape {
            protocol,
            port: 80,
            vpc: self.node.vpc.clone(),
            target_type,
            family: Family::Ipv4,
        };
        self.create(Write::CreateTargetGroup {
            name: name.into(),
            shape,
            health: TCP_CHECK,
            tags: tags([]),
        })
        .await
    }

    async fn some_attributes_cannot_be_undone(&self, arn: &Arn) {
        for (key, value) in [
            (ACCESS_LOG_BUCKET, "logs"),
            (ACCESS_LOGS, "true"),
            (ACCESS_LOGS, "false"),
            (SECONDARY_IPS, "2"),
        ] {
            self.write(set(arn, key, value)).await;
        }
        self.refuses(Refused, set(arn, ACCESS_LOG_BUCKET, "")).await;
        self.refuses(Refused, set(arn, SECONDARY_IPS, "1")).await;
    }

    async fn quic_is_alone_and_needs_server_ids(&self, load_balancer: &Arn) {
        let quic = self.target_group("quic", Protocol::Quic, TargetType::Ip).await;
        let udp = self.target_group("udp", Protocol::Udp, TargetType::Ip).await;
        self.create(listener(load_balancer, 443, plain(Protocol::Quic, &quic))).await;
        self.refuses(Refused, listener(load_balancer, 444, plain(Protocol::Quic, &quic))).await;
        self.refuses(Refused, listener(load_balancer, 53, plain(Protocol::Udp, &udp))).await;

        let without_id = target(&format!("{POD}:443"));
        let with_id = Registration {
            quic_server_id: Some("0x0000000000000001".into()),
            ..without_id.clone()
        };
        self.refuses(Refused, register(&quic, [without_id.clone()])).await;
        self.write(register(&quic, [with_id.clone()])).await;
        assert_eq!(self.cloud.registrations(&quic).await, Ok(vec![with_id.clone()]));
        assert_eq!(
            self.cloud.targets(&quic).await,
            Ok([(with_id.target.clone(), Health::Unused)].into())
        );
        self.refuses(InvalidTarget, deregister(&quic, without_id)).await;
        self.write(deregister(&quic, with_id)).await;
    }

    async fn targets_are_refused_together(&self, load_balancer: &Arn) {
        let nodes = self.target_group("nodes", Protocol::Tcp, TargetType::Instance).await;
        let running = target(&format!("{}:30080", self.node.instance.as_ref().unwrap()));
        self.refuses(
            InvalidTarget,
            register(&nodes, [running, target("i-00000000000000000:30080")]),
        )
        .await;
        assert!(self.cloud.targets(&nodes).await.unwrap().is_empty());

        // The VPC's range holds this address, and none of its subnets does.
        let pods = self.target_group("pods", Protocol::Tcp, TargetType::Ip).await;
        let (as_inside, as_outside) = (
            target("10.0.250.1:80"),
            Registration { outside_vpc: true, ..target("10.0.250.1:80") },
        );
        self.refuses(Refused, register(&pods, [as_inside.clone()])).await;
        self.write(register(&pods, [as_outside.clone()])).await;
        self.refuses(Refused, deregister(&pods, as_inside)).await;
        self.write(deregister(&pods, as_outside)).await;

        let on_ports = |address: &str, count: u16| {
            Vec::from_iter((1..=count).map(|port| target(&format!("{address}:{port}"))))
        };
        self.create(listener(load_balancer, 80, plain(Protocol::Tcp, &pods))).await;
        self.write(register(&pods, on_ports(POD, 500))).await;
        self.refuses(TooManyTargets, register(&pods, [target(&format!("{POD}:501"))])).await;
        self.write(register(&pods, on_ports("10.0.16.9", 1))).await;
        self.write(set(load_balancer, CROSS_ZONE, "true")).await;
        self.refuses(TooManyTargets, register(&pods, on_ports("10.0.16.9", 2))).await;
    }

    async fn a_sticky_target_group_needs_a_sticky_action(&self, load_balancer: &Arn) {
        let blue = self.target_group("blue", Protocol::Tcp, TargetType::Ip).await;
        let green = self.target_group("green", Protocol::Tcp, TargetType::Ip).await;
        self.write(set(&blue, STICKINESS, "true")).await;
        let both = |sticky| ListenerSettings {
            forward: [(blue.clone(), 1), (green.clone(), 0)].into(),
            sticky,
            ..plain(Protocol::Tcp, &blue)
        };
        self.refuses(Refused, listener(load_balancer, 81, both(false))).await;
        let arn = self.create(listener(load_balancer, 81, both(true))).await;
        self.write(set(&arn, "tcp.idle_timeout.seconds", "600")).await;
        assert_eq!(
            self.cloud.attributes(&arn).await,
            Ok(tags([("tcp.idle_timeout.seconds", "600")]))
        );
        assert_eq!(self.cloud.rules(&arn).await, Ok(Vec::new()));
    }

    async fn mutual_tls_is_kept(&self, load_balancer: &Arn) {
        let mut settings =
            secure(Alpn::None, &self.target_group("verified", Protocol::Tcp, TargetType::Ip).await);
        settings.tls.as_mut().unwrap().mutual_tls = Some(MutualTls {
            mode: "verify".into(),
            trust_store: Some(
                "arn:aws:elasticloadbalancing:us-east-1:123456789012:truststore/clients/1".into(),
            ),
            ignore_expiry: Some(false),
            advertise_ca_names: None,
            identity_filters: Vec::new(),
        });
        let arn = self.create(listener(load_balancer, 8443, settings.clone())).await;
        let listeners = self.cloud.listeners(load_balancer).await.unwrap();
        assert_eq!(
            listeners.into_iter().find(|found| found.arn == arn).unwrap().settings,
            settings
        );
    }

    async fn ipv6_addresses_come_only_with_dualstack(&self) {
        let arn = self.create(self.new_load_balancer("ipv6", |_| ())).await;
        let with_address = |place, to_dualstack| {
            let mut zones = zones([&self.public[0]]);
            let address = self.public[0].ipv6_cidr.unwrap().hosts().nth(place);
            zones.values_mut().for_each(|zone| zone.ipv6 = address);
            (
                address,
                Write::SetSubnets {
                    load_balancer: arn.clone(),
                    zones,
                    source_nat: None,
                    to_dualstack,
                },
            )
        };
        self.refuses(Refused, with_address(10, false).1).await;
        let (address, write) = with_address(10, true);
        self.write(write).await;
        let found = self.load_balancer(&arn).await;
        assert!(
            found.address_type == AddressType::Dualstack
                && found.has_address(address.unwrap().into())
        );
        self.refuses(Refused, with_address(11, true).1).await;
    }
}
