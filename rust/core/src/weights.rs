use crate::cpu::vectorised;
use crate::stream::BLOCK;
use crate::{Error, Interrupt, Result};

/// Sampling weights that were found to be finite and non-negative, and to number below 2^32.
#[derive(Debug, Clone, Copy)]
pub struct Weights<'a> {
    values: &'a [f64],
    largest: f64,
    positive: usize,
}

impl<'a> Weights<'a> {
    /// Checks `values`. They may all be zero, which only drawing from them refuses.
    pub fn new(values: &'a [f64], interrupt: &mut Interrupt) -> Result<Self> {
        if values.is_empty() {
            return Err(Error::NoWeights);
        }
        if u32::try_from(values.len()).is_err() {
            return Err(Error::TooManyWeights { len: values.len() });
        }
        let (mut largest, mut positive) = (0.0f64, 0);
        for (start, block) in (0..).step_by(BLOCK).zip(values.chunks(BLOCK)) {
            let (block_largest, block_positive) = survey(block);
            if !is_valid(block_largest)
                && let Some((position, &value)) =
                    (start..).zip(block).find(|(_, value)| !is_valid(**value))
            {
                return Err(Error::BadWeight { position, value });
            }
            largest = largest.max(block_largest);
            positive += block_positive;
            interrupt.after(block.len())?;
        }
        Ok(Self { values, largest, positive })
    }

    pub(crate) fn values(&self) -> &'a [f64] {
        self.values
    }

    pub(crate) fn largest(&self) -> f64 {
        self.largest
    }

    /// How many items can be drawn, if any can.
    pub(crate) fn drawable(&self) -> Result<usize> {
        if self.positive == 0 {
            Err(Error::AllWeightsZero { len: self.values.len() })
        } else {
            Ok(self.positive)
        }
    }
}

fn is_valid(weight: f64) -> bool {
    (0.0..f64::INFINITY).contains(&weight)
}

/// The largest weight, or else an invalid one, and the number that are not zero.
fn survey(block: &[f64]) -> (f64, usize) {
    vectorised(
        #[inline(always)]
        || {
            // As integers, valid weights keep their order and invalid ones come above them all.
            // Adding zero turns -0.0 into 0.0.
            let bits = block.iter().map(|weight| (weight + 0.0).to_bits());
            let (highest, nonzero) = bits.fold((0, 0), |(highest, nonzero), bits| {
                (bits.max(highest), nonzero + usize::from(bits != 0))
            });
            (f64::from_bits(highest), nonzero)
        },
    )
}
