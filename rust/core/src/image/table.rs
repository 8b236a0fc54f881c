//! The last step: each byte of an image becomes its entry in a table for its channel.

use std::mem::MaybeUninit;

use super::canvas::Canvas;
use super::{Op, Rect, Size, with_simd};
use crate::{Error, Result};

/// What follows the geometry, such as scaling and normalising, for each byte of each channel.
#[derive(Debug)]
pub struct Table {
    entries: Vec<u8>,
    channels: usize,
    is_interleaved: bool,
}

const MISFIT: Error = Error::Malformed("an output is not the size of its image");

impl Table {
    /// 256 entries of 1, 2, 4 or 8 bytes for each of 1 or 3 channels.
    ///
    /// The output has one plane for each channel or, if `is_interleaved`, whole pixels.
    pub fn new(entries: Vec<u8>, channels: usize, is_interleaved: bool) -> Result<Self> {
        let fits = |bytes: &usize| entries.len() == 256 * channels * bytes;
        if matches!(channels, 1 | 3) && [1, 2, 4, 8].iter().any(fits) {
            return Ok(Self { entries, channels, is_interleaved });
        }
        Err(Error::Malformed("a table needs 256 entries for each channel"))
    }

    /// Of `ops`, it does those that erase.
    pub(super) fn write(
        &self,
        canvas: &Canvas,
        ops: &[Op],
        out: &mut [MaybeUninit<u8>],
    ) -> Result<()> {
        let item_bytes = self.entries.len() / (256 * self.channels);
        with_simd!(_ => match item_bytes {
            1 => self.write_items::<1>(canvas, out),
            2 => self.write_items::<2>(canvas, out),
            4 => self.write_items::<4>(canvas, out),
            _ => self.write_items::<8>(canvas, out),
        })?;
        ops.iter().try_for_each(|op| match op {
            Op::Erase(rect, values) => self.erase(canvas.size(), item_bytes, *rect, values, out),
            _ => Ok(()),
        })
    }

    fn erase(
        &self,
        [height, width]: Size,
        item_bytes: usize,
        rect: Rect,
        values: &[u8],
        out: &mut [MaybeUninit<u8>],
    ) -> Result<()> {
        let ([rows, columns], each) = (rect.ranges(), values.len() / self.channels);
        let fits = [1, rows.len() * columns.len()].contains(&(each / item_bytes));
        if rows.is_empty() || columns.is_empty() {
            return Ok(());
        }
        if !fits || rows.end > height || columns.end > width {
            return Err(MISFIT);
        }
        let [per_channel, per_pixel] =
            if self.is_interleaved { [1, self.channels] } else { [height * width, 1] };
        for (channel, values) in values.chunks_exact(each).enumerate() {
            let mut values = values.chunks_exact(item_bytes).cycle();
            for y in rows.clone() {
                let first = channel * per_channel + (y * width + columns.start) * per_pixel;
                let items = out[first * item_bytes..].chunks_exact_mut(item_bytes);
                for (item, value) in items.step_by(per_pixel).take(columns.len()).zip(&mut values) {
                    item.write_copy_of_slice(value);
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn write_items<const ITEM: usize>(
        &self,
        canvas: &Canvas,
        out: &mut [MaybeUninit<u8>],
    ) -> Result<()> {
        let [height, width] = canvas.size();
        if out.len() != height * width * self.channels * ITEM {
            return Err(MISFIT);
        }
        let tables = self.entries.as_chunks::<ITEM>().0.as_chunks::<256>().0;
        let out = out.as_chunks_mut::<ITEM>().0;
        match (canvas.pixel_bytes, tables, tables.as_array()) {
            (1, [grey], _) => write_grey(canvas, grey, out),
            (3, _, Some(tables)) => self.write_colour::<3, ITEM>(canvas, tables, out),
            (4, _, Some(tables)) => self.write_colour::<4, ITEM>(canvas, tables, out),
            _ => return Err(MISFIT),
        }
        Ok(())
    }

    #[inline(always)]
    fn write_colour<const PIXEL: usize, const ITEM: usize>(
        &self,
        canvas: &Canvas,
        tables: &[[[u8; ITEM]; 256]; 3],
        out: &mut [[MaybeUninit<u8>; ITEM]],
    ) {
        let width = canvas.size()[1];
        if !self.is_interleaved {
            return write_planes::<PIXEL, ITEM>(canvas, tables, out);
        }
        for (y, row) in out.as_chunks_mut::<3>().0.chunks_exact_mut(width).enumerate() {
            map_row(canvas, y, row, |pixel: &[u8; PIXEL]| {
                std::array::from_fn(|at| tables[at][usize::from(pixel[at])].map(MaybeUninit::new))
            });
        }
    }
}

#[inline(always)]
fn write_grey<const ITEM: usize>(
    canvas: &Canvas,
    table: &[[u8; ITEM]; 256],
    out: &mut [[MaybeUninit<u8>; ITEM]],
) {
    let entry = |grey: u8| table[usize::from(grey)].map(MaybeUninit::new);
    if let Some(pixels) = canvas.as_one_row() {
        return out.iter_mut().zip(pixels).for_each(|(to, &grey)| *to = entry(grey));
    }
    for (y, row) in out.chunks_exact_mut(canvas.size()[1]).enumerate() {
        map_row(canvas, y, row, |&[grey]| entry(grey));
    }
}

/// All three at once, so that each pixel is loaded once.
#[inline(always)]
fn write_planes<const PIXEL: usize, const ITEM: usize>(
    canvas: &Canvas,
    tables: &[[[u8; ITEM]; 256]; 3],
    out: &mut [[MaybeUninit<u8>; ITEM]],
) {
    let [height, width] = canvas.size();
    let (reds, rest) = out.split_at_mut(height * width);
    let (greens, blues) = rest.split_at_mut(height * width);
    let [reds, greens, blues] = [reds, greens, blues].map(|plane| plane.chunks_exact_mut(width));
    for (y, ((red, green), blue)) in reds.zip(greens).zip(blues).enumerate() {
        let pixels = &canvas.row(y).as_chunks::<PIXEL>().0[..width];
        let mut write = |x: usize, pixel: [u8; PIXEL]| {
            let entry = |at: usize| tables[at][usize::from(pixel[at])].map(MaybeUninit::new);
            (red[x], green[x], blue[x]) = (entry(0), entry(1), entry(2));
        };
        if canvas.window.is_mirrored {
            (0..width).for_each(|x| write(x, pixels[width - 1 - x]));
        } else {
            (0..width).for_each(|x| write(x, pixels[x]));
        }
    }
}

#[inline(always)]
fn map_row<const PIXEL: usize, T>(
    canvas: &Canvas,
    y: usize,
    out: &mut [T],
    map: impl Fn(&[u8; PIXEL]) -> T,
) {
    let pixels = canvas.row(y).as_chunks::<PIXEL>().0;
    if canvas.window.is_mirrored {
        out.iter_mut().zip(pixels.iter().rev()).for_each(|(to, from)| *to = map(from));
    } else {
        out.iter_mut().zip(pixels).for_each(|(to, from)| *to = map(from));
    }
}
