//! What is kept of statements: the latest queries for `system.queries`, and all for the audit log.

use std::collections::VecDeque;
use std::time::Duration;

use chrono::{DateTime, Utc};
use cubegate_protocol::audit::{Audit, without_secrets};
use cubegate_protocol::{Error, User};
use parking_lot::Mutex;
use serde_json::json;
use uuid::Uuid;

use crate::operation::Operation;
use crate::route::RouteReport;

const KEPT_QUERIES: usize = 1000;
const KEPT_STATEMENT_BYTES: usize = 8 << 10;

#[derive(Clone)]
pub struct PastQuery {
    pub id: Uuid,
    pub session: Uuid,
    pub user: User,
    pub statement: String,
    pub started: DateTime<Utc>,
    pub duration: Duration,
    pub route: RouteReport,
    /// The number of rows.
    pub outcome: Result<u64, Error>,
}

#[derive(Default)]
pub struct History(Mutex<VecDeque<PastQuery>>);

impl History {
    pub fn record(&self, mut query: PastQuery) {
        query.statement.truncate(query.statement.floor_char_boundary(KEPT_STATEMENT_BYTES));
        query.statement = without_secrets(&query.statement).into_owned();
        let mut queries = self.0.lock();
        if queries.len() == KEPT_QUERIES {
            queries.pop_front();
        }
        queries.push_back(query);
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<PastQuery> {
        self.0.lock().iter().cloned().collect()
    }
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

    pub fn record_end(&self, audit: &Audit, duration: Duration, outcome: &Result<u64, Error>) {
        let facts = json!({
            "id": self.id,
            "user": self.session.user.name(),
            "objects": *self.used.lock(),
            "route": self.route.get().map(RouteReport::name),
            "milliseconds": duration.as_micros() as f64 / 1000.0,
            "rows": outcome.as_ref().ok(),
            "error": outcome.as_ref().err().map(|error| &error.message),
        });
        audit.record("outcome", facts);
    }
}
