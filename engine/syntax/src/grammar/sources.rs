//! Parses the statements about connections and streams.

use cubegate_base::error::{Result, bail};
use cubegate_storage::catalog::{Remote, WrittenOptions};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::elements::column;
use crate::command::{Command, CreateConnection, CreateStream, Show, StreamChange, Write};
use crate::reader::Reader;

pub fn source_statement(reader: &mut Reader) -> Result<Option<Command>> {
    let or_replace = reader.takes("CREATE OR REPLACE CONNECTION");
    let write = if or_replace || reader.takes("CREATE CONNECTION") {
        let if_not_exists = !or_replace && reader.takes("IF NOT EXISTS");
        let name = reader.identifier()?;
        reader.expect("TYPE")?;
        let kind = reader.identifier()?;
        Write::CreateConnection(CreateConnection {
            name,
            if_not_exists,
            or_replace,
            kind,
            options: options(reader)?,
        })
    } else if reader.takes("DROP CONNECTION") {
        Write::DropConnection { if_exists: reader.takes("IF EXISTS"), name: reader.identifier()? }
    } else if reader.takes("REFRESH DATABASE") || reader.takes("REFRESH SCHEMA") {
        Write::RefreshDatabase(reader.identifier()?)
    } else if reader.takes("REFRESH TABLE") {
        Write::RefreshTable(reader.name()?)
    } else if reader.takes("CREATE STREAM") {
        let if_not_exists = reader.takes("IF NOT EXISTS");
        let name = reader.name()?;
        let columns = reader.list(column)?;
        reader.expect("FROM KAFKA")?;
        Write::CreateStream(CreateStream { name, if_not_exists, columns, options: options(reader)? })
    } else if reader.takes("ALTER STREAM") {
        Write::AlterStream(reader.name()?, stream_change(reader)?)
    } else {
        return show(reader);
    };
    Ok(Some(Command::Write(write)))
}

fn show(reader: &mut Reader) -> Result<Option<Command>> {
    Ok(Some(if reader.takes("SHOW CONNECTIONS") {
        Command::Show(Show::Connections)
    } else if reader.takes("SHOW DATABASES FROM CONNECTION") {
        Command::RemoteDatabases(reader.identifier()?)
    } else if reader.takes("SHOW CREATE STREAM") {
        Command::Show(Show::CreateStream(reader.name()?))
    } else if reader.takes("SHOW STREAMS") {
        let database = match reader.takes("FROM") || reader.takes("IN") {
            true => reader.identifier()?,
            false => reader.setting.database.clone(),
        };
        Command::Show(Show::Streams { database })
    } else {
        return Ok(None);
    }))
}

fn stream_change(reader: &mut Reader) -> Result<StreamChange> {
    Ok(if reader.takes("SET") {
        StreamChange::SetOptions(options(reader)?)
    } else if reader.takes("PAUSE") {
        StreamChange::Pause(true)
    } else if reader.takes("RESUME") {
        StreamChange::Pause(false)
    } else if reader.takes("REBALANCE") {
        StreamChange::Rebalance
    } else if reader.takes("RESTART FROM EARLIEST") {
        StreamChange::Restart { at_end: false }
    } else if reader.takes("RESTART FROM LATEST") {
        StreamChange::Restart { at_end: true }
    } else if reader.takes("ASSIGN PARTITIONS") {
        let partitions = reader
            .list(|reader| Ok(i32::try_from(reader.parser.parse_literal_uint()?).unwrap_or(i32::MAX)))?;
        StreamChange::Assign(partitions, reader.expect("TO").and_then(|()| reader.text())?)
    } else {
        return reader.expected(
            "SET OPTIONS, PAUSE, RESUME, ASSIGN PARTITIONS, REBALANCE or RESTART FROM EARLIEST or LATEST",
        );
    })
}

/// Parses what follows FROM CONNECTION. The server's names for the database and the table default to ours.
pub fn remote(reader: &mut Reader, database: &str, table: Option<&str>) -> Result<(Remote, Option<String>)> {
    let connection = reader.identifier()?;
    let mut options = if reader.sees("OPTIONS") { options(reader)? } else { WrittenOptions::new() };
    let mut take = |key: &str, default: &str| options.remove(key).unwrap_or_else(|| default.to_owned());
    let (database, table) = (take("database", database), table.map(|table| take("table", table)));
    if let Some(key) = options.keys().next() {
        bail!(Invalid, "unknown option '{key}': there is database, and for a table also table");
    }
    Ok((Remote { connection, database }, table))
}

/// Parses `OPTIONS (…)`. A syntax error quotes none of the text, which may hold a password. An unquoted word is refused
/// as a value, since it would lose its letter case.
fn options(reader: &mut Reader) -> Result<WrittenOptions> {
    reader.expect("OPTIONS")?;
    let mut options = WrittenOptions::new();
    let start = reader.parser.peek_token().span.start;
    let pairs = reader.list(|reader| {
        let key = reader.identifier().or_else(|_| reader.text())?.to_lowercase();
        let _ = reader.parser.consume_token(&Token::Eq);
        let is_number = matches!(reader.parser.peek_token().token, Token::Number(..));
        Ok((key, if is_number { reader.parser.next_token().to_string() } else { reader.text()? }))
    });
    let Ok(pairs) = pairs else {
        bail!(Syntax, "syntax error: write OPTIONS (key = 'value', …), with each value in quotes{start}")
    };
    for (key, value) in pairs {
        if options.insert(key.clone(), value).is_some() {
            bail!(Invalid, "option {key} is given twice");
        }
    }
    Ok(options)
}
