//! Reads the file formats that tables are kept in. Each one implements [`Format`].

mod conform;
mod csv;
mod csv_header;
mod csv_quotes;
mod csv_rows;
mod hive_text;
mod json_array;
mod json_lines;
mod julian;
mod lines;
mod options;
mod orc;
mod orc_tail;
mod orc_writers;
mod parquet;
mod serde;
mod text_reader;
mod typed;

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use cubegate_base::error::{Result, bail, suggestion};
use cubegate_protocol::Error;
use cubegate_storage::catalog::{Column, ColumnType, FileFormat, Name, TextOptions, schema_of};
use cubegate_storage::warehouse::StoredFile;
use datafusion::catalog::Session;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::scalar::ScalarValue;
use futures::{StreamExt, TryStreamExt, stream};

pub use self::parquet::{ForCluster, is_for_cluster, scan_for_cluster, verify};
pub use self::serde::HiveStorage;
pub use conform::{Quirks, conformed};
pub use options::{format_named, format_sql};
pub use typed::by_field_id;

use crate::feed::{Feed, Rows};
use crate::files::FileVersion;

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 8 << 20;

/// A file to be read.
#[derive(Clone, Debug)]
pub struct FileSplit {
    /// The file, whose path is absolute.
    pub file: FileVersion,
    /// The file's format, or `None` for Parquet.
    pub format: Option<Arc<FileFormat>>,
    /// The ranges of rows to read, or `None` for all.
    pub rows: Option<Vec<Range<usize>>>,
    /// The values of the partition columns.
    pub constants: Vec<ScalarValue>,
    /// The file as the warehouse knows it, if it is one of the warehouse's.
    pub stored: Option<StoredFile>,
    /// The error, if this split stands for a partition that could not be listed.
    pub failure: Option<Error>,
}

impl From<StoredFile> for FileSplit {
    fn from(stored: StoredFile) -> Self {
        Self { stored: Some(stored.clone()), ..FileVersion::new(stored.path, stored.size).into() }
    }
}

impl From<FileVersion> for FileSplit {
    fn from(file: FileVersion) -> Self {
        Self { file, format: None, rows: None, constants: Vec::new(), stored: None, failure: None }
    }
}

/// What is read from files: the `columns` at `projection`, and then the `constants`.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub table: &'a Name,
    pub splits: &'a [FileSplit],
    /// All of the table's files.
    pub listing: &'a Arc<[FileVersion]>,
    pub columns: &'a [Column],
    pub projection: &'a [usize],
    pub constants: &'a [Column],
    /// Whether it is an error if no file has a column.
    pub is_strict: bool,
}

#[async_trait]
pub trait Format: Send + Sync {
    /// Returns the columns of a new table over `files`: those declared, once checked, or else those found.
    async fn columns(
        &self,
        session: &dyn Session,
        files: &[FileVersion],
        declared: Vec<Column>,
    ) -> Result<Vec<Column>>;

    /// Plans a scan of the splits, of which there is at least one.
    async fn scan(&self, session: &dyn Session, reading: Reading<'_>) -> Result<Arc<dyn ExecutionPlan>>;
}

pub fn reader_of(format: &FileFormat) -> Box<dyn Format> {
    match format {
        FileFormat::Parquet | FileFormat::Delta => Box::new(parquet::Parquet),
        FileFormat::Orc => Box::new(orc::Orc),
        FileFormat::Csv(options) => Box::new(csv::Csv(options.clone())),
        FileFormat::Json(options) => Box::new(json_lines::JsonLines(options.clone())),
        FileFormat::HiveText(options) => Box::new(hive_text::HiveText(options.clone())),
    }
}

/// Makes strings of the guessed columns that `text_columns` names.
fn keep_as_text(options: &TextOptions, guessed: &mut [Column]) -> Result<()> {
    for name in &options.text_columns {
        let hint = suggestion(name, guessed.iter().map(|column| column.name.as_str()));
        match guessed.iter_mut().find(|column| column.name == *name) {
            Some(column) => column.column_type = ColumnType::String,
            None => bail!(ColumnNotFound, "option text_columns: there is no column '{name}'{hint}"),
        }
    }
    Ok(())
}

impl Reading<'_> {
    fn wanted(&self) -> Vec<Column> {
        self.projection.iter().map(|place| self.columns[*place].clone()).collect()
    }

    /// Plans a scan for a format whose files are each read from start to end. `row_bytes` is an estimate.
    fn file_by_file<I: Iterator<Item = Result<Rows>> + Send + 'static>(
        &self,
        session: &dyn Session,
        (kind, row_bytes): (&str, u64),
        read: impl Fn(&FileVersion) -> Result<I> + Send + Sync + 'static,
    ) -> Arc<dyn ExecutionPlan> {
        let per_group = self.splits.len().div_ceil(session.config().target_partitions());
        let (groups, read) =
            (Vec::from_iter(self.splits.chunks(per_group).map(<[_]>::to_vec)), Arc::new(read));
        let schema = schema_of(&[&self.wanted(), self.constants].concat());
        let size = (self.splits.iter().map(|split| split.file.size).sum::<u64>() / row_bytes, groups.len());
        Feed::plan(
            (self.table, schema),
            format!("{} {kind} files", self.splits.len()),
            size,
            move |partition| {
                let read = read.clone();
                let rows_of = move |FileSplit { file, constants, .. }| {
                    let complete = move |rows: Result<Rows>| {
                        let (mut columns, count) = rows?;
                        for value in &constants {
                            columns.push(value.to_array_of_size(count)?);
                        }
                        Ok((columns, count))
                    };
                    Result::<_>::Ok(stream::iter(read(&file)?.map(complete)))
                };
                stream::iter(groups[partition].clone()).map(rows_of).try_flatten().boxed()
            },
        )
    }
}
