//! Random sources: torch's, for the samplers that match torch, and a keyed one for our own.

mod keyed;
mod mt19937;
mod remainder;
pub mod seeding;
mod source;

pub use keyed::KeyedWords;
pub use mt19937::Mt19937;
pub(crate) use remainder::remainder;
pub use source::{SeededSource, WordSource};
