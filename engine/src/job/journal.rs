//! A job's log and progress. They change too often for the catalog, and losing them harms nothing.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::time::{Instant, SystemTime};

use cubegate_protocol::Progress;
use uuid::Uuid;

use crate::storage::Warehouse;

/// Into which the progress is divided.
const PARTS: u32 = 1000;

#[derive(Clone)]
pub struct Journal {
    log: PathBuf,
    /// Its time of modification is the holder's sign of life.
    progress: PathBuf,
}

impl Journal {
    pub const FOLDER: &str = "jobs";

    pub fn of(warehouse: &Warehouse, job: Uuid) -> Self {
        let path = |ending| warehouse.path(Self::FOLDER).join(format!("{job}.{ending}"));
        Self { log: path("log"), progress: path("progress") }
    }

    fn open(path: &PathBuf) -> std::io::Result<File> {
        fs::create_dir_all(path.with_file_name(""))?;
        File::options().create(true).append(true).open(path)
    }

    pub fn log(&self, line: &str) {
        let _ = Self::open(&self.log).and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()));
    }

    /// The whole lines after `offset`, which it moves past them.
    pub fn read_log(&self, offset: &mut u64) -> String {
        let mut bytes = Vec::new();
        let _ = File::open(&self.log).and_then(|mut file| {
            file.seek(SeekFrom::Start(*offset)).and_then(|_| file.read_to_end(&mut bytes))
        });
        bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1));
        *offset += bytes.len() as u64;
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn progress(&self) -> Option<Progress> {
        let text = fs::read_to_string(&self.progress).ok()?;
        let (done, step) = text.lines().next()?.split_once(' ')?;
        Some(Progress { done: done.parse().ok()?, total: PARTS, step: step.to_owned() })
    }

    /// Without emptying the file first, which a reader could see.
    fn show(&self, done: u32, step: &str) {
        let file = File::options().write(true).open(&self.progress);
        let _ = file.and_then(|mut file| file.write_all(format!("{done} {step}\n").as_bytes()));
    }

    pub fn show_life(&self) {
        let _ = Self::open(&self.progress).and_then(|file| file.set_modified(SystemTime::now()));
    }

    pub fn last_life(&self) -> Option<SystemTime> {
        self.progress.metadata().and_then(|found| found.modified()).ok()
    }
}

/// Tells the journal what a job is doing.
pub struct Steps {
    journal: Journal,
    number: u32,
    step: String,
    began: Instant,
    /// The parts at which this step starts and ends.
    span: (u32, u32),
    /// Rows or files, seen and expected in this step.
    work: (u64, u64),
}

impl Steps {
    pub fn new(journal: Journal) -> Self {
        Self { journal, number: 0, step: String::new(), began: Instant::now(), span: (0, 0), work: (0, 0) }
    }

    /// `share` is its part of the work that is left.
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
        let before = self.done();
        self.work.0 += work;
        if self.done() > before {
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
