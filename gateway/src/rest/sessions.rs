//! Serves Kyuubi's routes for sessions, and for starting operations in them.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::extract::Path;
use chrono::Utc;
use cubegate_conf::keys;
use cubegate_protocol::{Metadata, OpenSession, Request, Statement, Topic, hive};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;
use uuid::Uuid;

use super::Routes;
use super::caller::Caller;
use super::failure::{Answer, Failure};
use super::listings::{Operation, Session, SessionFacts};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(open_session, list_sessions))
        .routes(routes!(count_sessions))
        .routes(routes!(count_statements))
        .routes(routes!(get_session, close_session))
        .routes(routes!(get_info))
        .routes(routes!(list_operations))
        .routes(routes!(start_statement))
        .routes(routes!(start_question))
}

#[derive(Deserialize, ToSchema)]
struct Opening {
    /// Settings, `use:database`, `set:hivevar:NAME` and `hive.server2.proxy.user`.
    configs: Option<BTreeMap<String, String>>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Opened {
    identifier: Uuid,
    /// The gateway that answers. The session goes on at any other too.
    kyuubi_instance: String,
}

/// Open a session
#[utoipa::path(post, path = "/sessions", responses((status = OK, body = Opened)))]
async fn open_session(caller: Caller, Json(opening): Json<Opening>) -> Answer<Json<Opened>> {
    let errand = caller.errand(OpenSession::from_configuration(opening.configs.unwrap_or_default())).await?;
    Ok(Json(Opened { identifier: errand.hand_over().0.id, kyuubi_instance: caller.api.address.clone() }))
}

/// Returns the wanted sessions of all engines that answer, oldest first.
pub async fn sessions_of(caller: &Caller, wanted: impl Fn(&str, &str) -> bool) -> Answer<Vec<Session>> {
    let (engines, mut sessions) = (caller.api.control.ask_all(&Topic::Sessions).await?, Vec::new());
    for running in &engines {
        let own = running.report.iter().flat_map(|report| &report.sessions);
        sessions.extend(own.filter(|it| wanted(&it.user, &it.login)).map(|it| (&running.engine, it)));
    }
    sessions.sort_by_key(|(_, session)| session.opened);
    Ok(sessions
        .into_iter()
        .map(|(engine, it)| Session::new(&caller.api.address, engine, it.clone()))
        .collect())
}

/// The caller's sessions, on all gateways and fronts
#[utoipa::path(get, path = "/sessions", responses((status = OK, body = [Session])))]
async fn list_sessions(caller: Caller) -> Answer<Json<Vec<Session>>> {
    sessions_of(&caller, |_, login| login == caller.user.name()).await.map(Json)
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct SessionCount {
    open_session_count: usize,
}

/// Count all sessions for an administrator, else the caller's
#[utoipa::path(get, path = "/sessions/count", responses((status = OK, body = SessionCount)))]
async fn count_sessions(caller: Caller) -> Answer<Json<SessionCount>> {
    let who = caller.principal().await?;
    let sessions = sessions_of(&caller, |_, login| who.is_administrator || login == who.user.name()).await?;
    Ok(Json(SessionCount { open_session_count: sessions.len() }))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct StatementCount {
    /// `server.limit.statements.running`
    exec_pool_size: usize,
    exec_pool_active_count: usize,
    /// Those beyond that limit in their engine.
    exec_pool_work_queue_size: usize,
}

/// Count the caller's statements that have not ended
#[utoipa::path(get, path = "/sessions/execPool/statistic", responses((status = OK, body = StatementCount)))]
async fn count_statements(caller: Caller) -> Answer<Json<StatementCount>> {
    let (name, settings) = (caller.user.name(), &caller.api.gateway.engines.launcher.settings);
    let most = settings.for_user(name).get(&keys::MOST_RUNNING).get().into();
    let mut count =
        StatementCount { exec_pool_size: most, exec_pool_active_count: 0, exec_pool_work_queue_size: 0 };
    for report in caller.api.control.ask_all(&Topic::Sessions).await?.into_iter().flat_map(|it| it.report) {
        let running: usize =
            report.sessions.iter().filter(|it| it.user == name).map(|it| it.running_statements).sum();
        count.exec_pool_active_count += running.min(most);
        count.exec_pool_work_queue_size += running.saturating_sub(most);
    }
    Ok(Json(count))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct SessionEvent {
    session_id: Uuid,
    /// The same, since the engine issues it.
    remote_session_id: Uuid,
    /// The HiveServer2 protocol between gateway and engine.
    client_version: i32,
    client_ip: String,
    server_ip: String,
    event_time: i64,
    opened_time: i64,
    start_time: i64,
    /// -1, and no exception, since only open sessions are kept.
    end_time: i64,
    exception: Option<String>,
    #[serde(flatten)]
    facts: SessionFacts,
}

/// Describe a session
#[utoipa::path(get, path = "/sessions/{session}", responses((status = OK, body = SessionEvent)))]
async fn get_session(caller: Caller, Path(session): Path<Uuid>) -> Answer<Json<SessionEvent>> {
    let (engine, mut report) = caller.session_report(session).await?;
    let found = report.sessions.remove(0);
    Ok(Json(SessionEvent {
        session_id: session,
        remote_session_id: session,
        client_version: hive::PROTOCOL_V10,
        client_ip: found.address.clone(),
        server_ip: caller.api.address.clone(),
        event_time: Utc::now().timestamp_millis(),
        opened_time: found.opened.timestamp_millis(),
        start_time: found.opened.timestamp_millis(),
        end_time: -1,
        exception: None,
        facts: SessionFacts::new(&engine, found),
    }))
}

/// Close a session and its operations
#[utoipa::path(delete, path = "/sessions/{session}", responses((status = OK)))]
async fn close_session(caller: Caller, Path(session): Path<Uuid>) -> Answer<()> {
    let handle = caller.session(session).await?;
    caller.backend().ping(&caller.user, handle).await?;
    Ok(caller.backend().close_session(&caller.user, handle).await?)
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Info {
    info_type: &'static str,
    info_value: String,
}

/// One of ODBC's facts, such as 17 for the product's name
#[utoipa::path(get, path = "/sessions/{session}/info/{number}", responses((status = OK, body = Info)))]
async fn get_info(caller: Caller, Path((session, number)): Path<(Uuid, i32)>) -> Answer<Json<Info>> {
    caller.backend().ping(&caller.user, caller.session(session).await?).await?;
    let (info_type, value) = hive::info(number, &caller.user)?;
    Ok(Json(Info { info_type, info_value: value.to_string() }))
}

/// A session's open operations, oldest first
#[utoipa::path(get, path = "/sessions/{session}/operations", responses((status = OK, body = [Operation])))]
async fn list_operations(caller: Caller, Path(session): Path<Uuid>) -> Answer<Json<Vec<Operation>>> {
    let mut operations = caller.session_report(session).await?.1.operations;
    operations.sort_by_key(|operation| operation.started);
    Ok(Json(operations.into_iter().map(|it| Operation::new(&caller.api.address, it)).collect()))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct StatementRequest {
    statement: String,
    /// If not, the call waits for the result, and fails if the statement does.
    run_async: Option<bool>,
    /// In seconds. 0 means no limit.
    query_timeout: Option<u64>,
    /// Settings for this statement alone.
    conf_overlay: Option<BTreeMap<String, String>>,
}

#[derive(Serialize, ToSchema)]
struct Started {
    identifier: Uuid,
}

async fn start(caller: &Caller, session: Uuid, request: Request, waits: bool) -> Answer<Json<Started>> {
    let operation = if waits {
        let mut errand = caller.errand_in(session).await?;
        let (operation, _) = errand.run(request).await?;
        errand.hand_over();
        operation
    } else {
        caller.backend().start(&caller.user, caller.session(session).await?, request).await?
    };
    Ok(Json(Started { identifier: operation.0.id }))
}

/// Start a statement
#[utoipa::path(post, path = "/sessions/{session}/operations/statement", responses((status = OK, body = Started)))]
async fn start_statement(
    caller: Caller,
    Path(session): Path<Uuid>,
    Json(asked): Json<StatementRequest>,
) -> Answer<Json<Started>> {
    let statement = Statement {
        sql: asked.statement,
        settings: asked.conf_overlay.unwrap_or_default(),
        timeout: asked.query_timeout.filter(|seconds| *seconds > 0).map(Duration::from_secs),
        ..Statement::default()
    };
    start(&caller, session, Request::Statement(statement), asked.run_async != Some(true)).await
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
enum Question {
    TypeInfo,
    Catalogs,
    Schemas,
    Tables,
    TableTypes,
    Columns,
    Functions,
    PrimaryKeys,
    CrossReference,
}

/// LIKE patterns. One that is left out matches all.
#[derive(Default, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Patterns {
    schema_name: Option<String>,
    table_name: Option<String>,
    table_types: Option<Vec<String>>,
    column_name: Option<String>,
    function_name: Option<String>,
}

/// Ask one of JDBC's catalog questions
#[utoipa::path(
    post,
    path = "/sessions/{session}/operations/{question}",
    params(("session" = Uuid, Path), ("question" = inline(Question), Path)),
    request_body = Option<Patterns>,
    responses((status = OK, body = Started))
)]
async fn start_question(
    caller: Caller,
    Path((session, question)): Path<(Uuid, Question)>,
    body: axum::body::Bytes,
) -> Answer<Json<Started>> {
    // Kyuubi's clients send some requests with the content type of JSON, but no body.
    let patterns = if body.is_empty() { Ok(None) } else { serde_json::from_slice::<Option<Patterns>>(&body) };
    let patterns =
        patterns.map_err(|cause| Failure::bad_request(format!("the body does not fit: {cause}")))?;
    let Patterns { schema_name: schema, table_name: table, table_types, column_name, function_name } =
        patterns.unwrap_or_default();
    let metadata = match question {
        Question::TypeInfo => Metadata::TypeInfo,
        Question::Catalogs => Metadata::Catalogs,
        Question::Schemas => Metadata::Schemas { schema },
        Question::Tables => Metadata::Tables { schema, table, types: table_types.unwrap_or_default() },
        Question::TableTypes => Metadata::TableTypes,
        Question::Columns => Metadata::Columns { schema, table, column: column_name },
        Question::Functions => Metadata::Functions { function: function_name },
        Question::PrimaryKeys => Metadata::PrimaryKeys,
        Question::CrossReference => Metadata::CrossReference,
    };
    start(&caller, session, Request::Metadata(metadata), true).await
}
