//! Where the rows of an array that Python owns lie. Rows are bytes here, so every dtype is alike.

#![allow(unsafe_code)]

use crate::cpu::prefetch;
use crate::{Error, Result};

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

    /// The axes that a row is scattered along, and the contiguous bytes at each step of them.
    pub(super) fn runs(&self) -> (&[Axis], usize) {
        (&self.scattered, self.run)
    }

    pub(super) fn row_bytes(&self) -> usize {
        self.row_bytes
    }

    /// Starts loading both ends of the row at `index`, if it is not negative.
    #[inline]
    pub fn prefetch(&self, index: i64) {
        self.prefetch_row(usize::try_from(index).unwrap_or(0));
    }

    #[inline]
    pub(super) fn prefetch_row(&self, row: usize) {
        let address = self.address(row);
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
    pub(super) fn address(&self, row: usize) -> *const u8 {
        self.base.wrapping_offset(row.cast_signed().wrapping_mul(self.first_axis.stride))
    }
}
