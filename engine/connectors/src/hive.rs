//! The connector for Hive asks a metastore for a table's columns and partitions, and lists their files.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use cubegate_base::digest::digest;
use cubegate_base::error::{Result, about, bail, for_client, is_outage, wrap};
use cubegate_base::network;
use cubegate_protocol::hive::metastore;
use cubegate_protocol::hive::metastore::{FieldSchema, Metastore, StorageDescriptor};
use cubegate_protocol::{Error, ErrorKind};
use cubegate_storage::access::{AllowedLocations, path_in};
use cubegate_storage::catalog::{Column, ColumnType, FileFormat, Table};
use cubegate_syntax::grammar::parse_column;
use datafusion::catalog::Session;
use datafusion::logical_expr::Expr;
use parking_lot::Mutex;

use crate::endpoint::{Definition, Endpoint};
use crate::files::{FileVersion, list_files};
use crate::format::{HiveStorage, format_sql};
use crate::names::column_name;
use crate::source::{Connector, Detail, Listing, NULL_PARTITION, passing, values_of};

pub struct HiveTable {
    endpoint: Endpoint,
    database: String,
    name: String,
    allowed: Option<AllowedLocations>,
    seen: Mutex<Option<Result<Seen, Error>>>,
}

/// What one statement has learned of the table. Each partition is listed once, so all its scans agree.
struct Seen {
    parameters: BTreeMap<String, String>,
    /// The names of the partitions that have not been listed yet.
    unasked: Vec<String>,
    files: Vec<(FileVersion, Detail)>,
}

pub struct Client<'a>(&'a Endpoint, Metastore);

impl<'a> Client<'a> {
    pub fn connect(endpoint: &'a Endpoint) -> Result<Self> {
        let connected = network::wait_for(network::within(
            endpoint.timeout,
            Metastore::connect(&endpoint.host, endpoint.port),
        ));
        connected.map(|metastore| Self(endpoint, metastore)).map_err(|cause| endpoint.failure(cause))
    }

    /// Calls the metastore. The outer error is the connection's, and the inner one the metastore's answer.
    fn ask<T>(&mut self, call: impl AsyncFnOnce(&mut Metastore) -> metastore::Reply<T>) -> Result<Result<T>> {
        let answer = network::wait_for(network::within(self.0.timeout, call(&mut self.1)));
        Ok(answer.map_err(|cause| self.0.failure(cause))?.map_err(|refusal| self.0.failure(refusal)))
    }

    pub fn databases(&mut self) -> Result<Vec<String>> {
        self.ask(async |metastore| metastore.databases().await)?
    }

    /// Returns the definitions of all of a database's tables, or of the `only` one.
    pub fn definitions(&mut self, database: &str, only: Option<&str>) -> Result<Vec<Definition>> {
        let mut names = self.ask(async |metastore| metastore.tables(database).await)??;
        names.retain(|name| only.is_none_or(|only| only.eq_ignore_ascii_case(name)));
        let definition = |name: String| {
            let table = self.ask(async |metastore| metastore.table(database, &name).await)?;
            Ok(Definition { name, columns: table.and_then(|table| columns_of(&table)) })
        };
        names.into_iter().map(definition).collect()
    }
}

/// Returns a table's columns, and how many of them are partition columns, which come last.
fn columns_of(table: &metastore::Table) -> Result<(Vec<Column>, usize)> {
    if table.kind.ends_with("VIEW") {
        bail!(Unsupported, "it is a view");
    }
    let format = format_of(&table.storage, &table.parameters)?;
    let column = |FieldSchema { name, type_name, comment }: &FieldSchema| {
        let column = parse_column(column_name(name), type_name)
            .map_err(|error| about(&format!("column '{name}'"), error))?;
        Ok(Column { comment: comment.clone(), ..column })
    };
    let columns = table.storage.columns.iter().chain(&table.partition_keys).map(column);
    let mut columns = columns.collect::<Result<Vec<_>>>()?;
    for (column, field) in columns.iter_mut().zip(&table.storage.columns) {
        // Hive and Spark write timestamps to Parquet as instants, and show them in the session's zone.
        if format == FileFormat::Parquet && field.type_name.eq_ignore_ascii_case("timestamp") {
            column.column_type = ColumnType::Timestamp { nanoseconds: false, zoned: true };
        }
    }
    Ok((columns, table.partition_keys.len()))
}

fn format_of(storage: &StorageDescriptor, of_table: &BTreeMap<String, String>) -> Result<FileFormat> {
    let properties = storage
        .serde
        .parameters
        .iter()
        .chain(of_table)
        .map(|(key, value)| (key.to_lowercase(), value.clone()));
    let (stored_as, serde) = (Some(storage.input_format.clone()), storage.serde.library.clone());
    HiveStorage { stored_as, serde, properties: properties.collect() }.format(&[])
}

impl HiveTable {
    pub fn new(
        endpoint: Endpoint,
        database: String,
        name: String,
        allowed: Option<AllowedLocations>,
    ) -> Self {
        Self { endpoint, database, name, allowed, seen: Mutex::default() }
    }

    fn describe(&self, table: &Table) -> Result<Seen> {
        let mut client = Client::connect(&self.endpoint)?;
        let Self { database, name, .. } = self;
        let found = client.ask(async |metastore| metastore.table(database, name).await)??;
        let (columns, partition_count) = columns_of(&found)?;
        if !table.has_grown_to(&columns, partition_count) {
            bail!(
                Invalid,
                "its columns have changed in the metastore; run REFRESH TABLE {}",
                table.name.sql()
            );
        }
        let mut seen = Seen { parameters: found.parameters, unasked: Vec::new(), files: Vec::new() };
        match partition_count {
            0 => seen.files = self.files_in(table, &seen.parameters, found.storage, Vec::new())?,
            _ => {
                seen.unasked =
                    client.ask(async |metastore| metastore.partition_names(database, name).await)??
            }
        }
        Ok(seen)
    }

    /// Lists the files of the partitions that `choose` keeps, and of those that the statement has listed before.
    fn list_chosen(
        &self,
        table: &Table,
        choose: impl FnOnce(Vec<String>) -> Vec<String>,
    ) -> Result<Arc<Listing>> {
        let mut seen = self.seen.lock();
        let seen = seen.get_or_insert_with(|| self.describe(table).map_err(|error| for_client(&error)));
        let seen = seen.as_mut().map_err(|error| wrap(error.clone()))?;
        let chosen = choose(seen.unasked.clone());
        if !chosen.is_empty() {
            let mut client = Client::connect(&self.endpoint)?;
            let Self { database, name, .. } = self;
            let mut files = Vec::new();
            for found in
                client.ask(async |metastore| metastore.partitions(database, name, &chosen).await)??
            {
                files.extend(self.files_in(table, &seen.parameters, found.storage, found.values)?);
            }
            let chosen = HashSet::<_>::from_iter(chosen);
            seen.unasked.retain(|name| !chosen.contains(name));
            seen.files.extend(files);
        }
        let (versions, details): (Vec<_>, _) = seen.files.iter().cloned().unzip();
        Ok(Listing { details, ..versions.into() }.into())
    }

    /// Lists the files of one partition, whose `values` are empty if the table has no partition columns.
    fn files_in(
        &self,
        table: &Table,
        parameters: &BTreeMap<String, String>,
        storage: StorageDescriptor,
        values: Vec<String>,
    ) -> Result<Vec<(FileVersion, Detail)>> {
        let format = format_of(&storage, parameters)?;
        let is_partition = !values.is_empty();
        let pairs = table.partition_columns().map(|column| column.name.clone()).zip(values);
        let partition = BTreeMap::from_iter(pairs.filter(|(_, value)| value != NULL_PARTITION));
        let tag = Some(digest(serde_json::json!([format_sql(&format), partition]).to_string()));
        let format = (format != FileFormat::Parquet).then(|| format.into());
        let mut detail = Detail { format, partition, ..Detail::default() };
        let folder = path_in(&storage.location)?;
        let files = match list_files(&folder, self.allowed.as_ref()) {
            Ok(files) => Vec::from_iter(files.into_iter().filter(|file| file.size > 0)),
            Err(error)
                if is_partition && !is_outage(&error) && for_client(&error).kind == ErrorKind::Storage =>
            {
                detail.failure = Some(for_client(&error));
                vec![FileVersion::new(folder, 0)]
            }
            Err(error) => return Err(error),
        };
        Ok(files.into_iter().map(|file| (FileVersion { tag: tag.clone(), ..file }, detail.clone())).collect())
    }
}

impl Connector for HiveTable {
    fn list(&self, table: &Table) -> Result<Arc<Listing>> {
        self.list_chosen(table, |all| all)
    }

    fn lists_by_partition(&self, table: &Table) -> bool {
        !table.partitioned_by.is_empty()
    }

    fn list_passing(&self, table: &Table, session: &dyn Session, filters: &[Expr]) -> Result<Arc<Listing>> {
        let columns = Vec::from_iter(table.partition_columns().cloned());
        self.list_chosen(table, |names| {
            let (mut chosen, mut parsed) = (Vec::new(), Vec::new());
            for name in names {
                match values_of(Path::new(""), &Path::new(&name).join("file"), &columns) {
                    Ok(values) => parsed.push((name, values)),
                    // The scan says what is wrong with the value, if it needs it.
                    Err(_) => chosen.push(name),
                }
            }
            let passed = passing(session, filters, &columns, parsed, |(_, values)| values);
            chosen.extend(passed.into_iter().map(|(name, _)| name));
            chosen
        })
    }
}
