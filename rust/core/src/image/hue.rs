//! Shifting hues through Pillow's 8-bit HSV, which changes most colours even with no shift.
//!
//! Pillow mixes floats and doubles. These floats give the same for every colour, as a test shows.

use fearless_simd::prelude::*;

use super::canvas::Canvas;
use super::colour::{Colours, change_colours};
use super::with_simd;
use crate::Result;

pub(super) fn shift(canvas: &mut Canvas, by: u8) -> Result<()> {
    if canvas.pixel_bytes > 1 {
        let bytes = canvas.pixels_mut()?;
        with_simd!(simd => shift_all(simd, bytes, by.into()));
    }
    Ok(())
}

#[inline(always)]
fn shift_all<S: Simd>(simd: S, bytes: &mut [u8], by: f32) {
    change_colours(
        simd,
        bytes,
        #[inline(always)]
        move |colours| {
            let [hue, saturation, value] = to_hsv(simd, colours);
            let hue = hue + by;
            from_hsv::<S>([hue.simd_gt(255.0).select(hue - 256.0, hue), saturation, value])
        },
    );
}

#[inline(always)]
fn to_hsv<S: Simd>(simd: S, [red, green, blue]: Colours<S>) -> Colours<S> {
    let (value, lowest) = (red.max(green).max(blue), red.min(green).min(blue));
    let (chroma, is_red, is_green) = (value - lowest, red.simd_eq(value), green.simd_eq(value));
    let sector = S::f32s::splat(simd, 4.0);
    let sector = is_red.select(sector - 4.0, is_green.select(sector - 2.0, sector));
    // The hue leans towards the higher of the other two channels.
    let before = is_red.select(blue, is_green.select(red, green));
    let after = is_red.select(green, is_green.select(blue, red));
    let fall = (value - before.max(after)) / chroma.max(1.0);
    let sixths = after.simd_ge(before).select((sector + 1.0) - fall, (sector - 1.0) + fall);
    let turns = sixths / 6.0;
    let turns = turns.simd_lt(0.0).select(turns + 1.0, turns);
    [of_255::<S>(turns), of_255::<S>(chroma / value.max(1.0)), value]
}

/// The whole part of the exact product, which a rounded product may have reached from below.
#[inline(always)]
fn of_255<S: Simd>(share: S::f32s) -> S::f32s {
    let whole = (share * 255.0).floor();
    (share * 256.0 - whole).simd_lt(share).select(whole - 1.0, whole)
}

#[inline(always)]
fn from_hsv<S: Simd>([hue, saturation, value]: Colours<S>) -> Colours<S> {
    let (sixths, chroma) = (hue * 6.0, value * saturation);
    // How far a channel falls from the value, in 255ths, grows with the distance from its own hue.
    let mut colours = [(sixths - 765.0).abs(), (sixths - 510.0).abs(), (sixths - 1020.0).abs()];
    colours = [-colours[0] + 510.0, colours[1] - 255.0, colours[2] - 255.0];
    for fall in &mut colours {
        *fall = value - (chroma * fall.max(0.0).min(255.0) / 65_025.0).round_ties_even();
    }
    colours
}
