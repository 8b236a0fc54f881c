//! Telling that a tensor is unchanged, through the DLPack exchange table of newer torch releases.
//!
//! That is one C call, where asking the tensor itself is five Python calls. A batch from a
//! concatenation can reach hundreds of tensors.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyCapsule;

use crate::torch;

/// `DLTensor`, with the fields that are only compared left opaque.
#[repr(C)]
struct DlTensor {
    data: usize,
    device: [i32; 2],
    ndim: u32,
    dtype: [u8; 4],
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

type Describe = unsafe extern "C" fn(*mut PyObject, *mut DlTensor) -> c_int;

/// The start of `DLPackExchangeAPI`, as it is throughout major version 1.
#[repr(C)]
struct ExchangeApi {
    major: u32,
    minor: u32,
    previous_api: *const c_void,
    managed_tensor_functions: [*const c_void; 3],
    describe: Option<Describe>,
}

fn find_describe(py: Python) -> Option<Describe> {
    let capsule = torch::tensor_type(py).ok()?.getattr("__dlpack_c_exchange_api__").ok()?;
    let api =
        capsule.cast::<PyCapsule>().ok()?.pointer_checked(Some(c"dlpack_exchange_api")).ok()?;
    let api = api.cast::<ExchangeApi>().as_ptr();
    // SAFETY: a capsule of this name holds a static table that starts with its version.
    unsafe { ((*api).major == 1).then(|| (*api).describe)? }
}

/// The part of a description that has a fixed size.
type Header = (usize, u64, [i32; 2], [u8; 4]);

/// Everything that decides which bytes a tensor's elements are.
pub struct Fingerprint {
    describe: Describe,
    header: Header,
    /// The length and stride of each axis.
    axes: Box<[(i64, i64)]>,
}

impl Fingerprint {
    /// Returns `None` if this torch, or this tensor, cannot be described.
    pub fn of(tensor: &Bound<PyAny>) -> Option<Self> {
        static DESCRIBE: PyOnceLock<Option<Describe>> = PyOnceLock::new();
        let describe = (*DESCRIBE.get_or_init(tensor.py(), || find_describe(tensor.py())))?;
        with_description(describe, tensor, |header, shape, strides| {
            let axes = shape.iter().copied().zip(strides.iter().copied()).collect();
            Self { describe, header, axes }
        })
    }

    pub fn matches(&self, tensor: &Bound<PyAny>) -> bool {
        with_description(self.describe, tensor, |header, shape, strides| {
            let axes = shape.iter().copied().zip(strides.iter().copied());
            header == self.header && axes.eq(self.axes.iter().copied())
        })
        .unwrap_or(false)
    }
}

/// `read` must run no Python code, which could free the shape and strides that it is lent.
#[inline]
fn with_description<R>(
    describe: Describe,
    tensor: &Bound<PyAny>,
    read: impl FnOnce(Header, &[i64], &[i64]) -> R,
) -> Option<R> {
    if !torch::is_plain_tensor(tensor).ok()? {
        return None;
    }
    let mut described = MaybeUninit::uninit();
    // SAFETY: we hold the GIL, and the object has the type that the table came from.
    if unsafe { describe(tensor.as_ptr(), described.as_mut_ptr()) } != 0 {
        drop(PyErr::take(tensor.py()));
        return None;
    }
    // SAFETY: success means that every field was written.
    let DlTensor { data, device, ndim, dtype, shape, strides, byte_offset } =
        unsafe { described.assume_init() };
    if shape.is_null() || strides.is_null() {
        return None;
    }
    // SAFETY: both point to `ndim` values that the tensor owns, and it outlives `read`.
    let [shape, strides] =
        [shape, strides].map(|values| unsafe { std::slice::from_raw_parts(values, ndim as usize) });
    Some(read((data, byte_offset, device, dtype), shape, strides))
}
