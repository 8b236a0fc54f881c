//! Reading the elements of a tensor or a NumPy array, if it is like a model.

use croupier_core::cpu::prefetch;
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::dlpack::Description;
use super::output::is_same_shape;
use super::source::ndarray_address;
use crate::cached::intern;

/// The type and shape of a tensor.
pub struct TensorModel {
    description: Description,
    dtype: Py<PyAny>,
    /// Whether [`Description::first_word`] is the address that torch gives for its own tensor.
    knows_layout: bool,
}

impl TensorModel {
    /// `None` if torch cannot describe it.
    pub fn of(tensor: &Bound<PyAny>) -> Option<Self> {
        let description = Description::of(tensor)?;
        let dtype = tensor.getattr(intern!(tensor.py(), "dtype")).ok()?.unbind();
        let address = tensor.getattr(intern!(tensor.py(), "_cdata")).and_then(|at| at.extract());
        let knows_layout = address.ok() == Some(description.first_word(tensor)?.addr());
        Some(Self { description, dtype, knows_layout })
    }

    #[inline]
    fn inner(&self, tensor: &Bound<PyAny>) -> Option<*const *const u8> {
        self.description.first_word(tensor).filter(|inner| self.knows_layout && !inner.is_null())
    }

    /// Starts loading torch's own tensor.
    #[inline]
    pub(super) fn prefetch(&self, tensor: &Bound<PyAny>) {
        if let Some(inner) = self.inner(tensor) {
            (0..3).for_each(|line| prefetch(inner.cast::<u8>().wrapping_add(64 * line)));
        }
    }

    /// Starts loading its storage, which it points to after its table and its counts.
    #[inline]
    pub(super) fn prefetch_storage(&self, tensor: &Bound<PyAny>) {
        if let Some(inner) = self.inner(tensor) {
            // SAFETY: this class keeps a pointer to a live tensor there, which has far more than
            // three words. What the third holds is only a guess, for a hint that takes any address.
            let storage = unsafe { inner.add(2).read() };
            (0..2).for_each(|line| prefetch(storage.wrapping_add(64 * line)));
        }
    }

    /// The address and size of a contiguous CPU tensor that is like the model, and needs no grad.
    #[inline]
    pub(super) fn elements_of(
        &self,
        tensor: &Bound<PyAny>,
        is_ragged: bool,
    ) -> Option<(*const u8, usize)> {
        let (address, bytes) = self.description.bytes_of_like(tensor, is_ragged)?;
        let is_whole = self.description.says_all_of(tensor, self.dtype.bind(tensor.py()), bytes);
        is_whole.ok()?.then_some((address as *const u8, bytes))
    }

    /// Appends the bytes of such a tensor.
    pub fn append(&self, tensor: &Bound<PyAny>, is_ragged: bool, out: &mut Vec<u8>) -> Option<()> {
        let (address, bytes) = self.elements_of(tensor, is_ragged)?;
        // SAFETY: these are the tensor's elements, and no Python code runs before the copy is done.
        append(unsafe { std::slice::from_raw_parts(address, bytes) }, out)
    }
}

/// The dtype and shape of a NumPy array of numbers.
pub struct ArrayModel {
    dtype: Py<PyArrayDescr>,
    shape: Vec<usize>,
}

impl ArrayModel {
    pub fn of(array: &Bound<PyUntypedArray>) -> Self {
        Self { dtype: array.dtype().unbind(), shape: array.shape().to_vec() }
    }

    /// Appends the bytes of a contiguous array that is like the model, and not empty.
    pub fn append(&self, array: &Bound<PyAny>, is_ragged: bool, out: &mut Vec<u8>) -> Option<()> {
        let (dtype, array) = (self.dtype.bind(array.py()), array.cast::<PyUntypedArray>().ok()?);
        let is_alike = array.dtype().is_equiv_to(dtype)
            && is_same_shape(array.shape(), &self.shape, is_ragged);
        // torch refuses a negative stride, even of an axis of size 1.
        let is_forward = array.is_c_contiguous() && array.strides().iter().all(|&step| step >= 0);
        (is_alike && is_forward && !array.is_empty()).then_some(())?;
        let (address, bytes) = (ndarray_address(array), array.len() * dtype.itemsize());
        // SAFETY: these are the array's elements, and no Python code runs before the copy is done.
        append(unsafe { std::slice::from_raw_parts(address as *const u8, bytes) }, out)
    }
}

/// The bytes of `count` elements that lie `step` apart, going round a contiguous CPU tensor.
///
/// One that has no more gives them all. `None` is for any other tensor.
#[pyfunction]
#[pyo3(signature = (tensor, count, step, /))]
pub fn sample_elements<'py>(
    tensor: &Bound<'py, PyAny>,
    count: usize,
    step: usize,
) -> Option<Bound<'py, PyBytes>> {
    let description = Description::of(tensor)?;
    let (address, len) = description.bytes_of_like(tensor, false)?;
    // SAFETY: these are the tensor's elements, and making `bytes` runs no Python code.
    let bytes = unsafe { std::slice::from_raw_parts(address as *const u8, len) };
    let item = description.item_bytes();
    if len / item <= count {
        return Some(PyBytes::new(tensor.py(), bytes));
    }
    let (stride, mut at) = (step % (len / item) * item, 0);
    let fill = |out: &mut [u8]| {
        for slot in out.chunks_exact_mut(item) {
            slot.copy_from_slice(&bytes[at..at + item]);
            at += stride;
            at -= if at >= len { len } else { 0 };
        }
        Ok(())
    };
    PyBytes::new_with(tensor.py(), count * item, fill).ok()
}

fn append(bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    out.try_reserve(bytes.len()).ok()?;
    out.extend_from_slice(bytes);
    Some(())
}
