//! An image between two operations. Cropping and flipping only change how it is read.

use super::scratch::Scratch;
use super::{Border, Padding, Rect, Size};
use crate::{Error, Result};

/// The part of an image that crops have left, and the way that flips have turned it.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub rect: Rect,
    pub is_mirrored: bool,
    is_upside_down: bool,
}

impl Window {
    pub fn whole(size: Size) -> Self {
        Self { rect: Rect::whole(size), is_mirrored: false, is_upside_down: false }
    }

    pub fn flip(&mut self, is_vertical: bool) {
        *(if is_vertical { &mut self.is_upside_down } else { &mut self.is_mirrored }) ^= true;
    }

    pub fn crop(&mut self, Rect { top, left, size }: Rect) -> Result<()> {
        let [height, width] = self.rect.size;
        let after = height.checked_sub(top + size[0]).zip(width.checked_sub(left + size[1]));
        let (bottom, right) = after.ok_or(Error::Malformed("a crop lies outside its image"))?;
        self.rect.top += if self.is_upside_down { bottom } else { top };
        self.rect.left += if self.is_mirrored { right } else { left };
        self.rect.size = size;
        Ok(())
    }
}

enum Bytes<'a> {
    Borrowed(&'a [u8]),
    Owned(Scratch),
}

pub(super) struct Canvas<'a> {
    bytes: Bytes<'a>,
    /// The part of the image that `bytes` has. The window has to lie in it once it is read.
    stored: Rect,
    pub window: Window,
    /// 1 for grey. 3 or 4 for RGB, of which a fourth is ignored.
    pub pixel_bytes: usize,
}

impl<'a> Canvas<'a> {
    /// `bytes` has the part `stored` of an image of `size`.
    pub fn borrowing(bytes: &'a [u8], stored: Rect, size: Size) -> Result<Self> {
        let pixels = stored.size[0] * stored.size[1];
        let fits = |each: &usize| !bytes.is_empty() && bytes.len() == each * pixels;
        let pixel_bytes = [1, 3, 4].into_iter().find(fits);
        let pixel_bytes = pixel_bytes.ok_or(Error::Malformed("an image lacks some pixels"))?;
        Ok(Self { bytes: Bytes::Borrowed(bytes), stored, window: Window::whole(size), pixel_bytes })
    }

    /// A new one, all of whose bytes `fill` writes.
    #[inline(always)]
    pub fn filled(size: Size, pixel_bytes: usize, fill: impl FnOnce(&mut [u8])) -> Result<Self> {
        let mut bytes = Scratch::new(size[0] * size[1] * pixel_bytes)?;
        fill(&mut bytes);
        let (stored, window) = (Rect::whole(size), Window::whole(size));
        Ok(Self { bytes: Bytes::Owned(bytes), stored, window, pixel_bytes })
    }

    pub fn size(&self) -> Size {
        self.window.rect.size
    }

    /// The bytes for a pixel of a canvas that is made from this one.
    pub fn aligned_pixel_bytes(&self) -> usize {
        self.pixel_bytes.next_power_of_two()
    }

    /// Row `y`, as it is stored. Its pixels run backwards if the canvas is mirrored.
    #[inline(always)]
    pub fn row(&self, y: usize) -> &[u8] {
        &self.row_and_after(y)[..self.size()[1] * self.pixel_bytes]
    }

    /// Row `y` and all that is stored after it, for loads that pass its end.
    #[inline(always)]
    pub fn row_and_after(&self, y: usize) -> &[u8] {
        let Rect { top, left, size: [height, _] } = self.window.rect;
        let y = top - self.stored.top + if self.window.is_upside_down { height - 1 - y } else { y };
        let bytes = match &self.bytes {
            Bytes::Borrowed(bytes) => *bytes,
            Bytes::Owned(bytes) => bytes,
        };
        &bytes[(y * self.stored.size[1] + left - self.stored.left) * self.pixel_bytes..]
    }

    /// All its rows, if they lie end to end as they are read.
    #[inline(always)]
    pub fn as_one_row(&self) -> Option<&[u8]> {
        let Window { rect, is_mirrored, is_upside_down } = self.window;
        (rect == self.stored && !is_mirrored && !is_upside_down).then(|| self.row_and_after(0))
    }

    /// All the pixels with no gaps, in 1 or 4 bytes each. They may be flipped.
    pub fn pixels_mut(&mut self) -> Result<&mut [u8]> {
        let is_packed = self.stored == self.window.rect && self.pixel_bytes != 3;
        if !is_packed || matches!(self.bytes, Bytes::Borrowed(_)) {
            *self = self.upright()?;
        }
        match &mut self.bytes {
            Bytes::Owned(bytes) => Ok(bytes),
            Bytes::Borrowed(_) => unreachable!("`upright` copies"),
        }
    }

    /// A copy with no gaps and no flips.
    pub fn upright(&self) -> Result<Canvas<'static>> {
        self.padded([0; 4], Border::Reflect)
    }

    /// A copy with no gaps and no flips.
    pub fn padded(&self, padding: Padding, border: Border) -> Result<Canvas<'static>> {
        let ([height, width], [left, top, right, bottom]) = (self.size(), padding);
        let size = [top + height + bottom, left + width + right];
        Canvas::filled(size, self.aligned_pixel_bytes(), |out| {
            super::with_simd!(_ => match self.pixel_bytes {
                1 => self.pad::<1, 1>(padding, border, out),
                3 => self.pad::<3, 4>(padding, border, out),
                _ => self.pad::<4, 4>(padding, border, out),
            });
        })
    }

    #[inline(always)]
    fn pad<const FROM: usize, const TO: usize>(
        &self,
        [left, top, right, _]: Padding,
        border: Border,
        out: &mut [u8],
    ) {
        let ([height, width], pixels) = (self.size(), out.as_chunks_mut::<TO>().0);
        let is_constant = matches!(border, Border::Constant(_));
        if let Border::Constant(colour) = border {
            pixels.fill(std::array::from_fn(|at| colour[at % 3]));
        }
        for (y, row) in pixels.chunks_exact_mut(left + width + right).enumerate() {
            if is_constant && !(top..top + height).contains(&y) {
                continue;
            }
            let (inside, source) =
                (&mut row[left..][..width], self.row(source_of(y, top, height, border)));
            for (to, from) in inside.iter_mut().zip(source.as_chunks::<FROM>().0) {
                *to = std::array::from_fn(|at| from.get(at).copied().unwrap_or(0));
            }
            if self.window.is_mirrored {
                inside.reverse();
            }
            if !is_constant {
                for x in (0..left).chain(left + width..row.len()) {
                    row[x] = row[left + source_of(x, left, width, border)];
                }
            }
        }
    }
}

/// Where place `at` of a padded axis lies in the `len` places that follow `before` of padding.
#[inline(always)]
fn source_of(at: usize, before: usize, len: usize, border: Border) -> usize {
    match border {
        Border::Reflect => (len - 1) - (len - 1).abs_diff(at.abs_diff(before)),
        _ => at.saturating_sub(before).min(len - 1),
    }
}
