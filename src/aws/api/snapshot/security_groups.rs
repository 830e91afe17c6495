//! Applies writes to the security groups of a snapshot.

use ipnet::IpNet;

use super::{
    inventory::{StoredSecurityGroup, open_egress},
    refusal::{Answer, require},
    region::Region,
    tags::check_tags,
};
use crate::{
    aws::model::{IpProtocol, Peer, Rule, Rules, SecurityGroupId, VpcId},
    model::Tags,
};

/// A security group can have this many inbound rules for each IP family.
const RULE_QUOTA: u32 = 60;

impl Region {
    pub(super) fn create_security_group(
        &mut self,
        name: &str,
        description: &str,
        vpc: &VpcId,
        tags: &Tags,
    ) -> Answer<SecurityGroupId> {
        let named = !name.is_empty() && !name.starts_with("sg-") && !description.is_empty();
        require(
            named,
            "InvalidParameterValue",
            "The security group needs a valid name and a description",
        )?;
        [name, description].into_iter().try_for_each(check_text)?;
        let known = self.inventory.vpcs.contains_key(vpc);
        require(known, "InvalidVpcID.NotFound", &format!("The VPC '{vpc}' does not exist"))?;
        check_tags(tags, &Tags::new())?;
        let mut same_name =
            self.index.security_groups_by_name.get(&name.to_lowercase()).into_iter().flatten();
        require(
            !same_name.any(|id| {
                self.security_group(id).is_ok_and(|security_group| security_group.vpc == *vpc)
            }),
            "InvalidGroup.Duplicate",
            &format!("The security group '{name}' already exists for VPC '{vpc}'"),
        )?;
        let id = SecurityGroupId::from(format!("sg-0{}", self.new_id(format!("{vpc}/{name}"))));
        let mut egress = open_egress();
        if self
            .inventory
            .vpcs
            .get(vpc)
            .is_some_and(|stored| stored.cidrs.iter().any(|cidr| matches!(cidr, IpNet::V6(_))))
        {
            let [_, peer] = Peer::anyone();
            egress
                .insert(Rule { protocol: IpProtocol::All, from: -1, to: -1, peer }, String::new());
        }
        let security_group = StoredSecurityGroup {
            name: name.to_owned(),
            vpc: vpc.clone(),
            description: description.to_owned(),
            tags: tags.clone(),
            ingress: Rules::new(),
            egress,
        };
        self.inventory.security_groups.insert(id.clone(), security_group);
        self.index
            .security_groups_by_name
            .entry(name.to_lowercase())
            .or_default()
            .insert(id.clone());
        Ok(id)
    }

    pub(super) fn authorize(&mut self, id: &SecurityGroupId, rules: &Rules) -> Answer {
        let current = &self.security_group(id)?.ingress;
        for (rule, description) in rules {
            rule.peer.security_group().map(|peer| self.security_group(peer)).transpose()?;
            check_text(description)?;
            let message = format!("The rule '{rule}' already exists");
            require(!current.contains_key(rule), "InvalidPermission.Duplicate", &message)?;
        }
        for ipv6 in [false, true] {
            let all = current.keys().chain(rules.keys());
            require(
                all.fold(0, |sum, rule| self.weight(rule, ipv6).saturating_add(sum)) <= RULE_QUOTA,
                "RulesPerSecurityGroupLimitExceeded",
                "The maximum number of rules per security group has been reached",
            )?;
        }
        self.security_group_mut(id)?.ingress.extend(rules.clone());
        Ok(())
    }

    /// Changes the descriptions of existing ingress rules.
    pub(super) fn redescribe(&mut self, id: &SecurityGroupId, rules: &Rules) -> Answer {
        rules.values().try_for_each(|description| check_text(description))?;
        self.ingress_holding(id, rules)?.extend(rules.clone());
        Ok(())
    }

    pub(super) fn revoke(&mut self, id: &SecurityGroupId, rules: &Rules) -> Answer {
        self.ingress_holding(id, rules)?.retain(|rule, _| !rules.contains_key(rule));
        Ok(())
    }

    pub(super) fn delete_security_group(&mut self, id: &SecurityGroupId) -> Answer {
        let name = self.security_group(id)?.name.to_lowercase();
        let inventory = &self.inventory;
        let mut others = inventory.security_groups.iter().filter(|(other, _)| *other != id);
        let in_use = others.any(|(_, other)| other.peers().any(|peer| peer == id))
            || inventory
                .interfaces
                .values()
                .any(|interface| interface.security_groups.contains(id))
            || inventory
                .load_balancers
                .values()
                .any(|load_balancer| load_balancer.security_groups.contains(id));
        require(!in_use, "DependencyViolation", &format!("resource {id} has a dependent object"))?;
        self.inventory.security_groups.remove(id);
        self.index.security_groups_by_name.entry(name).or_default().remove(id);
        Ok(())
    }

    fn ingress_holding(&mut self, id: &SecurityGroupId, rules: &Rules) -> Answer<&mut Rules> {
        let ingress = &mut self.security_group_mut(id)?.ingress;
        let all_exist = rules.keys().all(|rule| ingress.contains_key(rule));
        require(
            all_exist,
            "InvalidPermission.NotFound",
            "The rule does not exist in this security group",
        )?;
        Ok(ingress)
    }

    /// Returns how many rules this rule counts as toward one IP family's quota.
    fn weight(&self, rule: &Rule, ipv6: bool) -> u32 {
        match &rule.peer {
            Peer::Cidr(cidr) => u32::from(matches!(cidr, IpNet::V6(_)) == ipv6),
            Peer::SecurityGroup(_) => 1,
            Peer::PrefixList(list) => {
                self.inventory.prefix_lists.get(&**list).copied().unwrap_or(1)
            }
        }
    }
}

impl StoredSecurityGroup {
    /// Returns the security groups that this security group's rules name.
    pub(super) fn peers(&self) -> impl Iterator<Item = &SecurityGroupId> {
        self.ingress.keys().chain(self.egress.keys()).filter_map(|rule| rule.peer.security_group())
    }
}

fn check_text(text: &str) -> Answer {
    let allowed = |c: char| c.is_ascii_alphanumeric() || " ._-:/()#,@[]+=&;{}!$*".contains(c);
    let message = format!("'{text}' is too long or has a forbidden character");
    require(text.len() <= 255 && text.chars().all(allowed), "InvalidParameterValue", &message)
}
