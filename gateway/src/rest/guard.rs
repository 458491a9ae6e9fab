//! Wraps every REST request: it refuses those from foreign pages, gives all errors one form, and adds security headers.

use std::net::IpAddr;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use axum::body::to_bytes;
use axum::extract::{MatchedPath, Request, State};
use axum::http::header::{
    ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, ORIGIN, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use cubegate_conf::{Settings, keys};
use futures::FutureExt;

use super::failure::{Answer, Failure};
use super::{Api, console, kylin, monitoring};

/// The editor sets its styles inline.
const POLICY: &str = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const LONGEST_REJECTION: usize = 64 << 10;

pub fn host_names(settings: &Settings) -> Vec<String> {
    let own = nix::unistd::gethostname().unwrap_or_default().display().to_string();
    let known =
        [own, "localhost".to_owned(), settings.get(&keys::BIND_HOST), settings.get(&keys::ADVERTISED_HOST)];
    known.into_iter().chain(settings.get(&keys::REST_HOSTS)).map(|name| name.to_lowercase()).collect()
}

pub async fn around(State(api): State<Arc<Api>>, request: Request, next: Next) -> Response {
    let (clock, asked) = (Instant::now(), format!("{} {}", request.method(), request.uri().path()));
    let route = request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).to_owned();
    // Clients can make methods up, and each would be a further series.
    let method = [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE]
        .into_iter()
        .find(|it| it == request.method());
    let is_kylins = request.uri().path().starts_with("/kylin/");
    let mut response = match require_own_site(&api, &request) {
        Err(refusal) => refusal.into_response(),
        Ok(()) => AssertUnwindSafe(next.run(request)).catch_unwind().await.unwrap_or_else(|_| {
            Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "internal error: the server's log has the cause")
                .into_response()
        }),
    };
    if response.status().is_client_error() || response.status().is_server_error() {
        let allowed = response.headers_mut().remove(ALLOW);
        let failure = failure_in(response, &asked, &api).await;
        response = if is_kylins { kylin::refusal(failure) } else { failure.into_response() };
        response.headers_mut().extend(allowed.map(|methods| (ALLOW, methods)));
    }
    for (name, value) in
        [(CONTENT_SECURITY_POLICY, POLICY), (X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-store")]
    {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    let method = method.as_ref().map_or("other", Method::as_str).to_owned();
    let labels = [("route", route), ("method", method), ("status", response.status().as_str().to_owned())];
    api.requests.get_or_create(&labels).observe(clock.elapsed().as_secs_f64());
    response
}

/// A page can reach this port through a name of its own that it points here, so the name is checked too.
fn require_own_site(api: &Api, request: &Request) -> Answer<()> {
    let path = request.uri().path();
    let forbidden = |reason| Err(Failure::new(StatusCode::FORBIDDEN, reason));
    if monitoring::PROBES.contains(&path) {
        return Ok(());
    }
    let header = |name: &str| {
        request.headers().get(name).map(|value| value.to_str().unwrap_or_default().to_lowercase())
    };
    let Some(host) = header(HOST.as_str()).and_then(|host| host.parse::<Authority>().ok()) else {
        return Err(Failure::bad_request("the Host header is missing or malformed"));
    };
    let name = host.host();
    if name.trim_matches(['[', ']']).parse::<IpAddr>().is_err()
        && !api.host_names.iter().any(|own| own == name)
    {
        return forbidden(format!(
            "this server is not called {name}, unless frontend.rest.allowed.hosts says so"
        ));
    }
    let has_foreign_origin = header(ORIGIN.as_str())
        .is_some_and(|origin| origin.split_once("://").is_none_or(|(_, site)| host != site));
    // Images and links send no Origin. A link to the console does nothing by itself.
    let is_embedded =
        header("sec-fetch-site").is_some_and(|site| !["same-origin", "none"].contains(&site.as_str()));
    if has_foreign_origin || is_embedded && !console::is_page(path) {
        return forbidden("pages of other sites may not call this server".to_owned());
    }
    Ok(())
}

/// axum's own refusals are plain text, or empty.
async fn failure_in(mut response: Response, asked: &str, api: &Api) -> Failure {
    if let Some(failure) = response.extensions_mut().remove() {
        return failure;
    }
    let status = response.status();
    let message = match status {
        StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => format!("there is no route {asked}"),
        StatusCode::PAYLOAD_TOO_LARGE => {
            format!("the body exceeds {} bytes, which is frontend.rest.max.request.size", api.largest_body)
        }
        _ => match to_bytes(response.into_body(), LONGEST_REJECTION).await {
            Ok(text) => String::from_utf8_lossy(&text).into_owned(),
            Err(_) => "the request does not fit the OpenAPI document".to_owned(),
        },
    };
    Failure::new(
        if status == StatusCode::UNPROCESSABLE_ENTITY { StatusCode::BAD_REQUEST } else { status },
        message,
    )
}
