//! Collects what a statement notes while it is planned and run: its log, its warnings, and the objects that it uses.

use std::collections::BTreeSet;
use std::fmt::Display;

use cubegate_protocol::{Error, ErrorKind};
use parking_lot::Mutex;

#[derive(Default)]
pub struct Notes {
    log: Mutex<Vec<String>>,
    warnings: Mutex<Vec<Error>>,
    /// The objects that the statement has used, for the audit log.
    used: Mutex<BTreeSet<String>>,
    /// The words by which errors refer to the tables of which the statement reads more than its user may see.
    concealed: Mutex<Option<Vec<String>>>,
}

impl Notes {
    pub fn log(&self, line: String) {
        self.log.lock().push(line);
    }

    /// Returns at most `most` lines of the log, starting at the line with the number `first`.
    pub fn log_lines(&self, first: usize, most: usize) -> Vec<String> {
        self.log.lock().iter().skip(first).take(most).cloned().collect()
    }

    pub fn warn(&self, warning: Error) {
        self.log(format!("Warning: {warning}"));
        self.warnings.lock().push(warning);
    }

    pub fn warnings(&self) -> Vec<Error> {
        self.warnings.lock().clone()
    }

    pub fn note_use(&self, object: impl Display) {
        self.used.lock().insert(object.to_string());
    }

    pub fn used(&self) -> BTreeSet<String> {
        self.used.lock().clone()
    }

    /// Notes that the statement reads rows which its user may not see. Errors with one of `words` are then redacted.
    pub fn conceal(&self, words: impl IntoIterator<Item = String>) {
        self.concealed.lock().get_or_insert_default().extend(words);
    }

    pub fn is_concealed(&self) -> bool {
        self.concealed.lock().is_some()
    }

    /// Returns the error as the user may see it. An error about a file names that file, and may quote any of its rows.
    pub fn redact(&self, error: Error) -> Error {
        let is_about_file = |words: &Vec<String>| {
            error.kind == ErrorKind::Storage || words.iter().any(|word| error.message.contains(word))
        };
        match self.concealed.lock().as_ref().is_some_and(is_about_file) {
            true => ErrorKind::Storage.error("a table's files cannot be read; its owner can see why"),
            false => error,
        }
    }
}
