//! Limits the node rules that a Service can ask for. All namespaces share the nodes' security groups.

use std::collections::BTreeSet;

use crate::{
    aws::{
        model::{NodeRule, Rule},
        plan::{Held, Planned, Planner},
    },
    ledger::Entry,
    model::{Code, Finding},
};

impl Planner<'_> {
    /// Blocks a target group that needs a protected port, or more rules than its namespace may have.
    /// What the record has already stays.
    pub(super) fn check_node_rule_limits(
        &mut self,
        held: &Held,
        node_rules: &BTreeSet<NodeRule>,
    ) -> Planned {
        if !self.config.capabilities.node_rules {
            return Ok(());
        }
        let recorded = || self.record.resources.values().flat_map(|entry| &entry.node_rules);
        let mut warnings = Vec::new();
        for node_rule in node_rules {
            let Some(port) = self.protected_port(&node_rule.rule) else { continue };
            if !recorded().any(|old| old.rule == node_rule.rule) {
                let message =
                    format!("it needs port {port} opened on the nodes, and that port is protected");
                return Err(Finding::blocker(
                    Code::ProtectedPort,
                    &held.resource,
                    message,
                    self.how_to_open(port),
                )
                .into());
            }
            let message = format!(
                "port {port} is protected on the nodes, but a rule that lbctl wrote earlier opens it; that rule stays"
            );
            warnings.push(Finding::warning(
                Code::ProtectedPort,
                &held.resource,
                message,
                self.how_to_open(port),
            ));
        }
        let new = node_rules.difference(&held.entry.node_rules);
        for security_group in BTreeSet::from_iter(new.map(|node_rule| &node_rule.security_group)) {
            self.check_namespace_rule_limit(security_group, |neighbours| {
                // The rules of this target group, and of the one that it replaces, give way to the new ones.
                let source = |entry: &Entry| {
                    entry.role.as_ref().map(|role| {
                        (role.listener, role.target_source.service.clone(), role.target_source.port)
                    })
                };
                let own = self
                    .foreseen()
                    .resources
                    .into_values()
                    .filter(|entry| source(entry) != source(&held.entry));
                let own: Vec<_> = own.flat_map(|entry| entry.node_rules).collect();
                let others = neighbours.iter().flat_map(|entry| &entry.node_rules);
                let in_group = others
                    .chain(&own)
                    .chain(node_rules)
                    .filter(|node_rule| node_rule.security_group == *security_group);
                self.merge_into_ranges(in_group.map(|node_rule| node_rule.rule.clone()))
            })?;
        }
        warnings.into_iter().for_each(|warning| self.draft.find(warning));
        Ok(())
    }

    /// Returns the rule's port, if it is protected and the Service's namespace may not open it.
    pub(super) fn protected_port(&self, rule: &Rule) -> Option<u16> {
        let port = rule.single_port()?;
        let may_open =
            self.limits().is_some_and(|limits| limits.open_protected_ports.contains(&port));
        (self.config.security_groups.protected_ports.contains(&port) && !may_open).then_some(port)
    }

    fn how_to_open(&self, port: u16) -> String {
        let namespace = self.mark.owner.service().map_or("NAME", |service| &service.namespace);
        format!(
            "use another target port or health check port; or have an operator add {port} to \
             namespaces.{namespace}.open-protected-ports in lbctl.toml"
        )
    }
}
