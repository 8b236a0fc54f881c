//! libjpeg's accurate integer inverse DCT, with one block in each lane of a vector.
//!
//! Coefficients lie in the pairs that a pass multiplies together, so nothing is ever transposed.

use fearless_simd::prelude::*;

use crate::Declined::Odd;
use crate::{Result, require};

/// As many as the widest vector has lanes.
pub(crate) const BLOCKS_IN_GROUP: usize = 16;
const PAIRS: usize = 32;
const PAIR_STRIDE: usize = 2 * BLOCKS_IN_GROUP;

/// The frequencies that lie side by side.
const PAIRED: [[usize; 2]; 4] = [[0, 4], [2, 6], [1, 3], [5, 7]];

/// With 13 fraction bits: what each pair adds to the first four outputs. The others mirror those.
const WEIGHTS: [[[i16; 2]; 4]; 4] = [
    [[8192, 8192], [10703, 4433], [11363, 9633], [6437, 2260]],
    [[8192, -8192], [4433, -10704], [9633, -2259], [-11362, -6436]],
    [[8192, -8192], [-4433, 10704], [6437, -11362], [2261, 9633]],
    [[8192, 8192], [-10703, -4433], [2260, -6436], [9633, -11363]],
];

// Past these, libjpeg's vector code overflows, and differs from its C. No sound file gets there.
const COEFFICIENT_LIMIT: i16 = 8192;
const COLUMN_PASS_LIMIT: i32 = 16384;
const SAMPLE_LIMIT: i16 = 512;

/// For each zigzag place, where the coefficient of a group's first block lies.
const OFFSETS: [u16; 64] = offsets();

#[expect(clippy::cast_possible_truncation, reason = "a group is small")]
const fn offsets() -> [u16; 64] {
    const IN_COLUMN: [usize; 8] = [0, 4, 2, 5, 1, 6, 3, 7]; // The inverse of `PAIRED`.
    let (mut offsets, mut place, mut step) = ([0; 64], 0, 0);
    while place < 64 {
        let (diagonal, along) = (step / 8, step % 8);
        if along <= diagonal && diagonal - along < 8 {
            let other = diagonal - along;
            let (row, column) = if diagonal % 2 == 1 { (along, other) } else { (other, along) };
            let at = IN_COLUMN[row];
            offsets[place] = ((4 * column + at / 2) * PAIR_STRIDE + at % 2) as u16;
            place += 1;
        }
        step += 1;
    }
    offsets
}

/// The coefficients of some blocks that lie side by side.
#[derive(Clone)]
#[repr(align(64))]
pub(crate) struct Group([i16; PAIRS * PAIR_STRIDE]);

impl Group {
    pub const EMPTY: Self = Self([0; _]);

    /// Returns the function that sets a block's coefficient, by its zigzag place.
    #[inline(always)]
    pub fn setter(&mut self, block: usize) -> impl FnMut(usize, i16) {
        let start = 2 * (block % BLOCKS_IN_GROUP);
        #[inline(always)]
        move |place, value| {
            self.0[(start + usize::from(OFFSETS[place % 64])) % (PAIRS * PAIR_STRIDE)] = value;
        }
    }
}

/// A quantisation table, in a group's pairs.
pub(crate) struct Quantisers {
    steps: [[i16; 2]; PAIRS],
    /// The largest coefficients that stay within the limit.
    largest: [[i16; 2]; PAIRS],
}

impl Quantisers {
    pub fn new(in_zigzag: &[u8; 64]) -> Self {
        let mut steps = [[0; 2]; PAIRS];
        for (offset, &step) in OFFSETS.map(usize::from).into_iter().zip(in_zigzag) {
            steps[offset / PAIR_STRIDE][offset % 2] = step.into();
        }
        let largest = steps.map(|pair| pair.map(|step| (COEFFICIENT_LIMIT - 1) / step.max(1)));
        Self { steps, largest }
    }
}

/// Turns a row of `blocks` blocks into eight rows of `out`, and sets their coefficients to 0 again.
#[inline(always)]
pub(crate) fn transform<S: Simd>(
    simd: S,
    groups: &mut [Group],
    blocks: usize,
    quantisers: &Quantisers,
    out: &mut [u8],
) -> Result<()> {
    for block in (0..blocks).step_by(S::i32s::LEN) {
        let group = &mut groups[block / BLOCKS_IN_GROUP];
        let rows = column_pass(simd, group, block % BLOCKS_IN_GROUP, quantisers)?;
        row_pass(simd, &rows, out, 8 * block)?;
    }
    Ok(())
}

/// Returns each row in pairs.
#[inline(always)]
fn column_pass<S: Simd>(
    simd: S,
    group: &mut Group,
    first_block: usize,
    quantisers: &Quantisers,
) -> Result<[[S::i16s; 4]; 8]> {
    let zero = S::i16s::splat(simd, 0);
    let (mut rows, mut headroom, mut seen) = ([[zero; 4]; 8], zero, S::i32s::splat(simd, 0));
    for (slot, columns) in PAIRED.into_iter().enumerate() {
        let mut results = [[seen; 8]; 2];
        for (column, result) in columns.into_iter().zip(&mut results) {
            let mut pairs = [zero; 4];
            for (at, pair) in (4 * column..).zip(&mut pairs) {
                let stored = &mut group.0[at * PAIR_STRIDE + 2 * first_block..][..S::i16s::LEN];
                let quantised = S::i16s::from_slice(simd, stored);
                zero.store_slice(stored);
                headroom |= splat_pair(simd, quantisers.largest[at]) - quantised.saturating_abs();
                *pair = quantised * splat_pair(simd, quantisers.steps[at]);
            }
            *result = one_dimension(simd, pairs, 11);
            for &value in &*result {
                seen |= value + COLUMN_PASS_LIMIT;
            }
        }
        for (y, row) in rows.iter_mut().enumerate() {
            row[slot] = joined::<S>(results[0][y], results[1][y]);
        }
    }
    let is_in_range = seen.cast_unsigned().reduce_max() < 2 * COLUMN_PASS_LIMIT.cast_unsigned();
    require(is_in_range && headroom.reduce_min() >= 0, Odd).map(|()| rows)
}

#[inline(always)]
fn row_pass<S: Simd>(simd: S, rows: &[[S::i16s; 4]; 8], out: &mut [u8], left: usize) -> Result<()> {
    let mut seen = S::i16s::splat(simd, 0);
    for (&pairs, out) in rows.iter().zip(out.chunks_exact_mut(out.len() / 8)) {
        let samples = one_dimension(simd, pairs, 18);
        let mut halves = [seen; 2];
        for (half, four) in halves.iter_mut().zip(samples.as_chunks::<4>().0) {
            let (even, odd) = (joined::<S>(four[0], four[2]), joined::<S>(four[1], four[3]));
            seen |= (even + SAMPLE_LIMIT) | (odd + SAMPLE_LIMIT);
            *half = (even + 128).max(0).min(255) | ((odd + 128).max(0).min(255) << 8);
        }
        let (low, high) = halves[0].bitcast::<S::i32s>().interleave(halves[1].bitcast::<S::i32s>());
        low.to_bytes().store_slice(&mut out[left..][..S::u8s::LEN]);
        high.to_bytes().store_slice(&mut out[left + S::u8s::LEN..][..S::u8s::LEN]);
    }
    require(seen.cast_unsigned().reduce_max() < 2 * SAMPLE_LIMIT.cast_unsigned(), Odd)
}

#[inline(always)]
fn one_dimension<S: Simd>(simd: S, pairs: [S::i16s; 4], shift: u32) -> [S::i32s; 8] {
    let half = S::i32s::splat(simd, 1 << (shift - 1));
    let mut out = [half; 8];
    for (at, weights) in WEIGHTS.iter().enumerate() {
        let mut terms = [half; 4];
        for (term, (pair, &weights)) in terms.iter_mut().zip(pairs.iter().zip(weights)) {
            *term = pair.pairwise_dot_product(splat_pair(simd, weights));
        }
        let (even, odd) = (terms[0] + half + terms[1], terms[2] + terms[3]);
        (out[at], out[7 - at]) = ((even + odd) >> shift, (even - odd) >> shift);
    }
    out
}

#[inline(always)]
pub(crate) fn splat_pair<S: Simd>(simd: S, [first, second]: [i16; 2]) -> S::i16s {
    S::i32s::splat(simd, i32::from(first.cast_unsigned()) | (i32::from(second) << 16)).bitcast()
}

#[inline(always)]
fn joined<S: Simd>(first: S::i32s, second: S::i32s) -> S::i16s {
    ((first & 0xFFFF) | (second << 16)).bitcast()
}
