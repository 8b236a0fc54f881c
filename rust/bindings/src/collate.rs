//! The loops over a batch's samples. Python decides what each field is and makes its tensor.
//!
//! A function that returns false met a sample unlike the first, and leaves the field to torch.

use std::mem::MaybeUninit;

use croupier_core::cpu::prefetch;
use croupier_core::gather::{Side, spread};
use numpy::PyReadonlyArray2;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyTuple, PyType};

use crate::error::to_python;
use crate::foreign::{FreshTensor, entries, exact_float_at, int_at, new_list};
use crate::lists::{bool_at, float_at, for_each_pick, prefetch_items};

const ITEMS_AHEAD: i64 = 32;

fn side(pad_left: bool) -> Side {
    if pad_left { Side::Left } else { Side::Right }
}

/// The values of each key, if every sample is a plain dict with just these keys.
#[pyfunction]
#[expect(clippy::needless_pass_by_value, reason = "PyO3 extracts by value")]
pub fn dict_columns<'py>(
    samples: &Bound<'py, PyAny>,
    keys: Vec<Bound<'py, PyAny>>,
) -> PyResult<Option<Vec<Bound<'py, PyList>>>> {
    let py = samples.py();
    let mut columns: Vec<_> =
        keys.iter().map(|_| Vec::with_capacity(samples.len().unwrap_or(0))).collect();
    for sample in samples.try_iter()? {
        let Ok(sample) = sample?.cast_into_exact::<PyDict>() else { return Ok(None) };
        if sample.len() != keys.len() {
            return Ok(None);
        }
        let mut entries = entries(&sample);
        for (column, key) in columns.iter_mut().zip(&keys) {
            // Samples from one line of code have the same key objects in the same order.
            let value = match entries.next() {
                Some((address, value)) if address == key.as_ptr() => Some(value),
                _ => sample.get_item(key)?,
            };
            let Some(value) = value else { return Ok(None) };
            column.push(value);
        }
    }
    let as_list = |column: Vec<Bound<'py, PyAny>>| new_list(py, column.into_iter().map(Ok));
    columns.into_iter().map(as_list).collect::<PyResult<_>>().map(Some)
}

/// The items at each position, if every sample is a plain tuple or list, of the first's length.
#[pyfunction]
#[expect(clippy::needless_pass_by_value, reason = "PyO3 extracts by value")]
pub fn sequence_columns(samples: Vec<Bound<PyAny>>) -> PyResult<Option<Vec<Bound<PyTuple>>>> {
    let is_plain = |first: &&Bound<PyAny>| {
        first.is_exact_instance_of::<PyTuple>() || first.is_exact_instance_of::<PyList>()
    };
    let Some(first) = samples.first().filter(is_plain) else { return Ok(None) };
    let mut columns: Vec<_> =
        (0..first.len()?).map(|_| Vec::with_capacity(samples.len())).collect();
    for tuple in samples.iter().filter_map(|sample| sample.cast_exact::<PyTuple>().ok()) {
        tuple.iter_borrowed().for_each(|item| prefetch(item.as_ptr()));
    }
    for sample in &samples {
        if let Ok(tuple) = sample.cast_exact::<PyTuple>()
            && tuple.len() == columns.len()
        {
            columns.iter_mut().zip(tuple).for_each(|(column, item)| column.push(item));
        } else if let Ok(list) = sample.cast_exact::<PyList>()
            && list.len() == columns.len()
        {
            columns.iter_mut().zip(list).for_each(|(column, item)| column.push(item));
        } else {
            return Ok(None);
        }
    }
    let as_tuple = |column| PyTuple::new(first.py(), column);
    columns.into_iter().map(as_tuple).collect::<PyResult<_>>().map(Some)
}

/// Stacks NumPy arrays of one type, dtype and shape, whatever their strides.
///
/// With `is_ragged`, their first axes may differ, and they are laid end to end.
#[pyfunction]
#[expect(clippy::needless_pass_by_value, reason = "PyO3 extracts by value")]
pub fn stack_arrays(
    mut out: FreshTensor,
    samples: Vec<Bound<PyAny>>,
    is_ragged: bool,
) -> PyResult<bool> {
    out.stack_arrays(&samples, is_ragged)
}

/// The same for small, contiguous CPU tensors that need no grad.
#[pyfunction]
#[expect(clippy::needless_pass_by_value, reason = "PyO3 extracts by value")]
pub fn stack_tensors(
    mut out: FreshTensor,
    samples: Vec<Bound<PyAny>>,
    is_ragged: bool,
) -> PyResult<bool> {
    out.stack_tensors(&samples, is_ragged, None)
}

/// Copies such tensors, whose first axes may differ, into equal slots, and leaves the rest of each.
#[pyfunction]
#[expect(clippy::needless_pass_by_value, reason = "PyO3 extracts by value")]
pub fn pad_tensors(
    mut out: FreshTensor,
    samples: Vec<Bound<PyAny>>,
    pad_left: bool,
) -> PyResult<bool> {
    out.stack_tensors(&samples, true, Some(side(pad_left)))
}

/// Stacks NumPy scalars of one numeric type.
#[pyfunction]
#[expect(clippy::needless_pass_by_value, reason = "PyO3 extracts by value")]
pub fn stack_scalars(mut out: FreshTensor, samples: Vec<Bound<PyAny>>) -> PyResult<bool> {
    out.stack_scalars(&samples)
}

/// Writes lists of Python numbers of type `kind` into equal slots, and leaves the rest of each.
#[pyfunction]
#[expect(clippy::needless_pass_by_value, reason = "PyO3 extracts by value")]
pub fn write_numbers(
    mut out: FreshTensor,
    rows: Vec<Bound<PyAny>>,
    kind: &Bound<PyType>,
    pad_left: bool,
) -> PyResult<bool> {
    write_kind(out.bytes(), &rows, kind, Some(side(pad_left)))
}

/// Writes lists of Python numbers of type `kind` end to end, so that they fill `out`.
///
/// An `int` passes for a `float`. With `needs_a_float`, it does so only in a list that has one.
#[pyfunction]
#[expect(clippy::needless_pass_by_value, reason = "PyO3 extracts by value")]
pub fn join_numbers(
    mut out: FreshTensor,
    rows: Vec<Bound<PyAny>>,
    kind: &Bound<PyType>,
    needs_a_float: bool,
) -> PyResult<bool> {
    let has_float = |row: &Bound<PyAny>| {
        row.cast_exact::<PyList>()
            .is_ok_and(|list| (0..list.len()).any(|at| exact_float_at(list, at).is_some()))
    };
    Ok((!needs_a_float || rows.iter().all(has_float))
        && write_kind(out.bytes(), &rows, kind, None)?)
}

/// Writes the picked items of `lists`, if they all have just the type `kind`: `int` or `float`.
#[pyfunction]
#[expect(clippy::needless_pass_by_value, reason = "PyO3 extracts by value")]
pub fn pick_numbers(
    mut out: FreshTensor,
    lists: &Bound<PyList>,
    picks: PyReadonlyArray2<i64>,
    kind: &Bound<PyType>,
) -> bool {
    let is_float = kind.is(kind.py().get_type::<PyFloat>());
    let mut slots = out.bytes().as_chunks_mut::<8>().0.iter_mut();
    let write = |list: &Bound<PyList>, at| {
        let bytes = if is_float {
            exact_float_at(list, at)?.to_ne_bytes()
        } else {
            int_at(list, at)?.to_ne_bytes()
        };
        slots.next().map(|slot| *slot = bytes.map(MaybeUninit::new))
    };
    for_each_pick(lists, &picks, write).is_some() && slots.next().is_none()
}

fn write_kind(
    out: &mut [MaybeUninit<u8>],
    rows: &[Bound<PyAny>],
    kind: &Bound<PyType>,
    padding: Option<Side>,
) -> PyResult<bool> {
    let py = kind.py();
    let written = if kind.is(py.get_type::<PyInt>()) {
        write_each(out, rows, padding, |list, at| int_at(list, at).map(i64::to_ne_bytes))
    } else if kind.is(py.get_type::<PyFloat>()) {
        write_each(out, rows, padding, |list, at| float_at(list, at).map(f64::to_ne_bytes))
    } else if kind.is(py.get_type::<PyBool>()) {
        write_each(out, rows, padding, |list, at| bool_at(list, at).map(|flag| [flag.into()]))
    } else {
        return Err(PyValueError::new_err(format!("{kind} is not a type of number")));
    };
    Ok(written.is_some())
}

/// Without `padding`, each slot is as long as its list.
fn write_each<const BYTES: usize>(
    out: &mut [MaybeUninit<u8>],
    rows: &[Bound<PyAny>],
    padding: Option<Side>,
    bytes_at: impl Fn(&Bound<PyList>, usize) -> Option<[u8; BYTES]>,
) -> Option<()> {
    let (mut items, _) = out.as_chunks_mut::<BYTES>();
    let width = items.len().checked_div(rows.len())?;
    // Each list's items lie somewhere else in memory, and mostly one after another.
    for list in rows.iter().filter_map(|row| row.cast_exact::<PyList>().ok()) {
        prefetch_items(list, (0..ITEMS_AHEAD).step_by(2));
    }
    for row in rows {
        let list = row.cast_exact::<PyList>().ok()?;
        let len = list.len();
        let (slot, rest) = items.split_at_mut_checked(padding.map_or(len, |_| width))?;
        for (at, item) in
            padding.unwrap_or(Side::Right).content_of(slot, len)?.iter_mut().enumerate()
        {
            *item = bytes_at(list, at)?.map(MaybeUninit::new);
        }
        items = rest;
    }
    items.is_empty().then_some(())
}

/// Copies each run of `lengths` rows into its slot of `width` rows, and leaves the rest of each.
#[pyfunction]
#[expect(clippy::needless_pass_by_value, reason = "PyO3 extracts by value")]
pub fn spread_rows(
    mut out: FreshTensor,
    mut rows: FreshTensor,
    lengths: Vec<usize>,
    width: usize,
    pad_left: bool,
) -> PyResult<()> {
    spread(rows.bytes(), &lengths, width, side(pad_left), out.bytes()).map_err(to_python)
}
