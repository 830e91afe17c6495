//! Holds the test cases for listeners.

use std::slice::from_ref;

use super::{
    account::{Outcome, TestAccount, assert_fails},
    requests::{
        absent, create_listener, deregister, forward_to, inside_vpc, register, set_attribute,
    },
    resources::{LISTENER_PORT, Resources},
};
use crate::{
    aws::{
        api::Select,
        model::{ListenerSettings, Protocol, Registration, STICKINESS, Write},
    },
    cloud::ErrorKind::{Duplicate, InvalidTarget, NotFound, Refused},
};

impl TestAccount<'_> {
    pub async fn a_listener_needs_a_free_port_and_an_unused_target_group(
        &self,
        created: &Resources,
    ) -> Outcome {
        let Resources { edge, bare, web, spare, listener, .. } = created;
        let tcp = |target_group| forward_to(target_group, Protocol::Tcp);
        assert_eq!(&self.create(create_listener(edge, LISTENER_PORT, tcp(web))).await?, listener);
        self.refuses(Duplicate, create_listener(edge, LISTENER_PORT, tcp(spare))).await?;
        self.refuses(Refused, create_listener(edge, 80, forward_to(web, Protocol::Udp))).await?;
        self.refuses(NotFound, create_listener(edge, 80, forward_to(&absent(web), Protocol::Tcp)))
            .await?;
        self.refuses(Refused, create_listener(bare, 80, tcp(web))).await?;

        let target_group = self.cloud.target_groups(Select::Arns(from_ref(web))).await?.remove(0);
        assert_eq!(target_group.load_balancer.as_ref(), Some(edge));
        let absent = absent(edge);
        assert_fails(NotFound, &absent, self.cloud.listeners(&absent).await)
    }

    pub async fn a_listener_keeps_its_weights(&self, created: &Resources) -> Outcome {
        let Resources { edge, web, spare, listener, .. } = created;
        let single = forward_to(web, Protocol::Tcp);
        let forward = [(web.clone(), 1), (spare.clone(), 0)].into();
        for settings in [ListenerSettings { forward, sticky: true, ..single.clone() }, single] {
            let listener = listener.clone();
            self.write(Write::ModifyListener { listener, settings: settings.clone() }).await?;
            assert_eq!(self.cloud.listeners(edge).await?[0].settings, settings);
        }
        Ok(())
    }

    pub async fn a_sticky_target_group_needs_a_sticky_action(
        &self,
        created: &Resources,
    ) -> Outcome {
        let blue = self.create_target_group("blue", Protocol::Tcp).await?;
        let green = self.create_target_group("green", Protocol::Tcp).await?;
        self.write(set_attribute(&blue, STICKINESS, "true")).await?;
        let both = |sticky| ListenerSettings {
            forward: [(blue.clone(), 1), (green.clone(), 0)].into(),
            sticky,
            ..forward_to(&blue, Protocol::Tcp)
        };
        self.refuses(Refused, create_listener(&created.bare, 81, both(false))).await?;
        let arn = self.create(create_listener(&created.bare, 81, both(true))).await?;
        self.write(set_attribute(&arn, "tcp.idle_timeout.seconds", "600")).await?;
        assert_eq!(self.cloud.attributes(&arn).await?["tcp.idle_timeout.seconds"], "600");
        assert_eq!(self.cloud.rules(&arn).await?, []);
        Ok(())
    }

    pub async fn a_quic_listener_excludes_udp_and_needs_server_ids(
        &self,
        created: &Resources,
    ) -> Outcome {
        let quic = self.create_target_group("quic", Protocol::Quic).await?;
        let udp = self.create_target_group("udp", Protocol::Udp).await?;
        let on_port = |port, settings| create_listener(&created.bare, port, settings);
        self.create(on_port(443, forward_to(&quic, Protocol::Quic))).await?;
        self.refuses(Refused, on_port(444, forward_to(&quic, Protocol::Quic))).await?;
        self.refuses(Refused, on_port(53, forward_to(&udp, Protocol::Udp))).await?;

        let without_id = inside_vpc(self.target_on_port(443));
        let quic_server_id = Some("0x0000000000000001".into());
        let with_id = Registration { quic_server_id, ..without_id.clone() };
        self.refuses(Refused, register(&quic, [without_id.clone()])).await?;
        self.write(register(&quic, [with_id.clone()])).await?;
        assert_eq!(self.cloud.registrations(&quic).await?, from_ref(&with_id));
        assert!(self.cloud.targets(&quic).await?.keys().eq([&with_id.target]));
        self.refuses(InvalidTarget, deregister(&quic, without_id)).await?;
        self.write(deregister(&quic, with_id)).await?;
        Ok(())
    }
}
