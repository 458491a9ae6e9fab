//! Holds the rules that choose by estimated cost. They run on a finalized plan whose tables are [`Planned`].

mod estimate;
mod estimator;
mod join_graph;
mod join_order;
mod long_windows;
mod planned;
mod pre_aggregation;
mod selectivity;
mod sharing;

pub use estimate::Estimate;
pub use estimator::Estimator;
pub use join_order::order_joins;
pub use long_windows::group_long_partitions;
pub use planned::Planned;
pub use pre_aggregation::group_below_joins;
pub use selectivity::ColumnEstimate;
pub use sharing::inline_cheap_shares;
