//! Defines the reports in which an engine tells gateways and operators about itself.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::ErrorKind;

/// The upper bounds, in seconds, by which statements are counted.
pub const DURATIONS: [f64; 12] =
    [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 60.0, 600.0, f64::INFINITY];

/// What a report is to list.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    Sessions,
    /// One session, with its operations.
    Session(Uuid),
    Operations,
    Operation(Uuid),
    /// The latest queries, of one user or of all.
    Queries {
        user: Option<String>,
        most: usize,
    },
    Usage,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EngineReport {
    /// Whether the engine still runs its initial SQL.
    pub is_starting: bool,
    pub is_draining: bool,
    pub sessions: Vec<SessionReport>,
    pub operations: Vec<OperationReport>,
    pub queries: Vec<Query>,
    pub usage: Usage,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SessionReport {
    pub id: Uuid,
    pub user: String,
    /// The user who logged in and holds the handle. It differs from `user` if the login acts as a proxy.
    pub login: String,
    pub front: String,
    pub address: String,
    /// The settings that the session was opened with, without secrets.
    pub settings: BTreeMap<String, String>,
    pub database: String,
    pub opened: DateTime<Utc>,
    pub idle: Duration,
    pub started_statements: u64,
    pub running_statements: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OperationReport {
    pub id: Uuid,
    pub session: Uuid,
    pub user: String,
    pub login: String,
    /// The start of the statement's text, without secrets.
    pub statement: String,
    pub started: DateTime<Utc>,
    /// When the last row was computed.
    pub ended: Option<DateTime<Utc>>,
    pub outcome: Option<Outcome>,
    pub error: Option<String>,
    /// How much is done, from 0 to 1, and the step.
    pub progress: Option<(f64, String)>,
    pub route: Option<Route>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub enum Outcome {
    #[serde(rename = "finished")]
    Finished,
    #[serde(rename = "failed")]
    Failed,
    #[serde(rename = "canceled")]
    Canceled,
    #[serde(rename = "timed out")]
    TimedOut,
}

impl Outcome {
    pub fn of(failure: Option<ErrorKind>) -> Self {
        match failure {
            None => Self::Finished,
            Some(ErrorKind::Canceled) => Self::Canceled,
            Some(ErrorKind::TimedOut) => Self::TimedOut,
            Some(_) => Self::Failed,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Finished => "finished",
            Self::Failed => "failed",
            Self::Canceled => "canceled",
            Self::TimedOut => "timed out",
        }
    }
}

/// Where a query's rows came from, and why.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Route {
    /// `cube`, `hybrid`, `source` or `cache`.
    pub kind: String,
    /// Whether, but for the cache, it reads fact rows from a table.
    pub reads_source: bool,
    pub cuboids: Vec<Hit>,
    /// Why it read the source.
    pub reasons: Vec<String>,
    /// `CREATE CUBE` statements that would answer it.
    pub advice: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Hit {
    /// With its database.
    pub cube: String,
    pub cuboid: String,
    pub rows: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Query {
    /// That of its operation.
    pub id: Uuid,
    pub session: Uuid,
    pub user: String,
    /// Its start, without secrets.
    pub statement: String,
    #[serde(with = "chrono::serde::ts_milliseconds")]
    #[schema(value_type = i64)]
    pub started: DateTime<Utc>,
    pub milliseconds: f64,
    pub state: Outcome,
    pub rows: Option<u64>,
    pub error: Option<String>,
    pub route: Route,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub sessions: usize,
    pub running_statements: usize,
    pub jobs: usize,
    /// How long the engine has had no session. This is `None` if it has a session or a job, or still expects its first.
    #[serde(default)]
    pub vacant_for: Option<Duration>,
    /// The bytes that queries and builds hold. `memory_limit` is what they may hold.
    pub memory: usize,
    pub memory_limit: usize,
    /// The timings of the statements since the engine started.
    pub statements: Vec<Timings>,
    /// The figures of each stream, which only the job engine reports.
    #[serde(default)]
    pub streams: Vec<StreamUsage>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StreamUsage {
    /// The stream's name, with its database.
    pub name: String,
    /// The offsets that are not stored yet, or `None` while the stream's brokers do not answer.
    pub lag: Option<u64>,
    pub rejected_events: u64,
    pub lost_offsets: u64,
}

/// The durations of the statements that had the same route and the same outcome.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timings {
    /// The kind of route, or `none` for statements that ran no query.
    pub route: String,
    pub outcome: Outcome,
    pub seconds: f64,
    /// The number of statements in each bucket of [`DURATIONS`]. Each counts only in the first bucket that holds it.
    pub counts: [u64; DURATIONS.len()],
}
