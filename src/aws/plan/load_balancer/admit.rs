//! Who may connect: the rules on a load balancer's own security groups.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::{Nlb, security_groups::Door};
use crate::{
    aws::{
        model::{AddressType, IpProtocol, Peer, Protocol, Rule, SecurityGroup, Spec},
        plan::{Held, Planned, Planner, signal},
    },
    engine::{
        Verb, is_placeholder,
        merge::{Decision, Note},
    },
    ledger::{Edit, Entry},
    model::{Change, Code, Field, FieldKind, Finding, Key, Kind, Resource, join, tags},
};

/// Those whom the Service asks for, of the families that the load balancer has.
fn clients(nlb: &Nlb, spec: &Spec) -> Vec<Peer> {
    let all = spec.security.sources.clone().unwrap_or_else(|| Peer::anyone().into());
    all.into_iter().filter(|peer| has_family(nlb, peer)).collect()
}

fn has_family(nlb: &Nlb, peer: &Peer) -> bool {
    nlb.after.address_type == AddressType::Dualstack || !peer.is_ipv6()
}

impl Nlb {
    /// The Service's source ranges, unless they let everyone in.
    pub fn restriction<'i>(&self, spec: &'i Spec) -> Option<&'i BTreeSet<Peer>> {
        let keeps_out = |sources: &&BTreeSet<Peer>| {
            Peer::anyone().iter().any(|it| has_family(self, it) && !sources.contains(it))
        };
        spec.security.sources.as_ref().filter(keeps_out)
    }
}

/// "Fragmentation needed" and "packet too big".
fn path_mtu(peer: &Peer) -> Option<Rule> {
    let (protocol, from, to) = match peer {
        Peer::Cidr(IpNet::V4(_)) => (IpProtocol::Icmp, 3, 4),
        Peer::Cidr(IpNet::V6(_)) => (IpProtocol::Icmpv6, 2, 0),
        Peer::SecurityGroup(_) | Peer::PrefixList(_) => return None,
    };
    Some(Rule { protocol, from, to, peer: peer.clone() })
}

impl<'a> Planner<'a> {
    pub(in crate::aws::plan) fn front_groups(&self, nlb: &Nlb) -> Vec<&'a SecurityGroup> {
        self.seen.security_groups(nlb.front.security_groups.iter().filter(|id| !is_placeholder(id)))
    }

    /// Blocks a port whose source ranges a rule of someone else's would undo.
    pub(in crate::aws::plan) fn check_door(
        &mut self,
        nlb: &Nlb,
        spec: &Spec,
        port: u16,
        protocol: Protocol,
    ) -> Planned {
        let security_groups = self.front_groups(nlb);
        let sources = spec.security.sources.as_ref();
        let opens =
            !matches!((&nlb.front.door, sources), (Some(Door::Shared(_)), None) | (None, _));
        for transport in protocol.transports() {
            let rules = security_groups.iter().flat_map(|security_group| {
                security_group.ingress.keys().map(move |it| (*security_group, it))
            });
            let open: Vec<_> = rules.filter(|(_, rule)| rule.spans_port(transport, port)).collect();
            if let Some(security_group) = security_groups.first().filter(|_| !opens) {
                let (of, what) =
                    (self.name_of_security_group(security_group), format!("{transport} {port}"));
                let peers: BTreeSet<_> = open.iter().map(|(_, rule)| &rule.peer).collect();
                self.note_closed_door(&of, &what, &peers, sources);
            }
            if opens {
                let is_new = |rule: &Rule| !open.iter().any(|(_, it)| it.covers(rule));
                let wanted =
                    clients(nlb, spec).into_iter().map(|peer| Rule::port(transport, port, peer));
                wanted
                    .filter(is_new)
                    .try_for_each(|rule| self.check_exposes_nobody(nlb, port, &rule))?;
            }
            let Some(sources) = nlb.restriction(spec) else { continue };
            for (security_group, rule) in
                open.into_iter().filter(|(_, rule)| has_family(nlb, &rule.peer))
            {
                if !sources.iter().any(|it| it.covers(&rule.peer))
                    && !self.is_our_rule(nlb, security_group, rule)
                {
                    let message = format!(
                        "its rule {rule} admits more on {port} than the Service's source ranges"
                    );
                    let remedy = "narrow or remove that rule, or add it to the Service's ranges";
                    let change =
                        Change::between(Field::setting("source-ranges"), &rule.peer, join(sources));
                    let blocker = Finding::blocker(
                        Code::SourceRanges,
                        &self.name_of_security_group(security_group),
                        message,
                        remedy,
                    );
                    return Err(blocker.about(change).into());
                }
            }
        }
        Ok(())
    }

    /// For groups in which lbctl opens nothing.
    fn note_closed_door(
        &mut self,
        of: &Resource,
        port: &str,
        admitted: &BTreeSet<&Peer>,
        sources: Option<&BTreeSet<Peer>>,
    ) {
        let [anyone, _] = Peer::anyone();
        let is_admitted = |peer: &Peer| admitted.iter().any(|it| it.covers(peer));
        if admitted.is_empty() {
            let message = format!("none of the load balancer's groups admits {port}");
            let remedy = "add a rule there; on a group that the Service does not name, lbctl \
                          adds the loadBalancerSourceRanges that it states";
            self.draft.find(Finding::warning(Code::PathClosed, of, message, remedy));
        } else if !sources.map_or(is_admitted(&anyone), |it| it.iter().all(is_admitted)) {
            let message =
                format!("the load balancer's groups admit {port} only from {}", join(admitted));
            self.draft.find(Finding::note(Code::PathClosed, of, message));
        }
    }

    /// A port that two clusters share has one set of rules, and neither may widen it for both.
    fn check_exposes_nobody(&self, nlb: &Nlb, port: u16, rule: &Rule) -> Planned {
        let field = Field::new(FieldKind::Rule, rule);
        let is_drift =
            self.entries(Kind::SecurityGroup).any(|(_, entry)| entry.claims.contains_key(&field));
        let listener = self.listeners(nlb).iter().find(|it| it.port == port).filter(|_| !is_drift);
        let Some(listener) = listener else { return Ok(()) };
        let tags = self.seen.tags(&listener.arn);
        let is_theirs = self.is_another_clusters(tags) && !tags.contains_key(tags::ORPHANED);

        let may_be_shared =
            self.may_be_shared(nlb, &listener.arn) || self.was_opened_for_another(&nlb.now, port);
        if !(is_theirs || may_be_shared && self.serves_others(listener)) {
            return Ok(());
        }
        let message = format!(
            "admitting {} would also let it reach targets that are not this Service's",
            rule.peer
        );
        let remedy = "give all who share the port the same source ranges; to widen them, add the rule yourself first";
        let of = self.named(Kind::Listener, port, &listener.arn, tags);
        Err(Finding::blocker(Code::SourceRanges, &of, message, remedy).into())
    }

    /// Whether this plan takes the rule away if it is not wanted.
    fn is_our_rule(&self, nlb: &Nlb, security_group: &SecurityGroup, rule: &Rule) -> bool {
        let field = Field::new(FieldKind::Rule, rule);
        let claims = |entry: &Entry| entry.claims.contains_key(&field);
        let entry = match &nlb.front.door {
            Some(Door::Own(held)) if *held.id == *security_group.id => Some(&held.entry),
            Some(Door::Joined(id) | Door::Shared(id)) if *id == security_group.id => {
                self.entry_with_id(id)
            }
            _ => None,
        };
        entry.is_some_and(claims)
            && !self.others_at(&security_group.id).any(|(_, entry)| claims(entry))
    }

    /// Opens the ports that are served. A blocked port's rules stay as they are.
    pub(in crate::aws::plan) fn admit(
        &mut self,
        nlb: &Nlb,
        spec: &Spec,
        blocked: &BTreeSet<u16>,
    ) -> Planned {
        let (mut held, asks) = match &nlb.front.door {
            None => return Ok(()),
            Some(Door::Own(held)) => (Held::clone(held), true),
            Some(Door::Joined(id)) => (self.guest_in(id), true),
            Some(Door::Shared(id)) => (self.guest_in(id), spec.security.sources.is_some()),
        };
        let clients = if asks { clients(nlb, spec) } else { Vec::new() };
        let is_moved = |port: u16| {
            !self.is_taking_back(port)
                && self.entry(&Key::listener(port)).is_some_and(|it| it.moved_to.is_some())
        };
        let mut desired = BTreeSet::new();
        for (&port, wish) in
            spec.ports.iter().filter(|(port, _)| !blocked.contains(port) && !is_moved(**port))
        {
            for transport in wish.protocol.transports() {
                desired
                    .extend(clients.iter().map(|peer| Rule::port(transport, port, peer.clone())));
            }
        }
        if !asks {
            // With no ranges the Service welcomes everyone, and so also those whom it admitted before.
            let is_wanted = |rule: &Rule| {
                rule.single_port().is_some_and(|it| spec.ports.contains_key(&it) && !is_moved(it))
            };
            desired.extend(held.entry.members(FieldKind::Rule).filter(is_wanted));
        }
        if !held.entry.ownership.is_owned() {
            let rules = self
                .front_groups(nlb)
                .into_iter()
                .flat_map(|security_group| &security_group.ingress);
            let foreign: Vec<_> =
                rules.filter(|(_, description)| !self.is_our_description(description)).collect();
            desired.retain(|rule| !foreign.iter().any(|(wide, _)| wide.covers(rule)));
        } else if spec.security.path_mtu {
            desired.extend(clients.iter().filter_map(path_mtu));
        }
        let observed = self.ingress(&held);
        let stays = |rule: &Rule| {
            rule.single_port().is_some_and(|it| blocked.contains(&it))
                && observed.contains_key(rule)
        };
        desired.extend(held.entry.members(FieldKind::Rule).filter(stays));
        let listeners = self.listeners(nlb).iter();
        let given_up =
            listeners.filter(|it| !spec.ports.contains_key(&it.port) || is_moved(it.port));
        let left = self.ports_left_open(&held, &nlb.now, given_up);

        if self.entry(&held.key).is_none() && held.ready.is_none() {
            if desired.is_empty() {
                return Ok(());
            }
            let step =
                self.draft.step(Verb::Record, &held.resource, "admits the Service's clients");
            held.ready = Some(step.result(Edit::put(&held.key, held.entry.clone())).add());
        }
        self.kept.insert(held.key.clone());
        let is_new =
            |rule: &Rule| !held.entry.claims.contains_key(&Field::new(FieldKind::Rule, rule));
        if !held.entry.ownership.is_owned() && desired.iter().any(is_new) {
            self.check_namespace_rule_limit(&held.security_group(), |neighbours| {
                let in_group =
                    neighbours.iter().filter(|entry| entry.id.as_ref() == Some(&held.id));
                in_group
                    .flat_map(|entry| entry.members(FieldKind::Rule))
                    .chain(desired.iter().cloned())
                    .collect()
            })?;
        }
        self.check_quota(&held.resource, observed, &desired)?;
        self.sync_door(&held, &desired, &left, true);
        Ok(())
    }

    /// Adds before it removes. Rules for the ports in `left` are forgotten and not revoked.
    pub(in crate::aws::plan) fn sync_door(
        &mut self,
        held: &Held,
        desired: &BTreeSet<Rule>,
        left: &BTreeSet<u16>,
        decides_who_connects: bool,
    ) {
        let mut merged = self
            .merge(held, |merge| merge.set(FieldKind::Rule, desired, self.ingress(held).keys()));
        let is_left = |it: &mut Decision<Rule>| {
            it.removes() && it.key.single_port().is_some_and(|it| left.contains(&it))
        };
        let forgotten = merged.writes.extract_if(.., is_left);
        merged.notes.extend(forgotten.map(|it| Note { change: it.change, claim: None }));
        let writes = self.draft.settle_after(held.ready, &held.resource, &held.key, merged);
        let (gone, new): (Vec<_>, Vec<_>) = writes.into_iter().partition(Decision::removes);
        let mut admitted = Vec::new();
        if decides_who_connects {
            admitted.extend(signal::admitted(&self.mark.owner));
        }
        let ports = new.iter().filter_map(|decision| decision.key.single_port());
        let secured: Vec<_> =
            ports.flat_map(|port| signal::secured(&self.mark.owner, port)).collect();
        let authorized = self
            .authorize(held, &new)
            .map(|step| step.awaits(secured).emits(admitted.clone()).add());
        let relying_on = new.into_iter().map(|decision| decision.key);
        self.revoke(held, &gone, relying_on)
            .map(|step| step.after(authorized).emits(admitted).add());
    }
}
