//! Writing into tensors that torch allocated.

use std::iter::once;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use croupier_core::cpu::prefetch;
use croupier_core::gather::{Axis, Rows, Side, items_in_copy, join_rows, pad_rows, stack_rows};
use numpy::{
    PY_ARRAY_API, PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyType;

use super::like::TensorModel;
use super::source::{ndarray_address, ndarray_axes};
use crate::cached::{Cached, intern};
use crate::error::{run, to_python};
use crate::torch;

const TENSORS_AHEAD: usize = 8;

/// An argument that is a contiguous CPU tensor, made for this call and seen by no other code yet.
pub struct FreshTensor<'py> {
    tensor: Bound<'py, PyAny>,
    bytes: NonNull<[MaybeUninit<u8>]>,
}

impl<'py> FromPyObject<'_, 'py> for FreshTensor<'py> {
    type Error = PyErr;

    fn extract(tensor: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let py = tensor.py();
        torch::require_plain_tensor(&tensor)?;
        let address: usize = tensor.call_method0(intern!(py, "data_ptr"))?.extract()?;
        let len: usize = tensor.getattr(intern!(py, "nbytes"))?.extract()?;
        let is_dense = torch::is_on_cpu(&tensor)?
            && tensor.call_method0(intern!(py, "is_contiguous"))?.is_truthy()?;
        let start =
            if len == 0 { Some(NonNull::dangling()) } else { NonNull::new(address as *mut _) };
        let start = start
            .filter(|_| is_dense)
            .ok_or_else(|| PyValueError::new_err("expected a contiguous CPU tensor"))?;
        Ok(Self { tensor: tensor.to_owned(), bytes: NonNull::slice_from_raw_parts(start, len) })
    }
}

impl<'py> FreshTensor<'py> {
    pub fn bytes(&mut self) -> &mut [MaybeUninit<u8>] {
        // SAFETY: a contiguous CPU tensor has `nbytes` at its address. We keep the tensor alive,
        // and no other code has it to read or resize.
        unsafe { self.bytes.as_mut() }
    }

    pub fn into_tensor(self) -> Bound<'py, PyAny> {
        self.tensor
    }

    /// Stacks NumPy arrays of any strides. Returns false if their type, dtype or shape differ.
    ///
    /// With `is_ragged`, their first axes may differ, and they are laid end to end.
    pub fn stack_arrays(&mut self, samples: &[Bound<PyAny>], is_ragged: bool) -> PyResult<bool> {
        let Some(Ok(first)) = samples.first().map(|first| first.cast::<PyUntypedArray>()) else {
            return Ok(false);
        };
        let (dtype, shape) = (first.dtype(), first.shape());
        let item_bytes = dtype.itemsize();
        let mut rows = Vec::with_capacity(samples.len());
        for sample in samples {
            if sample.get_type_ptr() != first.get_type_ptr() {
                return Ok(false);
            }
            // SAFETY: it has the type of an array, and so an array's fields.
            let (array, descr) = unsafe {
                let array = sample.cast_unchecked::<PyUntypedArray>();
                (array, (*array.as_array_ptr()).fields.descr)
            };
            let has_dtype = descr == dtype.as_dtype_ptr() || array.dtype().is_equiv_to(&dtype);
            if !has_dtype || !is_same_shape(array.shape(), shape, is_ragged) {
                return Ok(false);
            }
            let address = ndarray_address(array) as *const u8;
            // SAFETY: both forms reach exactly the array's elements. `samples` holds the array
            // until the copy is done, and NumPy refuses to resize an array that others hold.
            rows.push(unsafe {
                if array.is_c_contiguous() {
                    Rows::single(address, array.len() * item_bytes)
                } else {
                    let axes: Vec<_> =
                        once(Axis { len: 1, stride: 0 }).chain(ndarray_axes(array)).collect();
                    Rows::new(address, &axes, item_bytes).map_err(to_python)?
                }
            });
        }
        let (py, out) = (first.py(), self.bytes());
        if is_ragged {
            return join_rows(&rows, out).map(|()| true).map_err(to_python);
        }
        let threads = torch::threads_for(py, items_in_copy(rows.len(), out.len()))?;
        run(py, out.len() / 8, |interrupt| stack_rows(&rows, out, threads, interrupt))?;
        Ok(true)
    }

    /// The same for contiguous CPU tensors. Returns false too if torch cannot describe them.
    ///
    /// The GIL is kept, since another thread could free a tensor's memory, so they should be small.
    /// With `padding`, each has an equal slot, whose rest is left as it is.
    pub fn stack_tensors(
        &mut self,
        samples: &[Bound<PyAny>],
        is_ragged: bool,
        padding: Option<Side>,
    ) -> PyResult<bool> {
        let Some(model) = samples.first().and_then(TensorModel::of) else { return Ok(false) };
        let mut rows = Vec::with_capacity(samples.len());
        samples.iter().take(2 * TENSORS_AHEAD).for_each(|sample| model.prefetch(sample));
        for (at, sample) in samples.iter().enumerate() {
            samples.get(at + 2 * TENSORS_AHEAD).inspect(|later| model.prefetch(later));
            samples.get(at + TENSORS_AHEAD).inspect(|later| model.prefetch_storage(later));
            let Some((address, bytes)) = model.elements_of(sample, is_ragged) else {
                return Ok(false);
            };
            (0..bytes.min(256)).step_by(64).for_each(|at| prefetch(address.wrapping_add(at)));
            // SAFETY: these are the elements of a contiguous CPU tensor, which torch's own `stack`
            // would read. Until the copy, only torch's getters run, and they free nothing.
            rows.push(unsafe { Rows::single(address, bytes) });
        }
        match padding {
            None => join_rows(&rows, self.bytes()),
            Some(side) => pad_rows(&rows, side, self.bytes()),
        }
        .map(|()| true)
        .map_err(to_python)
    }

    /// Stacks NumPy scalars. Returns false unless they have one numeric type and fill the tensor.
    pub fn stack_scalars(&mut self, samples: &[Bound<PyAny>]) -> PyResult<bool> {
        static SCALAR: Cached<Py<PyType>> = Cached::new();
        let Some(first) = samples.first() else { return Ok(false) };
        let py = first.py();
        let is_uniform = samples.iter().all(|sample| sample.get_type_ptr() == first.get_type_ptr());
        if !is_uniform || !first.is_instance(SCALAR.import(py, "numpy", "generic")?)? {
            return Ok(false);
        }
        let dtype = PyArrayDescr::new(py, first.get_type())?;
        let (item_bytes, out) = (dtype.itemsize(), self.bytes());
        if !b"biufc".contains(&dtype.kind()) || item_bytes * samples.len() != out.len() {
            return Ok(false);
        }
        for (sample, slot) in samples.iter().zip(out.chunks_exact_mut(item_bytes)) {
            // SAFETY: the sample is a numeric NumPy scalar, so the call writes `item_bytes` bytes.
            unsafe {
                PY_ARRAY_API.PyArray_ScalarAsCtype(py, sample.as_ptr(), slot.as_mut_ptr().cast());
            };
        }
        Ok(true)
    }
}

pub(super) fn is_same_shape(shape: &[usize], model: &[usize], is_ragged: bool) -> bool {
    let skipped = usize::from(is_ragged);
    shape.len() == model.len() && shape.iter().skip(skipped).eq(model.iter().skip(skipped))
}

/// Lets `edit` change the bytes of a `torch.Generator`'s state.
pub fn edit_generator_state<R>(
    generator: &Bound<PyAny>,
    edit: impl FnOnce(&mut [u8]) -> R,
) -> PyResult<R> {
    let py = generator.py();
    let mut state: FreshTensor = generator.call_method0(intern!(py, "get_state"))?.extract()?;
    // SAFETY: `get_state` returns a new tensor, and has written all of its bytes.
    let result = edit(unsafe { &mut *(std::ptr::from_mut(state.bytes()) as *mut [u8]) });
    generator.call_method1(intern!(py, "set_state"), (state.into_tensor(),))?;
    Ok(result)
}
