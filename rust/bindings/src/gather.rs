//! Running a finished plan: indices in, tensors out.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::sync::Mutex;

use croupier_core::gather::{GatherPlan, NodeId, Router, items_in_copy};
use croupier_core::{Buffer, Buffers};
use numpy::{PyArray1, PyArrayMethods, PyUntypedArrayMethods};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyList;
use pyo3::{PyTraverseError, PyVisit, create_exception};

use crate::dlpack::{Format, to_tensor};
use crate::error::{run_released, to_python};
use crate::lists::new_list;
use crate::live::{LiveObjects, Node};
use crate::memory::fresh_bytes;
use crate::torch;

create_exception!(
    croupier._core,
    StalePlanError,
    PyException,
    "An object changed after it was planned."
);

struct Column {
    row_bytes: usize,
    /// Set if the column is read.
    format: Option<Format>,
    buffers: Buffers,
}

enum Target<'a> {
    Given(&'a mut [MaybeUninit<u8>]),
    Own(Buffer),
}

impl Target<'_> {
    fn bytes(&mut self) -> &mut [MaybeUninit<u8>] {
        match self {
            Self::Given(bytes) => bytes,
            Self::Own(buffer) => buffer.bytes(),
        }
    }
}

#[pyclass(module = "croupier._core", frozen)]
pub struct Gather {
    plan: GatherPlan,
    nodes: Vec<Node>,
    root: NodeId,
    columns: Vec<Column>,
    from_dlpack: Py<PyAny>,
    /// Keeps its buffers from batch to batch. A second thread that gathers uses a new one.
    router: Mutex<Router>,
}

impl Gather {
    pub fn new(
        plan: GatherPlan,
        nodes: Vec<Node>,
        root: NodeId,
        formats: impl Iterator<Item = Option<Format>>,
        from_dlpack: Py<PyAny>,
    ) -> PyResult<Self> {
        let columns = (plan.columns(root).map_err(to_python)?.iter().zip(formats))
            .map(|(&row_bytes, format)| Column { row_bytes, format, buffers: Buffers::default() })
            .collect();
        Ok(Self { plan, nodes, root, columns, from_dlpack, router: Mutex::default() })
    }

    /// Copies the batch that `router` has just routed, with the GIL released.
    fn copy(
        &self,
        py: Python,
        router: &Router,
        rows: usize,
        targets: &mut [Target],
    ) -> PyResult<()> {
        let largest = targets.iter_mut().map(|target| target.bytes().len()).max().unwrap_or(0);
        let threads = torch::threads_for(py, items_in_copy(rows, largest))?;
        // A long copy lets signal handlers run, and they can move a tensor too.
        let after_signals = |py: Python| {
            let is_current = self.nodes.iter().all(|node| node.is_current(py));
            is_current.then_some(()).ok_or_else(|| StalePlanError::new_err(()))
        };
        run_released(py, after_signals, |interrupt| {
            targets.iter_mut().enumerate().try_for_each(|(column, target)| {
                router.copy(&self.plan, column, target.bytes(), threads, interrupt)
            })
        })
    }
}

#[pymethods]
impl Gather {
    /// A tensor for each column of the samples at `indices`: the one in `outputs` if there is one,
    /// else a new one. A column that is not read gives the array and row of each sample instead.
    ///
    /// Returns `None`, having read no row, if there is no index or one leads nowhere.
    #[pyo3(signature = (indices, outputs=None, /))]
    fn columns<'py>(
        &self,
        indices: &Bound<'py, PyArray1<i64>>,
        outputs: Option<Vec<Option<Bound<'py, PyAny>>>>,
    ) -> PyResult<Option<Bound<'py, PyList>>> {
        let (py, rows) = (indices.py(), indices.len());
        let mut given = outputs.unwrap_or_default();
        let mut tensors = given.iter_mut();
        let mut targets = Vec::with_capacity(self.columns.len());
        for Column { row_bytes, buffers, .. } in &self.columns {
            targets.push(match tensors.next() {
                Some(Some(tensor)) => Target::Given(fresh_bytes(tensor)?),
                _ => Target::Own(buffers.make(row_bytes.saturating_mul(rows)).map_err(to_python)?),
            });
        }

        let (mut kept, mut spare) = (self.router.try_lock(), None);
        let router = kept.as_deref_mut().unwrap_or_else(|_| spare.insert(Router::default()));
        let mut objects = LiveObjects { py, nodes: &self.nodes, is_stale: false };
        // SAFETY: the router copies the indices before any Python code can run.
        let indices = unsafe { indices.as_slice()? };
        if rows == 0
            || !router.route(&self.plan, self.root, indices, &mut objects).map_err(to_python)?
        {
            return if objects.is_stale { Err(StalePlanError::new_err(())) } else { Ok(None) };
        }
        self.copy(py, router, rows, &mut targets)?;

        let buffers: Vec<_> = (targets.into_iter())
            .map(|target| if let Target::Own(buffer) = target { Some(buffer) } else { None })
            .collect();
        let results = buffers.into_iter().zip(&self.columns).enumerate().map(
            |(at, (buffer, column))| match (buffer, &column.format) {
                (None, _) => Ok(given[at].take().expect("a column without a buffer was given")),
                (Some(buffer), Some(format)) => {
                    to_tensor(self.from_dlpack.bind(py), buffer, rows, format)
                }
                (Some(_), None) => {
                    let picks = router.picks(at).iter().flat_map(|pick| [pick.array, pick.row]);
                    Ok(PyArray1::from_iter(py, picks.map(usize::cast_signed))
                        .reshape([rows, 2])?
                        .into_any())
                }
            },
        );
        new_list(py, results).map(Some)
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        self.nodes.iter().try_for_each(|node| node.traverse(&visit))
    }
}
