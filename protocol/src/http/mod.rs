//! Serves the HTTP port's connections and logins. Thrift has one path, and a [`Site`] all others.

mod delivery;
mod thrift;

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use chrono::{DateTime, Utc};
use futures::FutureExt;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body as _, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};
use hyper::server::conn::http1;
use hyper::{HeaderMap, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

pub use self::delivery::Delivery;
use self::delivery::{Outgoing, Tracked};
use self::thrift::OverHttp;
use crate::gate::{Visit, before};
use crate::socket::{self, Stream};
use crate::{Credential, Error, ErrorKind, OpenSession, Result, Server, SessionHandle, User};

/// The timeout is long, because clients do not repeat a POST that finds its idle connection closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(6 * 3600);
/// The extra time for a request that is under way when the time for a login ends. Pages and probes never log in.
const LAST_CALL: Duration = Duration::from_secs(3);
const PROXY_MARKS: [&str; 3] = ["forwarded", "via", "x-forwarded-for"];

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

#[async_trait]
pub trait Site: Send + Sync {
    async fn respond(&self, connection: Arc<Connection>, request: Request<Incoming>) -> Response<Body>;
}

pub struct Paths {
    pub thrift: Option<String>,
    pub others: Option<Box<dyn Site>>,
}

pub struct Connection {
    pub(crate) server: Arc<Server>,
    pub(crate) visit: Visit,
    paths: Arc<Paths>,
    thrift: OverHttp,
    logged_in: CancellationToken,
    outgoing: Outgoing,
}

impl Server {
    /// Accepts connections until this future is dropped.
    pub async fn serve_http(self: Arc<Self>, listener: TcpListener, paths: Paths) {
        let paths = Arc::new(paths);
        let converse = |mut socket: socket::Socket, mut visit: Visit| {
            let (server, paths) = (self.clone(), paths.clone());
            self.dependents.track_future(async move {
                let secured = server.draining.run_until_cancelled(visit.secure_if_asked(&mut socket)).await;
                let Some(()) = secured.transpose()? else { return Ok(()) };
                let (thrift, logged_in, outgoing) = Default::default();
                let connection = Connection { server, visit, paths, thrift, logged_in, outgoing };
                Arc::new(connection).converse(Box::new(socket.take_stream())).await
            })
        };
        self.accept(listener, "http", converse).await;
    }
}

pub fn login_status(refusal: &Error) -> StatusCode {
    match refusal.kind {
        ErrorKind::Exhausted => StatusCode::TOO_MANY_REQUESTS,
        ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::UNAUTHORIZED,
    }
}

pub(crate) fn response(media_type: &'static str, body: Bytes) -> Response<Body> {
    let mut response = Response::new(Full::new(body).map_err(io::Error::other).boxed_unsync());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

impl Connection {
    async fn converse(self: Arc<Self>, stream: Box<dyn Stream>) -> Result<()> {
        let lost = |cause: &dyn std::fmt::Display| ErrorKind::Unavailable.error(cause.to_string());
        let socket = TokioIo::new(Tracked::new(
            stream,
            self.server.clone(),
            self.outgoing.clone(),
            self.visit.is_secure,
        ));
        let service =
            hyper::service::service_fn(|request| self.clone().respond(request).map(Ok::<_, Infallible>));
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
        let mut connection = pin!(builder.serve_connection(socket, service));
        let logged_in = || self.logged_in.cancelled().map(Result::Ok);
        tokio::select! {
            ended = connection.as_mut() => return ended.map_err(|cause| lost(&cause)),
            Err(_) = before(self.visit.deadline, logged_in()) => {}
            () = self.server.draining.cancelled() => {}
        }
        connection.as_mut().graceful_shutdown();
        tokio::select! {
            ended = connection => ended.map_err(|cause| lost(&cause)),
            Err(late) = before(self.visit.deadline + LAST_CALL, logged_in()) => Err(late),
        }
    }

    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        let thrift_path = self.paths.thrift.as_ref().map(|path| path.trim_matches('/'));
        let is_direct = !PROXY_MARKS.iter().any(|name| request.headers().contains_key(*name));
        let answer = match &self.paths.others {
            _ if thrift_path == Some(request.uri().path().trim_matches('/')) => {
                self.thrift.answer(&self, request).await
            }
            Some(site) => Ok(site.respond(self.clone(), request).await),
            None => Err((
                StatusCode::NOT_FOUND,
                format!("Thrift over HTTP is at /{}", thrift_path.unwrap_or_default()),
            )),
        };
        let mut response = answer.unwrap_or_else(|(status, reason)| {
            let mut refusal = response("text/plain; charset=utf-8", (reason + "\n").into());
            *refusal.status_mut() = status;
            refusal
        });
        if response.status() == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"Cubegate\""));
        }
        match response.extensions_mut().remove() {
            Some(delivery) => self.confirming(delivery, is_direct, response),
            None => response,
        }
    }

    fn confirming(&self, page: Delivery, is_direct: bool, mut response: Response<Body>) -> Response<Body> {
        let (outgoing, mut page) = (self.outgoing.clone(), Some((page, is_direct)));
        let length = response.body().size_hint().lower();
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
        // hyper has the whole reply once it has taken this one frame, and flushes the socket only after writing it.
        response.map(|body| {
            let body = body.map_frame(move |frame| {
                *outgoing.lock() = page.take();
                frame
            });
            body.boxed_unsync()
        })
    }

    /// Returns whether every login on this connection will be refused for lack of TLS.
    pub fn lacks_tls(&self) -> bool {
        self.visit.lacks_tls()
    }

    /// Logs in with the password or the token in the Authorization header.
    pub async fn log_in(&self, headers: &HeaderMap) -> Result<User> {
        self.check(headers, true).await
    }

    /// Trades a password for a token. A token does not get another, since it would then never expire.
    pub async fn issue_token(&self, headers: &HeaderMap) -> Result<(String, DateTime<Utc>)> {
        self.visit.issue_token(&self.check(headers, false).await?).await
    }

    async fn check(&self, headers: &HeaderMap, takes_token: bool) -> Result<User> {
        let header = headers.get(AUTHORIZATION).map(|header| header.to_str().unwrap_or_default());
        let user = match header.map(|header| header.split_once(' ').unwrap_or_default()) {
            None => self.visit.log_in_without_credentials().await,
            Some((scheme, token)) if takes_token && scheme.eq_ignore_ascii_case("Bearer") => {
                self.visit.log_in_by_token(token.trim()).await
            }
            Some((scheme, text)) => {
                let decoded =
                    BASE64_STANDARD.decode(text.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("Basic"));
                let credentials = decoded.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default();
                let malformed = || {
                    ErrorKind::Denied
                        .error("the Authorization header must be Basic, with user:password in UTF-8")
                };
                let (name, password) = credentials.split_once(':').ok_or_else(malformed)?;
                self.visit.log_in(name, Credential::Password(password)).await
            }
        };
        user.inspect(|_| self.logged_in.cancel())
    }

    /// Opens a session. A draining gateway waits until the returned token is dropped.
    pub async fn open_session(
        &self,
        user: &User,
        request: OpenSession,
    ) -> Result<(SessionHandle, TaskTrackerToken)> {
        let hold = self.server.admit()?;
        Ok((self.visit.open_session(self.server.backend.as_ref(), user, request).await?, hold))
    }
}
