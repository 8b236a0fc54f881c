//! Memory that torch allocates for us: whether there is room for it, and writing to it.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr::NonNull;

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyInt;

use crate::error::to_python;
use crate::torch;

/// The bytes of a contiguous CPU tensor that was made for this call, and that only we can reach.
pub fn fresh_bytes<'a>(tensor: &'a mut Bound<PyAny>) -> PyResult<&'a mut [MaybeUninit<u8>]> {
    let py = tensor.py();
    torch::require_plain_tensor(tensor)?;
    let address: usize = tensor.call_method0(intern!(py, "data_ptr"))?.extract()?;
    let len: usize = tensor.getattr(intern!(py, "nbytes"))?.extract()?;
    let is_dense = torch::is_on_cpu(tensor)?
        && tensor.call_method0(intern!(py, "is_contiguous"))?.is_truthy()?;
    let start = if len == 0 { Some(NonNull::dangling()) } else { NonNull::new(address as *mut _) };
    let start = start
        .filter(|_| is_dense)
        .ok_or_else(|| PyValueError::new_err("expected a contiguous CPU tensor"))?;
    // SAFETY: such a tensor has `nbytes` at its address, and keeps them while we borrow it.
    Ok(unsafe { std::slice::from_raw_parts_mut(start.as_ptr(), len) })
}

/// Lets `edit` change the bytes of a `torch.Generator`'s state.
pub fn edit_generator_state<R>(
    generator: &Bound<PyAny>,
    edit: impl FnOnce(&mut [u8]) -> R,
) -> PyResult<R> {
    let py = generator.py();
    let mut state = generator.call_method0(intern!(py, "get_state"))?;
    let bytes = fresh_bytes(&mut state)?;
    // SAFETY: torch has written them all.
    let result = edit(unsafe { &mut *(std::ptr::from_mut(bytes) as *mut [u8]) });
    generator.call_method1(intern!(py, "set_state"), (state,))?;
    Ok(result)
}

/// Makes the pages of a fresh tensor resident.
#[pyfunction]
pub fn populate(mut out: Bound<PyAny>) -> PyResult<()> {
    let (py, bytes) = (out.py(), fresh_bytes(&mut out)?);
    py.detach(|| croupier_core::populate(bytes));
    Ok(())
}

/// Raises `MemoryError` if this many bytes would not fit.
#[pyfunction]
pub fn require_room(bytes: &Bound<PyInt>, purpose: &str) -> PyResult<()> {
    croupier_core::require_room(bytes.extract().unwrap_or(u128::MAX), purpose).map_err(to_python)
}
