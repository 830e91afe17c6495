//! What nodes and pods must admit for a target group. The cluster's plan writes the rules.

use std::collections::BTreeSet;

use ipnet::IpNet;

use crate::{
    aws::{
        model::{
            AddressType, Dialect, HealthPort, IpProtocol, NodeRule, Peer, Rule, Scheme,
            SecurityGroupId, Selection, Spec, Subnet, TargetGroupShape, TargetGroupSpec,
        },
        plan::{Held, Planned, Planner, load_balancer::Nlb, signal},
    },
    engine::{Signal, StepId, Verb, is_placeholder},
    k8s::objects::Family,
    ledger::Edit,
    model::{Code, Finding},
};

/// A named `targetPort` gives a target group this port, which no target has.
pub const NO_PORT: u16 = 1;

type NodeRules = BTreeSet<NodeRule>;

/// How traffic and health checks get to a group's targets.
pub struct Route<'r> {
    pub backend: &'r TargetGroupSpec,
    pub shape: &'r TargetGroupShape,
    pub health: HealthPort,
    /// Packets keep their client's address.
    pub shows_clients: bool,
}

impl Route<'_> {
    /// For targets on these ports. Each rule comes with whether it restricts.
    fn rules(
        &self,
        ports: &BTreeSet<u16>,
        clients: &[Peer],
        probes: &[Peer],
        restricts: bool,
    ) -> Vec<(Rule, bool)> {
        let mut rules = Vec::new();
        for &port in ports {
            for transport in self.backend.protocol.transports() {
                rules.extend(
                    clients
                        .iter()
                        .map(|peer| (Rule::port(transport, port, peer.clone()), restricts)),
                );
            }
        }
        for &port in ports {
            let port = if let HealthPort::Fixed(fixed) = self.health { fixed } else { port };
            for probe in probes.iter().map(|peer| Rule::port(IpProtocol::Tcp, port, peer.clone())) {
                if !rules.iter().any(|(rule, _)| rule.covers(&probe)) {
                    rules.push((probe, false));
                }
            }
        }
        rules
    }
}

#[derive(Default)]
pub struct Needs {
    /// While the old targets serve beside the new, and by the new route.
    pub meanwhile: NodeRules,
    pub lasting: NodeRules,
}

impl Needs {
    pub fn restricts(&self) -> bool {
        self.lasting.iter().any(|node_rule| node_rule.restricts)
    }
}

pub(super) fn cidr(subnet: &Subnet, family: Family) -> Option<Peer> {
    match family {
        Family::Ipv4 => subnet.cidr.map(IpNet::V4),
        Family::Ipv6 => subnet.ipv6_cidr.map(IpNet::V6),
    }
    .map(Peer::Cidr)
}

impl Planner<'_> {
    pub(super) fn needed_rules(
        &mut self,
        nlb: &Nlb,
        spec: &Spec,
        held: &Held,
        route: &Route<'_>,
        selection: Option<&Selection>,
    ) -> Planned<Needs> {
        let by_address = nlb.front.peer.is_none() && nlb.front.security_groups.is_empty();
        let restricts = by_address && nlb.restriction(spec).is_some();
        if restricts
            && nlb.after.address_type == AddressType::Dualstack
            && route.shape.family == Family::Ipv4
        {
            let message = "it has no security groups, and its IPv6 clients reach IPv4 targets from its own addresses, past any source ranges";
            let remedy = "use a load balancer with security groups, or one without IPv6";
            return Err(
                Finding::blocker(Code::SourceRanges, &nlb.held.resource, message, remedy).into()
            );
        }
        if restricts && !(route.shows_clients && spec.security.node_rules) {
            let message = "it has no security groups, so only node rules that see clients' addresses could enforce source ranges";
            let remedy = "set the target group attribute preserve_client_ip.enabled=true and let lbctl write node rules, or drop the ranges";
            return Err(
                Finding::blocker(Code::SourceRanges, &nlb.held.resource, message, remedy).into()
            );
        }
        let mut ports: BTreeSet<u16> = match selection {
            Some(selection) => selection.wanted.keys().map(|target| target.port).collect(),
            None => held.entry.targets().iter().map(|target| target.port).collect(),
        };
        if ports.is_empty() && route.shape.target_type == route.backend.target_source.target_type {
            ports.extend(route.backend.port.filter(|port| *port != NO_PORT));
        }
        self.check_egress(nlb, route, &ports);
        if self.adoption.is_some() && !self.takes_over() {
            return Ok(Needs {
                meanwhile: NodeRules::new(),
                lasting: held.entry.node_rules.clone(),
            });
        }
        if !spec.security.node_rules {
            return Ok(Needs::default());
        }
        let (clients, probes) = match &nlb.front.peer {
            Some(security_group) => (
                vec![Peer::SecurityGroup(security_group.clone())],
                vec![Peer::SecurityGroup(security_group.clone())],
            ),
            None => self.peers_by_address(nlb, spec, route),
        };
        if by_address && route.shows_clients && admits_vpc_by_default(nlb, spec) {
            self.check_keeps_clients(held, &clients)?;
        }
        let rules = |ports: &BTreeSet<u16>| {
            let mut rules = route.rules(ports, &clients, &probes, restricts);
            // No rule is written with the capability off. Switching it on must not open a protected port.
            if !self.config.capabilities.node_rules {
                rules.retain(|(rule, _)| self.protected_port(rule).is_none());
            }
            rules
        };
        let old_ports = held.entry.targets().iter().map(|target| target.port).collect();
        let (new_rules, mut old_rules) = (rules(&ports), rules(&old_ports));
        // Targets on their way out get no new rule for a protected port either.
        old_rules.retain(|(rule, _)| self.protected_port(rule).is_none());
        let lasting =
            everywhere(&self.groups_of_targets(held, route.shape, selection)?, &new_rules);
        let old_groups = self.seen.security_groups(
            held.entry.node_rules.iter().map(|node_rule| &node_rule.security_group),
        );
        let old_groups =
            old_groups.into_iter().map(|security_group| security_group.id.clone()).collect();
        let meanwhile = &everywhere(&old_groups, &old_rules) | &lasting;
        if let Some(sources) = spec.security.sources.as_ref().filter(|_| restricts) {
            self.check_ranges_hold(&lasting, sources)?;
        }
        Ok(Needs { meanwhile, lasting })
    }

    /// Without security groups: whom the targets see as clients, and as health checkers.
    fn peers_by_address(
        &self,
        nlb: &Nlb,
        spec: &Spec,
        route: &Route<'_>,
    ) -> (Vec<Peer>, Vec<Peer>) {
        let family = route.shape.family;
        let subnets = self.seen.subnets().iter().filter(|subnet| nlb.after.is_in_subnet(subnet));
        let subnets: Vec<Peer> = subnets.filter_map(|subnet| cidr(subnet, family)).collect();
        let mut clients: Vec<Peer> = match &spec.security.sources {
            _ if !route.shows_clients => subnets.clone(),
            Some(sources) => sources.iter().cloned().collect(),
            None if admits_vpc_by_default(nlb, spec) => {
                let vpc = self.seen.vpcs().iter().filter(|vpc| vpc.id == nlb.now.vpc);
                vpc.flat_map(|vpc| vpc.cidrs.iter().copied().map(Peer::Cidr)).collect()
            }
            None => Peer::anyone().into(),
        };
        clients.retain(|peer| {
            matches!(peer, Peer::PrefixList(_)) || peer.is_ipv6() == (family == Family::Ipv6)
        });
        (clients, subnets)
    }

    /// For a Service that is blocked: what it had, in the groups and on the ports of new targets too.
    /// Returns `None` if the targets move to a port that lbctl cannot safely open.
    pub(super) fn same_openings_for(
        &mut self,
        held: &Held,
        shape: &TargetGroupShape,
        selection: &Selection,
    ) -> Planned<Option<NodeRules>> {
        let had = &held.entry.node_rules;
        let old_ports: BTreeSet<u16> =
            held.entry.targets().iter().map(|target| target.port).collect();
        let new_ports: BTreeSet<u16> = selection.wanted.keys().map(|target| target.port).collect();
        let changes_port = !old_ports.is_empty() && !new_ports.is_subset(&old_ports);
        let is_safe = |node_rule: &&NodeRule| {
            node_rule.restricts
                || node_rule.rule.peer.security_group().is_some()
                || !self.asks_for_ranges()
                || self.is_subnet(&node_rule.rule.peer)
        };
        let safe: Vec<&NodeRule> = had.iter().filter(is_safe).collect();
        if changes_port && (had.is_empty() || safe.len() < had.len()) {
            return Ok(None);
        }
        if had.is_empty() {
            return Ok(Some(NodeRules::new()));
        }
        let mut rules: Vec<_> =
            safe.iter().map(|node_rule| (node_rule.rule.clone(), node_rule.restricts)).collect();
        for node_rule in safe {
            if node_rule.rule.single_port().is_some_and(|port| old_ports.contains(&port)) {
                let on_port = |port: &u16| {
                    Rule::port(node_rule.rule.protocol, *port, node_rule.rule.peer.clone())
                };
                rules.extend(new_ports.iter().map(|port| (on_port(port), node_rule.restricts)));
            }
        }
        Ok(Some(everywhere(&self.groups_of_targets(held, shape, Some(selection))?, &rules)))
    }

    fn is_closed(&self, node_rule: &NodeRule) -> bool {
        let security_group = self.seen.security_group(&node_rule.security_group);
        // A rule of the cluster's for another peer goes once that peer is not needed.
        let lasts = |rule: &Rule| {
            rule.peer == node_rule.rule.peer
                || !self.cluster_claims(&node_rule.security_group, rule)
        };
        security_group.is_some_and(|security_group| {
            !security_group.ingress.keys().any(|rule| rule.covers(&node_rule.rule) && lasts(rule))
        })
    }

    /// Where lbctl may write no node rule, a load balancer moves only once someone else has.
    pub(super) fn check_open_without_us(&self, needs: &Needs) -> Planned {
        let mut needed = needs.meanwhile.iter().filter(|_| !self.config.capabilities.node_rules);
        let Some(NodeRule { security_group, rule, .. }) = needed.find(|it| self.is_closed(it))
        else {
            return Ok(());
        };
        let rule = match rule.peer.security_group() {
            Some(id) if is_placeholder(id) => {
                format!(
                    "{} {} from the load balancer's new security group",
                    rule.protocol, rule.from
                )
            }
            _ => rule.to_string(),
        };
        let message = format!(
            "it needs the rule {rule} before the load balancer moves, and capabilities.node-rules is off"
        );
        let remedy = "add that rule by other means, or switch the capability on";
        Err(Finding::blocker(
            Code::SwitchedOff,
            &self.guest_in(security_group).resource,
            message,
            remedy,
        )
        .into())
    }

    /// Records new openings, once the cluster's rules have them.
    pub(super) fn widen(&mut self, held: &Held, wanted: &NodeRules) -> Planned<Option<StepId>> {
        let new: Vec<&NodeRule> = wanted.difference(&held.entry.node_rules).collect();

        let closed: Vec<&NodeRule> = wanted.iter().filter(|it| self.is_closed(it)).collect();
        self.seen.require_complete()?;
        if new.is_empty() && (closed.is_empty() || !self.config.capabilities.node_rules) {
            return Ok(None);
        }
        new.iter().try_for_each(|node_rule| self.check_undoes_no_ranges(node_rule))?;
        for security_group in
            self.seen.security_groups(BTreeSet::from_iter(new.iter().map(|it| &it.security_group)))
        {
            if closed.iter().any(|node_rule| node_rule.security_group == security_group.id) {
                let ours =
                    self.foreseen().resources.into_values().flat_map(|entry| entry.node_rules);
                let more = ours
                    .chain(wanted.iter().cloned())
                    .filter(|it| it.security_group == security_group.id)
                    .map(|it| it.rule);
                self.check_quota(
                    &self.name_of_security_group(security_group),
                    &security_group.ingress,
                    &self.node_rules(security_group, more),
                )?;
            }
        }
        let opened: Vec<_> = closed
            .iter()
            .flat_map(|it| signal::opened(&it.security_group, &it.rule.peer))
            .collect();
        let (both, paths) = (wanted | &held.entry.node_rules, signal::paths(&self.mark.owner));
        let step =
            self.draft.step(Verb::Record, &held.resource, "can be reached").after(held.ready);
        Ok(Some(
            step.awaits(opened).emits(paths).result(Edit::NodeRules(held.key.clone(), both)).add(),
        ))
    }

    /// Gives up old openings, once nothing uses them.
    pub(super) fn narrow(&mut self, held: &Held, needs: &Needs, after: &[StepId]) {
        let Needs { meanwhile, lasting } = needs;
        let closing = signal::closing((&held.entry.node_rules | meanwhile).difference(lasting));
        if !closing.is_empty() && self.adoption.is_none() {
            let moved = signal::moved(&self.mark.owner);
            let step = self.draft.step(Verb::Record, &held.resource, "needs fewer node rules");
            let step = step.after(after.iter().copied()).awaits(moved).emits(closing);
            step.result(Edit::NodeRules(held.key.clone(), lasting.clone())).add();
        }
    }

    /// Waits for the cluster to revoke its rules for other peers on these ports.
    pub(super) fn wider_rules_shut(&self, needs: &Needs) -> Vec<Signal> {
        let mut signals = Vec::new();
        for node_rule in &needs.lasting {
            let rules = self
                .seen
                .security_group(&node_rule.security_group)
                .into_iter()
                .flat_map(|it| it.ingress.keys());
            let others =
                rules.filter(|it| it.spans(&node_rule.rule) && it.peer.security_group().is_none());
            signals.extend(
                others.flat_map(|rule| signal::shut(&node_rule.security_group, &rule.peer)),
            );
        }
        signals
    }

    fn check_egress(&mut self, nlb: &Nlb, route: &Route<'_>, ports: &BTreeSet<u16>) {
        let security_groups = self.front_groups(nlb);
        let Some(first) = security_groups
            .first()
            .filter(|_| security_groups.len() == nlb.front.security_groups.len())
        else {
            return;
        };
        let rules =
            || security_groups.iter().flat_map(|security_group| security_group.egress.keys());
        for transport in route.backend.protocol.transports() {
            if let Some(port) =
                ports.iter().find(|port| !rules().any(|rule| rule.spans_port(transport, **port)))
            {
                let message = format!(
                    "none of the load balancer's groups lets {transport} {port} out to the targets"
                );
                let remedy = "add an outbound rule there; lbctl writes none";
                self.draft.find(Finding::warning(
                    Code::PathClosed,
                    &self.name_of_security_group(first),
                    message,
                    remedy,
                ));
            }
        }
    }
}

/// Returns whether node rules that see clients' addresses admit the VPC alone, as LBC's do.
fn admits_vpc_by_default(nlb: &Nlb, spec: &Spec) -> bool {
    spec.security.sources.is_none()
        && nlb.now.scheme == Scheme::Internal
        && spec.dialect == Dialect::Lbc
}

fn everywhere(security_groups: &BTreeSet<SecurityGroupId>, rules: &[(Rule, bool)]) -> NodeRules {
    let in_group = |security_group: &SecurityGroupId| {
        let security_group = security_group.clone();
        rules.iter().cloned().map(move |(rule, restricts)| NodeRule {
            security_group: security_group.clone(),
            rule,
            restricts,
        })
    };
    security_groups.iter().flat_map(in_group).collect()
}
