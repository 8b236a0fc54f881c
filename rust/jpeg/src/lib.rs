#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]
#![expect(clippy::inline_always, reason = "the CPU's features must reach the loops")]

mod colour;
mod decoder;
mod header;
mod huffman;
mod idct;
mod scan;

pub use decoder::{Decoder, Format};

use self::header::Header;
use self::scan::Scan;

/// Why a file is left to another decoder.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Declined {
    /// It may well be sound.
    #[error("it is no baseline JPEG in grey, 4:4:4, 4:2:2 or 4:2:0")]
    Unsupported,
    /// Decoders differ on such a file.
    #[error("it is damaged or unusual")]
    Odd,
}

type Result<T> = std::result::Result<T, Declined>;

#[inline(always)]
fn require(condition: bool, otherwise: Declined) -> Result<()> {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// A file whose markers are all in order, up to the end of the image.
#[derive(Debug)]
pub struct Jpeg {
    header: Header,
    scan: Scan,
}

impl Jpeg {
    /// What each file starts with.
    pub const SIGNATURE: [u8; 2] = [0xFF, 0xD8];

    /// Reads the headers, and copies the compressed data.
    pub fn parse(file: &[u8]) -> Result<Self> {
        let (header, rest) = Header::parse(file)?;
        Ok(Self { scan: Scan::parse(rest, &header)?, header })
    }

    /// The height and the width.
    pub fn size(&self) -> [usize; 2] {
        self.header.size
    }

    /// Whether it has one channel, and not three.
    pub fn is_grey(&self) -> bool {
        self.header.components.len() == 1
    }

    /// Whether it has metadata that Pillow parses, and so may warn about or refuse, such as Exif.
    pub fn has_metadata(&self) -> bool {
        self.header.has_metadata
    }

    /// The bytes that it holds.
    pub fn compressed_len(&self) -> usize {
        self.scan.bytes.len()
    }
}
