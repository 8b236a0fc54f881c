//! From rows of luma and chroma to pixels, with libjpeg's rounding.

use fearless_simd::prelude::*;

use crate::idct::splat_pair;

/// A row has this many spare samples after its last, so that a whole vector can be loaded anywhere.
pub(crate) const SLACK: usize = 64;

/// Makes chroma as fine as luma. It works in 16 bits, less the 128 that stands for grey.
#[derive(Default)]
pub(crate) struct Upsampler {
    /// Four times the chroma at the row's own height, between copies of its first and last sample.
    blended: Vec<i16>,
    pub row: Vec<i16>,
}

impl Upsampler {
    pub fn reserve(&mut self, width: usize) {
        self.blended.resize(width + SLACK, 0);
        self.row.resize(width + 2 * SLACK, 0);
    }

    /// For chroma that is as fine already.
    #[inline(always)]
    pub fn copy<S: Simd>(&mut self, simd: S, samples: &[u8], count: usize) {
        blend(simd, samples, samples, [1, 0], &mut self.row, count);
    }

    /// Doubles `count` samples. `far` is the second nearest row, if the height is halved too.
    #[inline(always)]
    pub fn double<S: Simd>(&mut self, simd: S, near: &[u8], far: Option<&[u8]>, count: usize) {
        let (blended, lanes) = (&mut self.blended[..], S::i16s::LEN);
        blend(simd, near, far.unwrap_or(near), [3, 1], &mut blended[1..], count);
        (blended[0], blended[count + 1]) = (blended[1], blended[count]);
        let [even_bias, odd_bias] = if far.is_some() { [8, 7] } else { [4, 8] };
        for at in (0..count).step_by(lanes) {
            let own = S::i16s::from_slice(simd, &blended[at + 1..][..lanes]) * 3;
            let even = own + S::i16s::from_slice(simd, &blended[at..][..lanes]) + even_bias;
            let odd = own + S::i16s::from_slice(simd, &blended[at + 2..][..lanes]) + odd_bias;
            store_both::<S>((even >> 4).interleave(odd >> 4), &mut self.row[2 * at..]);
        }
    }
}

#[inline(always)]
fn blend<S: Simd>(simd: S, a: &[u8], b: &[u8], weights: [i16; 2], out: &mut [i16], count: usize) {
    let grey = 128 * (weights[0] + weights[1]);
    for at in (0..count).step_by(S::u8s::LEN) {
        let (a, b) = (widened(simd, &a[at..]), widened(simd, &b[at..]));
        let low = a[0] * weights[0] + b[0] * weights[1] - grey;
        store_both::<S>((low, a[1] * weights[0] + b[1] * weights[1] - grey), &mut out[at..]);
    }
}

#[inline(always)]
fn widened<S: Simd>(simd: S, bytes: &[u8]) -> [S::i16s; 2] {
    let (low, high) = S::u8s::from_slice(simd, &bytes[..S::u8s::LEN]).widen();
    [low.cast_signed(), high.cast_signed()]
}

#[inline(always)]
fn store_both<S: Simd>((low, high): (S::i16s, S::i16s), out: &mut [i16]) {
    low.store_slice(&mut out[..S::i16s::LEN]);
    high.store_slice(&mut out[S::i16s::LEN..][..S::i16s::LEN]);
}

/// Fills `out` with RGBX pixels.
#[inline(always)]
pub(crate) fn convert<S: Simd>(simd: S, luma: &[u8], cb: &[i16], cr: &[i16], out: &mut [u8]) {
    let lanes = S::i16s::LEN;
    for (at, out) in (0..).step_by(lanes).zip(out.chunks_mut(4 * lanes)) {
        let cb = S::i16s::from_slice(simd, &cb[at..][..lanes]);
        let cr = S::i16s::from_slice(simd, &cr[at..][..lanes]);
        let (low, high) = pixels(simd, widened(simd, &luma[at..])[0], cb, cr);
        if out.len() == 4 * lanes {
            low.to_bytes().store_slice(&mut out[..2 * lanes]);
            high.to_bytes().store_slice(&mut out[2 * lanes..]);
        } else {
            let mut last = [0; 2 * SLACK];
            low.to_bytes().store_slice(&mut last[..2 * lanes]);
            high.to_bytes().store_slice(&mut last[2 * lanes..4 * lanes]);
            out.copy_from_slice(&last[..out.len()]);
        }
    }
}

#[inline(always)]
fn pixels<S: Simd>(simd: S, luma: S::i16s, cb: S::i16s, cr: S::i16s) -> (S::i16s, S::i16s) {
    // The pairs for the pixels at even and at odd places, which takes no shuffle.
    let (blues, reds) = (cb.bitcast::<S::i32s>(), cr.bitcast::<S::i32s>());
    let pairs =
        [((blues & 0xFFFF) | (reds << 16)).bitcast(), high_halves::<S>(blues, reds).bitcast()];
    // Whole multiples of 65,536 are taken out of the weights, so that they fit in 16 bits.
    let red = luma + cr + weighted(simd, pairs, [0, 26_345]);
    let green = luma - cr + weighted(simd, pairs, [-22_554, 18_734]);
    let blue = luma + cb + cb + weighted(simd, pairs, [-14_942, 0]);
    let red_and_green = red.max(0).min(255) | (green.max(0).min(255) << 8);
    red_and_green.interleave(blue.max(0).min(255) | -256)
}

#[inline(always)]
fn weighted<S: Simd>(simd: S, [even, odd]: [S::i16s; 2], weights: [i16; 2]) -> S::i16s {
    let weights = splat_pair(simd, weights);
    let (even, odd) = (even.pairwise_dot_product(weights), odd.pairwise_dot_product(weights));
    high_halves::<S>(even + 0x8000, odd + 0x8000).bitcast()
}

#[inline(always)]
fn high_halves<S: Simd>(first: S::i32s, second: S::i32s) -> S::i32s {
    (first.cast_unsigned() >> 16).cast_signed() | (second & !0xFFFF)
}
