use bytemuck::{Pod, Zeroable};

use crate::cpu::vectorised;
use crate::{Error, Interrupt, Result};

const WORDS: usize = 624;
const SHIFT: usize = 397;

/// The Mersenne Twister behind torch's CPU generators, computed a block at a time.
#[derive(Debug, Clone)]
pub struct Mt19937 {
    state: [u32; WORDS],
    /// Words of `state` already used. Like torch, we twist only when one more is needed.
    used: usize,
}

/// The bytes of `torch.Generator.get_state()`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct TorchState {
    seed: u64,
    left: u32,
    seeded: u32,
    next: u64,
    words: [u64; WORDS],
    cached_normals: [u64; 5],
}

impl TorchState {
    fn read(bytes: &[u8]) -> Result<Self> {
        let state: Self =
            bytemuck::try_pod_read_unaligned(bytes).map_err(|_| Error::UnknownGeneratorState)?;
        if (1..=WORDS).contains(&(state.left as usize)) {
            Ok(state)
        } else {
            Err(Error::UnknownGeneratorState)
        }
    }
}

impl Mt19937 {
    /// The state after `manual_seed` with a seed that has these low 32 bits.
    pub fn from_seed(seed: u32) -> Self {
        Self { state: super::seeding::from_word(seed), used: WORDS }
    }

    /// Reads the bytes of `torch.Generator.get_state()`.
    #[expect(clippy::cast_possible_truncation, reason = "torch widens each 32-bit word")]
    pub fn from_torch_state(bytes: &[u8]) -> Result<Self> {
        let saved = TorchState::read(bytes)?;
        Ok(Self {
            state: saved.words.map(|word| word as u32),
            used: WORDS + 1 - saved.left as usize,
        })
    }

    /// Writes this state over torch's `bytes`, keeping their seed and cached normal draws.
    #[expect(clippy::cast_possible_truncation, reason = "at most 624")]
    pub fn write_torch_state(&self, bytes: &mut [u8]) -> Result<()> {
        let mut saved = TorchState::read(bytes)?;
        for (wide, &word) in saved.words.iter_mut().zip(&self.state) {
            *wide = word.into();
        }
        saved.left = (WORDS + 1 - self.used) as u32;
        saved.next = self.used as u64;
        bytes.copy_from_slice(bytemuck::bytes_of(&saved));
        Ok(())
    }

    /// The next word.
    pub fn word(&mut self) -> u32 {
        temper(self.next_untempered(1)[0])
    }

    /// Fills `out` with the next words.
    pub fn fill(&mut self, mut out: &mut [u32]) {
        while !out.is_empty() {
            let words = self.next_untempered(out.len());
            let (head, tail) = out.split_at_mut(words.len());
            vectorised(
                #[inline(always)]
                || {
                    for (slot, &word) in head.iter_mut().zip(words) {
                        *slot = temper(word);
                    }
                },
            );
            out = tail;
        }
    }

    /// Fills `out` with torch's 64-bit draws: two words each, the high half first.
    pub fn fill_wide(&mut self, out: &mut [usize]) {
        self.fill(bytemuck::cast_slice_mut(out));
        if cfg!(target_endian = "little") {
            for draw in out {
                *draw = draw.rotate_left(32);
            }
        }
    }

    /// Moves past `words` words, several times faster than drawing them.
    pub fn skip(&mut self, mut words: usize, interrupt: &mut Interrupt) -> Result<()> {
        while words > 0 {
            words -= self.next_untempered(words).len();
            interrupt.after(WORDS / 16)?;
        }
        Ok(())
    }

    fn next_untempered(&mut self, at_most: usize) -> &[u32] {
        if self.used == WORDS {
            self.twist();
            self.used = 0;
        }
        let start = self.used;
        self.used += at_most.min(WORDS - start);
        &self.state[start..self.used]
    }

    fn twist(&mut self) {
        let state = &mut self.state;
        vectorised(
            #[inline(always)]
            || {
                for i in 0..WORDS - SHIFT {
                    state[i] = state[i + SHIFT] ^ mix(state[i], state[i + 1]);
                }
                for i in WORDS - SHIFT..WORDS - 1 {
                    state[i] = state[i + SHIFT - WORDS] ^ mix(state[i], state[i + 1]);
                }
                state[WORDS - 1] = state[SHIFT - 1] ^ mix(state[WORDS - 1], state[0]);
            },
        );
    }
}

#[inline]
fn mix(word: u32, next: u32) -> u32 {
    let joined = (word & 0x8000_0000) | (next & 0x7fff_ffff);
    (joined >> 1) ^ ((next & 1).wrapping_neg() & 0x9908_b0df)
}

#[inline]
fn temper(mut word: u32) -> u32 {
    word ^= word >> 11;
    word ^= (word << 7) & 0x9d2c_5680;
    word ^= (word << 15) & 0xefc6_0000;
    word ^ (word >> 18)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn word_10_000_is_the_one_that_the_cpp_standard_requires() {
        let mut words = vec![0; 10_000];
        Mt19937::from_seed(5489).fill(&mut words);
        assert_eq!((words[0], words[9_999]), (3_499_211_612, 4_123_659_995));
    }

    #[test]
    fn skipping_ends_where_drawing_does() {
        for count in [0, 1, 623, 624, 625, 1248, 5000] {
            let (mut drawn, mut skipped) = (Mt19937::from_seed(1), Mt19937::from_seed(1));
            drawn.fill(&mut vec![0; count]);
            skipped.skip(count, &mut Interrupt::never()).unwrap();
            assert_eq!((drawn.state, drawn.used), (skipped.state, skipped.used));
        }
    }

    #[test]
    fn foreign_states_are_refused() {
        for bytes in [vec![1; 16], vec![0; 5056], vec![0xff; 5056]] {
            assert!(matches!(Mt19937::from_torch_state(&bytes), Err(Error::UnknownGeneratorState)));
        }
    }
}
