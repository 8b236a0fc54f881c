use std::mem::MaybeUninit;

use super::plan::{GatherPlan, Kind, NodeId};
use super::rows::{Pick, copy_rows};
use crate::{Bounds, Error, Interrupt, Result, resize, wrap_index};

/// One sample of a batch, on its way down the tree.
#[derive(Debug, Clone, Copy, Default)]
pub struct Request {
    /// The index, as the node that it has reached understands it.
    pub index: i64,
    /// The sample's place in the batch.
    slot: usize,
}

/// The objects that a plan was made from. They can change between any two batches.
///
/// Only the nodes that a batch reaches are asked about, each before it is used.
pub trait Host {
    /// Whether `node` still stands for its object.
    fn is_current(&mut self, node: NodeId) -> bool;

    /// Whether the concatenation `node` still has the same `child`, with the same bounds.
    fn has_child(&mut self, node: NodeId, child: usize) -> bool;

    /// Replaces each index by its entry in the subset `node`. Returns whether all had one.
    fn look_up(&mut self, node: NodeId, requests: &mut [Request]) -> bool;
}

/// Finds the rows of a batch, and copies them. Its buffers serve batch after batch.
#[derive(Debug, Default)]
pub struct Router {
    /// The picks of one column after another.
    picks: Vec<Pick>,
    batch_len: usize,
    columns: Vec<usize>,
    spare_requests: Vec<Vec<Request>>,
    spare_groups: Vec<Groups>,
}

impl Router {
    /// Routes a batch from `root`. Returns false if an index is out of range or the host objects.
    pub fn route(
        &mut self,
        plan: &GatherPlan,
        root: NodeId,
        indices: &[i64],
        host: &mut impl Host,
    ) -> Result<bool> {
        self.columns.clear();
        let columns = plan.columns(root)?;
        self.batch_len = indices.len();
        resize(&mut self.picks, indices.len().saturating_mul(columns.len()))?;
        let mut requests = self.spare_requests.pop().unwrap_or_default();
        resize(&mut requests, indices.len())?;
        for (request, (slot, &index)) in requests.iter_mut().zip(indices.iter().enumerate()) {
            *request = Request { index, slot };
        }
        let is_routed = self.descend(plan, root, 0, &requests, host)?;
        self.spare_requests.push(requests);
        if is_routed {
            self.columns.extend(columns);
        }
        Ok(is_routed)
    }

    /// Copies one column of the batch that was last routed through `plan`.
    pub fn copy(
        &self,
        plan: &GatherPlan,
        column: usize,
        out: &mut [MaybeUninit<u8>],
        interrupt: &mut Interrupt,
    ) -> Result<()> {
        match self.columns.get(column) {
            Some(&row_bytes) if row_bytes.checked_mul(self.batch_len) == Some(out.len()) => {
                let picks = &self.picks[column * self.batch_len..][..self.batch_len];
                copy_rows(&plan.arrays, picks, row_bytes, out, interrupt)
            }
            _ => Err(Error::MalformedGather("an output is not the size of its column")),
        }
    }

    /// Fills the picks of `node`'s columns, the first of which is `column`. It leaves `requests` as
    /// they were, since a stack hands the same ones to its next child.
    fn descend(
        &mut self,
        plan: &GatherPlan,
        node: NodeId,
        mut column: usize,
        requests: &[Request],
        host: &mut impl Host,
    ) -> Result<bool> {
        if !host.is_current(node) {
            return Ok(false);
        }
        match &plan.nodes[node].kind {
            &Kind::Array(array) => {
                let count = plan.arrays[array].count();
                let picks = &mut self.picks[column * self.batch_len..];
                for request in requests {
                    let Some(row) = wrap_index(request.index, count) else { return Ok(false) };
                    picks[request.slot] = Pick { array, row };
                }
                Ok(true)
            }
            Kind::Stack(children) => {
                for &child in children {
                    if !self.descend(plan, child, column, requests, host)? {
                        return Ok(false);
                    }
                    column += plan.nodes[child].columns.len();
                }
                Ok(true)
            }
            &Kind::Subset(child) => {
                let mut inner = self.spare_requests.pop().unwrap_or_default();
                resize(&mut inner, requests.len())?;
                inner.copy_from_slice(requests);
                let is_routed = host.look_up(node, &mut inner)
                    && self.descend(plan, child, column, &inner, host)?;
                self.spare_requests.push(inner);
                Ok(is_routed)
            }
            Kind::Concat(bounds, children) => {
                let mut groups = self.spare_groups.pop().unwrap_or_default();
                if !groups.sort(bounds, children.len(), requests)? {
                    return Ok(false);
                }
                for (child, group) in groups.iter() {
                    match children[child] {
                        Some(id)
                            if host.has_child(node, child)
                                && self.descend(plan, id, column, group, host)? => {}
                        _ => return Ok(false),
                    }
                }
                self.spare_groups.push(groups);
                Ok(true)
            }
        }
    }
}

/// Requests grouped by child, in time that does not depend on how many children there are.
#[derive(Debug, Default)]
struct Groups {
    /// All zero between calls. Within one, each child's count, and then its next free place.
    cursors: Vec<usize>,
    /// Each child that has requests, and where they end in `grouped`.
    reached: Vec<(usize, usize)>,
    located: Vec<(usize, Request)>,
    grouped: Vec<Request>,
}

impl Groups {
    /// Returns false if an index is out of range. The value must then be dropped.
    fn sort(&mut self, bounds: &Bounds, children: usize, requests: &[Request]) -> Result<bool> {
        if self.cursors.len() < children {
            resize(&mut self.cursors, children)?;
        }
        resize(&mut self.reached, requests.len())?;
        resize(&mut self.located, requests.len())?;
        resize(&mut self.grouped, requests.len())?;

        let mut reached = 0;
        for (located, request) in self.located.iter_mut().zip(requests) {
            let Some(place) = bounds.locate(request.index) else { return Ok(false) };
            let Ok(index) = place.position.try_into() else { return Ok(false) };
            *located = (place.child, Request { index, slot: request.slot });
            self.reached[reached].0 = place.child;
            reached += usize::from(self.cursors[place.child] == 0);
            self.cursors[place.child] += 1;
        }
        self.reached.truncate(reached);

        let mut start = 0;
        for (child, end) in &mut self.reached {
            start += std::mem::replace(&mut self.cursors[*child], start);
            *end = start;
        }
        for &(child, request) in &self.located {
            self.grouped[self.cursors[child]] = request;
            self.cursors[child] += 1;
        }
        for &(child, _) in &self.reached {
            self.cursors[child] = 0;
        }
        Ok(true)
    }

    fn iter(&self) -> impl Iterator<Item = (usize, &[Request])> {
        let mut start = 0;
        self.reached.iter().map(move |&(child, end)| {
            (child, &self.grouped[std::mem::replace(&mut start, end)..end])
        })
    }
}
