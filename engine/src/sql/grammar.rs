//! The statements. Queries and expressions are sqlparser's; all around them is ours, so that no clause can
//! be accepted and then ignored.

use datafusion::arrow::array::RecordBatch;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::command::*;
use super::cube_grammar::create_cube;
use super::reader::Reader;
use super::session_grammar::{set, transaction_step};
use super::types::column_type;
use super::{Query, mysql_show};
use crate::catalog::{Column, CsvOptions, FileFormat, SqlDialect, SqlSetting};
use crate::error::{Result, bail};

pub fn parse(sql: &str, setting: &SqlSetting, values: Option<&RecordBatch>) -> Result<Command> {
    let mut reader = Reader::new(sql, setting, values)?;
    let command = command(&mut reader)?;
    reader.finish().map(|()| command)
}

pub fn parse_query(sql: &str, setting: &SqlSetting) -> Result<Query> {
    let mut reader = Reader::new(sql, setting, None)?;
    let query = reader.query()?;
    reader.finish().map(|()| query)
}

fn sees_query(reader: &Reader) -> bool {
    ["SELECT", "WITH", "VALUES"].iter().any(|word| reader.sees(word)) || reader.sees_token(&Token::LParen)
}

fn command(reader: &mut Reader) -> Result<Command> {
    let is_mysql = reader.setting.dialect == SqlDialect::Mysql;
    Ok(if sees_query(reader) {
        Command::Query(reader.query()?)
    } else if reader.takes("EXPLAIN") {
        Command::Explain { analyze: reader.takes("ANALYZE"), query: reader.query()? }
    } else if reader.takes("INSERT") {
        Command::Write(Write::Insert(insert(reader)?))
    } else if reader.takes("CREATE") {
        Command::Write(create(reader)?)
    } else if reader.takes("DROP") {
        Command::Write(drop_object(reader)?)
    } else if reader.takes("BUILD CUBE") {
        Command::Write(Write::BuildCube { name: reader.name()?, even_if_fresh: false })
    } else if reader.takes("REFRESH CUBE") {
        Command::Write(Write::BuildCube { name: reader.name()?, even_if_fresh: true })
    } else if reader.takes("USE") {
        Command::Use(reader.identifier()?)
    } else if reader.takes("SET") {
        set(reader)?
    } else if reader.takes("SHOW") {
        let mysqls = if is_mysql { mysql_show::show(reader)? } else { None };
        mysqls.map_or_else(|| show(reader).map(Command::Show), Ok)?
    } else if reader.takes("DESCRIBE") || reader.takes("DESC") {
        if is_mysql { mysql_show::describe(reader)? } else { Command::Show(describe(reader)?) }
    } else if let Some(step) = transaction_step(reader)? {
        Command::Transaction(step)
    } else {
        return reader.expected("SELECT, WITH, VALUES, EXPLAIN, INSERT, CREATE, DROP, BUILD CUBE, REFRESH CUBE, USE, SET, SHOW or DESCRIBE");
    })
}

fn insert(reader: &mut Reader) -> Result<Insert> {
    let overwrite = reader.takes("OVERWRITE");
    if !overwrite && !reader.takes("INTO") {
        return reader.expected("INTO or OVERWRITE");
    }
    reader.takes("TABLE");
    let table = reader.name()?;
    let mut has_columns = reader.parser.consume_token(&Token::LParen);
    if has_columns {
        has_columns = !sees_query(reader);
        reader.parser.prev_token();
    }
    let columns = if has_columns { reader.list(Reader::identifier)? } else { Vec::new() };
    Ok(Insert { table, overwrite, columns, query: reader.query()? })
}

fn create(reader: &mut Reader) -> Result<Write> {
    Ok(if reader.takes("DATABASE") || reader.takes("SCHEMA") {
        Write::CreateDatabase { if_not_exists: reader.takes("IF NOT EXISTS"), name: reader.identifier()? }
    } else if reader.takes("TABLE") {
        Write::CreateTable(create_table(reader, false)?)
    } else if reader.takes("EXTERNAL TABLE") {
        Write::CreateTable(create_table(reader, true)?)
    } else if reader.takes("VIEW") {
        Write::CreateView(create_view(reader, false)?)
    } else if reader.takes("OR REPLACE VIEW") {
        Write::CreateView(create_view(reader, true)?)
    } else if reader.takes("CUBE") {
        Write::CreateCube(create_cube(reader)?)
    } else {
        return reader.expected("DATABASE, TABLE, EXTERNAL TABLE, VIEW, OR REPLACE VIEW or CUBE");
    })
}

fn create_table(reader: &mut Reader, external: bool) -> Result<CreateTable> {
    let (if_not_exists, name) = (reader.takes("IF NOT EXISTS"), reader.name()?);
    let columns = if reader.sees_token(&Token::LParen) { reader.list(column)? } else { Vec::new() };
    let (mut comment, mut format, mut location, mut options) = (None, None, None, None);
    loop {
        if comment.is_none() && reader.takes("COMMENT") {
            comment = Some(reader.text()?);
        } else if format.is_none() && (reader.takes("STORED AS") || reader.takes("USING")) {
            format = Some(reader.identifier()?);
        } else if location.is_none() && reader.takes("LOCATION") {
            location = Some(reader.text()?);
        } else if options.is_none() && reader.takes("OPTIONS") {
            options = Some(reader.list(option)?);
        } else {
            break;
        }
    }
    let query = reader.takes("AS").then(|| reader.query()).transpose()?;
    reader.finish()?;
    let format = match (format.as_deref(), options.unwrap_or_default().as_slice()) {
        (None, _) if location.is_some() => {
            bail!(Invalid, "a table with a LOCATION needs STORED AS PARQUET or STORED AS CSV")
        }
        (None | Some("parquet"), []) => FileFormat::Parquet,
        (None | Some("parquet"), [(key, _), ..]) => bail!(Invalid, "a Parquet table has no option '{key}'"),
        (Some("csv"), options) if location.is_some() => FileFormat::Csv(CsvOptions::from_pairs(options)?),
        (Some("csv"), _) => {
            bail!(Invalid, "a CSV table needs a LOCATION; managed tables are stored as Parquet")
        }
        (Some(other), _) => {
            bail!(Unsupported, "a table cannot be stored as '{other}': the formats are PARQUET and CSV")
        }
    };
    let rows = match (location, query) {
        (Some(_), Some(_)) => {
            bail!(Unsupported, "a table with a LOCATION is read-only, so it cannot be created AS a query")
        }
        (Some(location), None) => InitialRows::Files { location, format },
        (None, _) if external => bail!(Invalid, "an external table needs a LOCATION"),
        (None, Some(query)) => InitialRows::Query(query),
        (None, None) => InitialRows::None,
    };
    Ok(CreateTable { name, if_not_exists, columns, comment, rows })
}

fn column(reader: &mut Reader) -> Result<Column> {
    let (name, column_type) = (reader.identifier()?, column_type(&reader.parser.parse_data_type()?)?);
    if ["NOT NULL", "PRIMARY KEY", "UNIQUE", "DEFAULT", "REFERENCES", "CHECK"]
        .iter()
        .any(|words| reader.sees(words))
    {
        bail!(Unsupported, "column '{name}': constraints and defaults are not supported");
    }
    reader.takes("NULL");
    Ok(Column { name, column_type, comment: reader.text_after("COMMENT")? })
}

/// `key = 'value'`. The key may be quoted, and a simple value need not be.
fn option(reader: &mut Reader) -> Result<(String, String)> {
    let key = reader.identifier().or_else(|_| reader.text())?.to_lowercase();
    let _ = reader.parser.consume_token(&Token::Eq);
    let value = match reader.parser.peek_token().token {
        Token::Number(..) => reader.parser.next_token().to_string(),
        _ => reader.text().or_else(|_| reader.identifier())?,
    };
    Ok((key, value))
}

fn create_view(reader: &mut Reader, or_replace: bool) -> Result<CreateView> {
    let (if_not_exists, name) = (reader.takes("IF NOT EXISTS"), reader.name()?);
    let columns =
        if reader.sees_token(&Token::LParen) { reader.list(Reader::identifier)? } else { Vec::new() };
    let comment = reader.text_after("COMMENT")?;
    reader.expect("AS")?;
    let (query, sql) = reader.with_text(Reader::query)?;
    Ok(CreateView { name, if_not_exists, or_replace, columns, comment, sql, query })
}

fn drop_object(reader: &mut Reader) -> Result<Write> {
    let cascade = |reader: &mut Reader| !reader.takes("RESTRICT") && reader.takes("CASCADE");
    let is_view = reader.sees("VIEW");
    Ok(if reader.takes("DATABASE") || reader.takes("SCHEMA") {
        Write::DropDatabase {
            if_exists: reader.takes("IF EXISTS"),
            name: reader.identifier()?,
            cascade: cascade(reader),
        }
    } else if reader.takes("TABLE") || reader.takes("VIEW") {
        Write::DropTable {
            is_view,
            if_exists: reader.takes("IF EXISTS"),
            name: reader.name()?,
            cascade: cascade(reader),
        }
    } else if reader.takes("CUBE") {
        Write::DropCube { if_exists: reader.takes("IF EXISTS"), name: reader.name()? }
    } else {
        return reader.expected("DATABASE, TABLE, VIEW or CUBE");
    })
}

fn describe(reader: &mut Reader) -> Result<Show> {
    reader.takes("TABLE");
    let is_followed = matches!(reader.parser.peek_nth_token_ref(1).token, Token::Word(_));
    let is_extended = is_followed && (reader.takes("EXTENDED") || reader.takes("FORMATTED"));
    let (table, written) = reader.with_text(Reader::name)?;
    Ok(Show::Description { table, written: written.replace('`', ""), is_extended })
}

fn show(reader: &mut Reader) -> Result<Show> {
    let within = |reader: &mut Reader| reader.takes("FROM") || reader.takes("IN");
    let database = |reader: &mut Reader| match within(reader) {
        true => reader.identifier(),
        false => Ok(reader.setting.database.clone()),
    };
    let object = |reader: &mut Reader| if within(reader) { reader.name() } else { reader.expected("FROM") };
    let pattern =
        |reader: &mut Reader| (reader.takes("LIKE") || !reader.at_end()).then(|| reader.text()).transpose();
    let views_only = reader.sees("VIEWS");
    Ok(if reader.takes("DATABASES") || reader.takes("SCHEMAS") {
        Show::Databases { pattern: pattern(reader)? }
    } else if reader.takes("TABLES") || reader.takes("VIEWS") {
        Show::Tables { views_only, database: database(reader)?, pattern: pattern(reader)? }
    } else if reader.takes("CUBES") {
        Show::Cubes { database: database(reader)?, pattern: pattern(reader)? }
    } else if reader.takes("FUNCTIONS") {
        Show::Functions { pattern: pattern(reader)? }
    } else if reader.takes("COLUMNS") {
        Show::Columns(object(reader)?)
    } else if reader.takes("TABLE EXTENDED") {
        Show::TableDetails { database: database(reader)?, pattern: pattern(reader)? }
    } else if reader.takes("PARTITIONS") {
        Show::Partitions(reader.name()?)
    } else if reader.takes("CUBOIDS") {
        Show::Cuboids(object(reader)?)
    } else if reader.takes("SEGMENTS") {
        Show::Segments(object(reader)?)
    } else if reader.takes("CREATE CUBE") {
        Show::CreateCube(reader.name()?)
    } else if reader.takes("CREATE TABLE") || reader.takes("CREATE VIEW") {
        Show::CreateTable(reader.name()?)
    } else {
        return reader.expected("DATABASES, TABLES, VIEWS, COLUMNS, FUNCTIONS, CUBES, CUBOIDS, SEGMENTS, CREATE TABLE or CREATE CUBE");
    })
}
