//! Pillow's operations on colours.

use fearless_simd::prelude::*;

use super::canvas::Canvas;
use super::with_simd;
use crate::Result;

type Map = [u8; 256];
type Histogram = [u32; 256];

/// What an image is blended with, or away from.
#[derive(Debug, Clone, Copy)]
pub enum Enhancement {
    /// Black.
    Brightness,
    /// Its mean grey.
    Contrast,
    /// Each pixel's grey.
    Saturation,
    /// Itself, smoothed.
    Sharpness,
}

#[inline(always)]
fn channels(pixel: [u8; 4]) -> [u32; 3] {
    let word = u32::from_le_bytes(pixel);
    [word & 255, (word >> 8) & 255, (word >> 16) & 255]
}

#[inline(always)]
fn pixel([red, green, blue]: [u32; 3]) -> [u8; 4] {
    (red | (green << 8) | (blue << 16)).to_le_bytes()
}

#[inline(always)]
fn luma([red, green, blue]: [u32; 3]) -> u32 {
    (19_595 * red + 38_470 * green + 7_471 * blue + 32_768) >> 16
}

/// Red, green and blue, each from 0 to 255.
pub(super) type Colours<S> = [<S as Simd>::f32s; 3];

/// `change` returns numbers that are not negative, of which the whole parts count.
#[inline(always)]
pub(super) fn change_colours<S: Simd>(
    simd: S,
    bytes: &mut [u8],
    change: impl Fn(Colours<S>) -> Colours<S>,
) {
    let mut vectors = bytes.chunks_exact_mut(S::u8s::LEN);
    for bytes in &mut vectors {
        change_vector(simd, bytes, &change);
    }
    let (rest, mut last) = (vectors.into_remainder(), [0; 64]);
    last[..rest.len()].copy_from_slice(rest);
    change_vector(simd, &mut last[..S::u8s::LEN], &change);
    rest.copy_from_slice(&last[..rest.len()]);
}

#[inline(always)]
fn change_vector<S: Simd>(simd: S, bytes: &mut [u8], change: &impl Fn(Colours<S>) -> Colours<S>) {
    let pixels = S::i32s::from_bytes(S::u8s::from_slice(simd, bytes));
    let [red, green, blue] = [pixels & 255, (pixels >> 8) & 255, (pixels >> 16) & 255];
    let [red, green, blue] = change([red.to_float(), green.to_float(), blue.to_float()]);
    let [red, green, blue]: [S::i32s; 3] = [red.to_int(), green.to_int(), blue.to_int()];
    (red | (green << 8) | (blue << 16)).to_bytes().store_slice(bytes);
}

#[inline(always)]
fn saturate<S: Simd>(simd: S, bytes: &mut [u8], factor: f32) {
    change_colours(
        simd,
        bytes,
        #[inline(always)]
        move |colours| saturated::<S>(colours, factor),
    );
}

#[inline(always)]
fn saturated<S: Simd>([red, green, blue]: Colours<S>, factor: f32) -> Colours<S> {
    // As `luma`. No sum has more bits than a float.
    let sum = red * 19_595.0 + green * 38_470.0 + blue * 7_471.0 + 32_768.0;
    let grey = (sum * (1.0 / 65_536.0)).floor();
    let mut colours = [red, green, blue];
    for value in &mut colours {
        *value = (grey + (*value - grey) * factor).max(0.0).min(255.0);
    }
    colours
}

pub(super) fn grey(mut canvas: Canvas, wanted: usize) -> Result<Canvas> {
    if (canvas.pixel_bytes > 1) == (wanted > 1) {
        return enhance(&mut canvas, Enhancement::Saturation, 0.0).map(|()| canvas);
    }
    let source = canvas.upright()?;
    let bytes = source.row_and_after(0);
    Canvas::filled(source.size(), wanted.next_power_of_two(), |out| {
        with_simd!(_ => if wanted == 1 {
            for (grey, &colour) in out.iter_mut().zip(bytes.as_chunks().0) {
                *grey = luma(channels(colour)) as u8;
            }
        } else {
            for (colour, &grey) in out.as_chunks_mut().0.iter_mut().zip(bytes) {
                *colour = [grey; 4];
            }
        });
    })
}

#[inline(always)]
fn blend(base: u32, value: u32, factor: f32) -> u32 {
    let (base, value) = (base as i32, value as i32);
    let blended = base as f32 + factor * (value - base) as f32;
    // The sum leaves the whole part in the lowest bits. A cast would not be vectorised.
    (blended.clamp(0.0, 255.0).floor() + (1 << 23) as f32).to_bits() & 255
}

pub(super) fn enhance(canvas: &mut Canvas, enhancement: Enhancement, factor: f32) -> Result<()> {
    let base = match enhancement {
        Enhancement::Brightness => 0,
        Enhancement::Contrast => mean_grey(canvas)?,
        Enhancement::Sharpness => return sharpen(canvas, factor),
        Enhancement::Saturation if canvas.pixel_bytes == 1 => return Ok(()),
        Enhancement::Saturation => {
            let bytes = canvas.pixels_mut()?;
            with_simd!(simd => saturate(simd, bytes, factor));
            return Ok(());
        }
    };
    let bytes = canvas.pixels_mut()?;
    with_simd!(_ => for byte in bytes {
        *byte = blend(base, (*byte).into(), factor) as u8;
    });
    Ok(())
}

fn mean_grey(canvas: &mut Canvas) -> Result<u32> {
    let ([height, width], is_grey) = (canvas.size(), canvas.pixel_bytes == 1);
    let (bytes, mut total) = (canvas.pixels_mut()?, 0);
    with_simd!(_ => for part in bytes.chunks(1 << 20) {
        total += u64::from(if is_grey {
            part.iter().map(|&grey| u32::from(grey)).sum::<u32>()
        } else {
            part.as_chunks().0.iter().map(|&colour| luma(channels(colour))).sum()
        });
    });
    Ok((total as f64 / (height * width) as f64 + 0.5) as u32)
}

/// The outermost pixels stay.
fn sharpen(canvas: &mut Canvas, factor: f32) -> Result<()> {
    let (source, [height, width]) = (canvas.upright()?, canvas.size());
    let (step, len) = (source.pixel_bytes, width.saturating_sub(2) * source.pixel_bytes);
    *canvas = Canvas::filled([height, width], step, |out| {
        out.copy_from_slice(source.row_and_after(0));
        if len == 0 {
            return;
        }
        let mut columns = vec![0; width * step];
        let rows = (1..height - 1).zip(out.chunks_exact_mut(width * step).skip(1));
        with_simd!(_ => for (y, out) in rows {
            let around = source.row(y - 1).iter().zip(source.row(y + 1));
            for ((sum, &own), (&above, &below)) in columns.iter_mut().zip(&*out).zip(around) {
                *sum = u16::from(above) + u16::from(own) + u16::from(below);
            }
            let sums = columns.iter().zip(&columns[step..]).zip(&columns[2 * step..]);
            for (byte, ((left, middle), right)) in out[step..][..len].iter_mut().zip(sums) {
                let smooth = (left + middle + right + 4 * u16::from(*byte) + 6) / 13;
                *byte = blend(smooth.into(), (*byte).into(), factor) as u8;
            }
        });
    })?;
    Ok(())
}

/// A grey image takes the first map.
pub(super) fn map(canvas: &mut Canvas, maps: [&Map; 3]) -> Result<()> {
    if canvas.pixel_bytes == 1 {
        canvas.pixels_mut()?.iter_mut().for_each(|byte| *byte = maps[0][usize::from(*byte)]);
        return Ok(());
    }
    for each in canvas.pixels_mut()?.as_chunks_mut().0 {
        let colour = channels(*each);
        *each = pixel([0, 1, 2].map(|at| maps[at][colour[at] as usize].into()));
    }
    Ok(())
}

/// A channel for which `map_for` has no map stays as it is.
pub(super) fn map_by_histogram(
    canvas: &mut Canvas,
    map_for: fn(&Histogram) -> Option<Map>,
) -> Result<()> {
    let mut histograms = [[0; 256]; 3];
    if canvas.pixel_bytes == 1 {
        canvas.pixels_mut()?.iter().for_each(|&byte| histograms[0][usize::from(byte)] += 1);
    } else {
        for &each in canvas.pixels_mut()?.as_chunks().0 {
            histograms.iter_mut().zip(channels(each)).for_each(|(of, at)| of[at as usize] += 1);
        }
    }
    let unchanged = std::array::from_fn(|value| value as u8);
    map(canvas, histograms.map(|each| map_for(&each).unwrap_or(unchanged)).each_ref())
}

fn lowest_and_highest(histogram: &Histogram) -> Option<(usize, usize)> {
    let is_present = |count: &u32| *count > 0;
    let bounds = histogram.iter().position(is_present).zip(histogram.iter().rposition(is_present));
    bounds.filter(|(lowest, highest)| lowest < highest)
}

pub(super) fn stretched(histogram: &Histogram) -> Option<Map> {
    let (lowest, highest) = lowest_and_highest(histogram)?;
    let scale = 255.0 / (highest - lowest) as f64;
    Some(std::array::from_fn(|value| (value as f64 * scale - lowest as f64 * scale) as u8))
}

pub(super) fn equalized(histogram: &Histogram) -> Option<Map> {
    let (_, highest) = lowest_and_highest(histogram)?;
    let step = Some(histogram[..highest].iter().sum::<u32>() / 255).filter(|&step| step > 0)?;
    let mut below = step / 2;
    Some(histogram.map(|count| {
        let level = (below / step).min(255) as u8;
        below += count;
        level
    }))
}
