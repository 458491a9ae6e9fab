//! Describes the files of a scan, and where each of them has the table's columns.

use std::hash::{BuildHasher, Hash};
use std::ops::Range;
use std::sync::Arc;

use cubegate_base::error::{Result, about};
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::format::DEFAULT_CAST_OPTIONS;
use datafusion::common::nested_struct::cast_column;
use datafusion::error::DataFusionError;

use crate::cache::ScanCache;
use crate::file::OpenFile;

type Convert = dyn Fn(&ArrayRef) -> Result<ArrayRef> + Send + Sync;

/// Turns a file's values into those of the table's column.
#[derive(Clone)]
pub struct Conversion {
    /// Equal forms mean equal conversions.
    pub(crate) form: u64,
    pub(crate) data_type: DataType,
    custom: Option<Arc<Convert>>,
}

pub(crate) fn hash_of(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}

impl Conversion {
    pub fn cast(data_type: DataType) -> Self {
        Self { form: hash_of(&data_type), data_type, custom: None }
    }

    /// Makes a conversion that no cast could do. It must treat each value by itself, and follow from `identity`.
    pub fn custom(
        data_type: DataType,
        identity: impl Hash,
        convert: impl Fn(&ArrayRef) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self { form: hash_of((&data_type, identity)), data_type, custom: Some(Arc::new(convert)) }
    }

    pub fn apply(&self, values: ArrayRef) -> Result<ArrayRef> {
        match &self.custom {
            Some(convert) => convert(&values),
            None if *values.data_type() == self.data_type => Ok(values),
            None => cast_column(&values, &self.data_type, &DEFAULT_CAST_OPTIONS),
        }
    }

    /// Whether the bounds of stored values, once converted, are bounds of the converted values.
    pub(crate) fn keeps_order(&self, stored: &DataType) -> bool {
        let wanted = &self.data_type;
        self.custom.is_none()
            && (stored == wanted
                || stored.is_numeric() && wanted.is_numeric()
                || matches!((stored, wanted), (DataType::Timestamp(_, own), DataType::Timestamp(_, zone))
                    if own.is_some() == zone.is_some()))
    }
}

/// Where the rows of one file get a column's values.
#[derive(Clone)]
pub enum Origin {
    /// The file's column at this position has them.
    Stored(usize, Conversion),
    /// All rows have the one value of this array: their partition's, or NULL if the file lacks the column.
    Constant(ArrayRef),
}

pub struct ScanFile {
    pub file: Arc<OpenFile>,
    /// The origin of each of the table's columns.
    pub columns: Vec<Origin>,
    /// The ranges of rows to read, in ascending order, or `None` for all.
    pub rows: Option<Vec<Range<usize>>>,
}

pub struct ScanTable {
    /// What errors call the table, or `None` for the files of segments.
    pub subject: Option<String>,
    pub schema: SchemaRef,
    pub files: Vec<ScanFile>,
    pub cache: Arc<ScanCache>,
}

impl ScanTable {
    pub(crate) fn blame(&self, error: DataFusionError) -> DataFusionError {
        match &self.subject {
            Some(subject) => about(subject, error),
            None => error,
        }
    }
}

impl ScanFile {
    /// Returns the ranges that are read of these rows.
    pub(crate) fn live(&self, rows: Range<usize>) -> Vec<Range<usize>> {
        let Some(all) = &self.rows else { return vec![rows] };
        let later = all[all.partition_point(|it| it.end <= rows.start)..].iter();
        later
            .take_while(|it| it.start < rows.end)
            .map(|it| it.start.max(rows.start)..it.end.min(rows.end))
            .collect()
    }
}
