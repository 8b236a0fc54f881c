//! torchvision's transforms of 8-bit images, with the same draws and the same bits.
//!
//! [`draw`] turns a list of [`Step`]s into the [`Move`]s for one image. [`render`] makes those
//! moves, and writes each byte's entry of a [`Table`].

#![expect(clippy::inline_always, reason = "constant sizes and CPU features must reach the loops")]

#[cfg(target_arch = "x86_64")]
mod avx2;
mod canvas;
mod resize;
mod steps;
mod table;
pub mod transforms;

pub use canvas::Pixels;
pub use resize::{Filter, PassOrder};
pub use steps::{Border, Draws, Image, Move, Padding, Rect, Size, Step, draw};
pub use table::Table;

use std::mem::MaybeUninit;

use self::canvas::Canvas;
use crate::cpu::vectorised;
use crate::{Error, Interrupt, Result, Threads};

/// An image, and the moves that were drawn for its size.
pub type Job<'a> = (Pixels<'a>, &'a [Move]);

/// Makes each job's moves, and writes the results one after another to `out`.
pub fn render(
    jobs: &[Job],
    order: PassOrder,
    table: &Table,
    out: &mut [MaybeUninit<u8>],
    threads: Threads,
    interrupt: &mut Interrupt,
) -> Result<()> {
    if out.is_empty() || !out.len().is_multiple_of(jobs.len()) {
        return Err(Error::Malformed("an output is not the size of its images"));
    }
    let (work, bytes_each) = (work_of(jobs, out.len()), out.len() / jobs.len());
    let parts = jobs.iter().zip(out.chunks_exact_mut(bytes_each));
    threads.for_each(parts, work, interrupt, |(&job, out)| render_one(job, order, table, out))
}

/// The size of a call, in the units that [`Threads`] counts.
pub fn work_of(jobs: &[Job], out_bytes: usize) -> usize {
    (jobs.iter().map(|(pixels, _)| pixels.bytes.len()).sum::<usize>() + out_bytes) / 16
}

fn render_one(
    (pixels, moves): Job,
    order: PassOrder,
    table: &Table,
    out: &mut [MaybeUninit<u8>],
) -> Result<()> {
    let mut canvas = Canvas::new(pixels)?;
    let mut moves = moves.iter().copied().peekable();
    while let Some(next) = moves.next() {
        match next {
            Move::Crop(rect) => canvas.crop(rect)?,
            Move::Flip { is_vertical } => canvas.flip(is_vertical),
            Move::Pad(padding, border) => canvas = canvas.padded(padding, border)?,
            Move::Resize(size, filter) => {
                // Only the part that a crop keeps is worth computing.
                let kept = match moves.next_if(|after| matches!(after, Move::Crop(_))) {
                    Some(Move::Crop(rect)) => rect,
                    _ => Rect { top: 0, left: 0, size },
                };
                canvas = resize::resized(canvas, size, kept, filter, order)?;
            }
        }
    }
    vectorised(
        #[inline(always)]
        || table.write(&canvas, out),
    )
}
