//! The weights with which Pillow resizes along one axis.

use std::f64::consts::PI;
use std::ops::Range;

use fearless_simd::prelude::*;

use super::with_simd;

pub(super) const FRACTION_BITS: u32 = 22;

/// The interpolation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Filter {
    Nearest,
    Bilinear,
    Bicubic,
    Lanczos,
}

impl Filter {
    fn radius(self) -> f64 {
        match self {
            Self::Nearest | Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    /// The order of the operations is Pillow's, since another would round otherwise.
    #[inline(always)]
    fn weights<S: Simd>(self, simd: S, distances: S::f64s) -> S::f64s {
        let (x, zero) = (distances.abs(), S::f64s::splat(simd, 0.0));
        match self {
            Self::Nearest | Self::Bilinear => (-x + 1.0).max(zero),
            Self::Bicubic => {
                let (near, far) =
                    ((x * 1.5 - 2.5) * x * x + 1.0, (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5);
                x.simd_lt(1.0).select(near, x.simd_lt(2.0).select(far, zero))
            }
            Self::Lanczos => S::f64s::from_fn(simd, |lane| lanczos(distances[lane])),
        }
    }
}

fn lanczos(x: f64) -> f64 {
    let sinc = |x: f64| if x == 0.0 { 1.0 } else { (x * PI).sin() / (x * PI) };
    if (-3.0..3.0).contains(&x) { sinc(x) * sinc(x / 3.0) } else { 0.0 }
}

/// A resize along one axis.
#[derive(Clone, Copy)]
pub(super) struct Scaling {
    from: usize,
    scale: f64,
    filter: Filter,
}

impl Scaling {
    /// None if the length stays.
    pub fn new(from: usize, to: usize, filter: Filter) -> Option<Self> {
        (from != to).then(|| Self { from, scale: from as f64 / to as f64, filter })
    }

    fn centre(self, place: usize) -> f64 {
        (f64::from(place as i32) + 0.5) * self.scale
    }

    fn reach(self, place: usize) -> Range<usize> {
        let (centre, radius) = (self.centre(place), self.filter.radius() * self.scale.max(1.0));
        let nearest = |at: f64| ((at + 0.5) as i32).max(0) as usize;
        nearest(centre - radius)..nearest(centre + radius).min(self.from)
    }

    /// The sources that any of these places reads.
    pub fn sources(self, kept: &Range<usize>) -> Range<usize> {
        self.reach(kept.start).start..self.reach(kept.end - 1).end
    }

    pub fn taps(self, kept: Range<usize>) -> Taps {
        let sources = self.sources(&kept);
        let reaches: Vec<_> = kept.clone().map(|place| self.reach(place)).collect();
        let each = reaches.iter().map(Range::len).max().unwrap_or(1);
        // Starting early near the end lets every place read `each` sources.
        let starts = reaches.iter().map(|reach| reach.start.min(sources.end - each));
        let places = kept.zip(starts.clone()).zip(&reaches);
        let mut weights = vec![0; reaches.len() * each];
        with_simd!(simd => self.fill(simd, places, each, &mut weights));
        Taps { starts: starts.map(|start| start - sources.start).collect(), weights, each }
    }

    /// Each lane is one place.
    #[inline(always)]
    fn fill<'a, S: Simd>(
        self,
        simd: S,
        mut places: impl Iterator<Item = ((usize, usize), &'a Range<usize>)>,
        each: usize,
        out: &mut [i32],
    ) {
        let (shrink, zero) = (1.0 / self.scale.max(1.0), S::f64s::splat(simd, 0.0));
        let mut exact = vec![zero; each];
        for out in out.chunks_mut(each * S::f64s::LEN) {
            let [mut centre, mut source, mut first, mut end] = [zero; 4];
            for (lane, ((place, start), reach)) in (0..S::f64s::LEN).zip(&mut places) {
                [source[lane], first[lane], end[lane]] =
                    [start, reach.start, reach.end].map(|at| f64::from(at as i32));
                centre[lane] = self.centre(place);
            }
            let mut total = zero;
            for weight in &mut exact {
                let counts = source.simd_ge(first) & source.simd_lt(end);
                *weight = counts
                    .select(self.filter.weights(simd, (source - centre + 0.5) * shrink), zero);
                (total, source) = (total + *weight, source + 1.0);
            }
            for (tap, &weight) in exact.iter().enumerate() {
                let scaled = weight / total * f64::from(1 << FRACTION_BITS);
                let fixed: S::i64s = (scaled + (zero + 0.5).copysign(scaled)).to_int();
                for (out, &fixed) in out[tap..].iter_mut().step_by(each).zip(fixed.as_slice()) {
                    *out = fixed as i32;
                }
            }
        }
    }
}

/// For each place of the result: where its sources start among all those read, and their weights.
pub(super) struct Taps {
    starts: Vec<usize>,
    /// `each` for every place, filled up with zeros.
    weights: Vec<i32>,
    pub each: usize,
}

impl Taps {
    #[inline(always)]
    pub fn places(&self) -> impl ExactSizeIterator<Item = (usize, &[i32])> {
        self.starts.iter().copied().zip(self.weights.chunks_exact(self.each))
    }
}
