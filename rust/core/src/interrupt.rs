use std::time::{Duration, Instant};

use crate::Result;

/// Polling takes the GIL, which a busy thread can withhold for 5 ms.
const POLL_INTERVAL: Duration = Duration::from_millis(40);
const ITEMS_PER_CLOCK_READ: usize = 1 << 14;

/// Lets the caller stop a long kernel, at almost no cost to a short one.
///
/// A stream that was interrupted has lost its place, and must be dropped.
pub struct Interrupt<'a> {
    poll: Option<&'a dyn Fn() -> Result<()>>,
    items: usize,
    last_poll: Option<Instant>,
}

impl<'a> Interrupt<'a> {
    /// Calls `poll` about every 40 ms of work, and stops with its error.
    pub fn polling(poll: &'a dyn Fn() -> Result<()>) -> Self {
        Self { poll: Some(poll), ..Self::never() }
    }

    /// Lets the work run to its end.
    pub fn never() -> Self {
        Self { poll: None, items: 0, last_poll: None }
    }

    /// Reports work on `items` items, of some nanoseconds each.
    #[inline]
    pub fn after(&mut self, items: usize) -> Result<()> {
        self.items += items;
        if self.items < ITEMS_PER_CLOCK_READ { Ok(()) } else { self.poll_if_due() }
    }

    #[cold]
    fn poll_if_due(&mut self) -> Result<()> {
        self.items = 0;
        let Some(poll) = self.poll else { return Ok(()) };
        if self.last_poll.get_or_insert_with(Instant::now).elapsed() >= POLL_INTERVAL {
            poll()?;
            self.last_poll = Some(Instant::now());
        }
        Ok(())
    }
}
