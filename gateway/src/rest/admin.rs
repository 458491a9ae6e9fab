//! Serves Kyuubi's routes for administration, which cover the whole deployment.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use cubegate_conf::keys;
use cubegate_ha::Entry;
use cubegate_protocol::Topic;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use uuid::Uuid;

use super::Routes;
use super::caller::Caller;
use super::failure::{Answer, Failure};
use super::listings::{Operation, SESSION_TYPE, Session};
use super::sessions::sessions_of;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_all_sessions))
        .routes(routes!(close_any_session))
        .routes(routes!(list_all_operations))
        .routes(routes!(close_any_operation))
        .routes(routes!(list_gateways))
        .routes(routes!(drain_gateway))
        .routes(routes!(refresh_settings))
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

#[derive(Serialize, ToSchema)]
pub struct Notice {
    pub message: String,
}

pub fn namespace(caller: &Caller) -> String {
    caller.api.gateway.engines.launcher.settings.get(&keys::HA_NAMESPACE)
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

/// Read the per-user settings again
///
/// The only part is `user_defaults_conf`. It holds for this gateway, and for the engines that it launches from now on.
#[utoipa::path(post, path = "/admin/refresh/{part}", responses((status = OK, body = Notice)))]
async fn refresh_settings(caller: Caller, Path(part): Path<String>) -> Answer<Json<Notice>> {
    caller.require_administrator("refresh settings").await?;
    if part != "user_defaults_conf" {
        let reason = format!("there is no {part} here; only user_defaults_conf can be refreshed");
        return Err(Failure::new(StatusCode::NOT_FOUND, reason));
    }
    let newer = (caller.api.reread)().map_err(|cause| Failure::new(StatusCode::FAILED_DEPENDENCY, cause))?;
    caller.api.gateway.engines.launcher.settings.adopt_users_of(&newer);
    Ok(Json(Notice {
        message: "The per-user settings are refreshed; running engines keep theirs".to_owned(),
    }))
}
