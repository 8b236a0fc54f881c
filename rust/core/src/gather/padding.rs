use crate::{Error, Result};

/// Where padding goes.
#[derive(Debug, Clone, Copy)]
pub enum Side {
    /// Before the content.
    Left,
    /// After the content.
    Right,
}

impl Side {
    /// The part of `slot` that content of `len` items takes, unless it does not fit.
    #[inline]
    pub fn content_of<T>(self, slot: &mut [T], len: usize) -> Option<&mut [T]> {
        let padding = slot.len().checked_sub(len)?;
        Some(match self {
            Self::Left => &mut slot[padding..],
            Self::Right => &mut slot[..len],
        })
    }
}

/// Copies each run of `lengths` rows into its slot of `width` rows, and leaves the padding alone.
pub fn spread<T: Copy>(
    mut rows: &[T],
    lengths: &[usize],
    width: usize,
    side: Side,
    out: &mut [T],
) -> Result<()> {
    const MISFIT: Error = Error::Malformed("rows do not fit their slots");
    let slot_len = out.len().checked_div(lengths.len()).unwrap_or(0);
    if slot_len == 0 {
        return Ok(());
    }
    let row_len = slot_len.checked_div(width).ok_or(MISFIT)?;
    for (slot, length) in out.chunks_exact_mut(slot_len).zip(lengths) {
        let (run, rest) = rows.split_at_checked(length.saturating_mul(row_len)).ok_or(MISFIT)?;
        side.content_of(slot, run.len()).ok_or(MISFIT)?.copy_from_slice(run);
        rows = rest;
    }
    Ok(())
}
