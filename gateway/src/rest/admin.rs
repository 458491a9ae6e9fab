//! Kyuubi's routes for administration. They cover the whole deployment.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, Query};
use cubegate_conf::{ShareLevel, Value, keys};
use cubegate_ha::{EngineKey, Entry, Space};
use cubegate_protocol::{ErrorKind, OpenSession, Principal, Topic, User};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use uuid::Uuid;

use super::Routes;
use super::caller::Caller;
use super::failure::{Answer, Failure};
use super::listings::{Operation, SESSION_TYPE, Session};
use super::sessions::sessions_of;
use crate::Running;
use crate::placement::owner_at;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_all_sessions))
        .routes(routes!(close_any_session))
        .routes(routes!(list_all_operations))
        .routes(routes!(close_any_operation))
        .routes(routes!(list_engines, stop_engines))
        .routes(routes!(stop_engine))
        .routes(routes!(list_gateways))
        .routes(routes!(drain_gateway))
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
struct Among {
    /// Names, with commas between them.
    users: Option<String>,
    /// All are `INTERACTIVE`.
    session_type: Option<String>,
}

impl Among {
    fn includes(&self, user: &str) -> bool {
        let [users, kind] =
            [&self.users, &self.session_type].map(|it| it.as_deref().filter(|it| !it.is_empty()));
        users.is_none_or(|users| users.split(',').any(|name| name == user))
            && kind.is_none_or(|kind| kind.eq_ignore_ascii_case(SESSION_TYPE))
    }
}

/// Everybody's sessions
#[utoipa::path(get, path = "/admin/sessions", params(Among), responses((status = OK, body = [Session])))]
async fn list_all_sessions(caller: Caller, Query(among): Query<Among>) -> Answer<Json<Vec<Session>>> {
    caller.require_administrator("list all sessions").await?;
    sessions_of(&caller, |user, _| among.includes(user)).await.map(Json)
}

/// Close anybody's session
#[utoipa::path(delete, path = "/admin/sessions/{session}", responses((status = OK)))]
async fn close_any_session(caller: Caller, Path(session): Path<Uuid>) -> Answer<()> {
    caller.require_administrator("close others' sessions").await?;
    Ok(caller.api.control.close_session(session).await?)
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
struct InSession {
    session_handle: Option<Uuid>,
}

/// Everybody's open operations, oldest first
#[utoipa::path(get, path = "/admin/operations", params(Among, InSession), responses((status = OK, body = [Operation])))]
async fn list_all_operations(
    caller: Caller,
    Query(among): Query<Among>,
    Query(within): Query<InSession>,
) -> Answer<Json<Vec<Operation>>> {
    caller.require_administrator("list all operations").await?;
    let engines =
        caller.api.control.ask_all(&within.session_handle.map_or(Topic::Operations, Topic::Session)).await?;
    let mut operations =
        Vec::from_iter(engines.into_iter().flat_map(|it| it.report).flat_map(|it| it.operations));
    operations.retain(|operation| among.includes(&operation.user));
    operations.sort_by_key(|operation| operation.started);
    Ok(Json(operations.into_iter().map(|it| Operation::new(&caller.api.address, it)).collect()))
}

/// Cancel and close anybody's operation
#[utoipa::path(delete, path = "/admin/operations/{operation}", responses((status = OK)))]
async fn close_any_operation(caller: Caller, Path(operation): Path<Uuid>) -> Answer<()> {
    caller.require_administrator("close others' operations").await?;
    Ok(caller.api.control.close_operation(operation).await?)
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
struct Choice {
    /// By default the user's `engine.share.level`.
    sharelevel: Option<String>,
    /// By default all for a list, and `default` for stopping.
    subdomain: Option<String>,
    /// Whose engines, if not the caller's.
    #[serde(alias = "hive.server2.proxy.user")]
    proxy_user: Option<String>,
}

impl Choice {
    async fn engines(self, caller: &Caller, usual_subdomain: Option<&str>) -> Answer<Vec<Entry>> {
        let given = |value: Option<String>| value.filter(|value| !value.is_empty());
        let (gateway, own) = (&caller.api.gateway, caller.principal().await?);
        let who = match given(self.proxy_user) {
            None => own,
            Some(name) if own.is_administrator => gateway.directory.principal(&User::new(&name)?).await?,
            Some(name) => {
                let acting =
                    OpenSession::from_configuration([("hive.server2.proxy.user".to_owned(), name)].into());
                gateway.directory.session_user(&caller.user, &acting).await?
            }
        };
        let level = match given(self.sharelevel) {
            Some(name) => ShareLevel::parse(&name)
                .map_err(|expected| Failure::bad_request(format!("sharelevel is {expected}")))?,
            None => gateway.engines.launcher.settings.for_user(who.user.name()).get(&keys::SHARE_LEVEL),
        };
        let subdomain =
            given(self.subdomain).map(|name| name.to_lowercase()).or(usual_subdomain.map(str::to_owned));
        let (owner, mut engines) =
            (owner_at(level, &who).await?, caller.api.control.list(&Space::RunningEngines).await?);
        engines.retain(|engine| {
            let key = engine.key();
            key.level == level.name()
                && key.owner == owner
                && subdomain.as_ref().is_none_or(|it| key.subdomain == *it)
        });
        Ok(engines)
    }
}

fn is_personal(key: &EngineKey) -> bool {
    [ShareLevel::Connection, ShareLevel::User].iter().any(|level| level.name() == key.level)
}

fn may_manage(who: &Principal, key: &EngineKey) -> bool {
    who.is_administrator || is_personal(key) && key.owner == who.user.name()
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Reach {
    /// Instead of the chosen ones, all that the caller may stop.
    all: Option<bool>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Engine {
    id: String,
    version: String,
    /// The owner.
    user: String,
    engine_type: &'static str,
    /// Also `JOB`.
    sharelevel: String,
    subdomain: String,
    instance: String,
    namespace: String,
    attributes: BTreeMap<&'static str, String>,
    pid: u32,
    /// `starting`, `serving`, `draining` or `unreachable`.
    state: &'static str,
    /// This and the next three are null if it is unreachable.
    sessions: Option<usize>,
    running_statements: Option<usize>,
    memory: Option<usize>,
    memory_limit: Option<usize>,
}

/// List engines
#[utoipa::path(get, path = "/admin/engine", params(Choice, Reach), responses((status = OK, body = [Engine])))]
async fn list_engines(
    caller: Caller,
    Query(choice): Query<Choice>,
    Query(reach): Query<Reach>,
) -> Answer<Json<Vec<Engine>>> {
    let entries = if reach.all == Some(true) {
        let (who, all) = (caller.principal().await?, caller.api.control.list(&Space::RunningEngines).await?);
        all.into_iter().filter(|engine| may_manage(&who, &engine.key())).collect()
    } else {
        choice.engines(&caller, None).await?
    };
    let engines = caller.api.control.ask(entries, &Topic::Usage).await.into_iter().map(|running| {
        let (state, Running { engine, report }) = (running.state(), running);
        let (key, usage) = (engine.key(), report.as_ref().ok().map(|report| &report.usage));
        Engine {
            version: engine.attribute(Entry::VERSION).to_owned(),
            engine_type: "CUBEGATE",
            namespace: namespace(&caller),
            attributes: [
                ("kyuubi.engine.id", engine.id.clone()),
                ("kyuubi.engine.url", engine.address.clone()),
            ]
            .into(),
            id: engine.id,
            user: key.owner,
            sharelevel: key.level,
            subdomain: key.subdomain,
            instance: engine.address,
            pid: engine.pid,
            state,
            sessions: usage.map(|usage| usage.sessions),
            running_statements: usage.map(|usage| usage.running_statements),
            memory: usage.map(|usage| usage.memory),
            memory_limit: usage.map(|usage| usage.memory_limit),
        }
    });
    Ok(Json(engines.collect()))
}

fn namespace(caller: &Caller) -> String {
    caller.api.gateway.engines.launcher.settings.get(&keys::HA_NAMESPACE)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Manner {
    /// Stop at once, and wait until the process is gone. If not, it drains.
    kill: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct Notice {
    message: String,
}

/// Stop the chosen engines
#[utoipa::path(delete, path = "/admin/engine", params(Choice, Manner), responses((status = OK, body = Notice)))]
async fn stop_engines(
    caller: Caller,
    Query(choice): Query<Choice>,
    Query(manner): Query<Manner>,
) -> Answer<Json<Notice>> {
    let (engines, mut outcomes) = (choice.engines(&caller, Some("default")).await?, Vec::new());
    if engines.is_empty() {
        return Err(ErrorKind::UnknownHandle.error("no such engine is running").into());
    }
    for engine in &engines {
        if !is_personal(&engine.key()) {
            caller.require_administrator("stop a shared engine").await?;
        }
        outcomes.push(caller.api.control.stop_engine(engine, manner.kill == Some(true)).await?);
    }
    Ok(Json(Notice { message: outcomes.join(". ") }))
}

/// Stop an engine by its id
#[utoipa::path(delete, path = "/admin/engine/{engine}", params(Manner), responses((status = OK, body = Notice)))]
async fn stop_engine(
    caller: Caller,
    Path(engine): Path<String>,
    Query(manner): Query<Manner>,
) -> Answer<Json<Notice>> {
    let engine = caller.api.control.engine(&engine).await?;
    if !may_manage(&caller.principal().await?, &engine.key()) {
        return Err(ErrorKind::Forbidden
            .error("only an administrator can stop others' or shared engines")
            .into());
    }
    Ok(Json(Notice { message: caller.api.control.stop_engine(&engine, manner.kill == Some(true)).await? }))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Server {
    /// Its id.
    node_name: String,
    namespace: String,
    /// The address of its binary Thrift port.
    instance: String,
    host: String,
    port: u16,
    /// `version` and `pid`.
    attributes: BTreeMap<&'static str, String>,
    /// `Running` or `Draining`.
    status: &'static str,
}

/// List gateways
#[utoipa::path(get, path = "/admin/server", responses((status = OK, body = [Server])))]
async fn list_gateways(caller: Caller) -> Answer<Json<Vec<Server>>> {
    caller.require_administrator("list gateways").await?;
    let gateways = caller.api.control.gateways().await?.into_iter().map(|(gateway, is_serving)| {
        let (host, port) = gateway.address.rsplit_once(':').unwrap_or_default();
        Server {
            namespace: namespace(&caller),
            host: host.to_owned(),
            port: port.parse().unwrap_or(0),
            attributes: [
                ("version", gateway.attribute(Entry::VERSION).to_owned()),
                ("pid", gateway.pid.to_string()),
            ]
            .into(),
            status: if is_serving { "Running" } else { "Draining" },
            node_name: gateway.id,
            instance: gateway.address,
        }
    });
    Ok(Json(gateways.collect()))
}

/// Drain a gateway
#[utoipa::path(delete, path = "/admin/server/{server}", responses((status = OK, body = Notice)))]
async fn drain_gateway(caller: Caller, Path(server): Path<String>) -> Answer<Json<Notice>> {
    caller.require_administrator("drain a gateway").await?;
    Ok(Json(Notice { message: caller.api.control.drain_gateway(&server).await? }))
}
