//! Writes and reads inverted indexes, which list the blocks with each value of a dimension. This is a stored format.
//!
//! Parquet is read by the page, so pointing at single rows would spare no reading, and take more room than the column.

use std::collections::HashMap;
use std::sync::Arc;

use cubegate_base::cache::Weighed;
use cubegate_base::error::{Result, bail, failure, on_file};
use cubegate_storage::warehouse::{DataFile, Warehouse};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use roaring::{MultiOps, RoaringBitmap};

const FORMAT: (&str, &str) = ("cubegate.index.format", "1");
/// A column with more distinct values than this has no index, since a condition is tried on each value.
const MOST_VALUES: usize = 1 << 14;
const MOST_BYTES: usize = 4 << 20;

pub struct InvertedIndex {
    pub values: ArrayRef,
    blocks: Vec<RoaringBitmap>,
}

impl InvertedIndex {
    /// Returns the blocks that have one of the chosen values. `chosen` has an element for each of `values`.
    pub fn blocks_with(&self, chosen: &BooleanBuffer) -> RoaringBitmap {
        chosen.set_indices().map(|value| &self.blocks[value]).union()
    }
}

impl Weighed for InvertedIndex {
    fn bytes(&self) -> usize {
        self.values.bytes() + self.blocks.iter().map(|it| 128 + it.serialized_size()).sum::<usize>()
    }
}

/// Makes the index of one column.
pub struct Indexer {
    name: String,
    values: Box<dyn GroupValues>,
    blocks: Vec<RoaringBitmap>,
    /// For each value, the last block that had it.
    last_seen: Vec<u32>,
    ids: Vec<usize>,
}

impl Indexer {
    pub fn new(field: &Arc<Field>) -> Result<Self> {
        let values = new_group_values(Schema::new([field.clone()]).into(), &GroupOrdering::None)?;
        let (blocks, last_seen, ids) = Default::default();
        Ok(Self { name: field.name().clone(), values, blocks, last_seen, ids })
    }

    pub fn add(&mut self, block: u32, column: &ArrayRef) -> Result<()> {
        self.values.intern(std::slice::from_ref(column), &mut self.ids)?;
        self.blocks.resize_with(self.values.len(), RoaringBitmap::new);
        self.last_seen.resize(self.values.len(), u32::MAX);
        for id in &self.ids {
            if std::mem::replace(&mut self.last_seen[*id], block) != block {
                self.blocks[*id].insert(block);
            }
        }
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.values.len()
    }

    pub fn has_outgrown_its_use(&self) -> bool {
        self.count() > MOST_VALUES || self.values.size() > MOST_BYTES
    }
}

fn blocks_column(name: &str) -> String {
    format!("{name}_blocks")
}

/// Returns the one row of an index file. For each column it has a list of the values, and a list of their bitmaps.
pub fn as_row(indexers: Vec<Indexer>) -> Result<RecordBatch> {
    let mut columns = Vec::new();
    let list = |items| SingleRowListArrayBuilder::new(items).build_list_array();
    for Indexer { name, mut values, blocks, .. } in indexers {
        let bitmaps = blocks.into_iter().map(|mut bitmap| {
            let mut bytes = Vec::new();
            bitmap.optimize();
            bitmap.serialize_into(&mut bytes).map(|()| bytes)
        });
        let bitmaps = BinaryArray::from_iter_values(bitmaps.collect::<Result<Vec<_>, _>>()?);
        columns.push((blocks_column(&name), Arc::new(list(Arc::new(bitmaps))) as ArrayRef));
        columns.push((name, Arc::new(list(values.emit(EmitTo::All)?.swap_remove(0)))));
    }
    let row = RecordBatch::try_from_iter(columns)?;
    let format = HashMap::from([(FORMAT.0.to_owned(), FORMAT.1.to_owned())]);
    let schema = Schema::clone(&row.schema()).with_metadata(format);
    Ok(row.with_schema(schema.into())?)
}

/// Reads the indexes in an index file, each with the name of its column.
pub fn read(warehouse: &Warehouse, index: &DataFile) -> Result<Vec<(String, InvertedIndex)>> {
    let file = warehouse.locate(index).open()?;
    let path = &warehouse.path(&index.path);
    let reader = ParquetRecordBatchReaderBuilder::try_new(file).map_err(on_file("read", path))?;
    if reader.schema().metadata().get(FORMAT.0).map(String::as_str) != Some(FORMAT.1) {
        bail!(Storage, "{} is an index of a format that this Cubegate does not read", path.display());
    }
    let damaged = || failure!(Storage, "{} is damaged", path.display());
    let row = reader.build().map_err(on_file("read", path))?.next().ok_or_else(damaged)?;
    let row = row.map_err(on_file("read", path))?;
    let list = |name: &str| row.column_by_name(name)?.as_list_opt::<i32>()?.iter().next()?;
    let index = |name: &String| {
        let (values, bitmaps) = (list(name)?, list(&blocks_column(name))?);
        let blocks =
            bitmaps.as_binary_opt::<i32>()?.iter().map(|it| RoaringBitmap::deserialize_from(it?).ok());
        let blocks = blocks.collect::<Option<Vec<_>>>().filter(|blocks| blocks.len() == values.len())?;
        Some((name.clone(), InvertedIndex { values, blocks }))
    };
    let names = row.schema_ref().fields().iter().skip(1).step_by(2).map(|field| field.name());
    names.map(index).collect::<Option<_>>().ok_or_else(damaged)
}
