use super::{BLOCK, IndexStream};
use crate::cpu::vectorised;
use crate::random::KeyedWords;
use crate::{Interrupt, Result};

/// A Feistel network over a few bits is far from uniform, so a shorter shuffle is a plain one.
const FEISTEL_FROM: usize = 1 << 12;
const ROUND_PAIRS: usize = 4;

/// A pseudorandom permutation in constant memory, which starts and seeks in constant time.
///
/// A keyed Feistel network permutes the numbers below the next power of two. One that lands out of
/// range goes through again (cycle-walking), which takes fewer than two passes on average.
#[derive(Debug)]
pub struct LazyShuffle {
    order: Order,
    position: usize,
    n: usize,
}

#[derive(Debug)]
enum Order {
    Listed(Vec<u16>),
    Computed(Feistel),
}

impl LazyShuffle {
    /// The permutation of `key`, of fewer than 2^63 items.
    pub fn new(n: usize, key: u64, interrupt: &mut Interrupt) -> Result<Self> {
        let words = KeyedWords::new(key);
        let order = if n < FEISTEL_FROM {
            let mut listed: Vec<_> = (0..).take(n).collect();
            words.shuffle(&mut listed, interrupt)?;
            Order::Listed(listed)
        } else {
            Order::Computed(Feistel::new((n - 1).ilog2() + 1, words))
        };
        Ok(Self { order, position: 0, n })
    }
}

impl IndexStream for LazyShuffle {
    fn remaining(&self) -> usize {
        self.n - self.position
    }

    fn fill(&mut self, out: &mut [usize], interrupt: &mut Interrupt) -> Result<()> {
        for block in out.chunks_mut(LANES) {
            self.peek_every(1, block);
            self.position += block.len();
            interrupt.after(block.len())?;
        }
        Ok(())
    }

    fn peek_every(&self, step: usize, out: &mut [usize]) -> usize {
        let count = out.len().min(LANES).min(self.remaining().div_ceil(step));
        for (index, taken) in out[..count].iter_mut().zip(0..) {
            *index = self.position + taken * step;
        }
        match &self.order {
            Order::Listed(listed) => {
                out[..count].iter_mut().for_each(|index| *index = listed[*index].into());
            }
            Order::Computed(feistel) => feistel.permute_below(self.n, &mut out[..count]),
        }
        count
    }

    fn skip(&mut self, count: usize, _: &mut Interrupt) -> Result<()> {
        self.position += count;
        Ok(())
    }
}

/// Numbers that go through the network together.
const LANES: usize = BLOCK / 4;

#[derive(Debug)]
struct Feistel {
    low_bits: u32,
    high_bits: u32,
    keys: [[u32; 2]; ROUND_PAIRS],
}

#[expect(clippy::cast_possible_truncation, reason = "numbers are cut into their halves")]
impl Feistel {
    fn new(bits: u32, words: KeyedWords) -> Self {
        let keys =
            std::array::from_fn(|pair| [words.at(pair) as u32, (words.at(pair) >> 32) as u32]);
        Self { low_bits: bits / 2, high_bits: bits - bits / 2, keys }
    }

    fn permute_below(&self, n: usize, values: &mut [usize]) {
        let (mut low, mut high, mut slots) = ([0; LANES], [0; LANES], [0u16; LANES]);
        for (slot, &value) in values.iter().enumerate() {
            (low[slot], high[slot]) =
                ((value % (1 << self.low_bits)) as u32, (value >> self.low_bits) as u32);
            slots[slot] = slot as u16;
        }
        let mut walking = values.len();
        while walking > 0 {
            let lanes = walking.next_multiple_of(8);
            self.encipher(&mut low[..lanes], &mut high[..lanes]);
            for lane in 0..std::mem::take(&mut walking) {
                let value = (high[lane] as usize) << self.low_bits | low[lane] as usize;
                values[usize::from(slots[lane])] = value;
                (low[walking], high[walking], slots[walking]) =
                    (low[lane], high[lane], slots[lane]);
                walking += usize::from(value >= n);
            }
        }
    }

    fn encipher(&self, low: &mut [u32], high: &mut [u32]) {
        vectorised(
            #[inline(always)]
            || {
                for [first, second] in self.keys {
                    for (low, high) in low.iter_mut().zip(&mut *high) {
                        *low ^= scramble(*high, first) >> (32 - self.low_bits);
                        *high ^= scramble(*low, second) >> (32 - self.high_bits);
                    }
                }
            },
        );
    }
}

/// A hash whose high bits depend on every bit of `half` and `key`.
#[inline]
fn scramble(half: u32, key: u32) -> u32 {
    let mut hash = half ^ key;
    hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
    (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35)
}
