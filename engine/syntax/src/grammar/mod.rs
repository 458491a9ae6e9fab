//! Parses statements. sqlparser reads the queries and expressions. The grammar around them is ours, so that no clause
//! can be accepted and then ignored.

mod access;
mod cubes;
mod elements;
mod mysql_show;
mod session;
mod sources;
mod storage;
mod tables;

use cubegate_base::dialect::{SqlDialect, SqlSetting};
use cubegate_base::error::Result;
use cubegate_storage::catalog::Column;
use datafusion::arrow::array::RecordBatch;
use datafusion::sql::sqlparser::tokenizer::Token;

pub use cubes::{arguments_of_form, with_renamed_table};

use self::access::{access_statement, show_grants};
use self::cubes::{create_cube, cube_statement};
use self::session::{set, transaction_step};
use self::sources::{remote, source_statement};
use self::tables::{create_table, table_statement};
use crate::command::{Command, CreateView, Show, TableKind, Write};
use crate::normalize::Query;
use crate::reader::Reader;
use crate::types::column_of;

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

/// Makes a column from its name and `sql`, which is its type as Hive writes it.
pub fn parse_column(name: String, sql: &str) -> Result<Column> {
    let setting = SqlSetting::default();
    let mut reader = Reader::new(sql, &setting, None)?;
    let sql_type = reader.parser.parse_data_type()?;
    reader.finish().and_then(|()| column_of(name, &sql_type))
}

pub fn sees_query(reader: &Reader) -> bool {
    ["SELECT", "WITH", "VALUES"].iter().any(|word| reader.sees(word)) || reader.sees_token(&Token::LParen)
}

fn command(reader: &mut Reader) -> Result<Command> {
    let is_mysql = reader.setting.dialect == SqlDialect::Mysql;
    Ok(if sees_query(reader) {
        Command::Query(reader.query()?)
    } else if reader.takes("EXPLAIN") {
        Command::Explain { analyze: reader.takes("ANALYZE"), query: reader.query()? }
    } else if let Some(write) = access_statement(reader)? {
        Command::Write(write)
    } else if let Some(command) = source_statement(reader)? {
        command
    } else if let Some(write) = table_statement(reader)? {
        Command::Write(write)
    } else if let Some(write) = cube_statement(reader)? {
        Command::Write(write)
    } else if reader.takes("CREATE") {
        Command::Write(create(reader)?)
    } else if reader.takes("DROP") {
        Command::Write(drop_object(reader)?)
    } else if reader.takes("RECOMMEND CUBES") {
        Command::RecommendCubes
    } else if reader.takes("CHECK WAREHOUSE") {
        Command::CheckWarehouse
    } else if reader.takes("VACUUM") {
        Command::Write(Write::Vacuum)
    } else if reader.takes("BACKUP TO") {
        Command::Write(Write::Backup(reader.text()?))
    } else if reader.takes("USE") {
        Command::Use(reader.identifier()?)
    } else if reader.takes("SET") {
        set(reader)?
    } else if reader.takes("SHOW") {
        let mysql_command = if is_mysql { mysql_show::show(reader)? } else { None };
        mysql_command.map_or_else(|| show(reader).map(Command::Show), Ok)?
    } else if reader.takes("DESCRIBE") || reader.takes("DESC") {
        if is_mysql { mysql_show::describe(reader)? } else { Command::Show(describe(reader)?) }
    } else if let Some(step) = transaction_step(reader)? {
        Command::Transaction(step)
    } else {
        return reader.expected(
            "a statement, such as SELECT, INSERT, DELETE, CREATE, ALTER, DROP, BUILD CUBE, SET or SHOW",
        );
    })
}

fn create(reader: &mut Reader) -> Result<Write> {
    Ok(if reader.takes("DATABASE") || reader.takes("SCHEMA") {
        let if_not_exists = reader.takes("IF NOT EXISTS");
        let name = reader.identifier()?;
        let mirrors = reader.takes("FROM CONNECTION").then(|| remote(reader, &name, None)).transpose()?;
        Write::CreateDatabase { name, if_not_exists, mirrors: mirrors.map(|(remote, _)| remote) }
    } else if reader.takes("TABLE") {
        create_table(reader, false)?
    } else if reader.takes("EXTERNAL TABLE") {
        create_table(reader, true)?
    } else if reader.takes("VIEW") {
        Write::CreateView(create_view(reader, false)?)
    } else if reader.takes("OR REPLACE VIEW") {
        Write::CreateView(create_view(reader, true)?)
    } else if reader.takes("CUBE") {
        Write::CreateCube(create_cube(reader)?)
    } else {
        return reader
            .expected("DATABASE, TABLE, EXTERNAL TABLE, VIEW, OR REPLACE VIEW, CUBE, STREAM or CONNECTION");
    })
}

fn create_view(reader: &mut Reader, or_replace: bool) -> Result<CreateView> {
    let if_not_exists = reader.takes("IF NOT EXISTS");
    let name = reader.name()?;
    let columns =
        if reader.sees_token(&Token::LParen) { reader.list(Reader::identifier)? } else { Vec::new() };
    let comment = reader.text_after("COMMENT")?;
    reader.expect("AS")?;
    let (query, sql) = reader.with_text(Reader::query)?;
    Ok(CreateView { name, if_not_exists, or_replace, columns, comment, sql, query })
}

fn drop_object(reader: &mut Reader) -> Result<Write> {
    let cascade = |reader: &mut Reader| !reader.takes("RESTRICT") && reader.takes("CASCADE");
    let kind =
        [TableKind::Table, TableKind::View, TableKind::Stream].into_iter().find(|it| reader.takes(it.name()));
    Ok(if kind.is_none() && (reader.takes("DATABASE") || reader.takes("SCHEMA")) {
        Write::DropDatabase {
            if_exists: reader.takes("IF EXISTS"),
            name: reader.identifier()?,
            cascade: cascade(reader),
        }
    } else if let Some(kind) = kind {
        Write::DropTable {
            kind,
            if_exists: reader.takes("IF EXISTS"),
            name: reader.name()?,
            cascade: cascade(reader),
        }
    } else if reader.takes("CUBE") {
        Write::DropCube { if_exists: reader.takes("IF EXISTS"), name: reader.name()? }
    } else {
        return reader.expected("DATABASE, TABLE, VIEW, CUBE, STREAM or CONNECTION");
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
    } else if reader.takes("GRANTS") {
        show_grants(reader)?
    } else if reader.takes("JOBS") {
        Show::Jobs
    } else if reader.takes("CREATE CUBE") {
        Show::CreateCube(reader.name()?)
    } else if reader.takes("CREATE TABLE") || reader.takes("CREATE VIEW") {
        Show::CreateTable(reader.name()?)
    } else {
        return reader.expected("DATABASES, TABLES, VIEWS, COLUMNS, FUNCTIONS, CUBES, CUBOIDS, SEGMENTS, JOBS, GRANTS, STREAMS, CONNECTIONS, CREATE TABLE or CREATE CUBE");
    })
}
