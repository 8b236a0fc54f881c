//! torchvision's transforms of 8-bit images, with the same draws and the same bits.
//!
//! [`draw`] turns a [`Step`] into the [`Op`]s for one image. [`render`] decodes the part of the
//! image that those read, applies them, and writes each byte's entry of a [`Table`].

#![expect(clippy::inline_always, reason = "constant sizes and CPU features must reach the loops")]
#![expect(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    clippy::cast_possible_wrap,
    clippy::cast_sign_loss,
    reason = "an image's sides are short, and the libraries round in just these places"
)]

mod affine;
mod blur;
mod canvas;
mod colour;
mod files;
mod hue;
mod ops;
mod png_files;
mod render;
mod resize;
mod scratch;
pub mod steps;
mod table;
mod taps;

pub use affine::Affine;
pub use colour::Enhancement;
pub use files::read_jpegs;
pub use ops::{Border, Op, Padding, Rect, Size};
pub use png_files::Png;
pub use render::{Source, View, decode, render, work_of};
pub use resize::PassOrder;
pub use steps::{Draws, Step, draw};
pub use table::Table;
pub use taps::Filter;

/// Runs `$body` compiled for the processor's widest vectors. Only inlined code gains.
///
/// Rust never reorders or fuses floating-point operations, so every version gives the same bits.
macro_rules! with_simd {
    ($simd:pat => $body:expr) => {
        fearless_simd::dispatch!(fearless_simd::Level::new(), $simd => $body)
    };
}
use with_simd;
