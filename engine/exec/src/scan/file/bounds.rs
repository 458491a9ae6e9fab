//! Reads the least and the greatest value of each page of a column, in the form that DataFusion's pruning asks for.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use datafusion::common::Column;
use datafusion::common::pruning::PruningStatistics;
use datafusion::scalar::ScalarValue;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;

use super::OpenFile;

pub type LazyBounds = OnceLock<Option<PageBounds>>;

/// The statistics of one column. Each array has an element for each page.
pub struct PageBounds {
    pub least: ArrayRef,
    pub greatest: ArrayRef,
    pub nulls: ArrayRef,
    pub rows: UInt64Array,
}

impl PageBounds {
    pub fn of(file: &OpenFile, name: &str) -> Option<Self> {
        let footer = file.footer.metadata();
        let groups = Vec::from_iter(0..file.group_starts.len() - 1);
        let (values, places) = (footer.column_index()?, footer.offset_index()?);
        let column =
            StatisticsConverter::try_new(name, file.footer.schema(), file.footer.parquet_schema()).ok()?;
        let bounds = Self {
            least: column.data_page_mins(values, places, &groups).ok()?,
            greatest: column.data_page_maxes(values, places, &groups).ok()?,
            nulls: Arc::new(column.data_page_null_counts(values, places, &groups).ok()?),
            rows: column.data_page_row_counts(places, footer.row_groups(), &groups).ok()??,
        };
        let is_whole = bounds.rows.values().iter().sum::<u64>() == file.rows as u64
            && [&bounds.least, &bounds.greatest, &bounds.nulls]
                .iter()
                .all(|it| it.len() == bounds.rows.len());
        is_whole.then_some(bounds)
    }
}

impl PruningStatistics for PageBounds {
    fn min_values(&self, _: &Column) -> Option<ArrayRef> {
        Some(self.least.clone())
    }

    fn max_values(&self, _: &Column) -> Option<ArrayRef> {
        Some(self.greatest.clone())
    }

    fn num_containers(&self) -> usize {
        self.rows.len()
    }

    fn null_counts(&self, _: &Column) -> Option<ArrayRef> {
        Some(self.nulls.clone())
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(self.rows.clone()))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
