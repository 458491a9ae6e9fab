//! Reads a few blocks of one file: first the columns of each condition, then the others where rows are left.

use std::collections::HashMap;
use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_storage::store::Opened;
use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, new_null_array,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{CastOptions, cast_with_options, filter_record_batch};
use datafusion::arrow::datatypes::{Field, SchemaRef};

use super::cache::ScanCache;
use super::file::OpenFile;
use super::skipping::Condition;

pub struct Morsel {
    pub file: Arc<OpenFile>,
    pub blocks: Vec<u32>,
}

/// The columns and conditions that a scan asks of each morsel.
pub struct Wanted {
    pub schema: SchemaRef,
    pub conditions: Vec<Condition>,
    /// The position of the first condition that may fail.
    pub first_risky: usize,
    pub cache: Arc<ScanCache>,
    /// Whether the scan reads so little that the cache should keep its blocks.
    pub is_kept: bool,
}

struct Block<'a> {
    number: u32,
    rows: usize,
    /// The rows that have passed the conditions so far. It is `None` before the first condition.
    passing: Option<BooleanBuffer>,
    columns: HashMap<&'a str, ArrayRef, foldhash::fast::FixedState>,
}

impl Block<'_> {
    fn columns_of(&self, schema: &SchemaRef) -> Vec<ArrayRef> {
        schema.fields().iter().map(|field| self.columns[field.name().as_str()].clone()).collect()
    }
}

impl Morsel {
    pub fn read(&self, wanted: &Wanted) -> Result<Vec<RecordBatch>> {
        let block = |number: &u32| Block {
            number: *number,
            rows: self.file.rows_of(*number).len(),
            passing: None,
            columns: HashMap::default(),
        };
        let mut blocks = Vec::from_iter(self.blocks.iter().map(block));
        let mut handle = None;
        for (place, condition) in wanted.conditions.iter().enumerate() {
            for field in condition.columns.fields() {
                self.fill(field, &mut blocks, wanted, &mut handle)?;
            }
            for block in &mut blocks {
                let truths = match condition.holds_in(block.columns_of(&condition.columns), block.rows) {
                    Err(_) if place >= wanted.first_risky => continue,
                    outcome => outcome?,
                };
                let others = truths.nulls().map(|nulls| nulls.inner()).into_iter().chain(&block.passing);
                block.passing = Some(others.fold(truths.values().clone(), |passing, other| &passing & other));
            }
            blocks.retain(|block| block.passing.as_ref().is_none_or(|passing| passing.count_set_bits() > 0));
        }
        for field in wanted.schema.fields() {
            self.fill(field, &mut blocks, wanted, &mut handle)?;
        }
        let batches = blocks.into_iter().map(|block| {
            let options = RecordBatchOptions::new().with_row_count(Some(block.rows));
            let all = RecordBatch::try_new_with_options(
                wanted.schema.clone(),
                block.columns_of(&wanted.schema),
                &options,
            )?;
            Ok(match block.passing {
                Some(passing) => filter_record_batch(&all, &BooleanArray::new(passing, None))?,
                None => all,
            })
        });
        batches.collect()
    }

    /// Adds a column to each block, from the cache or the file. A lookup's snapshot may lack a column that came later,
    /// or have it in a narrower type.
    fn fill<'a>(
        &self,
        field: &'a Field,
        blocks: &mut [Block<'a>],
        Wanted { cache, is_kept, .. }: &Wanted,
        handle: &mut Option<Opened>,
    ) -> Result<()> {
        let (name, data_type) = (field.name().as_str(), field.data_type());
        if blocks.first().is_none_or(|block| block.columns.contains_key(name)) {
            return Ok(());
        }
        let Some((column, _)) = self.file.footer.schema().column_with_name(name) else {
            blocks
                .iter_mut()
                .for_each(|it| drop(it.columns.insert(name, new_null_array(data_type, it.rows))));
            return Ok(());
        };
        let key = |block: u32| (self.file.number, column, block);
        let cached = Vec::from_iter(blocks.iter().map(|block| cache.blocks.get(&key(block.number))));
        let missing = Vec::from_iter(
            blocks.iter().zip(&cached).filter(|(_, it)| it.is_none()).map(|(it, _)| it.number),
        );
        let mut read = Vec::new();
        if !missing.is_empty() {
            let opened = handle.take().map_or_else(|| self.file.handle(), Ok)?;
            read = self.file.read(handle.insert(opened), column, &missing)?;
        }
        if *is_kept {
            missing
                .iter()
                .zip(&read)
                .for_each(|(block, array)| cache.blocks.insert(key(*block), array.clone()));
        }
        let mut read = read.into_iter();
        for (block, array) in
            blocks.iter_mut().zip(cached.into_iter().filter_map(|it| it.or_else(|| read.next())))
        {
            let array = match array.data_type() == data_type {
                true => array,
                false => {
                    cast_with_options(&array, data_type, &CastOptions { safe: false, ..Default::default() })?
                }
            };
            block.columns.insert(name, array);
        }
        Ok(())
    }
}
