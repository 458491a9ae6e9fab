//! The ways to run a plan.

use cubegate_optimizer::rules::Effort;
use datafusion::common::extensions_options;
use datafusion::config::ConfigExtension;

/// How a plan is run.
#[derive(Clone, Copy, PartialEq)]
pub enum RunMode {
    Parallel,
    /// One thread, unless the plan turns out to read much of a cuboid.
    Serial,
    /// The same, for a plan that [`short_path::suits`].
    Short,
    /// One thread, even if memory runs short, so that a file's rows come in order.
    Ordered,
    /// Batches are small, and joins sort and merge. That is slower than hashing, but only it can spill.
    LowMemory,
    /// One thread, and no rule that a plan can run without.
    Unoptimized,
    /// One thread, and only the rules that keep a plan from reading or comparing everything.
    FewRules,
    /// For Ballista's executors, whose tasks share nothing.
    Cluster,
}

extensions_options! {
    /// Only the options of [`RunMode::Cluster`] have it.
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
