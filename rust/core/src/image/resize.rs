//! Resizing as Pillow does: two passes in fixed point, with a rounding to bytes between them.

use fearless_simd::prelude::*;
use fearless_simd::{i16x32, i32x16, u8x16, u8x64};

use super::canvas::Canvas;
use super::taps::{FRACTION_BITS, Scaling, Taps};
use super::{Filter, Rect, Size, with_simd};
use crate::Result;

const HALF: i32 = 1 << (FRACTION_BITS - 1);

/// The fast multiplication takes 16 bits, so a weight is split into its high bits and these.
const LOW_BITS: u32 = 11;
/// The horizontal pass loads this many bytes, which hold four pixels.
const LOAD: usize = 16;

/// When Pillow resizes vertically first, which changes the rounding. It differs between versions.
#[derive(Debug, Clone, Copy)]
pub enum PassOrder {
    /// Never.
    HorizontalFirst,
    /// If the image shrinks, and is over 100 times as tall as it is wide.
    VerticalFirstIfTall,
    /// If it loses over twice as many rows as columns.
    VerticalFirstIfCheaper,
}

impl PassOrder {
    fn is_vertical_first(self, [height, width]: Size, to: Size) -> bool {
        height > to[0]
            && match self {
                Self::HorizontalFirst => false,
                Self::VerticalFirstIfTall => height > 100 * width,
                Self::VerticalFirstIfCheaper => height + 2 * to[1] > to[0] + 2 * width,
            }
    }
}

/// What the part `kept` of the image at `size` is made from.
pub(super) fn part_read(from: Size, size: Size, kept: Rect, filter: Filter) -> Rect {
    let kept = kept.ranges();
    Rect::of([0, 1].map(|axis| match Scaling::new(from[axis], size[axis], filter) {
        Some(scaling) => scaling.sources(&kept[axis]),
        None => kept[axis].clone(),
    }))
}

/// The part `kept` of the image at `size`.
pub(super) fn resized(
    mut canvas: Canvas,
    size: Size,
    kept: Rect,
    filter: Filter,
    order: PassOrder,
) -> Result<Canvas> {
    let from = canvas.size();
    canvas.window.crop(part_read(from, size, kept, filter))?;
    if canvas.window.is_mirrored {
        canvas = canvas.upright()?;
    }
    for axis in if order.is_vertical_first(from, size) { [0, 1] } else { [1, 0] } {
        if let Some(scaling) = Scaling::new(from[axis], size[axis], filter) {
            let taps = scaling.taps(kept.ranges()[axis].clone());
            canvas = if axis == 0 { vertically(&canvas, &taps) } else { across(&canvas, &taps) }?;
        }
    }
    Ok(canvas)
}

fn vertically(canvas: &Canvas, taps: &Taps) -> Result<Canvas<'static>> {
    let size = [taps.places().len(), canvas.size()[1]];
    Canvas::filled(
        size,
        canvas.pixel_bytes,
        |out| with_simd!(simd => sum_down(simd, canvas, taps, out)),
    )
}

#[inline(always)]
fn sum_down<S: Simd>(simd: S, canvas: &Canvas, taps: &Taps, out: &mut [u8]) {
    let (rows, lanes): (Vec<_>, _) =
        ((0..canvas.size()[0]).map(|y| canvas.row(y)).collect(), S::u8s::LEN);
    for ((start, weights), out) in taps.places().zip(out.chunks_exact_mut(rows[0].len())) {
        let used = weights.iter().rposition(|&weight| weight != 0).map_or(0, |last| last + 1);
        let (rows, weights) = (&rows[start..][..used], &weights[..used]);
        let Some(last) = out.len().checked_sub(lanes) else {
            for (at, byte) in out.iter_mut().enumerate() {
                let sum: i32 =
                    rows.iter().zip(weights).map(|(row, w)| i32::from(row[at]) * w).sum();
                *byte = ((sum + HALF) >> FRACTION_BITS).clamp(0, 255) as u8;
            }
            continue;
        };
        // The last vector overlaps the one before it.
        for at in (0..out.len()).step_by(lanes).map(|at| at.min(last)) {
            // Each lane holds four bytes, which have a sum each.
            let mut sums = [S::i32s::splat(simd, HALF); 4];
            for (row, &weight) in rows.iter().zip(weights) {
                let words = S::i32s::from_bytes(S::u8s::from_slice(simd, &row[at..at + lanes]));
                for (sum, shift) in sums.iter_mut().zip([0, 8, 16, 24]) {
                    *sum += ((words >> shift) & 255) * weight;
                }
            }
            let mut words = S::i32s::splat(simd, 0);
            for (sum, shift) in sums.into_iter().zip([0, 8, 16, 24]) {
                words |= (sum >> FRACTION_BITS).max(0).min(255) << shift;
            }
            words.to_bytes().store_slice(&mut out[at..at + lanes]);
        }
    }
}

/// The weights of four taps: two pairs of high parts, and then two pairs of low parts.
type Quad = [i32; 4];

fn quad(weights: &[i32]) -> Quad {
    let weight = |tap| weights.get(tap).copied().unwrap_or(0);
    let pair = |first: i32, second: i32| (first & 0xffff) | (second << 16);
    let high = |tap| weight(tap) >> LOW_BITS;
    let low = |tap| weight(tap) & ((1 << LOW_BITS) - 1);
    [pair(high(0), high(1)), pair(high(2), high(3)), pair(low(0), low(1)), pair(low(2), low(3))]
}

/// The horizontal pass, which makes four pixels of four rows at a time.
fn across(canvas: &Canvas, taps: &Taps) -> Result<Canvas<'static>> {
    let size = [canvas.size()[0], taps.places().len()];
    let (in_fours, each) = (size.map(|side| side.next_multiple_of(4)), taps.each.div_ceil(4));
    let mut starts: Vec<_> = taps.places().map(|(start, _)| start).collect();
    let mut quads = Vec::with_capacity(in_fours[1] * each);
    taps.places().for_each(|(_, weights)| quads.extend(weights.chunks(4).map(quad)));
    starts.resize(in_fours[1], starts[size[1] - 1]);
    quads.resize(in_fours[1] * each, [0; 4]);
    let (starts, quads) = (starts.as_chunks().0, &quads[..]);
    let mut result = Canvas::filled(in_fours, canvas.aligned_pixel_bytes(), |out| {
        // With a constant count the inner loop disappears.
        with_simd!(simd => match (canvas.pixel_bytes, each) {
            (1, _) => sum_across::<_, 1, 4>(simd, canvas, starts, quads, each, out),
            (3, _) => sum_across::<_, 3, 16>(simd, canvas, starts, quads, each, out),
            (_, 1) => sum_across::<_, 4, 16>(simd, canvas, starts, quads, 1, out),
            (_, 2) => sum_across::<_, 4, 16>(simd, canvas, starts, quads, 2, out),
            _ => sum_across::<_, 4, 16>(simd, canvas, starts, quads, each, out),
        });
    })?;
    result.window.crop(Rect::whole(size))?;
    Ok(result)
}

/// Each place has `each` quads, and four pixels of the result take `STORE` bytes.
#[inline(always)]
fn sum_across<S: Simd, const PIXEL: usize, const STORE: usize>(
    simd: S,
    canvas: &Canvas,
    starts: &[[usize; 4]],
    quads: &[Quad],
    each: usize,
    out: &mut [u8],
) {
    let len = (starts[starts.len() - 1][3] + 4 * (each - 1)) * PIXEL + LOAD;
    let by_pixel = [0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15];
    let by_pixel = u8x64::block_splat(u8x16::load_array(simd, by_pixel));
    let (mut copies, last_row) = ([const { Vec::new() }; 4], canvas.size()[0] - 1);
    let strips = out.as_chunks_mut::<STORE>().0.chunks_exact_mut(4 * starts.len());
    for (top, out) in (0..).step_by(4).zip(strips) {
        let mut rows: [&[u8]; 4] = [&[]; 4];
        for ((y, row), copy) in (top..).zip(&mut rows).zip(&mut copies) {
            *row = at_least(canvas.row_and_after(y.min(last_row)), len, copy);
        }
        let rows = [&rows[0][..len], &rows[1][..len], &rows[2][..len], &rows[3][..len]];
        for (at, (&[a, b, c, d], quads)) in
            starts.iter().zip(quads.chunks_exact(4 * each)).enumerate()
        {
            let packed = sum::<S, PIXEL>(simd, rows, a, &quads[..each])
                | (sum::<S, PIXEL>(simd, rows, b, &quads[each..][..each]) << 8)
                | (sum::<S, PIXEL>(simd, rows, c, &quads[2 * each..][..each]) << 16)
                | (sum::<S, PIXEL>(simd, rows, d, &quads[3 * each..][..each]) << 24);
            let bytes = packed.to_bytes();
            let bytes = if PIXEL == 1 { bytes } else { bytes.swizzle_dyn_within_blocks(by_pixel) };
            for (y, row) in bytes.to_array().as_chunks::<16>().0.iter().enumerate() {
                out[y * starts.len() + at].copy_from_slice(&row[..STORE]);
            }
        }
    }
}

/// The channels of one pixel in each row.
#[inline(always)]
fn sum<S: Simd, const PIXEL: usize>(
    simd: S,
    [a, b, c, d]: [&[u8]; 4],
    start: usize,
    quads: &[Quad],
) -> i32x16<S> {
    let shuffles = const { [pair_shuffle(0, PIXEL), pair_shuffle(2, PIXEL)] };
    let (mut high, mut low) = (i32x16::splat(simd, 0), i32x16::splat(simd, HALF));
    for (nth, quad) in quads.iter().enumerate() {
        let at = (start + 4 * nth) * PIXEL;
        let upper = load(simd, a, at).combine(load(simd, b, at));
        let pixels = upper.combine(load(simd, c, at).combine(load(simd, d, at)));
        for nth in 0..2 {
            let shuffle = u8x64::block_splat(u8x16::load_array(simd, shuffles[nth]));
            let words = pixels.swizzle_dyn_within_blocks(shuffle).bitcast::<i16x32<S>>() & 0xFF;
            high +=
                words.pairwise_dot_product(i32x16::splat(simd, quad[nth]).bitcast::<i16x32<S>>());
            low += words
                .pairwise_dot_product(i32x16::splat(simd, quad[2 + nth]).bitcast::<i16x32<S>>());
        }
    }
    (((high << LOW_BITS) + low) >> FRACTION_BITS).max(0).min(255)
}

/// Puts each channel of pixel `first` beside that of the next pixel, in 16 bits each.
const fn pair_shuffle(first: usize, pixel_bytes: usize) -> [u8; 16] {
    let (mut shuffle, mut at) = ([0; 16], 0);
    while at < 16 {
        shuffle[at] = ((first + at / 2 % 2) * pixel_bytes + at / 4 % pixel_bytes) as u8;
        at += 1;
    }
    shuffle
}

#[inline(always)]
fn load<S: Simd>(simd: S, row: &[u8], at: usize) -> u8x16<S> {
    u8x16::from_slice(simd, &row[at..at + LOAD])
}

/// The first `len` bytes. The last rows of an image may be too short, and are then copied.
#[inline(always)]
fn at_least<'a>(bytes: &'a [u8], len: usize, copy: &'a mut Vec<u8>) -> &'a [u8] {
    let enough = if bytes.len() >= len {
        bytes
    } else {
        bytes.clone_into(copy);
        copy.resize(len, 0);
        copy
    };
    &enough[..len]
}
