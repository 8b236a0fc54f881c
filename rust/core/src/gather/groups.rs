use super::Request;
use super::plan::Concat;
use crate::{Result, resize};

/// A concatenation's requests, by child, in time that does not depend on the number of children.
#[derive(Debug, Default)]
pub(super) struct Groups {
    /// Each request's child, and the request as that child sees it.
    located: Vec<(usize, Request)>,
    /// The children that have requests.
    reached: Vec<usize>,
    /// How many requests each child has, or where they end in `grouped`. Zero unless reached.
    counts: Vec<usize>,
    grouped: Vec<Request>,
}

impl Groups {
    /// Finds each request's child. Returns false if an index is out of range.
    pub fn locate(&mut self, concat: &Concat, requests: &[Request]) -> Result<bool> {
        for child in self.reached.drain(..) {
            self.counts[child] = 0;
        }
        if self.counts.len() < concat.children.len() {
            resize(&mut self.counts, concat.children.len())?;
        }
        resize(&mut self.located, requests.len())?;
        for (located, request) in self.located.iter_mut().zip(requests) {
            let Some(place) = concat.bounds.locate(request.index) else { return Ok(false) };
            let Ok(index) = place.position.try_into() else { return Ok(false) };
            *located = (place.child, Request { index, ..*request });
        }

        resize(&mut self.reached, requests.len())?;
        let mut reached = 0;
        for &(child, _) in &self.located {
            self.reached[reached] = child;
            reached += usize::from(self.counts[child] == 0);
            self.counts[child] += 1;
        }
        self.reached.truncate(reached);
        Ok(true)
    }

    pub fn located(&self) -> &[(usize, Request)] {
        &self.located
    }

    pub fn reached(&self) -> impl Iterator<Item = usize> {
        self.reached.iter().copied()
    }

    /// Each reached child with its requests. To be called once after [`Self::locate`].
    pub fn by_child(&mut self) -> Result<impl Iterator<Item = (usize, &[Request])>> {
        resize(&mut self.grouped, self.located.len())?;
        let mut start = 0;
        for &child in &self.reached {
            start += std::mem::replace(&mut self.counts[child], start);
        }
        for &(child, request) in &self.located {
            self.grouped[self.counts[child]] = request;
            self.counts[child] += 1;
        }
        let (ends, grouped, mut start) = (&self.counts, &self.grouped, 0);
        Ok(self.reached().map(move |child| {
            (child, &grouped[std::mem::replace(&mut start, ends[child])..ends[child]])
        }))
    }
}
