//! Holds the test cases for load balancers.

use std::{collections::BTreeSet, slice::from_ref};

use super::{
    account::{Failure, Outcome, TestAccount},
    requests::{absent, filter, set_subnets, zones},
    resources::Resources,
};
use crate::{
    aws::{
        api::Select,
        model::{Arn, NewLoadBalancer, Switch, Write},
    },
    cloud::ErrorKind::{Duplicate, NotFound, Refused},
};

impl TestAccount<'_> {
    pub async fn a_load_balancer_is_created_once_and_found(&self, created: &Resources) -> Outcome {
        let (cloud, arn, key) = (self.cloud, &created.edge, self.tag_key());
        assert_eq!(&self.create(self.new_edge(&created.frontend)).await?, arn);
        self.refuses(Duplicate, self.new_load_balancer("edge", |_| ())).await?;
        let with_absent_security_group =
            |new: &mut NewLoadBalancer| new.security_groups.extend(["sg-00000000".into()]);
        self.refuses(NotFound, self.new_load_balancer("other", with_absent_security_group)).await?;

        let edge = self.load_balancer(arn).await?;
        let absent_names = (0..30).map(|number| self.name(&format!("no-{number}")));
        let many = Vec::from_iter(absent_names.chain([self.name("edge")]));
        for select in [
            Select::Arns(&[absent(arn), arn.clone(), arn.clone()]),
            Select::Names(&[self.name("absent"), self.name("edge")]),
            Select::Names(&many),
        ] {
            assert_eq!(cloud.load_balancers(select).await?, from_ref(&edge), "{select:?}");
        }
        assert_eq!(cloud.load_balancers(Select::Arns(&[])).await?, []);
        assert!(cloud.load_balancers(Select::All).await?.contains(&edge));

        let lists_both = async || Ok(cloud.search_by_tags(&filter(&key, &[])).await?.len() == 2);
        self.wait_until("a search by tags lists both load balancers", lists_both).await?;
        assert_eq!(cloud.search_by_tags(&filter(&key, &["edge", "db"])).await?, from_ref(arn));
        Ok(())
    }

    pub async fn security_groups_change_only_as_aws_allows(&self, created: &Resources) -> Outcome {
        let set = |arn: &Arn, security_groups, private_link_rules| Write::SetSecurityGroups {
            load_balancer: arn.clone(),
            security_groups,
            private_link_rules,
        };
        let frontend = BTreeSet::from([created.frontend.clone()]);
        self.refuses(Refused, set(&created.bare, frontend.clone(), None)).await?;
        self.refuses(Refused, set(&created.edge, BTreeSet::new(), None)).await?;

        let mut wanted = self.load_balancer(&created.edge).await?;
        wanted.private_link_rules = Some(Switch::Off);
        self.write(set(&created.edge, frontend, wanted.private_link_rules)).await?;
        self.wait_until_active(&created.edge).await?;
        assert_eq!(self.load_balancer(&created.edge).await?, wanted);
        Ok(())
    }

    pub async fn a_subnet_can_be_added(&self, created: &Resources) -> Outcome {
        let [first, second, ..] = &self.subnets[..] else {
            return Err(Failure::Undecided("the case needs two Availability Zones".into()));
        };
        self.write(set_subnets(&created.edge, zones([first, second]))).await?;
        self.wait_until_active(&created.edge).await?;
        let found = self.load_balancer(&created.edge).await?.zones.into_values();
        let found = BTreeSet::from_iter(found.map(|zone| zone.subnet));
        assert_eq!(found, [first.id.clone(), second.id.clone()].into());
        Ok(())
    }
}
