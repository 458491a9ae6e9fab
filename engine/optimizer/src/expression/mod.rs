//! Holds the rewrites of single expressions: simplifying, guarding what can fail, and comparing floats.

mod decimals;
mod floats;
mod guards;
mod simplify;

pub use decimals::with_decimal_kernels;
pub use floats::normalize_floats;
pub use guards::{guard_arguments, guard_fallible};
pub use simplify::{Simplifier, constant_of, executable, simplify_plan};
