//! A gather plan, tied to the Python objects that it was made from.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::sync::Mutex;

use croupier_core::Buffer;
use croupier_core::gather::{self, NodeId, Router};
use numpy::{PyArray1, PyArrayMethods, PyUntypedArrayMethods};
use pyo3::exceptions::{PyException, PyIndexError, PyRuntimeError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};
use pyo3::{PyTraverseError, PyVisit, create_exception};

use crate::dlpack::{DataType, to_tensor};
use crate::error::{run_released, to_python};
use crate::live::{LiveObjects, Node, Origin};
use crate::source::{Source, fresh_bytes};
use crate::watch::{ListSnapshot, Watch};

create_exception!(
    croupier._core,
    StalePlanError,
    PyException,
    "An object changed after it was planned."
);

struct Output {
    root: NodeId,
    /// The row shape and type of each column that is read.
    columns: Vec<Option<(Vec<usize>, DataType)>>,
    from_dlpack: Py<PyAny>,
}

enum Target<'a> {
    Given(&'a mut [MaybeUninit<u8>]),
    Own(Buffer),
}

/// A tree of array datasets, built from its leaves up.
#[pyclass(module = "croupier._core")]
#[derive(Default)]
pub struct GatherPlan {
    plan: gather::GatherPlan,
    nodes: Vec<Node>,
    output: Option<Output>,
    /// Keeps its buffers from batch to batch. A second thread that gathers uses a new one.
    router: Mutex<Router>,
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

    /// Each array comes with whether to read it channels-last, and whether to read it at all.
    fn add_arrays(&mut self, arrays: Vec<(Bound<PyAny>, bool, bool)>) -> PyResult<NodeId> {
        let (mut sources, mut rows) = (Vec::with_capacity(arrays.len()), Vec::new());
        for (array, channels_last, is_read) in arrays {
            let source = Source::new(&array)?;
            // SAFETY: the node keeps the source, and `gather` checks it before, and while, reading.
            let own_rows = is_read.then(|| unsafe { source.rows(channels_last) });
            rows.push(own_rows.unwrap_or_else(|| source.blank_rows())?);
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
        let origin = Origin::subset(indices)?;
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

    fn watch_array(&mut self, node: NodeId, array: &Bound<PyAny>) -> PyResult<()> {
        self.add_watch(node, Watch::Array(Box::new(Source::new(array)?)))
    }

    fn watch_items(&mut self, node: NodeId, container: Bound<PyAny>) -> PyResult<()> {
        self.add_watch(node, Watch::items(container)?)
    }

    /// Names the node that batches come from, and the row shape and DLPack type of its columns.
    fn finish(
        &mut self,
        root: NodeId,
        columns: Vec<Option<(Vec<usize>, u8, u8)>>,
        from_dlpack: Py<PyAny>,
    ) {
        let columns = columns
            .into_iter()
            .map(|column| column.map(|(shape, code, bits)| (shape, DataType::new(code, bits))))
            .collect();
        self.output = Some(Output { root, columns, from_dlpack });
    }

    /// A tensor for each column of the samples at `indices`: the one in `outputs` if there is one,
    /// else a new one. A column that is not read gives the array and row of each sample instead.
    ///
    /// Returns `None`, having read no row, if an index leads nowhere.
    #[pyo3(signature = (indices, outputs, /))]
    fn gather<'py>(
        &self,
        indices: &Bound<'py, PyArray1<i64>>,
        outputs: Option<Vec<Option<Bound<'py, PyAny>>>>,
    ) -> PyResult<Option<Vec<Bound<'py, PyAny>>>> {
        let Self { plan, nodes, output, router } = self;
        let (py, rows) = (indices.py(), indices.len());
        let output =
            output.as_ref().ok_or_else(|| PyRuntimeError::new_err("the plan is not finished"))?;
        let (mut kept, mut spare) = (router.try_lock(), None);
        let router = kept.as_deref_mut().unwrap_or_else(|_| spare.insert(Router::default()));

        let widths = plan.columns(output.root).map_err(to_python)?;
        let mut given = outputs.unwrap_or_default();
        given.resize(widths.len(), None);
        let mut targets = Vec::with_capacity(widths.len());
        for (tensor, row_bytes) in given.iter_mut().zip(widths) {
            targets.push(match tensor {
                Some(tensor) => Target::Given(fresh_bytes(tensor)?),
                None => {
                    Target::Own(Buffer::new(row_bytes.saturating_mul(rows)).map_err(to_python)?)
                }
            });
        }

        let mut objects = LiveObjects { py, nodes, is_stale: false };
        // SAFETY: the router copies the indices before any Python code can run.
        let indices = unsafe { indices.as_slice()? };
        if !router.route(plan, output.root, indices, &mut objects).map_err(to_python)? {
            return if objects.is_stale { Err(StalePlanError::new_err(())) } else { Ok(None) };
        }
        // A long copy lets signal handlers run, and they can move a tensor too.
        let after_signals = |py: Python| {
            if nodes.iter().all(|node| node.is_current(py)) {
                Ok(())
            } else {
                Err(StalePlanError::new_err(()))
            }
        };
        let buffers = run_released(py, after_signals, |interrupt| {
            let fill = |(column, target)| match target {
                Target::Given(bytes) => router.copy(plan, column, bytes, interrupt).map(|()| None),
                Target::Own(mut buffer) => {
                    router.copy(plan, column, buffer.bytes(), interrupt).map(|()| Some(buffer))
                }
            };
            targets.into_iter().enumerate().map(fill).collect::<Result<Vec<_>, _>>()
        })?;

        let from_dlpack = output.from_dlpack.bind(py);
        let columns = given.into_iter().zip(buffers).zip(&output.columns).enumerate();
        let results =
            columns.map(|(column, ((given, buffer), format))| match (given, buffer, format) {
                (Some(tensor), ..) => Ok(tensor),
                (None, Some(buffer), Some((row_shape, dtype))) => {
                    to_tensor(from_dlpack, buffer, [&[rows], &row_shape[..]].concat(), *dtype)
                }
                _ => {
                    let picks = router.picks(column).iter().flat_map(|pick| [pick.array, pick.row]);
                    PyArray1::from_iter(py, picks.map(usize::cast_signed))
                        .reshape([rows, 2])
                        .map(Bound::into_any)
                }
            });
        results.collect::<PyResult<_>>().map(Some)
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        self.nodes.iter().try_for_each(|node| node.traverse(&visit))
    }
}
