//! The contract for security groups.

use std::slice::from_ref;

use super::site::{Site, filter, tags};
use crate::{
    cloud::{Fault, GroupSelect, Written},
    model::aws::{GroupId, Rules, SecurityGroup, Write},
};

fn rules(described: &[(&str, &str)]) -> Rules {
    described.iter().map(|(rule, text)| (rule.parse().unwrap(), text.to_string())).collect()
}

impl Site<'_> {
    pub async fn group(&self, id: &GroupId) -> SecurityGroup {
        self.cloud.security_groups(GroupSelect::Ids(from_ref(id))).await.unwrap().remove(0)
    }

    pub async fn groups_are_made_once_and_found(&self) -> GroupId {
        let create = || Write::CreateGroup {
            name: "front".into(),
            description: "Clients".into(),
            vpc: self.node.vpc.clone(),
            tags: tags([("team", "web")]),
        };
        let Written::Group(id) = self.write(create()).await else { panic!("no id came back") };
        self.refuses(Fault::Duplicate, create()).await;
        let group = self.group(&id).await;
        assert_eq!(
            (&group.ingress, &group.egress),
            (&rules(&[]), &rules(&[("all 0.0.0.0/0", ""), ("all ::/0", "")]))
        );

        for (select, found) in [
            (GroupSelect::Ids(&[id.clone(), "sg-00000000000000000".into()]), 1),
            (GroupSelect::Names(&["front".into(), "absent".into()]), 1),
            (GroupSelect::Tagged(&filter("team", &[])), 1),
            (GroupSelect::Tagged(&filter("team", &["db", "web"])), 1),
            (GroupSelect::Tagged(&filter("team", &["w*"])), 0),
            (GroupSelect::Ids(&[]), 0),
            (GroupSelect::Names(&[]), 0),
            (GroupSelect::Naming(&[]), 0),
        ] {
            let groups = self.cloud.security_groups(select).await.unwrap();
            assert_eq!(groups, vec![group.clone(); found], "{select:?}");
        }
        id
    }

    pub async fn rules_change_whole_or_not_at_all(&self, front: &GroupId) {
        let group = || front.clone();
        let authorize = |rules| Write::Authorize { group: group(), rules };
        let revoke = |rules| Write::Revoke { group: group(), rules, relying_on: Rules::new() };
        let (web, new) = (("tcp 80-443 10.0.0.0/8", "ours"), ("tcp 22 10.0.0.0/8", ""));
        let others = [("udp 53 ::/0", ""), ("icmp 3/4 0.0.0.0/0", "mtu"), ("all 10.1.0.0/16", "")];
        let first = rules(&[&[web][..], &others].concat());
        self.write(authorize(first.clone())).await;

        self.refuses(Fault::Duplicate, authorize(rules(&[new, (web.0, "other words")]))).await;
        self.refuses(Fault::NotFound, revoke(rules(&[web, new]))).await;
        self.refuses(Fault::NotFound, authorize(rules(&[("tcp 1 sg-00000000000000000", "")])))
            .await;
        let port = |port| (format!("tcp {port} 10.0.0.0/8").parse().unwrap(), String::new());
        self.refuses(Fault::Refused, authorize((1..=58).map(port).collect())).await;
        assert_eq!(self.group(front).await.ingress, first);

        self.write(Write::Redescribe { group: group(), rules: rules(&[(web.0, "theirs")]) }).await;
        self.write(revoke(rules(&others))).await;
        assert_eq!(self.group(front).await.ingress, rules(&[(web.0, "theirs")]));

        let (node, rules) = self.node_rule(front);
        self.write(Write::Authorize { group: node.clone(), rules }).await;
        let naming = self.cloud.security_groups(GroupSelect::Naming(from_ref(front))).await;
        assert_eq!(naming.unwrap(), [self.group(&node).await]);
    }

    /// The node's group, and a rule for it that names `front`.
    pub fn node_rule(&self, front: &GroupId) -> (GroupId, Rules) {
        (self.node.groups.first().unwrap().clone(), rules(&[(&format!("tcp 8080 {front}"), "")]))
    }
}
