//! Reading a pass, as arrays for the gather or as lists for Python.

use croupier_core::Result;
use croupier_core::stream::IndexStream;
use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;
use pyo3::types::{PyIterator, PyList};
use pyo3::{PyTraverseError, PyVisit};

use crate::error::{from_python, run, to_python};
use crate::lists::int_list;
use crate::streams::Stream;

/// One pass of a sampler, over an iterator that makes its streams on demand.
#[pyclass(module = "croupier._core")]
pub struct Pass {
    indices: croupier_core::Pass,
    streams: Py<PyIterator>,
}

pub fn next_stream(streams: &Py<PyIterator>) -> Result<Option<Box<dyn IndexStream>>> {
    Python::attach(|py| {
        let stream = streams.bind(py).clone().next().transpose()?;
        stream.map(|stream| stream.cast::<Stream>()?.try_borrow_mut()?.take()).transpose()
    })
    .map_err(from_python)
}

impl Pass {
    fn next_batch(&mut self, py: Python, size: usize) -> PyResult<&[usize]> {
        let Self { indices, streams } = self;
        run(py, size, |interrupt| indices.next_batch(size, || next_stream(streams), interrupt))
    }
}

#[pymethods]
impl Pass {
    #[new]
    fn new(streams: Py<PyIterator>) -> Self {
        Self { indices: croupier_core::Pass::default(), streams }
    }

    fn next_array<'py>(
        &mut self,
        py: Python<'py>,
        size: usize,
    ) -> PyResult<Bound<'py, PyArray1<i64>>> {
        let batch = self.next_batch(py, size)?;
        let mut indices = Vec::new();
        croupier_core::resize(&mut indices, batch.len()).map_err(to_python)?;
        indices.copy_from_slice(bytemuck::cast_slice(batch));
        Ok(indices.into_pyarray(py))
    }

    fn next_list<'py>(&mut self, py: Python<'py>, size: usize) -> PyResult<Bound<'py, PyList>> {
        int_list(py, self.next_batch(py, size)?)
    }

    fn next_block<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        let Self { indices, streams } = self;
        int_list(
            py,
            run(py, 0, |interrupt| indices.next_block(|| next_stream(streams), interrupt))?,
        )
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.streams)
    }
}
