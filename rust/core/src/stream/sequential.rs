use std::ops::Range;

use super::{BLOCK, IndexStream};
use crate::{Interrupt, Result};

/// The indices from 0 up to a length.
#[derive(Debug)]
pub struct Sequential(Range<usize>);

impl Sequential {
    /// The indices below `n`.
    pub fn new(n: usize) -> Self {
        Self(0..n)
    }
}

impl IndexStream for Sequential {
    fn remaining(&self) -> usize {
        self.0.len()
    }

    fn fill(&mut self, out: &mut [usize], interrupt: &mut Interrupt) -> Result<()> {
        for block in out.chunks_mut(BLOCK) {
            for (slot, index) in block.iter_mut().zip(self.0.clone()) {
                *slot = index;
            }
            self.0.start += block.len();
            interrupt.after(block.len())?;
        }
        Ok(())
    }

    fn peek_every(&self, step: usize, out: &mut [usize]) -> usize {
        let indices = out.iter_mut().zip(self.0.clone().step_by(step)).take(BLOCK);
        indices.map(|(slot, index)| *slot = index).count()
    }

    fn skip(&mut self, count: usize, _: &mut Interrupt) -> Result<()> {
        self.0.start += count;
        Ok(())
    }
}
