//! Reads the least and the greatest value of a column in each page, or in each row group if pages have no index.

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, UInt64Array};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{SortOrder, Type};
use parquet::file::metadata::ColumnChunkMetaData;

use super::OpenFile;

/// The statistics of one column. Each field has an element for each stretch of rows, which is NULL if it is unknown.
#[derive(Clone)]
pub struct Bounds {
    pub least: ArrayRef,
    pub greatest: ArrayRef,
    pub nulls: UInt64Array,
    pub rows: Vec<Range<usize>>,
}

/// Whether a chunk's bounds cannot be trusted. Early writers compared all values as signed.
pub fn has_unsound_statistics(chunk: &ColumnChunkMetaData) -> bool {
    let (Some(statistics), column) = (chunk.statistics(), chunk.column_descr()) else { return false };
    let is_signed_number = column.sort_order() == SortOrder::SIGNED
        && !matches!(column.physical_type(), Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY);
    statistics.is_min_max_deprecated() && statistics.min_bytes_opt().is_some() && !is_signed_number
}

impl Bounds {
    pub fn of(file: &OpenFile, column: usize) -> Option<Self> {
        let (footer, field) = (file.metadata(), file.footer.schema().field(column));
        let groups = Vec::from_iter(0..footer.num_row_groups());
        let is_namesake = file.footer.schema().index_of(field.name()).ok()? != column;
        if is_namesake
            || field.data_type().is_nested()
            || groups.iter().flat_map(|group| file.chunks(*group, column)).any(has_unsound_statistics)
        {
            return None;
        }
        let own =
            StatisticsConverter::try_new(field.name(), file.footer.schema(), file.footer.parquet_schema());
        let own = own.ok()?.with_missing_null_counts_as_zero(false);
        let bounds = match footer.column_index().zip(footer.offset_index()) {
            Some((values, places)) => {
                let counts = own.data_page_row_counts(places, footer.row_groups(), &groups).ok()??;
                let rows = counts.values().iter().scan(0, |end, rows| {
                    let start = std::mem::replace(end, *end + *rows as usize);
                    Some(start..*end)
                });
                Self {
                    least: own.data_page_mins(values, places, &groups).ok()?,
                    greatest: own.data_page_maxes(values, places, &groups).ok()?,
                    nulls: own.data_page_null_counts(values, places, &groups).ok()?,
                    rows: rows.collect(),
                }
            }
            None => Self {
                least: own.row_group_mins(footer.row_groups()).ok()?,
                greatest: own.row_group_maxes(footer.row_groups()).ok()?,
                nulls: own.row_group_null_counts(footer.row_groups()).ok()?,
                rows: groups.iter().map(|group| file.rows_of_group(*group)).collect(),
            },
        };
        let is_whole = bounds.rows.last()?.end == file.rows()
            && [bounds.least.len(), bounds.greatest.len(), bounds.nulls.len()] == [bounds.rows.len(); 3];
        is_whole.then_some(bounds)
    }

    /// Whether all rows of a stretch are known to be NULL.
    pub fn has_only_nulls(&self, place: usize) -> bool {
        self.nulls.is_valid(place) && self.nulls.value(place) == self.rows[place].len() as u64
    }

    pub fn may_have_nulls(&self, place: usize) -> bool {
        self.nulls.is_null(place) || self.nulls.value(place) > 0
    }
}
