//! What is kept of statements: the latest queries, the timings of all, and the lines of the logs.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use chrono::Utc;
use cubegate_protocol::audit::{Audit, without_secrets};
use cubegate_protocol::report::{DURATIONS, Outcome, Query, Timings};
use cubegate_protocol::{Error, User};
use parking_lot::Mutex;
use serde_json::json;

use crate::context::Shared;
use crate::operation::Operation;
use crate::route::RouteReport;

const KEPT_QUERIES: usize = 1000;
const KEPT_STATEMENT_BYTES: usize = 8 << 10;

#[derive(Default)]
pub struct History {
    queries: Mutex<VecDeque<Query>>,
    timings: Mutex<BTreeMap<(&'static str, Outcome), Timings>>,
}

impl History {
    fn record(&self, query: Query) {
        let mut queries = self.queries.lock();
        if queries.len() == KEPT_QUERIES {
            queries.pop_front();
        }
        queries.push_back(query);
    }

    fn count(&self, route: &'static str, outcome: Outcome, seconds: f64) {
        let mut all = self.timings.lock();
        let none_yet =
            || Timings { route: route.to_owned(), outcome, seconds: 0.0, counts: Default::default() };
        let timings = all.entry((route, outcome)).or_insert_with(none_yet);
        timings.seconds += seconds;
        timings.counts[DURATIONS.partition_point(|bound| *bound < seconds)] += 1;
    }

    /// Of one user or of all, newest first.
    pub fn latest(&self, user: Option<&str>, most: usize) -> Vec<Query> {
        let is_wanted = |query: &&Query| user.is_none_or(|user| query.user == user);
        self.queries.lock().iter().rev().filter(is_wanted).take(most).cloned().collect()
    }

    pub fn timings(&self) -> Vec<Timings> {
        self.timings.lock().values().cloned().collect()
    }
}

/// A statement or an error as listings show it.
pub fn excerpt(statement: &str) -> String {
    without_secrets(&statement[..statement.floor_char_boundary(KEPT_STATEMENT_BYTES)]).into_owned()
}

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

    pub fn record_end(&self, engine: &Shared, duration: Duration, outcome: Result<u64, Error>) {
        let (user, route) = (self.session.user.name(), self.route.get().map(RouteReport::name));
        let (milliseconds, rows) = (duration.as_micros() as f64 / 1000.0, outcome.as_ref().ok().copied());
        let facts = json!({
            "id": self.id,
            "user": user,
            "objects": *self.used.lock(),
            "route": route,
            "milliseconds": milliseconds,
            "rows": rows,
            "error": outcome.as_ref().err().map(|error| &error.message),
        });
        engine.audit.record("outcome", facts);
        self.ended.get_or_init(Utc::now);

        let error = outcome.err().map(|error| self.fit_for_user(error));
        let state = Outcome::of(error.as_ref().map(|error| error.kind));
        let sql_state = error.as_ref().map(|error| error.kind.sql_state());
        tracing::info!(user, state = state.name(), sql_state, route, rows, milliseconds, "statement ended");
        engine.history.count(route.unwrap_or("none"), state, duration.as_secs_f64());
        if let Some(route) = self.route.get() {
            engine.history.record(Query {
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
