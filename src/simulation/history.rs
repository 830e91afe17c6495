//! What can happen. Every event makes sense in any state, if only as nothing, so that a history
//! with events left out is still a history.

use super::network::{Client, ServiceRef};
use crate::{k8s::objects::Transport, ledger::OnDelete};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct History {
    /// Whether provisioning, health, draining, freeing interfaces and the Tagging API take time.
    pub slow: bool,
    pub events: Vec<Event>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    Create(ServiceRef, LoadBalancerChoice),
    Edit(ServiceRef, Edit),
    Churn(ServiceRef, Churn),
    Delete(ServiceRef),
    /// From now on, a run for the Service releases it.
    Release(ServiceRef),
    /// A cluster's set of nodes becomes these.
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
    /// A new one, whatever its name.
    Own,
    /// A new one, by a name that other Services ask for too.
    Named(&'static str),
    /// One that exists.
    Joining(&'static str),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Edit {
    LoadBalancerChoice(LoadBalancerChoice),
    /// Adds the port, or removes it unless it is the last.
    Port(u16, Transport),
    /// The first of the ports on which the pods listen.
    PodPorts(u16),
    NewNodePorts,
    LocalTraffic(bool),
    Sources(&'static [Client]),
    /// By its short name. The empty value removes it.
    Annotate(&'static str, &'static str),
    /// It asks for a security group that is not its to attach.
    Attach(ForeignSecurityGroup),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ForeignSecurityGroup {
    OfNodes,
    OfAnotherService,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Churn {
    AddPod,
    StopPod,
    /// Every pod is stopped and replaced.
    Roll,
    /// The selector moves to new pods, and the old ones keep running.
    Flip,
    /// Whether its EndpointSlices are among the objects.
    EndpointsKnown(bool),
    /// Whether its node ports answer.
    NodePortsAnswer(bool),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OutsideChange {
    Tag(&'static str),
    /// As Terraform does with the tags that its files lack.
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
    /// As Terraform does with a group whose rules are inline.
    ResetNodeRules,
    /// Names the load balancer's security groups in a rule of its own.
    ReferToSecurityGroups,
}

/// One plan and its apply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Run {
    pub service_ref: ServiceRef,
    pub command: Command,
    pub call_failure: Option<CallFailure>,
    /// Seeds the order in which concurrent calls land.
    pub order: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Command {
    /// An operator applies one Service.
    Apply {
        force: bool,
        no_tags: bool,
    },
    /// `apply -A`.
    ApplyAll,
    /// An operator applies every Service of the cluster by name.
    ApplyEach,
    /// The controller's way: by a shortcut where there is one, and waiting for nothing.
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

/// Writes are counted from 0 in each run, to cloud and ledger alike. Reads are counted apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CallFailure {
    CrashBefore(u32),
    CrashAfter(u32),
    /// The write lands, and its caller is told that it may not have.
    LostReply(u32),
    /// The write does not land, and its caller is told that it may have.
    LostRequest(u32),
    Throttled(u32),
    /// So is every later write of its kind.
    Denied(u32),
    /// A listing breaks off between two pages.
    BrokenRead(u32),
    ThrottledRead(u32),
    DeniedRead(u32),
    /// What the run creates stays unseen for a while. It may also crash after a write.
    StaleReads {
        crash_after: Option<u32>,
    },
}
