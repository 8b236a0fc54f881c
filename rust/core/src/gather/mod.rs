//! The whole-batch fetch, in two steps.
//!
//! A [`GatherPlan`] routes each index of a batch to a row of an array. It consults the caller's
//! objects, so it runs under the GIL. Copying the rows then needs nothing but memory.

mod copy;
mod groups;
mod padding;
mod plan;
mod router;
mod rows;

pub use copy::{Pick, items_in_copy, join_rows, pad_rows, stack_rows};
pub use padding::{Side, spread};
pub use plan::{GatherPlan, NodeId};
pub use router::{Host, Request, Router};
pub use rows::{Axis, Rows};
