//! DLPack, through which torch describes its tensors to us and adopts our buffers.
//!
//! From version 2.10, torch publishes a table of C functions for both. Before that, a buffer goes
//! through a capsule, and a tensor can be described only through Python. The capsule is versioned
//! from torch 2.9 on, since earlier ones know only the deprecated kind.

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::{NonNull, null_mut};

use croupier_core::Buffer;
use pyo3::exceptions::PyValueError;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyType};

use crate::cached::{Cached, intern};
use crate::torch;

/// The major and minor version that the structures below follow.
const VERSION: [u32; 2] = [1, 0];
const CPU: [i32; 2] = [1, 0];

/// `DLDataType`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
struct DataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

/// `DLTensor`.
#[repr(C)]
struct DlTensor {
    data: *mut c_void,
    device: [i32; 2],
    ndim: i32,
    dtype: DataType,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Owned<Self>),
    flags: u64,
    tensor: DlTensor,
}

/// `DLManagedTensor`.
#[repr(C)]
struct Unversioned {
    tensor: DlTensor,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Owned<Self>),
}

/// A managed tensor that a capsule can carry.
trait InCapsule {
    const NAME: &CStr;
}

impl InCapsule for Versioned {
    const NAME: &CStr = c"dltensor_versioned";
}

impl InCapsule for Unversioned {
    const NAME: &CStr = c"dltensor";
}

/// A managed tensor, followed by the memory that it points to.
#[repr(C)]
struct Owned<Managed> {
    managed: Managed,
    memory: (Buffer, Vec<i64>),
}

type Adopt = unsafe extern "C" fn(*mut Owned<Versioned>, *mut *mut PyObject) -> c_int;
type Describe = unsafe extern "C" fn(*mut PyObject, *mut DlTensor) -> c_int;

/// `DLPackExchangeAPI`, up to the last function that we call.
#[repr(C)]
struct FunctionTable {
    version: [u32; 2],
    older_table: *const c_void,
    managed_tensor_allocator: *const c_void,
    managed_tensor_from_py_object_no_sync: *const c_void,
    managed_tensor_to_py_object_no_sync: Option<Adopt>,
    dltensor_from_py_object_no_sync: Option<Describe>,
}

/// The functions of `torch.Tensor.__dlpack_c_exchange_api__`.
struct ExchangeApi {
    tensor_type: Py<PyType>,
    adopt: Option<Adopt>,
    describe: Option<Describe>,
}

impl ExchangeApi {
    /// `None` if torch has no table, or has one of another major version.
    fn get(py: Python) -> Option<&'static Self> {
        static API: Cached<Option<ExchangeApi>> = Cached::new();
        API.get(py, || Self::load(py)).as_ref()
    }

    fn load(py: Python) -> Option<Self> {
        let tensor_type = torch::tensor_type(py).ok()?;
        let capsule = tensor_type.getattr("__dlpack_c_exchange_api__").ok()?;
        let capsule = capsule.cast::<PyCapsule>().ok()?;
        let table = capsule.pointer_checked(Some(c"dlpack_exchange_api")).ok()?;
        // SAFETY: a capsule of this name points to a table that lives as long as the process, and
        // the table of every version starts with its major version.
        if unsafe { table.cast::<u32>().read() } != VERSION[0] {
            return None;
        }
        // SAFETY: the major version fixes the table's layout. A null function reads as `None`.
        let table = unsafe { table.cast::<FunctionTable>().as_ref() };
        Some(Self {
            tensor_type: tensor_type.clone().unbind(),
            adopt: table.managed_tensor_to_py_object_no_sync,
            describe: table.dltensor_from_py_object_no_sync,
        })
    }

    /// Passes `read` the header, sizes and strides of `tensor`, unless torch cannot describe it.
    ///
    /// # Safety
    /// `read` must not run Python code, which could free the sizes and strides.
    #[inline]
    unsafe fn inspect<R>(
        &self,
        tensor: &Bound<PyAny>,
        read: impl FnOnce(Header, &[i64], &[i64]) -> R,
    ) -> Option<R> {
        let is_plain = tensor.get_type_ptr().cast() == self.tensor_type.as_ptr();
        let (describe, mut out) = (self.describe.filter(|_| is_plain)?, MaybeUninit::zeroed());
        // SAFETY: the object has the type that published the function, and we hold the GIL.
        if unsafe { describe(tensor.as_ptr(), out.as_mut_ptr()) } != 0 {
            drop(PyErr::take(tensor.py()));
            return None;
        }
        // SAFETY: it was zeroed, which is valid for every field, and then filled in.
        let &DlTensor { data, device, ndim, dtype, shape, strides, byte_offset } =
            unsafe { out.assume_init_ref() };
        let address = data.addr().wrapping_add(byte_offset.try_into().ok()?);
        let (header, ndim) = (Header { address, device, dtype }, usize::try_from(ndim).ok()?);
        let per_axis = |numbers: *const i64| {
            // SAFETY: unless it is null, it points to one number for each axis, which the tensor
            // keeps until Python code runs.
            (!numbers.is_null()).then(|| unsafe { std::slice::from_raw_parts(numbers, ndim) })
        };
        Some(read(header, per_axis(shape)?, per_axis(strides)?))
    }
}

#[derive(PartialEq, Eq)]
struct Header {
    address: usize,
    device: [i32; 2],
    dtype: DataType,
}

/// A tensor's address, device, type, sizes and strides at one moment.
pub struct Description {
    api: &'static ExchangeApi,
    header: Header,
    axes: Vec<(i64, i64)>,
}

impl Description {
    /// `None` before torch 2.10, for a meta tensor, and for a dtype that DLPack lacks.
    pub fn of(tensor: &Bound<PyAny>) -> Option<Self> {
        let api = ExchangeApi::get(tensor.py())?;
        let record = |header, sizes: &[i64], strides: &[i64]| Self {
            api,
            header,
            axes: sizes.iter().copied().zip(strides.iter().copied()).collect(),
        };
        // SAFETY: `record` only copies numbers.
        unsafe { api.inspect(tensor, record) }
    }

    /// Whether `tensor` has this description now.
    #[inline]
    pub fn matches(&self, tensor: &Bound<PyAny>) -> bool {
        let compare = |header, sizes: &[i64], strides: &[i64]| {
            let axes = sizes.iter().copied().zip(strides.iter().copied());
            self.header == header && axes.eq(self.axes.iter().copied())
        };
        // SAFETY: `compare` only compares numbers.
        unsafe { self.api.inspect(tensor, compare) }.unwrap_or(false)
    }

    /// The address and size of `tensor`, if it is contiguous, on the CPU, and has this type and
    /// shape. With `is_ragged`, its first axis may differ.
    #[inline]
    pub fn bytes_of_like(&self, tensor: &Bound<PyAny>, is_ragged: bool) -> Option<(usize, usize)> {
        let measure = |header: Header, sizes: &[i64], strides: &[i64]| {
            let is_alike = header.device == CPU
                && header.dtype == self.header.dtype
                && sizes.len() == self.axes.len()
                && (sizes.iter().zip(&self.axes).skip(is_ragged.into()))
                    .all(|(size, (own, _))| size == own);
            let mut elements = 1;
            for (&size, &stride) in sizes.iter().zip(strides).rev() {
                elements =
                    (size == 1 || stride == elements).then(|| elements.checked_mul(size))??;
            }
            let bytes =
                usize::try_from(elements).ok()?.checked_mul((header.dtype.bits / 8).into())?;
            (is_alike && header.address != 0 && bytes > 0).then_some((header.address, bytes))
        };
        // SAFETY: `measure` only compares numbers.
        unsafe { self.api.inspect(tensor, measure) }?
    }

    /// The word after a plain tensor's header. In the versions so far, it points to torch's own.
    #[inline]
    pub fn first_word(&self, tensor: &Bound<PyAny>) -> Option<*const *const u8> {
        let is_plain = tensor.get_type_ptr().cast() == self.api.tensor_type.as_ptr();
        // SAFETY: the object is larger than its header, since it holds torch's own tensor.
        is_plain.then(|| unsafe { tensor.as_ptr().add(1).cast::<*const *const u8>().read() })
    }

    /// The size of the first axis, if there is one.
    pub fn first_size(tensor: &Bound<PyAny>) -> Option<i64> {
        let api = ExchangeApi::get(tensor.py())?;
        // SAFETY: the closure only copies a number.
        unsafe { api.inspect(tensor, |_, sizes, _| sizes.first().copied()) }?
    }

    /// Whether `tensor`, if it is described like this and has `bytes` contiguous bytes, has this
    /// `dtype`, needs no gradient and is not negated lazily. DLPack shows none of that for certain.
    #[inline]
    pub fn says_all_of(
        &self,
        tensor: &Bound<PyAny>,
        dtype: &Bound<PyAny>,
        bytes: usize,
    ) -> PyResult<bool> {
        let py = tensor.py();
        Ok(match self.header.dtype.code {
            0 | 1 | 6 => {
                !self.has_ambiguous_dtype() || tensor.getattr(intern!(py, "dtype"))?.is(dtype)
            }
            2 | 4 => {
                // `z.conj().imag` is contiguous only if it has one element.
                let may_be_negated = bytes == self.item_bytes();
                !(tensor.getattr(intern!(py, "requires_grad"))?.is_truthy()?
                    || (may_be_negated
                        && tensor.call_method0(intern!(py, "is_neg"))?.is_truthy()?))
            }
            _ => false,
        })
    }

    /// The size of one element.
    pub fn item_bytes(&self) -> usize {
        (self.header.dtype.bits / 8).into()
    }

    /// Whether several dtypes have this description: torch describes `int4` as `int8`, for one.
    pub fn has_ambiguous_dtype(&self) -> bool {
        matches!(self.header.dtype, DataType { code: 0 | 1, bits: 8, .. })
    }
}

/// The row shape and type that all the tensors of one column share.
pub struct Format {
    row_shape: Vec<usize>,
    dtype: DataType,
}

impl Format {
    pub fn new(row_shape: Vec<usize>, code: u8, bits: u8) -> Self {
        Self { row_shape, dtype: DataType { code, bits, lanes: 1 } }
    }

    /// The sizes and then the strides of a C-ordered tensor of `rows`, if it has `bytes` bytes.
    fn sizes_and_strides(&self, rows: usize, bytes: usize) -> Option<Vec<i64>> {
        let ndim = 1 + self.row_shape.len();
        // `vec!` would call `calloc`, which bypasses the allocator's per-thread cache.
        let mut numbers: Vec<i64> = std::iter::repeat_n(0, 2 * ndim).collect();
        let (mut stride, mut total) = (1i64, usize::from(self.dtype.bits.div_ceil(8)));
        for axis in (0..ndim).rev() {
            let size = if axis == 0 { rows } else { self.row_shape[axis - 1] };
            (numbers[axis], numbers[ndim + axis]) = (size.try_into().ok()?, stride);
            // torch gives an empty axis the strides of an axis of size 1.
            stride = stride.checked_mul(numbers[axis].max(1))?;
            total = total.checked_mul(size)?;
        }
        (total == bytes).then_some(numbers)
    }
}

/// A tensor that owns `buffer`. `from_dlpack` is called only if torch has no exchange API.
pub fn to_tensor<'py>(
    from_dlpack: &Bound<'py, PyAny>,
    mut buffer: Buffer,
    rows: usize,
    format: &Format,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, bytes) = (from_dlpack.py(), buffer.bytes());
    let numbers = format
        .sizes_and_strides(rows, bytes.len())
        .ok_or_else(|| PyValueError::new_err("a buffer is not the size of its tensor"))?;
    let (sizes, strides) = numbers.split_at(numbers.len() / 2);
    let tensor = DlTensor {
        data: bytes.as_mut_ptr().cast(),
        device: CPU,
        ndim: sizes.len().try_into()?,
        dtype: format.dtype,
        shape: sizes.as_ptr(),
        strides: strides.as_ptr(),
        byte_offset: 0,
    };
    let (context, memory) = (null_mut(), (buffer, numbers));

    let adopt = ExchangeApi::get(py).and_then(|api| api.adopt);
    if adopt.is_none() && !torch::takes_versioned_capsules(py)? {
        let managed = Unversioned { tensor, context, deleter: delete };
        return from_dlpack.call1((capsule_of(py, Owned { managed, memory })?,));
    }
    let managed = Versioned { version: VERSION, context, deleter: delete, flags: 0, tensor };
    if let Some(adopt) = adopt {
        let (owned, mut object) = (Box::into_raw(Box::new(Owned { managed, memory })), null_mut());
        // SAFETY: we hold the GIL, and `owned` keeps all that it points to. The call takes it over,
        // even if it fails, and gives a new reference or sets an exception.
        return unsafe {
            match adopt(owned, &raw mut object) {
                0 => Bound::from_owned_ptr_or_err(py, object),
                _ => Err(PyErr::fetch(py)),
            }
        };
    }
    from_dlpack.call1((capsule_of(py, Owned { managed, memory })?,))
}

fn capsule_of<Managed: InCapsule>(py: Python, owned: Owned<Managed>) -> PyResult<Bound<PyCapsule>> {
    let owned = NonNull::from(Box::leak(Box::new(owned)));
    // SAFETY: `owned` stays valid until its deleter runs, which the capsule or its consumer calls.
    // If no capsule was made, nobody else has the pointer.
    unsafe {
        let destructor: ffi::PyCapsule_Destructor = delete_if_unused::<Managed>;
        PyCapsule::new_with_pointer_and_destructor(
            py,
            owned.cast(),
            Managed::NAME,
            Some(destructor),
        )
        .inspect_err(|_| delete(owned.as_ptr()))
    }
}

/// # Safety
/// `owned` must come from [`to_tensor`], and not be used again.
unsafe extern "C" fn delete<Managed>(owned: *mut Owned<Managed>) {
    // SAFETY: it came from a `Box`. Dropping it needs no GIL, so any thread may do so.
    drop(unsafe { Box::from_raw(owned) });
}

/// # Safety
/// `capsule` must come from [`capsule_of`], and be about to be freed.
unsafe extern "C" fn delete_if_unused<Managed: InCapsule>(capsule: *mut PyObject) {
    // SAFETY: a consumer renames the capsule, so under this name the tensor is still ours to free.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, Managed::NAME.as_ptr()) == 1 {
            delete::<Managed>(ffi::PyCapsule_GetPointer(capsule, Managed::NAME.as_ptr()).cast());
        }
    }
}
