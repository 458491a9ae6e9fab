//! Holds the aggregates and window functions that are ours, and our wrappers of DataFusion's.

mod adapted;
mod distinct_texts;
mod extreme;
mod stoppable_window;
mod total;

pub use adapted::{Adapted, deduplicating, for_windows, is};
pub use distinct_texts::count_distinct_texts;
pub use extreme::Extreme;
pub use stoppable_window::{StoppableWindow, stoppable_window};
pub use total::{Finish, Total, TotalKind};
