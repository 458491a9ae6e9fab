//! Records an operation in the audit log, the process's log and the history.

use std::time::Duration;

use chrono::Utc;
use cubegate_cubes::route::RouteReport;
use cubegate_protocol::audit::Audit;
use cubegate_protocol::report::{Outcome, Query};
use cubegate_protocol::{Error, User};
use serde_json::json;

use super::Operation;
use super::history::History;
use crate::session::excerpt;

impl Operation {
    pub fn record_start(&self, audit: &Audit, statement: &str) {
        let (session, login) =
            (&self.session, Some(&self.session.login).filter(|login| **login != self.session.user));
        let facts = json!({
            "id": self.id,
            "session": session.id,
            "user": session.user.name(),
            "login": login.map(User::name),
            "database": session.status().database,
            "statement": statement,
        });
        audit.record("statement", facts);
    }

    pub fn record_end(
        &self,
        (audit, history): (&Audit, &History),
        duration: Duration,
        outcome: Result<u64, Error>,
    ) {
        let user = self.session.user.name();
        let route = self.route().as_deref().map(RouteReport::name);
        let milliseconds = duration.as_micros() as f64 / 1000.0;
        let rows = outcome.as_ref().ok().copied();
        let facts = json!({
            "id": self.id,
            "user": user,
            "objects": self.notes.used(),
            "route": route,
            "milliseconds": milliseconds,
            "rows": rows,
            "error": outcome.as_ref().err().map(|error| &error.message),
        });
        audit.record("outcome", facts);
        self.ended.get_or_init(Utc::now);

        let error = outcome.err().map(|error| self.notes.redact(error));
        let state = Outcome::of(error.as_ref().map(|error| error.kind));
        let sql_state = error.as_ref().map(|error| error.kind.sql_state());
        tracing::info!(user, state = state.name(), sql_state, route, rows, milliseconds, "statement ended");
        history.count(route.unwrap_or("none"), state, duration.as_secs_f64());
        if let Some(route) = self.route() {
            history.record(Query {
                id: self.id,
                session: self.session.id,
                user: user.to_owned(),
                statement: self.statement.clone(),
                started: self.started,
                milliseconds,
                state,
                rows,
                error: error.map(|error| excerpt(&error.message)),
                route: route.summary(),
            });
        }
    }
}
