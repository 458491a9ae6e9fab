//! Adds up a batch of exact numbers for few groups in 64 bits, after one check that no sum can overflow.

use cubegate_base::integers::from_integers;
use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Int32Type, Int64Type};

/// Neighbouring rows of one group add to different sums, so that they need not wait for each other.
const LANES: usize = 4;
const LEAST_ROWS_PER_GROUP: usize = 32;

/// Returns each group's sum, as an integer or a decimal with the values' scale, and its number of values.
pub fn sums_of_few_groups(values: &ArrayRef, groups: &[usize], total: usize) -> Option<(ArrayRef, Vec<i64>)> {
    if total * LEAST_ROWS_PER_GROUP > values.len() || values.null_count() > 0 {
        return None;
    }
    let (totals, data_type) = match *values.data_type() {
        DataType::Int32 => {
            (add(values.as_primitive::<Int32Type>().values(), groups, total)?, DataType::Int64)
        }
        DataType::Int64 => {
            (add(values.as_primitive::<Int64Type>().values(), groups, total)?, DataType::Int64)
        }
        DataType::Decimal128(_, scale) => (
            add(values.as_primitive::<Decimal128Type>().values(), groups, total)?,
            DataType::Decimal128(38, scale),
        ),
        _ => return None,
    };
    Some((
        from_integers(totals.iter().map(|it| it.0), None, &data_type),
        totals.iter().map(|it| it.1).collect(),
    ))
}

fn add<N: Copy + Into<i128>>(values: &[N], groups: &[usize], total: usize) -> Option<Vec<(i64, i64)>> {
    let mut lanes = vec![[(0_i64, 0_i64); LANES]; total];
    // This gathers the bits of all magnitudes.
    let mut bits = 0;
    for (row, (value, group)) in values.iter().zip(groups).enumerate() {
        let (value, (sum, count)): (i128, _) = ((*value).into(), &mut lanes[*group][row % LANES]);
        bits |= value ^ (value >> 127);
        (*sum, *count) = (sum.wrapping_add(value as i64), *count + 1);
    }
    let of_group =
        |lanes: &[(i64, i64); LANES]| lanes.iter().fold((0, 0), |all, own| (all.0 + own.0, all.1 + own.1));
    (bits < i128::from(i64::MAX) / values.len().max(1) as i128).then(|| lanes.iter().map(of_group).collect())
}
