//! Reading rows of an array that Python owns. Rows are bytes here, so every dtype is alike.

#![allow(unsafe_code)]
#![expect(clippy::inline_always, reason = "constant sizes and CPU features must reach the loops")]

use std::mem::MaybeUninit;
use std::ptr::copy_nonoverlapping;

use crate::cpu::{prefetch, vectorised};
use crate::{Error, Interrupt, Result};

const CACHE_LINE: usize = 64;

/// Cache lines requested ahead of the copy: about as many misses as a core can have in flight.
const LINES_AHEAD: usize = 32;

/// Long rows are copied in step, this many at a time. The hardware prefetcher follows each as a
/// stream of its own, which makes the copy a third faster than one row after another.
const ROWS_IN_STEP: usize = 4;

const BYTES_PER_INTERRUPT_CHECK: usize = 1 << 22;

/// One dimension of an array.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Axis {
    /// The number of steps.
    pub len: usize,
    /// The bytes of each step.
    pub stride: isize,
}

/// The rows of a strided array, each read in C order.
#[derive(Debug)]
pub struct Rows {
    base: *const u8,
    first_axis: Axis,
    /// A row is `run` contiguous bytes at each step along these axes, the outermost first.
    scattered: Vec<Axis>,
    run: usize,
    row_bytes: usize,
}

// SAFETY: `Rows` only reads through `base`, and `new` requires that to be valid on any thread.
unsafe impl Send for Rows {}
// SAFETY: as for `Send`; there is no interior mutability.
unsafe impl Sync for Rows {}

/// One row of one array.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Pick {
    pub array: usize,
    pub row: usize,
}

impl Rows {
    /// Describes the array whose first element is at `base`.
    ///
    /// # Safety
    /// Whenever rows are read, from any thread, the `item_bytes` at every position that `axes`
    /// describe must be readable.
    pub unsafe fn new(base: *const u8, axes: &[Axis], item_bytes: usize) -> Result<Self> {
        let (&first_axis, inner) =
            axes.split_first().ok_or(Error::MalformedGather("an array has no rows"))?;
        let row_bytes =
            inner.iter().try_fold(item_bytes, |bytes, axis| bytes.checked_mul(axis.len));
        let row_bytes = row_bytes.ok_or(Error::MalformedGather("a row is too large"))?;

        let (mut run, mut scattered) = (item_bytes, Vec::<Axis>::new());
        for &axis in inner.iter().rev().filter(|axis| axis.len != 1) {
            match scattered.first_mut() {
                None if axis.stride == run.cast_signed() => run *= axis.len,
                Some(next)
                    if next.stride.checked_mul(next.len.cast_signed()) == Some(axis.stride) =>
                {
                    next.len *= axis.len;
                }
                _ => scattered.insert(0, axis),
            }
        }
        Ok(Self { base, first_axis, scattered, run, row_bytes })
    }

    /// The number of rows.
    pub fn count(&self) -> usize {
        self.first_axis.len
    }

    pub(crate) fn row_bytes(&self) -> usize {
        self.row_bytes
    }

    /// Starts loading both ends of the row at `index`, if it is not negative.
    #[inline]
    pub fn prefetch(&self, index: i64) {
        let address = self.address(usize::try_from(index).unwrap_or(0));
        prefetch(address);
        prefetch(address.wrapping_add(self.run).wrapping_sub(1));
    }

    /// A row of one integer, unless it is out of range or does not fit.
    #[inline]
    pub fn integer(&self, row: usize, is_signed: bool) -> Option<i64> {
        if row >= self.first_axis.len || !self.scattered.is_empty() {
            return None;
        }
        let address = self.address(row);
        // SAFETY: the row exists and is one run of `row_bytes` bytes, which each arm reads.
        unsafe {
            match (self.row_bytes, is_signed) {
                (8, true) => Some(address.cast::<i64>().read_unaligned()),
                (4, true) => Some(address.cast::<i32>().read_unaligned().into()),
                (2, true) => Some(address.cast::<i16>().read_unaligned().into()),
                (1, true) => Some(address.cast::<i8>().read().into()),
                (8, false) => address.cast::<u64>().read_unaligned().try_into().ok(),
                (4, false) => Some(address.cast::<u32>().read_unaligned().into()),
                (2, false) => Some(address.cast::<u16>().read_unaligned().into()),
                (1, false) => Some(address.read().into()),
                _ => None,
            }
        }
    }

    /// The address of a row that exists and has `row_bytes`.
    #[inline(always)]
    fn checked_address(&self, row: usize, row_bytes: usize) -> *const u8 {
        assert!(row < self.first_axis.len && self.row_bytes == row_bytes);
        self.address(row)
    }

    #[inline(always)]
    fn copy_row(&self, row: usize, out: &mut [MaybeUninit<u8>]) {
        let (from, to) = (self.checked_address(row, out.len()), out.as_mut_ptr().cast());
        // SAFETY: the row exists, so `new` vouches for its bytes. They are as many as those of
        // `out`, which is borrowed mutably and so lies apart from them.
        unsafe {
            if self.scattered.is_empty() {
                copy_nonoverlapping(from, to, out.len());
            } else {
                copy_scattered(from, &self.scattered, self.run, to);
            }
        }
    }

    #[inline]
    fn address(&self, row: usize) -> *const u8 {
        self.base.wrapping_offset(row.cast_signed().wrapping_mul(self.first_axis.stride))
    }
}

/// Copies the picked rows, each of `row_bytes`, one after another into `out`.
///
/// # Panics
/// If a pick does not exist or has another size, or `out` is not the size of them all.
pub(crate) fn copy_rows(
    arrays: &[Rows],
    picks: &[Pick],
    row_bytes: usize,
    out: &mut [MaybeUninit<u8>],
    interrupt: &mut Interrupt,
) -> Result<()> {
    assert_eq!(Some(out.len()), picks.len().checked_mul(row_bytes));
    if row_bytes == 0 {
        return Ok(());
    }
    let rows_at_once = BYTES_PER_INTERRUPT_CHECK.div_ceil(row_bytes).next_multiple_of(ROWS_IN_STEP);
    for (picks, out) in
        picks.chunks(rows_at_once).zip(out.chunks_mut(rows_at_once.saturating_mul(row_bytes)))
    {
        // A copy of constant size is one move, not a call.
        match row_bytes {
            1 => copy_short_rows(arrays, picks, 1, out),
            2 => copy_short_rows(arrays, picks, 2, out),
            4 => copy_short_rows(arrays, picks, 4, out),
            8 => copy_short_rows(arrays, picks, 8, out),
            16 => copy_short_rows(arrays, picks, 16, out),
            32 => copy_short_rows(arrays, picks, 32, out),
            ..CACHE_LINE => copy_short_rows(arrays, picks, row_bytes, out),
            _ => vectorised(
                #[inline(always)]
                || copy_long_rows(arrays, picks, row_bytes, out),
            ),
        }
        interrupt.after(out.len() / CACHE_LINE)?;
    }
    Ok(())
}

#[inline(always)]
fn copy_short_rows(arrays: &[Rows], picks: &[Pick], row_bytes: usize, out: &mut [MaybeUninit<u8>]) {
    let request = |pick: &Pick| {
        let address = arrays[pick.array].address(pick.row);
        prefetch(address);
        if !row_bytes.is_power_of_two() {
            prefetch(address.wrapping_add(row_bytes - 1));
        }
    };
    let (first, later) = picks.split_at(picks.len().min(LINES_AHEAD));
    first.iter().for_each(request);
    for (step, (pick, out)) in picks.iter().zip(out.chunks_exact_mut(row_bytes)).enumerate() {
        if let Some(coming) = later.get(step) {
            request(coming);
        }
        arrays[pick.array].copy_row(pick.row, out);
    }
}

#[inline(always)]
fn copy_long_rows(arrays: &[Rows], picks: &[Pick], row_bytes: usize, out: &mut [MaybeUninit<u8>]) {
    // The start sets the hardware prefetcher going, and the end may be on a page of its own.
    let request = |pick: &Pick| {
        let address = arrays[pick.array].address(pick.row);
        for offset in [0, CACHE_LINE.min(row_bytes - 1), row_bytes - 1] {
            prefetch(address.wrapping_add(offset));
        }
    };
    let ahead = (LINES_AHEAD * CACHE_LINE / row_bytes).max(ROWS_IN_STEP);
    let (first, later) = picks.split_at(picks.len().min(ahead));
    first.iter().for_each(request);
    let mut later = later.iter();
    for (group, out) in
        picks.chunks(ROWS_IN_STEP).zip(out.chunks_mut(row_bytes.saturating_mul(ROWS_IN_STEP)))
    {
        later.by_ref().take(ROWS_IN_STEP).for_each(request);
        match <&[Pick; ROWS_IN_STEP]>::try_from(group) {
            Ok(group) if group.iter().all(|pick| arrays[pick.array].scattered.is_empty()) => {
                let rows =
                    group.map(|pick| arrays[pick.array].checked_address(pick.row, row_bytes));
                // SAFETY: each row exists and is one run of `row_bytes`. `out` was cut to hold them.
                unsafe { copy_in_step(rows, row_bytes, out.as_mut_ptr().cast()) };
            }
            _ => {
                for (pick, out) in group.iter().zip(out.chunks_exact_mut(row_bytes)) {
                    arrays[pick.array].copy_row(pick.row, out);
                }
            }
        }
    }
}

/// # Safety
/// Each row must have `row_bytes` readable bytes, at least a cache line, and `to` room for them all.
#[inline(always)]
unsafe fn copy_in_step(rows: [*const u8; ROWS_IN_STEP], row_bytes: usize, to: *mut u8) {
    for line in 0..row_bytes.div_ceil(CACHE_LINE) {
        // The last line may overlap the one before.
        let offset = (line * CACHE_LINE).min(row_bytes - CACHE_LINE);
        for (row, from) in rows.into_iter().enumerate() {
            // SAFETY: the line ends within its row, on both sides.
            unsafe {
                copy_nonoverlapping(from.add(offset), to.add(row * row_bytes + offset), CACHE_LINE)
            };
        }
    }
}

/// Copies the run at each step along `axes`, and returns the end of what it wrote.
///
/// # Safety
/// Every run must be readable, `to` must have room for them all, and `axes` must not be empty.
unsafe fn copy_scattered(from: *const u8, axes: &[Axis], run: usize, to: *mut u8) -> *mut u8 {
    let (outer, inner) = (axes[0], &axes[1..]);
    let starts = (0..outer.len).map(|step| from.wrapping_offset(step.cast_signed() * outer.stride));
    if !inner.is_empty() {
        // SAFETY: each call covers its own part of what the caller vouched for.
        return starts.fold(to, |to, from| unsafe { copy_scattered(from, inner, run, to) });
    }
    // SAFETY: these are the runs that the caller vouched for.
    unsafe {
        match run {
            1 => copy_runs(starts, 1, to),
            2 => copy_runs(starts, 2, to),
            4 => copy_runs(starts, 4, to),
            8 => copy_runs(starts, 8, to),
            _ => copy_runs(starts, run, to),
        }
    }
}

/// # Safety
/// As for [`copy_scattered`].
#[inline(always)]
unsafe fn copy_runs(
    starts: impl Iterator<Item = *const u8>,
    run: usize,
    mut to: *mut u8,
) -> *mut u8 {
    for from in starts {
        // SAFETY: one of the runs that the caller vouched for, into its own place.
        unsafe { copy_nonoverlapping(from, to, run) };
        to = to.wrapping_add(run);
    }
    to
}
