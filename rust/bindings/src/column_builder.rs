//! Copying each sample's numbers into a column at once, before later code can change them.

use std::mem::MaybeUninit;

use numpy::{IntoPyArray, PyArray1, PyUntypedArray};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyList, PyType};

use crate::foreign::{ArrayModel, FreshTensor, TensorModel, exact_float_at, int_at};
use crate::torch;

/// A number is stored as an `i64` or an `f64`.
enum Kind {
    Tensor(TensorModel),
    Array(ArrayModel),
    List { is_float: bool, len: usize },
    Number { is_float: bool },
}

/// Values that are all like one example. If it `is_ragged`, their first axes may differ.
#[pyclass(module = "croupier._core")]
pub struct ColumnBuilder {
    class: Py<PyType>,
    kind: Kind,
    is_ragged: bool,
    bytes: Vec<u8>,
    /// Where each value's bytes begin.
    starts: Vec<usize>,
}

/// No cast to a float rounds a smaller integer twice.
fn small_int(int: i64) -> Option<[u8; 8]> {
    (int.unsigned_abs() < 1 << f64::MANTISSA_DIGITS).then(|| int.to_ne_bytes())
}

impl ColumnBuilder {
    fn append(&mut self, value: &Bound<PyAny>) -> Option<()> {
        (value.get_type_ptr() == self.class.as_ptr().cast()).then_some(())?;
        let out = &mut self.bytes;
        match self.kind {
            Kind::Tensor(ref model) => model.append(value, self.is_ragged, out)?,
            Kind::Array(ref model) => model.append(value, self.is_ragged, out)?,
            Kind::Number { is_float: true } => {
                out.extend(value.extract::<f64>().ok()?.to_ne_bytes());
            }
            Kind::Number { is_float: false } => out.extend(small_int(value.extract().ok()?)?),
            Kind::List { is_float, len } => {
                let list = value.cast_exact::<PyList>().ok()?;
                (list.len() == len || (self.is_ragged && !list.is_empty())).then_some(())?;
                out.try_reserve(8 * list.len()).ok()?;
                for at in 0..list.len() {
                    out.extend(if is_float {
                        exact_float_at(list, at)?.to_ne_bytes()
                    } else {
                        small_int(int_at(list, at)?)?
                    });
                }
            }
        }
        Some(())
    }

    fn start_of(&self, value: usize) -> usize {
        self.starts.get(value).copied().unwrap_or(self.bytes.len())
    }
}

#[pymethods]
impl ColumnBuilder {
    /// `example` is a tensor, an array, a number of Python or NumPy, or a list of `int` or `float`.
    #[new]
    fn new(example: &Bound<PyAny>, is_ragged: bool) -> PyResult<Self> {
        let kind = if torch::is_plain_tensor(example)? {
            let model = TensorModel::of(example);
            Kind::Tensor(model.ok_or_else(|| PyValueError::new_err("torch cannot describe it"))?)
        } else if let Ok(array) = example.cast::<PyUntypedArray>() {
            Kind::Array(ArrayModel::of(array))
        } else if let Ok(list) = example.cast::<PyList>() {
            Kind::List { is_float: list.get_item(0)?.is_instance_of::<PyFloat>(), len: list.len() }
        } else {
            Kind::Number { is_float: !example.hasattr("__index__")? }
        };
        let class = example.get_type().unbind();
        Ok(Self { class, kind, is_ragged, bytes: Vec::new(), starts: Vec::new() })
    }

    /// Appends a copy of the value, unless it is unlike the example.
    #[pyo3(signature = (value, /))]
    fn refuses(&mut self, value: &Bound<PyAny>) -> bool {
        let start = self.bytes.len();
        let is_refused = self.append(value).is_none();
        if is_refused {
            self.bytes.truncate(start);
        } else {
            self.starts.push(start);
        }
        is_refused
    }

    /// The bytes of each value from number `first` on.
    fn sizes<'py>(&self, py: Python<'py>, first: usize) -> Bound<'py, PyArray1<i64>> {
        let size = |at| (self.start_of(at + 1) - self.start_of(at)).cast_signed() as i64;
        (first..self.starts.len()).map(size).collect::<Vec<_>>().into_pyarray(py)
    }

    /// Takes those values out, and lays them end to end.
    fn move_into(&mut self, mut out: FreshTensor, first: usize) -> PyResult<()> {
        let (start, out) = (self.start_of(first), out.bytes());
        if out.len() != self.bytes.len() - start {
            return Err(PyValueError::new_err("the tensor is not the size of the values"));
        }
        out.iter_mut()
            .zip(&self.bytes[start..])
            .for_each(|(to, &from)| *to = MaybeUninit::new(from));
        self.bytes.truncate(start);
        self.starts.truncate(first);
        Ok(())
    }

    fn clear(&mut self) {
        self.bytes.clear();
        self.starts.clear();
    }
}
