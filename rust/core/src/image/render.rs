//! Applying each image's operations to as much of it as they read.

use std::cell::RefCell;
use std::mem::MaybeUninit;
use std::sync::Mutex;

use croupier_jpeg::{Decoder, Format, Jpeg};

use super::canvas::{Canvas, Window};
use super::{Op, PassOrder, Rect, Size, Table, blur, colour, hue, resize};
use crate::{Interrupt, Result, Threads};

thread_local! {
    static DECODER: RefCell<Decoder> = RefCell::default();
}

/// An image.
#[derive(Debug, Clone, Copy)]
pub enum Source<'a> {
    /// Rows with no gaps. A pixel has 1 byte for grey, and 3 or 4 for RGB.
    Pixels(&'a [u8], Size),
    /// A file, and the channels that it is converted to.
    Jpeg(&'a Jpeg, usize),
}

impl Source<'_> {
    /// The height and the width.
    pub fn size(&self) -> Size {
        match self {
            Self::Pixels(_, size) => *size,
            Self::Jpeg(jpeg, _) => jpeg.size(),
        }
    }
}

/// One result.
#[derive(Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct View<'a> {
    /// The number of its source. The views of one source, which is decoded once, lie together.
    pub source: usize,
    pub ops: &'a [Op],
    pub order: PassOrder,
    pub table: &'a Table,
    pub out: &'a mut [MaybeUninit<u8>],
}

/// Writes all the views, but for those of files that turn out to be odd. Returns their numbers.
pub fn render(
    sources: &[Source],
    views: &mut [View],
    threads: Threads,
    interrupt: &mut Interrupt,
) -> Result<Vec<usize>> {
    let (work, declined) = (work_of(sources, views), Mutex::new(Vec::new()));
    let parts: Vec<_> = views.chunk_by_mut(|a, b| a.source == b.source).collect();
    threads.for_each(parts.into_iter(), work, interrupt, |views| {
        if !render_source(sources[views[0].source], views)?
            && let Ok(mut declined) = declined.lock()
        {
            declined.push(views[0].source);
        }
        Ok(())
    })?;
    Ok(declined.into_inner().unwrap_or_default())
}

/// The size of a call, in the units that [`Threads`] counts.
pub fn work_of(sources: &[Source], views: &[View]) -> usize {
    let reading = sources.iter().map(|source| match source {
        Source::Pixels(bytes, _) => bytes.len() / 16,
        Source::Jpeg(jpeg, _) => jpeg.compressed_len(),
    });
    reading.chain(views.iter().map(|view| view.out.len() * view.ops.len().max(2) / 32)).sum()
}

/// Writes a part of the file, with 1 or 4 bytes for a pixel. False if the file is odd.
pub fn decode(jpeg: &Jpeg, part: Rect, format: Format, out: &mut [u8]) -> bool {
    DECODER.with_borrow_mut(|decoder| decoder.decode(jpeg, part.ranges(), format, out)).is_ok()
}

fn render_source(source: Source, views: &mut [View]) -> Result<bool> {
    let (size, mut decoded);
    let (bytes, part) = match source {
        Source::Pixels(bytes, its_size) => {
            size = its_size;
            (bytes, Rect::whole(size))
        }
        Source::Jpeg(jpeg, channels) => {
            size = jpeg.size();
            let mut part = part_read(size, views[0].ops)?;
            for view in &views[1..] {
                part = part.union(part_read(size, view.ops)?);
            }
            let format = if channels == 1 && jpeg.is_grey() { Format::Grey } else { Format::Rgbx };
            let mut is_sound = false;
            decoded = Canvas::filled(part.size, format as usize, |out| {
                is_sound = decode(jpeg, part, format, out);
            })?;
            if !is_sound {
                return Ok(false);
            }
            if channels == 1 {
                decoded = colour::grey(decoded, 1)?;
            }
            (decoded.row_and_after(0), part)
        }
    };
    for view in views {
        let canvas = applied(Canvas::borrowing(bytes, part, size)?, view.ops, view.order)?;
        view.table.write(&canvas, view.ops, view.out)?;
    }
    Ok(true)
}

/// The part of an image on which the result depends.
fn part_read(size: Size, ops: &[Op]) -> Result<Rect> {
    let mut window = Window::whole(size);
    for (at, op) in ops.iter().enumerate() {
        match *op {
            Op::Crop(rect) => window.crop(rect)?,
            Op::Flip { is_vertical } => window.flip(is_vertical),
            Op::Resize(size, filter) => {
                let kept = kept_by(ops.get(at + 1)).unwrap_or(Rect::whole(size));
                window.crop(resize::part_read(window.rect.size, size, kept, filter))?;
                break;
            }
            _ => break,
        }
    }
    Ok(window.rect)
}

/// Of a resize, only the part that the next operation keeps is worth computing.
fn kept_by(op: Option<&Op>) -> Option<Rect> {
    if let Some(&Op::Crop(rect)) = op { Some(rect) } else { None }
}

fn applied<'a>(mut canvas: Canvas<'a>, mut ops: &[Op], order: PassOrder) -> Result<Canvas<'a>> {
    while let Some(op) = ops.split_off_first() {
        match *op {
            Op::Crop(rect) => canvas.window.crop(rect)?,
            Op::Flip { is_vertical } => canvas.window.flip(is_vertical),
            Op::Pad(padding, border) => canvas = canvas.padded(padding, border)?,
            Op::Resize(size, filter) => {
                let kept = kept_by(ops.first()).inspect(|_| ops = &ops[1..]);
                let kept = kept.unwrap_or(Rect::whole(size));
                canvas = resize::resized(canvas, size, kept, filter, order)?;
            }
            Op::Affine(ref affine) => canvas = affine.applied_to(&canvas)?,
            Op::Grey { channels } => canvas = colour::grey(canvas, channels)?,
            Op::Enhance(enhancement, factor) => colour::enhance(&mut canvas, enhancement, factor)?,
            Op::ShiftHue(shift) => hue::shift(&mut canvas, shift)?,
            Op::Map(ref map) => colour::map(&mut canvas, [map; 3])?,
            Op::Autocontrast => colour::map_by_histogram(&mut canvas, colour::stretched)?,
            Op::Equalize => colour::map_by_histogram(&mut canvas, colour::equalized)?,
            Op::Blur(ref weights) => canvas = blur::blurred(&canvas, weights)?,
            Op::Erase(..) => {} // The table does it.
        }
    }
    Ok(canvas)
}
