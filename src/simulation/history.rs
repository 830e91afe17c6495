//! Defines the events that a history can contain. Every event is valid in any state, although it
//! may have no effect. Therefore a history is still valid when events are left out.

use super::network::{Client, ServiceRef};
use crate::{k8s::objects::Transport, ledger::OnDelete};

/// A sequence of events that the simulation plays.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct History {
    /// If this is set, provisioning, health checks, draining, freeing network interfaces and the
    /// Tagging API all take time.
    pub slow: bool,
    pub events: Vec<Event>,
}

/// One thing that happens in a history.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    Create(ServiceRef, LoadBalancerChoice),
    Edit(ServiceRef, Edit),
    Churn(ServiceRef, Churn),
    Delete(ServiceRef),
    /// From now on, a run for the Service releases it.
    Release(ServiceRef),
    /// These nodes replace the nodes of a cluster.
    Nodes(usize, &'static [u8]),
    /// Someone else changes what the Service uses.
    Outside(ServiceRef, OutsideChange),
    LoseLedger {
        cluster: usize,
        id_too: bool,
    },
    /// The records go back to what they were before an earlier run.
    RestoreLedger {
        cluster: usize,
        runs_ago: usize,
    },
    /// A copy of the cluster, with a copy of the records, reconciles the Service.
    RunInClone {
        service_ref: ServiceRef,
        is_format_1: bool,
    },
    /// An operator destroys the Service, by mistake in another region.
    RunInOtherRegion {
        service_ref: ServiceRef,
        is_format_1: bool,
    },
    Pass {
        seconds: i64,
    },
    Run(Run),
}

/// The load balancer that a Service asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LoadBalancerChoice {
    /// The Service asks for a new load balancer with any name.
    Own,
    /// The Service asks for a new load balancer with a name that other Services ask for too.
    Named(&'static str),
    /// The Service asks for an existing load balancer.
    Joining(&'static str),
}

/// A change that a Service's author makes to the Service.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Edit {
    LoadBalancerChoice(LoadBalancerChoice),
    /// This adds the port if the Service lacks it. Otherwise it removes the port, unless that is
    /// the only one.
    Port(u16, Transport),
    /// This sets the first of the ports on which the pods listen.
    PodPorts(u16),
    NewNodePorts,
    LocalTraffic(bool),
    Sources(&'static [Client]),
    /// This sets an annotation by its short name. An empty value removes the annotation.
    Annotate(&'static str, &'static str),
    /// The Service asks for a security group that it has no right to attach.
    Attach(ForeignSecurityGroup),
}

/// A security group that a Service has no right to attach.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ForeignSecurityGroup {
    OfNodes,
    OfAnotherService,
}

/// A change to a Service's pods, endpoints or node ports.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Churn {
    AddPod,
    StopPod,
    /// Every pod is stopped and replaced.
    Roll,
    /// The selector moves to new pods, and the old ones keep running.
    Flip,
    /// This sets whether the Service's EndpointSlices are among the objects that lbctl sees.
    EndpointsKnown(bool),
    /// This sets whether the Service's node ports answer.
    NodePortsAnswer(bool),
}

/// A change that another tool makes to the AWS resources that a Service uses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OutsideChange {
    Tag(&'static str),
    /// This removes added tags, as Terraform does with the tags that its files lack.
    ResetTags,
    LoadBalancerAttribute,
    TargetGroupAttribute(u16),
    Protect,
    AddEndpointService,
    AddListener(u16),
    DeleteListener(u16),
    Register(u16),
    DeregisterAll(u16),
    AddFrontRule,
    AddNodeRule,
    /// This revokes added node rules, as Terraform does in a security group with inline rules.
    ResetNodeRules,
    /// The other tool names the load balancer's security groups in rules of its own.
    ReferToSecurityGroups,
}

/// One plan and its apply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Run {
    pub service_ref: ServiceRef,
    pub command: Command,
    pub call_failure: Option<CallFailure>,
    /// This seeds the order in which concurrent calls take effect.
    pub order: u64,
}

/// The way in which lbctl is run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Command {
    /// An operator applies one Service.
    Apply {
        force: bool,
        no_tags: bool,
    },
    /// An operator runs `apply -A`.
    ApplyAll,
    /// An operator applies every Service of the cluster by name.
    ApplyEach,
    /// The controller reconciles the Service. It uses a shortcut if there is one, and never waits.
    Reconcile,
    Adopt {
        owned: Option<OnDelete>,
    },
    /// An operator saves a plan for one Service, and applies it after this edit.
    ApplySaved(Edit),
    /// An operator destroys the Service, whatever state it is in.
    Destroy,
    /// An operator releases the Service, whatever state it is in.
    Release,
}

/// A failure of one call in a run. The number is the position of that call, counted from 0 in each
/// run. Writes to AWS and to the ledger share one count, and reads have their own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CallFailure {
    CrashBefore(u32),
    CrashAfter(u32),
    /// The write takes effect, and its caller is told that it may not have.
    LostReply(u32),
    /// The write does not take effect, and its caller is told that it may have.
    LostRequest(u32),
    Throttled(u32),
    /// The write is denied, and so is every later write of its kind.
    Denied(u32),
    /// A listing fails between two pages.
    BrokenRead(u32),
    ThrottledRead(u32),
    DeniedRead(u32),
    /// Reads do not show what the run creates for a while. The run may also crash after a write.
    StaleReads {
        crash_after: Option<u32>,
    },
}
