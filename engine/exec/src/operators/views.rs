//! Finds the rows of a text column that have the same view, and so are equal without a look at their texts.
//!
//! Texts that come from a file's dictionary, or from a join's table, have the same view each time. Their views are thus
//! the dictionary's codes, and a function or a grouping need only look at one row for each.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_base::steps::batch_of;
use datafusion::arrow::array::{Array, AsArray, RecordBatch, StringViewArray, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::{Column, LikeExpr};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;

use super::step::Expression;

/// No view has these lengths.
const NO_VIEW: u128 = u128::MAX;
const NULL_VIEW: u128 = u128::MAX - 1;
const MOST_SLOTS: usize = 1 << 12;
const FEWEST_ROWS: usize = 64;
const LONGEST_SHARED_BYTES: usize = 1 << 10;

/// Returns some rows that have all the views, and for each row the position among those of one with its view. A view
/// may be among them more than once, as the table that finds them forgets.
pub fn representatives(texts: &StringViewArray) -> (Vec<u32>, Vec<u32>) {
    let slots = texts.len().next_power_of_two().clamp(2, MOST_SLOTS);
    let (mut last, shift) = (vec![(NO_VIEW, 0); slots], 64 - slots.ilog2());
    let (mut chosen, nulls) = (Vec::new(), texts.nulls().filter(|it| it.null_count() > 0));
    let place = |(row, view): (usize, &u128)| {
        let view = if nulls.is_some_and(|it| it.is_null(row)) { NULL_VIEW } else { *view };
        let halves = [
            (view as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15),
            ((view >> 64) as u64).wrapping_mul(0xd6e8_feb8_6659_fd93),
        ];
        let last = &mut last[(halves[0].wrapping_add(halves[1]) >> shift) as usize];
        if last.0 != view {
            *last = (view, chosen.len() as u32);
            chosen.push(row as u32);
        }
        last.1
    };
    let places = texts.views().iter().enumerate().map(place).collect();
    (chosen, places)
}

/// Has each function of a single text column computed once for each view.
pub fn computed_by_view(expression: Expression, schema: &Schema) -> Result<Expression> {
    let rewritten = expression.transform_down(|part| {
        let is_costly = part.is::<ScalarFunctionExpr>() || part.is::<LikeExpr>();
        let columns = Vec::from_iter(is_costly.then(|| collect_columns(&part)).into_iter().flatten());
        let ([column], false) = (&columns[..], is_costly && is_volatile(&part)) else {
            return Ok(Transformed::no(part));
        };
        if *schema.field(column.index()).data_type() != DataType::Utf8View {
            return Ok(Transformed::no(part));
        }
        let alone: Expression = Arc::new(Column::new(column.name(), 0));
        let value = part
            .transform_up(|it| {
                Ok(if it.is::<Column>() { Transformed::yes(alone.clone()) } else { Transformed::no(it) })
            })?
            .data;
        let schema = Schema::new(vec![schema.field(column.index()).clone().with_nullable(true)]).into();
        let by_view = ByView { texts: Arc::new(column.clone()), value, schema };
        Ok(Transformed::new(Arc::new(by_view) as Expression, true, TreeNodeRecursion::Jump))
    });
    Ok(rewritten?.data)
}

#[derive(Debug, Eq)]
struct ByView {
    texts: Expression,
    /// This reads the texts as the only column of `schema`.
    value: Expression,
    schema: SchemaRef,
}

impl PartialEq for ByView {
    fn eq(&self, other: &Self) -> bool {
        self.texts.eq(&other.texts) && self.value.eq(&other.value)
    }
}

impl Hash for ByView {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (&self.texts, &self.value).hash(hasher);
    }
}

impl fmt::Display for ByView {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.value, formatter)
    }
}

impl PhysicalExpr for ByView {
    fn return_field(&self, _: &Schema) -> Result<FieldRef> {
        self.value.return_field(&self.schema)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let rows = batch.num_rows();
        let texts = self.texts.evaluate(batch)?.into_array(rows)?;
        let repeated = (rows >= FEWEST_ROWS).then(|| representatives(texts.as_string_view()));
        let Some((chosen, places)) = repeated.filter(|(chosen, _)| chosen.len() < rows / 4 * 3) else {
            return self.value.evaluate(&batch_of(&self.schema, vec![texts], rows)?);
        };
        let count = chosen.len();
        let some = batch_of(&self.schema, vec![take(&texts, &UInt32Array::from(chosen), None)?], count)?;
        let values = self.value.evaluate(&some)?.into_array(count)?;
        let bytes = values
            .as_string_view_opt()
            .map_or(values.to_data().get_slice_memory_size()?, |it| it.total_buffer_bytes_used());
        // Later steps may copy each row's value, and a function limits only what it makes itself.
        if bytes / count > LONGEST_SHARED_BYTES {
            return self.value.evaluate(&batch_of(&self.schema, vec![texts], rows)?);
        }
        Ok(ColumnarValue::Array(take(&values, &UInt32Array::from(places), None)?))
    }

    fn children(&self) -> Vec<&Expression> {
        vec![&self.texts]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Expression>) -> Result<Expression> {
        Ok(Arc::new(Self {
            texts: children.swap_remove(0),
            value: self.value.clone(),
            schema: self.schema.clone(),
        }))
    }

    fn fmt_sql(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.value.fmt_sql(formatter)
    }
}
