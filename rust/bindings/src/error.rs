//! Running a kernel: its errors become Python's, and Ctrl-C stops it.

use croupier_core::{Error, Interrupt, Result};
use pyo3::exceptions::{PyIndexError, PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

/// Work on fewer items keeps the GIL: beside a busy thread, taking it back costs 5 ms.
const WORTH_RELEASING: usize = 1 << 15;

pub fn to_python(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Caller(cause) => {
            cause.downcast().map_or_else(|_| PyRuntimeError::new_err(message), |cause| *cause)
        }
        Error::OutOfMemory { .. } => PyMemoryError::new_err(message),
        Error::IndexOutOfRange { .. } => PyIndexError::new_err(message),
        Error::UnknownGeneratorState | Error::MalformedGather(_) => {
            PyRuntimeError::new_err(message)
        }
        Error::NothingToDraw { .. }
        | Error::NoWeights
        | Error::TooManyWeights { .. }
        | Error::BadWeight { .. }
        | Error::AllWeightsZero { .. }
        | Error::TooFewPositiveWeights { .. }
        | Error::DecreasingBounds { .. } => PyValueError::new_err(message),
    }
}

/// Carries a Python exception through a kernel.
pub fn from_python(error: PyErr) -> Error {
    Error::Caller(Box::new(error))
}

/// Runs a kernel, with the GIL released if it works on many `items`.
pub fn run<T: Send>(
    py: Python,
    items: usize,
    kernel: impl Send + FnOnce(&mut Interrupt) -> Result<T>,
) -> PyResult<T> {
    if items < WORTH_RELEASING { interruptibly(kernel) } else { run_released(py, kernel) }
}

/// Runs a kernel with the GIL released.
pub fn run_released<T: Send>(
    py: Python,
    kernel: impl Send + FnOnce(&mut Interrupt) -> Result<T>,
) -> PyResult<T> {
    py.detach(|| interruptibly(kernel))
}

fn interruptibly<T>(kernel: impl FnOnce(&mut Interrupt) -> Result<T>) -> PyResult<T> {
    #[expect(clippy::redundant_closure_for_method_calls, reason = "the lifetime must stay generic")]
    let check_signals = || Python::attach(|py| py.check_signals()).map_err(from_python);
    kernel(&mut Interrupt::polling(&check_signals)).map_err(to_python)
}
