//! A dictionary numbers the values of one dimension in their order. It lasts for one step of a job.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use cubegate_base::error::{Result, failure};
use cubegate_exec::mode::RunMode;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt32Array, new_null_array};
use datafusion::arrow::compute::{cast, concat, sort};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::HashMap;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlanBuilder, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, ident,
};
use futures::TryStreamExt;

use crate::context::CubeContext;

/// A dimension with more values than `engine.memory` has kilobytes goes without a dictionary.
const MEMORY_PER_VALUE: usize = 1024;
/// The bytes that an entry takes besides its value.
const ENTRY_BYTES: usize = 64;
/// Integers that span no more than this are looked up by position.
const WIDEST_SPAN: u64 = 1 << 20;
const UNKNOWN: u32 = u32::MAX;

#[derive(Debug)]
pub struct Dictionary {
    /// The values, by their ids. The id 0 is NULL.
    pub values: ArrayRef,
    index: Index,
    _memory: MemoryReservation,
}

#[derive(Debug)]
enum Index {
    Span { least: i64, ids: Vec<u32> },
    Hashed { converter: RowConverter, ids: HashMap<Box<[u8]>, u32> },
}

impl Dictionary {
    /// Collects the values of `expression` over `rows`. Returns `None` if they do not fit in memory.
    pub async fn collect(
        context: &CubeContext,
        rows: LogicalPlanBuilder,
        expression: Expr,
    ) -> Result<Option<Self>> {
        let compute = &context.runner.compute;
        let most = (compute.memory() / MEMORY_PER_VALUE).min(UNKNOWN as usize - 2);
        let plan = rows.project([expression.alias("value")])?.filter(ident("value").is_not_null())?;
        let plan = plan.distinct()?.limit(0, Some(most + 1))?.build()?;
        let mut batches = context.runner.run(plan, RunMode::Parallel).await?;
        let memory = compute.reserve("a dictionary", false);
        let mut count = 0;
        let mut parts = vec![new_null_array(batches.schema().field(0).data_type(), 1)];
        while let Some(batch) = batches.try_next().await? {
            let part = batch.column(0).clone();
            let text_bytes = part.as_string_view_opt().map_or(0, |texts| texts.total_buffer_bytes_used());
            count += part.len();
            if count > most || memory.try_grow(part.len() * ENTRY_BYTES + 2 * text_bytes).is_err() {
                return Ok(None);
            }
            parts.push(part);
        }
        let values = concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?;
        let values = sort(&values, None)?;
        Ok(Some(Self { index: Index::of(&values)?, values, _memory: memory }))
    }

    pub fn bits(&self) -> u32 {
        usize::BITS - (self.values.len() - 1).leading_zeros()
    }

    /// An expression for the id of `value`.
    pub fn id_of(self: &Arc<Self>, value: Expr) -> Expr {
        let signature = Signature::any(1, Volatility::Immutable);
        ScalarUDF::from(Encode { dictionary: self.clone(), signature }).call(vec![value])
    }
}

fn as_integers(values: &ArrayRef) -> Result<Option<ArrayRef>> {
    let is_integer = values.data_type().is_signed_integer() || *values.data_type() == DataType::Date32;
    Ok(is_integer.then(|| cast(values, &DataType::Int64)).transpose()?)
}

impl Index {
    fn of(values: &ArrayRef) -> Result<Self> {
        if let Some(integers) = as_integers(values)?
            && let [_null, sorted @ ..] = &integers.as_primitive::<Int64Type>().values()[..]
            && let (Some(&least), Some(&most)) = (sorted.first(), sorted.last())
            && most.abs_diff(least) < WIDEST_SPAN
        {
            let mut ids = vec![UNKNOWN; (most - least) as usize + 1];
            (1..).zip(sorted).for_each(|(id, value)| ids[(value - least) as usize] = id);
            return Ok(Self::Span { least, ids });
        }
        let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
        let rows = converter.convert_columns(std::slice::from_ref(values))?;
        Ok(Self::Hashed { ids: rows.iter().map(|row| row.data().into()).zip(0..).collect(), converter })
    }

    fn ids(&self, values: ArrayRef) -> Result<Vec<u32>> {
        Ok(match self {
            Self::Span { least, ids } => {
                let id =
                    |value: i64| ids.get(value.wrapping_sub(*least) as usize).copied().unwrap_or(UNKNOWN);
                let integers = cast(&values, &DataType::Int64)?;
                integers.as_primitive::<Int64Type>().iter().map(|value| value.map_or(0, id)).collect()
            }
            Self::Hashed { converter, ids } => {
                let rows = converter.convert_columns(&[values])?;
                rows.iter().map(|row| ids.get(row.data()).copied().unwrap_or(UNKNOWN)).collect()
            }
        })
    }
}

#[derive(Debug)]
struct Encode {
    dictionary: Arc<Dictionary>,
    signature: Signature,
}

impl PartialEq for Encode {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.dictionary, &other.dictionary)
    }
}

impl Eq for Encode {}

impl Hash for Encode {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.dictionary).hash(state);
    }
}

impl ScalarUDFImpl for Encode {
    fn name(&self) -> &str {
        "dictionary_id"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::UInt32)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let ids = self.dictionary.index.ids(call.args[0].to_array(call.number_rows)?)?;
        if ids.contains(&UNKNOWN) {
            return Err(failure!(Conflict, "a table changed while the cube was being built"));
        }
        Ok(ColumnarValue::Array(Arc::new(UInt32Array::from(ids))))
    }
}
