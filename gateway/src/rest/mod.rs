//! Routes all that the HTTP port serves besides Thrift: the REST API, Kylin's API, the console and the metrics.

mod admin;
mod caller;
mod catalog;
mod columns;
mod console;
mod cubes;
mod engines;
mod failure;
mod guard;
mod jobs;
mod kylin;
mod listings;
mod monitoring;
mod openapi;
mod operations;
mod parameters;
mod readiness;
mod server;
mod sessions;
mod sql;
mod stream;

use std::sync::Arc;

use async_trait::async_trait;
use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::middleware::{from_fn, from_fn_with_state};
use cubegate_conf::{Settings, keys};
use cubegate_protocol::Gate;
use cubegate_protocol::http::{Body, Connection, Site};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Request, Response};
use prometheus_client::registry::Registry;
use tower_service::Service;
use utoipa_axum::router::OpenApiRouter;

use self::readiness::{Readiness, StorageCheck};
use crate::metrics::{self, Timings};
use crate::{Control, Gateway};

type Routes = OpenApiRouter<Arc<Api>>;
/// Gives the settings as their file has them now, or why it cannot.
type Reread = Box<dyn Fn() -> Result<Settings, String> + Send + Sync>;

struct Api {
    gateway: Arc<Gateway>,
    control: Control,
    /// The `host:port` under which others reach this gateway's HTTP port.
    address: String,
    /// The names under which this server may be called, in lower case.
    host_names: Vec<String>,
    largest_body: usize,
    reread: Reread,
    readiness: Readiness,
    metrics: Registry,
    requests: Timings<3>,
}

pub struct Rest(Router);

impl Rest {
    pub fn new(
        gateway: Arc<Gateway>,
        gate: &Gate,
        address: String,
        reread: Reread,
        check: StorageCheck,
    ) -> Self {
        let (engines, mut metrics, requests) =
            (gateway.engines.clone(), metrics::registry(), metrics::timings());
        let settings = &engines.launcher.settings;
        gate.register_metrics(&mut metrics);
        engines.launches.timings.register(&mut metrics);
        metrics.register("http_request_seconds", "REST requests, until the response began", requests.clone());
        let api = Arc::new(Api {
            control: engines.control(),
            readiness: Readiness::new(check),
            host_names: guard::host_names(settings),
            largest_body: settings.get(&keys::REST_MAX_REQUEST).as_u64().try_into().unwrap_or(usize::MAX),
            gateway,
            address,
            reread,
            metrics,
            requests,
        });
        let own = [
            server::routes,
            sessions::routes,
            operations::routes,
            admin::routes,
            engines::routes,
            sql::routes,
            catalog::routes,
            cubes::routes,
            jobs::routes,
        ];
        let own = own.into_iter().fold(Routes::new(), |all, routes| all.merge(routes()));
        let all = Routes::new()
            .nest("/api/v1", own)
            .nest("/kylin/api", kylin::routes())
            .merge(monitoring::routes());
        let router = openapi::with_document(all)
            .merge(console::routes())
            .layer(from_fn(caller::with_common_session))
            .layer(DefaultBodyLimit::max(api.largest_body))
            .layer(from_fn_with_state(api.clone(), guard::around));
        Self(router.with_state(api))
    }
}

#[async_trait]
impl Site for Rest {
    async fn respond(&self, connection: Arc<Connection>, mut request: Request<Incoming>) -> Response<Body> {
        request.extensions_mut().insert(connection);
        let Ok(response) = self.0.clone().call(request).await;
        response.map(|body| body.map_err(std::io::Error::other).boxed_unsync())
    }
}
