//! Python lists of indices, in and out. PyO3's own list builders panic when memory runs out.

#![allow(unsafe_code)]

use std::ptr::null_mut;

use croupier_core::cpu::prefetch;
use croupier_core::{require_room, wrap_index};
use numpy::{IntoPyArray, PyArray1, PyArrayDescr, PyArrayDescrMethods, PyReadonlyArray1};
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyDict, PyList, PyType};
use pyo3::{ffi, intern};

use crate::error::to_python;
use crate::torch;

const ITEMS_PER_SIGNAL_CHECK: usize = 1 << 16;
const BYTES_PER_LISTED_INT: u128 = 40;

/// A fresh list of `items`.
#[inline]
pub fn new_list<'py>(
    py: Python<'py>,
    mut items: impl ExactSizeIterator<Item = PyResult<Bound<'py, PyAny>>>,
) -> PyResult<Bound<'py, PyList>> {
    let len = items.len();
    // SAFETY: `PyList_New` returns a new list, or null with an exception set.
    let list = unsafe {
        Bound::from_owned_ptr_or_err(py, ffi::PyList_New(len.cast_signed()))?.cast_into_unchecked()
    };
    // SAFETY: a new list is tracked. Until it is full, `gc.get_objects` must not hand it out.
    unsafe { ffi::PyObject_GC_UnTrack(list.as_ptr().cast()) };
    for slot in 0..len {
        if (slot + 1) % ITEMS_PER_SIGNAL_CHECK == 0 {
            py.check_signals()?;
        }
        let item = items.next().expect("the iterator knows its length")?;
        // SAFETY: the slot exists, and takes over the reference. If an item fails, dropping the
        // list passes over the slots that are still null.
        unsafe { ffi::PyList_SetItem(list.as_ptr(), slot.cast_signed(), item.into_ptr()) };
    }
    // SAFETY: it was untracked above, and every slot is now filled.
    unsafe { ffi::PyObject_GC_Track(list.as_ptr().cast()) };
    Ok(list)
}

#[inline]
fn new_int(py: Python<'_>, value: i64) -> PyResult<Bound<'_, PyAny>> {
    // SAFETY: `PyLong_FromLongLong` returns a new reference, or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyLong_FromLongLong(value)) }
}

pub fn int_list<'py>(py: Python<'py>, indices: &[usize]) -> PyResult<Bound<'py, PyList>> {
    require_room(indices.len() as u128 * BYTES_PER_LISTED_INT, "a batch").map_err(to_python)?;
    let indices: &[i64] = bytemuck::cast_slice(indices);
    new_list(py, indices.iter().map(|&index| new_int(py, index)))
}

/// The address of `list[offset]`, to compare or prefetch but never to read.
#[inline]
pub fn item_address(list: &Bound<PyList>, offset: usize) -> Option<*mut ffi::PyObject> {
    // SAFETY: `list` is a list. The call checks the offset, and touches no item.
    let item = unsafe { ffi::PyList_GetItem(list.as_ptr(), offset.cast_signed()) };
    if item.is_null() {
        drop(PyErr::take(list.py()));
        return None;
    }
    Some(item)
}

/// The addresses of a dict's keys and values, to compare but never to read.
#[inline]
pub fn entry_addresses(
    dict: &Bound<PyDict>,
) -> impl Iterator<Item = (*mut ffi::PyObject, *mut ffi::PyObject)> {
    let mut cursor = 0;
    std::iter::from_fn(move || {
        let (mut key, mut value) = (null_mut(), null_mut());
        // SAFETY: `dict` is a dict, and the call checks the cursor against its present size.
        let is_entry = unsafe {
            ffi::PyDict_Next(dict.as_ptr(), &raw mut cursor, &raw mut key, &raw mut value)
        } != 0;
        is_entry.then_some((key, value))
    })
}

/// Starts loading the items at `indices`, each of which is its own object somewhere in memory.
pub fn prefetch_items(list: &Bound<PyList>, indices: impl Iterator<Item = i64>) {
    let len = list.len();
    for item in indices.filter_map(|index| item_address(list, wrap_index(index, len)?)) {
        prefetch(item);
    }
}

/// `list[offset]`, if it is an `int` that fits. Its reference count is left alone, since writing
/// that would copy the item's page into each forked worker.
#[inline]
pub fn int_at(list: &Bound<PyList>, offset: usize) -> Option<i64> {
    let (item, mut overflow) = (item_address(list, offset)?, 0);
    // SAFETY: the list keeps the item alive, as neither call runs Python code.
    let value = unsafe {
        (ffi::PyLong_CheckExact(item) != 0)
            .then(|| ffi::PyLong_AsLongLongAndOverflow(item, &raw mut overflow))?
    };
    (overflow == 0).then_some(value)
}

/// `list[offset]`, if it is a `float`, or an `int` that one holds exactly.
#[inline]
pub fn float_at(list: &Bound<PyList>, offset: usize) -> Option<f64> {
    let item = item_address(list, offset)?;
    // SAFETY: the list keeps the item alive, as neither call runs Python code.
    let float =
        unsafe { (ffi::PyFloat_CheckExact(item) != 0).then(|| ffi::PyFloat_AsDouble(item)) };
    float.or_else(|| i32::try_from(int_at(list, offset)?).ok().map(f64::from))
}

/// `list[offset]`, if it is a `bool`.
#[inline]
pub fn bool_at(list: &Bound<PyList>, offset: usize) -> Option<bool> {
    let item = item_address(list, offset)?;
    [false, true].into_iter().find(|&flag| PyBool::new(list.py(), flag).as_ptr() == item)
}

/// `list[offset]`, if every array and list takes it as that position. A bool does not qualify.
#[inline]
pub fn index_at(list: &Bound<PyList>, offset: usize) -> Option<i64> {
    int_at(list, offset).or_else(|| {
        let item = list.get_item(offset).ok()?;
        is_array_integer(&item).ok()?.then(|| item.extract().ok())?
    })
}

fn is_array_integer(item: &Bound<PyAny>) -> PyResult<bool> {
    static INTEGERS: PyOnceLock<Vec<Py<PyType>>> = PyOnceLock::new();
    let py = item.py();
    if torch::is_plain_tensor(item)? {
        let dimensions: usize = item.getattr(intern!(py, "ndim"))?.extract()?;
        return Ok(dimensions == 0 && torch::is_index_dtype(&item.getattr(intern!(py, "dtype"))?)?);
    }
    let integers = INTEGERS.get_or_try_init(py, || {
        let scalar_type = |code: char| Ok(PyArrayDescr::new(py, code)?.typeobj().unbind());
        "lqihbLQIHB".chars().map(scalar_type).collect::<PyResult<_>>()
    })?;
    // Not a subclass, which could run any code as it is read, and free a tensor of the batch.
    Ok(integers.iter().any(|integer| integer.as_ptr() == item.get_type_ptr().cast()))
}

/// The list as an array, unless an item is not an index.
#[pyfunction]
pub fn index_array<'py>(items: &Bound<'py, PyList>) -> PyResult<Option<Bound<'py, PyArray1<i64>>>> {
    let mut indices = Vec::new();
    croupier_core::resize(&mut indices, items.len()).map_err(to_python)?;
    for (slot, index) in indices.iter_mut().enumerate() {
        let Some(value) = index_at(items, slot) else { return Ok(None) };
        *index = value;
    }
    Ok(Some(indices.into_pyarray(items.py())))
}

/// Starts loading the items of `keys` at `positions`, which are int64 bytes, if it is a list.
#[pyfunction]
pub fn prefetch_keys(keys: &Bound<PyAny>, positions: &[u8]) {
    if let Ok(list) = keys.cast_exact::<PyList>() {
        prefetch_items(list, positions.as_chunks().0.iter().copied().map(i64::from_ne_bytes));
    }
}

/// `[keys[i] for i in positions]`.
#[pyfunction]
#[expect(clippy::needless_pass_by_value, reason = "PyO3 extracts by value")]
pub fn pick<'py>(
    keys: &Bound<'py, PyAny>,
    positions: PyReadonlyArray1<'py, i64>,
) -> PyResult<Bound<'py, PyList>> {
    let (py, positions) = (keys.py(), positions.as_slice()?);
    let Ok(list) = keys.cast_exact::<PyList>() else {
        return new_list(py, positions.iter().map(|&at| keys.get_item(new_int(py, at)?)));
    };
    prefetch_items(list, positions.iter().copied());
    let key = |&position| match wrap_index(position, list.len()) {
        Some(offset) => {
            int_at(list, offset).map_or_else(|| list.get_item(offset), |key| new_int(py, key))
        }
        None => Err(PyIndexError::new_err("list index out of range")),
    };
    new_list(py, positions.iter().map(key))
}
