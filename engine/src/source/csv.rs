//! CSV files as a table.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt, stream};

use super::csv_columns::{CsvColumns, TypeGuess, name_at, named_width};
use super::csv_rows::CsvRows;
use super::{FileVersion, Format, Piece, Reading};
use crate::catalog::{Column, ColumnType, CsvOptions, schema_of};
use crate::error::{Result, bail};

impl CsvOptions {
    pub fn from_pairs(pairs: &[(String, String)]) -> Result<Self> {
        let mut options = Self { header: true, delimiter: None, skip_lines: 0, null_text: None };
        for (key, value) in pairs {
            match (key.as_str(), value.to_lowercase().parse(), value.parse::<u16>(), value.as_bytes()) {
                ("header", Ok(header), ..) => options.header = header,
                ("header", ..) => bail!(Invalid, "option header is 'true' or 'false', not '{value}'"),
                ("skip_lines", _, Ok(lines), _) => options.skip_lines = lines.into(),
                ("skip_lines", ..) => {
                    bail!(Invalid, "option skip_lines is a number up to 65535, not '{value}'")
                }
                ("delimiter", .., [byte]) if !b"\"\r\n\0".contains(byte) => options.delimiter = Some(*byte),
                ("delimiter", ..) => bail!(Invalid, "option delimiter is one ASCII character, not '{value}'"),
                ("null_text", ..) => options.null_text = Some(value.clone()),
                _ => bail!(
                    Invalid,
                    "unknown CSV option '{key}': there are header, delimiter, skip_lines and null_text"
                ),
            }
        }
        Ok(options)
    }

    fn read(&self, file: &FileVersion, columns: &[Column], projection: &[usize]) -> Result<CsvColumns> {
        CsvColumns::new(CsvRows::open(&file.path, self)?, self, columns, projection)
    }

    /// The columns of the headers, or of the first row, as strings.
    fn text_columns(&self, files: &[FileVersion]) -> Result<Vec<Column>> {
        let (mut names, mut first) = (Vec::new(), None::<&PathBuf>);
        for file in files {
            let mut rows = CsvRows::open(&file.path, self)?;
            let (header, width) = match rows.header.take() {
                Some(header) => (header.clone(), named_width(&header)),
                None if names.is_empty() && rows.advance()? => (Vec::new(), rows.record.len()),
                None => continue,
            };
            let new = Vec::from_iter(
                (0..width).map(|place| name_at(&header, place)).filter(|name| !names.contains(name)),
            );
            if let (Some(name), Some(first)) = (new.first(), first) {
                bail!(
                    Invalid,
                    "{} has a column '{name}' that {} lacks; mend its header, or list the table's columns",
                    file.path.display(),
                    first.display()
                );
            }
            first.get_or_insert(&file.path);
            names.extend(new);
        }
        Ok(names.into_iter().map(|name| Column::new(name, ColumnType::String)).collect())
    }
}

#[async_trait]
impl Format for CsvOptions {
    /// Reads every row, so that no late value contradicts a type.
    async fn columns(
        &self,
        _: &dyn Session,
        files: &[FileVersion],
        declared: Vec<Column>,
    ) -> Result<Vec<Column>> {
        if !declared.is_empty() {
            if let Some(column) = declared.iter().find(|column| column.column_type.to_arrow().is_nested()) {
                bail!(
                    Unsupported,
                    "column '{}': a CSV file cannot hold the type {}",
                    column.name,
                    column.column_type
                );
            }
            let all: Vec<_> = (0..declared.len()).collect();
            for file in files {
                self.read(file, &declared, &all)?.next_batch()?;
            }
            return Ok(declared);
        }
        let mut columns = self.text_columns(files)?;
        let all: Vec<_> = (0..columns.len()).collect();
        let mut guesses = vec![TypeGuess::default(); columns.len()];
        for file in files {
            let mut reader = self.read(file, &columns, &all)?;
            while let Some((texts, _)) = reader.next_texts()? {
                guesses.iter_mut().zip(&texts).try_for_each(|(guess, texts)| guess.observe(texts))?;
                tokio::task::yield_now().await;
            }
        }
        columns.iter_mut().zip(guesses).for_each(|(column, guess)| column.column_type = guess.column_type());
        Ok(columns)
    }

    async fn scan(&self, session: &dyn Session, reading: Reading<'_>) -> Result<Arc<dyn ExecutionPlan>> {
        let Reading { pieces, columns, projection, constants, .. } = reading;
        let schema = schema_of(&Vec::from_iter(
            projection.iter().map(|place| &columns[*place]).chain(constants).cloned(),
        ));
        let partitions =
            pieces.chunks(pieces.len().div_ceil(session.config().target_partitions())).map(|pieces| {
                let (columns, projection) = (columns.to_vec(), projection.to_vec());
                Arc::new(CsvPartition {
                    schema: schema.clone(),
                    pieces: pieces.to_vec(),
                    options: self.clone(),
                    columns,
                    projection,
                }) as _
            });
        Ok(Arc::new(StreamingTableExec::try_new(
            schema.clone(),
            partitions.collect(),
            None,
            [],
            false,
            None,
        )?))
    }
}

#[derive(Clone, Debug)]
struct CsvPartition {
    schema: SchemaRef,
    pieces: Vec<Piece>,
    options: CsvOptions,
    columns: Vec<Column>,
    projection: Vec<usize>,
}

impl PartitionStream for CsvPartition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let Self { schema, pieces, options, columns, projection } = self.clone();
        let batches_of = move |Piece { file, constants, .. }| {
            let (mut reader, schema) = (options.read(&file, &columns, &projection)?, schema.clone());
            let complete = move |batch: Result<RecordBatch>| {
                let (_, mut arrays, rows) = batch?.into_parts();
                for value in &constants {
                    arrays.push(value.to_array_of_size(rows)?);
                }
                let options = RecordBatchOptions::new().with_row_count(Some(rows));
                Ok(RecordBatch::try_new_with_options(schema.clone(), arrays, &options)?)
            };
            Result::<_>::Ok(stream::iter(
                std::iter::from_fn(move || reader.next_batch().transpose()).map(complete),
            ))
        };
        Box::pin(RecordBatchStreamAdapter::new(
            self.schema.clone(),
            stream::iter(pieces).map(batches_of).try_flatten(),
        ))
    }
}
