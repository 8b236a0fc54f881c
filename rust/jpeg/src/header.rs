//! The segments before the compressed data.

use crate::Declined::{Odd, Unsupported};
use crate::huffman::Code;
use crate::{Jpeg, Result, require};

const BASELINE_FRAME: u8 = 0xC0;
const HUFFMAN_TABLES: u8 = 0xC4;
const START_OF_SCAN: u8 = 0xDA;
const QUANTISERS: u8 = 0xDB;
const RESTART_INTERVAL: u8 = 0xDD;
const COMMENT: u8 = 0xFE;

/// libjpeg refuses a longer one.
const LONGEST_SIDE: usize = 65_500;
/// libjpeg does not interpolate the chroma of a narrower image.
const NARROWEST_HALVED: usize = 5;
/// In an Adobe segment.
const YCBCR_TRANSFORM: u8 = 1;

/// How one channel is coded.
#[derive(Debug)]
pub(crate) struct Component {
    /// Its blocks in an MCU, down and across.
    pub blocks: [usize; 2],
    /// In zigzag order.
    pub quantisers: [u8; 64],
    pub dc: Code,
    pub ac: Code,
}

#[derive(Debug)]
pub(crate) struct Header {
    pub size: [usize; 2],
    /// Luma alone, or luma and both chromas.
    pub components: Vec<Component>,
    /// The MCUs between two restart markers, or 0.
    restart_interval: usize,
    pub has_metadata: bool,
}

impl Header {
    /// Returns the rest of the file too.
    pub fn parse(file: &[u8]) -> Result<(Self, &[u8])> {
        let mut rest = file.strip_prefix(&Jpeg::SIGNATURE).ok_or(Unsupported)?;
        let mut segments = Segments::default();
        loop {
            let &[0xFF, marker, high, low, ref after @ ..] = rest else { return Err(Odd) };
            let len = word(high, low).checked_sub(2).ok_or(Odd)?;
            let payload;
            (payload, rest) = after.split_at_checked(len).ok_or(Odd)?;
            if marker == START_OF_SCAN {
                return Ok((segments.into_header(payload)?, rest));
            }
            segments.read(marker, payload)?;
        }
    }

    /// An MCU's height and width in pixels.
    pub fn mcu_size(&self) -> [usize; 2] {
        self.components[0].blocks.map(|blocks| 8 * blocks)
    }

    /// The MCUs down and across.
    pub fn mcus(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.size[axis].div_ceil(self.mcu_size()[axis]))
    }

    pub fn mcu_count(&self) -> usize {
        self.mcus().iter().product()
    }

    pub fn mcus_in_interval(&self) -> usize {
        if self.restart_interval == 0 { self.mcu_count() } else { self.restart_interval }
    }
}

/// What the segments so far have defined.
#[derive(Default)]
struct Segments<'a> {
    frame: Option<&'a [u8]>,
    quantisers: [Option<[u8; 64]>; 4],
    /// For DC, and then for AC.
    codes: [[Option<Code>; 4]; 2],
    restart_interval: usize,
    is_marked_ycbcr: bool,
    is_marked_otherwise: bool,
    has_metadata: bool,
}

impl<'a> Segments<'a> {
    fn read(&mut self, marker: u8, payload: &'a [u8]) -> Result<()> {
        match (marker, payload) {
            (BASELINE_FRAME, _) => require(self.frame.replace(payload).is_none(), Odd)?,
            (HUFFMAN_TABLES, _) => self.read_codes(payload)?,
            (QUANTISERS, _) => self.read_quantisers(payload)?,
            (RESTART_INTERVAL, &[high, low]) => self.restart_interval = word(high, low),
            (0xE0..=0xEF, _) => self.read_application(marker & 15, payload)?,
            (COMMENT, _) => {}
            (0xC1..=0xCF, _) => return Err(Unsupported),
            _ => return Err(Odd),
        }
        Ok(())
    }

    fn read_codes(&mut self, mut payload: &[u8]) -> Result<()> {
        while let Some((&name, rest)) = payload.split_first() {
            let [class, number] = nibbles(name);
            let slot = self.codes.get_mut(class).and_then(|codes| codes.get_mut(number));
            let code;
            (code, payload) = Code::parse(rest, class == 0)?;
            *slot.ok_or(Odd)? = Some(code);
        }
        Ok(())
    }

    fn read_quantisers(&mut self, mut payload: &[u8]) -> Result<()> {
        while let Some((&name, rest)) = payload.split_first() {
            // A larger name is that of a table of 16-bit numbers.
            let slot = self.quantisers.get_mut(usize::from(name)).ok_or(Unsupported)?;
            let table;
            (table, payload) = rest.split_first_chunk().ok_or(Odd)?;
            *slot = Some(*table);
        }
        Ok(())
    }

    fn read_application(&mut self, number: u8, payload: &[u8]) -> Result<()> {
        let is = |name: &[u8]| payload.starts_with(name);
        match number {
            0 if is(b"JFIF") => {
                require(is(b"JFIF\0") && payload.len() >= 14, Odd)?;
                self.is_marked_ycbcr = true;
            }
            2 if is(b"ICC_PROFILE\0") => require(payload.len() >= 14, Odd)?,
            14 if is(b"Adobe") => match *payload.get(11).ok_or(Odd)? {
                YCBCR_TRANSFORM => self.is_marked_ycbcr = true,
                _ => self.is_marked_otherwise = true,
            },
            // Exif and XMP, further pictures, and Photoshop's resources.
            1 | 2 | 13 => self.has_metadata = true,
            _ => {}
        }
        Ok(())
    }

    fn into_header(self, scan: &[u8]) -> Result<Header> {
        let &[precision, a, b, c, d, count, ref in_frame @ ..] = self.frame.ok_or(Odd)? else {
            return Err(Odd);
        };
        let &[in_scan_count, ref in_scan @ .., 0, 63, 0] = scan else { return Err(Odd) };
        let size = [word(a, b), word(c, d)];
        require(precision == 8 && matches!(count, 1 | 3) && in_scan_count == count, Unsupported)?;
        require(size.iter().all(|side| (1..=LONGEST_SIDE).contains(side)), Odd)?;
        let count = usize::from(count);
        require(in_frame.len() == 3 * count && in_scan.len() == 2 * count, Odd)?;
        let (in_frame, in_scan) = (in_frame.as_chunks().0, in_scan.as_chunks().0);
        let components = in_frame.iter().zip(in_scan).map(|(&a, &b)| self.component(a, b));
        let mut components = components.collect::<Result<Vec<_>>>()?;
        if let &[[y, ..], [cb, ..], [cr, ..]] = in_frame {
            let is_ycbcr = self.is_marked_ycbcr || [y, cb, cr] == [1, 2, 3];
            require(is_ycbcr && !self.is_marked_otherwise, Unsupported)?;
            require(y != cb && cb != cr && y != cr, Odd)?;
            require_known_sampling(&components, size[1])?;
        } else {
            components[0].blocks = [1, 1]; // One channel is coded block by block, whatever it says.
        }
        let Self { restart_interval, has_metadata, .. } = self;
        Ok(Header { size, components, restart_interval, has_metadata })
    }

    fn component(&self, in_frame: [u8; 3], in_scan: [u8; 2]) -> Result<Component> {
        fn defined<T: Clone>(tables: &[Option<T>], number: usize) -> Result<T> {
            tables.get(number).and_then(Clone::clone).ok_or(Odd)
        }
        let ([id, sampling, quantisers], [scan_id, codes]) = (in_frame, in_scan);
        let ([across, down], [dc, ac]) = (nibbles(sampling), nibbles(codes));
        require(id == scan_id && (1..=4).contains(&across) && (1..=4).contains(&down), Odd)?;
        Ok(Component {
            blocks: [down, across],
            quantisers: defined(&self.quantisers, quantisers.into())?,
            dc: defined(&self.codes[0], dc)?,
            ac: defined(&self.codes[1], ac)?,
        })
    }
}

fn require_known_sampling(components: &[Component], width: usize) -> Result<()> {
    let is_known = match components[0].blocks {
        [1, 1] => true,
        [1 | 2, 2] => width >= NARROWEST_HALVED,
        _ => false,
    };
    require(is_known && components[1..].iter().all(|chroma| chroma.blocks == [1, 1]), Unsupported)
}

fn word(high: u8, low: u8) -> usize {
    u16::from_be_bytes([high, low]).into()
}

fn nibbles(byte: u8) -> [usize; 2] {
    [byte >> 4, byte & 15].map(usize::from)
}
