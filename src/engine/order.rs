//! Joins drafts into one plan, whose order comes from the edges between their steps.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap, HashMap},
};

use petgraph::{
    Direction::{Incoming, Outgoing},
    graph::{DiGraph, NodeIndex},
};

use super::{CloudCall, Draft, Plan, Scope, Step, draft::DraftedStep};
use crate::model::{Owner, limit_findings};

type Steps<C> = DiGraph<DraftedStep<C>, ()>;

impl<C: CloudCall> Plan<C> {
    /// Joins the drafts into a plan, and sorts the steps so that each follows those that it needs.
    pub fn assemble(scope: Scope, drafts: impl IntoIterator<Item = Draft<C>>) -> Self {
        let mut sections = BTreeMap::new();
        let drafts = Vec::from_iter(drafts);
        let mut graph = Steps::with_capacity(drafts.iter().map(|draft| draft.steps.len()).sum(), 0);
        for Draft { owner, output, steps, .. } in drafts {
            let mut section = output.section;
            if owner != Owner::Cluster {
                limit_findings(&mut section.findings);
            }
            let is_empty = steps.is_empty() && section.findings.is_empty();
            if owner != Owner::Cluster || !is_empty {
                let joined: &mut super::Section = sections.entry(owner).or_default();
                let earlier = std::mem::replace(joined, section);
                joined.findings.splice(0..0, earlier.findings);
            }
            add_draft(&mut graph, steps);
        }
        add_barriers(&mut graph);
        Self { scope, sections, steps: in_order(graph), next_apply: None }
    }
}

fn add_draft<C: CloudCall>(graph: &mut Steps<C>, steps: Vec<DraftedStep<C>>) {
    let first = graph.node_count();
    let mut edges = Vec::new();
    for mut drafted in steps {
        let after = std::mem::take(&mut drafted.step.after);
        let node = graph.add_node(drafted);
        edges.extend(after.into_iter().map(|index| (NodeIndex::new(first + index), node)));
    }
    for (before, after) in edges {
        graph.add_edge(before, after, ());
    }
}

/// Makes each step that awaits a barrier depend on every step that completes that barrier.
fn add_barriers<C: CloudCall>(graph: &mut Steps<C>) {
    let mut completed_by: HashMap<C::Barrier, Vec<NodeIndex>> = HashMap::new();
    for node in graph.node_indices() {
        for barrier in std::mem::take(&mut graph[node].completes) {
            completed_by.entry(barrier).or_default().push(node);
        }
    }
    for node in graph.node_indices() {
        for barrier in std::mem::take(&mut graph[node].awaits) {
            for &before in completed_by.get(&barrier).into_iter().flatten() {
                graph.add_edge(before, node, ());
            }
        }
    }
}

/// Returns the steps in a topological order. It follows the order of drafting where it can, so that
/// a plan reads the same every time. Steps on a cycle are left out. A cycle would be a bug in a
/// planner.
fn sort<C: CloudCall>(graph: &Steps<C>) -> Vec<NodeIndex> {
    let mut waiting_on: Vec<usize> =
        graph.node_indices().map(|node| graph.neighbors_directed(node, Incoming).count()).collect();
    let free = graph.node_indices().filter(|node| waiting_on[node.index()] == 0);
    let mut ready: BinaryHeap<_> = free.map(Reverse).collect();
    let mut order = Vec::new();
    while let Some(Reverse(node)) = ready.pop() {
        order.push(node);
        for next in graph.neighbors_directed(node, Outgoing) {
            waiting_on[next.index()] -= 1;
            if waiting_on[next.index()] == 0 {
                ready.push(Reverse(next));
            }
        }
    }
    order
}

/// Returns the sorted steps. A step is withheld if it needs a withheld step or is on a cycle.
fn in_order<C: CloudCall>(mut graph: Steps<C>) -> Vec<Step<C>> {
    let mut indexes = vec![None; graph.node_count()];
    for (index, node) in sort(&graph).into_iter().enumerate() {
        indexes[node.index()] = Some(index);
        let before: Vec<NodeIndex> = graph.neighbors_directed(node, Incoming).collect();
        let withholds_dependents = |other: &&NodeIndex| {
            let DraftedStep { step, is_dispensable, .. } = &graph[**other];
            step.withheld.is_some() && !is_dispensable
        };
        if let Some(&other) = before.iter().find(withholds_dependents) {
            let why = graph[other].step.withheld.clone();
            graph[node].step.withheld = graph[node].step.withheld.take().or(why);
            graph[node].is_dispensable = false;
        }
        let mut after: Vec<usize> =
            before.iter().filter_map(|other| indexes[other.index()]).collect();
        after.sort_unstable();
        after.dedup();
        graph[node].step.after = after;
    }
    debug_assert!(indexes.iter().all(Option::is_some), "steps wait for each other");
    let (nodes, _) = graph.into_nodes_edges();
    let mut steps: Vec<Step<C>> = nodes.into_iter().map(|node| node.weight.step).collect();
    let sorted = indexes.iter().flatten().count();
    let stuck = indexes.iter_mut().zip(&mut steps).filter(|(index, _)| index.is_none());
    for ((index, step), at_the_end) in stuck.zip(sorted..) {
        step.withheld = Some("its steps wait for each other".into());
        *index = Some(at_the_end);
    }
    rearrange(&mut steps, indexes.into_iter().flatten().collect());
    steps
}

/// Moves each item to its index in `indexes`. Unlike sorting, this makes no copy of the items.
fn rearrange<T>(items: &mut [T], mut indexes: Vec<usize>) {
    for at in 0..items.len() {
        while indexes[at] != at {
            let to = indexes[at];
            items.swap(at, to);
            indexes.swap(at, to);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        engine::{Verb, Withholding},
        model::{Kind, LedgerId, Resource, ServiceId},
    };

    fn plan(switch_off: Option<Withholding>) -> Plan<()> {
        let rules_authorized = || [1];
        let named = |name| Resource::new(Kind::Target, name);
        let mut web = Draft::new((&ServiceId::new("shop", "web")).into());
        let register =
            web.step(Verb::Update, &named("register"), "").awaits(rules_authorized()).add();
        web.step(Verb::Update, &named("deregister"), "").after([register]).add();
        web.step(Verb::Update, &named("tag"), "").add();
        let mut cluster = Draft::new(Owner::Cluster);
        cluster.step(Verb::Update, &named("authorize"), "").completes(rules_authorized()).add();
        cluster.withhold(|_| switch_off.map(|how| ("off".to_owned(), how)));
        let ledger = LedgerId::not_yet_known();
        let scope = Scope { account: None, region: None, cluster: "prod".into(), ledger };
        Plan::assemble(scope, [web, cluster])
    }

    fn pending(plan: &Plan<()>) -> Vec<&str> {
        let steps = plan.steps.iter().filter(|step| step.is_pending());
        steps.map(|step| step.resource.name.as_str()).collect()
    }

    #[test]
    fn barriers_order_steps_across_drafts() {
        let plan = plan(None);
        assert_eq!(pending(&plan), ["tag", "authorize", "register", "deregister"]);
        assert_eq!((&plan.steps[2].after, &plan.steps[3].after), (&vec![1], &vec![2]));
    }

    #[test]
    fn a_withheld_step_takes_its_dependents_with_it_unless_dispensable() {
        assert_eq!(pending(&plan(Some(Withholding::WithDependents))), ["tag"]);
        assert_eq!(pending(&plan(Some(Withholding::Alone))), ["tag", "register", "deregister"]);
    }
}
