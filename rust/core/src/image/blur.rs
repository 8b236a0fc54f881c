//! A Gaussian blur, with the bits of torch's convolution in float32.
//!
//! torch adds the whole window, row by row, with fused multiply-adds. Two passes of one dimension
//! are far quicker, and round to the same byte unless a sum lies close to a half. Only such sums
//! are done again in torch's order.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use super::canvas::Canvas;
use super::{Border, with_simd};
use crate::Result;

/// The most that rounding a sum below 256 can change it.
const ROUNDING: f32 = 1.0 / (1 << 17) as f32;
/// The passes leave out smaller weights, and allow for them in the error.
const NEGLIGIBLE: f32 = 1e-7;

/// The sums that stay in registers.
const AT_ONCE: usize = 64;
/// Each sum in torch's order is one long chain, so several run side by side.
const REDONE_AT_ONCE: usize = 8;

pub(super) fn blurred(canvas: &Canvas, weights: &[Vec<f32>; 2]) -> Result<Canvas<'static>> {
    let [down, across] = weights.each_ref().map(|each| each.len() / 2);
    let source = canvas.padded([across, down, across, down], Border::Reflect)?;
    let window: Vec<_> =
        weights[0].iter().flat_map(|a| weights[1].iter().map(move |b| a * b)).collect();
    let row_bytes = canvas.size()[1] * source.pixel_bytes;
    Canvas::filled(canvas.size(), source.pixel_bytes, |out| {
        let passes = Passes::new(&source, weights, &window);
        with_simd!(simd => {
            let doubtful = passes.run(simd, out, row_bytes);
            redo(&source, &window, weights[1].len(), &doubtful, out, row_bytes);
        });
    })
}

struct Passes<'a> {
    source: &'a Canvas<'a>,
    /// Down and across: each weight that counts, after its place in the window.
    taps: [Vec<(usize, f32)>; 2],
    /// How far their sum can be from torch's.
    error: f32,
}

impl<'a> Passes<'a> {
    fn new(source: &'a Canvas, weights: &[Vec<f32>; 2], window: &[f32]) -> Self {
        let taps = weights.each_ref().map(|each| {
            each.iter().copied().enumerate().filter(|(_, w)| *w >= NEGLIGIBLE).collect::<Vec<_>>()
        });
        let left_out: f32 = weights.iter().flatten().filter(|w| **w < NEGLIGIBLE).sum();
        // Adding a term cannot go wrong by more than the term.
        let of_torch: f32 = window.iter().map(|weight| (255.0 * weight).min(ROUNDING)).sum();
        let roundings = 2 * (taps[0].len() + taps[1].len()) + 4;
        Self { source, taps, error: of_torch + 256.0 * left_out + roundings as f32 * ROUNDING }
    }

    /// Returns the places in `out` that may be wrong.
    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, out: &mut [u8], row_bytes: usize) -> Vec<usize> {
        let (source, mut doubtful) = (self.source, Vec::new());
        // A ring of the source's rows, each with room for whole blocks.
        let stride = source.row(0).len().next_multiple_of(AT_ONCE) + AT_ONCE;
        let (rows, mut column_sums) =
            (source.size()[0] + 1 - out.len() / row_bytes, vec![0.0; stride]);
        let (mut ring, mut down) = (vec![0.0; rows * stride], self.taps[0].clone());
        let across: Vec<_> =
            self.taps[1].iter().map(|&(x, w)| (x * source.pixel_bytes, w)).collect();
        for y in 0..source.size()[0] {
            for (float, &byte) in ring[y % rows * stride..].iter_mut().zip(source.row(y)) {
                *float = byte.into();
            }
            let Some(top) = (y + 1).checked_sub(rows) else { continue };
            for (tap, (below, _)) in down.iter_mut().zip(&self.taps[0]) {
                tap.0 = (top + below) % rows * stride;
            }
            let blocks = column_sums[..stride - AT_ONCE].as_chunks_mut().0;
            for (at, block) in (0..).step_by(AT_ONCE).zip(blocks) {
                *block = weighted_sums(simd, &ring[at..], &down);
            }
            let blocks = out[top * row_bytes..][..row_bytes].chunks_mut(AT_ONCE);
            for (at, out) in (0..).step_by(AT_ONCE).zip(blocks) {
                let mut close =
                    self.round(simd, &weighted_sums(simd, &column_sums[at..], &across), out);
                while (close.trailing_zeros() as usize) < out.len() {
                    doubtful.push(top * row_bytes + at + close.trailing_zeros() as usize);
                    close &= close - 1;
                }
            }
        }
        doubtful
    }

    /// Returns a bit for each sum that is close to a half.
    #[inline(always)]
    fn round<S: Simd>(&self, simd: S, sums: &[f32; AT_ONCE], out: &mut [u8]) -> u64 {
        let mut close = 0;
        for (at, sums) in (0..).step_by(16).zip(sums.as_chunks().0) {
            let sums = f32x16::load_array_ref(simd, sums);
            close |=
                (sums - sums.round_ties_even()).abs().simd_ge(0.5 - self.error).to_bitmask() << at;
        }
        out.iter_mut().zip(sums).for_each(|(byte, &sum)| *byte = nearest_byte(sum));
        close
    }
}

#[inline(always)]
fn weighted_sums<S: Simd>(simd: S, values: &[f32], taps: &[(usize, f32)]) -> [f32; AT_ONCE] {
    let mut sums = [f32x16::splat(simd, 0.0); AT_ONCE / 16];
    for &(offset, weight) in taps {
        for (sum, values) in sums.iter_mut().zip(values[offset..][..AT_ONCE].as_chunks().0) {
            *sum = f32x16::load_array_ref(simd, values).mul_add(weight, *sum);
        }
    }
    bytemuck::cast(sums.map(SimdBase::to_array))
}

#[inline(always)]
fn redo(
    source: &Canvas,
    window: &[f32],
    window_width: usize,
    places: &[usize],
    out: &mut [u8],
    row_bytes: usize,
) {
    let (bytes, stride) = (source.row_and_after(0), source.row(0).len());
    // A load is quicker than a conversion.
    let floats: [f32; 256] = std::array::from_fn(|byte| f32::from(byte as u8));
    for places in places.chunks(REDONE_AT_ONCE) {
        let (mut corners, mut sums) = ([0; REDONE_AT_ONCE], [0.0; REDONE_AT_ONCE]);
        for (corner, place) in corners.iter_mut().zip(places) {
            *corner = place / row_bytes * stride + place % row_bytes;
        }
        for (y, weights) in window.chunks_exact(window_width).enumerate() {
            let len = (window_width - 1) * source.pixel_bytes + 1;
            let rows = corners.map(|corner| &bytes[corner + y * stride..][..len]);
            for (x, &weight) in (0..len).step_by(source.pixel_bytes).zip(weights) {
                for (sum, row) in sums.iter_mut().zip(rows) {
                    *sum = floats[usize::from(row[x])].mul_add(weight, *sum);
                }
            }
        }
        places.iter().zip(sums).for_each(|(&place, sum)| out[place] = nearest_byte(sum));
    }
}

/// Adding 2^23 rounds half to even, and leaves the result in the lowest bits.
#[inline(always)]
fn nearest_byte(sum: f32) -> u8 {
    (sum + (1 << 23) as f32).to_bits() as u8
}
