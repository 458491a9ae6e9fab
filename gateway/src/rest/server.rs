//! Serves the routes about the server itself and its caller: ping, version, identity and tokens.

use std::sync::Arc;

use axum::http::HeaderMap;
use axum::{Extension, Json};
use chrono::{DateTime, Utc};
use cubegate_protocol::VERSION;
use cubegate_protocol::http::Connection;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use super::caller::Caller;
use super::failure::{Answer, Failure};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(ping))
        .routes(routes!(version))
        .routes(routes!(me))
        .routes(routes!(issue_token))
}

/// Check the login
#[utoipa::path(get, path = "/ping", responses((status = OK, body = String)))]
async fn ping(_: Caller) -> &'static str {
    "pong"
}

#[derive(Serialize, ToSchema)]
struct Version {
    version: &'static str,
}

/// The gateway's version
#[utoipa::path(get, path = "/version", responses((status = OK, body = Version)))]
async fn version(_: Caller) -> Json<Version> {
    Json(Version { version: VERSION })
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Me {
    user: String,
    groups: Vec<String>,
    is_administrator: bool,
}

/// Who the caller is
#[utoipa::path(get, path = "/me", responses((status = OK, body = Me)))]
async fn me(caller: Caller) -> Answer<Json<Me>> {
    let who = caller.principal().await?;
    Ok(Json(Me { user: who.user.to_string(), groups: who.groups, is_administrator: who.is_administrator }))
}

#[derive(Serialize, ToSchema)]
struct Token {
    token: String,
    #[schema(value_type = String, format = DateTime)]
    expires: DateTime<Utc>,
}

/// Trade a password for a bearer token
#[utoipa::path(post, path = "/tokens", security(("basic" = [])), responses((status = OK, body = Token)))]
async fn issue_token(
    Extension(connection): Extension<Arc<Connection>>,
    headers: HeaderMap,
) -> Answer<Json<Token>> {
    let (token, expires) = connection.issue_token(&headers).await.map_err(Failure::of_login)?;
    Ok(Json(Token { token, expires }))
}
