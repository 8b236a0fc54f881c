//! Index streams, one algorithm a file.
//!
//! A constructor validates and allocates, so that a stream fails only when it is interrupted.

mod alias;
mod arrivals;
mod chain;
mod class_batches;
mod few_draws;
mod forward_shuffle;
mod inside_out_shuffle;
mod interleave;
mod lazy_shuffle;
mod packing;
mod rotate_rounds;
mod sequential;
mod shard;
mod shuffle_slots;
mod token_budget;
mod uniform;
mod weighted_order;

pub use alias::{AliasDraws, AliasTable};
pub use chain::Chain;
pub use class_batches::ClassBatches;
pub use few_draws::FewDraws;
pub use forward_shuffle::{SHORT_SHUFFLE, short_shuffle};
pub use interleave::{Groups, Interleave, Ranges, powers_of};
pub use lazy_shuffle::LazyShuffle;
pub use packing::Packer;
pub use rotate_rounds::RotateRounds;
pub use sequential::Sequential;
pub use shard::Shard;
pub use token_budget::{Budget, TokenBatches};
pub use uniform::UniformDraws;
pub use weighted_order::WeightedOrder;

use bytemuck::Pod;

use self::forward_shuffle::ForwardShuffle;
use self::inside_out_shuffle::{InsideOutShuffle, Slot};
use self::shuffle_slots::ShuffleSlots;
use crate::memory::zeroed_dense;
use crate::random::WordSource;
use crate::{Error, Interrupt, Result};

/// Items that a kernel handles at a time: few enough to stay in the first-level cache.
pub(crate) const BLOCK: usize = 1024;

/// Items that a thread takes at a time: at 8 bytes each, two huge pages.
const PART: usize = 1 << 19;

/// How many items ahead a kernel prefetches its random accesses.
pub(crate) const PREFETCH_AHEAD: usize = 128;

/// From this length up, torch shuffles with another algorithm.
const INSIDE_OUT_FROM: usize = u32::MAX as usize / 20;

/// A sequence of indices of known length. How it is cut into calls never changes it.
pub trait IndexStream: Send + Sync {
    /// How many indices are left.
    fn remaining(&self) -> usize;

    /// Writes the next `out.len()` indices, which must not be more than remain.
    fn fill(&mut self, out: &mut [usize], interrupt: &mut Interrupt) -> Result<()>;

    /// Writes every `step`-th index from here on without moving, if that needs none of the others.
    /// Returns how many it wrote.
    fn peek_every(&self, _step: usize, _out: &mut [usize]) -> usize {
        0
    }

    /// Moves past `count` indices, which must not be more than remain.
    fn skip(&mut self, mut count: usize, interrupt: &mut Interrupt) -> Result<()> {
        let mut discarded = [0; BLOCK];
        while count > 0 {
            let step = count.min(BLOCK);
            self.fill(&mut discarded[..step], interrupt)?;
            count -= step;
        }
        Ok(())
    }
}

/// The first `count` indices of one `torch.randperm(n)` after another.
///
/// Like torch, it takes the words of whole permutations, and of one even if `count` is 0.
pub fn shuffle(
    n: usize,
    count: usize,
    source: &mut dyn WordSource,
    interrupt: &mut Interrupt,
) -> Result<Box<dyn IndexStream>> {
    let words_each = if n < INSIDE_OUT_FROM { n.saturating_sub(1) } else { n.saturating_mul(2) };
    let words = words_each.saturating_mul(count.div_ceil(n.max(1)).max(1));
    // The words are taken last: a shuffle that is refused must leave the generator alone.
    if count == 0 {
        source.reserve_words(words, interrupt)?;
        Ok(Box::new(Sequential::new(0)))
    } else if n == 0 {
        Err(Error::NothingToDraw { count })
    } else if n < INSIDE_OUT_FROM {
        let slots = ShuffleSlots::new(n, count)?;
        Ok(Box::new(ForwardShuffle::new(slots, n, count, source.reserve_words(words, interrupt)?)))
    } else if u32::try_from(n).is_ok() {
        inside_out::<u32>(n, count, words, source, interrupt)
    } else {
        inside_out::<usize>(n, count, words, source, interrupt)
    }
}

fn inside_out<S: Slot + Pod>(
    n: usize,
    count: usize,
    words: usize,
    source: &mut dyn WordSource,
    interrupt: &mut Interrupt,
) -> Result<Box<dyn IndexStream>> {
    let slots = zeroed_dense::<S>(n, "a shuffle", interrupt)?;
    Ok(Box::new(InsideOutShuffle::new(
        slots,
        count,
        source.reserve_words(words, interrupt)?,
        interrupt,
    )?))
}
