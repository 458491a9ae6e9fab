//! The console's files, which are part of the executable.

use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::response::Redirect;
use axum::routing::get;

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
    router
}
