//! PNG files, through the `png` crate. The format is lossless, so any decoder gives Pillow's bits.
//!
//! The crate's reader stops at the last pixel, and so takes some damaged streams that Pillow
//! refuses. The stream is therefore first inflated to its end, which checks its checksum. The reader
//! then gets the rows uncompressed, and only undoes their filters.

use std::io::Cursor;

use fdeflate::StoredOnlyCompressor;
use png::{
    BitDepth, ColorType, Decoded, Decoder, Encoder, StreamingDecoder, UnfilterRegion, chunk,
};

/// No deflate stream expands further.
const MOST_EXPANSION: usize = 1032;

/// A still image of 8-bit samples that is not interlaced.
pub struct Png<'a> {
    file: &'a [u8],
    width: u32,
    height: u32,
    colour: ColorType,
}

impl<'a> Png<'a> {
    /// `None` for any other file, and unless its samples take just `len` bytes.
    pub fn parse(file: &'a [u8], len: usize) -> Option<Self> {
        let mut decoder = Decoder::new(Cursor::new(file));
        decoder.set_ignore_text_chunk(true);
        decoder.set_ignore_iccp_chunk(true);
        let reader = decoder.read_info().ok()?;
        let info = reader.info();
        let is_plain = info.bit_depth == BitDepth::Eight && !info.interlaced && !info.is_animated();
        let fits = reader.output_buffer_size() == Some(len) && len / MOST_EXPANSION <= file.len();
        // A palette's indices are filtered as grey is.
        let is_indexed = info.color_type == ColorType::Indexed;
        let colour = if is_indexed { ColorType::Grayscale } else { info.color_type };
        (is_plain && fits).then_some(Self { file, width: info.width, height: info.height, colour })
    }

    /// Writes its rows with no gaps, and a palette's indices as they are. `None` if it is damaged.
    pub fn decode(&self, out: &mut [u8]) -> Option<()> {
        // Each row begins with the number of its filter.
        let stored = self.stored(self.inflated(out.len() + self.height as usize)?)?;
        let mut decoder = Decoder::new(Cursor::new(stored));
        decoder.ignore_checksums(true);
        decoder.read_info().ok()?.next_frame(out).ok().map(drop)
    }

    fn inflated(&self, len: usize) -> Option<Vec<u8>> {
        let mut decoder = StreamingDecoder::new();
        decoder.set_ignore_adler32(false);
        decoder.set_ignore_text_chunk(true);
        decoder.set_ignore_iccp_chunk(true);
        // With room to spare, the decoder insists on the stream's end.
        let (mut rows, mut region) = (Vec::new(), UnfilterRegion::default());
        rows.try_reserve_exact(len + 1).ok()?;
        rows.resize(len + 1, 0);
        let mut rest = self.file;
        while !rest.is_empty() && region.filled <= len {
            let (read, event) = decoder.update(rest, Some(&mut region.as_buf(&mut rows))).ok()?;
            if matches!(event, Decoded::ImageDataFlushed) {
                rows.truncate(len);
                return (region.filled == len).then_some(rows);
            }
            rest = &rest[read..];
        }
        None
    }

    /// A file of these rows, with no compression.
    fn stored(&self, rows: Vec<u8>) -> Option<Vec<u8>> {
        let len = StoredOnlyCompressor::<()>::compressed_size(rows.len());
        let mut stream = StoredOnlyCompressor::new(Cursor::new(Vec::with_capacity(len))).ok()?;
        stream.write_data(&rows).ok()?;
        let (stream, mut file) = (stream.finish().ok()?.into_inner(), rows);
        file.clear();
        let mut encoder = Encoder::new(&mut file, self.width, self.height);
        encoder.set_color(self.colour);
        encoder.write_header().ok()?.write_chunk(chunk::IDAT, &stream).ok()?;
        Some(file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PIXELS: [u8; 6] = [9, 8, 7, 200, 0, 255];

    fn file_of(width: u32, depth: BitDepth) -> Vec<u8> {
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, width, 1);
        encoder.set_depth(depth);
        encoder.write_header().unwrap().write_image_data(&PIXELS).unwrap();
        file
    }

    fn decoded(file: &[u8]) -> Option<[u8; 6]> {
        let mut out = [0; 6];
        Png::parse(file, out.len())?.decode(&mut out).map(|()| out)
    }

    #[test]
    fn only_bytes_of_the_expected_number_are_taken() {
        assert_eq!(decoded(&file_of(6, BitDepth::Eight)), Some(PIXELS));
        assert_eq!(decoded(&file_of(3, BitDepth::Sixteen)), None);
        assert!(Png::parse(&file_of(6, BitDepth::Eight), 7).is_none());
    }

    #[test]
    fn any_cut_and_any_changed_byte_before_the_last_chunk_is_refused() {
        let file = file_of(6, BitDepth::Eight);
        for at in 0..file.len() - 12 {
            let mut changed = file.clone();
            changed[at] ^= 1;
            assert_eq!((decoded(&file[..at]), decoded(&changed)), (None, None), "at {at}");
        }
    }
}
