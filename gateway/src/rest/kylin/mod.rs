//! Serves the part of Apache Kylin's API that scripts rely on. A project is a database, and each cube is its own model.

mod cubes;
mod jobs;
mod models;
mod query;
mod tables;

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use super::caller::Caller;
use super::failure::{Answer, Failure};

pub fn routes() -> Routes {
    let own = Routes::new().routes(routes!(kylin_log_in, kylin_user));
    [cubes::routes, jobs::routes, models::routes, query::routes, tables::routes]
        .into_iter()
        .fold(own, |all, routes| all.merge(routes()))
}

#[derive(Serialize, ToSchema)]
pub struct KylinFailure {
    code: &'static str,
    msg: String,
    /// The same.
    exception: String,
}

pub fn refusal(Failure { status, message, .. }: Failure) -> Response {
    (status, Json(KylinFailure { code: "999", msg: message.clone(), exception: message })).into_response()
}

/// Scripts send an empty value for none.
fn given(value: Option<String>) -> Option<String> {
    value.filter(|value| !value.is_empty()).map(|value| value.to_lowercase())
}

#[derive(Serialize, ToSchema)]
struct Authority {
    authority: String,
}

#[derive(Serialize, ToSchema)]
struct UserDetails {
    username: String,
    /// The groups, and `ROLE_ADMIN` for an administrator.
    authorities: Vec<Authority>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Authentication {
    user_details: UserDetails,
}

/// Who the caller is
#[utoipa::path(get, path = "/user/authentication", responses((status = OK, body = Authentication)))]
async fn kylin_user(caller: Caller) -> Answer<Json<Authentication>> {
    let who = caller.principal().await?;
    let names = who.is_administrator.then(|| "ROLE_ADMIN".to_owned()).into_iter().chain(who.groups);
    let authorities = names.map(|authority| Authority { authority }).collect();
    Ok(Json(Authentication { user_details: UserDetails { username: who.user.to_string(), authorities } }))
}

/// Check the login
///
/// It sets no cookie: each call needs its Authorization header.
#[utoipa::path(post, path = "/user/authentication", responses((status = OK, body = Authentication)))]
async fn kylin_log_in(caller: Caller) -> Answer<Json<Authentication>> {
    kylin_user(caller).await
}
