//! Holds the statements of a client's command that are still to run.

use std::iter::Peekable;

use arrow::array::RecordBatch;

use super::failure::Outcome;
use super::lexer::{Lexed, Statements};

/// What opensrv has been given, and is yet to be given.
#[derive(Default)]
pub struct Agenda {
    /// The current statement and its parameters. The shim takes them from here, since opensrv would reject long text
    /// and misread parameters.
    pub current: (Lexed, Option<RecordBatch>),
    pub statements: Option<Peekable<Statements>>,
    pub has_more_statements: bool,
    pub to_close: Vec<u32>,
}

impl Agenda {
    pub fn has_more_statements(&self) -> bool {
        self.has_more_statements
    }

    pub fn drop_statements(&mut self) {
        (self.statements, self.has_more_statements) = (None, false);
    }

    pub fn next_statement(&mut self) -> Option<Outcome<Lexed>> {
        let statements = self.statements.as_mut()?;
        let next = statements.next();
        self.has_more_statements = statements.peek().is_some();
        next
    }
}
