//! Initializes an engine and each session by running their initial SQL. Statements wait for that, and get its log.

use std::sync::Arc;

use cubegate_base::error::{about, for_client};
use cubegate_base::panics::contain_panic;
use cubegate_base::rows::Outcome;
use cubegate_conf::keys;
use cubegate_protocol::script::statements;
use cubegate_protocol::{ErrorKind, OpenSession, Result, Statement};
use cubegate_storage::access::Rights;
use cubegate_storage::catalog::{Catalog, Object};
use futures::TryStreamExt;
use uuid::Uuid;

use crate::context::{EngineState, StatementContext};
use crate::foreign::ForeignSession;
use crate::operation::Operation;
use crate::session::Session;
use crate::statement::execute;

/// Runs the engine's initial SQL, or starts its foreign server. `session` is the engine's own, and no client's.
pub async fn prepare_engine(engine: Arc<EngineState>, session: Arc<Session>) {
    let identity = &engine.identity;
    let script = session.settings().get(&keys::ENGINE_SQL);
    let log = |line: String| {
        tracing::info!("{line}");
        engine.initialization.log(line);
    };
    log(format!(
        "Launching engine {} for {} {} as process {}",
        identity.id,
        identity.share_level,
        identity.owner,
        std::process::id()
    ));
    let outcome = match &engine.foreign {
        Some(server) => {
            server.start(&engine.compute.scratch, engine.settings.get(&keys::ENGINE_LAUNCH_TIMEOUT)).await
        }
        None => run_script(&engine, &session, keys::ENGINE_SQL.declared.key, &script, &log).await,
    };
    if outcome.is_ok() {
        log("The engine is ready".to_owned());
    }
    let did_not_start =
        |error| ErrorKind::Invalid.error(format!("the engine of {} did not start: {error}", identity.owner));
    engine.initialization.finish(outcome.map_err(did_not_start));
}

pub async fn prepare_session(
    engine: Arc<EngineState>,
    session: Arc<Session>,
    request: OpenSession,
    hears_launch: bool,
) {
    let initialization = &session.initialization;
    let mut heard = 0;
    let prepare = async {
        let pass_on = |lines: &[String]| {
            let news = &lines[std::mem::replace(&mut heard, lines.len())..];
            news.iter().filter(|_| hears_launch).for_each(|line| initialization.log(line.clone()));
        };
        engine.initialization.follow(pass_on).await?;
        let state = session.current();
        if let Some(server) = &engine.foreign {
            let opened = ForeignSession::open(server, &session.user, request).await;
            let opened =
                opened.map_err(|error| for_client(&about(&format!("engine.type {}", server.name), error)))?;
            session.foreign.get_or_init(|| opened);
        } else {
            let who = &engine.directory.principal(&session.user).await?;
            let database = Object::Database(state.database);
            let is_visible =
                |catalog: Arc<Catalog>| Rights { catalog: &catalog, who }.require_visible(&database);
            engine.log.current().and_then(is_visible).map_err(|error| for_client(&error))?;
        }
        let script = state.settings.get(&keys::SESSION_SQL);
        run_script(&engine, &session, keys::SESSION_SQL.declared.key, &script, &|line| {
            initialization.log(line)
        })
        .await
    };
    let outcome = session.closed.run_until_cancelled(prepare).await;
    session.keep_as_opened();
    initialization
        .finish(outcome.unwrap_or_else(|| Err(ErrorKind::Canceled.error("the session was closed"))));
}

async fn run_script(
    engine: &Arc<EngineState>,
    session: &Arc<Session>,
    key: &str,
    script: &str,
    log: &(dyn Fn(String) + Sync),
) -> Result<()> {
    if script.is_empty() {
        return Ok(());
    }
    let run_all = async {
        for (number, statement) in (1..).zip(statements(script)) {
            log(format!("Running statement {number} of {key}"));
            let outcome = contain_panic(run(engine, session, statement.sql)).await;
            outcome.map_err(|error| error.kind.error(format!("statement {number} of {key}: {error}")))?;
        }
        Ok(())
    };
    // A client's own initial SQL gets no more time than its queries.
    let settings = session.settings();
    let is_clients = key == keys::SESSION_SQL.declared.key;
    let cap = Some(settings.get(&keys::QUERY_TIMEOUT)).filter(|cap| is_clients && !cap.is_zero());
    let timeout = Some(settings.get(&keys::ENGINE_LAUNCH_TIMEOUT)).filter(|limit| !limit.is_zero());
    let timeout = timeout.into_iter().chain(cap).min().unwrap_or(std::time::Duration::MAX);
    let outcome = tokio::time::timeout(timeout, run_all).await;
    outcome.unwrap_or_else(|_| {
        Err(ErrorKind::TimedOut.error(format!("{key} had not finished after {timeout:?}")))
    })
}

async fn run(engine: &Arc<EngineState>, session: &Arc<Session>, sql: &str) -> Result<()> {
    let (operation, _) = Operation::new(Uuid::new_v4(), session.clone(), sql, None);
    let clock = std::time::Instant::now();
    operation.record_start(&engine.audit, sql);
    let work = async {
        let _permit = engine.admission.take(session, false).await?;
        let context = StatementContext::new(engine.clone(), operation.clone(), &Statement::default())?;
        match Box::pin(execute(&context, sql)).await? {
            Outcome::Rows(batches) => {
                batches.try_fold(0, async |rows, batch| Ok(rows + batch.num_rows() as u64)).await
            }
            Outcome::Done { affected_rows } => Ok(affected_rows.unwrap_or(0)),
        }
    };
    let outcome = work.await.map_err(|error| for_client(&error));
    operation.record_end((&engine.audit, &engine.history), clock.elapsed(), outcome.clone());
    outcome.map(drop).map_err(|error| operation.notes.redact(error))
}
