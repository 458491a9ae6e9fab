//! Asks a file's Bloom filters which row groups may have the values that a condition lists.

use datafusion::arrow::datatypes::DataType;
use datafusion::physical_expr::utils::{Guarantee, LiteralGuarantee};
use datafusion::scalar::ScalarValue;
use parquet::bloom_filter::Sbbf;
use roaring::RoaringBitmap;

use crate::condition::{Condition, Test};
use crate::file::OpenFile;

pub fn suits_bloom_filter(data_type: &DataType) -> bool {
    data_type.is_string() || matches!(data_type, DataType::Int32 | DataType::Int64 | DataType::Date32)
}

/// Returns those of `blocks` that may have one of the values, or `None` if no Bloom filter can tell.
pub fn narrow(
    condition: &Condition,
    file: &OpenFile,
    column: usize,
    blocks: &RoaringBitmap,
) -> Option<RoaringBitmap> {
    let Test::Expression(expression, schema) = &condition.test else { return None };
    file.chunks(file.group_of(blocks.min()?), column).first()?.bloom_filter_offset()?;
    let data_type = schema.field(0).data_type();
    let values =
        LiteralGuarantee::analyze(expression).into_iter().find(|it| it.guarantee == Guarantee::In)?.literals;
    if !suits_bloom_filter(data_type) || values.iter().any(|it| it.data_type() != *data_type) {
        return None;
    }
    let (handle, mut kept) = (file.bytes.open().ok()?, RoaringBitmap::new());
    for group in 0..file.metadata().num_row_groups() {
        let own = file.blocks_over(file.rows_of_group(group));
        if blocks.range_cardinality(own.clone()) > 0 {
            let filter =
                Sbbf::read_from_column_chunk(file.chunks(group, column).first()?, &handle).ok()??;
            let may_have = |value: &ScalarValue| match value {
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
