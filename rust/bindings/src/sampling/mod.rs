//! Index streams: making them, and reading them as batches.

pub mod batches;
pub mod classes;
pub mod generator;
pub mod keys;
pub mod pass;
pub mod priorities;
pub mod seeds;
pub mod streams;
