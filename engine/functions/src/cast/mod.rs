//! Implements the casts in which Arrow's own would lose something.

mod convert;
mod structs;

pub use convert::{Convert, convert, converted, converted_type, opaque_cast, require_cast, with_own_casts};
pub use structs::{are_shuffled, have_other_names, renamed};
