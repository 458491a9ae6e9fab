//! Keeps DataFusion's optimizers from changing an answer. Each mend here has its query in `tests/sql/optimizer.slt`,
//! which tells when a new release has made it needless.

mod logical;
mod physical;
mod settle;

pub use logical::{PlainGroupingArguments, logical_rules};
#[cfg(feature = "cluster")]
pub use physical::Opaque;
pub use physical::physical_rules;
pub use settle::settle;
