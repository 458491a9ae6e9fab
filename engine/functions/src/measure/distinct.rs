//! Stores an exact `COUNT(DISTINCT x)` as a Roaring bitmap of ids. The cube's global dictionary gives ids to the values
//! that are not their own ids.

use std::sync::Arc;

use cubegate_base::error::Result;
use datafusion::arrow::array::{Array, ArrayRef, BinaryBuilder, Int64Array, UInt64Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::DataType;
use datafusion::functions_aggregate::count::Count;
use datafusion::logical_expr::{AggregateUDF, Expr, ScalarUDF};
use roaring::RoaringTreemap;

use super::ids::{lasting_bytes, own_ids};
use super::summary::{Summary, damaged, each_decoded, scalar_function, scalar_function_with, state_kind};
use super::{Call, Measure, Recipe, StateKind};
use crate::property::{Arguments, Property};

pub static IDS: StateKind =
    StateKind { holds_ids: true, survives_widening: true, ..state_kind::<Ids>("ids") };

/// The bytes of a tree's node and a container, which even a bitmap with one id takes.
const LEAST_BYTES: usize = 400;

pub struct DistinctCount;

impl Measure for DistinctCount {
    fn states(&self) -> Vec<&'static StateKind> {
        vec![&IDS]
    }

    fn recipe(&self, call: &Call) -> Option<Recipe> {
        let ([input], true) = (call.arguments, call.is_distinct && call.function.is::<Count>()) else {
            return None;
        };
        Recipe::new(vec![IDS.of(input.clone())], count_common)
    }

    fn functions(&self) -> (Vec<Arc<AggregateUDF>>, Vec<Arc<ScalarUDF>>) {
        (
            Vec::new(),
            vec![scalar_function_with(
                &[Property::EncodesValues, Property::Unchanged(Arguments::Any)],
                "combination",
                DataType::Binary,
                combinations,
            )],
        )
    }
}

/// Encodes each row of `COUNT(DISTINCT a, b)` as one value, which is NULL if any column is. Global dictionaries store
/// these bytes.
fn combinations(columns: &[ArrayRef]) -> Result<ArrayRef> {
    let nulls = columns
        .iter()
        .fold(None, |nulls, column| NullBuffer::union(nulls.as_ref(), column.logical_nulls().as_ref()));
    let parts = columns.iter().map(lasting_bytes).collect::<Result<Vec<_>>>()?;
    let mut combined = BinaryBuilder::new();
    let mut bytes = Vec::new();
    for row in 0..columns[0].len() {
        bytes.clear();
        for part in parts.iter().map(|part| part.value(row)) {
            bytes.extend((part.len() as u32).to_le_bytes());
            bytes.extend(part);
        }
        combined.append_option(nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then_some(&bytes));
    }
    Ok(Arc::new(combined.finish()))
}

/// Returns the expression that counts the ids that all the merged bitmaps have.
pub fn count_common(bitmaps: Vec<Expr>, _: &DataType) -> Expr {
    let body = |bitmaps: &[ArrayRef]| {
        let mut columns =
            Vec::from_iter(bitmaps.iter().map(|column| each_decoded(column, |Ids(ids), _| Ok(ids))));
        let count = |_| {
            let row = columns.iter_mut().filter_map(Iterator::next).collect::<Result<Vec<_>>>()?;
            Ok(row.into_iter().reduce(|common, next| common & next).map(|common| common.len().cast_signed()))
        };
        Ok(Arc::new((0..bitmaps[0].len()).map(count).collect::<Result<Int64Array>>()?) as _)
    };
    scalar_function("count_common_ids", DataType::Int64, body).call(bitmaps)
}

struct Ids(RoaringTreemap);

impl Summary for Ids {
    const NAME: &str = "ids";
    type Input = UInt64Array;

    fn new() -> Self {
        Self(RoaringTreemap::new())
    }

    fn prepare(arguments: &[ArrayRef]) -> Result<UInt64Array> {
        own_ids(&arguments[0])
    }

    fn add(&mut self, ids: &UInt64Array, row: usize) -> Result<()> {
        self.0.insert(ids.value(row));
        Ok(())
    }

    fn merge(&mut self, other: Self) -> Result<()> {
        self.0 |= other.0;
        Ok(())
    }

    fn encode(self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.0.serialized_size());
        self.0.serialize_into(&mut bytes).expect("writing to memory cannot fail");
        bytes
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        RoaringTreemap::deserialize_from(bytes).map(Self).map_err(damaged)
    }

    fn heap_bytes(&self) -> usize {
        LEAST_BYTES + 2 * self.0.serialized_size()
    }
}
