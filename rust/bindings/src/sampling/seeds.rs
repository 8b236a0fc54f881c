//! Deriving seeds, and the states that they stand for. A resumable loader does so for each batch.

use std::io::Write;

use croupier_core::random::seeding::{WORDS, from_word_and_key};
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;

/// A twister whose position is past its last word makes new ones at its next draw.
#[expect(clippy::cast_possible_truncation, reason = "it is 624")]
const USED_UP: u32 = WORDS as u32;

/// 63 bits of the text's `BLAKE2b` digest of 8 bytes.
#[pyfunction]
#[pyo3(signature = (text, /))]
pub fn hash_text(text: &str) -> u64 {
    hash(text.as_bytes())
}

fn hash(bytes: &[u8]) -> u64 {
    let digest = blake2b_simd::Params::new().hash_length(8).hash(bytes);
    u64::from_le(bytemuck::pod_read_unaligned(digest.as_bytes())) >> 1
}

/// `hash_text(f"{key},{number}")`.
fn seed_for(key: u64, number: u8) -> u64 {
    let mut text = Vec::with_capacity(24);
    write!(text, "{key},{number}").ok();
    hash(&text)
}

/// The memory of NumPy's twister, whose position follows its words, and that of Python's, whose
/// position comes first.
#[pyclass(module = "croupier._core", frozen)]
pub struct TwisterPair([PyBuffer<u32>; 2]);

#[pymethods]
impl TwisterPair {
    #[new]
    fn new(of_numpy: PyBuffer<u32>, of_python: PyBuffer<u32>) -> Self {
        Self([of_numpy, of_python])
    }

    /// Seeds them as generators 1 and 2 of a key, and returns the seed for generator 0.
    #[pyo3(signature = (key, /))]
    #[expect(clippy::cast_possible_truncation, reason = "NumPy takes 32 bits")]
    fn seed(&self, py: Python, key: u64) -> PyResult<u64> {
        let (for_numpy, for_python) = from_word_and_key(seed_for(key, 1) as u32, seed_for(key, 2));
        self.0[0].copy_from_slice(py, &[&for_numpy[..], &[USED_UP]].concat())?;
        self.0[1].copy_from_slice(py, &[&[USED_UP], &for_python[..]].concat())?;
        Ok(seed_for(key, 0))
    }
}
