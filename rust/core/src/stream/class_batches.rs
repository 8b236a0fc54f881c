use std::num::NonZeroUsize;

use super::IndexStream;
use crate::random::KeyedWords;
use crate::{Decks, Error, Interrupt, Result};

/// Batches of a few distinct classes, with a few items of each, laid end to end.
///
/// Classes are dealt from a deck too, so all come about equally often. A batch repeats an item only
/// if its class is too small.
#[derive(Debug)]
pub struct ClassBatches {
    items: Decks,
    classes: Decks,
    classes_per_batch: usize,
    items_per_class: usize,
    words: KeyedWords,
    class: usize,
    classes_left: usize,
    items_left: usize,
    position: usize,
    total: usize,
}

impl ClassBatches {
    /// The first `total` indices of `key`.
    pub fn new(
        items: Decks,
        classes_per_batch: NonZeroUsize,
        items_per_class: NonZeroUsize,
        total: usize,
        key: u64,
        interrupt: &mut Interrupt,
    ) -> Result<Self> {
        if classes_per_batch.get() > items.count() {
            return Err(Error::Malformed("a batch needs more classes than there are"));
        }
        Ok(Self {
            classes: Decks::single(items.count(), interrupt)?,
            items,
            classes_per_batch: classes_per_batch.get(),
            items_per_class: items_per_class.get(),
            words: KeyedWords::new(key),
            class: 0,
            classes_left: 0,
            items_left: 0,
            position: 0,
            total,
        })
    }

    fn next_class(&mut self) {
        if self.classes_left == 0 {
            self.classes_left = self.classes_per_batch;
            self.classes.make_room(0, self.classes_per_batch);
        }
        self.class = self.classes.deal(0, self.words.fork(0), self.position);
        self.classes_left -= 1;
        self.items_left = self.items_per_class;
        self.items.make_room(self.class, self.items_per_class);
    }
}

impl IndexStream for ClassBatches {
    fn remaining(&self) -> usize {
        self.total - self.position
    }

    fn fill(&mut self, out: &mut [usize], interrupt: &mut Interrupt) -> Result<()> {
        let words = self.words.fork(1);
        for index in out {
            if self.items_left == 0 {
                self.next_class();
            }
            *index = self.items.deal(self.class, words, self.position);
            self.items_left -= 1;
            self.position += 1;
            interrupt.after(1)?;
        }
        Ok(())
    }
}
