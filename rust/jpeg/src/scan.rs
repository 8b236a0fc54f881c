//! The compressed data, without its markers, so that reading bits needs no test for them.

use std::ops::Range;

use crate::Declined::Odd;
use crate::header::Header;
use crate::huffman::READ_AHEAD;
use crate::{Result, require};

/// It follows each 0xFF that is data.
const STUFFING: u8 = 0;
const FIRST_RESTART: u8 = 0xD0;
const END_OF_IMAGE: u8 = 0xD9;

/// A block takes at least two bits. So no small file can ask for a large image.
const MOST_BLOCKS_IN_A_BYTE: usize = 4;

#[derive(Debug)]
pub(crate) struct Scan {
    /// With zeros after the data.
    pub bytes: Vec<u8>,
    /// Where each restart interval starts, and then where the last one ends.
    bounds: Vec<usize>,
}

impl Scan {
    /// It takes only data that is followed by the end of the image, with each restart in its place.
    /// libjpeg at most warns about such data, so Pillow never refuses what a box leaves unread.
    pub fn parse(mut rest: &[u8], header: &Header) -> Result<Self> {
        let (mut bytes, mut bounds) = (Vec::with_capacity(rest.len() + READ_AHEAD), vec![0]);
        let mut restarts = (FIRST_RESTART..FIRST_RESTART + 8).cycle();
        loop {
            let at = memchr::memchr(0xFF, rest).ok_or(Odd)?;
            let marker = *rest.get(at + 1).ok_or(Odd)?;
            bytes.extend_from_slice(&rest[..at + usize::from(marker == STUFFING)]);
            rest = &rest[at + 2..];
            if marker != STUFFING {
                bounds.push(bytes.len());
                if marker == END_OF_IMAGE {
                    break;
                }
                require(Some(marker) == restarts.next(), Odd)?;
            }
        }
        let blocks: usize = header.components.iter().map(|c| c.blocks[0] * c.blocks[1]).sum();
        require(header.mcu_count() * blocks <= MOST_BLOCKS_IN_A_BYTE * bytes.len(), Odd)?;
        require(bounds.len() - 1 == header.mcu_count().div_ceil(header.mcus_in_interval()), Odd)?;
        bytes.extend([0; READ_AHEAD]);
        Ok(Self { bytes, bounds })
    }

    pub fn interval(&self, number: usize) -> Range<usize> {
        self.bounds[number]..self.bounds[number + 1]
    }
}
