//! A gather plan, tied to the Python objects that it was made from.

#![allow(unsafe_code)]

use croupier_core::gather::{self, Host, NodeId, Request, Router, Rows};
use croupier_core::wrap_index;
use numpy::{PyArrayDescrMethods, PyReadonlyArray1, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyRange, PyString};
use pyo3::{PyTraverseError, PyVisit};

use crate::error::{run_released, to_python};
use crate::layout::{Source, bytes_of};
use crate::lists::{as_index, prefetch_items};
use crate::watch::{ListSnapshot, Watch};

/// What a node of the plan stands for. Subsets read their indices live, and so see every edit.
enum Origin {
    Array(Source),
    Stack,
    RangeSubset { start: i64, step: i64, len: usize },
    ListSubset(Py<PyList>),
    ArraySubset { source: Source, rows: Rows, is_signed: bool },
    Concat { datasets: ListSnapshot, ends: ListSnapshot },
}

struct Node {
    origin: Origin,
    watches: Vec<Watch>,
}

/// A tree of array datasets, built from its leaves up.
#[pyclass(module = "croupier._core")]
#[derive(Default)]
pub struct GatherPlan {
    plan: gather::GatherPlan,
    nodes: Vec<Node>,
    router: Router,
    /// Whether the last gather failed because an object has changed.
    #[pyo3(get)]
    is_stale: bool,
}

impl GatherPlan {
    fn add(&mut self, node: croupier_core::Result<NodeId>, origin: Origin) -> PyResult<NodeId> {
        let node = node.map_err(to_python)?;
        self.nodes.push(Node { origin, watches: Vec::new() });
        Ok(node)
    }

    fn add_watch(&mut self, node: NodeId, watch: Watch) -> PyResult<()> {
        self.nodes
            .get_mut(node)
            .ok_or_else(|| PyIndexError::new_err("no such node"))?
            .watches
            .push(watch);
        Ok(())
    }
}

#[pymethods]
impl GatherPlan {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn add_array(&mut self, array: &Bound<PyAny>, channels_last: bool) -> PyResult<NodeId> {
        let source = Source::new(array)?;
        // SAFETY: the node keeps the source, and the router reads only nodes that it found current.
        let node = self.plan.add_array(unsafe { source.rows(channels_last)? });
        self.add(Ok(node), Origin::Array(source))
    }

    fn add_stack(&mut self, children: Vec<NodeId>) -> PyResult<NodeId> {
        let node = self.plan.add_stack(children);
        self.add(node, Origin::Stack)
    }

    fn add_subset(&mut self, child: NodeId, indices: &Bound<PyAny>) -> PyResult<NodeId> {
        let origin = if let Ok(list) = indices.cast_exact::<PyList>() {
            Origin::ListSubset(list.clone().unbind())
        } else if indices.is_instance_of::<PyRange>() {
            let (start, step) =
                (indices.getattr("start")?.extract()?, indices.getattr("step")?.extract()?);
            Origin::RangeSubset { start, step, len: indices.len()? }
        } else {
            let is_signed =
                !indices.cast::<PyUntypedArray>().is_ok_and(|array| array.dtype().kind() == b'u');
            let source = Source::new(indices)?;
            // SAFETY: as in `add_array`.
            Origin::ArraySubset { rows: unsafe { source.rows(false)? }, source, is_signed }
        };
        let node = self.plan.add_subset(child);
        self.add(node, origin)
    }

    fn add_concat(
        &mut self,
        children: Vec<Option<NodeId>>,
        datasets: Bound<PyList>,
        cumulative_sizes: Bound<PyList>,
    ) -> PyResult<NodeId> {
        let node = self.plan.add_concat(&cumulative_sizes.extract::<Vec<_>>()?, children);
        self.add(
            node,
            Origin::Concat {
                datasets: ListSnapshot::new(datasets),
                ends: ListSnapshot::new(cumulative_sizes),
            },
        )
    }

    fn watch_entry(
        &mut self,
        node: NodeId,
        namespace: Bound<PyDict>,
        name: Bound<PyString>,
    ) -> PyResult<()> {
        self.add_watch(node, Watch::entry(namespace, name)?)
    }

    fn watch_items(&mut self, node: NodeId, container: Bound<PyAny>) -> PyResult<()> {
        self.add_watch(node, Watch::items(container)?)
    }

    /// Fills `columns`, which are fresh and distinct tensors, with the samples at `indices`.
    ///
    /// Returns false, having read no row, if the plan is stale or an index leads nowhere.
    #[expect(clippy::needless_pass_by_value, reason = "PyO3 extracts by value")]
    fn gather(
        &mut self,
        root: NodeId,
        indices: PyReadonlyArray1<i64>,
        columns: Vec<Bound<PyAny>>,
    ) -> PyResult<bool> {
        let py = indices.py();
        // SAFETY: the loader has just made these tensors, and hands them on only after this call.
        let outputs = columns
            .iter()
            .map(|column| unsafe { bytes_of(column) })
            .collect::<PyResult<Vec<_>>>()?;
        let Self { plan, nodes, router, is_stale } = self;
        *is_stale = false;
        if !router
            .route(plan, root, indices.as_slice()?, &mut LiveObjects { py, nodes, is_stale })
            .map_err(to_python)?
        {
            return Ok(false);
        }
        run_released(py, |interrupt| {
            outputs
                .into_iter()
                .enumerate()
                .try_for_each(|(column, out)| router.copy(plan, column, out, interrupt))
        })?;
        Ok(true)
    }

    #[expect(clippy::needless_pass_by_value, reason = "PyO3 fixes the signature")]
    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        for node in &self.nodes {
            match &node.origin {
                Origin::Stack | Origin::RangeSubset { .. } => {}
                Origin::Array(source) | Origin::ArraySubset { source, .. } => {
                    source.traverse(&visit)?
                }
                Origin::ListSubset(list) => visit.call(list)?,
                Origin::Concat { datasets, ends } => {
                    datasets.traverse(&visit).and_then(|()| ends.traverse(&visit))?
                }
            }
            node.watches.iter().try_for_each(|watch| watch.traverse(&visit))?;
        }
        Ok(())
    }
}

struct LiveObjects<'a, 'py> {
    py: Python<'py>,
    nodes: &'a [Node],
    is_stale: &'a mut bool,
}

impl Host for LiveObjects<'_, '_> {
    fn is_current(&mut self, node: NodeId) -> bool {
        let (py, node) = (self.py, &self.nodes[node]);
        let is_current = node.watches.iter().all(|watch| watch.holds(py))
            && match &node.origin {
                Origin::Stack | Origin::RangeSubset { .. } | Origin::ListSubset(_) => true,
                Origin::Array(source) | Origin::ArraySubset { source, .. } => {
                    source.is_unchanged(py)
                }
                Origin::Concat { ends, .. } => ends.has_same_end(py),
            };
        *self.is_stale |= !is_current;
        is_current
    }

    fn has_child(&mut self, node: NodeId, child: usize) -> bool {
        let Origin::Concat { datasets, ends } = &self.nodes[node].origin else { return false };
        let has_child = datasets.has_same_item(self.py, child)
            && ends.has_same_item(self.py, child)
            && ends.has_same_item(self.py, child.saturating_sub(1));
        *self.is_stale |= !has_child;
        has_child
    }

    fn look_up(&mut self, node: NodeId, requests: &mut [Request]) -> bool {
        match &self.nodes[node].origin {
            &Origin::RangeSubset { start, step, len } => replace_each(requests, len, |offset| {
                step.checked_mul(offset.try_into().ok()?)?.checked_add(start)
            }),
            Origin::ListSubset(list) => {
                let list = list.bind(self.py);
                prefetch_items(list, requests.iter().map(|request| request.index));
                replace_each(requests, list.len(), |offset| as_index(&list.get_item(offset).ok()?))
            }
            Origin::ArraySubset { rows, is_signed, .. } => {
                replace_each(requests, rows.count(), |offset| rows.integer(offset, *is_signed))
            }
            Origin::Array(_) | Origin::Stack | Origin::Concat { .. } => false,
        }
    }
}

/// Replaces each index by its entry in a table of `len`, and returns whether all had one.
fn replace_each(
    requests: &mut [Request],
    len: usize,
    entry: impl Fn(usize) -> Option<i64>,
) -> bool {
    requests.iter_mut().all(|request| {
        wrap_index(request.index, len).and_then(&entry).map(|index| request.index = index).is_some()
    })
}
