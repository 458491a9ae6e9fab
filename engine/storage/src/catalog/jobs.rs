//! Declares what the catalog stores of a job. These types are a stored format.

use std::ops::Range;

use chrono::{DateTime, NaiveDateTime, Utc};
use serde::{Deserialize, Serialize};

use super::names::Name;
use crate::ids::{CubeId, JobId, LeaseId};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub cube: Name,
    pub cube_id: CubeId,
    pub task: Task,
    pub submitter: String,
    pub submitted: DateTime<Utc>,
    pub state: JobState,
    /// The lease under which an engine holds the job. No other engine may commit for the job.
    pub holder: Option<LeaseId>,
    /// The last engine that ran the job.
    pub engine: Option<String>,
    pub attempts: u32,
    /// How many attempts ended because their engine was lost.
    pub losses: u32,
    pub started: Option<DateTime<Utc>>,
    pub ended: Option<DateTime<Utc>>,
    /// The SQLSTATE and the message of the job's error.
    pub error: Option<(String, String)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub kind: JobKind,
    pub range: Option<Range<NaiveDateTime>>,
    pub priority: i32,
    /// Whether the session that started the job computed on the cluster.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_on_cluster: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobKind {
    Build,
    Refresh,
    Merge,
    Backfill,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Pending,
    Running,
    Paused,
    Finished,
    Failed,
    Canceled,
}

impl Task {
    pub fn whole(kind: JobKind) -> Self {
        Self { kind, range: None, priority: 0, is_on_cluster: false }
    }
}

impl JobKind {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl JobState {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn has_ended(self) -> bool {
        matches!(self, Self::Finished | Self::Failed | Self::Canceled)
    }
}
