//! Declares the run modes, which decide a plan's threads, its kind of joins and the optimizer's effort.

use cubegate_optimizer::rules::Effort;

/// How a plan is run.
#[derive(Clone, Copy, PartialEq)]
pub enum RunMode {
    Parallel,
    /// The plan reads only cuboids, so it must be made quickly, and no table is sampled for it.
    Serial,
    /// The plan runs on one thread even if memory runs short, so that a file's rows come in order.
    Ordered,
    /// Batches are small, joins sort and merge, and no rows are shared. This is for what spilling by hash cannot divide.
    LowMemory,
    /// The plan runs on one thread, and gets only the rules that it cannot run without.
    Unoptimized,
    /// The plan runs on one thread, and gets only the rules that keep it from reading or comparing everything.
    FewRules,
    /// The plan is made for Ballista's executors, whose tasks share nothing.
    Cluster,
}

impl RunMode {
    /// Whether the plan runs on our own operators, as far as there are any.
    pub fn has_our_operators(self) -> bool {
        matches!(self, Self::Parallel | Self::Serial | Self::Ordered)
    }

    pub fn effort(self) -> Effort {
        match self {
            Self::Unoptimized => Effort::None,
            Self::FewRules => Effort::Light,
            Self::Cluster => Effort::Cluster,
            Self::Parallel | Self::Serial | Self::Ordered | Self::LowMemory => Effort::Full,
        }
    }
}
