//! Holds the test cases for target groups and their targets.

use super::{
    account::{Outcome, TestAccount, assert_fails},
    requests::{TCP_CHECK, absent, deregister, inside_vpc, register, set_attribute},
    resources::{Resources, TARGET_PORT},
};
use crate::{
    aws::{
        api::Select,
        model::{
            DEREGISTRATION_DELAY, Health, HealthCheck, HealthPort, HealthProtocol, Protocol, Write,
        },
    },
    cloud::ErrorKind::{Duplicate, NotFound, Refused},
};

impl TestAccount<'_> {
    pub async fn a_target_group_is_created_once(&self, created: &Resources) -> Outcome {
        assert_eq!(self.create_target_group("web", Protocol::Tcp).await?, created.web);
        self.refuses(Duplicate, self.new_target_group("web", |shape| shape.port = 9090)).await
    }

    pub async fn a_health_check_can_change(&self, created: &Resources) -> Outcome {
        let spare = &created.spare;
        let set = |health| Write::SetHealthCheck { target_group: spare.clone(), health };
        self.refuses(Refused, set(HealthCheck { timeout: 11, ..TCP_CHECK })).await?;
        let http = HealthCheck {
            protocol: HealthProtocol::Http,
            port: HealthPort::Fixed(10256),
            path: Some("/healthz".into()),
            success_codes: Some("200".into()),
            ..TCP_CHECK
        };
        for (health, select) in [
            (http, Select::Arns(&[spare.clone(), absent(spare)])),
            (TCP_CHECK, Select::Names(&[self.name("spare"), self.name("absent")])),
        ] {
            self.write(set(health.clone())).await?;
            let found = self.cloud.target_groups(select).await?;
            let found = Vec::from_iter(found.iter().map(|target_group| {
                (&target_group.arn, &target_group.health, &target_group.load_balancer)
            }));
            assert_eq!(found, [(spare, &health, &None)]);
        }
        Ok(())
    }

    pub async fn targets_can_be_registered_and_deregistered_twice(
        &self,
        created: &Resources,
    ) -> Outcome {
        let [staying, leaving] =
            [TARGET_PORT, 8081].map(|port| inside_vpc(self.target_on_port(port)));
        for (target_group, is_unused) in [(&created.web, false), (&created.spare, true)] {
            self.write(set_attribute(target_group, DEREGISTRATION_DELAY, "0")).await?;
            self.write(register(target_group, [staying.clone(), leaving.clone()])).await?;
            self.write(register(target_group, [staying.clone()])).await?;
            self.write(deregister(target_group, leaving.clone())).await?;
            self.write(deregister(target_group, leaving.clone())).await?;

            let targets = async || self.cloud.targets(target_group).await;
            let has_left = async || Ok(!targets().await?.contains_key(&leaving.target));
            self.wait_until("a deregistered target is gone", has_left).await?;
            let found = targets().await?.into_iter();
            let found = found.map(|(target, health)| (target, health == Health::Unused));
            assert_eq!(Vec::from_iter(found), [(staying.target.clone(), is_unused)]);
        }
        let absent = absent(&created.spare);
        assert_fails(NotFound, &absent, self.cloud.targets(&absent).await)
    }
}
