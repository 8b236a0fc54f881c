//! Streams and splits over samples that have a class, a source or a length.

#![expect(clippy::needless_pass_by_value, reason = "PyO3 extracts by value")]

use std::num::NonZeroUsize;

use croupier_core::stream::{self, Budget, ClassBatches, Interleave, Packer, Ranges, TokenBatches};
use croupier_core::{ClassPools, Weights};
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;

use super::streams::Stream;
use crate::error::run;

#[pyfunction]
pub fn balanced_stream(
    classes: PyReadonlyArray1<u32>,
    shares: Vec<f64>,
    total: usize,
    key: u64,
) -> PyResult<Stream> {
    let (py, classes) = (classes.py(), classes.as_slice()?);
    run(py, classes.len(), |interrupt| {
        let pools = ClassPools::new(classes, shares.len(), interrupt)?;
        Interleave::new(pools, Weights::new(&shares, interrupt)?, total, key).map(Stream::of)
    })
}

#[pyfunction]
pub fn mixture_stream(
    py: Python,
    sizes: Vec<usize>,
    shares: Vec<f64>,
    total: usize,
    key: u64,
) -> PyResult<Stream> {
    run(py, sizes.len(), |interrupt| {
        Interleave::new(Ranges::new(&sizes)?, Weights::new(&shares, interrupt)?, total, key)
            .map(Stream::of)
    })
}

#[pyfunction]
pub fn powers_of(counts: Vec<usize>, power: f64) -> Vec<f64> {
    stream::powers_of(&counts, power)
}

#[pyfunction]
pub fn class_batch_stream(
    classes: PyReadonlyArray1<u32>,
    count: usize,
    classes_per_batch: NonZeroUsize,
    items_per_class: NonZeroUsize,
    total: usize,
    key: u64,
) -> PyResult<Stream> {
    let (py, classes) = (classes.py(), classes.as_slice()?);
    run(py, classes.len(), |interrupt| {
        let pools = ClassPools::new(classes, count, interrupt)?;
        ClassBatches::new(pools, classes_per_batch, items_per_class, total, key, interrupt)
            .map(Stream::of)
    })
}

/// The stream, and the size of each of its batches. With `pack`, `count` is their number if known.
#[pyfunction]
pub fn token_batch_stream(
    lengths: PyReadonlyArray1<'_, u32>,
    max_tokens: usize,
    max_batch_size: NonZeroUsize,
    multiple_of: NonZeroUsize,
    pack: bool,
    count: Option<usize>,
    key: Option<u64>,
) -> PyResult<(Stream, Bound<'_, PyArray1<i64>>)> {
    let (py, lengths) = (lengths.py(), lengths.as_slice()?);
    let budget = Budget { tokens: max_tokens, items: max_batch_size, multiple_of };
    let batches = run(py, lengths.len(), |interrupt| {
        if !pack {
            return TokenBatches::new(lengths, budget, key, interrupt);
        }
        let packer = Packer::new(lengths, budget, interrupt)?;
        let count = count.map_or_else(|| packer.batch_count(interrupt), Ok)?;
        packer.batches(count, key, interrupt)
    })?;
    let sizes: Vec<i64> = bytemuck::cast_vec(batches.sizes().collect());
    Ok((Stream::of(batches), sizes.into_pyarray(py)))
}

#[pyfunction]
pub fn stratified_order(
    classes: PyReadonlyArray1<'_, u32>,
    count: usize,
    sizes: Vec<usize>,
    key: u64,
) -> PyResult<Bound<'_, PyArray1<i64>>> {
    let (py, classes) = (classes.py(), classes.as_slice()?);
    let order = run(py, classes.len(), |interrupt| {
        croupier_core::stratify(ClassPools::new(classes, count, interrupt)?, &sizes, key, interrupt)
    })?;
    Ok(bytemuck::cast_vec::<_, i64>(order).into_pyarray(py))
}
