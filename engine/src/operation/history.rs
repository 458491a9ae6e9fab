//! Remembers an engine's latest queries, and the timings of all its statements.

use std::collections::{BTreeMap, VecDeque};

use cubegate_protocol::report::{DURATIONS, Outcome, Query, Timings};
use parking_lot::Mutex;

const KEPT_QUERIES: usize = 1000;
#[derive(Default)]
pub struct History {
    queries: Mutex<VecDeque<Query>>,
    timings: Mutex<BTreeMap<(&'static str, Outcome), Timings>>,
}

impl History {
    pub fn record(&self, query: Query) {
        let mut queries = self.queries.lock();
        if queries.len() == KEPT_QUERIES {
            queries.pop_front();
        }
        queries.push_back(query);
    }

    pub fn count(&self, route: &'static str, outcome: Outcome, seconds: f64) {
        let mut all = self.timings.lock();
        let none_yet =
            || Timings { route: route.to_owned(), outcome, seconds: 0.0, counts: Default::default() };
        let timings = all.entry((route, outcome)).or_insert_with(none_yet);
        timings.seconds += seconds;
        timings.counts[DURATIONS.partition_point(|bound| *bound < seconds)] += 1;
    }

    /// Returns the latest queries of one user or of all, newest first.
    pub fn latest(&self, user: Option<&str>, most: usize) -> Vec<Query> {
        let is_wanted = |query: &&Query| user.is_none_or(|user| query.user == user);
        self.queries.lock().iter().rev().filter(is_wanted).take(most).cloned().collect()
    }

    pub fn timings(&self) -> Vec<Timings> {
        self.timings.lock().values().cloned().collect()
    }
}
