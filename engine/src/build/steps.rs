use std::time::Instant;

use cubegate_protocol::Progress;

use crate::operation::Operation;

/// Tells the client, through the operation's log and progress, what a build is doing.
pub struct Steps<'a> {
    operation: &'a Operation,
    progress: Progress,
    began: Instant,
}

impl<'a> Steps<'a> {
    pub fn new(operation: &'a Operation, total: usize) -> Self {
        Self {
            operation,
            progress: Progress { done: 0, total: total as u32, step: String::new() },
            began: Instant::now(),
        }
    }

    pub fn begin(&mut self, step: String) {
        self.operation.log(format!("Step {}/{}: {step}", self.progress.done + 1, self.progress.total));
        (self.progress.step, self.began) = (step, Instant::now());
        self.operation.show_progress(self.progress.clone());
    }

    pub fn end(&mut self, result: &str) {
        self.operation.log(format!("  {result} ({:.2} s)", self.began.elapsed().as_secs_f64()));
        self.progress.done += 1;
        self.operation.show_progress(self.progress.clone());
    }
}
