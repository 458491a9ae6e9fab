//! Tracks how far the initial SQL of an engine or a session has come. Statements wait for it, and get its log.

use std::sync::atomic::{AtomicUsize, Ordering};

use cubegate_base::notes::Notes;
use cubegate_protocol::Result;
use tokio::sync::watch;

#[derive(Default)]
pub struct Initialization {
    /// The log, and the outcome once there is one.
    state: watch::Sender<(Vec<String>, Option<Result<()>>)>,
    /// How many lines have been passed to some statement's log.
    reported: AtomicUsize,
}

impl Initialization {
    pub fn log(&self, line: String) {
        self.state.send_modify(|(lines, _)| lines.push(line));
    }

    pub fn outcome(&self) -> Option<Result<()>> {
        self.state.borrow().1.clone()
    }

    pub fn finish(&self, outcome: Result<()>) {
        self.state.send_modify(|state| state.1 = Some(outcome));
    }

    /// Waits for the outcome. `hear` gets all lines so far, whenever there are more.
    pub async fn follow(&self, mut hear: impl FnMut(&[String])) -> Result<()> {
        let mut changes = self.state.subscribe();
        let has_ended = |(lines, outcome): &(Vec<String>, Option<_>)| {
            hear(lines);
            outcome.is_some()
        };
        drop(changes.wait_for(has_ended).await);
        self.outcome().unwrap_or(Ok(()))
    }

    pub async fn report_to(&self, notes: &Notes) -> Result<()> {
        let unreported = |lines: &[String]| {
            let first = self.reported.fetch_max(lines.len(), Ordering::Relaxed);
            lines.iter().skip(first).for_each(|line| notes.log(line.clone()));
        };
        self.follow(unreported).await
    }
}
