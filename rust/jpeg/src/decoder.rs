//! Walking the MCUs down to the bottom of a box, and finishing those that the box touches.

use std::ops::Range;

use fearless_simd::{Level, Simd, dispatch};

use crate::Declined::{Odd, Unsupported};
use crate::colour::{SLACK, Upsampler, convert};
use crate::header::{Component, Header};
use crate::huffman::{Code, Reader, Table};
use crate::idct::{BLOCKS_IN_GROUP, Group, Quantisers, transform};
use crate::{Jpeg, Result, require};

/// Those of two files in a row, since most files have the standard ones.
const MOST_TABLES_KEPT: usize = 12;

/// The bytes of a decoded pixel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// One, for a grey file only.
    Grey = 1,
    /// Red, green, blue and 255.
    Rgbx = 4,
}

/// Keeps its buffers and its Huffman tables from one file to the next.
pub struct Decoder {
    level: Level,
    tables: Vec<Table>,
    planes: [Plane; 3],
    upsamplers: [Upsampler; 2],
}

impl Default for Decoder {
    fn default() -> Self {
        Self::with_level(Level::new())
    }
}

impl Decoder {
    /// One that uses these vector instructions, and not the best that the CPU has.
    pub fn with_level(level: Level) -> Self {
        Self { level, tables: Vec::new(), planes: <_>::default(), upsamplers: <_>::default() }
    }

    /// Writes the pixels in these rows and columns to `out`, with no gaps.
    ///
    /// # Panics
    ///
    /// If the box is empty or leaves the image, or `out` is not its size.
    pub fn decode(
        &mut self,
        jpeg: &Jpeg,
        [rows, columns]: [Range<usize>; 2],
        format: Format,
        out: &mut [u8],
    ) -> Result<()> {
        let header = &jpeg.header;
        assert!(rows.end <= header.size[0] && columns.end <= header.size[1] && !out.is_empty());
        assert_eq!(out.len(), rows.len() * columns.len() * format as usize);
        require(format == Format::Rgbx || jpeg.is_grey(), Unsupported)?;
        let [mcu_rows, mcu_columns] = [mcus_for(header, 0, &rows), mcus_for(header, 1, &columns)];
        let Self { level, tables, planes, upsamplers } = self;
        let planes = &mut planes[..header.components.len()];
        for (plane, component) in planes.iter_mut().zip(&header.components) {
            plane.reset(component, mcu_columns.len());
        }
        for upsampler in &mut *upsamplers {
            upsampler.reserve(planes[0].stride);
        }
        let mut walk = Walk::new(jpeg, tables)?;
        let mut out_rows =
            out.chunks_exact_mut(columns.len() * format as usize).zip(rows).peekable();
        let first_column = mcu_columns.start * header.mcu_size()[1];
        let span = Span { header, first_column, left: columns.start - first_column, format };
        for mcu_row in mcu_rows.clone() {
            let first = mcu_row * header.mcus()[1];
            let kept = first + mcu_columns.start..first + mcu_columns.end;
            dispatch!(*level, _ => walk.read(kept, planes))?;
            // The last row may need the chroma below it.
            let is_last = mcu_row + 1 == mcu_rows.end;
            let end = (mcu_row + 1) * header.mcu_size()[0] - usize::from(!is_last);
            dispatch!(*level, simd => transform_all(simd, planes, header, mcu_row))?;
            while let Some((out, y)) = out_rows.next_if(|(_, y)| *y < end) {
                dispatch!(*level, simd => span.write_row(simd, y, planes, upsamplers, out));
            }
        }
        walk.require_no_overrun()
    }
}

/// Along a halved axis, a pixel also takes from its neighbour's chroma.
fn mcus_for(header: &Header, axis: usize, pixels: &Range<usize>) -> Range<usize> {
    let (mcu, margin) = (header.mcu_size()[axis], header.components[0].blocks[axis] - 1);
    let end = (pixels.end + margin).min(header.size[axis]);
    pixels.start.saturating_sub(margin) / mcu..end.div_ceil(mcu)
}

/// One channel of the kept columns.
#[derive(Default)]
struct Plane {
    /// The coefficients of one row of MCUs, which has one or two rows of blocks.
    groups: Vec<Group>,
    groups_across: usize,
    blocks_across: usize,
    quantisers: Option<Quantisers>,
    /// The last `RING_ROWS` rows.
    samples: Vec<u8>,
    stride: usize,
}

/// Two rows of MCUs, or more.
const RING_ROWS: usize = 32;

impl Plane {
    fn reset(&mut self, component: &Component, mcus_across: usize) {
        self.blocks_across = mcus_across * component.blocks[1];
        self.groups_across = self.blocks_across.div_ceil(BLOCKS_IN_GROUP);
        self.groups.clear();
        self.groups.resize(self.groups_across * component.blocks[0], Group::EMPTY);
        self.quantisers = Some(Quantisers::new(&component.quantisers));
        self.stride = 8 * BLOCKS_IN_GROUP * self.groups_across + SLACK;
        self.samples.resize(RING_ROWS * self.stride, 0);
    }

    #[inline(always)]
    fn row(&self, y: usize) -> &[u8] {
        &self.samples[y % RING_ROWS * self.stride..][..self.stride]
    }
}

#[inline(always)]
fn transform_all<S: Simd>(
    simd: S,
    planes: &mut [Plane],
    header: &Header,
    mcu_row: usize,
) -> Result<()> {
    for (plane, component) in planes.iter_mut().zip(&header.components) {
        let Plane { groups, samples, quantisers: Some(quantisers), stride, .. } = plane else {
            continue;
        };
        let block_rows = mcu_row * component.blocks[0]..;
        for (block_row, groups) in block_rows.zip(groups.chunks_exact_mut(plane.groups_across)) {
            let out = &mut samples[8 * block_row % RING_ROWS * *stride..][..8 * *stride];
            transform(simd, groups, plane.blocks_across, quantisers, out)?;
        }
    }
    Ok(())
}

/// One block's place in an MCU.
struct Slot<'a> {
    component: usize,
    /// Its row and its column among its component's blocks, and how many of those lie across.
    place: [usize; 2],
    across: usize,
    dc: &'a Table,
    ac: &'a Table,
}

/// The position in the compressed data.
struct Walk<'a> {
    jpeg: &'a Jpeg,
    slots: Vec<Slot<'a>>,
    reader: Reader<'a>,
    interval: usize,
    next_mcu: usize,
    /// Each component's last DC coefficient. It wraps as libjpeg's does.
    predictors: [i16; 3],
}

impl<'a> Walk<'a> {
    fn new(jpeg: &'a Jpeg, tables: &'a mut Vec<Table>) -> Result<Self> {
        let components = &jpeg.header.components;
        if tables.len() + 2 * components.len() > MOST_TABLES_KEPT {
            tables.clear();
        }
        let mut number_of = |code: &Code| {
            tables.iter().position(|table| table.code == *code).unwrap_or_else(|| {
                tables.push(Table::new(code));
                tables.len() - 1
            })
        };
        let numbers: Vec<_> =
            components.iter().map(|c| [&c.dc, &c.ac].map(&mut number_of)).collect();
        let mut slots = Vec::new();
        for (component, numbers) in numbers.into_iter().enumerate() {
            let ([down, across], [dc, ac]) =
                (components[component].blocks, numbers.map(|n| &tables[n]));
            let places = (0..down * across).map(|at| [at / across, at % across]);
            slots.extend(places.map(|place| Slot { component, place, across, dc, ac }));
        }
        let reader = Reader::new(&jpeg.scan.bytes)?;
        Ok(Self { jpeg, slots, reader, interval: 0, next_mcu: 0, predictors: [0; 3] })
    }

    /// Goes on to these MCUs, which lie in one row, and stores their coefficients.
    #[inline(always)]
    fn read(&mut self, kept: Range<usize>, planes: &mut [Plane]) -> Result<()> {
        let each = self.jpeg.header.mcus_in_interval();
        while self.next_mcu < kept.end {
            // Intervals with nothing to keep are not read at all.
            let interval = self.next_mcu.max(kept.start) / each;
            if interval != self.interval {
                self.require_no_overrun()?;
                let start = self.jpeg.scan.interval(interval).start;
                self.reader = Reader::new(&self.jpeg.scan.bytes[start..])?;
                (self.interval, self.next_mcu, self.predictors) =
                    (interval, interval * each, [0; 3]);
            }
            let (start, end) = (self.next_mcu.max(kept.start), kept.end.min((interval + 1) * each));
            self.skip(start - self.next_mcu)?;
            self.keep(start - kept.start..end - kept.start, planes)?;
            self.next_mcu = end;
        }
        Ok(())
    }

    #[inline(always)]
    fn skip(&mut self, mcus: usize) -> Result<()> {
        let mut reader = self.reader; // A local one stays in registers.
        for _ in 0..mcus {
            for slot in &self.slots {
                let predictor = &mut self.predictors[slot.component];
                *predictor = predictor.wrapping_add(reader.dc_difference(slot.dc)?);
                reader.read_ac(slot.ac, |_, _| {})?;
            }
        }
        self.reader = reader;
        Ok(())
    }

    #[inline(always)]
    fn keep(&mut self, mcus: Range<usize>, planes: &mut [Plane]) -> Result<()> {
        let mut reader = self.reader;
        for mcu in mcus {
            for slot in &self.slots {
                let (plane, block) =
                    (&mut planes[slot.component], mcu * slot.across + slot.place[1]);
                let group = slot.place[0] * plane.groups_across + block / BLOCKS_IN_GROUP;
                let mut store = plane.groups[group].setter(block);
                let predictor = &mut self.predictors[slot.component];
                *predictor = predictor.wrapping_add(reader.dc_difference(slot.dc)?);
                store(0, *predictor);
                reader.read_ac(slot.ac, store)?;
            }
        }
        self.reader = reader;
        Ok(())
    }

    fn require_no_overrun(&self) -> Result<()> {
        let scan = &self.jpeg.scan;
        let bytes_after = scan.bytes.len() - scan.interval(self.interval).end;
        require(self.reader.unread_bits() >= 8 * bytes_after, Odd)
    }
}

/// Where the box's columns lie in the planes.
struct Span<'a> {
    header: &'a Header,
    /// The image's column at which the planes start, and the planes' at which the box does.
    first_column: usize,
    left: usize,
    format: Format,
}

impl Span<'_> {
    #[inline(always)]
    fn write_row<S: Simd>(
        &self,
        simd: S,
        y: usize,
        planes: &[Plane],
        upsamplers: &mut [Upsampler; 2],
        out: &mut [u8],
    ) {
        let luma = &planes[0].row(y)[self.left..];
        if self.format == Format::Grey {
            return out.copy_from_slice(&luma[..out.len()]);
        }
        if planes.len() == 1 {
            for (pixel, &grey) in out.as_chunks_mut().0.iter_mut().zip(luma) {
                *pixel = ((u32::from(grey) * 0x01_0101) | 0xFF00_0000).to_le_bytes();
            }
            return;
        }
        let ([height, width], [down, across]) =
            (self.header.size, self.header.components[0].blocks);
        for (plane, upsampler) in planes[1..].iter().zip(&mut *upsamplers) {
            // The edges repeat the image's last sample, and not a block's padding.
            let count = (width - self.first_column).div_ceil(across).min(8 * plane.blocks_across);
            if across == 1 {
                upsampler.copy(simd, plane.row(y), count);
            } else {
                let far =
                    if y.is_multiple_of(2) { y.saturating_sub(1) } else { (y + 1).min(height - 1) };
                let far = (down == 2).then(|| plane.row(far / 2));
                upsampler.double(simd, plane.row(y / down), far, count);
            }
        }
        convert(simd, luma, &upsamplers[0].row[self.left..], &upsamplers[1].row[self.left..], out);
    }
}
