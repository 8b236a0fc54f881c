//! The vector kernels, against the plainest code for the same arithmetic.
//!
//! The Python tests compare with Pillow itself. These also run under emulation and Valgrind.

#![expect(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "images are small"
)]

use std::mem::MaybeUninit;
use std::sync::Arc;

use croupier_core::image::{
    Affine, Enhancement, Filter, Op, PassOrder, Rect, Size, Source, Table, View, render,
};
use croupier_core::random::Mt19937;
use croupier_core::{Interrupt, Threads};
use croupier_jpeg::Jpeg;

#[derive(PartialEq, Debug)]
struct Image {
    size: Size,
    pixels: Vec<[u8; 3]>,
}

impl Image {
    fn from_fn(size: Size, mut pixel: impl FnMut(usize, usize) -> [u8; 3]) -> Self {
        Self {
            size,
            pixels: (0..size[0] * size[1]).map(|at| pixel(at / size[1], at % size[1])).collect(),
        }
    }

    fn noise(size: Size) -> Self {
        let mut words = Mt19937::from_seed(0);
        Self::from_fn(size, |_, _| [0; 3].map(|_| words.word() as u8))
    }

    fn at(&self, y: usize, x: usize, channel: usize) -> u8 {
        self.pixels[y * self.size[1] + x][channel]
    }

    fn after(&self, ops: &[Op], size: Size) -> Self {
        rendered(Source::Pixels(self.pixels.as_flattened(), self.size), ops, size)
    }
}

#[allow(unsafe_code)]
fn rendered(source: Source, ops: &[Op], size: Size) -> Image {
    let table = Table::new((0..3).flat_map(|_| 0..=255).collect(), 3, true).unwrap();
    let mut out = vec![MaybeUninit::new(0); 3 * size[0] * size[1]];
    let view =
        View { source: 0, ops, order: PassOrder::HorizontalFirst, table: &table, out: &mut out };
    assert!(
        render(&[source], &mut [view], Threads::ONE, &mut Interrupt::never()).unwrap().is_empty()
    );
    // SAFETY: every byte was set when `out` was made.
    Image { size, pixels: unsafe { out.assume_init_ref() }.as_chunks().0.to_vec() }
}

#[test]
fn a_bilinear_resize() {
    fn sum(from: usize, to: usize, place: usize, value: impl Fn(usize) -> u8) -> u8 {
        let scale = from as f64 / to as f64;
        let distance =
            |at: usize| (at as f64 - (place as f64 + 0.5) * scale + 0.5) * (1.0 / scale.max(1.0));
        let weight = |at| (1.0 - distance(at).abs()).max(0.0);
        let total: f64 = (0..from).map(weight).sum();
        let fixed = |at| (weight(at) / total * f64::from(1 << 22) + 0.5) as u32;
        let sum: u32 = (0..from).map(|at| fixed(at) * u32::from(value(at))).sum();
        ((sum + (1 << 21)) >> 22).min(255) as u8
    }
    let image = Image::noise([23, 61]);
    for size @ [height, width] in [[9, 5], [40, 37], [17, 130]] {
        let wide = Image::from_fn([23, width], |y, x| {
            [0, 1, 2].map(|c| sum(61, width, x, |x| image.at(y, x, c)))
        });
        let both = Image::from_fn(size, |y, x| {
            [0, 1, 2].map(|c| sum(23, height, y, |y| wide.at(y, x, c)))
        });
        assert_eq!(image.after(&[Op::Resize(size, Filter::Bilinear)], size), both);
    }
}

#[test]
fn a_bilinear_map() {
    let (image, size, fill) = (Image::noise([23, 31]), [27, 35], [1, 2, 3]);
    for matrix @ [a, b, c, d, e, f] in
        [[0.9, 0.3, -4.0, -0.3, 0.9, 5.1], [1.0, 0.3, 0.0, 0.0, 1.0, 0.0]]
    {
        let expected = Image::from_fn(size, |row, column| {
            let [row, column] = [row, column].map(|at| at as f64 + 0.5);
            let (x, y) = (a * column + b * row + c, d * column + e * row + f);
            if !(0.0..31.0).contains(&x) || !(0.0..23.0).contains(&y) {
                return fill;
            }
            let between = |at: f64, last: usize, value: &dyn Fn(usize) -> f64| {
                let [low, high] = [at, at + 1.0].map(|at| value((at as usize).min(last)));
                low + (high - low) * (at - at.floor())
            };
            [0, 1, 2].map(|c| {
                between(y - 0.5, 22, &|y| between(x - 0.5, 30, &|x| image.at(y, x, c).into())) as u8
            })
        });
        let map = Affine { matrix, size, filter: Filter::Bilinear, fill };
        assert_eq!(image.after(&[Op::Affine(Box::new(map))], size), expected);
    }
}

#[test]
fn a_blur_has_the_bits_of_the_direct_sum() {
    let (image, weights) = (Image::noise([90, 150]), [0.06, 0.25, 0.38, 0.25, 0.06]);
    let reflected = |at: usize, len: usize| (len - 1) - (len - 1).abs_diff(at.abs_diff(2));
    let expected = Image::from_fn(image.size, |y, x| {
        [0, 1, 2].map(|channel| {
            let sum = (0..25).fold(0.0, |sum, tap| {
                let value =
                    image.at(reflected(y + tap / 5, 90), reflected(x + tap % 5, 150), channel);
                f32::from(value).mul_add(weights[tap / 5] * weights[tap % 5], sum)
            });
            sum.round_ties_even() as u8
        })
    });
    let blur = Op::Blur(Arc::new([weights.to_vec(), weights.to_vec()]));
    assert_eq!(image.after(&[blur], image.size), expected);
}

#[test]
fn a_third_of_a_turn_takes_each_primary_to_the_next() {
    let colours = |turn| {
        Image::from_fn([1, 21], |_, x| [0, 1, 2].map(|c| if c == (x + turn) % 3 { 200 } else { 0 }))
    };
    assert_eq!(colours(0).after(&[Op::ShiftHue(85)], [1, 21]), colours(1));
}

#[test]
fn no_saturation_is_grey() {
    let image = Image::noise([5, 21]);
    let luma = |[r, g, b]: [u32; 3]| ((19_595 * r + 38_470 * g + 7_471 * b + 32_768) >> 16) as u8;
    let grey =
        Image::from_fn(image.size, |y, x| [luma([0, 1, 2].map(|c| image.at(y, x, c).into())); 3]);
    assert_eq!(image.after(&[Op::Enhance(Enhancement::Saturation, 0.0)], image.size), grey);
}

#[test]
fn decoding_only_what_is_read_changes_nothing() {
    let jpeg = Jpeg::parse(include_bytes!("../../jpeg/tests/files/420.jpg")).unwrap();
    let whole = rendered(Source::Jpeg(&jpeg, 3), &[], jpeg.size());
    let crop = |top, left, size| Op::Crop(Rect { top, left, size });
    let flip = Op::Flip { is_vertical: false };
    let ops =
        [crop(3, 20, [30, 99]), flip, Op::Resize([50, 60], Filter::Bicubic), crop(30, 5, [9, 9])];
    assert_eq!(rendered(Source::Jpeg(&jpeg, 3), &ops, [9, 9]), whole.after(&ops, [9, 9]));
}
