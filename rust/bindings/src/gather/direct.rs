//! Fetching a batch without running any Python code, which would take a tenth of a small batch.

use numpy::PyArray1;
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

use super::Gather;
use crate::foreign::StalePlanError;

/// Gathers each int64 array of indices that it can, and passes any other keys to `fallback`.
#[pyclass(module = "croupier._core")]
pub struct DirectFetch {
    /// Dropped once it is stale, so that it keeps no replaced array alive.
    gather: Option<Py<Gather>>,
    /// Makes a result of the gathered columns.
    wrap: Py<PyAny>,
    fallback: Py<PyAny>,
}

#[pymethods]
impl DirectFetch {
    #[new]
    fn new(gather: Py<Gather>, wrap: Py<PyAny>, fallback: Py<PyAny>) -> Self {
        Self { gather: Some(gather), wrap, fallback }
    }

    #[pyo3(signature = (keys, /))]
    fn fetch<'py>(
        this: &Bound<'py, Self>,
        keys: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = this.py();
        // No borrow is held while the GIL is released, since threads may share an iterator.
        let gather = this.borrow().gather.as_ref().map(|gather| gather.bind(py).clone());
        if let (Some(gather), Ok(indices)) = (gather, keys.cast::<PyArray1<i64>>()) {
            match gather.get().columns(indices, None) {
                Ok(Some(columns)) => return this.borrow().wrap.bind(py).clone().call1((columns,)),
                Ok(None) => {}
                Err(error) if error.is_instance_of::<StalePlanError>(py) => {
                    this.borrow_mut().gather = None;
                }
                Err(error) => return Err(error),
            }
        }
        let fallback = this.borrow().fallback.bind(py).clone();
        fallback.call1((keys,))
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.gather)?;
        visit.call(&self.wrap)?;
        visit.call(&self.fallback)
    }
}
