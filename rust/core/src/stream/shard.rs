use std::num::NonZeroUsize;

use super::{BLOCK, IndexStream};
use crate::memory::zeroed_dense;
use crate::{Error, Interrupt, Result};

/// One rank's share of a stream that is dealt round-robin, and starts over if it runs out.
///
/// Item `i` is the stream's item `(rank + i * ranks) % len`.
pub struct Shard {
    whole: Box<dyn IndexStream>,
    len: usize,
    /// The stream's first items, as many as starting over can reach.
    head: Vec<usize>,
    position: usize,
    ranks: usize,
    remaining: usize,
    block: Vec<usize>,
}

impl Shard {
    /// The share of `rank` when `total` items are dealt.
    pub fn new(
        mut whole: Box<dyn IndexStream>,
        rank: usize,
        ranks: NonZeroUsize,
        total: usize,
        interrupt: &mut Interrupt,
    ) -> Result<Self> {
        let len = whole.remaining();
        if len == 0 && total > 0 {
            return Err(Error::NothingToDraw { count: total });
        }
        let mut head = zeroed_dense(total.saturating_sub(len).min(len), "padding", interrupt)?;
        whole.fill(&mut head, interrupt)?;
        let remaining = total.saturating_sub(rank).div_ceil(ranks.get());
        Ok(Self {
            whole,
            len,
            head,
            position: rank,
            ranks: ranks.get(),
            remaining,
            block: vec![0; BLOCK.min(len)],
        })
    }

    /// Writes as many items as one read of the stream gives, and returns how many.
    fn deal(&mut self, out: &mut [usize], interrupt: &mut Interrupt) -> Result<usize> {
        if let Some(&repeated) = self.head.get(self.position % self.len) {
            out[0] = repeated;
            return Ok(1);
        }
        let read_so_far = self.len - self.whole.remaining();
        if self.position > read_so_far {
            self.whole.skip(self.position - read_so_far, interrupt)?;
        }
        if let peeked @ 1.. = self.whole.peek_every(self.ranks, out) {
            return Ok(peeked);
        }
        let span =
            if self.ranks > BLOCK { 1 } else { out.len().min(BLOCK / self.ranks) * self.ranks };
        let span = span.min(self.whole.remaining());
        self.whole.fill(&mut self.block[..span], interrupt)?;
        for (index, &ours) in out.iter_mut().zip(self.block[..span].iter().step_by(self.ranks)) {
            *index = ours;
        }
        Ok(span.div_ceil(self.ranks))
    }
}

impl IndexStream for Shard {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn fill(&mut self, mut out: &mut [usize], interrupt: &mut Interrupt) -> Result<()> {
        while !out.is_empty() {
            let dealt = self.deal(out, interrupt)?;
            self.skip(dealt, interrupt)?;
            interrupt.after(dealt)?;
            out = &mut out[dealt..];
        }
        Ok(())
    }

    fn skip(&mut self, count: usize, _: &mut Interrupt) -> Result<()> {
        self.position = self.position.saturating_add(count.saturating_mul(self.ranks));
        self.remaining -= count;
        Ok(())
    }
}
