//! Against pixels that Pillow has decoded. The Python tests compare with the installed Pillow.

mod common;

use common::{check, decoded};
use croupier_jpeg::{Declined, Decoder, Format, Jpeg};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const NAMES: [&str; 5] = ["grey", "444", "422", "420", "420-restarts"];

fn read(name: &str, suffix: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/files/{name}.{suffix}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn the_pixels_are_pillows_with_the_widest_vectors_and_the_narrowest() {
    for mut decoder in [Decoder::default(), Decoder::with_level(fearless_simd::Level::baseline())] {
        for name in NAMES {
            let jpeg = Jpeg::parse(&read(name, "jpg")).unwrap();
            let pixels = decoded(&mut decoder, &jpeg, jpeg.size().map(|side| 0..side)).unwrap();
            assert!(
                pixels.chunks(4).flat_map(|pixel| &pixel[..3]).eq(&read(name, "rgb")),
                "{name}"
            );
        }
    }
}

#[test]
fn only_a_grey_file_is_decoded_to_one_byte() {
    let (mut decoder, mut out) = (Decoder::default(), [0; 141]);
    let mut first_row = |name| {
        decoder.decode(
            &Jpeg::parse(&read(name, "jpg")).unwrap(),
            [0..1, 0..141],
            Format::Grey,
            &mut out,
        )
    };
    assert_eq!((first_row("420"), first_row("grey")), (Err(Declined::Unsupported), Ok(())));
    assert!(out.iter().eq(read("grey", "rgb").iter().step_by(3).take(141)));
}

#[test]
fn a_file_that_is_cut_short_is_declined() {
    let file = read("420-restarts", "jpg");
    assert!((0..file.len()).all(|len| Jpeg::parse(&file[..len]).is_err()));
}

#[test]
fn a_small_file_cannot_claim_a_large_image() {
    let mut file = read("420", "jpg");
    let frame = file.windows(2).position(|marker| marker == [0xFF, 0xC0]).unwrap();
    file[frame + 5..][..4].fill(0x7F);
    assert_eq!(Jpeg::parse(&file).unwrap_err(), Declined::Odd);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..<_>::default() })]

    #[test]
    fn any_box_is_part_of_the_whole(which in 0..NAMES.len(), choices: [usize; 4]) {
        prop_assert!(check(&mut Decoder::default(), &read(NAMES[which], "jpg"), choices));
    }

    #[test]
    fn damage_causes_no_panic(which in 0..NAMES.len(), choices: [usize; 4], edits: [(usize, u8); 2]) {
        let mut file = read(NAMES[which], "jpg");
        for (at, byte) in edits {
            let at = at % file.len();
            file[at] = byte;
        }
        check(&mut Decoder::default(), &file, choices);
    }
}
