//! Runs the statements about connections, such as `KILL` and `SHOW PROCESSLIST`, which no engine knows.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};

use super::connection::Connection;
use super::failure::{Outcome, SYNTAX};
use super::processes::Activity;
use crate::audit::without_secrets;

/// How many characters of a statement `SHOW PROCESSLIST` shows, unless `FULL` is asked for.
const SHORT_TEXT: usize = 100;

#[derive(Clone, Copy)]
pub enum OwnStatement {
    Kill { id: u64, query_only: bool },
    ProcessList { full: bool },
    Conditions { errors_only: bool, count: bool },
}

fn texts<T: AsRef<str>>(values: impl Iterator<Item = Option<T>>) -> ArrayRef {
    Arc::new(StringArray::from_iter(values))
}

fn numbers(values: impl Iterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

impl OwnStatement {
    pub fn parse(words: &[String]) -> Outcome<Option<Self>> {
        let kill = |id: &str, query_only| match id.trim_matches('\'').parse() {
            Ok(id) => Ok(Self::Kill { id, query_only }),
            Err(_) => {
                Err(SYNTAX.failure("syntax error: expected KILL [QUERY | CONNECTION] and a connection's id"))
            }
        };
        Ok(Some(match Vec::from_iter(words.iter().map(String::as_str))[..] {
            ["kill", "query", id] => kill(id, true)?,
            ["kill", "connection", id] | ["kill", id] => kill(id, false)?,
            ["kill", ..] => kill("", false)?,
            ["show", "processlist"] => Self::ProcessList { full: false },
            ["show", "full", "processlist"] => Self::ProcessList { full: true },
            ["show", kind @ ("warnings" | "errors")] => {
                Self::Conditions { errors_only: kind == "errors", count: false }
            }
            ["show", "count", "(", "*", ")", kind @ ("warnings" | "errors")] => {
                Self::Conditions { errors_only: kind == "errors", count: true }
            }
            _ => return Ok(None),
        }))
    }

    /// Runs the statement, and returns its rows if it has any.
    pub fn run(self, connection: &Connection) -> Outcome<Option<RecordBatch>> {
        let (processes, user) = (&connection.process.all, &connection.user);
        let columns = match self {
            Self::Kill { id, query_only } => {
                let victim = processes.victim(user, id)?;
                if query_only {
                    victim.activity.lock().interrupted.cancel()
                } else {
                    victim.killed.cancel()
                }
                return Ok(None);
            }
            Self::ProcessList { full } => {
                let processes = processes.of_user(user);
                let activities =
                    Vec::from_iter(processes.iter().map(|process| process.activity.lock().clone()));
                let by_state = |running, idle| {
                    texts(
                        activities.iter().map(|it| Some(if it.statement.is_some() { running } else { idle })),
                    )
                };
                let length = if full { usize::MAX } else { SHORT_TEXT };
                let text = |it: &Activity| {
                    it.statement
                        .as_ref()
                        .map(|sql| String::from_iter(without_secrets(sql).chars().take(length)))
                };
                vec![
                    ("Id", numbers(processes.iter().map(|process| process.id.into()))),
                    ("User", texts(processes.iter().map(|_| Some(user.name())))),
                    ("Host", texts(processes.iter().map(|process| Some(&process.peer)))),
                    ("db", texts(activities.iter().map(|it| it.database.as_ref()))),
                    ("Command", by_state("Query", "Sleep")),
                    ("Time", numbers(activities.iter().map(|it| it.since.elapsed().as_secs().cast_signed()))),
                    ("State", by_state("executing", "")),
                    ("Info", texts(activities.iter().map(text))),
                ]
            }
            Self::Conditions { errors_only, count } => {
                let warnings = connection.warnings.iter().filter(|_| !errors_only).map(|it| ("Warning", it));
                let conditions = warnings.chain(connection.error.iter().map(|it| ("Error", it)));
                match count {
                    true => {
                        let name =
                            if errors_only { "@@session.error_count" } else { "@@session.warning_count" };
                        vec![(name, numbers([conditions.count() as i64].into_iter()))]
                    }
                    false => vec![
                        ("Level", texts(conditions.clone().map(|(level, _)| Some(level)))),
                        ("Code", numbers(conditions.clone().map(|(_, it)| it.code.number.into()))),
                        ("Message", texts(conditions.map(|(_, it)| Some(&it.message)))),
                    ],
                }
            }
        };
        Ok(Some(RecordBatch::try_from_iter(columns)?))
    }
}
