//! Copying rows into a batch.

#![allow(unsafe_code)]
#![expect(clippy::inline_always, reason = "constant sizes and CPU features must reach the loops")]

use std::mem::MaybeUninit;
use std::ptr::{copy_nonoverlapping, null};
use std::slice;

use super::{Axis, Rows, Side};
use crate::cpu::{prefetch, vectorised};
use crate::{Error, Interrupt, Result, Threads};

const CACHE_LINE: usize = 64;

/// Copying so many bytes from memory takes a nanosecond or two.
const BYTES_PER_ITEM: usize = 16;

const MISFIT: Error = Error::Malformed("an output is not the size of its samples");

/// Cache lines requested ahead of the copy: about as many misses as a core can have in flight.
const LINES_AHEAD: usize = 32;

/// Long rows are copied in step, this many at a time. The hardware prefetcher follows each as a
/// stream of its own, which makes the copy a third faster than one row after another.
const ROWS_IN_STEP: usize = 4;

/// Rows whose addresses are worked out together, which leaves the copying loops little else to do.
const ROWS_AT_ONCE: usize = 256;

/// From this size up, the system's `memcpy` is faster than copying rows in step.
const VERY_LONG_ROW: usize = 1 << 15;

/// A batch is cut into about this many parts for threads to take, within these sizes. Two threads
/// that first touch one huge page would each clear it, so parts are not made smaller than needed.
const PARTS: usize = 8;
const PART_BYTES: (usize, usize) = (1 << 18, 1 << 22);

/// One row of one array.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pick {
    /// Which array, counted in the order that they were added.
    pub array: usize,
    /// Which row of it.
    pub row: usize,
}

/// Copies the first row of each array, one after another, into `out`.
pub fn stack_rows(
    arrays: &[Rows],
    out: &mut [MaybeUninit<u8>],
    threads: Threads,
    interrupt: &mut Interrupt,
) -> Result<()> {
    let row_bytes = out.len().checked_div(arrays.len()).unwrap_or(0);
    let fits = |array: &Rows| array.count() > 0 && array.row_bytes() == row_bytes;
    if row_bytes * arrays.len() != out.len() || !arrays.iter().all(fits) {
        return Err(Error::Malformed("an output is not the size of its samples"));
    }
    let picks: Vec<_> = (0..arrays.len()).map(|array| Pick { array, row: 0 }).collect();
    copy_rows(arrays, &picks, row_bytes, out, threads, interrupt)
}

/// The same on one thread, for rows of any sizes.
pub fn join_rows(arrays: &[Rows], mut out: &mut [MaybeUninit<u8>]) -> Result<()> {
    for array in arrays {
        array.prefetch_row(0);
    }
    for array in arrays {
        let (room, rest) = out.split_at_mut_checked(array.row_bytes()).ok_or(MISFIT)?;
        let (axes, run) = (array.count() > 0).then(|| array.runs()).ok_or(MISFIT)?;
        if !room.is_empty() {
            // SAFETY: the row exists, so `Rows::new` vouches for it. `room` was cut to its size,
            // and is borrowed mutably, so it lies apart from it.
            unsafe { copy_scattered(array.address(0), axes, run, room.as_mut_ptr().cast()) };
        }
        out = rest;
    }
    out.is_empty().then_some(()).ok_or(MISFIT)
}

/// Copies the first row of each array into a slot of its own, and leaves the padding alone.
pub fn pad_rows(arrays: &[Rows], side: Side, out: &mut [MaybeUninit<u8>]) -> Result<()> {
    let slot_bytes = out.len().checked_div(arrays.len()).ok_or(MISFIT)?;
    for (at, array) in arrays.iter().enumerate() {
        let slot = &mut out[at * slot_bytes..][..slot_bytes];
        join_rows(slice::from_ref(array), side.content_of(slot, array.row_bytes()).ok_or(MISFIT)?)?;
    }
    Ok(())
}

/// What copying costs, in the items that [`Threads`] and [`Interrupt`] count.
pub fn items_in_copy(rows: usize, bytes: usize) -> usize {
    rows + bytes / BYTES_PER_ITEM
}

/// Copies the picked rows, each of `row_bytes`, one after another into `out`.
///
/// # Panics
/// If a pick does not exist or has another size, or `out` is not the size of them all.
pub(super) fn copy_rows(
    arrays: &[Rows],
    picks: &[Pick],
    row_bytes: usize,
    out: &mut [MaybeUninit<u8>],
    threads: Threads,
    interrupt: &mut Interrupt,
) -> Result<()> {
    assert_eq!(Some(out.len()), picks.len().checked_mul(row_bytes));
    let (items, (least, most)) = (items_in_copy(picks.len(), out.len()), PART_BYTES);
    if out.len() <= least {
        copy_part(arrays, picks, row_bytes, out);
        return interrupt.after(items);
    }
    let rows_each = (out.len() / PARTS).clamp(least, most).div_ceil(row_bytes);
    let parts = picks.chunks(rows_each).zip(out.chunks_mut(rows_each * row_bytes));
    threads.for_each(parts, items, interrupt, |(picks, out)| {
        copy_part(arrays, picks, row_bytes, out);
        Ok(())
    })
}

fn copy_part(arrays: &[Rows], picks: &[Pick], row_bytes: usize, mut out: &mut [MaybeUninit<u8>]) {
    if row_bytes == 0 {
        return;
    }
    let mut starts = [null(); ROWS_AT_ONCE];
    for picks in picks.chunks(ROWS_AT_ONCE) {
        let mut are_contiguous = true;
        for (start, pick) in starts.iter_mut().zip(picks) {
            let array = &arrays[pick.array];
            assert!(pick.row < array.count() && array.row_bytes() == row_bytes);
            *start = array.address(pick.row);
            are_contiguous &= array.runs().0.is_empty();
        }
        let (room, rest) = out.split_at_mut(picks.len() * row_bytes);
        let (starts, mut to) = (&starts[..picks.len()], room.as_mut_ptr().cast());
        if are_contiguous {
            // SAFETY: each row exists and has `row_bytes`, so `Rows::new` vouches for them. `room`
            // was cut to hold them all, and is borrowed mutably, so it lies apart from them.
            unsafe { copy_contiguous(starts, row_bytes, to) };
        } else {
            for (&start, pick) in starts.iter().zip(picks) {
                let (axes, run) = arrays[pick.array].runs();
                // SAFETY: as above.
                to = unsafe { copy_scattered(start, axes, run, to) };
            }
        }
        out = rest;
    }
}

/// # Safety
/// Each row must have `row_bytes` readable bytes, and `to` room for them all.
unsafe fn copy_contiguous(rows: &[*const u8], row_bytes: usize, to: *mut u8) {
    if !(CACHE_LINE..VERY_LONG_ROW).contains(&row_bytes) {
        // Short rows make a loop so short that the processor overlaps its misses by itself.
        // SAFETY: the caller's promise.
        unsafe { copy_runs(rows.iter().copied(), row_bytes, to) };
        return;
    }
    // A row's first miss also finds its page, which takes longest. Its end may be on another.
    let offsets = [0, CACHE_LINE.min(row_bytes - 1), row_bytes - 1];
    let request =
        |row: &*const u8| offsets.iter().for_each(|&offset| prefetch(row.wrapping_add(offset)));
    let groups_ahead = (LINES_AHEAD / row_bytes.div_ceil(CACHE_LINE) / ROWS_IN_STEP).max(1);
    let (first, later) = rows.split_at(rows.len().min(2 * groups_ahead * ROWS_IN_STEP));
    vectorised(
        #[inline(always)]
        || {
            first.iter().for_each(request);
            let (mut later, mut to) = (later.iter(), to);
            let (groups, rest) = rows.as_chunks();
            for (at, group) in groups.iter().enumerate() {
                later.by_ref().take(ROWS_IN_STEP).for_each(request);
                let coming = groups.get(at + groups_ahead).unwrap_or(group);
                // SAFETY: the caller's promise, for these rows.
                to = unsafe { copy_in_step(*group, *coming, row_bytes, to) };
            }
            // SAFETY: the caller's promise, for the last rows.
            unsafe { copy_runs(rest.iter().copied(), row_bytes, to) };
        },
    );
}

/// Requests a line of the `coming` rows for each that it copies. Returns the end of what it wrote.
///
/// # Safety
/// Each row must have `row_bytes` readable bytes, at least a cache line, and `to` room for them all.
#[inline(always)]
unsafe fn copy_in_step(
    rows: [*const u8; ROWS_IN_STEP],
    coming: [*const u8; ROWS_IN_STEP],
    row_bytes: usize,
    to: *mut u8,
) -> *mut u8 {
    for line in 0..row_bytes.div_ceil(CACHE_LINE) {
        // The last line may overlap the one before.
        let offset = (line * CACHE_LINE).min(row_bytes - CACHE_LINE);
        for row in 0..ROWS_IN_STEP {
            prefetch(coming[row].wrapping_add(offset));
            // SAFETY: the line ends within its row, on both sides.
            unsafe {
                copy_nonoverlapping(
                    rows[row].add(offset),
                    to.add(row * row_bytes + offset),
                    CACHE_LINE,
                );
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
