//! A global dictionary gives ids to the values of a distinct count that are not their own ids. A value has the same id
//! in all segments.
//!
//! A value that the dictionary lacks gets the next id. A build stores the new values with its segments, and a query
//! forgets them. Only the values that are asked for are read and held, unless many are and all fit easily.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use cubegate_base::error::{Result, failure};
use cubegate_base::work::checkpoint;
use cubegate_exec::compute::Compute;
use cubegate_storage::catalog::{Built, Cube};
use cubegate_storage::warehouse::{DataFile, Warehouse};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, UInt64Type};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::{HashMap, HashSet};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use parking_lot::RwLock;

use super::dictionary_files::DictionaryFiles;

/// The bytes that an entry takes besides its value.
const ENTRY_BYTES: usize = 48;
const BATCH_ROWS: usize = 8192;
/// A whole dictionary is held in memory only if it fits in `engine.memory` divided by this.
const WHOLE_SHARE: u64 = 8;

#[derive(Clone, Debug)]
pub struct GlobalDictionary(Arc<Numbers>, Signature);

#[derive(Debug)]
struct Numbers {
    stored: DictionaryFiles,
    /// Whether the dictionary is closed, so that no value gets a new id.
    is_closed: bool,
    data_type: DataType,
    converter: RowConverter,
    known: RwLock<Known>,
    /// The bytes that holding all stored values may take.
    room_for_all: u64,
    memory: MemoryReservation,
}

#[derive(Debug, Default)]
struct Known {
    ids: HashMap<Box<[u8]>, u64>,
    /// How many of the values in `ids` the stored dictionary lacks.
    new: u64,
    /// How many values have been read from the files.
    read: u64,
    has_all_stored: bool,
}

impl GlobalDictionary {
    pub fn new(
        warehouse: &Warehouse,
        compute: &Compute,
        cube: &Cube,
        state: &str,
        data_type: DataType,
    ) -> Result<Self> {
        let stored = DictionaryFiles::of(warehouse, &cube.built, state);

        let memory = compute.reserve("the values of a COUNT(DISTINCT)", false);
        Self::of(stored, data_type, false, (memory, compute.memory() as u64 / WHOLE_SHARE))
    }

    pub fn of(
        stored: DictionaryFiles,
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

    /// Returns a closed dictionary of just the stored values and those in `files`, which any process can then read.
    pub fn closed_with(&self, warehouse: &Warehouse, files: &[DataFile]) -> Result<Self> {
        let Numbers { stored, data_type, memory, room_for_all, .. } = &*self.0;
        Self::of(
            stored.clone().with(warehouse, files),
            data_type.clone(),
            true,
            (memory.new_empty(), *room_for_all),
        )
    }

    /// Returns the files with all the values, and the values' type, or `None` unless the dictionary is closed.
    pub fn all_values(&self) -> Option<(&DictionaryFiles, &DataType)> {
        self.0.is_closed.then_some((&self.0.stored, &self.0.data_type))
    }

    /// Whether all stored values fit in memory. If they do not, the files are read again for each batch of unknown
    /// values, so it is best to give all at once.
    pub fn can_hold_all(&self) -> bool {
        self.0.stored.count().saturating_mul(2 * ENTRY_BYTES as u64) <= self.0.room_for_all
    }

    pub fn extend(&self, values: &ArrayRef) -> Result<()> {
        self.0.extend(values)
    }

    pub fn id_of(&self, value: Expr) -> Expr {
        ScalarUDF::from(self.clone()).call(vec![value])
    }

    /// Stores the new values as part of what a build has `added`. The dictionary holds none in memory afterwards.
    pub async fn write_new_values(
        &self,
        warehouse: &Warehouse,
        (state, stem): (&str, &str),
        added: &mut Built,
    ) -> Result<Vec<DataFile>> {
        let next_id = self.0.stored.next_id + self.0.known.read().new;
        let files = DictionaryFiles::write(warehouse, stem, self.take_new_values()).await?;
        added.dictionaries.insert(state.to_owned(), files.clone());
        added.next_ids.insert(state.to_owned(), next_id);
        Ok(files)
    }

    fn take_new_values(&self) -> SendableRecordBatchStream {
        let numbers = self.0.clone();
        let mut new = Vec::from_iter(
            std::mem::take(&mut *numbers.known.write())
                .ids
                .into_iter()
                .filter(|(_, id)| *id >= numbers.stored.next_id),
        );
        new.sort_unstable();
        let schema = DictionaryFiles::schema(&numbers.data_type);
        let target = schema.clone();
        let batches = (0..new.len()).step_by(BATCH_ROWS).map(move |first| {
            let parser = numbers.converter.parser();
            let entries = &new[first..new.len().min(first + BATCH_ROWS)];
            let mut columns =
                numbers.converter.convert_rows(entries.iter().map(|(row, _)| parser.parse(row)))?;
            columns.push(Arc::new(UInt64Array::from_iter_values(entries.iter().map(|(_, id)| *id))));
            Ok(RecordBatch::try_new(target.clone(), columns)?)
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
        for (value, id) in entries {
            // Two values of a column's former type can be one in its present type.
            known.ids.entry(value.into()).and_modify(|least| *least = id.min(*least)).or_insert(id);
        }
        Ok(())
    }

    /// Reads the ids of the `missing` values from the files. Once searches have read as many values as the dictionary
    /// has, it keeps all of them, if they fit.
    fn search(&self, known: &mut Known, missing: &HashSet<&[u8]>) -> Result<()> {
        let (count, fits) = (self.stored.count(), |bytes: u64| bytes <= self.room_for_all);
        let mut keeps_all = known.read >= count && fits(count.saturating_mul(2 * ENTRY_BYTES as u64));
        let mut sorted = Vec::from_iter(missing.iter().copied());
        sorted.sort_unstable();
        let may_have_any = |least: &ArrayRef, greatest: &ArrayRef| {
            let (least, greatest) = (cast(least, &self.data_type)?, cast(greatest, &self.data_type)?);
            let (from, to) = (self.rows(&least)?, self.rows(&greatest)?);
            let may_have = |page| {
                let next = sorted.get(sorted.partition_point(|value| *value < from.row(page).data()));
                least.is_null(page)
                    || greatest.is_null(page)
                    || next.is_some_and(|it| *it <= to.row(page).data())
            };
            Ok((0..least.len()).map(may_have).collect())
        };
        for file in self.stored.open()? {
            let pages = if keeps_all { None } else { file.pages(&self.data_type, may_have_any)? };
            for batch in file.read(pages)? {
                checkpoint()?;
                let batch = batch?;
                let (rows, ids) = (self.rows(batch.column(0))?, batch.column(1).as_primitive::<UInt64Type>());
                let entries = rows.iter().map(|row| row.data()).zip(ids.values().iter().copied());
                self.remember(
                    known,
                    entries.filter(|(value, _)| keeps_all || missing.contains(value)).collect(),
                )?;
                known.read += batch.num_rows() as u64;
                keeps_all &= fits(self.memory.size() as u64);
            }
        }
        known.has_all_stored = keeps_all;
        Ok(())
    }

    /// Returns the id of each value, or `None` if one of them has no id yet.
    fn find(&self, values: &ArrayRef) -> Result<Option<UInt64Array>> {
        let rows = self.rows(values)?;
        let known = self.known.read();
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
            self.search(&mut known, &missing)?;
            missing.retain(|value| !known.ids.contains_key(*value));
        }
        if !self.is_closed {
            let new = present().filter(|value| missing.remove(*value));
            let new = Vec::from_iter(new.zip(self.stored.next_id + known.new..));
            let count = new.len() as u64;
            self.remember(&mut known, new)?;
            known.new += count;
        }
        Ok(())
    }
}

impl PartialEq for GlobalDictionary {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for GlobalDictionary {}

impl Hash for GlobalDictionary {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl ScalarUDFImpl for GlobalDictionary {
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
