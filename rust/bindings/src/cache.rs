//! The cache's store, and the stamps of files.

use std::ffi::OsStr;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use croupier_core::stamp::{stamp, stamp_of_contents};
use croupier_core::store::{self, Entry, Key, key_of};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyByteArray, PyBytes, PySlice};

use crate::foreign::Exported;

/// From this size on, a value is worth mapping, or reading without the GIL.
const LARGE: usize = 1 << 14;

/// For each path, bytes that change with its file. `None` if a change could go unnoticed.
///
/// A path that ends with a NUL stands for its file's contents.
#[pyfunction]
#[expect(clippy::needless_pass_by_value, reason = "PyO3 extracts by value")]
pub fn stamps(py: Python<'_>, paths: Vec<PathBuf>) -> Vec<Option<Bound<'_, PyBytes>>> {
    let of = |path: &PathBuf| match path.as_os_str().as_bytes().strip_suffix(b"\0") {
        Some(path) => stamp_of_contents(OsStr::from_bytes(path).as_ref()),
        None => stamp(path),
    };
    let stamps: Vec<_> = py.detach(|| paths.iter().map(of).collect());
    stamps.iter().map(|each| Some(PyBytes::new(py, bytemuck::bytes_of(each.as_ref()?)))).collect()
}

#[pyclass(module = "croupier._core", frozen)]
pub struct Store(store::Store);

#[pymethods]
impl Store {
    #[new]
    #[expect(clippy::needless_pass_by_value, reason = "PyO3 extracts by value")]
    fn new(py: Python, path: PathBuf, budget: u64) -> PyResult<Self> {
        Ok(Self(py.detach(|| store::Store::open(&path, budget))?))
    }

    fn fileno(&self) -> RawFd {
        self.0.file().as_raw_fd()
    }

    fn size(&self) -> PyResult<u64> {
        Ok(self.0.size()?)
    }

    /// Each name's value, or `None`. With `as_places`, a large one is its slice of the file.
    #[expect(clippy::needless_pass_by_value, reason = "PyO3 extracts by value")]
    fn look_up<'py>(
        &self,
        py: Python<'py>,
        family: &[u8],
        names: Vec<PyBackedBytes>,
        as_places: bool,
    ) -> PyResult<Vec<Option<Bound<'py, PyAny>>>> {
        let keys: Vec<Key> = names.iter().map(|name| key_of(family, name)).collect();
        let entries: Vec<_> = py.detach(|| keys.iter().map(|&key| self.0.find(key)).collect());
        let value = |entry: &Entry| {
            if as_places && entry.size() >= LARGE {
                let start = isize::try_from(entry.offset)?;
                let place = PySlice::new(py, start, start + isize::try_from(entry.size())?, 1);
                return place.into_bound_py_any(py).map(Some);
            }
            let mut is_sound = false;
            let bytes = PyByteArray::new_with(py, entry.size(), |out| {
                let mut read = || self.0.read(entry, out);
                is_sound = if entry.size() < LARGE { read() } else { py.detach(read) };
                Ok(())
            })?;
            Ok(is_sound.then_some(bytes.into_any()))
        };
        entries.iter().map(|entry| entry.as_ref().map_or(Ok(None), value)).collect()
    }

    /// False if there is no room, be it in the budget or on the disk.
    #[expect(clippy::needless_pass_by_value, reason = "PyO3 extracts by value")]
    fn put(
        &self,
        py: Python,
        family: &[u8],
        name: &[u8],
        parts: Vec<Exported<u8>>,
    ) -> PyResult<bool> {
        let parts: Option<Vec<_>> = parts.iter().map(|part| part.as_slice(py)).collect();
        let parts = parts.ok_or_else(|| PyValueError::new_err("a part has gaps"))?;
        Ok(py.detach(|| self.0.put(key_of(family, name), &parts)).unwrap_or(false))
    }
}
