//! Tests the contract for security groups.

use std::slice::from_ref;

use super::account::{TestAccount, filter, tags};
use crate::{
    aws::{
        api::{SecurityGroupSelect, Written},
        model::{Rules, SecurityGroup, SecurityGroupId, Write},
    },
    cloud::ErrorKind,
};

fn rules(described: &[(&str, &str)]) -> Rules {
    described.iter().map(|(rule, text)| (rule.parse().unwrap(), text.to_string())).collect()
}

impl TestAccount<'_> {
    pub async fn security_group(&self, id: &SecurityGroupId) -> SecurityGroup {
        self.cloud.security_groups(SecurityGroupSelect::Ids(from_ref(id))).await.unwrap().remove(0)
    }

    pub async fn security_groups_are_made_once_and_found(&self) -> SecurityGroupId {
        let create = || Write::CreateSecurityGroup {
            name: "front".into(),
            description: "Clients".into(),
            vpc: self.node.vpc.clone(),
            tags: tags([("team", "web")]),
        };
        let Written::SecurityGroup(id) = self.write(create()).await else {
            panic!("no id came back")
        };
        self.refuses(ErrorKind::Duplicate, create()).await;
        let security_group = self.security_group(&id).await;
        assert_eq!(
            (&security_group.ingress, &security_group.egress),
            (&rules(&[]), &rules(&[("all 0.0.0.0/0", ""), ("all ::/0", "")]))
        );

        for (select, found) in [
            (SecurityGroupSelect::Ids(&[id.clone(), "sg-00000000000000000".into()]), 1),
            (SecurityGroupSelect::Names(&["front".into(), "absent".into()]), 1),
            (SecurityGroupSelect::Tagged(&filter("team", &[])), 1),
            (SecurityGroupSelect::Tagged(&filter("team", &["db", "web"])), 1),
            (SecurityGroupSelect::Tagged(&filter("team", &["w*"])), 0),
            (SecurityGroupSelect::Ids(&[]), 0),
            (SecurityGroupSelect::Names(&[]), 0),
            (SecurityGroupSelect::Naming(&[]), 0),
        ] {
            let security_groups = self.cloud.security_groups(select).await.unwrap();
            assert_eq!(security_groups, vec![security_group.clone(); found], "{select:?}");
        }
        id
    }

    pub async fn rules_change_whole_or_not_at_all(&self, frontend: &SecurityGroupId) {
        let security_group = || frontend.clone();
        let authorize = |rules| Write::Authorize { security_group: security_group(), rules };
        let revoke = |rules| Write::Revoke {
            security_group: security_group(),
            rules,
            relying_on: Rules::new(),
        };
        let (web, new) = (("tcp 80-443 10.0.0.0/8", "ours"), ("tcp 22 10.0.0.0/8", ""));
        let others = [("udp 53 ::/0", ""), ("icmp 3/4 0.0.0.0/0", "mtu"), ("all 10.1.0.0/16", "")];
        let first = rules(&[&[web][..], &others].concat());
        self.write(authorize(first.clone())).await;

        self.refuses(ErrorKind::Duplicate, authorize(rules(&[new, (web.0, "other words")]))).await;
        self.refuses(ErrorKind::NotFound, revoke(rules(&[web, new]))).await;
        self.refuses(ErrorKind::NotFound, authorize(rules(&[("tcp 1 sg-00000000000000000", "")])))
            .await;
        let port = |port| (format!("tcp {port} 10.0.0.0/8").parse().unwrap(), String::new());
        self.refuses(ErrorKind::Refused, authorize((1..=58).map(port).collect())).await;
        assert_eq!(self.security_group(frontend).await.ingress, first);

        self.write(Write::Redescribe {
            security_group: security_group(),
            rules: rules(&[(web.0, "theirs")]),
        })
        .await;
        self.write(revoke(rules(&others))).await;
        assert_eq!(self.security_group(frontend).await.ingress, rules(&[(web.0, "theirs")]));

        let (node, rules) = self.node_rule(frontend);
        self.write(Write::Authorize { security_group: node.clone(), rules }).await;
        let naming =
            self.cloud.security_groups(SecurityGroupSelect::Naming(from_ref(frontend))).await;
        assert_eq!(naming.unwrap(), [self.security_group(&node).await]);
    }

    /// Returns the node's security group, and a rule for it that names `frontend`.
    pub fn node_rule(&self, frontend: &SecurityGroupId) -> (SecurityGroupId, Rules) {
        (
            self.node.security_groups.first().unwrap().clone(),
            rules(&[(&format!("tcp 8080 {frontend}"), "")]),
        )
    }
}
