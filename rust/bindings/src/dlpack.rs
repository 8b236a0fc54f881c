//! Handing our own buffers to torch, which takes half the time of asking torch for a tensor.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use croupier_core::Buffer;
use pyo3::exceptions::PyValueError;
use pyo3::ffi;
use pyo3::prelude::*;

const CAPSULE_NAME: &CStr = c"dltensor";
const CPU: [i32; 2] = [1, 0];

/// `DLDataType`.
#[derive(Clone, Copy)]
#[repr(C)]
struct DataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

/// What the tensors of one column are, but for their number of rows.
pub struct Format {
    row_shape: Vec<usize>,
    dtype: DataType,
}

impl Format {
    pub fn new(row_shape: Vec<usize>, code: u8, bits: u8) -> Self {
        Self { row_shape, dtype: DataType { code, bits, lanes: 1 } }
    }
}

/// A `DLManagedTensor`, followed by what its pointers point to.
#[repr(C)]
struct Managed {
    data: *mut c_void,
    device: [i32; 2],
    ndim: u32,
    dtype: DataType,
    shape: *mut usize,
    /// Null, which means C order.
    strides: *mut i64,
    byte_offset: u64,
    manager: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
    owned: (Buffer, Vec<usize>),
}

/// # Safety
/// `managed` must come from [`to_tensor`], and not be used again.
unsafe extern "C" fn delete(managed: *mut Managed) {
    // SAFETY: it was made by `Box::into_raw`. Dropping it needs no GIL, so any thread may.
    drop(unsafe { Box::from_raw(managed) });
}

/// The tensor that `from_dlpack` makes of `buffer`, all of which was written. It owns the buffer.
pub fn to_tensor<'py>(
    from_dlpack: &Bound<'py, PyAny>,
    mut buffer: Buffer,
    rows: usize,
    format: &Format,
) -> PyResult<Bound<'py, PyAny>> {
    let (mut shape, dtype) = ([&[rows], &format.row_shape[..]].concat(), format.dtype);
    let bytes = buffer.bytes();
    if shape.iter().try_fold(usize::from(dtype.bits / 8), |bytes, &len| bytes.checked_mul(len))
        != Some(bytes.len())
    {
        return Err(PyValueError::new_err("a buffer is not the size of its tensor"));
    }
    let managed = Box::into_raw(Box::new(Managed {
        data: bytes.as_mut_ptr().cast(),
        device: CPU,
        ndim: shape.len().try_into()?,
        dtype,
        shape: shape.as_mut_ptr(),
        strides: null_mut(),
        byte_offset: 0,
        manager: null_mut(),
        deleter: delete,
        owned: (buffer, shape),
    }));
    // SAFETY: the name is static, and the call returns a new reference or null with an exception.
    let capsule = unsafe {
        Bound::from_owned_ptr_or_err(
            from_dlpack.py(),
            ffi::PyCapsule_New(managed.cast(), CAPSULE_NAME.as_ptr(), Some(delete_if_unused)),
        )
    };
    // SAFETY: without a capsule, nobody else has the pointer.
    from_dlpack.call1((capsule.inspect_err(|_| unsafe { delete(managed) })?,))
}

/// # Safety
/// `capsule` must come from [`to_tensor`], and be about to be freed.
unsafe extern "C" fn delete_if_unused(capsule: *mut ffi::PyObject) {
    // SAFETY: whoever takes the tensor over renames the capsule, so this name means it is still ours.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, CAPSULE_NAME.as_ptr()) == 1 {
            delete(ffi::PyCapsule_GetPointer(capsule, CAPSULE_NAME.as_ptr()).cast());
        }
    }
}
