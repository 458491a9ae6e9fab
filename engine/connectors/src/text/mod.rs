//! Parses values that come as text from files, databases and events. One that does not fit its column never becomes
//! NULL.

mod digits;
mod guess;
mod json;
mod looks;
mod values;

pub use guess::{JsonShape, TypeGuess};
pub use json::{JsonColumns, entries_of, quote_specials};
pub use looks::Place;
pub use values::{Notation, Separators, Style, split};
