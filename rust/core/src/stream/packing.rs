//! Batches whose lengths sum to at most a budget, for training without padding.

use std::ops::Range;

use super::token_budget::{Budget, TokenBatches, longest_first};
use crate::random::KeyedWords;
use crate::{Error, Interrupt, Result};

/// For more varied batches, a pass may have one more in so many than the tightest packing.
const SLACK: usize = 500;
/// Of random packings, for a small dataset. A large one varies little, and gets one.
const MOST_TRIES: usize = 32;
const ITEMS_FOR_ALL_TRIES: usize = 1 << 16;

/// Items by their lengths.
///
/// A batch starts with the longest item that is left. It takes random ones until one does not fit,
/// and then the longest that do. Without the random ones, that is first-fit decreasing.
#[derive(Debug)]
pub struct Packer {
    /// The longest first.
    items: Vec<u32>,
    /// Each distinct length, and where its items lie.
    lengths: Vec<usize>,
    groups: Vec<Range<usize>>,
    budget: Budget,
}

/// The items in their new order, and each batch's part of them.
type Packing = (Vec<u32>, Vec<Range<usize>>);

impl Packer {
    /// Each length counts as the next multiple that the budget names.
    pub fn new(lengths: &[u32], budget: Budget, interrupt: &mut Interrupt) -> Result<Self> {
        let (items, mut counts) =
            (longest_first(lengths, interrupt)?, Vec::<(usize, usize)>::new());
        for &item in &items {
            let length =
                (lengths[item as usize] as usize).next_multiple_of(budget.multiple_of.get());
            match counts.last_mut() {
                Some((last, count)) if *last == length => *count += 1,
                _ => counts.push((length, 1)),
            }
        }
        if counts.first().is_some_and(|&(longest, _)| longest > budget.tokens) {
            return Err(Error::Malformed("an item is over the budget"));
        }
        let groups = counts
            .iter()
            .scan(0, |end, (_, count)| Some(std::mem::replace(end, *end + count)..*end));
        Ok(Self {
            groups: groups.collect(),
            lengths: counts.iter().map(|each| each.0).collect(),
            items,
            budget,
        })
    }

    /// How many batches every pass has. It depends on the lengths alone.
    pub fn batch_count(&self, interrupt: &mut Interrupt) -> Result<usize> {
        let tightest = self.pack(None, interrupt)?.1.len();
        Ok((tightest + tightest / SLACK).min(self.items.len()))
    }

    /// `count` is what [`Self::batch_count`] gives. Without a key, the longest items come first.
    pub fn batches(
        mut self,
        count: usize,
        key: Option<u64>,
        interrupt: &mut Interrupt,
    ) -> Result<TokenBatches> {
        let (words, mut random) = (key.map(KeyedWords::new), None);
        if let Some(words) = words {
            for group in &self.groups {
                words
                    .fork(0)
                    .fork(group.start)
                    .shuffle(&mut self.items[group.clone()], interrupt)?;
            }
            for attempt in 0..(ITEMS_FOR_ALL_TRIES / self.items.len().max(1)).clamp(1, MOST_TRIES) {
                let packing = self.pack(Some(words.fork(1).fork(attempt)), interrupt)?;
                if packing.1.len() <= count {
                    random = Some(packing);
                    break;
                }
            }
        }
        let (items, mut batches) = random.map_or_else(|| self.pack(None, interrupt), Ok)?;
        // Halving some batches makes up the count.
        let mut at = 0;
        while batches.len() < count.min(items.len()) {
            let Range { start, end } = batches[at];
            if end - start > 1 {
                batches[at].end = start.midpoint(end);
                batches.push(start.midpoint(end)..end);
            }
            at = (at + 1) % batches.len();
        }
        match words {
            Some(words) => words.fork(2).shuffle(&mut batches, interrupt)?,
            None => batches.reverse(),
        }
        Ok(TokenBatches::of(items, batches))
    }

    fn pack(&self, words: Option<KeyedWords>, interrupt: &mut Interrupt) -> Result<Packing> {
        let mut picks: Vec<u32> = Vec::new();
        if let Some(words) = words {
            for (number, group) in (0..).zip(&self.groups) {
                picks.resize(group.end, number);
            }
            words.shuffle(&mut picks, interrupt)?;
        }
        let mut left =
            Left { groups: self.groups.clone(), next: (0..=self.groups.len()).collect() };
        let (mut items, mut batches) = (Vec::with_capacity(self.items.len()), Vec::new());
        while let Some(longest) = left.first_from(0) {
            let (start, mut room, mut group) = (items.len(), self.budget.tokens, Some(longest));
            let mut is_random = true;
            while let Some(taken) = group.filter(|_| items.len() - start < self.budget.items.get())
            {
                items.push(self.items[left.take(taken)]);
                room -= self.lengths[taken];
                let pick = is_random.then(|| left.next_of(&mut picks)).flatten();
                group = pick.filter(|&pick| self.lengths[pick] <= room);
                is_random = group.is_some();
                group =
                    group.or_else(|| left.first_from(self.lengths.partition_point(|&n| n > room)));
            }
            batches.push(start..items.len());
            interrupt.after(4 * (items.len() - start))?;
        }
        Ok((items, batches))
    }
}

/// The items that no batch has yet.
struct Left {
    groups: Vec<Range<usize>>,
    /// For an empty group, a later one. For any other, itself.
    next: Vec<usize>,
}

impl Left {
    fn first_from(&mut self, mut group: usize) -> Option<usize> {
        while self.next[group] != group {
            self.next[group] = self.next[self.next[group]];
            group = self.next[group];
        }
        (group < self.groups.len()).then_some(group)
    }

    fn next_of(&self, picks: &mut Vec<u32>) -> Option<usize> {
        std::iter::from_fn(|| picks.pop())
            .map(|pick| pick as usize)
            .find(|&pick| self.next[pick] == pick)
    }

    fn take(&mut self, group: usize) -> usize {
        self.groups[group].start += 1;
        self.next[group] += usize::from(self.groups[group].is_empty());
        self.groups[group].start - 1
    }
}
