//! Steps that rotate, shear or shift an image. Each matrix is rounded just as the libraries' is.

#![expect(clippy::many_single_char_names, reason = "they are the entries of a matrix")]

use super::{Draws, Image, Step};
use crate::image::{Affine, Filter, Op, Size};

/// How a map reads its source.
#[derive(Debug, Clone, Copy)]
pub struct Sampling {
    pub filter: Filter,
    pub fill: [u8; 3],
}

impl Sampling {
    fn map(self, matrix: [f64; 6], size: Size) -> Affine {
        Affine { matrix, size, filter: self.filter, fill: self.fill }
    }
}

/// A map that keeps the size.
pub struct Warp(pub [f64; 6], pub Sampling);

impl Step for Warp {
    fn apply(&self, image: &mut Image, _: &mut dyn Draws) -> Option<()> {
        image.warp(self.1.map(self.0, image.size))
    }
}

/// In degrees, counterclockwise.
#[derive(Debug, Clone, Copy)]
pub enum Angle {
    Fixed(f64),
    Uniform([f32; 2]),
}

pub struct Rotation {
    pub angle: Angle,
    pub expand: bool,
    /// x and y.
    pub center: Option<[f64; 2]>,
    pub sampling: Sampling,
}

impl Step for Rotation {
    fn apply(&self, image: &mut Image, draws: &mut dyn Draws) -> Option<()> {
        let angle = match self.angle {
            Angle::Fixed(angle) => angle,
            Angle::Uniform(range) => draws.uniform(range).into(),
        };
        let (angle, [height, width]) = (angle.rem_euclid(360.0), image.size);
        let keeps_all_pixels = angle % 180.0 == 0.0 || self.expand || height == width;
        if self.center.is_none() && angle % 90.0 == 0.0 && angle < 360.0 && keeps_all_pixels {
            return turn(image, angle as u32 / 90);
        }
        let [height, width] = image.size.map(|side| side as f64);
        let [x, y] = self.center.unwrap_or([width / 2.0, height / 2.0]);
        let radians = -angle.to_radians();
        let (cos, sin) = (to_15_decimals(radians.cos())?, to_15_decimals(radians.sin())?);
        let turned = |[x, y]: [f64; 2], by: [f64; 2]| {
            [cos * x + sin * y + by[0], -sin * x + cos * y + by[1]]
        };
        let (mut shift, mut size) = (turned([-x, -y], [x, y]), image.size);
        if self.expand {
            let corners = [[0.0, 0.0], [width, 0.0], [0.0, height], [width, height]];
            let [new_width, new_height] = [0, 1].map(|axis| {
                let places = corners.map(|corner| turned(corner, shift)[axis]).into_iter();
                places.clone().fold(f64::MIN, f64::max).ceil()
                    - places.fold(f64::MAX, f64::min).floor()
            });
            shift = turned([(width - new_width) / 2.0, (height - new_height) / 2.0], shift);
            size = [new_height as usize, new_width as usize];
        }
        image.warp(self.sampling.map([cos, sin, shift[0], -sin, cos, shift[1]], size))
    }
}

/// As Python's `round`.
fn to_15_decimals(number: f64) -> Option<f64> {
    format!("{number:.15}").parse().ok()
}

fn turn(image: &mut Image, quarters: u32) -> Option<()> {
    let [height, width] = image.size;
    if quarters % 2 == 1 {
        let copying = Sampling { filter: Filter::Nearest, fill: [0; 3] };
        image.warp(copying.map([0.0, -1.0, width as f64, 1.0, 0.0, 0.0], [width, height]))?;
    }
    if quarters >= 2 {
        image.add(Op::Flip { is_vertical: true })?;
        image.add(Op::Flip { is_vertical: false })?;
    }
    Some(())
}

pub struct RandomAffine {
    pub degrees: [f32; 2],
    pub translate: Option<[f64; 2]>,
    pub scale: Option<[f32; 2]>,
    /// Along x, and along y.
    pub shear: [Option<[f32; 2]>; 2],
    pub center: Option<[f64; 2]>,
    pub sampling: Sampling,
    pub is_v2: bool,
}

impl Step for RandomAffine {
    fn apply(&self, image: &mut Image, draws: &mut dyn Draws) -> Option<()> {
        let sides = [image.size[1] as f64, image.size[0] as f64];
        let mut uniform = |range| f64::from(draws.uniform(range));
        let angle = uniform(self.degrees).to_radians();
        let shift = self.translate.map_or([0.0; 2], |shares| {
            let most = [0, 1].map(|axis| (shares[axis] * sides[axis]) as f32);
            most.map(|most| uniform([-most, most]).round_ties_even())
        });
        let scale = self.scale.map_or(1.0, &mut uniform);
        let [along_x, along_y] =
            self.shear.map(|range| range.map_or(0.0, &mut uniform).to_radians());
        let (slant, tilt, stretch) = (along_x.tan(), angle - along_y, along_y.cos());
        let sheared =
            |part: f64| if self.is_v2 { part / stretch * slant } else { part * slant / stretch };
        let [a, b, d, e] = [
            angle.cos() - sheared(tilt.sin()),
            angle.sin() + sheared(tilt.cos()),
            -tilt.sin() / stretch,
            tilt.cos() / stretch,
        ]
        .map(|slope| slope / scale);
        let center = self.center.unwrap_or(sides.map(|side| side * 0.5));
        let [x, y] = [center[0] + shift[0], center[1] + shift[1]];
        let offset = |own: f64, a: f64, b: f64| {
            if self.is_v2 { own - a * x - b * y } else { own - (a * x + b * y) }
        };
        let matrix = [a, b, offset(center[0], a, b), d, e, offset(center[1], d, e)];
        image.warp(self.sampling.map(matrix, image.size))
    }
}
