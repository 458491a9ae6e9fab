//! Finds the blocks of a file in which a condition may hold. A block stays whenever that is in doubt.

use std::sync::{Arc, OnceLock};

use cubegate_base::error::Result;
use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::BinaryExpr;
use datafusion::physical_expr::utils::{Guarantee, collect_columns, reassign_expr_columns};
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use datafusion::scalar::ScalarValue;
use parquet::bloom_filter::Sbbf;
use roaring::RoaringBitmap;

use super::file::{OpenFile, PageBounds, blocks_over};

/// A condition, with only the columns that it reads.
#[derive(Clone, Debug)]
pub struct Condition {
    pub expression: Arc<dyn PhysicalExpr>,
    pub columns: SchemaRef,
}

/// A condition, taken apart into the tests on single columns that the indexes can answer.
pub enum WantedValues {
    Both(Box<[Self; 2]>),
    Either(Box<[Self; 2]>),
    OneColumn(Condition, OnceLock<Option<PruningPredicate>>),
    Nothing,
}

impl Condition {
    /// Makes a condition of an expression, whose columns are found in `schema` by their names.
    pub fn new(expression: Arc<dyn PhysicalExpr>, schema: &Schema) -> Result<Self> {
        let read = collect_columns(&expression);
        let fields = schema.fields().iter().filter(|field| read.iter().any(|it| it.name() == field.name()));
        let columns = Arc::new(Schema::new(Vec::from_iter(fields.cloned())));
        Ok(Self { expression: reassign_expr_columns(expression, &columns)?, columns })
    }

    pub fn holds_in(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<BooleanArray> {
        let options = datafusion::arrow::array::RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.columns.clone(), columns, &options)?;
        let truths = self.expression.evaluate(&batch)?.into_array(rows)?;
        Ok(truths.as_boolean_opt().cloned().unwrap_or_else(|| BooleanArray::new_null(rows)))
    }
}

impl WantedValues {
    pub fn new(condition: Condition) -> Result<Self> {
        let joined = condition.expression.downcast_ref::<BinaryExpr>();
        let sides = |it: &BinaryExpr| {
            let side =
                |side: &Arc<dyn PhysicalExpr>| Self::new(Condition::new(side.clone(), &condition.columns)?);
            Result::<_>::Ok(Box::new([side(it.left())?, side(it.right())?]))
        };
        Ok(match (condition.columns.fields().len(), joined) {
            (1, _) => Self::OneColumn(condition, OnceLock::new()),
            (_, Some(both)) if *both.op() == Operator::And => Self::Both(sides(both)?),
            (_, Some(either)) if *either.op() == Operator::Or => Self::Either(sides(either)?),
            _ => Self::Nothing,
        })
    }

    pub fn narrow(&self, file: &OpenFile, blocks: RoaringBitmap) -> RoaringBitmap {
        match self {
            _ if blocks.is_empty() || file.blocks() == 1 => blocks,
            Self::Both(sides) => sides[1].narrow(file, sides[0].narrow(file, blocks)),
            Self::Either(sides) => sides[0].narrow(file, blocks.clone()) | sides[1].narrow(file, blocks),
            Self::OneColumn(condition, over_bounds) => by_column(condition, over_bounds, file, blocks),
            Self::Nothing => blocks,
        }
    }
}

fn by_column(
    condition: &Condition,
    over_bounds: &OnceLock<Option<PruningPredicate>>,
    file: &OpenFile,
    mut blocks: RoaringBitmap,
) -> RoaringBitmap {
    let wanted = condition.columns.field(0);
    let found = file.footer.schema().column_with_name(wanted.name());
    // Parquet's bounds leave out NaN.
    let Some((column, _)) =
        found.filter(|(_, it)| it.data_type() == wanted.data_type() && !it.data_type().is_floating())
    else {
        return blocks;
    };
    if let Some(index) = &file.inverted[column] {
        // The condition may fail on a value that another condition keeps from it, so an error skips nothing.
        return match condition.holds_in(vec![index.values.clone()], index.values.len()) {
            Ok(chosen) if chosen.true_count() < chosen.len() => blocks & index.blocks_with(&chosen),
            _ => blocks,
        };
    }
    let build = || {
        let builder = PruningPredicateBuilder::new().with_file_schema(condition.columns.clone());
        builder.try_build(condition.expression.clone()).ok()
    };
    let Some(predicate) = over_bounds.get_or_init(build) else { return blocks };
    if let Some(bounds) = file.bounds[column].get_or_init(|| PageBounds::of(file, wanted.name()))
        && let Ok(may_hold) = predicate.prune(bounds)
    {
        let mut kept = RoaringBitmap::new();
        let mut start = 0;
        for (rows, may_hold) in bounds.rows.values().iter().zip(may_hold) {
            let end = start + *rows as usize;
            if may_hold {
                kept.insert_range(blocks_over(start..end));
            }
            start = end;
        }
        blocks &= kept;
    }
    for guarantee in predicate.literal_guarantees().iter().filter(|it| it.guarantee == Guarantee::In) {
        let values = Vec::from_iter(&guarantee.literals);
        if values.iter().all(|value| value.data_type() == *wanted.data_type()) {
            blocks = by_bloom_filters(file, wanted.name(), &values, &blocks).unwrap_or(blocks);
        }
    }
    blocks
}

pub fn suits_bloom_filter(data_type: &DataType) -> bool {
    data_type.is_string() || matches!(data_type, DataType::Int32 | DataType::Int64 | DataType::Date32)
}

/// Returns those of `blocks` that may have one of the values, or `None` if the column has no usable Bloom filters.
fn by_bloom_filters(
    file: &OpenFile,
    name: &str,
    values: &[&ScalarValue],
    blocks: &RoaringBitmap,
) -> Option<RoaringBitmap> {
    let groups = file.footer.metadata().row_groups();
    let leaf = groups.first()?.columns().iter().position(|chunk| chunk.column_path().parts() == [name])?;
    groups[0].column(leaf).bloom_filter_offset()?;
    let handle = file.handle().ok()?;
    let mut kept = RoaringBitmap::new();
    for (group, rows) in groups.iter().zip(file.group_starts.windows(2)) {
        let own = blocks_over(rows[0]..rows[1]);
        if blocks.range_cardinality(own.clone()) > 0 {
            let filter = Sbbf::read_from_column_chunk(group.column(leaf), &handle).ok()??;
            let may_have = |value: &&ScalarValue| match value {
                ScalarValue::Int32(Some(number)) | ScalarValue::Date32(Some(number)) => filter.check(number),
                ScalarValue::Int64(Some(number)) => filter.check(number),
                other => other.try_as_str().flatten().is_none_or(|text| filter.check(text)),
            };
            if values.iter().any(may_have) {
                kept.insert_range(own);
            }
        }
    }
    Some(kept & blocks)
}
