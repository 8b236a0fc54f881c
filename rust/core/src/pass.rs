use crate::stream::{BLOCK, IndexStream, Sequential};
use crate::{Interrupt, Result, resize};

/// One pass of a sampler: streams, one after another, cut into batches.
///
/// Making a stream moves a generator that the user may share, so each is asked for only when a
/// batch needs its first index. That is when torch draws it.
pub struct Pass {
    stream: Box<dyn IndexStream>,
    batch: Vec<usize>,
}

impl Default for Pass {
    fn default() -> Self {
        Self { stream: Box::new(Sequential::new(0)), batch: Vec::new() }
    }
}

impl Pass {
    /// The next `size` indices, or all that are left.
    pub fn next_batch(
        &mut self,
        size: usize,
        mut next_stream: impl FnMut() -> Result<Option<Box<dyn IndexStream>>>,
        interrupt: &mut Interrupt,
    ) -> Result<&[usize]> {
        let mut len = 0;
        while len < size && self.reach_an_index(&mut next_stream, interrupt)? {
            let end = len + self.stream.remaining().min(size - len);
            if end > self.batch.len() {
                resize(&mut self.batch, end)?;
            }
            self.stream.fill(&mut self.batch[len..end], interrupt)?;
            len = end;
        }
        Ok(&self.batch[..len])
    }

    /// The first `len` indices of the last batch, without copying them.
    pub fn take_batch(&mut self, len: usize) -> Vec<usize> {
        self.batch.truncate(len);
        std::mem::take(&mut self.batch)
    }

    /// The next indices, for a reader that takes them one at a time: a block from a single stream.
    pub fn next_block(
        &mut self,
        mut next_stream: impl FnMut() -> Result<Option<Box<dyn IndexStream>>>,
        interrupt: &mut Interrupt,
    ) -> Result<&[usize]> {
        self.reach_an_index(&mut next_stream, interrupt)?;
        self.next_batch(self.stream.remaining().min(BLOCK), next_stream, interrupt)
    }

    fn reach_an_index(
        &mut self,
        next_stream: &mut impl FnMut() -> Result<Option<Box<dyn IndexStream>>>,
        interrupt: &mut Interrupt,
    ) -> Result<bool> {
        while self.stream.remaining() == 0 {
            // Frees one permutation before the next is made.
            self.stream = Box::new(Sequential::new(0));
            let Some(stream) = next_stream()? else { return Ok(false) };
            self.stream = stream;
            interrupt.after(1)?;
        }
        Ok(true)
    }
}
