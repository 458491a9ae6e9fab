//! Keeps a job's log and progress in files. They change too often for the catalog, and losing them harms nothing.

use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use cubegate_base::error::Result;
use cubegate_protocol::Progress;
use cubegate_storage::ids::JobId;
use cubegate_storage::store::{Store, Stores};
use cubegate_storage::warehouse::Warehouse;

/// The number of parts into which a job's progress is divided.
const PARTS: u32 = 1000;
/// The least time between two writes of the progress, each of which can be a request to a server.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Journal {
    stores: Stores,
    log: PathBuf,
    /// The file with the job's progress. Its time of modification shows that the job's holder is alive.
    progress: PathBuf,
}

impl Journal {
    pub const FOLDER: &str = "jobs";

    pub fn of(warehouse: &Warehouse, job: JobId) -> Self {
        let path = |ending| warehouse.path(Self::FOLDER).join(format!("{job}.{ending}"));
        Self { stores: warehouse.stores.clone(), log: path("log"), progress: path("progress") }
    }

    fn store(&self) -> &dyn Store {
        self.stores.of(&self.log)
    }

    pub fn log(&self, line: &str) {
        let _ = self.store().append(&self.log, format!("{line}\n").as_bytes());
    }

    /// Returns the log's whole lines after `offset`, and moves `offset` past them.
    pub fn read_log(&self, offset: &mut u64) -> String {
        let all = self.store().read(&self.log).ok().flatten().unwrap_or_default();
        let news = all.get(*offset as usize..).unwrap_or_default();
        let lines = &news[..news.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1)];
        *offset += lines.len() as u64;
        String::from_utf8_lossy(lines).into_owned()
    }

    pub fn progress(&self) -> Option<Progress> {
        let bytes = self.store().read(&self.progress).ok()??;
        let (done, step) =
            str::from_utf8(bytes.split(|byte| *byte == b'\n').next()?).ok()?.split_once(' ')?;
        Some(Progress { done: done.parse().ok()?, total: PARTS, step: step.to_owned() })
    }

    fn show(&self, done: u32, step: &str) {
        let _ = self.store().overwrite(&self.progress, format!("{done} {step}\n").into());
    }

    pub fn show_life(&self) {
        let _ = self.store().append(&self.progress, &[]);
    }

    pub fn last_life(&self) -> Result<Option<SystemTime>> {
        Ok(self.store().find(&self.progress)?.and_then(|found| found.modified))
    }
}

/// Tells the journal what a job is doing.
pub struct JobProgress {
    journal: Journal,
    number: u32,
    step: String,
    began: Instant,
    shown: Instant,
    /// The parts at which this step starts and ends.
    span: (u32, u32),
    /// How many rows or files this step has seen, and how many it expects.
    work: (u64, u64),
}

impl JobProgress {
    pub fn new(journal: Journal) -> Self {
        let now = Instant::now();
        Self { journal, number: 0, step: String::new(), began: now, shown: now, span: (0, 0), work: (0, 0) }
    }

    /// Starts a step. `share` is the step's part of the work that is left.
    pub fn begin(&mut self, step: String, share: f64) {
        self.number += 1;
        self.log(&format!("Step {}: {step}", self.number));
        let start = self.span.1;
        self.span = (start, start + (f64::from(PARTS - start) * share) as u32);
        (self.step, self.began, self.work) = (step, Instant::now(), (0, 0));
        self.journal.show(start, &self.step);
    }

    pub fn expect(&mut self, work: u64) {
        self.work = (0, work);
    }

    pub fn advance(&mut self, work: u64) {
        self.work.0 += work;
        if self.shown.elapsed() > SHORTEST_PAUSE {
            self.shown = Instant::now();
            self.journal.show(self.done(), &self.step);
        }
    }

    pub fn log(&self, line: &str) {
        self.journal.log(line);
    }

    pub fn note(&self, finding: &str) {
        self.log(&format!("  {finding}"));
    }

    pub fn end(&self, result: &str) {
        self.note(&format!("{result} ({:.2} s)", self.began.elapsed().as_secs_f64()));
    }

    fn done(&self) -> u32 {
        let ((start, end), (seen, expected)) = (self.span, self.work);
        start + (u64::from(end - start) * seen.min(expected) / expected.max(1)) as u32
    }
}
