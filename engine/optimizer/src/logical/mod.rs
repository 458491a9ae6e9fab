//! Holds the rules that rewrite logical plans. [`crate::rules`] has their order.
//!
//! A rule is here only if it holds for NULL, empty input, lossy casts, NaN and -0, volatile functions and errors.
//! `tests/judge` compares the answers of plans with these rules and without.

mod distinct;
mod filters;
mod nested_keys;
mod order_keys;
mod recursion;
mod repeated;
mod several_distinct;
mod stages;
mod stock;
mod volatile;
mod windows;

pub use distinct::{count_distinct_texts_compactly, distinct_as_grouping, group_twice_for_distinct};
pub use filters::{keyed, push_down_filters};
pub use nested_keys::sort_nested_by_bytes;
pub use order_keys::compute_order_keys;
pub use recursion::allow_null_in_recursion;
pub use repeated::share_repeated;
pub use several_distinct::group_for_each_distinct;
pub use stages::Stages;
pub use stock::{apply_stock_rule, prune_columns};
pub use volatile::hoist_volatile_calls;
pub use windows::merge_equal_calls;
