use std::num::NonZeroUsize;
use std::ops::Range;

use super::IndexStream;
use crate::class_pools::group_by;
use crate::cpu::prefetch;
use crate::random::KeyedWords;
use crate::{Error, Interrupt, Result, resize};

/// A bucket takes the items that are within 1/32 of its longest.
const NARROWNESS: usize = 32;

/// A bucket of only one batch would give that same batch in every epoch.
const FEWEST_BATCHES: usize = 2;

/// What one batch may hold.
#[derive(Debug, Clone, Copy)]
pub struct Budget {
    /// The limit on the batch's size times the length of its longest item or, if packed, on its sum.
    pub tokens: usize,
    /// The most items.
    pub items: NonZeroUsize,
    /// The longest item counts as the next multiple of this.
    pub multiple_of: NonZeroUsize,
}

/// Batches of items of similar length within a [`Budget`], laid end to end.
///
/// Items are sorted by length and cut into narrow buckets, each of whole batches of one size. What
/// a bucket has left over goes to the next, so only the last batch can be short. The buckets depend
/// on the lengths alone, so every pass has the same number of batches.
#[derive(Debug)]
pub struct TokenBatches {
    items: Vec<u32>,
    /// The batches that are still to come, the next one last.
    batches: Vec<Range<usize>>,
    remaining: usize,
}

impl TokenBatches {
    /// With a key, the members of each bucket and the order of the batches are shuffled. Without
    /// one, the longest items come first.
    pub fn new(
        lengths: &[u32],
        budget: Budget,
        key: Option<u64>,
        interrupt: &mut Interrupt,
    ) -> Result<Self> {
        let (words, mut items) = (key.map(KeyedWords::new), longest_first(lengths, interrupt)?);
        let padded = |item: &u32| {
            (lengths[*item as usize] as usize).next_multiple_of(budget.multiple_of.get())
        };
        let (mut batches, mut start) = (Vec::new(), 0);
        while let Some(longest) = items.get(start).map(padded) {
            let size = (budget.tokens / longest.max(1)).min(budget.items.get()).min(items.len());
            if size == 0 {
                return Err(Error::Malformed("an item is over the budget"));
            }
            let similar = items[start..]
                .partition_point(|item| padded(item) >= longest - longest / NARROWNESS);
            let count = (similar / size).max(FEWEST_BATCHES.min(size));
            let end = items.len().min(start + count * size);
            if let Some(words) = words {
                words.fork(0).fork(start).shuffle(&mut items[start..end], interrupt)?;
            }
            let before = batches.len();
            resize(&mut batches, before + (end - start).div_ceil(size))?;
            for (batch, first) in batches[before..].iter_mut().zip((start..).step_by(size)) {
                *batch = first..end.min(first + size);
            }
            start = end;
        }
        match words {
            Some(words) => words.fork(1).shuffle(&mut batches, interrupt)?,
            None => batches.reverse(),
        }
        Ok(Self::of(items, batches))
    }

    /// The last of `batches` comes first.
    pub(super) fn of(items: Vec<u32>, batches: Vec<Range<usize>>) -> Self {
        Self { remaining: items.len(), items, batches }
    }

    /// The size of each batch that is still to come.
    pub fn sizes(&self) -> impl ExactSizeIterator<Item = usize> {
        self.batches.iter().rev().map(Range::len)
    }
}

/// A radix sort, 16 bits at a time. Equal lengths keep their order.
pub(super) fn longest_first(lengths: &[u32], interrupt: &mut Interrupt) -> Result<Vec<u32>> {
    let longest = lengths.iter().copied().max().unwrap_or(0);
    let shortfall = |item: u32| (longest - lengths[item as usize]) as usize;
    let (low_digits, high_digits) =
        (longest.min(0xffff) as usize + 1, (longest >> 16) as usize + 1);
    let (items, _) =
        group_by(lengths.len(), low_digits, |at| at, |item| shortfall(item) & 0xffff, interrupt)?;
    if high_digits == 1 {
        return Ok(items);
    }
    Ok(group_by(
        lengths.len(),
        high_digits,
        |at| items[at as usize],
        |item| shortfall(item) >> 16,
        interrupt,
    )?
    .0)
}

impl IndexStream for TokenBatches {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn fill(&mut self, mut out: &mut [usize], interrupt: &mut Interrupt) -> Result<()> {
        self.remaining -= out.len();
        while !out.is_empty()
            && let Some(mut batch) = self.batches.pop()
        {
            if let Some(coming) = self.batches.iter().nth_back(3) {
                prefetch(&raw const self.items[coming.start]);
                prefetch(&raw const self.items[coming.end - 1]);
            }
            let (head, tail) = out.split_at_mut(out.len().min(batch.len()));
            for (index, &item) in head.iter_mut().zip(&self.items[batch.clone()]) {
                *index = item as usize;
            }
            batch.start += head.len();
            if !batch.is_empty() {
                self.batches.push(batch);
            }
            interrupt.after(head.len())?;
            out = tail;
        }
        Ok(())
    }
}
