//! All the unsafe code of the bindings: pointers into memory that Python, NumPy or torch owns.
//!
//! What this module exports is safe to call. It relies on two things that only Python code can
//! break, and that Rust cannot check:
//!
//! - No other thread frees an array's memory during a read. torch's own operations assume this too.
//! - A tensor that the package passes as a [`FreshTensor`] was made for that call.

#![allow(unsafe_code)]

mod array_tree;
mod buffer;
mod dlpack;
mod int_iterator;
mod like;
mod objects;
mod output;
mod source;

pub use array_tree::{ArrayTree, Scratch, StalePlanError};
pub use buffer::Exported;
pub use dlpack::{Description, Format, to_tensor};
pub use int_iterator::ints_in;
pub use like::{ArrayModel, TensorModel, sample_elements};
pub use objects::{
    entries, entry_addresses, exact_float_at, int_at, item_address, new_int, new_list,
};
pub use output::{FreshTensor, edit_generator_state};
pub use source::{IndexSource, Source, run_on_weights};
