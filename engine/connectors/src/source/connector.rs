//! Declares [`Connector`], which each kind of table implements, and has the scan that tables of files share.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use cubegate_base::error::{Result, wrap};
use cubegate_protocol::Error;
use cubegate_storage::catalog::{Column, Content, FileFormat, Table};
use datafusion::catalog::Session;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::union::UnionExec;

use super::{Source, folders};
use crate::feed::rearrange;
use crate::files::FileVersion;
use crate::format::{FileSplit, Quirks, Reading, conformed, reader_of};

/// A table's parts as they are now. A cube's segment is valid while the parts that it was built from are listed.
#[derive(Default)]
pub struct Listing {
    pub versions: Arc<[FileVersion]>,
    /// The details of each version, if a file's path does not tell how it is read.
    pub details: Vec<Detail>,
    /// The name that the files have for a column, by the table's name for it, where the two differ.
    pub renamed: BTreeMap<String, String>,
    /// The places of the parts that will soon be replaced, and so are not worth building.
    pub transient: Vec<usize>,
}

#[derive(Clone, Default)]
pub struct Detail {
    /// The file's format, or `None` for Parquet.
    pub format: Option<Arc<FileFormat>>,
    /// The values of the partition columns, by name. One that is missing is NULL.
    pub partition: BTreeMap<String, String>,
    /// The ranges of rows to read, or `None` for all.
    pub rows: Option<Vec<Range<usize>>>,
    /// The error, if this part stands for a partition that could not be listed. Only a scan that needs the partition
    /// fails.
    pub failure: Option<Error>,
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub session: &'a dyn Session,
    /// The columns to read, by their places in the table.
    pub columns: &'a [usize],
    /// The scan may leave out rows that fail these filters. They are applied again afterwards.
    pub filters: &'a [Expr],
    pub limit: Option<usize>,
}

/// How one kind of table is scanned, and how we know that it has changed. It lives for one statement.
#[async_trait]
pub trait Connector: Send + Sync {
    fn list(&self, table: &Table) -> Result<Arc<Listing>>;

    /// Whether [`Connector::list_passing`] can be cheaper than a listing of everything.
    fn lists_by_partition(&self, _: &Table) -> bool {
        false
    }

    /// Lists at least the partitions that can have rows which pass the filters.
    fn list_passing(&self, table: &Table, _: &dyn Session, _filters: &[Expr]) -> Result<Arc<Listing>> {
        self.list(table)
    }

    /// Returns false if the listing stays the same although the rows change.
    fn has_versions(&self) -> bool {
        true
    }

    fn takes_filters(&self, table: &Table) -> bool {
        !table.partitioned_by.is_empty()
    }

    /// Returns the file splits of the chosen parts that are files.
    fn splits(&self, source: &Source, constants: &[Column]) -> Result<Vec<FileSplit>> {
        let listing = source.listed()?;
        let split = |place: usize| {
            let (file, Detail { format, partition, rows, failure }) =
                (&listing.versions[place], &listing.details[place]);
            let value = |column: &Column| {
                folders::value_of(&file.path, column, partition.get(&column.name).map(String::as_str))
            };
            let constants = constants.iter().map(value).collect::<Result<_>>()?;
            Ok(FileSplit {
                format: format.clone(),
                rows: rows.clone(),
                constants,
                failure: failure.clone(),
                ..file.clone().into()
            })
        };
        source.chosen()?.into_iter().filter(|place| *place < listing.details.len()).map(split).collect()
    }

    /// Plans a scan of the requested columns of the chosen parts.
    async fn scan(&self, source: &Source, request: Request<'_>) -> Result<Arc<dyn ExecutionPlan>> {
        scan_files(source, request).await
    }
}

impl From<Vec<FileVersion>> for Listing {
    fn from(versions: Vec<FileVersion>) -> Self {
        Self { versions: versions.into(), ..Self::default() }
    }
}

pub async fn scan_files(source: &Source, request: Request<'_>) -> Result<Arc<dyn ExecutionPlan>> {
    let table = &source.table;
    let listing = source.listed()?;
    let mut columns = table.stored_columns();
    let in_files = columns.len() - if table.is_managed() { 0 } else { table.partitioned_by.len() };
    for column in &mut columns[..in_files] {
        listing.renamed.get(&column.name).inspect(|stored| column.name.clone_from(stored));
    }
    let (read, constant): (Vec<usize>, Vec<usize>) =
        request.columns.iter().partition(|place| **place < in_files);
    let constants = Vec::from_iter(constant.iter().map(|place| columns[*place].clone()));
    let splits = source.splits(&constants)?;
    let mut splits =
        folders::passing(request.session, request.filters, &constants, splits, |it| &it.constants);
    if let Some(failure) = splits.iter().find_map(|split| split.failure.clone()) {
        return Err(wrap(failure));
    } else if splits.is_empty() {
        return Ok(Arc::new(EmptyExec::new(source.schema.project(request.columns)?.into())));
    }
    let is_folder = matches!(table.content, Content::External { .. }) && listing.details.is_empty();
    let is_strict = is_folder && splits.len() == listing.versions.len();
    let scanned = [&read[..], &constant].concat();
    let mut scans = Vec::new();
    while let Some(format) = splits.first().map(|split| split.format.clone()) {
        let reading = Reading {
            table: &table.name,
            splits: &Vec::from_iter(splits.extract_if(.., |split| split.format == format)),
            listing: &listing.versions,
            columns: &columns[..in_files],
            projection: &read,
            constants: &constants,
            is_strict,
        };
        let scan = reader_of(format.as_deref().unwrap_or(&FileFormat::Parquet))
            .scan(request.session, reading)
            .await?;
        let unpad = |place: usize| {
            let column = &table.columns[scanned[place]];
            let quirks = Quirks { is_padded: true, ..Quirks::default() };
            table.padding_of(column).map(|_| (quirks, column.column_type.to_arrow()))
        };
        let scan = conformed(scan, request.session, unpad)?;
        let place_of = |column: &usize| scanned.iter().take_while(|other| *other != column).count();
        let named =
            request.columns.iter().map(|column| (place_of(column), table.columns[*column].name.as_str()));
        scans.push(rearrange(scan, named)?);
    }
    UnionExec::try_new(scans)
}
