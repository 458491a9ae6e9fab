//! Parses SET, and the statements that begin and end transactions.

use cubegate_base::dialect::SqlDialect;
use cubegate_base::error::{Result, bail};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::parse_query;
use crate::command::{Assigned, Assignment, Command, Show, TransactionStep};
use crate::reader::Reader;

pub fn set(reader: &mut Reader) -> Result<Command> {
    if reader.takes("TIME ZONE") {
        let value = if reader.takes("LOCAL") { Assigned::Default } else { Assigned::Text(reader.text()?) };
        return Ok(Command::Assign(vec![Assignment { name: "@@time_zone".to_owned(), value }]));
    }
    // Our own keys have a dot in them, and MySQL's have one only after `@@`.
    let is_own_key =
        matches!(reader.parser.peek_nth_token_ref(1).token, Token::Period | Token::Colon | Token::EOF);
    let is_variable =
        matches!(&reader.parser.peek_token_ref().token, Token::Word(word) if word.value.starts_with('@'));
    if is_variable
        || reader.sees("autocommit") && !is_own_key
        || reader.setting.dialect == SqlDialect::Mysql && !is_own_key
    {
        let mut all = assignments(reader)?;
        while reader.parser.consume_token(&Token::Comma) {
            all.extend(assignments(reader)?);
        }
        return Ok(Command::Assign(all));
    }
    let key = reader.text_until(|reader| reader.sees_token(&Token::Eq))?.trim_matches('`').to_owned();
    if !reader.parser.consume_token(&Token::Eq) {
        return Ok(Command::Show(Show::Settings {
            key: Some(key).filter(|key| !key.is_empty() && key != "-v"),
        }));
    }
    let value = reader.text().or_else(|_| reader.text_until(|_| false))?;
    Ok(Command::Set { key, value })
}

fn assign(name: &str, text: impl Into<String>) -> Assignment {
    Assignment { name: format!("@@{name}"), value: Assigned::Text(text.into()) }
}

fn word_or_text(reader: &mut Reader) -> Result<String> {
    reader.text().or_else(|_| reader.identifier())
}

fn assignments(reader: &mut Reader) -> Result<Vec<Assignment>> {
    if ["GLOBAL", "PERSIST", "PERSIST_ONLY", "@@GLOBAL", "@@PERSIST"].iter().any(|scope| reader.sees(scope)) {
        bail!(Unsupported, "a session cannot set global variables; the server's settings are in its file");
    }
    let is_for_session = reader.takes("SESSION") || reader.takes("LOCAL");
    if reader.takes("NAMES") || reader.takes("CHARACTER SET") || reader.takes("CHARSET") {
        let name = word_or_text(reader)?;
        let mut all = Vec::from_iter((name != "default").then(|| assign("character_set_client", name)));
        if reader.takes("COLLATE") {
            all.push(assign("collation_connection", word_or_text(reader)?));
        }
        return Ok(all);
    } else if reader.takes("TRANSACTION") {
        return characteristics(reader, is_for_session);
    }
    let mut name = reader.identifier()?;
    while reader.parser.consume_token(&Token::Period) {
        name = format!("{name}.{}", reader.identifier()?);
    }
    if !reader.parser.consume_token(&Token::Assignment) {
        reader.parser.expect_token(&Token::Eq)?;
    }
    let is_user_variable = name.starts_with('@') && !name.starts_with("@@");
    let is_lone_word = matches!(&reader.parser.peek_token_ref().token, Token::Word(word) if !word.value.starts_with('@'))
        && matches!(reader.parser.peek_nth_token_ref(1).token, Token::Comma | Token::SemiColon | Token::EOF);
    let value = if reader.takes("DEFAULT") {
        Assigned::Default
    } else if is_lone_word && !is_user_variable {
        Assigned::Text(reader.identifier()?)
    } else {
        let (_, expression) = reader.with_text(|reader| Ok(reader.parser.parse_expr()?))?;
        Assigned::Query(parse_query(&format!("SELECT {expression}"), reader.setting)?)
    };
    Ok(vec![Assignment { name: if name.starts_with('@') { name } else { format!("@@{name}") }, value }])
}

/// Parses what follows `SET TRANSACTION`.
fn characteristics(reader: &mut Reader, is_for_session: bool) -> Result<Vec<Assignment>> {
    let mut all = Vec::new();
    loop {
        if reader.takes("ISOLATION LEVEL") {
            let levels = ["READ UNCOMMITTED", "READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"];
            let Some(level) = levels.into_iter().find(|level| reader.takes(level)) else {
                return reader.expected("an isolation level");
            };
            all.push(assign("transaction_isolation", level.replace(' ', "-")));
        } else if reader.takes("READ WRITE") {
            all.extend(is_for_session.then(|| assign("transaction_read_only", "0")));
        } else if !reader.takes("READ ONLY") {
            return reader.expected("ISOLATION LEVEL, READ ONLY or READ WRITE");
        } else if is_for_session {
            all.push(assign("transaction_read_only", "1"));
        } else {
            bail!(Unsupported, "write SET SESSION TRANSACTION READ ONLY, or START TRANSACTION READ ONLY");
        }
        if !reader.parser.consume_token(&Token::Comma) {
            return Ok(all);
        }
    }
}

/// Parses BEGIN, COMMIT or ROLLBACK. Returns `None` if the statement is of another kind.
pub fn transaction_step(reader: &mut Reader) -> Result<Option<TransactionStep>> {
    let step = if reader.takes("BEGIN") || reader.takes("START TRANSACTION") {
        TransactionStep::Begin { is_read_only: !reader.takes("READ WRITE") && reader.takes("READ ONLY") }
    } else if reader.takes("COMMIT") {
        TransactionStep::Commit
    } else if reader.takes("ROLLBACK") {
        TransactionStep::Rollback
    } else if reader.sees("SAVEPOINT") || reader.sees("RELEASE SAVEPOINT") {
        bail!(Unsupported, "there are no savepoints; ROLLBACK undoes the whole transaction");
    } else {
        return Ok(None);
    };
    reader.takes("WORK");
    if reader.sees("TO") || reader.sees("WITH CONSISTENT") {
        bail!(Unsupported, "there are no savepoints, and each statement sees what was committed before it");
    }
    Ok(Some(step))
}
