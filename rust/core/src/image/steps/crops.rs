//! Steps that crop or resize an image.

use super::{Draws, Image, Step, checked, rounded};
use crate::image::{Border, Filter, Op, Padding, Rect, Size};

const TRIES_FOR_A_RESIZED_CROP: usize = 10;

pub struct Resize(pub Target, pub Filter);

impl Step for Resize {
    fn apply(&self, image: &mut Image, _: &mut dyn Draws) -> Option<()> {
        image.add(Op::Resize(self.0.for_size(image.size)?, self.1))
    }
}

/// The size that a resize aims for.
#[derive(Debug, Clone, Copy)]
pub enum Target {
    /// Just this.
    Exact(Size),
    /// This shorter side, unless the longer would then exceed the second number.
    Shorter(usize, Option<usize>),
}

impl Target {
    fn for_size(self, [height, width]: Size) -> Option<Size> {
        let (mut short, most) = match self {
            Self::Exact(size) => return Some(size),
            Self::Shorter(short, most) => (checked([short, 1])?[0], most),
        };
        let scaled = |a: usize, b: usize, by: usize| ((a * b) as f64 / by as f64) as usize;
        let mut long = scaled(short, height.max(width), height.min(width));
        if let Some(most) = most {
            (most > short).then_some(())?;
            if long > most {
                (short, long) = (scaled(most, short, long), most);
            }
        }
        Some(if width <= height { [long, short] } else { [short, long] })
    }
}

pub struct CenterCrop {
    pub size: Size,
    pub may_pad: bool,
}

impl Step for CenterCrop {
    fn apply(&self, image: &mut Image, _: &mut dyn Draws) -> Option<()> {
        let size = checked(self.size)?;
        let [rows, columns] = lacking(image, size);
        (self.may_pad || rows + columns == 0).then_some(())?;
        let padding = [columns / 2, rows / 2, columns.div_ceil(2), rows.div_ceil(2)];
        image.add(Op::Pad(padding, Border::Constant([0; 3])))?;
        let [top, left] = [0, 1].map(|axis| rounded((image.size[axis] - size[axis]) as f64 / 2.0));
        image.add(Op::Crop(Rect { top, left, size }))
    }
}

pub struct RandomCrop {
    pub size: Size,
    pub padding: Padding,
    pub pad_if_needed: bool,
    pub border: Border,
    pub is_v2: bool,
}

impl RandomCrop {
    /// v1 pads up to three times and v2 once, which matters for a reflection.
    fn pad(&self, image: &mut Image) -> Option<()> {
        let Self { padding, border, .. } = *self;
        let (before, first_op) = (image.size, image.ops.len());
        image.add(Op::Pad(padding, border))?;
        let [rows, columns] = if self.pad_if_needed { lacking(image, self.size) } else { [0, 0] };
        if !self.is_v2 {
            image.add(Op::Pad([columns, 0, columns, 0], border))?;
            return image.add(Op::Pad([0, rows, 0, rows], border));
        }
        image.size = before;
        image.ops.truncate(first_op);
        let more = [columns, rows, columns, rows];
        image.add(Op::Pad(
            std::array::from_fn(|side| padding[side].saturating_add(more[side])),
            border,
        ))
    }
}

impl Step for RandomCrop {
    fn apply(&self, image: &mut Image, draws: &mut dyn Draws) -> Option<()> {
        self.pad(image)?;
        let size = self.size;
        let slack = [image.size[0].checked_sub(size[0])?, image.size[1].checked_sub(size[1])?];
        // v1 draws for both axes if either has slack.
        let is_drawn = |most: usize| if self.is_v2 { most > 0 } else { slack != [0, 0] };
        let [top, left] = slack.map(|most| if is_drawn(most) { draws.below(most + 1) } else { 0 });
        image.add(Op::Crop(Rect { top, left, size }))
    }
}

pub struct RandomResizedCrop {
    pub size: Size,
    pub scale: [f32; 2],
    pub ratio: [f64; 2],
    pub log_ratio: [f32; 2],
    pub filter: Filter,
}

impl Step for RandomResizedCrop {
    fn apply(&self, image: &mut Image, draws: &mut dyn Draws) -> Option<()> {
        image.add(Op::Crop(random_rect(
            image.size,
            self.scale,
            self.ratio,
            self.log_ratio,
            draws,
        )?))?;
        image.add(Op::Resize(self.size, self.filter))
    }
}

fn random_rect(
    [height, width]: Size,
    scale: [f32; 2],
    ratio: [f64; 2],
    log_ratio: [f32; 2],
    draws: &mut dyn Draws,
) -> Option<Rect> {
    for _ in 0..TRIES_FOR_A_RESIZED_CROP {
        let size = draws.sides(height * width, scale, log_ratio)?;
        if (1..=height).contains(&size[0]) && (1..=width).contains(&size[1]) {
            return Some(draws.place(size, [height, width]));
        }
    }
    let (narrowest, widest) = (ratio[0].min(ratio[1]), ratio[0].max(ratio[1]));
    let size = match width as f64 / height as f64 {
        own if own < narrowest => [rounded(width as f64 / narrowest), width],
        own if own > widest => [height, rounded(height as f64 * widest)],
        _ => [height, width],
    };
    Some(Rect {
        top: height.checked_sub(size[0])? / 2,
        left: width.checked_sub(size[1])? / 2,
        size,
    })
}

fn lacking(image: &Image, size: Size) -> Size {
    [0, 1].map(|axis| size[axis].saturating_sub(image.size[axis]))
}
