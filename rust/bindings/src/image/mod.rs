//! Image transforms: their steps, then the draws for some images, and then the pixels.

pub mod files;
pub mod kernel;
pub mod steps;

use std::num::NonZeroUsize;

use croupier_core::{Interrupt, Result, Threads};
use pyo3::prelude::*;

use crate::error::{run, to_python};

/// Without `threads`, it is on a worker thread. That has no signals to poll, so it never takes the
/// GIL before it is done.
fn run_on<T: Send>(
    py: Python,
    threads: Option<NonZeroUsize>,
    items: usize,
    kernel: impl Send + FnOnce(Threads, &mut Interrupt) -> Result<T>,
) -> PyResult<T> {
    match threads {
        Some(threads) => run(py, items, |interrupt| kernel(Threads(threads), interrupt)),
        None => py.detach(|| kernel(Threads::ONE, &mut Interrupt::never())).map_err(to_python),
    }
}
