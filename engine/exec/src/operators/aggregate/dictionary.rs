//! Numbers the distinct values of one key column, NULL among them.

use std::hash::BuildHasher;
use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::integers::{from_integers, integers, is_integral};
use datafusion::arrow::array::{Array, ArrayBuilder, ArrayRef, AsArray, StringViewArray, StringViewBuilder};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use foldhash::fast::FixedState;

use crate::operators::key_table::KeyTable;
use crate::operators::views::representatives;

/// The hashes of texts are odd.
const NULL_HASH: u64 = 0;

pub enum Dictionary {
    /// NULL has the number 0, and each value its number in the table plus one.
    Integers(KeyTable, DataType),
    /// The table has each text's hash or, if another text has that, the next free one.
    Texts(KeyTable, Box<StringViewBuilder>),
    Other(Box<dyn GroupValues>),
}

impl Dictionary {
    pub fn new(data_type: &DataType) -> Result<Self> {
        let table = || KeyTable::new(1, 64, Vec::new());
        Ok(match data_type {
            DataType::Utf8View => Self::Texts(table(), StringViewBuilder::with_capacity(16).into()),
            _ if is_integral(data_type) && !data_type.is_decimal() => {
                Self::Integers(table(), data_type.clone())
            }
            _ => {
                let schema = Schema::new(vec![Field::new("key", data_type.clone(), true)]);
                Self::Other(new_group_values(schema.into(), &GroupOrdering::None)?)
            }
        })
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Integers(table, _) => table.len() + 1,
            Self::Texts(table, _) => table.len(),
            Self::Other(values) => values.len(),
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Integers(table, _) => table.bytes(),
            Self::Texts(table, texts) => table.bytes() + texts.allocated_size(),
            Self::Other(values) => values.size(),
        }
    }

    pub fn numbers(&mut self, values: &ArrayRef) -> Result<Vec<usize>> {
        let mut numbers = Vec::with_capacity(values.len());
        match self {
            Self::Integers(table, _) => {
                table.insert(integers(values).inner().typed_data(), &mut numbers);
                numbers.iter_mut().for_each(|number| *number += 1);
                values
                    .nulls()
                    .iter()
                    .for_each(|nulls| (!nulls.inner()).set_indices().for_each(|row| numbers[row] = 0));
            }
            Self::Texts(table, known) => {
                let (chosen, places) = representatives(values.as_string_view());
                let own = number_texts(table, known, values.as_string_view(), &chosen);
                numbers.extend(places.iter().map(|place| own[*place as usize]));
            }
            Self::Other(own) => own.intern(std::slice::from_ref(values), &mut numbers)?,
        }
        Ok(numbers)
    }

    /// Returns the values by their numbers.
    pub fn finish(self) -> Result<ArrayRef> {
        Ok(match self {
            Self::Integers(table, data_type) => {
                let nulls = BooleanBuffer::collect_bool(table.len() + 1, |number| number > 0).into();
                from_integers(
                    [0].into_iter().chain(table.into_keys()).map(u64::cast_signed),
                    Some(nulls),
                    &data_type,
                )
            }
            Self::Texts(_, mut texts) => Arc::new(texts.finish()),
            Self::Other(mut values) => values.emit(EmitTo::All)?.swap_remove(0),
        })
    }
}

/// Numbers the texts of these rows. Each pass does one thing for all of them, so that their waits for memory overlap.
fn number_texts(
    table: &mut KeyTable,
    known: &mut StringViewBuilder,
    texts: &StringViewArray,
    rows: &[u32],
) -> Vec<usize> {
    let texts = Vec::from_iter(
        rows.iter().map(|row| *row as usize).map(|row| texts.is_valid(row).then(|| texts.value(row))),
    );
    let hash =
        |text: &Option<&str>| text.map_or(NULL_HASH, |it| FixedState::default().hash_one(it.as_bytes()) | 1);
    let (hashes, mut numbers) = (Vec::from_iter(texts.iter().map(hash)), Vec::with_capacity(rows.len()));
    table.insert(&hashes, &mut numbers);
    let mut met = Vec::new();
    for (place, (text, number)) in texts.iter().zip(&numbers).enumerate() {
        if *number == known.len() {
            known.append_option(*text)
        } else {
            met.extend(text.map(|text| (place, text)))
        }
    }
    let stored = Vec::from_iter(met.iter().map(|(place, _)| known.get_value(numbers[*place])));
    std::hint::black_box(stored.iter().fold(0, |seen, text| seen ^ text.first().unwrap_or(&0)));
    let others = met.iter().zip(stored).filter(|((_, text), stored)| text.as_bytes() != *stored);
    for (place, text) in Vec::from_iter(others.map(|(own, _)| *own)) {
        let mut hash = hashes[place];
        while known.get_value(numbers[place]) != text.as_bytes() {
            let mut found = Vec::new();
            hash = hash.wrapping_add(2);
            table.insert(&[hash], &mut found);
            numbers[place] = found[0];
            if found[0] == known.len() {
                known.append_value(text);
            }
        }
    }
    numbers
}
