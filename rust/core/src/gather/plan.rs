use std::ops::Range;

use super::Rows;
use crate::{Bounds, Error, Result};

/// A node's number in its plan. Nodes are numbered from 0 as they are added.
pub type NodeId = usize;

/// A tree of array datasets. A sample of any node is one row for each of the node's columns.
///
/// Children are added before their parents, and may be shared.
#[derive(Debug, Default)]
pub struct GatherPlan {
    pub(super) nodes: Vec<Node>,
    pub(super) arrays: Vec<Rows>,
}

#[derive(Debug)]
pub(super) struct Node {
    pub kind: Kind,
    /// The bytes in a row of each column.
    pub columns: Vec<usize>,
}

#[derive(Debug)]
pub(super) enum Kind {
    /// One array for each column.
    Arrays(Range<usize>),
    Stack(Vec<NodeId>),
    Subset(NodeId),
    Concat(Concat),
}

#[derive(Debug)]
pub(super) struct Concat {
    pub bounds: Bounds,
    /// An empty child needs no node.
    pub children: Vec<Option<NodeId>>,
    /// Each child's first array, if all children are just arrays.
    pub first_arrays: Option<Vec<usize>>,
}

impl GatherPlan {
    /// Adds a node with one column for each array.
    pub fn add_arrays(&mut self, arrays: Vec<Rows>) -> NodeId {
        let columns = arrays.iter().map(Rows::row_bytes).collect();
        let first = self.arrays.len();
        self.arrays.extend(arrays);
        self.add(Kind::Arrays(first..self.arrays.len()), columns)
    }

    /// Adds a node that has the columns of all its children.
    pub fn add_stack(&mut self, children: Vec<NodeId>) -> Result<NodeId> {
        let columns =
            children.iter().map(|&child| self.columns(child)).collect::<Result<Vec<_>>>()?.concat();
        Ok(self.add(Kind::Stack(children), columns))
    }

    /// Adds a node whose indices the host looks up before they reach `child`.
    pub fn add_subset(&mut self, child: NodeId) -> Result<NodeId> {
        let columns = self.columns(child)?.to_vec();
        Ok(self.add(Kind::Subset(child), columns))
    }

    /// Adds a node that lays its children end to end. They must have like columns.
    pub fn add_concat(&mut self, ends: &[usize], children: Vec<Option<NodeId>>) -> Result<NodeId> {
        let each = children
            .iter()
            .flatten()
            .map(|&child| self.columns(child))
            .collect::<Result<Vec<_>>>()?;
        let Some(&first) = each.first().filter(|_| ends.len() == children.len()) else {
            return Err(Error::Malformed("a concatenation needs children, and a size for each"));
        };
        if each.iter().any(|&columns| columns != first) {
            return Err(Error::Malformed("the children of a concatenation differ"));
        }
        let columns = first.to_vec();
        let first_array = |child: &Option<NodeId>| match child.map(|child| &self.nodes[child].kind)
        {
            Some(Kind::Arrays(arrays)) => Some(arrays.start),
            Some(_) => None,
            None => Some(0),
        };
        let first_arrays = children.iter().map(first_array).collect();
        Ok(self.add(
            Kind::Concat(Concat { bounds: Bounds::new(ends)?, children, first_arrays }),
            columns,
        ))
    }

    /// The bytes in a row of each of `node`'s columns.
    pub fn columns(&self, node: NodeId) -> Result<&[usize]> {
        Ok(&self.nodes.get(node).ok_or(Error::Malformed("no such node"))?.columns)
    }

    fn add(&mut self, kind: Kind, columns: Vec<usize>) -> NodeId {
        self.nodes.push(Node { kind, columns });
        self.nodes.len() - 1
    }
}
