//! What Services need, as a tree, DOT or Mermaid.

use std::collections::{BTreeSet, HashMap, HashSet};

use petgraph::graph::NodeIndex;

use super::{
    FOLD_AT, counted, folded,
    style::{BOLD, DIM, paint, visible},
};
use crate::{
    engine::{Graph, Node, Standing},
    model::{Kind, join},
};

/// Its standing and its maker.
fn remarks(node: &Node) -> Option<String> {
    let maker = node.resource.maker.as_ref().map(|maker| format!("made by {maker}"));
    let remarks = join(node.standing.map(|standing| standing.to_string()).into_iter().chain(maker));
    Some(remarks).filter(|remarks| !remarks.is_empty())
}

pub fn tree(graphs: &[&Graph]) -> String {
    let draw = |graph: &&Graph| {
        let mut tree = Tree { graph, drawn: HashSet::new(), text: String::new() };
        tree.branch(graph.root(), "");
        tree.text
    };
    graphs.iter().map(draw).collect::<Vec<_>>().join("\n")
}

struct Tree<'a> {
    graph: &'a Graph,
    drawn: HashSet<NodeIndex>,
    text: String,
}

impl Tree<'_> {
    /// Ends the current line with a node, and draws what it needs beneath.
    fn branch(&mut self, index: NodeIndex, margin: &str) {
        let needs = self.graph.needs();
        let Some(node) = needs.node_weight(index) else { return };
        self.text += &paint(BOLD, &node.resource);
        self.text.extend(remarks(node).map(|remarks| paint(DIM, format!(" ({remarks})"))));
        if !self.drawn.insert(index) {
            let has_more = needs.neighbors(index).next().is_some();
            self.text += if has_more { ", as above\n" } else { "\n" };
            return;
        }
        self.text.push('\n');

        let mut children: Vec<_> = needs.neighbors(index).collect();
        children.sort();
        let targets = self.fold_targets(&mut children);
        for (place, child) in children.iter().enumerate() {
            let is_last = place + 1 == children.len() && targets.is_none();
            let (fork, rail) =
                if is_last { ("└── ", "    ") } else { ("├── ", "│   ") };
            self.text.extend([margin, fork]);
            self.branch(*child, &format!("{margin}{rail}"));
        }
        self.text.extend(targets.map(|targets| format!("{margin}└── {targets}\n")));
    }

    /// Takes a long run of targets out, and returns the one line that stands for them.
    fn fold_targets(&self, children: &mut Vec<NodeIndex>) -> Option<String> {
        let needs = self.graph.needs();
        let target = |child: &NodeIndex| {
            let resource = &needs.node_weight(*child)?.resource;
            (resource.kind == Kind::Target && needs.neighbors(*child).next().is_none())
                .then_some(&resource.name)
        };
        let names: Vec<_> = children.iter().filter_map(target).collect();
        (names.len() > FOLD_AT).then(|| {
            children.retain(|child| target(child).is_none());
            visible(&format!("{}: {}", counted(names.len(), "target"), folded(names.iter())))
        })
    }
}

/// Several graphs as one, in which a resource that Services share is one node.
#[derive(Default)]
struct Union<'a> {
    nodes: Vec<&'a Node>,
    edges: BTreeSet<(usize, usize)>,
}

impl<'a> Union<'a> {
    fn of(graphs: &[&'a Graph]) -> Self {
        let mut union = Self::default();
        let mut by_id = HashMap::new();
        for graph in graphs {
            let mut place = |node: &'a Node| {
                let next = union.nodes.len();
                let id = node.resource.id.as_ref();
                let place = id.map_or(next, |id| *by_id.entry(id).or_insert(next));
                union.nodes.extend((place == next).then_some(node));
                place
            };
            let places: Vec<_> = graph.needs().node_weights().map(&mut place).collect();
            let at = |index: NodeIndex| places.get(index.index()).copied();
            let edges = graph.needs().raw_edges().iter();
            union.edges.extend(edges.filter_map(|edge| at(edge.source()).zip(at(edge.target()))));
        }
        union
    }

    /// Each node's number, the lines of its label, and whether it is yet to be made.
    fn labels(&self) -> impl Iterator<Item = (usize, Vec<String>, bool)> {
        self.nodes.iter().enumerate().map(|(place, node)| {
            let lines = [node.resource.to_string()].into_iter().chain(remarks(node));
            let lines = lines.map(|line| visible(&line)).collect();
            (place, lines, node.standing == Some(Standing::New))
        })
    }
}

pub fn dot(graphs: &[&Graph]) -> String {
    let union = Union::of(graphs);
    let nodes = union.labels().map(|(place, lines, is_new)| {
        let quoted = |line: &String| line.replace('\\', "\\\\").replace('"', "\\\"");
        let label = lines.iter().map(quoted).collect::<Vec<_>>().join("\\n");
        format!("  n{place} [label=\"{label}\"{}]\n", if is_new { ", style=dashed" } else { "" })
    });
    let edges = union.edges.iter().map(|(from, to)| format!("  n{from} -> n{to}\n"));
    let body: String = nodes.chain(edges).collect();
    format!("digraph lbctl {{\n  rankdir=LR\n  node [shape=box]\n{body}}}\n")
}

pub fn mermaid(graphs: &[&Graph]) -> String {
    let union = Union::of(graphs);
    let nodes = union.labels().map(|(place, lines, is_new)| {
        let entity = |character: char| match character {
            '"' | '#' | '<' | '>' | '&' | '`' => format!("#{};", u32::from(character)),
            _ => character.to_string(),
        };
        let quoted = |line: &String| line.chars().map(entity).collect::<String>();
        let label = lines.iter().map(quoted).collect::<Vec<_>>().join("<br>");
        format!("  n{place}[\"{label}\"]{}\n", if is_new { ":::new" } else { "" })
    });
    let edges = union.edges.iter().map(|(from, to)| format!("  n{from} --> n{to}\n"));
    let body: String = nodes.chain(edges).collect();
    format!("flowchart LR\n{body}  classDef new stroke-dasharray: 4\n")
}
