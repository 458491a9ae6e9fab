//! Describes sessions and operations with the field names that Kyuubi uses.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use cubegate_ha::Entry;
use cubegate_protocol::report::{OperationReport, Outcome, Route, SessionReport};
use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

/// Kyuubi's other type is BATCH.
pub const SESSION_TYPE: &str = "INTERACTIVE";

/// What a list and a single session have alike.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SessionFacts {
    user: String,
    /// The settings that it was opened with, without secrets.
    conf: BTreeMap<String, String>,
    session_type: &'static str,
    session_name: String,
    engine_id: String,
    engine_name: String,
    engine_url: String,
    total_operations: u64,
    running_operations: usize,
    database: String,
    /// `thrift`, `http` or `mysql`.
    front: String,
}

impl SessionFacts {
    pub fn new(engine: &Entry, session: SessionReport) -> Self {
        Self {
            user: session.user,
            session_type: SESSION_TYPE,
            session_name: session.settings.get("kyuubi.session.name").cloned().unwrap_or_default(),
            conf: session.settings,
            engine_id: engine.id.clone(),
            engine_name: engine.key().to_string(),
            engine_url: engine.address.clone(),
            total_operations: session.started_statements,
            running_operations: session.running_statements,
            database: session.database,
            front: session.front,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    identifier: Uuid,
    /// The same, since the engine issues it.
    remote_id: Uuid,
    ip_addr: String,
    create_time: i64,
    duration: i64,
    idle_time: u64,
    /// Empty, since a session that fails is not kept.
    exception: String,
    /// The gateway that answers. Any other can too.
    kyuubi_instance: String,
    #[serde(flatten)]
    facts: SessionFacts,
}

impl Session {
    pub fn new(gateway: &str, engine: &Entry, session: SessionReport) -> Self {
        Self {
            identifier: session.id,
            remote_id: session.id,
            ip_addr: session.address.clone(),
            create_time: session.opened.timestamp_millis(),
            duration: (Utc::now() - session.opened).num_milliseconds(),
            idle_time: session.idle.as_millis() as u64,
            exception: String::new(),
            kyuubi_instance: gateway.to_owned(),
            facts: SessionFacts::new(engine, session),
        }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Progress {
    /// From 0 to 1.
    progressed_percentage: f64,
    /// The step.
    footer_summary: String,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Operation {
    identifier: Uuid,
    /// The same, since the engine issues it.
    remote_id: Uuid,
    statement: String,
    /// `RUNNING_STATE`, `FINISHED_STATE`, `ERROR_STATE`, `CANCELED_STATE` or `TIMEDOUT_STATE`.
    state: &'static str,
    create_time: i64,
    start_time: i64,
    /// 0 until its last row is computed.
    complete_time: i64,
    exception: Option<String>,
    session_id: Uuid,
    session_user: String,
    session_type: &'static str,
    kyuubi_instance: String,
    /// `route` and `milliseconds`, once they are known.
    metrics: BTreeMap<&'static str, String>,
    progress: Option<Progress>,
    route: Option<Route>,
}

impl Operation {
    pub fn new(gateway: &str, operation: OperationReport) -> Self {
        let route = operation.route.as_ref().map(|route| ("route", route.kind.clone()));
        let duration = operation
            .ended
            .map(|end| ("milliseconds", (end - operation.started).num_milliseconds().to_string()));
        Self {
            identifier: operation.id,
            remote_id: operation.id,
            statement: operation.statement,
            state: match operation.outcome {
                None => "RUNNING_STATE",
                Some(Outcome::Finished) => "FINISHED_STATE",
                Some(Outcome::Failed) => "ERROR_STATE",
                Some(Outcome::Canceled) => "CANCELED_STATE",
                Some(Outcome::TimedOut) => "TIMEDOUT_STATE",
            },
            create_time: operation.started.timestamp_millis(),
            start_time: operation.started.timestamp_millis(),
            complete_time: millis(operation.ended),
            exception: operation.error,
            session_id: operation.session,
            session_user: operation.user,
            session_type: SESSION_TYPE,
            kyuubi_instance: gateway.to_owned(),
            metrics: route.into_iter().chain(duration).collect(),
            progress: operation
                .progress
                .map(|(share, step)| Progress { progressed_percentage: share, footer_summary: step }),
            route: operation.route,
        }
    }
}

/// Kyuubi and Kylin both write 0 for a time that has not come.
pub fn millis(time: Option<DateTime<Utc>>) -> i64 {
    time.map_or(0, |time| time.timestamp_millis())
}
