use super::{BLOCK, IndexStream, PREFETCH_AHEAD};
use crate::cpu::{prefetch, vectorised};
use crate::random::{Mt19937, remainder};
use crate::{Interrupt, Result};

/// torch's Fisher-Yates shuffle, run only as far as it is read.
///
/// Step `i` swaps slot `i` with slot `i + word % (n - i)`, after which slot `i` is final. It costs
/// 4 bytes an item, and inherits the modulo's bias: a relative error below `n / (2^32 - n)` a step.
#[derive(Debug)]
pub struct ForwardShuffle {
    /// Each slot holds `value ^ position`, so zeroed pages are the identity and need no set-up.
    slots: Vec<u32>,
    n: u32,
    position: u32,
    /// The swap targets of the coming steps, known early so that they can be prefetched.
    targets: Vec<u32>,
    next_target: usize,
    words: Mt19937,
    remaining: usize,
}

impl ForwardShuffle {
    /// The first `count` indices of one permutation after another. `slots` are zeroed, not empty.
    pub fn new(slots: Vec<u32>, count: usize, words: Mt19937) -> Self {
        Self {
            n: u32::try_from(slots.len()).expect("larger shuffles use the inside-out algorithm"),
            position: 0,
            targets: Vec::with_capacity(slots.len().min(BLOCK)),
            next_target: 0,
            slots,
            words,
            remaining: count,
        }
    }

    fn draw_targets(&mut self) {
        if self.position == self.n {
            self.position = 0;
        }
        let (start, n) = (self.position, self.n);
        let steps_left = (n - start) as usize;
        self.targets.resize(steps_left.min(BLOCK), 0);
        // The last step has one choice, so torch draws no word for it.
        self.words.fill(&mut self.targets[..(steps_left - 1).min(BLOCK)]);
        let targets = &mut self.targets[..];
        vectorised(
            #[inline(always)]
            || {
                for (target, position) in targets.iter_mut().zip(start..n) {
                    *target = position + remainder(*target, n - position);
                }
            },
        );
        self.next_target = 0;
        for &target in self.targets.iter().take(PREFETCH_AHEAD) {
            prefetch(self.slots.as_ptr().wrapping_add(target as usize));
        }
    }

    fn swap_into(&mut self, out: &mut [usize]) {
        let (slots, targets) = (&mut self.slots[..], &self.targets[self.next_target..]);
        let mut position = self.position;
        for (step, (index, &target)) in out.iter_mut().zip(targets).enumerate() {
            if let Some(&coming) = targets.get(step + PREFETCH_AHEAD) {
                prefetch(slots.as_ptr().wrapping_add(coming as usize));
            }
            let displaced = slots[position as usize] ^ position;
            *index = (slots[target as usize] ^ target) as usize;
            slots[target as usize] = displaced ^ target;
            // Leaves the identity behind, ready for the next permutation.
            slots[position as usize] = 0;
            position += 1;
        }
        self.position = position;
        self.next_target += out.len();
        self.remaining -= out.len();
    }
}

impl IndexStream for ForwardShuffle {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn fill(&mut self, mut out: &mut [usize], interrupt: &mut Interrupt) -> Result<()> {
        while !out.is_empty() {
            if self.next_target == self.targets.len() {
                self.draw_targets();
            }
            let (head, tail) =
                out.split_at_mut(out.len().min(self.targets.len() - self.next_target));
            self.swap_into(head);
            interrupt.after(head.len())?;
            out = tail;
        }
        Ok(())
    }
}
