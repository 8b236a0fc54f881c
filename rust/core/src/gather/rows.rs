//! Reading rows of an array that Python owns. Rows are bytes here, so every dtype is alike.

#![allow(unsafe_code)]
#![expect(clippy::inline_always, reason = "constant sizes and CPU features must reach the loops")]

use std::mem::MaybeUninit;
use std::ptr::{copy_nonoverlapping, null};

use crate::cpu::{prefetch, vectorised};
use crate::{Error, Interrupt, Result};

const CACHE_LINE: usize = 64;

/// Cache lines requested ahead of the copy: about as many misses as a core can have in flight.
const LINES_AHEAD: usize = 32;

/// Long rows are copied in step, this many at a time. The hardware prefetcher follows each as a
/// stream of its own, which makes the copy a third faster than one row after another.
const ROWS_IN_STEP: usize = 4;

/// Rows whose addresses are worked out together, which leaves the copying loops little else to do.
const ROWS_AT_ONCE: usize = 256;
const BYTES_AT_ONCE: usize = 1 << 22;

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
pub struct Pick {
    /// Which array, counted in the order that they were added.
    pub array: usize,
    /// Which row of it.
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
            axes.split_first().ok_or(Error::Malformed("an array has no rows"))?;
        let row_bytes =
            inner.iter().try_fold(item_bytes, |bytes, axis| bytes.checked_mul(axis.len));
        let row_bytes = row_bytes.ok_or(Error::Malformed("a row is too large"))?;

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

    /// A single row of `bytes` contiguous bytes.
    ///
    /// # Safety
    /// As for [`Self::new`].
    #[inline]
    pub unsafe fn single(base: *const u8, bytes: usize) -> Self {
        Self {
            base,
            first_axis: Axis { len: 1, stride: 0 },
            scattered: Vec::new(),
            run: bytes,
            row_bytes: bytes,
        }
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

    #[inline]
    fn address(&self, row: usize) -> *const u8 {
        self.base.wrapping_offset(row.cast_signed().wrapping_mul(self.first_axis.stride))
    }
}

/// Copies the first row of each array, one after another, into `out`.
pub fn stack_rows(
    arrays: &[Rows],
    out: &mut [MaybeUninit<u8>],
    interrupt: &mut Interrupt,
) -> Result<()> {
    let row_bytes = out.len().checked_div(arrays.len()).unwrap_or(0);
    let fits = |array: &Rows| array.count() > 0 && array.row_bytes == row_bytes;
    if row_bytes * arrays.len() != out.len() || !arrays.iter().all(fits) {
        return Err(Error::Malformed("an output is not the size of its samples"));
    }
    let picks: Vec<_> = (0..arrays.len()).map(|array| Pick { array, row: 0 }).collect();
    copy_rows(arrays, &picks, row_bytes, out, interrupt)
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
    let rows_at_once =
        BYTES_AT_ONCE.div_ceil(row_bytes).next_multiple_of(ROWS_IN_STEP).min(ROWS_AT_ONCE);
    let mut starts = [null(); ROWS_AT_ONCE];
    for (picks, out) in
        picks.chunks(rows_at_once).zip(out.chunks_mut(rows_at_once.saturating_mul(row_bytes)))
    {
        let mut are_contiguous = true;
        for (start, pick) in starts.iter_mut().zip(picks) {
            let array = &arrays[pick.array];
            assert!(pick.row < array.first_axis.len && array.row_bytes == row_bytes);
            *start = array.address(pick.row);
            are_contiguous &= array.scattered.is_empty();
        }
        let (starts, mut to) = (&starts[..picks.len()], out.as_mut_ptr().cast());
        if are_contiguous {
            // SAFETY: each row exists and has `row_bytes`, so `Rows::new` vouches for them. `out`
            // was cut to hold them all, and is borrowed mutably, so it lies apart from them.
            unsafe { copy_contiguous(starts, row_bytes, to) };
        } else {
            for (&start, pick) in starts.iter().zip(picks) {
                let array = &arrays[pick.array];
                // SAFETY: as above.
                to = unsafe { copy_scattered(start, &array.scattered, array.run, to) };
            }
        }
        interrupt.after(out.len() / CACHE_LINE + picks.len())?;
    }
    Ok(())
}

/// # Safety
/// Each row must have `row_bytes` readable bytes, and `to` room for them all.
unsafe fn copy_contiguous(rows: &[*const u8], row_bytes: usize, to: *mut u8) {
    if row_bytes < CACHE_LINE {
        // These loops are so short that the processor overlaps their misses by itself.
        // SAFETY: the caller's promise.
        unsafe { copy_runs(rows.iter().copied(), row_bytes, to) };
        return;
    }
    // A long row's start sets the hardware prefetcher going, and its end may be on another page.
    let offsets = [0, CACHE_LINE.min(row_bytes - 1), row_bytes - 1];
    let request =
        |row: &*const u8| offsets.iter().for_each(|&offset| prefetch(row.wrapping_add(offset)));
    let ahead = (LINES_AHEAD / row_bytes.div_ceil(CACHE_LINE)).max(ROWS_IN_STEP);
    let (first, later) = rows.split_at(rows.len().min(ahead));
    vectorised(
        #[inline(always)]
        || {
            first.iter().for_each(request);
            let (mut later, mut to) = (later.iter(), to);
            let (groups, rest) = rows.as_chunks();
            for &group in groups {
                later.by_ref().take(ROWS_IN_STEP).for_each(request);
                // SAFETY: the caller's promise, for these rows.
                to = unsafe { copy_in_step(group, row_bytes, to) };
            }
            // SAFETY: the caller's promise, for the last rows.
            unsafe { copy_runs(rest.iter().copied(), row_bytes, to) };
        },
    );
}

/// Returns the end of what it wrote.
///
/// # Safety
/// Each row must have `row_bytes` readable bytes, at least a cache line, and `to` room for them all.
#[inline(always)]
unsafe fn copy_in_step(rows: [*const u8; ROWS_IN_STEP], row_bytes: usize, to: *mut u8) -> *mut u8 {
    for line in 0..row_bytes.div_ceil(CACHE_LINE) {
        // The last line may overlap the one before.
        let offset = (line * CACHE_LINE).min(row_bytes - CACHE_LINE);
        for (row, from) in rows.into_iter().enumerate() {
            // SAFETY: the line ends within its row, on both sides.
            unsafe {
                copy_nonoverlapping(from.add(offset), to.add(row * row_bytes + offset), CACHE_LINE);
            }
        }
    }
    to.wrapping_add(ROWS_IN_STEP * row_bytes)
}

/// Copies the run at each step along `axes`, and returns the end of what it wrote.
///
/// # Safety
/// Every run must be readable, and `to` must have room for them all.
unsafe fn copy_scattered(from: *const u8, axes: &[Axis], run: usize, to: *mut u8) -> *mut u8 {
    let (outer, inner) = axes.split_first().unwrap_or((&Axis { len: 1, stride: 0 }, &[]));
    let starts = (0..outer.len).map(|step| from.wrapping_offset(step.cast_signed() * outer.stride));
    // SAFETY: each call covers its own part of what the caller vouched for.
    unsafe {
        if inner.is_empty() {
            copy_runs(starts, run, to)
        } else {
            starts.fold(to, |to, from| copy_scattered(from, inner, run, to))
        }
    }
}

/// Copies `run` bytes from each start, and returns the end of what it wrote.
///
/// # Safety
/// Every run must be readable, and `to` must have room for them all.
unsafe fn copy_runs(starts: impl Iterator<Item = *const u8>, run: usize, to: *mut u8) -> *mut u8 {
    let copy = |run: usize| {
        move |to: *mut u8, from| {
            // SAFETY: one of the runs that the caller vouched for, into its own place.
            unsafe { copy_nonoverlapping(from, to, run) };
            to.wrapping_add(run)
        }
    };
    // A copy of constant size is one move, not a call.
    match run {
        1 => starts.fold(to, copy(1)),
        2 => starts.fold(to, copy(2)),
        4 => starts.fold(to, copy(4)),
        8 => starts.fold(to, copy(8)),
        16 => starts.fold(to, copy(16)),
        32 => starts.fold(to, copy(32)),
        _ => starts.fold(to, copy(run)),
    }
}
