//! Serves Thrift over HTTP. Each call is one POST with credentials, so each can go to another gateway.

use std::sync::atomic::{AtomicI32, Ordering};

use bytes::{Buf, Bytes};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::header::ORIGIN;
use hyper::{Method, Request, Response, StatusCode};

use super::{Body, Connection, Delivery, login_status, response};
use crate::hive::{Calls, HEADROOM, PROTOCOL_V6};

/// What the calls of one connection share.
pub struct OverHttp {
    /// The protocol version is V6, whose replies every client understands, unless a session was opened on this
    /// connection.
    protocol: AtomicI32,
}

impl Default for OverHttp {
    fn default() -> Self {
        Self { protocol: PROTOCOL_V6.into() }
    }
}

impl OverHttp {
    pub async fn answer(
        &self,
        connection: &Connection,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, (StatusCode, String)> {
        let (head, body) = request.into_parts();
        if head.method != Method::POST {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "a call is a POST".to_owned()));
        } else if head.headers.contains_key(ORIGIN) {
            return Err((StatusCode::FORBIDDEN, "web pages may not call Thrift".to_owned()));
        }
        let user =
            connection.log_in(&head.headers).await.map_err(|error| (login_status(&error), error.message))?;
        let limit = connection.server.max_message;
        let message = Limited::new(body, limit).collect().await.map_err(|cause| {
            match cause.is::<LengthLimitError>() {
                true => {
                    (StatusCode::PAYLOAD_TOO_LARGE, format!("a message exceeds the limit of {limit} bytes"))
                }
                false => (StatusCode::BAD_REQUEST, cause.to_string()),
            }
        })?;

        let mut calls = Calls::new(&connection.server, &connection.visit, Some(user.clone()));
        (calls.is_http, calls.protocol) = (true, self.protocol.load(Ordering::Relaxed));
        let reply = calls.answer(&message.to_bytes(), std::future::pending()).await;
        let mut reply = Bytes::from(reply.map_err(|error| (StatusCode::BAD_REQUEST, error.message))?);
        reply.advance(HEADROOM);
        self.protocol.store(calls.protocol, Ordering::Relaxed);

        let mut response = response("application/x-thrift", reply);
        if let Some(operation) = calls.fetched {
            response.extensions_mut().insert(Delivery { user, operation, fetcher: calls.fetcher });
        }
        Ok(response)
    }
}
