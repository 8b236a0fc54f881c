//! The cache's store, and the stamps of files.

use std::path::PathBuf;

use croupier_core::stamp::stamp;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

/// For each path, bytes that change with its file. `None` if a change could go unnoticed.
#[pyfunction]
#[expect(clippy::needless_pass_by_value, reason = "PyO3 extracts by value")]
pub fn stamps(py: Python<'_>, paths: Vec<PathBuf>) -> Vec<Option<Bound<'_, PyBytes>>> {
    let stamps: Vec<_> = py.detach(|| paths.iter().map(|path| stamp(path)).collect());
    stamps.iter().map(|each| Some(PyBytes::new(py, bytemuck::bytes_of(each.as_ref()?)))).collect()
}
