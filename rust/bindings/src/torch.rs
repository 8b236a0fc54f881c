//! Recognising torch's objects, without linking to torch.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;

pub fn tensor_type(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static TENSOR: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    TENSOR.import(py, "torch", "Tensor")
}

/// Whether `object` is a tensor and no subclass, whose methods could answer anything.
pub fn is_plain_tensor(object: &Bound<PyAny>) -> PyResult<bool> {
    Ok(object.get_type_ptr() == tensor_type(object.py())?.as_type_ptr())
}

/// Whether a tensor of this dtype indexes by position. A `uint8` one is a mask.
pub fn is_index_dtype(dtype: &Bound<PyAny>) -> PyResult<bool> {
    static INT64: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    static INT32: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = dtype.py();
    Ok(dtype.is(INT64.import(py, "torch", "int64")?)
        || dtype.is(INT32.import(py, "torch", "int32")?))
}
