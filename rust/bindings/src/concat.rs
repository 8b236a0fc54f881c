//! `ConcatDataset`'s lookup.

use croupier_core::{Bounds, locate_by_bisection, to_overwrite};
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyList};

use crate::error::run;

type IndexArray<'py> = Bound<'py, PyArray1<i64>>;

/// The child and position of one index. It reads the live list, so no edit can leave it stale.
///
/// Returns `None` for anything but a plain `int` from 0 to the end, and a plain list.
#[pyfunction]
#[pyo3(signature = (cumulative_sizes, index, /))]
pub fn locate_one(cumulative_sizes: &Bound<PyAny>, index: &Bound<PyAny>) -> Option<(usize, usize)> {
    let ends = cumulative_sizes.cast_exact::<PyList>().ok()?;
    let index = index.cast_exact::<PyInt>().ok()?.extract::<i64>().ok()?.try_into().ok()?;
    let end_of = |child| ends.get_item(child).ok()?.extract::<i64>().ok()?.try_into().ok();
    let place = locate_by_bisection(ends.len(), end_of, index)?;
    Some((place.child, place.position))
}

/// The child and position of each index.
#[pyfunction]
#[expect(clippy::needless_pass_by_value, reason = "PyO3 extracts by value")]
pub fn locate(
    cumulative_sizes: Vec<usize>,
    indices: PyReadonlyArray1<'_, i64>,
) -> PyResult<(IndexArray<'_>, IndexArray<'_>)> {
    let (py, indices) = (indices.py(), indices.as_slice()?);
    let (children, positions) = run(py, indices.len(), |interrupt| {
        let mut children = to_overwrite::<i64>(indices.len(), "the child numbers")?;
        let mut positions = to_overwrite::<i64>(indices.len(), "the positions")?;
        Bounds::new(&cumulative_sizes)?.locate_all(
            indices,
            bytemuck::cast_slice_mut(&mut children),
            bytemuck::cast_slice_mut(&mut positions),
            interrupt,
        )?;
        Ok((children, positions))
    })?;
    Ok((children.into_pyarray(py), positions.into_pyarray(py)))
}
