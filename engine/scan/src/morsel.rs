//! Reads some blocks of one row group: first the columns of each condition, then the others where rows are left.

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_storage::store::Opened;
use datafusion::arrow::array::{ArrayRef, BooleanBufferBuilder};

use crate::block::{Block, Packed};
use crate::cache::{BlockKey, CachedBlock};
use crate::condition::{Condition, Test};
use crate::decode::ColumnReader;
use crate::selection::{Rows, Selection};
use crate::sieve::{Sieve, arrange};
use crate::table::{Conversion, Origin, ScanFile, ScanTable};

/// The work that a partition of a scan takes at one time.
#[derive(Clone)]
pub struct Morsel {
    /// The file's position in the table.
    pub file: usize,
    /// These ascend, and are of one row group.
    pub blocks: Vec<u32>,
}

pub struct MorselReader {
    table: Arc<ScanTable>,
    file: usize,
    /// About the bytes that the whole scan would add to the cache.
    scan_bytes: usize,
    handle: Option<Opened>,
    /// The reader of each of the table's columns that has not been found in the cache.
    readers: Vec<Option<ColumnReader>>,
    block: u32,
    /// The columns that have been loaded of the current block.
    loaded: Vec<Option<Arc<Block>>>,
}

impl MorselReader {
    pub fn new(table: Arc<ScanTable>, file: usize, scan_bytes: usize) -> Self {
        let columns = table.schema.fields().len();
        let (readers, loaded) = ((0..columns).map(|_| None).collect(), vec![None; columns]);
        Self { table, file, scan_bytes, handle: None, readers, block: 0, loaded }
    }

    fn scanned(&self) -> &ScanFile {
        &self.table.files[self.file]
    }

    fn key(&self, stored: usize, conversion: &Conversion) -> BlockKey {
        BlockKey {
            file: self.scanned().file.number,
            column: stored as u32,
            block: self.block,
            form: conversion.form,
        }
    }

    /// Moves on to a later block, and returns those of its rows that belong to the table.
    pub fn enter(&mut self, block: u32) -> Selection {
        self.block = block;
        self.loaded.fill(None);
        let rows = self.scanned().file.rows_of(block);
        let live = self.scanned().live(rows.clone());
        if live.first() == Some(&rows) {
            return Selection::All(rows.len());
        }
        let mut mask = BooleanBufferBuilder::new(rows.len());
        for range in live {
            mask.append_n((range.start - rows.start).saturating_sub(mask.len()), false);
            mask.append_n((range.end - rows.start).saturating_sub(mask.len()), true);
        }
        mask.resize(rows.len());
        Selection::Mask(mask.finish())
    }

    /// Drops the rows that fail a condition, and returns how many are left.
    pub async fn sift(
        &mut self,
        sieves: &mut [Sieve],
        tested: &[usize],
        selection: &mut Selection,
    ) -> Result<usize> {
        arrange(sieves);
        if sieves.iter().skip(1).any(|sieve| self.is_ruled_out(&sieve.condition)) {
            selection.clear();
        }
        let mut left = selection.len();
        for sieve in sieves {
            if left > 0 && !sieve.rests() {
                self.load(&sieve.condition.columns, tested).await?;
                let blocks =
                    Vec::from_iter(sieve.condition.columns.iter().map(|column| self.loaded(*column)));
                left = sieve.sift(&blocks, selection, left)?;
            }
        }
        Ok(left)
    }

    /// Whether the bounds of a block that is in the cache show that no row can pass.
    fn is_ruled_out(&self, condition: &Condition) -> bool {
        let ([column], ScanFile { columns, .. }) = (&condition.columns[..], self.scanned()) else {
            return false;
        };
        let Origin::Stored(stored, conversion) = &columns[*column] else { return false };
        let cached = self.table.cache.blocks.get(&self.key(*stored, conversion));
        let Some(Block::Packed(Packed { span, has_nulls, .. })) = cached.as_ref().map(|it| &*it.block) else {
            return false;
        };
        match (&condition.test, condition.range) {
            (Test::Keys(filter), _) => !(filter.may_have(*span) || *has_nulls && filter.keeps_nulls()),
            (_, range) => {
                range.is_some_and(|range| range.least > span.greatest || range.greatest < span.least)
            }
        }
    }

    pub fn loaded(&self, column: usize) -> &Block {
        self.loaded[column].as_deref().expect("the column has been loaded")
    }

    pub fn values(&self, columns: &[usize], rows: &Rows) -> Result<Vec<ArrayRef>> {
        columns.iter().map(|column| self.loaded(*column).values(rows)).collect()
    }

    /// Loads these columns of the current block. If that takes a request to a server, it also fetches the `likely`
    /// columns.
    pub async fn load(&mut self, columns: &[usize], likely: &[usize]) -> Result<()> {
        let table = self.table.clone();
        for column in columns {
            if self.loaded[*column].is_none() {
                let block = self.find(&table, *column, columns.iter().chain(likely)).await;
                self.loaded[*column] = Some(block.map_err(|error| table.blame(error))?);
            }
        }
        Ok(())
    }

    async fn find(
        &mut self,
        table: &ScanTable,
        column: usize,
        likely: impl Iterator<Item = &usize>,
    ) -> Result<Arc<Block>> {
        let ScanFile { file, columns, .. } = &table.files[self.file];
        let key = match &columns[column] {
            Origin::Constant(value) => {
                return Ok(Block::constant(value.clone(), file.rows_of(self.block).len()).into());
            }
            Origin::Stored(stored, conversion) => self.key(*stored, conversion),
        };
        let is_cached = file.is_settled && (table.cache.keeps_tables || table.subject.is_none());
        if let Some(cached) = is_cached.then(|| table.cache.blocks.get(&key)).flatten() {
            return Ok(cached.block);
        }
        if self.readers[column].is_none() {
            self.open(column, likely.copied().filter(|_| file.bytes.is_remote()).collect()).await?;
        }
        let block = self.readers[column].as_mut().expect("it has been opened").read(self.block)?;
        if !is_cached || !table.cache.admits(self.scan_bytes) {
            return Ok(block.into());
        }
        let block = Arc::new(block.compact()?);
        let bytes = block.bytes(file.rows_of_group(file.group_of(self.block)).len());
        table.cache.blocks.insert(key, CachedBlock { block: block.clone(), bytes });
        Ok(block)
    }

    /// Opens the reader of a column, and those of the `others` that will need one.
    async fn open(&mut self, column: usize, mut others: Vec<usize>) -> Result<()> {
        let table = self.table.clone();
        let ScanFile { file, columns, .. } = &table.files[self.file];
        others.push(column);
        others.sort_unstable();
        others.dedup();
        let wanted = Vec::from_iter(others.into_iter().filter_map(|own| {
            let Origin::Stored(stored, conversion) = &columns[own] else { return None };
            let is_at_hand = self.readers[own].is_some()
                || table.cache.blocks.contains_key(&self.key(*stored, conversion));
            (own == column || !is_at_hand).then_some((own, *stored, conversion))
        }));
        let group = file.group_of(self.block);
        let handle = match self.handle.take().filter(|_| !file.bytes.is_remote()) {
            Some(handle) => handle,
            None => {
                let chunks = wanted.iter().flat_map(|(_, stored, _)| file.chunks(group, *stored));
                let ranges =
                    chunks.map(|chunk| chunk.byte_range()).map(|(start, length)| start..start + length);
                file.bytes.open_ranges(ranges.collect()).await?
            }
        };
        for (own, stored, conversion) in wanted {
            self.readers[own] =
                Some(ColumnReader::new(file.clone(), handle.clone(), group, stored, conversion.clone()));
        }
        self.handle = Some(handle);
        Ok(())
    }
}
