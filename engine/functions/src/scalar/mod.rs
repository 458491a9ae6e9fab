//! Holds the built-in scalar functions, in a table for each family.

mod arrays;
mod bytes;
mod date_kernels;
mod dates;
mod growing;
mod items;
mod json;
mod library;
mod matching;
mod math;
mod numbers;
mod patterns;
mod printf;
mod regex_syntax;
mod rounding;
mod text;
mod url;

pub use growing::growing_functions;

use crate::builtin::{Builtin, CONVERSIONS};

/// Of two functions with the same name and dialect, the earlier is used.
pub static TABLES: &[&[Builtin]] = &[
    dates::FUNCTIONS,
    patterns::FUNCTIONS,
    numbers::FUNCTIONS,
    rounding::FUNCTIONS,
    math::FUNCTIONS,
    text::FUNCTIONS,
    printf::FUNCTIONS,
    matching::FUNCTIONS,
    bytes::FUNCTIONS,
    arrays::FUNCTIONS,
    json::FUNCTIONS,
    url::FUNCTIONS,
    CONVERSIONS,
    library::FUNCTIONS,
];
