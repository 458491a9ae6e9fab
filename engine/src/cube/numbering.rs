//! Ids for the values of a distinct count that are not their own ids. A value has the same one in all segments.
//!
//! A value that the cube's dictionary lacks gets the next id. A build stores those with its segments, and a query
//! forgets them.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::HashMap;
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

/// Beside the value itself.
const ENTRY_BYTES: usize = 48;
const BATCH_ROWS: usize = 8192;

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
    /// The files are read when the first value comes.
    ids: RwLock<HashMap<Box<[u8]>, u64>>,
    memory: MemoryReservation,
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
        Self::of(
            stored,
            data_type,
            false,
            context.engine.compute.reserve("the values of a COUNT(DISTINCT)", false),
        )
    }

    pub fn of(
        stored: StoredValues,
        data_type: DataType,
        is_closed: bool,
        memory: MemoryReservation,
    ) -> Result<Self> {
        let converter = RowConverter::new(vec![SortField::new(data_type.clone())])?;
        let numbers = Numbers { stored, is_closed, data_type, converter, ids: RwLock::default(), memory };
        Ok(Self(Arc::new(numbers), Signature::any(1, Volatility::Immutable)))
    }

    /// One for just the stored values and those in `files`, which any process can then read.
    pub fn closed_with(&self, warehouse: &Warehouse, files: &[DataFile]) -> Result<Self> {
        let Numbers { stored, data_type, memory, .. } = &*self.0;
        Self::of(stored.clone().with(warehouse, files), data_type.clone(), true, memory.new_empty())
    }

    /// None unless it is closed.
    #[cfg(feature = "cluster")]
    pub fn all_values(&self) -> Option<(&StoredValues, &DataType)> {
        self.0.is_closed.then_some((&self.0.stored, &self.0.data_type))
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
            std::mem::take(&mut *numbers.ids.write())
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
    fn add(&self, ids: &mut HashMap<Box<[u8]>, u64>, values: &ArrayRef) -> Result<()> {
        let (rows, mut bytes) = (self.converter.convert_columns(&[cast(values, &self.data_type)?])?, 0);
        for (place, row) in rows.iter().enumerate() {
            if values.is_valid(place) && !ids.contains_key(row.data()) {
                bytes += ENTRY_BYTES + row.data().len();
                ids.insert(row.data().into(), ids.len() as u64);
            }
        }
        self.memory.try_grow(bytes)
    }

    /// None if a value has no id yet.
    fn find(&self, values: &ArrayRef) -> Result<Option<UInt64Array>> {
        let (rows, ids) =
            (self.converter.convert_columns(&[cast(values, &self.data_type)?])?, self.ids.read());
        let id = |(place, row): (usize, datafusion::arrow::row::Row)| match values.is_valid(place) {
            true => ids.get(row.data()).copied().map(Some),
            false => Some(None),
        };
        Ok(rows.iter().enumerate().map(id).collect())
    }

    fn extend(&self, values: &ArrayRef) -> Result<()> {
        let mut ids = self.ids.write();
        if ids.is_empty() {
            // Aside, so that no other thread goes on from half a dictionary.
            let mut loaded = HashMap::default();
            for file in &self.stored.files {
                let batches =
                    ParquetRecordBatchReaderBuilder::try_new(file.open()?).and_then(|it| it.build());
                for batch in batches.map_err(|cause| file.unreadable(cause))? {
                    self.add(&mut loaded, batch.map_err(|cause| file.unreadable(cause))?.column(0))?;
                }
            }
            if loaded.len() as u64 != self.stored.count {
                return Err(failure!(
                    Storage,
                    "a cube's dictionary is damaged; run PURGE CUBE and build it again"
                ));
            }
            *ids = loaded;
        }
        if self.is_closed { Ok(()) } else { self.add(&mut ids, values) }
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
