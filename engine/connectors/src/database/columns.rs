//! Reads the tables and columns of a MySQL or PostgreSQL server, and maps the server's types to ours.

use std::collections::BTreeMap;

use cubegate_base::error::Result;
use cubegate_storage::catalog::{Column, ColumnType};
use futures::TryStreamExt;

use super::POSTGRESQL;
use super::link::{Scan, Server};
use crate::endpoint::Definition;
use crate::names::column_name;

pub struct RemoteColumn {
    pub column: Column,
    /// The server's SQL for the column's value, in a form that we can read and compare.
    pub sql: String,
}

#[derive(Default)]
pub struct RemoteTable {
    pub columns: Vec<RemoteColumn>,
    /// The server's estimate of the number of rows.
    pub rows: u64,
}

impl Server {
    pub(super) fn is_postgres(&self) -> bool {
        self.endpoint.kind == &POSTGRESQL
    }

    pub(super) fn quoted(&self, name: &str) -> String {
        let quote = if self.is_postgres() { "\"" } else { "`" };
        format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
    }

    /// Writes a string literal in hexadecimal, which no setting of the server reads differently.
    fn literal(&self, text: &str) -> String {
        match self.is_postgres() {
            true => format!("convert_from(decode('{}', 'hex'), 'UTF8')", hex::encode(text)),
            false => format!("_utf8mb4 X'{}'", hex::encode(text)),
        }
    }

    async fn all_rows(&self, sql: String) -> Result<Vec<Vec<String>>> {
        let batches = async { self.read(Scan { sql, ..Scan::default() }).try_collect::<Vec<_>>().await };
        let batches = tokio::time::timeout(self.endpoint.timeout * 2, batches).await;
        let batches =
            batches.map_err(|_| self.endpoint.failure("no answer to a question about its tables"))??;
        let rows = batches.iter().flat_map(|(columns, count)| {
            (0..*count).map(move |row| columns.iter().map(|texts| texts.value(row).to_owned()).collect())
        });
        Ok(rows.collect())
    }

    pub async fn databases(&self) -> Result<Vec<String>> {
        let sql = match self.is_postgres() {
            true => {
                "SELECT nspname FROM pg_namespace WHERE has_schema_privilege(oid, 'USAGE') AND nspname !~ '^pg_t(oast|emp)'"
            }
            false => "SHOW DATABASES",
        };
        Ok(self.all_rows(sql.to_owned()).await?.into_iter().flatten().collect())
    }

    /// Returns a database's tables by name. The result may have others besides the `only` one.
    async fn tables(&self, database: &str, only: Option<&str>) -> Result<BTreeMap<String, RemoteTable>> {
        let within = |database_column: &str, table_column: &str| {
            let table =
                only.map(|name| format!(" AND {table_column} = {}", self.literal(name))).unwrap_or_default();
            format!("{database_column} = {}{table}", self.literal(database))
        };
        let sql = match self.is_postgres() {
            true => format!(
                "SELECT relname, attname, CASE typtype WHEN 'd' THEN format_type(typbasetype, typtypmod)
                    ELSE format_type(atttypid, atttypmod) END, reltuples::bigint
                FROM pg_attribute JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace
                    JOIN pg_type t ON t.oid = atttypid
                WHERE {} AND relkind IN ('r', 'p', 'v', 'm', 'f') AND attnum > 0 AND NOT attisdropped
                    AND has_column_privilege(c.oid, attnum, 'SELECT')
                ORDER BY attnum",
                within("nspname", "relname::text")
            ),
            false => format!(
                "SELECT c.table_name, column_name, column_type, table_rows
                FROM information_schema.columns c JOIN information_schema.tables t
                    ON CAST(t.table_name AS BINARY) = CAST(c.table_name AS BINARY)
                WHERE {} AND {} ORDER BY ordinal_position",
                within("c.table_schema", "c.table_name"),
                within("t.table_schema", "t.table_name")
            ),
        };
        let mut tables = BTreeMap::<_, RemoteTable>::new();
        for row in self.all_rows(sql).await? {
            let [table, name, type_name, rows] = &row[..] else { continue };
            let table = tables.entry(table.clone()).or_default();
            let (column_type, sql) = self.reading_of(&self.quoted(name), &type_name.to_lowercase());
            table.columns.push(RemoteColumn { column: Column::new(column_name(name), column_type), sql });
            table.rows = rows.parse().unwrap_or_default();
        }
        Ok(tables)
    }

    pub(super) async fn table(&self, database: &str, name: &str) -> Result<RemoteTable> {
        let table = self.tables(database, Some(name)).await?.remove(name);
        table.ok_or_else(|| {
            self.endpoint.failure(format!("it has no table {database}.{name} that its user may read"))
        })
    }

    /// Returns a query whose answer changes with any of the table's rows, in whatever order writers commit.
    pub async fn checksum_query(&self, database: &str, name: &str) -> Result<String> {
        let columns = self.table(database, name).await?.columns.into_iter().map(|column| column.sql);
        let hash = match self.is_postgres() {
            true => format!("hashtextextended(ROW({})::text, 0)", Vec::from_iter(columns).join(", ")),
            false => {
                let each = columns.map(|it| format!("IFNULL(SHA2({it}, 224), '')"));
                let all = Vec::from_iter(each).join(", ");
                format!("CAST(CONV(LEFT(SHA2(CONCAT_WS(',', {all}), 224), 16), 16, 10) AS UNSIGNED)")
            }
        };
        Ok(format!("SELECT COUNT(*), SUM({hash}) FROM {}.{}", self.quoted(database), self.quoted(name)))
    }

    pub async fn definitions(&self, database: &str, only: Option<&str>) -> Result<Vec<Definition>> {
        let mut tables = self.tables(database, None).await?;
        tables.retain(|name, _| only.is_none_or(|only| only.to_lowercase() == name.to_lowercase()));
        let definition = |(name, table): (_, RemoteTable)| Definition {
            name,
            columns: Ok((table.columns.into_iter().map(|it| it.column).collect(), 0)),
        };
        Ok(tables.into_iter().map(definition).collect())
    }

    /// Returns our type for a column, and the SQL that reads its value. `declared` is the server's type, such as
    /// `decimal(10,2) unsigned` or `timestamp(3) with time zone`.
    fn reading_of(&self, column: &str, declared: &str) -> (ColumnType, String) {
        use ColumnType::*;
        let is_postgres = self.is_postgres();
        let is_unsigned = declared.contains(" unsigned");
        let name = declared.split(['(', ' ']).next().filter(|_| !declared.ends_with(']')).unwrap_or_default();
        let digits = declared.split(['(', ')']).nth(1).unwrap_or_default();
        let (precision, scale) = digits.split_once(',').unwrap_or((digits, "0"));
        let integer = |width: usize| {
            [TinyInt, SmallInt, Int, BigInt, Decimal(20, 0)][width + usize::from(is_unsigned)].clone()
        };
        let is_instant = declared.ends_with(" with time zone") || !is_postgres && name == "timestamp";
        let plain = match name {
            "boolean" => Boolean,
            "tinyint" => integer(0),
            "smallint" => integer(1),
            "mediumint" | "int" | "integer" => integer(2),
            "bigint" => integer(3),
            "real" => Float,
            "double" => Double,
            "decimal" | "numeric" => match (precision.parse::<u16>(), scale.parse::<u16>()) {
                (Ok(precision), Ok(scale @ ..=38)) => Decimal(precision.clamp(scale, 38) as u8, scale as i8),
                _ => Decimal(38, 18),
            },
            "date" => Date,
            "time" if !is_instant => Time,
            "datetime" | "timestamp" => Timestamp { nanoseconds: false, zoned: is_instant },
            "bytea" => return (Binary, format!("encode({column}, 'hex')")),
            // Casting an inet to text would add a mask.
            "inet" if is_postgres => return (String, format!("abbrev({column})")),
            _ if is_postgres => return (String, format!("{column}::text")),
            "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => String,
            // A FLOAT's own text has only six digits.
            "float" => return (Float, format!("({column} + 0e0)")),
            "year" => return (SmallInt, format!("({column} + 0)")),
            "bit" => {
                return (if digits == "64" { Decimal(20, 0) } else { BigInt }, format!("({column} + 0)"));
            }
            "enum" | "set" | "json" | "uuid" | "inet4" | "inet6" => {
                return (String, format!("CAST({column} AS CHAR)"));
            }
            // The bytes are read raw, since HEX gives NULL where its result exceeds max_allowed_packet.
            _ => Binary,
        };
        (plain, column.to_owned())
    }
}
