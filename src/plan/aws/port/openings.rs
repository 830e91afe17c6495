//! What nodes and pods must admit for a target group. The cluster's plan writes the rules.

use std::collections::BTreeSet;

use ipnet::IpNet;

use crate::{
    model::{
        Code, Edit, Finding,
        aws::{
            AddressType, Backend, Dialect, GroupId, GroupShape, HealthPort, Intent, IpProtocol,
            Opening, Peer, Rule, Scheme, Selection, Subnet,
        },
        objects::Family,
    },
    plan::{
        Signal, StepId, Verb,
        aws::{Held, Planned, Planner, balancer::Nlb, signal},
        is_placeholder,
    },
};

/// A named `targetPort` gives a target group this port, which no target has.
pub const NO_PORT: u16 = 1;

type Openings = BTreeSet<Opening>;

/// How traffic and health checks get to a group's targets.
pub struct Route<'r> {
    pub backend: &'r Backend,
    pub shape: &'r GroupShape,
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
    pub meanwhile: Openings,
    pub lasting: Openings,
}

impl Needs {
    pub fn restricts(&self) -> bool {
        self.lasting.iter().any(|opening| opening.restricts)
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
    pub(super) fn openings(
        &mut self,
        nlb: &Nlb,
        intent: &Intent,
        held: &Held,
        route: &Route<'_>,
        selection: Option<&Selection>,
    ) -> Planned<Needs> {
        let by_address = nlb.front.peer.is_none() && nlb.front.groups.is_empty();
        let restricts = by_address && nlb.restriction(intent).is_some();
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
        if restricts && !(route.shows_clients && intent.security.node_rules) {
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
        if ports.is_empty() && route.shape.target_type == route.backend.feed.target_type {
            ports.extend(route.backend.port.filter(|port| *port != NO_PORT));
        }
        self.check_egress(nlb, route, &ports);
        if self.adoption.is_some() && !self.takes_over() {
            return Ok(Needs { meanwhile: Openings::new(), lasting: held.entry.openings.clone() });
        }
        if !intent.security.node_rules {
            return Ok(Needs::default());
        }
        let (clients, probes) = match &nlb.front.peer {
            Some(group) => (vec![Peer::Group(group.clone())], vec![Peer::Group(group.clone())]),
            None => self.peers_by_address(nlb, intent, route),
        };
        if by_address && route.shows_clients && admits_vpc_by_default(nlb, intent) {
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
        let old_groups = self.seen.groups(held.entry.openings.iter().map(|opening| &opening.group));
        let old_groups = old_groups.into_iter().map(|group| group.id.clone()).collect();
        let meanwhile = &everywhere(&old_groups, &old_rules) | &lasting;
        if let Some(sources) = intent.security.sources.as_ref().filter(|_| restricts) {
            self.check_ranges_hold(&lasting, sources)?;
        }
        Ok(Needs { meanwhile, lasting })
    }

    /// Without security groups: whom the targets see as clients, and as health checkers.
    fn peers_by_address(
        &self,
        nlb: &Nlb,
        intent: &Intent,
        route: &Route<'_>,
    ) -> (Vec<Peer>, Vec<Peer>) {
        let family = route.shape.family;
        let subnets = self.seen.subnets().iter().filter(|subnet| nlb.after.stands_in(subnet));
        let subnets: Vec<Peer> = subnets.filter_map(|subnet| cidr(subnet, family)).collect();
        let mut clients: Vec<Peer> = match &intent.security.sources {
            _ if !route.shows_clients => subnets.clone(),
            Some(sources) => sources.iter().cloned().collect(),
            None if admits_vpc_by_default(nlb, intent) => {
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
        shape: &GroupShape,
        selection: &Selection,
    ) -> Planned<Option<Openings>> {
        let had = &held.entry.openings;
        let old_ports: BTreeSet<u16> =
            held.entry.targets().iter().map(|target| target.port).collect();
        let new_ports: BTreeSet<u16> = selection.wanted.keys().map(|target| target.port).collect();
        let changes_port = !old_ports.is_empty() && !new_ports.is_subset(&old_ports);
        let is_safe = |opening: &&Opening| {
            opening.restricts
                || opening.rule.peer.group().is_some()
                || !self.asks_for_ranges()
                || self.is_subnet(&opening.rule.peer)
        };
        let safe: Vec<&Opening> = had.iter().filter(is_safe).collect();
        if changes_port && (had.is_empty() || safe.len() < had.len()) {
            return Ok(None);
        }
        if had.is_empty() {
            return Ok(Some(Openings::new()));
        }
        let mut rules: Vec<_> =
            safe.iter().map(|opening| (opening.rule.clone(), opening.restricts)).collect();
        for opening in safe {
            if opening.rule.single_port().is_some_and(|port| old_ports.contains(&port)) {
                let on_port = |port: &u16| {
                    Rule::port(opening.rule.protocol, *port, opening.rule.peer.clone())
                };
                rules.extend(new_ports.iter().map(|port| (on_port(port), opening.restricts)));
            }
        }
        Ok(Some(everywhere(&self.groups_of_targets(held, shape, Some(selection))?, &rules)))
    }

    fn is_closed(&self, opening: &Opening) -> bool {
        let group = self.seen.group(&opening.group);
        // A rule of the cluster's for another peer goes once that peer is not needed.
        let lasts = |rule: &Rule| {
            rule.peer == opening.rule.peer || !self.cluster_claims(&opening.group, rule)
        };
        group.is_some_and(|group| {
            !group.ingress.keys().any(|rule| rule.covers(&opening.rule) && lasts(rule))
        })
    }

    /// Where lbctl may write no node rule, a load balancer moves only once someone else has.
    pub(super) fn check_open_without_us(&self, needs: &Needs) -> Planned {
        let mut needed = needs.meanwhile.iter().filter(|_| !self.config.capabilities.node_rules);
        let Some(Opening { group, rule, .. }) = needed.find(|it| self.is_closed(it)) else {
            return Ok(());
        };
        let rule = match rule.peer.group() {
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
        Err(Finding::blocker(Code::SwitchedOff, &self.guest_in(group).resource, message, remedy)
            .into())
    }

    /// Records new openings, once the cluster's rules have them.
    pub(super) fn widen(&mut self, held: &Held, wanted: &Openings) -> Planned<Option<StepId>> {
        let new: Vec<&Opening> = wanted.difference(&held.entry.openings).collect();

        let closed: Vec<&Opening> = wanted.iter().filter(|it| self.is_closed(it)).collect();
        self.seen.so_far()?;
        if new.is_empty() && (closed.is_empty() || !self.config.capabilities.node_rules) {
            return Ok(None);
        }
        new.iter().try_for_each(|opening| self.check_undoes_no_ranges(opening))?;
        for group in self.seen.groups(BTreeSet::from_iter(new.iter().map(|it| &it.group))) {
            if closed.iter().any(|opening| opening.group == group.id) {
                let ours = self.foreseen().resources.into_values().flat_map(|entry| entry.openings);
                let more = ours
                    .chain(wanted.iter().cloned())
                    .filter(|it| it.group == group.id)
                    .map(|it| it.rule);
                self.check_quota(
                    &self.name_of_group(group),
                    &group.ingress,
                    &self.node_rules(group, more),
                )?;
            }
        }
        let opened: Vec<_> =
            closed.iter().flat_map(|it| signal::opened(&it.group, &it.rule.peer)).collect();
        let (both, paths) = (wanted | &held.entry.openings, signal::paths(&self.mark.holder));
        let step =
            self.draft.step(Verb::Record, &held.resource, "can be reached").after(held.ready);
        Ok(Some(
            step.awaits(opened).emits(paths).result(Edit::Openings(held.key.clone(), both)).add(),
        ))
    }

    /// Gives up old openings, once nothing uses them.
    pub(super) fn narrow(&mut self, held: &Held, needs: &Needs, after: &[StepId]) {
        let Needs { meanwhile, lasting } = needs;
        let closing = signal::closing((&held.entry.openings | meanwhile).difference(lasting));
        if !closing.is_empty() && self.adoption.is_none() {
            let moved = signal::moved(&self.mark.holder);
            let step = self.draft.step(Verb::Record, &held.resource, "needs fewer node rules");
            let step = step.after(after.iter().copied()).awaits(moved).emits(closing);
            step.result(Edit::Openings(held.key.clone(), lasting.clone())).add();
        }
    }

    /// Waits for the cluster to revoke its rules for other peers on these ports.
    pub(super) fn wider_rules_shut(&self, needs: &Needs) -> Vec<Signal> {
        let mut signals = Vec::new();
        for opening in &needs.lasting {
            let rules =
                self.seen.group(&opening.group).into_iter().flat_map(|it| it.ingress.keys());
            let others = rules.filter(|it| it.spans(&opening.rule) && it.peer.group().is_none());
            signals.extend(others.flat_map(|rule| signal::shut(&opening.group, &rule.peer)));
        }
        signals
    }

    fn check_egress(&mut self, nlb: &Nlb, route: &Route<'_>, ports: &BTreeSet<u16>) {
        let groups = self.front_groups(nlb);
        let Some(first) = groups.first().filter(|_| groups.len() == nlb.front.groups.len()) else {
            return;
        };
        let rules = || groups.iter().flat_map(|group| group.egress.keys());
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
                    &self.name_of_group(first),
                    message,
                    remedy,
                ));
            }
        }
    }
}

/// Returns whether node rules that see clients' addresses admit the VPC alone, as LBC's do.
fn admits_vpc_by_default(nlb: &Nlb, intent: &Intent) -> bool {
    intent.security.sources.is_none()
        && nlb.now.scheme == Scheme::Internal
        && intent.dialect == Dialect::Lbc
}

fn everywhere(groups: &BTreeSet<GroupId>, rules: &[(Rule, bool)]) -> Openings {
    let in_group = |group: &GroupId| {
        let group = group.clone();
        rules.iter().cloned().map(move |(rule, restricts)| Opening {
            group: group.clone(),
            rule,
            restricts,
        })
    };
    groups.iter().flat_map(in_group).collect()
}
