//! The engine's latest queries, for `system.queries`.

use std::collections::VecDeque;
use std::time::Duration;

use chrono::{DateTime, Utc};
use cubegate_protocol::{Error, User};
use parking_lot::Mutex;
use uuid::Uuid;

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
        query.statement.shrink_to_fit();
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
