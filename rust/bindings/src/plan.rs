//! A gather plan, tied to the Python objects that it was made from.

#![allow(unsafe_code)]

use croupier_core::gather::{self, Host, NodeId, Request, Router, Rows};
use croupier_core::{Buffer, wrap_index};
use numpy::{PyArray1, PyArrayDescrMethods, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::{PyIndexError, PyRuntimeError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyRange, PyString};
use pyo3::{PyTraverseError, PyVisit};

use crate::dlpack::{DataType, to_tensor};
use crate::error::{run_released, to_python};
use crate::layout::Source;
use crate::lists::{as_index, prefetch_items};
use crate::watch::{ListSnapshot, Watch};

/// What a node of the plan stands for. Subsets read their indices live, and so see every edit.
enum Origin {
    Arrays(Vec<Source>),
    Stack,
    RangeSubset { start: i64, step: i64, len: usize },
    ListSubset(Py<PyList>),
    ArraySubset { source: Box<Source>, rows: Box<Rows>, is_signed: bool },
    Concat { datasets: ListSnapshot, ends: ListSnapshot },
}

struct Node {
    origin: Origin,
    watches: Vec<Watch>,
}

struct Output {
    root: NodeId,
    columns: Vec<(Vec<usize>, DataType)>,
    from_dlpack: Py<PyAny>,
}

/// A tree of array datasets, built from its leaves up.
#[pyclass(module = "croupier._core")]
#[derive(Default)]
pub struct GatherPlan {
    plan: gather::GatherPlan,
    nodes: Vec<Node>,
    output: Option<Output>,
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

    /// Each array comes with whether to read it channels-last.
    fn add_arrays(&mut self, arrays: Vec<(Bound<PyAny>, bool)>) -> PyResult<NodeId> {
        let (mut sources, mut rows) = (Vec::with_capacity(arrays.len()), Vec::new());
        for (array, channels_last) in arrays {
            let source = Source::new(&array)?;
            // SAFETY: the node keeps the source, and the router reads only nodes that it found current.
            rows.push(unsafe { source.rows(channels_last)? });
            sources.push(source);
        }
        let node = self.plan.add_arrays(rows);
        self.add(Ok(node), Origin::Arrays(sources))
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
            // SAFETY: as in `add_arrays`.
            let rows = Box::new(unsafe { source.rows(false)? });
            Origin::ArraySubset { rows, source: Box::new(source), is_signed }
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
        name: &Bound<PyString>,
    ) -> PyResult<()> {
        self.add_watch(node, Watch::entry(namespace, name)?)
    }

    fn watch_items(&mut self, node: NodeId, container: Bound<PyAny>) -> PyResult<()> {
        self.add_watch(node, Watch::items(container)?)
    }

    /// Names the node that batches come from, and the row shape and DLPack type of its columns.
    fn finish(&mut self, root: NodeId, columns: Vec<(Vec<usize>, u8, u8)>, from_dlpack: Py<PyAny>) {
        let columns = columns
            .into_iter()
            .map(|(shape, code, bits)| (shape, DataType::new(code, bits)))
            .collect();
        self.output = Some(Output { root, columns, from_dlpack });
    }

    /// A fresh tensor for each column of the samples at `indices`.
    ///
    /// Returns `None`, having read no row, if the plan is stale or an index leads nowhere.
    fn gather<'py>(
        &mut self,
        indices: &Bound<'py, PyArray1<i64>>,
    ) -> PyResult<Option<Vec<Bound<'py, PyAny>>>> {
        let Self { plan, nodes, output, router, is_stale } = self;
        let (py, rows) = (indices.py(), indices.len());
        let output =
            output.as_ref().ok_or_else(|| PyRuntimeError::new_err("the plan is not finished"))?;
        *is_stale = false;
        // SAFETY: the router copies the indices before any Python code can run.
        let indices = unsafe { indices.as_slice()? };
        if !router
            .route(plan, output.root, indices, &mut LiveObjects { py, nodes, is_stale })
            .map_err(to_python)?
        {
            return Ok(None);
        }
        let buffers = run_released(py, |interrupt| {
            let gather_column = |(column, row_bytes): (usize, &usize)| {
                let mut buffer = Buffer::new(row_bytes.saturating_mul(rows))?;
                router.copy(plan, column, buffer.bytes(), interrupt)?;
                Ok(buffer)
            };
            plan.columns(output.root)?
                .iter()
                .enumerate()
                .map(gather_column)
                .collect::<Result<Vec<_>, _>>()
        })?;
        let tensors =
            buffers.into_iter().zip(&output.columns).map(|(buffer, (row_shape, dtype))| {
                to_tensor(
                    output.from_dlpack.bind(py),
                    buffer,
                    [&[rows], &row_shape[..]].concat(),
                    *dtype,
                )
            });
        tensors.collect::<PyResult<_>>().map(Some)
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        for node in &self.nodes {
            match &node.origin {
                Origin::Stack | Origin::RangeSubset { .. } => {}
                Origin::Arrays(sources) => {
                    sources.iter().try_for_each(|source| source.traverse(&visit))?;
                }
                Origin::ArraySubset { source, .. } => source.traverse(&visit)?,
                Origin::ListSubset(list) => visit.call(list)?,
                Origin::Concat { datasets, ends } => {
                    datasets.traverse(&visit).and_then(|()| ends.traverse(&visit))?;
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
                Origin::Arrays(sources) => sources.iter().all(|source| source.is_unchanged(py)),
                Origin::ArraySubset { source, .. } => source.is_unchanged(py),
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
                for request in &*requests {
                    rows.prefetch(request.index);
                }
                replace_each(requests, rows.count(), |offset| rows.integer(offset, *is_signed))
            }
            Origin::Arrays(_) | Origin::Stack | Origin::Concat { .. } => false,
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
