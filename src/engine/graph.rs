//! The dependency graph of what one Service needs.

use std::collections::HashMap;

use petgraph::graph::{DiGraph, NodeIndex};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::model::{Kind, ParseError, Resource};

/// How lbctl stands to a resource once the plan is applied.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
#[strum(parse_err_ty = ParseError, parse_err_fn = ParseError::not_one_of::<Standing>)]
pub enum Standing {
    New,
    Owned,
    Shared,
    Foreign,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Node {
    pub resource: Resource,
    /// Absent for what has no owner of its own, such as a target or the Service.
    pub standing: Option<Standing>,
}

/// An edge runs from a resource to one that it needs. The root is the Service.
#[derive(Debug, Clone)]
pub struct Graph {
    needs: DiGraph<Node, ()>,
    known: HashMap<(Kind, String), NodeIndex>,
}

impl Graph {
    pub fn new(root: Resource) -> Self {
        let mut needs = DiGraph::new();
        needs.add_node(Node { resource: root, standing: None });
        Self { needs, known: HashMap::new() }
    }

    pub fn root(&self) -> NodeIndex {
        NodeIndex::new(0)
    }

    /// Notes that `user` needs `resource`. A resource that several need is one node.
    pub fn need(
        &mut self,
        user: NodeIndex,
        resource: Resource,
        standing: Option<Standing>,
    ) -> NodeIndex {
        let node = *self
            .known
            .entry((resource.kind, resource.name.clone()))
            .or_insert_with(|| self.needs.add_node(Node { resource, standing }));
        self.needs.update_edge(user, node, ());
        node
    }

    pub fn find(&self, kind: Kind, name: &str) -> Option<NodeIndex> {
        self.known.get(&(kind, name.to_owned())).copied()
    }

    pub fn needs(&self) -> &DiGraph<Node, ()> {
        &self.needs
    }
}
