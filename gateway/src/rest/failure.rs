//! Turns errors into HTTP responses, with a status and a JSON body.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use cubegate_protocol::http::login_status;
use cubegate_protocol::{Error, ErrorKind};
use serde::Serialize;
use utoipa::ToSchema;

pub type Answer<T> = Result<T, Failure>;

#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    #[serde(skip)]
    pub status: StatusCode,
    pub message: String,
    /// Null if the request itself was refused.
    pub sql_state: Option<&'static str>,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), sql_state: None }
    }

    pub fn not_found(what: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("{what} not found"))
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn of_login(error: Error) -> Self {
        Self { status: login_status(&error), ..error.into() }
    }
}

impl From<Error> for Failure {
    fn from(Error { kind, message }: Error) -> Self {
        use ErrorKind::*;
        let status = match kind {
            DatabaseNotFound | TableNotFound | UnknownHandle => StatusCode::NOT_FOUND,
            AlreadyExists | DatabaseExists | Conflict | Canceled => StatusCode::CONFLICT,
            Denied | Forbidden | ReadOnly => StatusCode::FORBIDDEN,
            // Browsers and proxies would repeat the statement after a 408 or a 504.
            Exhausted | TimedOut => StatusCode::UNPROCESSABLE_ENTITY,
            Storage => StatusCode::FAILED_DEPENDENCY,
            Draining | Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Internal => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        Self { status, message, sql_state: Some(kind.sql_state()) }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self.clone()), Json(self)).into_response()
    }
}
