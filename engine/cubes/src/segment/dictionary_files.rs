//! Reads and writes the files of a global dictionary. This is a stored format.
//!
//! A file has its values in order, each with its id, so that the bounds of its pages tell where a value is. In files
//! without ids, a value's id is its place in the dictionary.

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_storage::catalog::Built;
use cubegate_storage::warehouse::{DataFile, ParquetFile, StoredFile, Warehouse, write_split_with};
use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::execution::SendableRecordBatchStream;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection, RowSelector,
};
use parquet::file::metadata::PageIndexPolicy;
use serde::{Deserialize, Serialize};

const VALUE: &str = "value";
const PAGE_ROWS: usize = 2048;
/// How much of a page's bounds is kept. It is long because addresses and paths share long prefixes.
const BOUND_BYTES: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DictionaryFiles {
    files: Vec<StoredFile>,
    /// The next id to give out. No value has had this id, or a greater one.
    pub next_id: u64,
}

#[derive(Clone, Debug)]
pub struct DictionaryFile {
    stored: StoredFile,
    footer: ArrowReaderMetadata,
    /// The number of rows in the files before this one.
    place: u64,
}

impl DictionaryFiles {
    pub fn of(warehouse: &Warehouse, built: &Built, state: &str) -> Self {
        let files = built.dictionaries.get(state).map_or(&[][..], Vec::as_slice);
        let stored = Self { files: Vec::new(), next_id: 0 }.with(warehouse, files);
        Self { next_id: built.next_ids.get(state).copied().unwrap_or(stored.next_id), ..stored }
    }

    /// Adds files whose values have got the next ids.
    pub fn with(mut self, warehouse: &Warehouse, files: &[DataFile]) -> Self {
        self.files.extend(files.iter().map(|file| warehouse.locate(file)));
        Self { next_id: self.next_id + files.iter().map(|file| file.rows).sum::<u64>(), ..self }
    }

    pub fn count(&self) -> u64 {
        self.files.iter().map(|file| file.rows).sum()
    }

    pub fn open(&self) -> Result<Vec<DictionaryFile>> {
        let mut place = 0;
        let open = |stored: &StoredFile| {
            let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Optional);
            let footer = ArrowReaderMetadata::load(&stored.open()?, options)
                .map_err(|cause| stored.unreadable(cause))?;
            if footer.metadata().file_metadata().num_rows().cast_unsigned() != stored.rows {
                return Err(stored.unreadable("it has other rows than were written"));
            }
            place += stored.rows;
            Ok(DictionaryFile { stored: stored.clone(), footer, place: place - stored.rows })
        };
        self.files.iter().map(open).collect()
    }

    pub fn schema(data_type: &DataType) -> SchemaRef {
        let fields = [Field::new(VALUE, data_type.clone(), true), Field::new("id", DataType::UInt64, true)];
        Arc::new(Schema::new(fields.to_vec()))
    }

    /// Writes sorted rows that have the [`Self::schema`]. It makes no file if there are no rows.
    pub async fn write(
        warehouse: &Warehouse,
        stem: &str,
        rows: SendableRecordBatchStream,
    ) -> Result<Vec<DataFile>> {
        let create = |path, schema| {
            let properties = ParquetFile::properties()
                .set_dictionary_enabled(false)
                .set_data_page_row_count_limit(PAGE_ROWS)
                .set_column_index_truncate_length(Some(BOUND_BYTES));
            ParquetFile::with(properties, warehouse, path, schema)
        };
        Ok(write_split_with(create, stem, rows, &[]).await?.into_iter().map(|(_, file)| file).collect())
    }
}

impl DictionaryFile {
    /// The type that the counted column had when the file was written.
    pub fn data_type(&self) -> &DataType {
        self.footer.schema().field(0).data_type()
    }

    fn has_ids(&self) -> bool {
        self.footer.schema().fields().len() > 1
    }

    /// Returns the least and the greatest value of each page, and its number of rows. Returns `None` unless those bound
    /// the values as they are in the `wanted` type.
    fn bounds(&self, wanted: &DataType) -> Option<(ArrayRef, ArrayRef, UInt64Array)> {
        let kinds = [DataType::is_string, DataType::is_binary, DataType::is_decimal];
        if !self.has_ids()
            || !kinds.iter().any(|is_of_kind| is_of_kind(wanted) && is_of_kind(self.data_type()))
        {
            return None;
        }
        let footer = self.footer.metadata();
        let (values, places) = (footer.column_index()?, footer.offset_index()?);
        let groups = Vec::from_iter(0..footer.num_row_groups());
        let column =
            StatisticsConverter::try_new(VALUE, self.footer.schema(), self.footer.parquet_schema()).ok()?;
        Some((
            column.data_page_mins(values, places, &groups).ok()?,
            column.data_page_maxes(values, places, &groups).ok()?,
            column.data_page_row_counts(places, footer.row_groups(), &groups).ok()??,
        ))
    }

    /// Selects the pages that `choose` takes, given their least and their greatest values. `None` stands for all pages.
    pub fn pages(
        &self,
        wanted: &DataType,
        choose: impl FnOnce(&ArrayRef, &ArrayRef) -> Result<Vec<bool>>,
    ) -> Result<Option<RowSelection>> {
        let Some((least, greatest, rows)) = self.bounds(wanted) else { return Ok(None) };
        let selector =
            |(rows, is_chosen): (&u64, bool)| RowSelector { row_count: *rows as usize, skip: !is_chosen };
        Ok(Some(rows.values().iter().zip(choose(&least, &greatest)?).map(selector).collect()))
    }

    /// Reads the values and their ids, from these pages or from all.
    pub fn read(
        &self,
        pages: Option<RowSelection>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let stored = self.stored.clone();
        let schema = DictionaryFiles::schema(self.data_type());
        let mut place = self.place;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(stored.open()?, self.footer.clone())
            .with_batch_size(PAGE_ROWS);
        let batches = match pages {
            Some(pages) => builder.with_row_selection(pages),
            None => builder,
        };
        Ok(batches.build().map_err(|cause| stored.unreadable(cause))?.map(move |batch| {
            let batch = batch.map_err(|cause| stored.unreadable(cause))?;
            let places = place..place + batch.num_rows() as u64;
            place = places.end;
            let ids = batch
                .columns()
                .get(1)
                .cloned()
                .unwrap_or_else(|| Arc::new(UInt64Array::from_iter_values(places)));
            Ok(RecordBatch::try_new(schema.clone(), vec![batch.column(0).clone(), ids])?)
        }))
    }
}
