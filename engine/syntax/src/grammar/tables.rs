//! Parses the statements that create and change tables.

use cubegate_base::error::{Result, bail};
use cubegate_storage::catalog::Column;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::elements::column;
use super::sees_query;
use super::sources::remote;
use crate::command::{CreateTable, InitialRows, Insert, PartitionSpec, StorageClauses, TableChange, Write};
use crate::reader::Reader;

/// Parses a statement that changes a table. Returns `None` if another kind of statement comes next.
pub fn table_statement(reader: &mut Reader) -> Result<Option<Write>> {
    Ok(Some(if reader.takes("INSERT") {
        Write::Insert(insert(reader)?)
    } else if reader.sees("DELETE FROM") {
        delete(reader)?
    } else if reader.takes("TRUNCATE") {
        reader.takes("TABLE");
        Write::Truncate(reader.name()?, partition(reader)?)
    } else if reader.takes("OPTIMIZE TABLE") {
        Write::OptimizeTable(reader.name()?)
    } else if reader.takes("ALTER TABLE") {
        alter(reader)?
    } else {
        return Ok(None);
    }))
}

fn delete(reader: &mut Reader) -> Result<Write> {
    reader.expect("DELETE FROM")?;
    let mut table = None;
    let query = reader.query_around("SELECT 1 FROM", |reader| {
        table = Some(reader.name()?);
        if !reader.at_end() && !reader.sees("WHERE") {
            reader.takes("AS");
            reader.identifier()?;
        }
        if reader.takes("WHERE") {
            reader.parser.parse_expr()?;
        }
        Ok(())
    })?;
    Ok(Write::Delete(table.expect("it has been read"), query))
}

fn alter(reader: &mut Reader) -> Result<Write> {
    let table = reader.name()?;
    let change = if reader.takes("ADD") {
        let _ = reader.takes("COLUMNS") || reader.takes("COLUMN");
        TableChange::AddColumns(if reader.sees_token(&Token::LParen) {
            reader.list(column)?
        } else {
            vec![column(reader)?]
        })
    } else if reader.takes("RENAME COLUMN") {
        TableChange::RenameColumn {
            from: reader.identifier()?,
            to: reader.expect("TO").and_then(|()| reader.identifier())?,
        }
    } else if reader.takes("RENAME TO") {
        TableChange::Rename(reader.name()?)
    } else if (reader.takes("DROP IF EXISTS") || reader.takes("DROP")) && reader.sees("PARTITION") {
        return Ok(Write::DropPartition(table, partition(reader)?));
    } else {
        return reader.expected("ADD COLUMNS, RENAME COLUMN, RENAME TO or DROP PARTITION");
    };
    Ok(Write::AlterTable(table, change))
}

fn partition(reader: &mut Reader) -> Result<PartitionSpec> {
    let entry = |reader: &mut Reader| {
        let name = reader.identifier()?;
        let is_fixed = reader.parser.consume_token(&Token::Eq);
        let value = is_fixed
            .then(|| reader.query_around("SELECT", |reader| Ok(reader.parser.parse_expr().map(drop)?)));
        Ok((name, value.transpose()?))
    };
    if !reader.takes("PARTITION") {
        return Ok(Vec::new());
    }
    let entries = reader.list(entry)?;
    if entries.is_empty() { reader.expected("a column in PARTITION (…)") } else { Ok(entries) }
}

/// Parses a partition column, which is given with a type or by its name alone.
fn partition_column(reader: &mut Reader) -> Result<(String, Option<Column>)> {
    if matches!(reader.parser.peek_nth_token_ref(1).token, Token::Comma | Token::RParen) {
        return Ok((reader.identifier()?, None));
    }
    column(reader).map(|column| (column.name.clone(), Some(column)))
}

fn insert(reader: &mut Reader) -> Result<Insert> {
    let overwrite = reader.takes("OVERWRITE");
    if !overwrite && !reader.takes("INTO") {
        return reader.expected("INTO or OVERWRITE");
    }
    reader.takes("TABLE");
    let (table, partition) = (reader.name()?, partition(reader)?);
    let mut has_columns = reader.parser.consume_token(&Token::LParen);
    if has_columns {
        has_columns = !sees_query(reader);
        reader.parser.prev_token();
    }
    let columns = if has_columns { reader.list(Reader::identifier)? } else { Vec::new() };
    Ok(Insert { table, overwrite, partition, columns, query: reader.query()? })
}

pub fn create_table(reader: &mut Reader, external: bool) -> Result<Write> {
    let if_not_exists = reader.takes("IF NOT EXISTS");
    let name = reader.name()?;
    if reader.takes("FROM CONNECTION") {
        let (remote, table) = remote(reader, &name.database, Some(&name.name))?;
        return Ok(Write::CreateConnectedTable {
            name,
            if_not_exists,
            remote,
            table: table.unwrap_or_default(),
        });
    }
    let columns = if reader.sees_token(&Token::LParen) { reader.list(column)? } else { Vec::new() };
    let mut comment = None;
    let mut location = None;
    let mut storage = StorageClauses::default();
    let mut partitioned_by = Vec::new();
    loop {
        if partitioned_by.is_empty() && reader.takes("PARTITIONED BY") {
            partitioned_by = reader.list(partition_column)?;
        } else if comment.is_none() && reader.takes("COMMENT") {
            comment = Some(reader.text()?);
        } else if location.is_none() && reader.takes("LOCATION") {
            location = Some(reader.text()?);
        } else if !storage.take(reader)? {
            break;
        }
    }
    let query = reader.takes("AS").then(|| reader.query()).transpose()?;
    reader.finish()?;
    if location.is_none() {
        storage.require_managed()?;
    }
    let rows = match (location, query) {
        (Some(_), Some(_)) => {
            bail!(Unsupported, "a table with a LOCATION is read-only, so it cannot be created AS a query")
        }
        (Some(location), None) => storage.require_external().map(|()| InitialRows::Files { location })?,
        (None, _) if external => bail!(Invalid, "an external table needs a LOCATION"),
        (None, Some(query)) => InitialRows::Query(query),
        (None, None) => InitialRows::None,
    };
    Ok(Write::CreateTable(CreateTable {
        name,
        if_not_exists,
        columns,
        comment,
        partitioned_by,
        rows,
        storage,
    }))
}
