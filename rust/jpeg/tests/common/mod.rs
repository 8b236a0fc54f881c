//! What has to hold for any bytes at all. The fuzz target checks it too.

use std::ops::Range;

use croupier_jpeg::{Declined, Decoder, Format, Jpeg};

/// A block of 64 pixels takes at least two bits.
const MOST_PIXELS_FOR_A_BYTE: usize = 256;

pub fn decoded(
    decoder: &mut Decoder,
    jpeg: &Jpeg,
    part: [Range<usize>; 2],
) -> Result<Vec<u8>, Declined> {
    let mut out = vec![0; 4 * part[0].len() * part[1].len()];
    decoder.decode(jpeg, part, Format::Rgbx, &mut out).map(|()| out)
}

/// The file's size justifies the image's, and a box of it equals that part of the whole.
///
/// `choices` pick the box. Returns whether the file was decoded.
pub fn check(decoder: &mut Decoder, file: &[u8], choices: [usize; 4]) -> bool {
    let Ok(jpeg) = Jpeg::parse(file) else { return false };
    let [height, width] = jpeg.size();
    assert!(height * width <= MOST_PIXELS_FOR_A_BYTE * file.len());
    let [rows, columns] = [0, 1].map(|axis| {
        let start = choices[axis] % jpeg.size()[axis];
        start..start + 1 + choices[2 + axis] % (jpeg.size()[axis] - start)
    });
    let part = decoded(decoder, &jpeg, [rows.clone(), columns.clone()]);
    let Ok(whole) = decoded(decoder, &jpeg, [0..height, 0..width]) else { return false };
    let expected = rows.flat_map(|y| &whole[4 * y * width..][4 * columns.start..4 * columns.end]);
    assert!(part.expect("the whole was decoded").iter().eq(expected));
    true
}
