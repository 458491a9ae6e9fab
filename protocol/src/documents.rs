//! Defines the documents in which an engine describes cubes and jobs to a user. The REST API returns these types.

use chrono::serde::{ts_milliseconds, ts_milliseconds_option};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

/// Chooses the documents to return. Names are whole, in any letter case. `None` stands for all that the user may see.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Cubes {
        database: Option<String>,
        name: Option<String>,
    },
    Cuboids {
        database: String,
        cube: String,
    },
    /// A job comes with its log only if it is asked for by id.
    Jobs {
        id: Option<Uuid>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cube {
    pub id: Uuid,
    pub database: String,
    pub name: String,
    pub owner: String,
    /// `ready`, `partial`, `outdated`, `stale`, `damaged`, `unbuilt` or `disabled`.
    pub status: String,
    /// What it lacks.
    pub reason: Option<String>,
    pub bytes: u64,
    pub cuboid_count: usize,
    /// As `SHOW CREATE CUBE` gives it.
    pub statement: String,
    /// The fact table comes first.
    pub tables: Vec<CubeTable>,
    pub dimensions: Vec<Dimension>,
    pub measures: Vec<Measure>,
    pub partitioning: Option<Partitioning>,
    pub segments: Vec<Segment>,
    /// The fact rows that no valid segment holds, as far as a build has seen them.
    pub holes: Vec<Hole>,
    /// The fact files that no build has seen, whose ranges are therefore not known.
    pub new_files: usize,
    #[serde(default)]
    pub is_on_stream: bool,
    /// A stream's stored events that no valid segment holds. The windows that are `READY` are the segments.
    #[serde(default)]
    pub windows: Vec<StreamWindow>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StreamWindow {
    pub range: Span,
    /// `ACTIVE`, `IMMUTABLE` or `REMOTE_PERSISTED`.
    pub state: String,
    pub rows: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CubeTable {
    pub database: String,
    pub name: String,
    /// The name, with a number if the cube has it twice.
    pub alias: String,
    /// None for the fact table, and if the cube no longer fits its tables.
    pub join: Option<Join>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Join {
    /// `inner` or `left`.
    pub kind: String,
    /// The places in `tables` of those that it hangs from.
    pub parents: Vec<usize>,
    pub keys: Vec<JoinKey>,
}

/// Each side is `alias.column`, or an expression of such.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct JoinKey {
    pub foreign: String,
    pub own: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Dimension {
    pub name: String,
    pub sql: String,
    /// The place in `tables`, if it reads only one.
    pub table: Option<usize>,
    /// Set if it is a plain column.
    pub column: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Measure {
    pub name: String,
    pub sql: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Partitioning {
    pub column: String,
    pub format: Option<String>,
    /// `HOUR`, `DAY`, `MONTH` or `YEAR`.
    pub every: String,
}

/// The end is not included. Both ends are null for rows without a time.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Span {
    #[serde(with = "ts_milliseconds_option")]
    #[schema(value_type = Option<i64>)]
    pub start: Option<DateTime<Utc>>,
    #[serde(with = "ts_milliseconds_option")]
    #[schema(value_type = Option<i64>)]
    pub end: Option<DateTime<Utc>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Segment {
    pub id: Uuid,
    /// `ready`, `outdated`, `stale` or `damaged`.
    pub status: String,
    /// Why it is not used.
    pub reason: Option<String>,
    pub range: Span,
    /// Of the fact table.
    pub rows: Option<u64>,
    pub bytes: Option<u64>,
    #[serde(with = "ts_milliseconds")]
    #[schema(value_type = i64)]
    pub built: DateTime<Utc>,
    pub job: Uuid,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Hole {
    pub range: Span,
    pub rows: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cuboid {
    /// As a route names it.
    pub name: String,
    pub dimensions: Vec<String>,
    pub is_table_index: bool,
    /// Null until it is built.
    pub rows: Option<u64>,
    pub bytes: Option<u64>,
    /// The queries of the history that were routed to it. Null unless the user may read the tables whole.
    pub hits: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Job {
    pub id: Uuid,
    pub database: String,
    pub cube: String,
    /// `build`, `refresh`, `merge` or `backfill`.
    pub kind: String,
    /// `pending`, `running`, `paused`, `finished`, `failed` or `canceled`.
    pub state: String,
    pub step: Option<String>,
    /// From 0 to 1.
    pub progress: f64,
    pub range: Span,
    pub priority: i32,
    pub submitter: String,
    #[serde(with = "ts_milliseconds")]
    #[schema(value_type = i64)]
    pub submitted: DateTime<Utc>,
    #[serde(with = "ts_milliseconds_option")]
    #[schema(value_type = Option<i64>)]
    pub started: Option<DateTime<Utc>>,
    #[serde(with = "ts_milliseconds_option")]
    #[schema(value_type = Option<i64>)]
    pub ended: Option<DateTime<Utc>>,
    pub engine: Option<String>,
    pub attempts: u32,
    pub error: Option<String>,
    /// Null in lists, and unless the user may read the cube's tables whole.
    pub log: Option<String>,
}
