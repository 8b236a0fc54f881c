//! Telling that a tensor still describes the same bytes, in a few nanoseconds.
//!
//! A batch from a concatenation reaches hundreds of tensors, and any of them may have been moved
//! since the last. Asking each through Python takes ten times as long as gathering the batch. So we
//! find, once, where torch's C++ objects hold the answers that Python gave, and compare those
//! fields from then on. No offset is taken on trust: if one field is not found, the caller keeps
//! asking through Python.

#![allow(unsafe_code)]

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::tensor_facts::TensorFacts;

/// torch keeps this many sizes and strides inside the tensor, and any more elsewhere.
const INLINE_AXES: usize = 5;

/// A run of fields of `c10::TensorImpl`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Geometry {
    ndim: usize,
    sizes: [usize; INLINE_AXES],
    strides: [usize; INLINE_AXES],
    storage_offset: usize,
    numel: usize,
    dtype: u16,
}

/// A field in one of torch's objects, and the value that it had.
struct Field {
    address: usize,
    value: usize,
}

impl Field {
    /// Looks for `value` in `words` of the object at `object`.
    ///
    /// # Safety
    /// The object must be alive, and have all those words.
    unsafe fn find(object: usize, words: std::ops::Range<usize>, value: usize) -> Option<Self> {
        // SAFETY: the caller vouches for each of these addresses.
        words
            .map(|word| Self { address: object + 8 * word, value })
            .find(|field| unsafe { field.holds() })
    }

    /// # Safety
    /// The object must be alive.
    #[inline]
    unsafe fn holds(&self) -> bool {
        // SAFETY: the field lies in a live object. torch writes it, so the read is volatile.
        unsafe { (self.address as *const usize).read_volatile() == self.value }
    }
}

/// The chain from a Python tensor to its data, and the shape that it gives the data.
pub struct TensorHeader {
    /// The `TensorImpl` in the Python object, the `StorageImpl` in that, and the data and its size in
    /// that. Each link keeps the next alive.
    chain: [Field; 4],
    geometry_address: usize,
    geometry: Geometry,
}

impl TensorHeader {
    /// Finds the fields of a plain `torch.Tensor`.
    pub fn find(facts: &TensorFacts) -> PyResult<Option<Self>> {
        static SEES_DTYPE: PyOnceLock<bool> = PyOnceLock::new();
        let py = facts.tensor.py();
        if *SEES_DTYPE.get_or_try_init(py, || Self::sees_dtype(py))? {
            Self::search(facts)
        } else {
            Ok(None)
        }
    }

    /// Python does not report the dtype's number, so its field is checked by changing a dtype.
    fn sees_dtype(py: Python) -> PyResult<bool> {
        let torch = py.import("torch")?;
        let probe = torch.getattr("FloatTensor")?.call1((1,))?;
        let Some(header) = Self::search(&TensorFacts::of(&probe)?)? else { return Ok(false) };
        probe.setattr("data", probe.call_method1("view", (torch.getattr("int32")?,))?)?;
        // SAFETY: we hold the probe and the GIL.
        Ok(!unsafe { header.is_unchanged() })
    }

    fn search(facts: &TensorFacts) -> PyResult<Option<Self>> {
        let TensorFacts { tensor, storage, sizes, strides, .. } = facts;
        if sizes.len() > INLINE_AXES {
            return Ok(None);
        }
        let storage_impl: usize = storage.getattr(intern!(tensor.py(), "_cdata"))?.extract()?;
        let tensor_impl: usize = tensor.getattr(intern!(tensor.py(), "_cdata"))?.extract()?;
        let is_this_tensors = |geometry: &Geometry| {
            geometry.ndim == sizes.len()
                && geometry.sizes.starts_with(sizes)
                && geometry.strides.starts_with(strides)
                && geometry.storage_offset == facts.storage_offset
                && geometry.numel == sizes.iter().product::<usize>()
        };
        let search = || {
            // SAFETY: `tensor` and `storage` keep the three objects alive. A Python tensor has more
            // than 4 words, a `StorageImpl` more than 8, and a `TensorImpl` has the 14 words of a
            // `Geometry` after its first 7 or 8, where this search stops.
            unsafe {
                let chain = [
                    Field::find(tensor.as_ptr() as usize, 2..4, tensor_impl)?,
                    Field::find(tensor_impl, 1..4, storage_impl)?,
                    Field::find(storage_impl, 1..4, facts.storage_address)?,
                    Field::find(storage_impl, 6..8, facts.storage_bytes)?,
                ];
                (6..9)
                    .map(|word| tensor_impl + 8 * word)
                    .find_map(|geometry_address| {
                        let geometry = (geometry_address as *const Geometry).read_volatile();
                        is_this_tensors(&geometry).then_some((geometry_address, geometry))
                    })
                    .map(|(geometry_address, geometry)| Self { chain, geometry_address, geometry })
            }
        };
        Ok(search())
    }

    /// # Safety
    /// The Python tensor must be alive, and the GIL held.
    #[inline]
    pub unsafe fn is_unchanged(&self) -> bool {
        // SAFETY: a link is read only after the one that owns its object was found intact.
        if !self.chain.iter().all(|link| unsafe { link.holds() }) {
            return false;
        }
        // SAFETY: the `TensorImpl` was just found alive. torch writes it, so the read is volatile.
        let now = unsafe { (self.geometry_address as *const Geometry).read_volatile() };
        let then = &self.geometry;
        (now.ndim, now.storage_offset, now.dtype) == (then.ndim, then.storage_offset, then.dtype)
            && (0..then.ndim).all(|axis| {
                (now.sizes[axis], now.strides[axis]) == (then.sizes[axis], then.strides[axis])
            })
    }
}
