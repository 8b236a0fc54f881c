//! Putting items in order of their random times, in linear time.

use bytemuck::{Pod, Zeroable};

use crate::{Result, resize};

pub const NEVER: u64 = u64::MAX;
pub const ITEMS_PER_BUCKET: usize = 16;

#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C, packed(4))]
pub struct Arrival {
    pub time: u64,
    pub item: u32,
}

/// Equal ranges of time. [`NEVER`] falls beyond the last.
#[derive(Debug, Clone, Copy)]
pub struct Buckets {
    first: u64,
    shift: u32,
    pub count: usize,
}

impl Buckets {
    /// Between half of `at_most` buckets and all of them, unless the span is narrower than that.
    pub fn spanning(first: u64, last: u64, at_most: usize) -> Self {
        let span = last.saturating_sub(first);
        let shift = (u64::BITS - span.leading_zeros()).saturating_sub(at_most.max(16).ilog2());
        let mut buckets = Self { first, shift, count: 0 };
        buckets.count = buckets.of(first + span) + 1;
        buckets
    }

    #[inline]
    #[expect(clippy::cast_possible_truncation, reason = "usize has 64 bits")]
    pub fn of(self, time: u64) -> usize {
        ((time - self.first) >> self.shift) as usize
    }
}

/// Sorts one bucket by time. Ties keep the order of their items.
#[derive(Debug, Default)]
pub struct Sorter {
    unsorted: Vec<Arrival>,
    offsets: Vec<u32>,
}

impl Sorter {
    /// Times within a bucket are random and close to uniform, so spreading them over finer buckets
    /// leaves an insertion sort only constant work for each.
    pub fn sort(&mut self, arrivals: &mut [Arrival]) -> Result<()> {
        if arrivals.len() > ITEMS_PER_BUCKET {
            self.spread(arrivals)?;
        }
        for unsorted in 1..arrivals.len() {
            let arrival = arrivals[unsorted];
            let mut slot = unsorted;
            while slot > 0 && arrivals[slot - 1].time > arrival.time {
                arrivals[slot] = arrivals[slot - 1];
                slot -= 1;
            }
            arrivals[slot] = arrival;
        }
        Ok(())
    }

    fn spread(&mut self, arrivals: &mut [Arrival]) -> Result<()> {
        let times = arrivals.iter().map(|arrival| arrival.time);
        let (first, last) =
            times.fold((NEVER, 0), |(first, last), time| (first.min(time), last.max(time)));
        let buckets = Buckets::spanning(first, last, 4 * arrivals.len());
        resize(&mut self.unsorted, arrivals.len())?;
        self.unsorted.copy_from_slice(arrivals);
        self.offsets.clear();
        resize(&mut self.offsets, buckets.count)?;
        for arrival in &self.unsorted {
            self.offsets[buckets.of(arrival.time)] += 1;
        }
        let mut start = 0;
        for offset in &mut self.offsets {
            start += std::mem::replace(offset, start);
        }
        for &arrival in &self.unsorted {
            let offset = &mut self.offsets[buckets.of(arrival.time)];
            arrivals[*offset as usize] = arrival;
            *offset += 1;
        }
        Ok(())
    }
}
