//! Finding an index in datasets that are laid end to end.

use std::hint::select_unpredictable;

use crate::stream::BLOCK;
use crate::{Error, Interrupt, Result};

/// Where an index lands among the children of a concatenation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    /// Which child.
    pub child: usize,
    /// The index within that child.
    pub position: usize,
}

/// A Python index as an offset: a negative one counts from the end.
#[inline]
pub fn wrap_index(index: i64, len: usize) -> Option<usize> {
    let index = isize::try_from(index).ok()?;
    let offset = if index < 0 { len.wrapping_add_signed(index) } else { index.cast_unsigned() };
    (offset < len).then_some(offset)
}

/// Finds one index, reading only the cumulative sizes that a bisection visits.
pub fn locate_by_bisection(
    children: usize,
    end_of: impl Fn(usize) -> Option<usize>,
    offset: usize,
) -> Option<Place> {
    if offset >= end_of(children.checked_sub(1)?)? {
        return None;
    }
    let (mut low, mut high, mut start) = (0, children - 1, 0);
    while low < high {
        let middle = low.midpoint(high);
        let end = end_of(middle)?;
        (low, high, start) =
            select_unpredictable(offset < end, (low, middle, start), (middle + 1, high, end));
    }
    Some(Place { child: low, position: offset - start })
}

/// Cumulative sizes, indexed for finding many indices.
///
/// A guide table narrows the search to the children that overlap one bucket of indices. That is one
/// step for children of similar size, and never more steps than a bisection.
#[derive(Debug)]
pub struct Bounds {
    /// Where each child starts, then the total, then padding that no index reaches.
    starts: Vec<usize>,
    len: usize,
    /// The child that holds each bucket's first index.
    guide: Vec<usize>,
    bucket_bits: u32,
    first_step: usize,
}

impl Bounds {
    /// Bounds from `cumulative_sizes`, in time linear in their number.
    pub fn new(ends: &[usize]) -> Result<Self> {
        if let Some(before) = ends.windows(2).position(|pair| pair[1] < pair[0]) {
            return Err(Error::DecreasingBounds { position: before + 1 });
        }
        let len = ends.last().copied().unwrap_or(0);
        let bucket_bits = (len / ends.len().max(1)).max(1).ilog2();
        let mut child = 0;
        let firsts = (0..len).step_by(1 << bucket_bits).chain(len.checked_sub(1));
        let guide: Vec<usize> = firsts
            .map(|first| {
                while ends[child] <= first {
                    child += 1;
                }
                child
            })
            .collect();
        let widest = guide.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0);
        let reach = (widest + 1).next_power_of_two();
        let starts = [&[0], ends, &vec![usize::MAX; reach]].concat();
        Ok(Self { starts, len, guide, bucket_bits, first_step: reach / 2 })
    }

    /// Where `index` lands, unless it is out of range.
    #[inline]
    pub fn locate(&self, index: i64) -> Option<Place> {
        let offset = wrap_index(index, self.len)?;
        let mut child = self.guide[offset >> self.bucket_bits];
        let mut step = self.first_step;
        while step > 0 {
            child = select_unpredictable(self.starts[child + step] <= offset, child + step, child);
            step /= 2;
        }
        Some(Place { child, position: offset - self.starts[child] })
    }

    /// Locates each of `indices`. The three slices have one length.
    pub fn locate_all(
        &self,
        indices: &[i64],
        children: &mut [usize],
        positions: &mut [usize],
        interrupt: &mut Interrupt,
    ) -> Result<()> {
        for start in (0..indices.len()).step_by(BLOCK) {
            let block = start..indices.len().min(start + BLOCK);
            let places = children[block.clone()].iter_mut().zip(&mut positions[block.clone()]);
            for (at, (child, position)) in block.zip(places) {
                let index = indices[at];
                let Some(place) = self.locate(index) else {
                    return Err(Error::IndexOutOfRange { position: at, index, len: self.len });
                };
                (*child, *position) = (place.child, place.position);
            }
            interrupt.after(BLOCK)?;
        }
        Ok(())
    }
}
