//! Memory for the images between two operations. Fresh pages cost more than most operations do.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

use crate::{Result, to_overwrite};

const MOST_KEPT: usize = 4;
const LARGEST_KEPT: usize = 16 << 20;

thread_local! {
    /// From the smallest to the largest.
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// Bytes with any contents, which go back to their thread's spare ones.
pub(super) struct Scratch {
    storage: Vec<u8>,
    len: usize,
}

impl Scratch {
    pub fn new(len: usize) -> Result<Self> {
        let spare = SPARE.with_borrow_mut(|spare| {
            spare.iter().position(|each| each.len() >= len).map(|at| spare.remove(at))
        });
        Ok(Self { storage: spare.map_or_else(|| to_overwrite(len, "an image"), Ok)?, len })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.storage.len() <= LARGEST_KEPT {
            SPARE.with_borrow_mut(|spare| {
                let at = spare.partition_point(|each| each.len() < self.storage.len());
                spare.insert(at, std::mem::take(&mut self.storage));
                spare.drain(..spare.len().saturating_sub(MOST_KEPT));
            });
        }
    }
}

impl Deref for Scratch {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        &self.storage[..self.len]
    }
}

impl DerefMut for Scratch {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.storage[..self.len]
    }
}
