//! Pillow's affine maps, which go from each pixel's centre in the result to a place in the source.

#![expect(clippy::many_single_char_names, reason = "they are the entries of a matrix")]

use fearless_simd::prelude::*;

use super::canvas::Canvas;
use super::{Border, Filter, Size, with_simd};
use crate::Result;

/// 1 in the fixed point of a nearest-neighbour map.
const ONE: f64 = 65_536.0;

/// Around the source, so that the neighbours of any place can be loaded, eight bytes at a time.
const MARGIN: usize = 2;
const RIGHT_MARGIN: usize = 8;

/// A double from here up has a whole number in its lowest bits, so that no lane needs a cast.
const WHOLE: f64 = (1u64 << 52) as f64;

/// A map.
#[derive(Debug, Clone)]
pub struct Affine {
    /// The source's x is `a x + b y + c`, and its y is `d x + e y + f`.
    pub matrix: [f64; 6],
    /// That of the result.
    pub size: Size,
    /// Any but Lanczos.
    pub filter: Filter,
    /// For the pixels that come from outside the source.
    pub fill: [u8; 3],
}

impl Affine {
    /// Whether the corners fit the fixed point. Pillow has other arithmetic for those that do not.
    pub(super) fn is_in_range(&self) -> bool {
        let ([a, b, c, d, e, f], [height, width]) = (self.matrix, self.size.map(|n| n as f64));
        let fits = |[x, y]: [f64; 2]| {
            [x * a + y * b + c, x * d + y * e + f].iter().all(|place| place.abs() < 32_000.0)
        };
        [[0.0, 0.0], [width, 0.0], [0.0, height], [width, height]].into_iter().all(fits)
    }

    pub(super) fn applied_to(&self, canvas: &Canvas) -> Result<Canvas<'static>> {
        let margins = if self.filter == Filter::Nearest {
            [0; 4]
        } else {
            [MARGIN, MARGIN, RIGHT_MARGIN, MARGIN]
        };
        let source = canvas.padded(margins, Border::Edge)?;
        Canvas::filled(self.size, source.pixel_bytes, |out| match source.pixel_bytes {
            1 => self.write::<1>(&source, out),
            _ => self.write::<4>(&source, out),
        })
    }

    fn write<const PIXEL: usize>(&self, source: &Canvas, out: &mut [u8]) {
        let grid =
            Grid::<PIXEL> { pixels: source.row_and_after(0).as_chunks().0, size: source.size() };
        let out = out.as_chunks_mut().0;
        out.fill(std::array::from_fn(|at| self.fill[at % 3]));
        match self.filter {
            Filter::Nearest if self.matrix[1] == 0.0 && self.matrix[3] == 0.0 => {
                self.scale(&grid, out);
            }
            Filter::Nearest => self.step_in_fixed_point(&grid, out),
            Filter::Bilinear => {
                with_simd!(simd => self.interpolate::<_, PIXEL, 2>(simd, source, out));
            }
            _ => with_simd!(simd => self.interpolate::<_, PIXEL, 4>(simd, source, out)),
        }
    }

    /// The places are found by repeated addition, whose rounding shows.
    fn scale<const PIXEL: usize>(&self, grid: &Grid<PIXEL>, out: &mut [[u8; PIXEL]]) {
        let places = |step: f64, offset: f64, len: usize| {
            std::iter::successors(Some(offset + step * 0.5), move |place| Some(place + step)).map(
                move |place| (place >= 0.0 && (place as usize) < len).then_some(place as usize),
            )
        };
        let ([a, _, c, _, e, f], [height, width]) = (self.matrix, grid.size);
        let columns: Vec<_> = places(a, c, width).take(self.size[1]).collect();
        for (out, y) in out.chunks_exact_mut(self.size[1]).zip(places(e, f, height)) {
            let Some(y) = y else { continue };
            for (out, x) in out.iter_mut().zip(&columns) {
                if let Some(x) = x {
                    *out = grid.pixels[y * width + x];
                }
            }
        }
    }

    fn step_in_fixed_point<const PIXEL: usize>(&self, grid: &Grid<PIXEL>, out: &mut [[u8; PIXEL]]) {
        let ([a, b, c, d, e, f], [height, width]) = (self.matrix, grid.size);
        let [a, b, c, d, e, f] = [a, b, c + a * 0.5 + b * 0.5, d, e, f + d * 0.5 + e * 0.5]
            .map(|number| (number * ONE + 0.5).floor() as i64);
        for (row, out) in (0..).zip(out.chunks_exact_mut(self.size[1])) {
            for (column, out) in (0..).zip(out) {
                let x = ((c + b * row + a * column) >> 16) as usize;
                let y = ((f + e * row + d * column) >> 16) as usize;
                if x < width && y < height {
                    *out = grid.pixels[y * width + x];
                }
            }
        }
    }

    /// Each lane is one pixel of the result.
    #[inline(always)]
    fn interpolate<S: Simd, const PIXEL: usize, const TAPS: usize>(
        &self,
        simd: S,
        source: &Canvas,
        out: &mut [[u8; PIXEL]],
    ) {
        let ([a, b, c, d, e, f], [rows, columns]) = (self.matrix, source.size());
        let [height, width] =
            [rows - 2 * MARGIN, columns - MARGIN - RIGHT_MARGIN].map(|n| n as f64);
        let (bytes, zero) = (source.row_and_after(0), S::f64s::splat(simd, 0.0));
        let first = (MARGIN + 1 - TAPS / 2) as f64;
        let first_columns = S::f64s::from_fn(simd, |lane| lane as f64 + 0.5);
        for (row, out) in (0..).zip(out.chunks_exact_mut(self.size[1])) {
            let (row, mut column) = (f64::from(row) + 0.5, first_columns);
            for out in out.chunks_mut(S::f64s::LEN) {
                let (x, y) = (column * a + b * row + c, column * d + e * row + f);
                column += S::f64s::LEN as f64;
                let inside = x.simd_ge(0.0) & x.simd_lt(width) & y.simd_ge(0.0) & y.simd_lt(height);
                let (x, y) = (inside.select(x - 0.5, zero), inside.select(y - 0.5, zero));
                let corner =
                    ((y.floor() + first) * columns as f64 + x.floor() + first) * PIXEL as f64;
                let around =
                    Neighbours::<S, PIXEL, TAPS> { simd, bytes, corners: whole::<S>(corner) };
                let colours = around.at(x - x.floor(), y - y.floor(), columns * PIXEL);
                let mut pixels = S::u64s::splat(simd, 0);
                for (channel, value) in (0..).zip(&colours[..PIXEL.min(3)]) {
                    pixels |= whole::<S>(value.max(0.0).min(255.0).floor()) << (8 * channel);
                }
                let fill = u32::from_le_bytes([self.fill[0], self.fill[1], self.fill[2], 0]);
                let pixels = inside.select(pixels, S::u64s::splat(simd, fill.into()));
                for (out, pixel) in out.iter_mut().zip(pixels.as_slice()) {
                    out.copy_from_slice(&pixel.to_le_bytes()[..PIXEL]);
                }
            }
        }
    }
}

struct Grid<'a, const PIXEL: usize> {
    pixels: &'a [[u8; PIXEL]],
    size: Size,
}

/// For each lane, a square of `TAPS` pixels.
struct Neighbours<'a, S: Simd, const PIXEL: usize, const TAPS: usize> {
    simd: S,
    bytes: &'a [u8],
    corners: S::u64s,
}

impl<S: Simd, const PIXEL: usize, const TAPS: usize> Neighbours<'_, S, PIXEL, TAPS> {
    /// Along an axis on which the places are whole, as in a shear, the others add exactly nothing.
    #[inline(always)]
    fn at(&self, dx: S::f64s, dy: S::f64s, stride: usize) -> [S::f64s; 3] {
        if dy.simd_eq(0.0).all_true() {
            return self.in_row((TAPS / 2 - 1) * stride, dx);
        }
        let mut rows = [[dx; TAPS]; 3];
        let [reds, greens, blues] = &mut rows;
        for tap in 0..TAPS {
            [reds[tap], greens[tap], blues[tap]] = self.in_row(tap * stride, dx);
        }
        [between::<S>(&rows[0], dy), between::<S>(&rows[1], dy), between::<S>(&rows[2], dy)]
    }

    #[inline(always)]
    fn in_row(&self, offset: usize, dx: S::f64s) -> [S::f64s; 3] {
        let first = self.load(offset);
        let words = [first, if PIXEL * TAPS > 8 { self.load(offset + 8) } else { first }];
        [
            Self::channel(words, 0, dx),
            Self::channel(words, 1 % PIXEL, dx),
            Self::channel(words, 2 % PIXEL, dx),
        ]
    }

    #[inline(always)]
    fn channel(words: [S::u64s; 2], channel: usize, dx: S::f64s) -> S::f64s {
        let mut values = [dx; TAPS];
        for (tap, value) in values.iter_mut().enumerate() {
            let at = tap * PIXEL + channel;
            let byte = (words[at / 8] >> (8 * (at % 8) as u32)) & 255;
            *value = S::f64s::from_bits(byte | WHOLE.to_bits()) - WHOLE;
        }
        between::<S>(&values, dx)
    }

    #[inline(always)]
    fn load(&self, offset: usize) -> S::u64s {
        let (bytes, corners) = (&self.bytes[offset..], self.corners.as_slice());
        S::u64s::from_fn(
            self.simd,
            #[inline(always)]
            |lane| {
                let at = corners[lane] as usize & (usize::MAX >> 1);
                bytemuck::pod_read_unaligned::<u64>(&bytes[at..at + 8]).to_le()
            },
        )
    }
}

#[inline(always)]
fn whole<S: Simd>(number: S::f64s) -> S::u64s {
    (number + WHOLE).to_bits() ^ WHOLE.to_bits()
}

#[inline(always)]
fn between<S: Simd>(values: &[S::f64s], past: S::f64s) -> S::f64s {
    match *values {
        [a, b] => a + (b - a) * past,
        [a, b, c, d] => {
            let (linear, cube) = (c - a, (b - a) + (d - c));
            b + (linear + ((a - b - cube) + cube * past) * past) * past
        }
        _ => unreachable!("a filter has two or four taps"),
    }
}
