//! Croupier's kernels, with no Python in them.
//!
//! - [`stream`]: one pass of a sampler, as a pure function of its arguments and a random state.
//! - [`Pass`]: batches cut from streams.
//! - [`PriorityTree`]: draws from priorities that change between them.
//! - [`gather`]: a tree of array datasets, reduced to row copies.
//! - [`image`]: torchvision's transforms of 8-bit images.
//! - `store`: the cache's entries, in a file that processes share.

#[cfg(not(target_pointer_width = "64"))]
compile_error!("Croupier needs a 64-bit target: a usize must hold any of torch's indices");

mod bounds;
mod buffer;
mod class_pools;
pub mod cpu;
mod error;
pub mod gather;
pub mod image;
mod interrupt;
mod memory;
mod pass;
mod priorities;
pub mod random;
#[cfg(unix)]
pub mod stamp;
#[cfg(unix)]
pub mod store;
mod stratify;
pub mod stream;
mod sums;
mod threads;
mod weights;

pub use bounds::{Bounds, Place, locate_by_bisection, wrap_index};
pub use buffer::{Buffer, Buffers};
pub use class_pools::ClassPools;
pub use error::{Error, Result};
pub use interrupt::Interrupt;
pub use memory::{populate, require_room, resize, to_overwrite};
pub use pass::Pass;
pub use priorities::PriorityTree;
pub use stratify::stratify;
pub use threads::Threads;
pub use weights::Weights;
