//! Thrift over HTTP. Each call is one POST with credentials, so each can go to another gateway.

use std::convert::Infallible;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Buf, Bytes};
use futures::FutureExt;
use futures::future::BoxFuture;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, ORIGIN, WWW_AUTHENTICATE};
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::calls::Calls;
use super::codec::HEADROOM;
use super::messages::PROTOCOL_V6;
use crate::gate::{Visit, before};
use crate::socket::{self, Stream};
use crate::{Credential, Server};
use crate::{Error, ErrorKind, Result, User};

/// Long, because clients do not repeat a POST that finds its idle connection closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(6 * 3600);

const TOKENS_PATH: &str = "api/v1/tokens";

type Body = UnsyncBoxBody<Bytes, Infallible>;
type Refusal = (StatusCode, String);
/// Started once the response has been written whole.
type AfterSending = Arc<Mutex<Option<BoxFuture<'static, ()>>>>;

struct Connection {
    server: Arc<Server>,
    path: Arc<str>,
    visit: Visit,
    logged_in: CancellationToken,
    /// V6, whose replies every client understands, unless a session was opened on this connection.
    protocol: AtomicI32,
    after_sending: AfterSending,
}

impl Server {
    /// Accepts connections until this future is dropped.
    pub async fn serve_http(self: Arc<Self>, listener: TcpListener, path: String) {
        let path: Arc<str> = path.trim_matches('/').into();
        let converse = |mut socket: socket::Socket, mut visit: Visit| {
            let (server, path) = (self.clone(), path.clone());
            self.dependents.track_future(async move {
                let secured = server.draining.run_until_cancelled(visit.secure_if_asked(&mut socket)).await;
                let Some(()) = secured.transpose()? else { return Ok(()) };
                let (logged_in, after_sending) = Default::default();
                let connection = Connection {
                    server,
                    path,
                    visit,
                    logged_in,
                    protocol: PROTOCOL_V6.into(),
                    after_sending,
                };
                Arc::new(connection).converse(Box::new(socket.take_stream())).await
            })
        };
        self.accept(listener, "http", converse).await;
    }
}

fn refusal(error: Error) -> Refusal {
    let status = match error.kind {
        ErrorKind::Exhausted => StatusCode::TOO_MANY_REQUESTS,
        ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::UNAUTHORIZED,
    };
    (status, error.message)
}

impl Connection {
    async fn converse(self: Arc<Self>, stream: Box<dyn Stream>) -> Result<()> {
        let lost = |cause: &dyn std::fmt::Display| ErrorKind::Unavailable.error(cause.to_string());
        let socket = TokioIo::new(Socket { stream, after_sending: self.after_sending.clone() });
        let service =
            hyper::service::service_fn(|request| self.clone().respond(request).map(Ok::<_, Infallible>));
        let mut builder = http1::Builder::new();

        builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
        let mut connection = pin!(builder.serve_connection(socket, service));
        tokio::select! {
            ended = connection.as_mut() => return ended.map_err(|cause| lost(&cause)),
            Err(late) = before(self.visit.deadline, self.logged_in.cancelled().map(Result::Ok)) => return Err(late),
            () = self.server.draining.cancelled() => connection.as_mut().graceful_shutdown(),
        }
        connection.await.map_err(|cause| lost(&cause))
    }

    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        self.answer(request).await.unwrap_or_else(|(status, reason)| {
            let mut response = Response::new(Full::from(reason + "\n").boxed_unsync());
            *response.status_mut() = status;
            response
                .headers_mut()
                .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
            if status == StatusCode::UNAUTHORIZED {
                response
                    .headers_mut()
                    .insert(WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"Cubegate\""));
            }
            response
        })
    }

    async fn answer(&self, request: Request<Incoming>) -> std::result::Result<Response<Body>, Refusal> {
        let (head, body) = request.into_parts();
        let is_for_token = head.uri.path().trim_matches('/') == TOKENS_PATH;
        if !is_for_token && head.uri.path().trim_matches('/') != &*self.path {
            return Err((StatusCode::NOT_FOUND, format!("Thrift over HTTP is at /{}", self.path)));
        } else if head.method != Method::POST {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "a call is a POST".to_owned()));
        } else if head.headers.contains_key(ORIGIN) {
            return Err((StatusCode::FORBIDDEN, "web pages may not call Thrift".to_owned()));
        }
        let user = self.log_in(head.headers.get(AUTHORIZATION), !is_for_token).await.map_err(refusal)?;
        self.logged_in.cancel();
        if is_for_token {
            let (token, expires) = self.visit.issue_token(&user).await.map_err(refusal)?;
            let body = serde_json::json!({ "token": token, "expires": expires }).to_string();
            let mut response = Response::new(Full::from(body).boxed_unsync());
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            return Ok(response);
        }
        let limit = self.server.max_message;
        let message = Limited::new(body, limit).collect().await.map_err(|cause| {
            match cause.is::<LengthLimitError>() {
                true => {
                    (StatusCode::PAYLOAD_TOO_LARGE, format!("a message exceeds the limit of {limit} bytes"))
                }
                false => (StatusCode::BAD_REQUEST, cause.to_string()),
            }
        })?;

        let mut calls = Calls::new(&self.server, &self.visit, Some(user.clone()));
        (calls.is_http, calls.protocol) = (true, self.protocol.load(Ordering::Relaxed));
        let reply = calls.answer(&message.to_bytes(), std::future::pending()).await;
        let mut reply = Bytes::from(reply.map_err(|error| (StatusCode::BAD_REQUEST, error.message))?);
        reply.advance(HEADROOM);
        self.protocol.store(calls.protocol, Ordering::Relaxed);

        let (backend, courier) = (self.server.backend.clone(), calls.courier);
        let mut confirm = calls.fetched.map(|operation| {
            // If this fails, so does the client's next fetch.
            let confirm = async move { drop(backend.confirm_page(&user, operation, courier).await) };
            self.server.dependents.track_future(confirm).boxed()
        });
        let (length, after_sending) = (reply.len(), self.after_sending.clone());
        // hyper has the whole reply once it has taken this one frame, and flushes the socket only after writing it.
        let body = Full::new(reply).map_frame(move |frame| {
            *after_sending.lock() = confirm.take();
            frame
        });
        let mut response = Response::new(body.boxed_unsync());
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/x-thrift"));
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
        Ok(response)
    }

    /// A token does not get another, since it would then never expire.
    async fn log_in(&self, authorization: Option<&HeaderValue>, takes_token: bool) -> Result<User> {
        let Some(header) = authorization else { return self.visit.log_in_without_credentials().await };
        let (scheme, text) = header.to_str().unwrap_or_default().split_once(' ').unwrap_or_default();
        if takes_token && scheme.eq_ignore_ascii_case("Bearer") {
            return self.visit.log_in_by_token(text.trim()).await;
        }
        let decoded =
            BASE64_STANDARD.decode(text.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("Basic"));
        let credentials = decoded.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default();
        let malformed =
            || ErrorKind::Denied.error("the Authorization header must be Basic, with user:password in UTF-8");
        let (name, password) = credentials.split_once(':').ok_or_else(malformed)?;
        self.visit.log_in(name, Credential::Password(password)).await
    }
}

struct Socket {
    stream: Box<dyn Stream>,
    after_sending: AfterSending,
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        self.after_sending.lock().take().map(tokio::spawn);
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
