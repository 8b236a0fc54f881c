//! What is done to one image, once all its draws have been taken.

use std::sync::Arc;

use super::{Affine, Enhancement, Filter};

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

impl Rect {
    /// All of an image.
    pub fn whole(size: Size) -> Self {
        Self { top: 0, left: 0, size }
    }

    pub(super) fn of([rows, columns]: [std::ops::Range<usize>; 2]) -> Self {
        Self { top: rows.start, left: columns.start, size: [rows.len(), columns.len()] }
    }

    pub(super) fn ranges(self) -> [std::ops::Range<usize>; 2] {
        [self.top..self.top + self.size[0], self.left..self.left + self.size[1]]
    }

    pub(super) fn union(self, other: Self) -> Self {
        let (a, b) = (self.ranges(), other.ranges());
        Self::of([0, 1].map(|at| a[at].start.min(b[at].start)..a[at].end.max(b[at].end)))
    }
}

/// What padding holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Border {
    /// This colour. A grey image takes its first channel.
    Constant([u8; 3]),
    /// The nearest pixel of the image.
    Edge,
    /// The image, mirrored about its edge pixel.
    Reflect,
}

/// One operation, with Pillow's arithmetic unless it says otherwise.
#[derive(Debug, Clone)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Op {
    Pad(Padding, Border),
    Crop(Rect),
    Resize(Size, Filter),
    Flip {
        is_vertical: bool,
    },
    Affine(Box<Affine>),
    Grey {
        channels: usize,
    },
    Enhance(Enhancement, f32),
    ShiftHue(u8),
    /// Each byte becomes its entry.
    Map(Arc<[u8; 256]>),
    Autocontrast,
    Equalize,
    /// torch's convolution, by the weights down and across.
    Blur(Arc<[Vec<f32>; 2]>),
    /// It overwrites the output, with one item for each channel, or a plane of them.
    Erase(Rect, Arc<[u8]>),
}

impl Op {
    /// What torchvision calls it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Pad(..) => "pad",
            Self::Crop(_) => "crop",
            Self::Resize(..) => "resize",
            Self::Flip { .. } => "flip",
            Self::Affine(_) => "affine",
            Self::Grey { channels: 1 } => "grayscale",
            Self::Grey { .. } => "grayscale_as_rgb",
            Self::Enhance(Enhancement::Brightness, _) => "brightness",
            Self::Enhance(Enhancement::Contrast, _) => "contrast",
            Self::Enhance(Enhancement::Saturation, _) => "saturation",
            Self::Enhance(Enhancement::Sharpness, _) => "sharpness",
            Self::ShiftHue(_) => "hue",
            Self::Map(_) | Self::Autocontrast | Self::Equalize => "point",
            Self::Blur(_) => "blur",
            Self::Erase(..) => "erase",
        }
    }
}
