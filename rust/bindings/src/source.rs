//! The memory of the user's tensors and NumPy arrays. Every raw pointer into it is made here.

#![allow(unsafe_code)]

use std::iter::once;

use croupier_core::gather::{Axis, Rows};
use croupier_core::{Interrupt, Weights};
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::{PyRuntimeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit, intern};

use crate::error::{run_guarded, to_python};
use crate::tensor_facts::TensorFacts;
use crate::tensor_header::TensorHeader;

#[derive(PartialEq, Eq)]
struct Layout {
    address: usize,
    axes: Vec<Axis>,
    item_bytes: usize,
}

impl Layout {
    fn of_ndarray(array: &Bound<PyUntypedArray>) -> Self {
        Self {
            address: ndarray_address(array),
            axes: ndarray_axes(array).collect(),
            item_bytes: array.dtype().itemsize(),
        }
    }

    fn of_tensor(facts: &TensorFacts) -> Self {
        let in_bytes = |(&len, stride): (&usize, &usize)| Axis {
            len,
            stride: stride.cast_signed().saturating_mul(facts.item_bytes.cast_signed()),
        };
        Self {
            address: facts.address(),
            axes: facts.sizes.iter().zip(&facts.strides).map(in_bytes).collect(),
            item_bytes: facts.item_bytes,
        }
    }
}

fn ndarray_address(array: &Bound<PyUntypedArray>) -> usize {
    // SAFETY: the pointer is that of a live array object.
    unsafe { (*array.as_array_ptr()).fields.data as usize }
}

fn ndarray_axes<'a>(array: &'a Bound<PyUntypedArray>) -> impl Iterator<Item = Axis> + 'a {
    array.shape().iter().zip(array.strides()).map(|(&len, &stride)| Axis { len, stride })
}

/// Each sample as the only row of an array, if all have the type, dtype and shape of `model`.
///
/// # Safety
/// They may be read only while the samples live and keep their memory.
pub unsafe fn as_rows(
    samples: &[Bound<PyAny>],
    model: &Bound<PyUntypedArray>,
) -> PyResult<Option<Vec<Rows>>> {
    let (dtype, shape) = (model.dtype(), model.shape());
    let (item_bytes, bytes) = (dtype.itemsize(), model.len() * dtype.itemsize());
    let mut rows = Vec::with_capacity(samples.len());
    for sample in samples {
        if sample.get_type_ptr() != model.get_type_ptr() {
            return Ok(None);
        }
        // SAFETY: it has the type of an array, and so an array's fields.
        let (array, descr) = unsafe {
            let array = sample.cast_unchecked::<PyUntypedArray>();
            (array, (*array.as_array_ptr()).fields.descr)
        };
        let has_dtype = descr == dtype.as_dtype_ptr() || array.dtype().is_equiv_to(&dtype);
        if !has_dtype || !array.shape().iter().eq(shape) {
            return Ok(None);
        }
        let address = ndarray_address(array) as *const u8;
        if array.is_c_contiguous() {
            // SAFETY: these are exactly the array's bytes.
            rows.push(unsafe { Rows::single(address, bytes) });
        } else {
            let axes: Vec<_> =
                once(Axis { len: 1, stride: 0 }).chain(ndarray_axes(array)).collect();
            // SAFETY: the axes reach exactly the array's elements.
            rows.push(unsafe { Rows::new(address, &axes, item_bytes) }.map_err(to_python)?);
        }
    }
    Ok(Some(rows))
}

/// A tensor or NumPy array that rows are read from, and how it lay in memory when first seen.
///
/// Owning it does not pin its memory: `resize_` and `share_memory_` move a tensor's.
pub struct Source {
    owner: Py<PyAny>,
    /// A tensor's storage, kept so that another thread can `set_` the tensor during a read.
    storage: Option<Py<PyAny>>,
    dtype: Py<PyAny>,
    layout: Layout,
    header: Option<TensorHeader>,
    is_on_cpu: bool,
}

impl Source {
    pub fn new(owner: &Bound<PyAny>) -> PyResult<Self> {
        let (layout, header, is_on_cpu, storage) = if let Ok(array) = owner.cast() {
            (Layout::of_ndarray(array), None, true, None)
        } else {
            let facts = TensorFacts::of(owner)?;
            let (layout, header) = (Layout::of_tensor(&facts), TensorHeader::find(&facts)?);
            (layout, header, facts.is_on_cpu, Some(facts.storage.unbind()))
        };
        let dtype = owner.getattr(intern!(owner.py(), "dtype"))?.unbind();
        Ok(Self { owner: owner.clone().unbind(), storage, dtype, layout, header, is_on_cpu })
    }

    /// The rows. With `channels_last`, the second axis of each is read as its last.
    ///
    /// # Safety
    /// They may be read only while this source lives, and just after [`Self::is_unchanged`].
    /// As for any of torch's own operations, no other thread may free the memory during the read.
    pub unsafe fn rows(&self, channels_last: bool) -> PyResult<Rows> {
        if !self.is_on_cpu {
            return Err(PyTypeError::new_err("expected a tensor on the CPU"));
        }
        let mut axes = self.layout.axes.clone();
        if channels_last
            && let Some(from_channels) = axes.get_mut(2..).filter(|axes| !axes.is_empty())
        {
            from_channels.rotate_left(1);
        }
        // SAFETY: the axes reach exactly the owner's elements, which the caller keeps in place.
        unsafe { Rows::new(self.layout.address as *const u8, &axes, self.layout.item_bytes) }
            .map_err(to_python)
    }

    /// As many rows as there are, of no bytes: enough to route to, wherever the real ones live.
    pub fn blank_rows(&self) -> PyResult<Rows> {
        // SAFETY: no byte is described.
        unsafe { Rows::new(std::ptr::null(), self.layout.axes.get(..1).unwrap_or_default(), 0) }
            .map_err(to_python)
    }

    pub fn is_unchanged(&self, py: Python) -> bool {
        let owner = self.owner.bind(py);
        if let Some(header) = &self.header {
            // SAFETY: we own the tensor, and `py` proves that the GIL is held.
            unsafe { header.is_unchanged() }
        } else if let Ok(array) = owner.cast::<PyUntypedArray>() {
            ndarray_address(array) == self.layout.address
                && ndarray_axes(array).eq(self.layout.axes.iter().copied())
                && array.dtype().is(&self.dtype)
        } else {
            TensorFacts::of(owner).is_ok_and(|facts| Layout::of_tensor(&facts) == self.layout)
                && owner.getattr(intern!(py, "dtype")).is_ok_and(|dtype| dtype.is(&self.dtype))
        }
    }

    pub fn traverse(&self, visit: &PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.owner).and_then(|()| visit.call(&self.storage))
    }
}

/// A vector of integers that a subset's indices are read from.
pub struct IndexSource {
    source: Source,
    rows: Rows,
    is_signed: bool,
}

impl IndexSource {
    pub fn new(owner: &Bound<PyAny>) -> PyResult<Self> {
        let is_signed =
            !owner.cast::<PyUntypedArray>().is_ok_and(|array| array.dtype().kind() == b'u');
        let source = Source::new(owner)?;
        // SAFETY: the rows live beside their source, which the router checks before each look-up.
        Ok(Self { rows: unsafe { source.rows(false)? }, source, is_signed })
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    pub fn rows(&self) -> &Rows {
        &self.rows
    }

    pub fn is_signed(&self) -> bool {
        self.is_signed
    }
}

/// Checks a contiguous float64 vector as weights, and runs `kernel` on them.
pub fn run_on_weights<T: Send>(
    vector: &Bound<PyAny>,
    kernel: impl Send + FnOnce(Weights, &mut Interrupt) -> croupier_core::Result<T>,
) -> PyResult<T> {
    let source = Source::new(vector)?;
    let Layout { address, axes, item_bytes } = &source.layout;
    let start = *address as *const f64;
    let values = match axes[..] {
        [Axis { len: 0, .. }] => &[],
        [Axis { len, stride }]
            if source.is_on_cpu
                && *item_bytes == 8
                && (stride == 8 || len == 1)
                && start.is_aligned() =>
        // SAFETY: these are exactly the source's elements. It is checked whenever a signal handler
        // may have moved them, and the kernel then stops.
        unsafe { std::slice::from_raw_parts(start, len) },
        _ => return Err(PyTypeError::new_err("expected a contiguous float64 vector on the CPU")),
    };
    let after_signals = |py: Python| {
        let moved =
            || PyRuntimeError::new_err("weights was resized or moved while it was being read");
        source.is_unchanged(py).then_some(()).ok_or_else(moved)
    };
    run_guarded(vector.py(), values.len(), after_signals, |interrupt| {
        kernel(Weights::new(values, interrupt)?, interrupt)
    })
}
