//! Serves Kyuubi's routes for listing and stopping engines. A user may stop their own.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, Query};
use cubegate_conf::{ShareLevel, Value, keys};
use cubegate_ha::{EngineKey, Entry, Space};
use cubegate_protocol::{ErrorKind, OpenSession, Principal, Topic, User};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use super::admin::{Notice, namespace};
use super::caller::Caller;
use super::failure::{Answer, Failure};
use crate::Running;
use crate::placement::owner_at;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_engines, stop_engines)).routes(routes!(stop_engine))
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
struct Choice {
    /// By default the user's `engine.share.level`.
    sharelevel: Option<String>,
    /// By default all, except that only `default` is stopped of engines that connections share.
    subdomain: Option<String>,
    /// Whose engines, if not the caller's.
    #[serde(alias = "hive.server2.proxy.user")]
    proxy_user: Option<String>,
}

impl Choice {
    async fn engines(self, caller: &Caller, usual_subdomain: Option<&str>) -> Answer<Vec<Entry>> {
        let given = |value: Option<String>| value.filter(|value| !value.is_empty());
        let (gateway, own) = (&caller.api.gateway, caller.principal().await?);
        let who = match given(self.proxy_user) {
            None => own,
            Some(name) if own.is_administrator => gateway.directory.principal(&User::new(&name)?).await?,
            Some(name) => {
                let acting =
                    OpenSession::from_configuration([("hive.server2.proxy.user".to_owned(), name)].into());
                gateway.directory.session_user(&caller.user, &acting).await?
            }
        };
        let level = match given(self.sharelevel) {
            Some(name) => ShareLevel::parse(&name)
                .map_err(|expected| Failure::bad_request(format!("sharelevel is {expected}")))?,
            None => gateway.engines.launcher.settings.for_user(who.user.name()).get(&keys::SHARE_LEVEL),
        };
        // A connection's engine has a random subdomain.
        let usual_subdomain = usual_subdomain.filter(|_| level != ShareLevel::Connection);
        let subdomain =
            given(self.subdomain).map(|name| name.to_lowercase()).or(usual_subdomain.map(str::to_owned));
        let (owner, mut engines) =
            (owner_at(level, &who).await?, caller.api.control.list(&Space::RunningEngines).await?);
        engines.retain(|engine| {
            let key = engine.key();
            key.level == level.name()
                && key.owner == owner
                && subdomain.as_ref().is_none_or(|it| key.subdomain == *it)
        });
        Ok(engines)
    }
}

fn is_personal(key: &EngineKey) -> bool {
    [ShareLevel::Connection, ShareLevel::User].iter().any(|level| level.name() == key.level)
}

fn may_manage(who: &Principal, key: &EngineKey) -> bool {
    who.is_administrator || is_personal(key) && key.owner == who.user.name()
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Reach {
    /// Instead of the chosen ones, all that the caller may stop.
    all: Option<bool>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Engine {
    id: String,
    version: String,
    /// The owner.
    user: String,
    engine_type: String,
    /// Also `JOB`.
    sharelevel: String,
    subdomain: String,
    instance: String,
    namespace: String,
    attributes: BTreeMap<&'static str, String>,
    pid: u32,
    /// `starting`, `serving`, `draining` or `unreachable`.
    state: &'static str,
    /// This and the next three are null if it is unreachable.
    sessions: Option<usize>,
    running_statements: Option<usize>,
    memory: Option<usize>,
    memory_limit: Option<usize>,
}

/// List engines
#[utoipa::path(get, path = "/admin/engine", params(Choice, Reach), responses((status = OK, body = [Engine])))]
async fn list_engines(
    caller: Caller,
    Query(choice): Query<Choice>,
    Query(reach): Query<Reach>,
) -> Answer<Json<Vec<Engine>>> {
    let entries = if reach.all == Some(true) {
        let (who, all) = (caller.principal().await?, caller.api.control.list(&Space::RunningEngines).await?);
        all.into_iter().filter(|engine| may_manage(&who, &engine.key())).collect()
    } else {
        choice.engines(&caller, None).await?
    };
    let engines = caller.api.control.ask(entries, &Topic::Usage).await.into_iter().map(|running| {
        let state = running.state();
        let Running { engine, report } = running;
        let (key, usage) = (engine.key(), report.as_ref().ok().map(|report| &report.usage));
        Engine {
            version: engine.attribute(Entry::VERSION).to_owned(),
            engine_type: key.engine_type().unwrap_or("cubegate").to_uppercase(),
            namespace: namespace(&caller),
            attributes: [
                ("kyuubi.engine.id", engine.id.clone()),
                ("kyuubi.engine.url", engine.address.clone()),
            ]
            .into(),
            id: engine.id,
            user: key.owner,
            sharelevel: key.level,
            subdomain: key.subdomain,
            instance: engine.address,
            pid: engine.pid,
            state,
            sessions: usage.map(|usage| usage.sessions),
            running_statements: usage.map(|usage| usage.running_statements),
            memory: usage.map(|usage| usage.memory),
            memory_limit: usage.map(|usage| usage.memory_limit),
        }
    });
    Ok(Json(engines.collect()))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Manner {
    /// Stop at once, and wait until the process is gone. If not, it drains.
    kill: Option<bool>,
}

/// Stop the chosen engines
#[utoipa::path(delete, path = "/admin/engine", params(Choice, Manner), responses((status = OK, body = Notice)))]
async fn stop_engines(
    caller: Caller,
    Query(choice): Query<Choice>,
    Query(manner): Query<Manner>,
) -> Answer<Json<Notice>> {
    let (engines, mut outcomes) = (choice.engines(&caller, Some("default")).await?, Vec::new());
    if engines.is_empty() {
        return Err(ErrorKind::UnknownHandle.error("no such engine is running").into());
    }
    for engine in &engines {
        if !is_personal(&engine.key()) {
            caller.require_administrator("stop a shared engine").await?;
        }
        outcomes.push(caller.api.control.stop_engine(engine, manner.kill == Some(true)).await?);
    }
    Ok(Json(Notice { message: outcomes.join(". ") }))
}

/// Stop an engine by its id
#[utoipa::path(delete, path = "/admin/engine/{engine}", params(Manner), responses((status = OK, body = Notice)))]
async fn stop_engine(
    caller: Caller,
    Path(engine): Path<String>,
    Query(manner): Query<Manner>,
) -> Answer<Json<Notice>> {
    let engine = caller.api.control.engine(&engine).await?;
    if !may_manage(&caller.principal().await?, &engine.key()) {
        return Err(ErrorKind::Forbidden
            .error("only an administrator can stop others' or shared engines")
            .into());
    }
    Ok(Json(Notice { message: caller.api.control.stop_engine(&engine, manner.kill == Some(true)).await? }))
}
