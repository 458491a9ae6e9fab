//! Decodes the blocks of one column in one row group, from first to last.

mod hybrid;
mod pages;
mod plain;

use std::ops::Range;
use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_storage::store::Opened;
use datafusion::arrow::array::ArrayRef;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder, RowSelection, RowSelectionPolicy,
};
use parquet::errors::ParquetError;

use self::pages::Pages;
use crate::block::Block;
use crate::file::OpenFile;
use crate::table::Conversion;

pub struct ColumnReader {
    file: Arc<OpenFile>,
    handle: Opened,
    group: usize,
    column: usize,
    conversion: Conversion,
    /// Our own reader, until it gives up.
    pages: Option<Pages>,
    /// The library's reader, with the row that it will read next.
    library: Option<(ParquetRecordBatchReader, usize)>,
}

impl ColumnReader {
    pub fn new(
        file: Arc<OpenFile>,
        handle: Opened,
        group: usize,
        column: usize,
        conversion: Conversion,
    ) -> Self {
        let pages = Pages::open(&file, &handle, group, column, &conversion);
        Self { file, handle, group, column, conversion, pages, library: None }
    }

    /// Reads a block that comes after all that have been read.
    pub fn read(&mut self, block: u32) -> Result<Block> {
        let (rows, first) = (self.file.rows_of(block), self.file.group_starts[self.group]);
        let rows = rows.start - first..rows.end - first;
        if let Some(block) = self.pages.as_mut().and_then(|pages| pages.read(rows.clone())) {
            return Ok(block);
        }
        self.pages = None;
        match self.read_with_library(rows.clone()).map_err(|cause| self.file.bytes.unreadable(cause))? {
            Some(values) if values.len() == rows.len() => self.conversion.apply(values).map(Block::Plain),
            _ => Err(self.file.bytes.unreadable("a page has other rows than were written")),
        }
    }

    fn read_with_library(&mut self, rows: Range<usize>) -> Result<Option<ArrayRef>, ParquetError> {
        // The library's reader cannot be told to skip once it runs. A new one has to find its first page, which takes
        // long far into a row group without an index of pages.
        let file = &self.file;
        let longest_gap = if file.metadata().offset_index().is_some() { 0 } else { rows.start / 16 };
        let (reader, next) = match self.library.take().filter(|(_, next)| rows.start - next <= longest_gap) {
            Some(running) => self.library.insert(running),
            None => {
                let all = file.rows_of_group(self.group).len();
                let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(
                    self.handle.clone(),
                    file.footer.clone(),
                )
                .with_projection(ProjectionMask::leaves(
                    file.footer.parquet_schema(),
                    file.leaves[self.column].clone(),
                ))
                .with_row_groups(vec![self.group])
                .with_row_selection(RowSelection::from_consecutive_ranges(
                    std::iter::once(rows.start..all),
                    all,
                ))
                .with_row_selection_policy(RowSelectionPolicy::Selectors)
                .with_batch_size(file.block_rows);
                self.library.insert((reader.build()?, rows.start))
            }
        };
        let mut values = None;
        while *next < rows.end {
            values = reader.next().transpose()?.and_then(|batch| batch.columns().first().cloned());
            *next += file.block_rows;
        }
        Ok(values)
    }
}
