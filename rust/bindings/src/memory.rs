//! Memory that torch allocates for us.

use pyo3::prelude::*;

use crate::error::to_python;
use crate::source::fresh_bytes;

/// Makes the pages of a fresh tensor resident.
#[pyfunction]
pub fn populate(mut out: Bound<PyAny>) -> PyResult<()> {
    let (py, bytes) = (out.py(), fresh_bytes(&mut out)?);
    py.detach(|| croupier_core::populate(bytes));
    Ok(())
}

/// Raises `MemoryError` if a dataset of this size would not fit.
#[pyfunction]
pub fn require_room(bytes: u128) -> PyResult<()> {
    croupier_core::require_room(bytes, "the whole dataset").map_err(to_python)
}
