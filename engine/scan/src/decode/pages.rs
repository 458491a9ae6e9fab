//! Decodes the pages of a flat column into blocks, and keeps the codes of those that use a dictionary.
//!
//! The library's reader would look each code up at once. This one gives up at whatever is unusual or wrong, by
//! returning `None`, and leaves that to the library.

use std::ops::Range;
use std::sync::Arc;

use cubegate_storage::store::Opened;
use datafusion::arrow::array::{Array, ArrayRef, UInt32Array};
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::DataType;
use parquet::basic::{Encoding, Type};
use parquet::column::page::{Page, PageReader};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescPtr;

use super::{hybrid, plain};
use crate::block::{Block, Codes};
use crate::file::OpenFile;
use crate::table::Conversion;

/// A page is decoded whole, so a longer one would take too much memory.
const MOST_PAGE_ROWS: usize = 1 << 21;

enum Decoded {
    Codes(Vec<u32>),
    Values(ArrayRef),
}

pub struct Pages {
    reader: SerializedPageReader<Opened>,
    column: ColumnDescPtr,
    stored: DataType,
    conversion: Conversion,
    /// Whether the dictionary gets a NULL as its last value.
    may_have_nulls: bool,
    dictionary: Option<ArrayRef>,
    /// The last page that was decoded, and its rows within the row group.
    page: Decoded,
    page_rows: Range<usize>,
}

fn is_coded(encoding: Encoding) -> bool {
    matches!(encoding, Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY)
}

impl Pages {
    pub fn open(
        file: &OpenFile,
        handle: &Opened,
        group: usize,
        column: usize,
        conversion: &Conversion,
    ) -> Option<Self> {
        let ([chunk], stored) = (file.chunks(group, column), file.footer.schema().field(column).data_type())
        else {
            return None;
        };
        let descriptor = chunk.column_descr_ptr();
        let is_worth_it = chunk.encodings().any(is_coded)
            || descriptor.physical_type() != Type::BYTE_ARRAY
                && chunk.encodings().all(|it| matches!(it, Encoding::PLAIN | Encoding::RLE));
        if !is_worth_it
            || descriptor.max_rep_level() > 0
            || descriptor.max_def_level() > 1
            || !plain::is_known(&descriptor, stored)
        {
            return None;
        }
        let places =
            file.metadata().offset_index().and_then(|it| it.get(group)?.get(file.leaves[column].start));
        let places = places.map(|it| it.page_locations().clone());
        let rows = file.rows_of_group(group).len();
        Some(Self {
            reader: SerializedPageReader::new(Arc::new(handle.clone()), chunk, rows, places).ok()?,
            may_have_nulls: descriptor.max_def_level() > 0
                && chunk.statistics().and_then(|it| it.null_count_opt()) != Some(0),
            column: descriptor,
            stored: stored.clone(),
            conversion: conversion.clone(),
            dictionary: None,
            page: Decoded::Codes(Vec::new()),
            page_rows: 0..0,
        })
    }

    /// Reads rows of the row group that come after all that have been read.
    pub fn read(&mut self, rows: Range<usize>) -> Option<Block> {
        let (mut codes, mut pieces, mut next) = (Vec::new(), Vec::new(), rows.start);
        while next < rows.end {
            while self.page_rows.end <= next {
                self.turn_page(next)?;
            }
            let own = next - self.page_rows.start..self.page_rows.end.min(rows.end) - self.page_rows.start;
            next += own.len();
            match &self.page {
                // Writers give up on a dictionary for good, so no codes come after values.
                Decoded::Codes(_) if !pieces.is_empty() => return None,
                Decoded::Codes(page) => {
                    codes.reserve_exact(rows.len() - codes.len());
                    codes.extend_from_slice(&page[own]);
                }
                Decoded::Values(page) => pieces.push(page.slice(own.start, own.len())),
            }
        }
        if pieces.is_empty() {
            return Some(Block::Coded { codes: Codes::U32(codes), dictionary: self.dictionary.clone()? });
        } else if !codes.is_empty() {
            pieces.insert(0, take(self.dictionary.as_ref()?, &UInt32Array::from(codes), None).ok()?);
        }
        // A lone piece is copied too, so that a cached block does not keep its whole page.
        pieces.push(pieces[0].slice(0, 0));
        concat(&Vec::from_iter(pieces.iter().map(AsRef::as_ref))).ok().map(Block::Plain)
    }

    fn values(&self, bytes: &[u8], count: usize, adds_null: bool) -> Option<ArrayRef> {
        self.conversion.apply(plain::decode(bytes, count, adds_null, &self.column, &self.stored)?).ok()
    }

    /// Moves on by one page. One that ends before the `wanted` row is not even decompressed.
    fn turn_page(&mut self, wanted: usize) -> Option<()> {
        let first = self.page_rows.end;
        if wanted > first {
            let coming = self.reader.peek_next_page().ok()??;
            let rows = coming.num_rows.or(coming.num_levels).filter(|_| !coming.is_dict);
            if let Some(end) = rows.map(|rows| first.saturating_add(rows)).filter(|end| *end <= wanted) {
                self.page_rows = end..end;
                return self.reader.skip_next_page().ok();
            }
        }
        let (page, has_levels) = (self.reader.get_next_page().ok()??, self.column.max_def_level() > 0);
        let rows = page.num_values() as usize;
        let (levels, bytes) = match &page {
            Page::DictionaryPage { buf, encoding: Encoding::PLAIN | Encoding::PLAIN_DICTIONARY, .. } => {
                let dictionary = self.values(buf, rows, self.may_have_nulls)?;
                return self.dictionary.replace(dictionary).is_none().then_some(());
            }
            Page::DataPage { buf, .. } if !has_levels => (&[][..], &buf[..]),
            Page::DataPage { buf, def_level_encoding: Encoding::RLE, .. } => {
                let (length, rest) = buf.split_first_chunk()?;
                rest.split_at_checked(u32::from_le_bytes(*length) as usize)?
            }
            Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len: 0, .. } => {
                buf.split_at_checked(*def_levels_byte_len as usize)?
            }
            _ => return None,
        };
        let levels = (has_levels && !hybrid::has_only_ones(levels, rows)).then_some(levels);
        self.page =
            self.decode(page.encoding(), bytes, Some(rows).filter(|it| *it <= MOST_PAGE_ROWS)?, levels)?;
        self.page_rows = first..first + rows;
        Some(())
    }

    /// Decodes the values of a page. It has `levels` if some of its rows may be NULL.
    fn decode(
        &self,
        encoding: Encoding,
        bytes: &[u8],
        rows: usize,
        levels: Option<&[u8]>,
    ) -> Option<Decoded> {
        if is_coded(encoding) {
            let values = (self.dictionary.as_ref()?.len() - usize::from(self.may_have_nulls)) as u32;
            let (width, bytes) = bytes.split_first().unwrap_or((&0, &[]));
            let codes = hybrid::decode(bytes, *width, rows)?;
            let (codes, present) = match levels {
                Some(levels) => hybrid::spread(codes, levels, rows, values)?,
                None => (codes, rows),
            };
            // Only the rows that are NULL may have a code beyond the file's own values.
            let beyond = codes.iter().map(|code| u32::from(*code >= values)).sum::<u32>() as usize;
            let is_sound =
                codes.len() == rows && beyond == rows - present && (beyond == 0 || self.may_have_nulls);
            return is_sound.then_some(Decoded::Codes(codes));
        } else if encoding != Encoding::PLAIN {
            return None;
        }
        let Some(levels) = levels else { return self.values(bytes, rows, false).map(Decoded::Values) };
        let (mut places, present) = hybrid::spread((0..rows as u32).collect(), levels, rows, u32::MAX)?;
        places.iter_mut().for_each(|place| *place = (*place).min(present as u32));
        take(&self.values(bytes, present, true)?, &UInt32Array::from(places), None).ok().map(Decoded::Values)
    }
}
