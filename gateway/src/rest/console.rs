//! Serves the console's files, which are part of the executable.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::header::{CONTENT_TYPE, HOST};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Extension, Router};
use cubegate_protocol::http::Connection;

use super::Api;

const PAGE: &str = "/ui/";
const WAYS_IN: [&str; 2] = ["/", "/ui"];

const FILES: [(&str, &str, &str); 5] = [
    ("", "text/html; charset=utf-8", include_str!("../../console/index.html")),
    ("console.js", "text/javascript; charset=utf-8", include_str!("../../console/dist/console.js")),
    ("console.css", "text/css; charset=utf-8", include_str!("../../console/dist/console.css")),
    ("libraries.js", "text/javascript; charset=utf-8", include_str!("../../console/dist/libraries.js")),
    ("licenses.txt", "text/plain; charset=utf-8", include_str!("../../console/dist/licenses.txt")),
];

pub fn is_page(path: &str) -> bool {
    path == PAGE || WAYS_IN.contains(&path)
}

pub fn routes() -> Router<Arc<Api>> {
    let mut router = Router::new();
    for path in WAYS_IN {
        router = router.route(path, get(async || Redirect::temporary(PAGE)));
    }
    for (name, media_type, text) in FILES {
        router =
            router.route(&format!("{PAGE}{name}"), get(async move || ([(CONTENT_TYPE, media_type)], text)));
    }
    router.route_layer(from_fn(only_with_tls))
}

/// Redirects to HTTPS if TLS is required, or the page would send a password before it learnt that.
async fn only_with_tls(
    Extension(connection): Extension<Arc<Connection>>,
    request: Request,
    next: Next,
) -> Response {
    match request.headers().get(HOST).and_then(|host| host.to_str().ok()).filter(|_| connection.lacks_tls()) {
        Some(host) => Redirect::temporary(&format!("https://{host}{PAGE}")).into_response(),
        None => next.run(request).await,
    }
}
