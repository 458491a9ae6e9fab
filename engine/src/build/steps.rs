use std::time::Instant;

use cubegate_protocol::Progress;

use crate::operation::Operation;

/// Into which a step's progress is divided.
const PARTS: u32 = 100;

/// Tells the client, through the operation's log and progress, what a build is doing.
pub struct Steps<'a> {
    operation: &'a Operation,
    done: u32,
    total: u32,
    step: String,
    began: Instant,
    /// Seen and expected in this step.
    rows: (u64, u64),
}

impl<'a> Steps<'a> {
    pub fn new(operation: &'a Operation, total: usize) -> Self {
        Self {
            operation,
            done: 0,
            total: total as u32,
            step: String::new(),
            began: Instant::now(),
            rows: (0, 0),
        }
    }

    pub fn begin(&mut self, step: String) {
        self.operation.log(format!("Step {}/{}: {step}", self.done + 1, self.total));
        (self.step, self.began) = (step, Instant::now());
        self.show();
    }

    pub fn expect_rows(&mut self, rows: u64) {
        self.rows = (0, rows);
    }

    pub fn saw_rows(&mut self, rows: usize) {
        let before = self.parts();
        self.rows.0 += rows as u64;
        if self.parts() > before {
            self.show();
        }
    }

    pub fn note(&self, finding: &str) {
        self.operation.log(format!("  {finding}"));
    }

    pub fn end(&mut self, result: &str) {
        self.note(&format!("{result} ({:.2} s)", self.began.elapsed().as_secs_f64()));
        (self.done, self.rows) = (self.done + 1, (0, 0));
        self.show();
    }

    fn parts(&self) -> u32 {
        (self.rows.0 * u64::from(PARTS) / self.rows.1.max(1)).min((PARTS - 1).into()) as u32
    }

    fn show(&self) {
        let (done, total) = (self.done * PARTS + self.parts(), self.total * PARTS);
        self.operation.show_progress(Progress { done, total, step: self.step.clone() });
    }
}
