//! Steps that change pixels where they are.

use std::sync::Arc;

use super::{Callback, Draws, Image, Step};
use crate::image::{Enhancement, Op};

const TRIES_FOR_AN_ERASURE: usize = 10;

/// The ranges of brightness, contrast, saturation and hue.
pub struct ColorJitter(pub [Option<[f32; 2]>; 4]);

impl Step for ColorJitter {
    fn apply(&self, image: &mut Image, draws: &mut dyn Draws) -> Option<()> {
        use Enhancement::{Brightness, Contrast, Saturation};
        let mut order = [0, 1, 2, 3];
        (0..3).for_each(|at| order.swap(at, at + draws.below(4 - at)));
        let factors = self.0.map(|range| range.map(|range| draws.uniform(range)));
        for (which, factor) in order.into_iter().filter_map(|at| Some((at, factors[at]?))) {
            image.add(match [Brightness, Contrast, Saturation].get(which) {
                Some(&enhancement) => Op::Enhance(enhancement, factor),
                None => Op::ShiftHue((f64::from(factor) * 255.0) as i32 as u8),
            })?;
        }
        Some(())
    }
}

/// What `RandomErasing` does once it has decided to erase.
pub struct RandomErasing {
    pub scale: [f32; 2],
    pub log_ratio: [f32; 2],
    pub erasure: Erasure,
}

/// What an erased part holds.
pub enum Erasure {
    /// An item of the output for each channel.
    Constant(Arc<[u8]>),
    /// The callback is given the image's size and the part's, and draws the values and the place.
    Called(Callback),
}

impl Step for RandomErasing {
    fn apply(&self, image: &mut Image, draws: &mut dyn Draws) -> Option<()> {
        let within = image.size;
        for _ in 0..TRIES_FOR_AN_ERASURE {
            let [width, height] = draws.sides(within[0] * within[1], self.scale, self.log_ratio)?;
            if height < within[0] && width < within[1] {
                return match &self.erasure {
                    Erasure::Constant(values) => {
                        image.add(Op::Erase(draws.place([height, width], within), values.clone()))
                    }
                    Erasure::Called(callback) => {
                        draws.call(callback, &[within, [height, width]])?.apply(image, draws)
                    }
                };
            }
        }
        Some(())
    }
}
