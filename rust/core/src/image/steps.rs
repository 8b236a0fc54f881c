//! From a list of transforms to the moves of one image's pixels.

use std::sync::Arc;

use super::Filter;

/// A longer side is left to torchvision.
const LONGEST_SIDE: usize = 1 << 15;

/// A height and a width.
pub type Size = [usize; 2];

/// Pixels to add on the left, top, right and bottom.
pub type Padding = [usize; 4];

/// A part of an image.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Rect {
    pub top: usize,
    pub left: usize,
    pub size: Size,
}

/// What padding holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Border {
    /// This colour. A grey image takes its first channel.
    Constant([u8; 3]),
    /// The image, mirrored about its edge pixel.
    Reflect,
}

/// One transform.
pub trait Step: Send + Sync {
    /// Takes its draws for one image, and adds its moves.
    ///
    /// Returns `None` where torchvision would raise, or would do something that no move does.
    fn apply(&self, image: &mut Image, draws: &mut dyn Draws) -> Option<()>;
}

/// One thing that is done to one image.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Move {
    Pad(Padding, Border),
    Crop(Rect),
    Resize(Size, Filter),
    Flip { is_vertical: bool },
}

/// torch's generator, and the parts of its arithmetic that vary between builds.
pub trait Draws {
    /// The next word.
    fn word(&mut self) -> u32;
    /// Whether `uniform_` multiplies and adds with one rounding.
    fn is_fused(&self) -> bool;
    /// `torch.exp`. It is asked only where its last bit could change a crop.
    fn exp(&mut self, power: f32) -> Option<f32>;
}

/// Appends the moves for an image of `size`, and returns its size after them.
pub fn draw(
    steps: &[Arc<dyn Step>],
    size: Size,
    draws: &mut dyn Draws,
    moves: &mut Vec<Move>,
) -> Option<Size> {
    let mut image = Image { size: checked(size)?, moves };
    steps.iter().try_for_each(|step| step.apply(&mut image, draws))?;
    Some(image.size)
}

pub(super) fn checked(size: Size) -> Option<Size> {
    size.iter().all(|side| (1..=LONGEST_SIDE).contains(side)).then_some(size)
}

/// An image's size, and the moves that have led to it.
pub struct Image<'a> {
    pub(super) size: Size,
    pub(super) moves: &'a mut Vec<Move>,
}

impl Image<'_> {
    pub(super) fn pad(&mut self, padding: Padding, border: Border) -> Option<()> {
        let ([height, width], [left, top, right, bottom]) = (self.size, padding);
        let limit = if border == Border::Reflect { self.size } else { [LONGEST_SIDE; 2] };
        (top.max(bottom) < limit[0] && left.max(right) < limit[1]).then_some(())?;
        if padding != [0; 4] {
            self.size = checked([top + height + bottom, left + width + right])?;
            self.moves.push(Move::Pad(padding, border));
        }
        Some(())
    }

    pub(super) fn crop(&mut self, rect: Rect) -> Option<()> {
        let [height, width] = checked(rect.size)?;
        (rect.top + height <= self.size[0] && rect.left + width <= self.size[1]).then_some(())?;
        self.size = rect.size;
        self.moves.push(Move::Crop(rect));
        Some(())
    }

    pub(super) fn resize(&mut self, size: Size, filter: Filter) -> Option<()> {
        if size != self.size {
            self.size = checked(size)?;
            self.moves.push(Move::Resize(size, filter));
        }
        Some(())
    }
}
