//! Serves the health and readiness probes, and the metrics for Prometheus.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use cubegate_ha::Space;
use cubegate_protocol::{ErrorKind, Result, Topic};
use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::gauge::ConstGauge;
use utoipa_axum::routes;

use super::caller::Caller;
use super::failure::Answer;
use super::readiness::{PATIENCE, require_job_engine};
use super::{Api, Routes};
use crate::metrics::{self, EngineMetrics};

/// The probes tell nothing private and change nothing, so anybody may call them, under any host name.
pub const PROBES: [&str; 2] = ["/health", "/ready"];

pub fn routes() -> Routes {
    Routes::new().routes(routes!(health)).routes(routes!(ready)).routes(routes!(scrape))
}

/// Whether the gateway answers
#[utoipa::path(get, path = "/health", security(()), responses((status = OK, body = String)))]
async fn health() -> &'static str {
    "ok\n"
}

async fn running_engines(api: &Api) -> Result<Vec<cubegate_ha::Entry>> {
    let listed = tokio::time::timeout(PATIENCE, api.control.list(&Space::RunningEngines)).await;
    listed
        .ok()
        .and_then(Result::ok)
        .ok_or_else(|| ErrorKind::Unavailable.error("the registry cannot be reached"))
}

/// Whether the registry, the warehouse and the job engine are in order too
#[utoipa::path(get, path = "/ready", security(()), responses((status = OK, body = String)))]
async fn ready(State(api): State<Arc<Api>>) -> Answer<&'static str> {
    let (registry, storage, jobs) = tokio::join!(
        running_engines(&api),
        api.readiness.require_storage(),
        require_job_engine(&api.gateway.engines)
    );
    Ok(registry.and(storage).and(jobs).map(|()| "ready\n")?)
}

/// The figures of this gateway and of all engines
#[utoipa::path(get, path = "/metrics", responses((status = OK, content((String = "application/openmetrics-text")))))]
async fn scrape(caller: Caller) -> Answer<impl IntoResponse> {
    caller.require_administrator("read the metrics").await?;
    let (api, mut fresh, mut text) = (&caller.api, metrics::registry(), String::new());
    let engines = running_engines(api).await;
    fresh.register(
        "registry_up",
        "Whether this gateway reaches the registry",
        ConstGauge::new(i64::from(engines.is_ok())),
    );
    fresh.register_collector(Box::new(EngineMetrics::of(
        api.control.ask(engines.unwrap_or_default(), &Topic::Usage).await,
    )));
    encode_registry(&mut text, &api.metrics)
        .and_then(|()| encode(&mut text, &fresh))
        .expect("a string takes any text");
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
