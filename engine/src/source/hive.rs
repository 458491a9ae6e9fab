//! Tables that a Hive Metastore describes.

use std::collections::BTreeMap;
use std::sync::Arc;

use cubegate_protocol::ErrorKind;
use cubegate_protocol::hive::metastore::{self, FieldSchema, Metastore, StorageDescriptor};

use super::connector::Detail;
use super::folders::NULL_PARTITION;
use super::remote::Definition;
use super::{Connector, Endpoint, FileVersion, HiveStorage, Listing, column_name, list_files};
use crate::access::{Fence, path_in};
use crate::catalog::{Column, ColumnType, FileFormat, Table};
use crate::error::{Result, about, bail, for_client, is_outage};
use crate::network;
use crate::sql::parse_column;
use crate::warehouse::digest;

pub struct HiveTable {
    pub endpoint: Endpoint,
    pub database: String,
    pub name: String,
    pub fence: Option<Fence>,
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

    /// The outer error is the connection's, and the inner one the metastore's answer.
    fn ask<T>(&mut self, call: impl AsyncFnOnce(&mut Metastore) -> metastore::Reply<T>) -> Result<Result<T>> {
        let answer = network::wait_for(network::within(self.0.timeout, call(&mut self.1)));
        Ok(answer.map_err(|cause| self.0.failure(cause))?.map_err(|refusal| self.0.failure(refusal)))
    }

    pub fn databases(&mut self) -> Result<Vec<String>> {
        self.ask(async |metastore| metastore.databases().await)?
    }

    /// Of all tables, or of one.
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

/// With how many of them are partition columns, which come last.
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
        // Hive and Spark write those to Parquet as instants, and show them in the session's zone.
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

impl Connector for HiveTable {
    fn list(&self, table: &Table) -> Result<Arc<Listing>> {
        let (mut client, Self { database, name, .. }) = (Client::connect(&self.endpoint)?, self);
        let found = client.ask(async |metastore| metastore.table(database, name).await)??;
        let (columns, partition_count) = columns_of(&found)?;
        if !table.has_grown_to(&columns, partition_count) {
            bail!(
                Invalid,
                "its columns have changed in the metastore; run REFRESH TABLE {}",
                table.name.sql()
            );
        }
        let partitions = match partition_count {
            0 => vec![metastore::Partition { values: Vec::new(), storage: found.storage.clone() }],
            _ => client.ask(async |metastore| metastore.partitions(database, name).await)??,
        };
        let (mut versions, mut details) = (Vec::new(), Vec::new());
        for metastore::Partition { values, storage } in partitions {
            let format = format_of(&storage, &found.parameters)?;
            let pairs = table.partition_columns().map(|column| column.name.clone()).zip(values);
            let partition = BTreeMap::from_iter(pairs.filter(|(_, value)| value != NULL_PARTITION));
            let tag = Some(digest(serde_json::json!([format.sql(), partition]).to_string()));
            let format = (format != FileFormat::Parquet).then(|| format.into());
            let (mut detail, folder) =
                (Detail { format, partition, ..Detail::default() }, path_in(&storage.location)?);
            let files = match list_files(&folder, self.fence.as_ref()) {
                Ok(files) => Vec::from_iter(files.into_iter().filter(|file| file.size > 0)),
                Err(error)
                    if partition_count > 0
                        && !is_outage(&error)
                        && for_client(&error).kind == ErrorKind::Storage =>
                {
                    detail.failure = Some(for_client(&error));
                    vec![FileVersion::new(folder, 0)]
                }
                Err(error) => return Err(error),
            };
            for file in files {
                versions.push(FileVersion { tag: tag.clone(), ..file });
                details.push(detail.clone());
            }
        }
        Ok(Listing { details, ..versions.into() }.into())
    }
}
