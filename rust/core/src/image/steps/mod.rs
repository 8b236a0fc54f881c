//! The transforms: what each draws, and the operations that it then asks for.

#![expect(missing_docs, reason = "the fields are the arguments of torchvision's classes")]

mod control;
mod crops;
mod photometric;
mod warps;

use std::any::Any;
use std::sync::Arc;

pub use control::{Called, Chance, Choice, Sequence};
pub use crops::{CenterCrop, RandomCrop, RandomResizedCrop, Resize, Target};
pub use photometric::{ColorJitter, Erasure, RandomErasing};
pub use warps::{Angle, RandomAffine, Rotation, Sampling, Warp};

use super::{Affine, Border, Filter, Op, Padding, Rect, Size};

/// A longer side is left to torchvision.
const LONGEST_SIDE: usize = 1 << 15;

/// torch's `exp` is not correctly rounded, but it is never off by this factor.
const EXP_ERROR: f64 = 1.0 + 1.0 / (1 << 21) as f64;

/// One transform.
pub trait Step: Send + Sync {
    /// Takes its draws for one image, and adds its operations.
    ///
    /// Returns `None` where torchvision would raise, or would do something that no operation does.
    fn apply(&self, image: &mut Image, draws: &mut dyn Draws) -> Option<()>;
}

/// A function of the caller's, which gives a step.
pub type Callback = Box<dyn Any + Send + Sync>;

/// torch's generator, and what is left to the libraries themselves.
pub trait Draws {
    /// The next word.
    fn word(&mut self) -> u32;
    /// Whether `uniform_` multiplies and adds with one rounding.
    fn is_fused(&self) -> bool;
    /// `torch.exp`. It is asked only where its last bit could change a size.
    fn exp(&mut self, power: f32) -> Option<f32>;
    /// The callback may draw too.
    fn call(&mut self, callback: &Callback, sizes: &[Size]) -> Option<Arc<dyn Step>>;
}

/// torch's ways of turning words into numbers.
impl dyn Draws + '_ {
    fn fraction(&mut self) -> f32 {
        (self.word() & 0xFF_FFFF) as f32 / (1 << 24) as f32
    }

    fn uniform(&mut self, [low, high]: [f32; 2]) -> f32 {
        let x = self.fraction();
        if self.is_fused() { x.mul_add(high - low, low) } else { x * (high - low) + low }
    }

    fn below(&mut self, count: usize) -> usize {
        self.word() as usize % count
    }

    /// Two sides, whose product is a share of `area`, and of which the second is longer by a ratio.
    fn sides(&mut self, area: usize, share: [f32; 2], log_ratio: [f32; 2]) -> Option<Size> {
        let area = area as f64 * f64::from(self.uniform(share));
        let power = self.uniform(log_ratio);
        let at = |ratio: f64| [area / ratio, area * ratio].map(|side| rounded(side.sqrt()));
        let ratio = f64::from(power).exp();
        let sides = at(ratio * EXP_ERROR);
        Some(if sides == at(ratio / EXP_ERROR) { sides } else { at(self.exp(power)?.into()) })
    }

    fn place(&mut self, size: Size, within: Size) -> Rect {
        let [top, left] = [0, 1].map(|axis| self.below(within[axis] - size[axis] + 1));
        Rect { top, left, size }
    }
}

/// Appends the operations for an image of `size`, and returns its size after them.
pub fn draw(step: &dyn Step, size: Size, draws: &mut dyn Draws, ops: &mut Vec<Op>) -> Option<Size> {
    let mut image = Image { size: checked(size)?, ops };
    step.apply(&mut image, draws)?;
    Some(image.size)
}

fn checked(size: Size) -> Option<Size> {
    size.iter().all(|side| (1..=LONGEST_SIDE).contains(side)).then_some(size)
}

fn rounded(length: f64) -> usize {
    length.round_ties_even() as usize
}

/// An image's size, and the operations that have led to it.
pub struct Image<'a> {
    size: Size,
    ops: &'a mut Vec<Op>,
}

impl Image<'_> {
    /// `None` if the operation does not fit the image.
    fn add(&mut self, op: Op) -> Option<()> {
        let [height, width] = self.size;
        self.size = match op {
            Op::Pad([0, 0, 0, 0], _) => return Some(()),
            Op::Resize(size, _) if size == self.size => return Some(()),
            Op::Resize(size, Filter::Nearest) => {
                let [down, across] = [0, 1].map(|axis| self.size[axis] as f64 / size[axis] as f64);
                let matrix = [across, 0.0, 0.0, 0.0, down, 0.0];
                return self.warp(Affine { matrix, size, filter: Filter::Nearest, fill: [0; 3] });
            }
            Op::Resize(size, _) => checked(size)?,
            Op::Pad(padding @ [left, top, right, bottom], border) => {
                self.has_room_for(padding, border).then_some(())?;
                checked([top + height + bottom, left + width + right])?
            }
            Op::Crop(Rect { top, left, size }) => {
                checked(size).filter(|size| top + size[0] <= height && left + size[1] <= width)?
            }
            Op::Affine(ref affine) => checked(affine.size).filter(|_| affine.is_in_range())?,
            Op::Blur(ref weights) => {
                let [down, across] = weights.each_ref().map(|each| each.len() / 2);
                self.has_room_for([across, down, across, down], Border::Reflect)
                    .then_some(self.size)?
            }
            _ => self.size,
        };
        self.ops.push(op);
        Some(())
    }

    fn warp(&mut self, affine: Affine) -> Option<()> {
        self.add(Op::Affine(Box::new(affine)))
    }

    fn has_room_for(&self, [left, top, right, bottom]: Padding, border: Border) -> bool {
        let limit = if border == Border::Reflect { self.size } else { [LONGEST_SIDE; 2] };
        top.max(bottom) < limit[0] && left.max(right) < limit[1]
    }
}

/// An operation is the transform that draws nothing.
impl Step for Op {
    fn apply(&self, image: &mut Image, _: &mut dyn Draws) -> Option<()> {
        image.add(self.clone())
    }
}
