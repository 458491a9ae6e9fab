//! Declares the run modes, which decide a plan's threads, its kind of joins and the optimizer's effort.

use cubegate_optimizer::rules::Effort;
use datafusion::common::extensions_options;
use datafusion::config::ConfigExtension;

/// How a plan is run.
#[derive(Clone, Copy, PartialEq)]
pub enum RunMode {
    Parallel,
    /// The plan runs on one thread, unless it turns out to read much of a cuboid.
    Serial,
    /// A serial plan takes the short path, because `compute::short_path` finds that it suits.
    Short,
    /// The plan runs on one thread even if memory runs short, so that a file's rows come in order.
    Ordered,
    /// Batches are small, and joins sort and merge. That is slower than hashing, but hash joins cannot spill.
    LowMemory,
    /// The plan runs on one thread, and gets only the rules that it cannot run without.
    Unoptimized,
    /// The plan runs on one thread, and gets only the rules that keep it from reading or comparing everything.
    FewRules,
    /// The plan is made for Ballista's executors, whose tasks share nothing.
    Cluster,
}

extensions_options! {
    /// A marker that only the options of [`RunMode::Cluster`] have.
    pub struct ForCluster {}
}

impl ConfigExtension for ForCluster {
    const PREFIX: &str = "cubegate";
}

impl RunMode {
    pub fn effort(self) -> Effort {
        match self {
            Self::Unoptimized => Effort::None,
            Self::FewRules => Effort::Light,
            Self::Short => Effort::ShortPath,
            Self::Cluster => Effort::Cluster,
            Self::Parallel | Self::Serial | Self::Ordered | Self::LowMemory => Effort::Full,
        }
    }
}
