use super::{BLOCK, IndexStream, PREFETCH_AHEAD};
use crate::cpu::prefetch;
use crate::random::Mt19937;
use crate::{Interrupt, Result};

/// An integer type that can hold every index of a shuffle.
pub trait Slot: Copy + Send + Sync {
    /// `index`, which fits.
    fn narrow(index: usize) -> Self;
    /// The index held.
    fn widen(self) -> usize;
}

impl Slot for u32 {
    #[expect(clippy::cast_possible_truncation, reason = "the slot type is chosen to fit")]
    fn narrow(index: usize) -> Self {
        index as Self
    }

    fn widen(self) -> usize {
        self as usize
    }
}

impl Slot for usize {
    fn narrow(index: usize) -> Self {
        index
    }

    fn widen(self) -> usize {
        self
    }
}

/// torch's shuffle for very large `n`, with 64-bit draws.
///
/// Its last step can still change the first slot, so the first index costs the whole permutation.
#[derive(Debug)]
pub struct InsideOutShuffle<S> {
    slots: Vec<S>,
    position: usize,
    words: Mt19937,
    remaining: usize,
}

impl<S: Slot> InsideOutShuffle<S> {
    /// The first `count` indices of one permutation after another. `slots` are not empty.
    pub fn new(
        slots: Vec<S>,
        count: usize,
        words: Mt19937,
        interrupt: &mut Interrupt,
    ) -> Result<Self> {
        let mut shuffle = Self { slots, position: 0, words, remaining: count };
        shuffle.permute(interrupt)?;
        Ok(shuffle)
    }

    fn permute(&mut self, interrupt: &mut Interrupt) -> Result<()> {
        let slots = &mut self.slots[..];
        let mut targets = [0; BLOCK];
        for start in (0..slots.len()).step_by(BLOCK) {
            let targets = &mut targets[..BLOCK.min(slots.len() - start)];
            self.words.fill_wide(targets);
            for (target, position) in targets.iter_mut().zip(start..) {
                *target %= position + 1;
            }
            for (step, &target) in targets.iter().enumerate() {
                if let Some(&coming) = targets.get(step + PREFETCH_AHEAD) {
                    prefetch(slots.as_ptr().wrapping_add(coming));
                }
                slots[start + step] = slots[target];
                slots[target] = S::narrow(start + step);
            }
            interrupt.after(BLOCK)?;
        }
        self.position = 0;
        Ok(())
    }
}

impl<S: Slot> IndexStream for InsideOutShuffle<S> {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn fill(&mut self, mut out: &mut [usize], interrupt: &mut Interrupt) -> Result<()> {
        while !out.is_empty() {
            if self.position == self.slots.len() {
                self.permute(interrupt)?;
            }
            let ready = &self.slots[self.position..];
            let (head, tail) = out.split_at_mut(out.len().min(ready.len()).min(BLOCK));
            for (index, slot) in head.iter_mut().zip(ready) {
                *index = slot.widen();
            }
            self.position += head.len();
            self.remaining -= head.len();
            interrupt.after(head.len())?;
            out = tail;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_rounds<S: Slot>(n: usize) -> Vec<usize> {
        let (never, mut indices) = (&mut Interrupt::never(), vec![0; 2 * n]);
        let shuffle =
            InsideOutShuffle::new(vec![S::narrow(0); n], 2 * n, Mt19937::from_seed(9), never);
        shuffle.unwrap().fill(&mut indices, never).unwrap();
        indices
    }

    #[test]
    fn both_widths_give_the_textbook_order() {
        let (n, mut words, mut expected) = (2500, Mt19937::from_seed(9), Vec::new());
        for _ in 0..2 {
            let mut order = Vec::new();
            for i in 0..n {
                let mut halves = [0; 2];
                words.fill(&mut halves);
                order.push(i);
                order.swap(i, ((halves[0] as usize) << 32 | halves[1] as usize) % (i + 1));
            }
            expected.extend(order);
        }
        assert_eq!(two_rounds::<u32>(n), expected);
        assert_eq!(two_rounds::<usize>(n), expected);
    }
}
