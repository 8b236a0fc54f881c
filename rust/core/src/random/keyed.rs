use crate::{Interrupt, Result};

/// Counter-based random words: word `i` of a key is the `i`-th output of SplitMix64 seeded with it.
///
/// No word depends on the one before, so a stream can seek, and buffer sizes cannot matter.
#[derive(Debug, Clone, Copy)]
pub struct KeyedWords(u64);

impl KeyedWords {
    /// The words of `key`.
    pub fn new(key: u64) -> Self {
        Self(key)
    }

    /// The word at `position`.
    #[inline]
    pub fn at(self, position: usize) -> u64 {
        let counter = (position as u64).wrapping_add(1);
        let mut word = self.0.wrapping_add(counter.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        word ^ (word >> 31)
    }

    /// Words that are independent of those of any other `branch`.
    #[inline]
    #[must_use]
    pub fn fork(self, branch: usize) -> Self {
        Self(self.at(branch))
    }

    /// The word at `position` as a number below `bound`, with a bias of at most `bound / 2^64`.
    #[inline]
    #[expect(clippy::cast_possible_truncation, reason = "the result is below `bound`")]
    pub fn below(self, position: usize, bound: usize) -> usize {
        ((u128::from(self.at(position)) * bound as u128) >> 64) as usize
    }

    /// A Fisher-Yates shuffle, with the first `items.len()` words.
    pub fn shuffle<T>(self, items: &mut [T], interrupt: &mut Interrupt) -> Result<()> {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last, last + 1));
            interrupt.after(1)?;
        }
        Ok(())
    }

    /// The word at `position` as a uniform number strictly between 0 and 1.
    #[inline]
    pub fn open_unit_at(self, position: usize) -> f64 {
        let one_to_two = f64::from_bits(1f64.to_bits() | self.at(position) >> 12);
        one_to_two - (1.0 - f64::EPSILON / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_the_splitmix64_reference_vector() {
        let words = KeyedWords::new(1_234_567);
        let expected =
            [6_457_827_717_110_365_317, 3_203_168_211_198_807_973, 9_817_491_932_198_370_423];
        assert_eq!([0, 1, 2].map(|position| words.at(position)), expected);
    }
}
