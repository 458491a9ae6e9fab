//! Ids for the values of a distinct count that are not their own ids. A value has the same one in all segments.
//!
//! A value that the cube's dictionary lacks gets the next id. A build stores those with its segments, and a query
//! forgets them. A dictionary only grows, so only the values that are asked for are held, unless all fit easily.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::{HashMap, HashSet};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use parking_lot::RwLock;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde::{Deserialize, Serialize};

use crate::catalog::{Cube, DataFile};
use crate::context::Context;
use crate::error::{Result, failure};
use crate::warehouse::{StoredFile, Warehouse};
use crate::work::checkpoint;

/// Beside the value itself.
const ENTRY_BYTES: usize = 48;
const BATCH_ROWS: usize = 8192;
/// Of `engine.memory`, for holding a whole dictionary.
const WHOLE_SHARE: u64 = 8;

#[derive(Clone, Debug)]
pub struct Numbering(Arc<Numbers>, Signature);

/// A dictionary's files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredValues {
    files: Vec<StoredFile>,
    count: u64,
}

#[derive(Debug)]
struct Numbers {
    stored: StoredValues,
    /// Then no value gets a new id.
    is_closed: bool,
    data_type: DataType,
    converter: RowConverter,
    known: RwLock<Known>,
    /// In bytes.
    room_for_all: u64,
    memory: MemoryReservation,
}

#[derive(Debug, Default)]
struct Known {
    ids: HashMap<Box<[u8]>, u64>,
    /// How many of them the dictionary lacks.
    new: u64,
    /// How often the files have been read.
    searches: usize,
    has_all_stored: bool,
}

impl StoredValues {
    fn with(mut self, warehouse: &Warehouse, files: &[DataFile]) -> Self {
        self.files.extend(files.iter().map(|file| warehouse.locate(file)));
        Self { count: self.count + files.iter().map(|file| file.rows).sum::<u64>(), ..self }
    }
}

impl Numbering {
    pub fn new(context: &Context, cube: &Cube, state: &str, data_type: DataType) -> Result<Self> {
        let files = cube.built.dictionaries.get(state).map_or(&[][..], Vec::as_slice);
        let stored = StoredValues { files: Vec::new(), count: 0 }.with(&context.engine.warehouse, files);
        let compute = &context.engine.compute;
        let memory = compute.reserve("the values of a COUNT(DISTINCT)", false);
        Self::of(stored, data_type, false, (memory, compute.memory() as u64 / WHOLE_SHARE))
    }

    pub fn of(
        stored: StoredValues,
        data_type: DataType,
        is_closed: bool,
        (memory, room_for_all): (MemoryReservation, u64),
    ) -> Result<Self> {
        let converter = RowConverter::new(vec![SortField::new(data_type.clone())])?;
        let numbers = Numbers {
            stored,
            is_closed,
            data_type,
            converter,
            known: RwLock::default(),
            room_for_all,
            memory,
        };
        Ok(Self(Arc::new(numbers), Signature::any(1, Volatility::Immutable)))
    }

    /// One for just the stored values and those in `files`, which any process can then read.
    pub fn closed_with(&self, warehouse: &Warehouse, files: &[DataFile]) -> Result<Self> {
        let Numbers { stored, data_type, memory, room_for_all, .. } = &*self.0;
        Self::of(
            stored.clone().with(warehouse, files),
            data_type.clone(),
            true,
            (memory.new_empty(), *room_for_all),
        )
    }

    /// None unless it is closed.
    #[cfg(feature = "cluster")]
    pub fn all_values(&self) -> Option<(&StoredValues, &DataType)> {
        self.0.is_closed.then_some((&self.0.stored, &self.0.data_type))
    }

    /// If not, each batch of unknown values has the files read again, so it is best to give all at once.
    pub fn can_hold_all(&self) -> bool {
        self.0.stored.count.saturating_mul(2 * ENTRY_BYTES as u64) <= self.0.room_for_all
    }

    pub fn extend(&self, values: &ArrayRef) -> Result<()> {
        self.0.extend(values)
    }

    pub fn id_of(&self, value: Expr) -> Expr {
        ScalarUDF::from(self.clone()).call(vec![value])
    }

    /// Those that the dictionary lacks, in the order of their ids. The numbering is empty afterwards.
    pub fn take_new_values(&self) -> SendableRecordBatchStream {
        let numbers = self.0.clone();
        let mut new = Vec::from_iter(
            std::mem::take(&mut *numbers.known.write())
                .ids
                .into_iter()
                .filter(|(_, id)| *id >= numbers.stored.count),
        );
        new.sort_unstable_by_key(|(_, id)| *id);
        let schema = Arc::new(Schema::new(vec![Field::new("value", numbers.data_type.clone(), true)]));
        let target = schema.clone();
        let batches = (0..new.len()).step_by(BATCH_ROWS).map(move |first| {
            let parser = numbers.converter.parser();
            let rows = new[first..].iter().take(BATCH_ROWS).map(|(row, _)| parser.parse(row));
            Ok(RecordBatch::try_new(target.clone(), numbers.converter.convert_rows(rows)?)?)
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, futures::stream::iter(batches)))
    }
}

impl Numbers {
    fn rows(&self, values: &ArrayRef) -> Result<Rows> {
        Ok(self.converter.convert_columns(&[cast(values, &self.data_type)?])?)
    }

    fn remember(&self, known: &mut Known, entries: Vec<(&[u8], u64)>) -> Result<()> {
        self.memory.try_grow(entries.iter().map(|(value, _)| ENTRY_BYTES + value.len()).sum())?;
        known.ids.extend(entries.into_iter().map(|(value, id)| (value.into(), id)));
        Ok(())
    }

    /// Reads the files until it has the ids of the `missing`. From the second time on it keeps all, while they fit.
    fn search(&self, known: &mut Known, missing: &mut HashSet<&[u8]>) -> Result<()> {
        let fits = |bytes: u64| bytes <= self.room_for_all;
        let mut keeps_all = known.searches == 1 && fits(self.stored.count.saturating_mul(ENTRY_BYTES as u64));
        let mut count = 0;
        known.searches += 1;
        for file in &self.stored.files {
            let batches = ParquetRecordBatchReaderBuilder::try_new(file.open()?)
                .and_then(|it| it.with_batch_size(BATCH_ROWS).build());
            for batch in batches.map_err(|cause| file.unreadable(cause))? {
                checkpoint()?;
                let rows = self.rows(batch.map_err(|cause| file.unreadable(cause))?.column(0))?;
                let entries = rows.iter().map(|row| row.data()).zip(count..);
                let is_wanted = |(value, _): &(&[u8], u64)| {
                    missing.remove(*value) || keeps_all && !known.ids.contains_key(*value)
                };
                let wanted = Vec::from_iter(entries.filter(is_wanted));
                self.remember(known, wanted)?;
                count += rows.num_rows() as u64;
                keeps_all &= fits(self.memory.size() as u64);
                if missing.is_empty() && !keeps_all {
                    return Ok(());
                }
            }
        }
        if count != self.stored.count {
            return Err(failure!(
                Storage,
                "a cube's dictionary is damaged; run PURGE CUBE and build it again"
            ));
        }
        known.has_all_stored = keeps_all;
        Ok(())
    }

    /// None if a value has no id yet.
    fn find(&self, values: &ArrayRef) -> Result<Option<UInt64Array>> {
        let (rows, known) = (self.rows(values)?, self.known.read());
        let id = |(place, row): (usize, datafusion::arrow::row::Row)| match values.is_valid(place) {
            true => known.ids.get(row.data()).copied().map(Some),
            false => Some(None),
        };
        Ok(rows.iter().enumerate().map(id).collect())
    }

    fn extend(&self, values: &ArrayRef) -> Result<()> {
        let (rows, mut known) = (self.rows(values)?, self.known.write());
        let present = || {
            rows.iter().enumerate().filter(|(place, _)| values.is_valid(*place)).map(|(_, row)| row.data())
        };
        let mut missing = HashSet::from_iter(present().filter(|value| !known.ids.contains_key(*value)));
        if !known.has_all_stored && !missing.is_empty() {
            self.search(&mut known, &mut missing)?;
        }
        if !self.is_closed {
            let new = present().filter(|value| missing.remove(*value));
            let new = Vec::from_iter(new.zip(self.stored.count + known.new..));
            let count = new.len() as u64;
            self.remember(&mut known, new)?;
            known.new += count;
        }
        Ok(())
    }
}

impl PartialEq for Numbering {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Numbering {}

impl Hash for Numbering {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl ScalarUDFImpl for Numbering {
    fn name(&self) -> &str {
        "value_id"
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::UInt64)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = call.args[0].to_array(call.number_rows)?;
        let ids = match self.0.find(&values)? {
            None => self.0.extend(&values).and_then(|()| self.0.find(&values))?,
            found => found,
        };
        let ids = ids.ok_or_else(|| failure!(Conflict, "a table changed while the cube was being built"))?;
        Ok(ColumnarValue::Array(Arc::new(ids)))
    }
}
